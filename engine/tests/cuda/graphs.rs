//! Recordings replay as CUDA graphs, with the meaning of pushing them again.

use varflow::cuda::{DeviceBuffer, Gemm, Gpu, PinnedBuffer, Stream};
use varflow::{BodyResult, Queue};

use crate::harness::blamed;
use crate::support::*;

fn graph_launches(queue: &Queue<'_>) -> u64 {
    queue.cuda_device(0).unwrap().statistics().graph_launches
}

#[test]
fn later_replays_are_one_launch_each() {
    let stand_in = stand_in!();
    let engine = threaded();
    let x = filled(&engine, 0, 0);
    let step = engine.unnamed().cuda(0).operator(x.write(), |x, gpu| Ok(increment(gpu, x)?));
    let recording = engine.record([&step; 100]).unwrap();
    (0..2).for_each(|_| engine.replay(&recording));
    engine.wait_all().unwrap();
    stand_in.reset_counts();
    (0..20).for_each(|_| engine.replay(&recording));
    engine.wait_all().unwrap();
    let calls = [
        "cuGraphLaunch",
        "cuEventRecord",
        "cuLaunchKernel",
        "cuStreamWaitEvent",
        "cuStreamBeginCapture_v2",
    ];
    assert_eq!(calls.map(|symbol| stand_in.calls(symbol)), [20, 20, 0, 0, 0]);
    assert_eq!(stand_in.host_synchronisations(), 0);
    assert_eq!((fetch(&engine, 0, &x).unwrap(), x.version_reached()), (2200, 2201));
}

