//! The caching allocator, and running out.

use std::sync::{Arc, Mutex};

use varflow::cuda::{self, DeviceBuffer};
use varflow::{Queue, Var};

use crate::support::*;

const MIB: usize = 1 << 20;

fn allocated(queue: &Queue<'_>, bytes: usize) -> Var<DeviceBuffer> {
    let variable = queue.var(DeviceBuffer::default());
    queue.op("allocate").cuda(0).push(variable.write(), move |buffer, gpu| {
        *buffer = gpu.zeros(bytes)?;
        Ok(())
    });
    variable
}

#[test]
fn scratch_memory_is_reused_without_the_driver_or_the_host() {
    let stand_in = stand_in!();
    let engine = threaded();
    let x = filled(&engine, 0, 0);
    for _ in 0..200 {
        engine.unnamed().cuda(0).push(x.write(), |x, gpu| {
            let scratch = gpu.zeros(1000)?;
            Ok(mix(gpu, &scratch, x, 0)?)
        });
    }
    engine.wait_all().unwrap();
    assert_eq!((stand_in.calls("cuMemAlloc_v2"), stand_in.host_synchronisations()), (2, 0));
    let statistics = engine.cuda_device(0).unwrap().statistics();
    assert_eq!((statistics.used_bytes, statistics.cached_bytes), (256, 4096));
}

#[test]
fn a_buffer_that_leaves_its_variable_keeps_its_order() {
    let _driver = any_driver();
    let engine = threaded();
    for (from, to) in [(0, 0), (0, cuda::device_count().unwrap() - 1)] {
        let (x, y) = (filled(&engine, from, 1), filled(&engine, to, 0));
        let smuggled = Arc::new(Mutex::new(Buffer::default()));
        let slot = smuggled.clone();
        engine.unnamed().cuda(from).push(x.write(), move |x, gpu| {
            increment(gpu, x)?;
            *slot.lock().unwrap() = std::mem::take(x);
            Ok(())
        });
        issued(&x);
        engine
            .unnamed()
            .cuda(to)
            .push(y.write(), move |y, gpu| Ok(gpu.copy(&*smuggled.lock().unwrap(), y)?));
        assert_eq!(fetch(&engine, to, &y).unwrap(), 2);
    }
}

#[test]
fn running_out_fails_one_operation_and_leaks_nothing() {
    let stand_in = stand_in!();
    stand_in.limit_memory(4 * MIB);
    for engine in engines() {
        let (first, second) = (allocated(&engine, 3 * MIB), engine.var(()));
        first.wait().unwrap();
        let large = allocated(&engine, 2 * MIB);
        engine.push((large.read(), second.write()), |_| {});
        let error = second.wait().unwrap_err();
        assert_eq!(error.operation(), Some("allocate"));
        assert!(error.downcast_ref::<cuda::Error>().unwrap().is_out_of_memory(), "{error}");
        // Its block is of another size, so the cache has to be emptied.
        drop(first);
        engine.wait_all().unwrap();
        allocated(&engine, 2 * MIB).wait().unwrap();
    }
    assert_eq!(stand_in.leaks(), [""; 0]);
}

/// Each result is a new variable, whose deletion has to wait for retirement.
fn chain_of_copies(queue: &Queue<'_>, first: Var<DeviceBuffer>) -> Var<DeviceBuffer> {
    (0..200).fold(first, |latest, _| {
        let next = queue.var(DeviceBuffer::default());
        queue.unnamed().cuda(0).push((latest.read(), next.write()), |(latest, next), gpu| {
            *next = gpu.alloc(latest.len())?;
            Ok(gpu.copy(latest, next)?)
        });
        next
    })
}

#[test]
fn pushing_ahead_does_not_run_out() {
    let stand_in = stand_in!();
    stand_in.limit_memory(MIB);
    for engine in engines() {
        chain_of_copies(&engine, allocated(&engine, MIB / 4));
        engine.wait_all().unwrap();
    }
}

#[test]
fn memory_is_freed_while_every_worker_is_busy() {
    let stand_in = stand_in!();
    stand_in.limit_memory(MIB);
    let engine = varflow::ThreadedEngine::with_threads(1).unwrap();
    let first = allocated(&engine, MIB / 4);
    let start = crate::harness::hold(&engine, &first);
    let last = chain_of_copies(&engine, first);
    let release = crate::harness::occupy_workers(&engine);
    start.complete(Ok(()));
    let result = last.wait();
    release.open();
    result.unwrap();
}

#[test]
fn the_cache_gives_way_to_a_cublas_workspace() {
    let stand_in = stand_in!();
    stand_in.limit_memory(33 * MIB);
    let engine = threaded();
    engine.unnamed().cuda(0).push((), |(), gpu| {
        let (a, mut c) = (gpu.zeros(1)?, gpu.alloc(1)?);
        gpu.alloc::<u8>(32 * MIB)?;
        Ok(gpu.gemm(&cuda::Gemm::new(1, 1, 1), &a, &a, &mut c)?)
    });
    engine.wait_all().unwrap();
}

#[test]
fn staging_memory_is_bounded() {
    let stand_in = stand_in!();
    let engine = threaded();
    let held = Held::new(&stand_in);
    let x = filled(&engine, 0, 0);
    for value in 0..300 {
        engine.unnamed().cuda(0).push(x.write(), move |x, gpu| Ok(gpu.upload(&[value; LEN], x)?));
    }
    issued(&x);
    drop(held);
    assert_eq!(stand_in.calls("cuMemHostAlloc"), 64);
    assert_eq!(fetch(&engine, 0, &x).unwrap(), 299);
}

#[test]
fn the_cache_can_be_released_and_buffers_can_outlive_the_engine() {
    let stand_in = stand_in!();
    let engine = threaded();
    let kept = allocated(&engine, 1024).into_inner().unwrap();
    drop(allocated(&engine, MIB));
    engine.wait_all().unwrap();
    engine.unnamed().cuda(0).push((), |(), gpu| Ok(gpu.release_cache()?));
    engine.wait_all().unwrap();
    assert_eq!(stand_in.allocated(0), 1024);
    drop(engine);
    let mut values = [1; 1024];
    kept.read_into(&mut values).unwrap();
    assert_eq!(values, [0; 1024]);
    drop(kept);
    assert_eq!(stand_in.leaks(), [""; 0]);
}
