//! What a GPU body can do, on any driver.

use std::sync::{Arc, Mutex};

use varflow::cuda::{self, DeviceBuffer, Gemm, Gpu, Launch, Module, PinnedBuffer, Settings};
use varflow::{BodyResult, Engine, Queue};

use crate::harness::Drops;
use crate::support::*;

/// Runs one body, and returns the back end's error if it fails.
fn run(
    queue: &Queue<'static>,
    body: impl FnOnce(&mut Gpu<'_>) -> BodyResult + Send + 'static,
) -> Result<(), cuda::Error> {
    queue.unnamed().cuda(0).push((), |(), gpu| body(gpu));
    let own =
        |error: varflow::Error| error.downcast_ref().cloned().unwrap_or_else(|| panic!("{error}"));
    queue.wait_all().map_err(own)
}

fn uploaded(gpu: &mut Gpu<'_>, values: &[f32]) -> cuda::Result<DeviceBuffer<f32>> {
    let mut buffer = gpu.alloc(values.len())?;
    gpu.upload(values, &mut buffer).map(|()| buffer)
}

#[test]
fn data_goes_up_across_and_down() {
    let _driver = any_driver();
    let last = cuda::device_count().unwrap() - 1;
    for engine in engines() {
        let host = engine.var(engine.cuda_device(0).unwrap().pinned_from(&[5; LEN]).unwrap());
        let [near, far] = [(); 2].map(|()| engine.var(Buffer::default()));
        engine.upload(0, &host, &near);
        push_increment(&engine, &near);
        engine.copy_to_device(last, &near, &far);
        engine.unnamed().cuda(last).push(far.write(), |far, gpu| Ok(increment(gpu, far)?));
        engine.download(last, &far, &host);
        assert_eq!(host.with(|host| uniform(host.as_slice())).unwrap(), 7);
        assert_eq!(far.with(Buffer::device).unwrap(), Some(last));
        let mut values = [0; LEN];
        near.with(|near| near.read_into(&mut values)).unwrap().unwrap();
        assert_eq!(uniform(&values), 6);
    }
}

#[test]
fn slices_address_their_own_elements() {
    let _driver = any_driver();
    run(&threaded(), |gpu| {
        let mut buffer = gpu.zeros::<u32>(6)?;
        gpu.upload(&[1, 2], buffer.as_mut_slice().slice(..2))?;
        let (front, back) = buffer.as_mut_slice().split_at(3);
        gpu.copy(front.as_slice().slice(..2), back.slice(1..))?;
        gpu.fill_bytes(buffer.as_mut_slice().cast::<u8>().slice(8..=8), 9)?;
        assert_eq!(gpu.to_vec(&buffer)?, [1, 2, 9, 0, 1, 2]);

        let mut empty = gpu.zeros::<u32>(0)?;
        gpu.upload(&[], &mut empty)?;
        assert_eq!(gpu.to_vec(&empty)?, []);
        // SAFETY: nothing runs.
        Ok(unsafe { gpu.launch(&KERNELS, "crash", Launch::for_elements(0), &[]) }?)
    })
    .unwrap();
}

#[test]
fn products_match_a_plain_sum() {
    let _driver = any_driver();
    let (m, n, k, batch, padding) = (3, 4, 5, 2, 2);
    let engine = threaded();
    for [transpose_a, transpose_b] in [[false; 2], [false, true], [true, false], [true; 2]] {
        let leading = [if transpose_a { m } else { k }, if transpose_b { k } else { n }, n];
        let [lda, ldb, ldc] = leading.map(|columns| columns + padding);
        let [a, b, c] =
            [3, 5, 7].map(|step| (0..100).map(|i| (i * step % 11) as f32).collect::<Vec<_>>());
        let mut expected = c.clone();
        for (at, i, j) in (0..batch * m * n).map(|flat| (flat / n / m, flat / n % m, flat % n)) {
            let a = |l| a[at * 40 + if transpose_a { l * lda + i } else { i * lda + l }];
            let b = |l| b[if transpose_b { j * ldb + l } else { l * ldb + j }];
            let c = &mut expected[at * 30 + i * ldc + j];
            *c = 2.0 * (0..k).map(|l| a(l) * b(l)).sum::<f32>() - *c;
        }
        let (leading, batch_strides) = (Some([lda, ldb, ldc]), Some([40, 0, 30]));
        let gemm = Gemm {
            m,
            n,
            k,
            transpose_a,
            transpose_b,
            alpha: 2.0,
            beta: -1.0,
            leading,
            batch,
            batch_strides,
        };
        run(&engine, move |gpu| {
            let (a, b, mut c) = (uploaded(gpu, &a)?, uploaded(gpu, &b)?, uploaded(gpu, &c)?);
            gpu.gemm(&gemm, &a, &b, &mut c)?;
            assert_eq!(gpu.to_vec(&c)?, expected, "{gemm:?}");
            Ok(())
        })
        .unwrap();
    }
    run(&engine, |gpu| {
        let (a, mut c) = (uploaded(gpu, &[1.0, 2.0, 3.0, 4.0])?, gpu.alloc(4)?);
        gpu.gemm(&Gemm::new(2, 2, 2), &a, &a, &mut c)?;
        assert_eq!(gpu.to_vec(&c)?, [7.0, 10.0, 15.0, 22.0]);
        let none = a.as_slice().slice(..0);
        gpu.gemm(&Gemm::new(2, 2, 0), none, none, &mut c)?;
        assert_eq!(gpu.to_vec(&c)?, [0.0; 4]);
        Ok(())
    })
    .unwrap();
}

#[test]
fn bad_arguments_are_errors_and_the_device_goes_on() {
    type Body = fn(&mut Gpu<'_>, &mut DeviceBuffer<f32>) -> cuda::Result<()>;
    fn multiply(gpu: &mut Gpu<'_>, gemm: Gemm, c: &mut DeviceBuffer<f32>) -> cuda::Result<()> {
        let a = gpu.zeros(4)?;
        gpu.gemm(&gemm, &a, &a, c)
    }
    fn launch(gpu: &mut Gpu<'_>, module: &Module, name: &str, threads: u32) -> cuda::Result<()> {
        // SAFETY: every such launch is refused.
        unsafe { gpu.launch(module, name, Launch { block: [threads, 1, 1], ..ONE_BLOCK }, &[]) }
    }
    let cases: &[(Body, &str)] = &[
        (|gpu, to| gpu.upload(&[1.0; 3], to), "cannot copy 3 elements to 4"),
        (|gpu, _| gpu.alloc::<f32>(usize::MAX / 2).map(drop), "out of memory"),
        (|gpu, _| gpu.alloc::<u8>(1 << 50).map(drop), "out of memory"),
        (|gpu, c| multiply(gpu, Gemm::new(2, 2, 3), c), "a has 4 elements and needs 6"),
        (|gpu, c| multiply(gpu, Gemm { batch: 2, ..Gemm::new(2, 2, 1) }, c), "c has 4 elements"),
        (|gpu, c| multiply(gpu, Gemm::new(usize::MAX, 2, 2), c), "a size is too large"),
        (
            |gpu, c| multiply(gpu, Gemm { leading: Some([2, 1, 2]), ..Gemm::new(2, 2, 2) }, c),
            "rows of b overlap",
        ),
        (|gpu, _| launch(gpu, &KERNELS, "absent", 1), "kernel `absent` of tests.cu"),
        (|gpu, _| launch(gpu, &KERNELS, "crash", 4096), "cuLaunchKernel failed"),
        (|gpu, _| launch(gpu, &Module::new("bad.cu", "nonsense"), "k", 1), "cannot compile bad.cu"),
        (|gpu, _| launch(gpu, &Module::new("nul.cu", "\0"), "k", 1), "NUL"),
    ];
    let _driver = any_driver();
    let engine = threaded();
    for &(body, expected) in cases {
        let error = run(&engine, move |gpu| {
            let mut buffer = gpu.zeros(4)?;
            Ok(body(gpu, &mut buffer)?)
        });
        let message = error.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(fetch(&engine, 0, &filled(&engine, 0, 3)).unwrap(), 3);
}

#[test]
fn a_kernel_is_not_given_another_devices_buffer() {
    let _stand_in = stand_in!();
    let engine = threaded();
    let far = filled(&engine, 1, 0);
    push_increment(&engine, &far);
    let message = far.wait().unwrap_err().to_string();
    assert!(message.contains("on CUDA device 0 was given a buffer of device 1"), "{message}");
}

#[test]
fn settings_are_checked_and_fixed_at_first_use() {
    let _driver = any_driver();
    let engine = threaded();
    let streams = |compute_streams| Settings { compute_streams, ..Settings::default() };
    assert!(engine.cuda_device_with(0, streams(0)).is_err());
    assert!(engine.cuda_device_with(0, streams(12)).is_err());
    assert_eq!(engine.cuda_device_with(0, streams(11)), engine.cuda_device(0));
    assert!(engine.cuda_device_with(0, streams(2)).is_err());
    assert_eq!(fetch(&engine, 0, &filled(&engine, 0, 3)).unwrap(), 3);
}

#[test]
fn a_push_moves_an_operator_to_its_device() {
    let _stand_in = stand_in!();
    for engine in engines() {
        let seen = engine.var(Vec::new());
        let on_gpu = engine.unnamed().cuda(0).operator(seen.write(), |seen, gpu| {
            seen.push(Some(gpu.device().ordinal()));
            Ok(())
        });
        let on_cpu = engine.operator(seen.write(), |seen| seen.push(None));
        let both = engine.record([&on_gpu, &on_cpu]).unwrap();
        engine.push_operator(&on_gpu);
        engine.unnamed().cuda(1).push_operator(&on_gpu);
        engine.unnamed().cuda(1).push_operator(&on_cpu);
        engine.replay(&both);
        engine.unnamed().cuda(1).replay(&both);
        assert_eq!(seen.get().unwrap(), [Some(0), Some(1), None, Some(0), None, Some(1), None]);
    }
}

#[test]
fn children_and_scopes_borrow_buffers() {
    let _driver = any_driver();
    for engine in engines() {
        let (x, y, salt) = (filled(&engine, 0, 2), filled(&engine, 0, 1), 5);
        engine.push_nested((x.read(), y.write()), |(x, y), children| {
            let y = children.var(y);
            for _ in 0..2 {
                children.unnamed().cuda(0).push(y.write(), move |y, gpu| Ok(mix(gpu, x, y, 0)?));
            }
        });
        let access = (x.read(), y.write());
        let borrowing = engine.scope(|scope| {
            scope.unnamed().cuda(0).push(access, |(x, y), gpu| Ok(mix(gpu, x, y, salt)?));
        });
        borrowing.unwrap();
        assert_eq!(fetch(&engine, 0, &y).unwrap(), mixed(2, mixed(2, mixed(2, 1, 0), 0), salt));
    }
}

#[test]
fn a_deletion_can_run_on_a_device() {
    let _driver = any_driver();
    for engine in engines() {
        let (x, last) = (filled(&engine, 0, 4), Arc::new(Mutex::new(Vec::new())));
        push_increment(&engine, &x);
        let result = last.clone();
        let deletion = engine.op("save").cuda(0).delete_with(x, move |x, gpu| {
            *result.lock().unwrap() = gpu.to_vec(&x)?;
            Ok(())
        });
        deletion.and_then(|()| engine.wait_all()).unwrap();
        assert_eq!(uniform(&last.lock().unwrap()), 5);
    }
}

#[test]
fn work_goes_on_after_a_stop_and_after_the_engine() {
    let _driver = any_driver();
    let engine = threaded();
    let (x, queue) = (filled(&engine, 0, 0), engine.clone());
    for _ in 0..20 {
        push_increment(&engine, &x);
        engine.stop().unwrap();
    }
    push_increment(&engine, &x);
    drop(engine);
    let operator = queue.unnamed().cuda(0).operator(x.write(), |x, gpu| Ok(increment(gpu, x)?));
    queue.replay(&queue.record([&operator, &operator]).unwrap());
    assert_eq!(fetch(&queue, 0, &x).unwrap(), 23);
}

#[test]
fn a_buffer_moves_to_another_engine() {
    let _driver = any_driver();
    let first = threaded();
    let buffer = filled(&first, 0, 1).into_inner().unwrap();
    drop(first);
    let second = threaded();
    let x = second.var(buffer);
    push_increment(&second, &x);
    assert_eq!(fetch(&second, 0, &x).unwrap(), 2);
}

#[test]
fn a_body_may_wait_for_its_own_download_and_use_its_stream() {
    let _driver = any_driver();
    let drops = Drops::default();
    let token = drops.token();
    run(&threaded(), |gpu| {
        gpu.keep(token);
        let (mut buffer, mut host) = (gpu.alloc::<u8>(3)?, PinnedBuffer::default());
        let (address, stream) = (gpu.address_mut(&mut buffer)?, gpu.raw_stream()?);
        // SAFETY: the context is current, and the three bytes are ours to write on this stream.
        unsafe { cudarc::driver::result::memset_d8_async(address, 7, 3, stream.cast()) }?;
        gpu.download(&buffer, &mut host)?;
        assert_eq!(host.as_slice(), [7; 3]);
        Ok(())
    })
    .unwrap();
    assert_eq!(drops.count(), 1);
}