/// Replays a step that mixes `value(replay)` into a variable ten times, and counts the graphs.
fn graphs_in_ten_replays(
    value: fn(u32) -> u32,
    step: fn(&mut Gpu<'_>, &mut Buffer, u32) -> BodyResult,
) -> u64 {
    let engine = threaded();
    let (x, replays) = (filled(&engine, 0, 1), engine.var(0));
    let first = engine.unnamed().cuda(0).operator(x.write(), |x, gpu| Ok(increment(gpu, x)?));
    let second = engine.unnamed().cuda(0).operator(
        (x.write(), replays.write()),
        move |(x, replays), gpu| {
            *replays += 1;
            step(gpu, x, value(*replays - 1))
        },
    );
    let recording = engine.record([&first, &second]).unwrap();
    (0..10).for_each(|_| engine.replay(&recording));
    let expected = (0..10).fold(1_u32, |y, replay| mixed(value(replay), y.wrapping_add(1), 0));
    assert_eq!((fetch(&engine, 0, &x).unwrap(), replays.get().unwrap()), (expected, 10));
    graph_launches(&engine)
}

#[test]
fn a_graph_is_used_exactly_while_the_work_repeats() {
    fn by_value(gpu: &mut Gpu<'_>, x: &mut Buffer, value: u32) -> BodyResult {
        let zeros = gpu.zeros(LEN)?;
        Ok(mix(gpu, &zeros, x, value)?)
    }
    let _driver = any_driver();
    assert_eq!(graphs_in_ten_replays(|_| 7, by_value), 9);
    assert_eq!(graphs_in_ten_replays(|replay| replay / 5, by_value), 8);
    assert_eq!(graphs_in_ten_replays(|replay| replay, by_value), 0);

    let uploading = graphs_in_ten_replays(
        |replay| replay,
        |gpu, x, value| {
            let mut scalar = gpu.alloc(LEN)?;
            gpu.upload(&[value; LEN], &mut scalar)?;
            Ok(mix(gpu, &scalar, x, 0)?)
        },
    );
    assert_eq!(uploading, 9);

    let shortening = graphs_in_ten_replays(
        |replay| u32::from(replay < 5),
        |gpu, x, value| {
            by_value(gpu, x, 0)?;
            Ok((0..value).try_for_each(|_| increment(gpu, x))?)
        },
    );
    assert_eq!(shortening, 8);

    let looking = graphs_in_ten_replays(
        |_| 0,
        |gpu, x, _| {
            let before = uniform(&gpu.to_vec(&*x)?);
            Ok(gpu.upload(&[mixed(0, before, 0); LEN], x)?)
        },
    );
    assert_eq!(looking, 0);
}

#[test]
fn one_graph_does_not_take_the_temporaries_of_another() {
    let _driver = any_driver();
    let engine = threaded();
    let (x, held) = (filled(&engine, 0, 1), engine.var(Buffer::default()));
    let uses = engine.unnamed().cuda(0).operator(x.write(), |x, gpu| {
        let zeros = gpu.zeros(LEN)?;
        Ok(mix(gpu, &zeros, x, 0)?)
    });
    let holds = engine.unnamed().cuda(0).operator(held.write(), |held, gpu| {
        *held = gpu.zeros(LEN)?;
        Ok(())
    });
    let [uses, holds] = [uses, holds].map(|step| engine.record([&step]).unwrap());
    for recording in [&uses, &holds, &uses] {
        engine.replay(recording);
        engine.wait_all().unwrap();
    }
    assert_eq!(graph_launches(&engine), 1);
}

#[test]
fn a_graph_keeps_branches_apart_and_holds_products() {
    let _driver = any_driver();
    let engine = threaded();
    let matrices = [(); 3].map(|()| engine.var(DeviceBuffer::<f32>::default()));
    for matrix in &matrices {
        engine.unnamed().cuda(0).push(matrix.write(), |matrix, gpu| {
            gpu.resize(matrix, 4)?;
            Ok(gpu.upload(&[1.0, 1.0, 0.0, 1.0], matrix)?)
        });
    }
    let [shear, left, right] = &matrices;
    let steps = [left, right].map(|sum| {
        engine.unnamed().cuda(0).operator((shear.read(), sum.write()), |(shear, sum), gpu| {
            Ok(gpu.gemm(&Gemm { beta: 1.0, ..Gemm::new(2, 2, 2) }, shear, shear, sum)?)
        })
    });
    let recording = engine.record(&steps).unwrap();
    (0..4).for_each(|_| engine.replay(&recording));
    for sum in [left, right] {
        let mut values = [0.0; 4];
        sum.with(|sum| sum.read_into(&mut values)).unwrap().unwrap();
        assert_eq!(values, [5.0, 9.0, 0.0, 5.0]);
    }
    assert_eq!(graph_launches(&engine), 3);
}

#[test]
fn copies_and_cpu_operations_split_a_recording() {
    let _driver = any_driver();
    let engine = threaded();
    let (x, y, host) =
        (filled(&engine, 0, 1), filled(&engine, 0, 0), engine.var(PinnedBuffer::default()));
    let (step, seen) = (mixer(&engine, &x, &y), engine.var(Vec::new()));
    let download = engine.unnamed().cuda(0).stream(Stream::Download);
    let download =
        download.operator((y.read(), host.write()), |(y, host), gpu| Ok(gpu.download(y, host)?));
    let note = engine
        .operator((host.read(), seen.write()), |(host, seen)| seen.push(uniform(host.as_slice())));
    let recording = engine.record([&step, &step, &download, &note, &step, &step]).unwrap();
    (0..3).for_each(|_| engine.replay(&recording));
    let after = |steps| (0..steps).fold(0, |y, _| mixed(1, y, 0));
    assert_eq!(seen.get().unwrap(), [2, 6, 10].map(after));
    assert_eq!((fetch(&engine, 0, &y).unwrap(), graph_launches(&engine)), (after(12), 4));
}

#[test]
fn a_failure_skips_only_its_own_steps_of_a_graph() {
    let _driver = any_driver();
    let engine = threaded();
    let [x, y, z] = [1, 0, 0].map(|value| filled(&engine, 0, value));
    let steps = [mixer(&engine, &x, &y), mixer(&engine, &x, &z), mixer(&engine, &z, &y)];
    let recording = engine.record(&steps).unwrap();
    (0..2).for_each(|_| engine.replay(&recording));
    crate::harness::fail(&engine, "spoil", &y);
    (0..2).for_each(|_| engine.replay(&recording));
    assert_eq!(blamed(y.wait()), ["spoil"]);
    assert_eq!(fetch(&engine, 0, &z).unwrap(), (0..4).fold(0, |z, _| mixed(1, z, 0)));
    assert_eq!((y.version_reached(), graph_launches(&engine)), (10, 1));
}

#[test]
fn after_a_failed_capture_the_steps_are_launched_one_by_one() {
    for symbol in ["cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags"] {
        let stand_in = stand_in!();
        stand_in.fail_call(symbol, 0, 2);
        let graphs = graphs_in_ten_replays(
            |_| 0,
            |gpu, x, _| {
                let zeros = gpu.zeros(LEN)?;
                Ok(mix(gpu, &zeros, x, 0)?)
            },
        );
        assert_eq!((graphs, stand_in.calls("cuStreamBeginCapture_v2")), (0, 1));
        assert_eq!(stand_in.leaks(), [""; 0]);
    }
}
