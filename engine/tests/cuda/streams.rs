//! Streams are ordered by the waits that they need, and by no others.

use varflow::cuda::{PinnedBuffer, Statistics};
use varflow::trace::Track;
use varflow::{NaiveEngine, Queue};

use crate::random::Program;
use crate::support::*;

#[test]
fn a_chain_of_10000_kernels_never_waits() {
    let stand_in = stand_in!();
    let engine = threaded();
    let x = filled(&engine, 0, 0);
    (0..10_000).for_each(|_| push_increment(&engine, &x));
    engine.wait_all().unwrap();
    assert_eq!(stand_in.host_synchronisations(), 0);
    let calls = [
        "cuStreamWaitEvent",
        "cuLaunchKernel",
        "cuEventRecord",
        "cuMemAlloc_v2",
        "cuModuleGetFunction",
    ];
    assert_eq!(calls.map(|symbol| stand_in.calls(symbol)), [0, 10_000, 10_001, 1, 1]);
    assert_eq!(fetch(&engine, 0, &x).unwrap(), 10_000);
}

#[test]
fn a_trace_has_a_track_for_each_stream_in_use() {
    let _driver = any_driver();
    for engine in engines() {
        let x = filled(&engine, 0, 0);
        engine.start_tracing();
        (0..5).for_each(|_| push_increment(&engine, &x));
        engine.wait_all().unwrap();
        let trace = engine.stop_tracing();
        assert_eq!(trace.summary().critical_path, [0, 1, 2, 3, 4]);
        assert_eq!(trace.slices.len(), 5);
        assert!(trace.slices.iter().all(|slice| matches!(slice.track, Track::Stream(0, _))));
        assert!(trace.slices.is_sorted_by(|first, second| first.ended <= second.started));
    }
}

#[test]
fn events_are_reused() {
    let stand_in = stand_in!();
    let engine = threaded();
    let x = filled(&engine, 0, 0);
    for _ in 0..100 {
        x.wait().unwrap();
        push_increment(&engine, &x);
    }
    engine.wait_all().unwrap();
    assert_eq!(stand_in.calls("cuEventCreate"), 1);
}

#[test]
fn branches_get_a_stream_each() {
    let stand_in = stand_in!();
    let engine = threaded();
    let branches = [(); 4].map(|()| (filled(&engine, 0, 0), engine.var(Vec::new())));
    engine.wait_all().unwrap();
    let held = Held::new(&stand_in);
    for (x, streams) in branches.iter().cycle().take(40) {
        engine.unnamed().cuda(0).push((x.write(), streams.write()), |(x, streams), gpu| {
            streams.push(gpu.raw_stream()?.addr());
            let scratch = gpu.zeros(LEN)?;
            Ok(mix(gpu, &scratch, x, 1)?)
        });
    }
    branches.iter().for_each(|(x, _)| issued(x));
    drop(held);
    let mut streams: Vec<_> =
        branches.iter().flat_map(|(_, streams)| streams.get().unwrap()).collect();
    streams.dedup();
    assert_eq!(streams.len(), 4);
    streams.sort_unstable();
    assert!(streams.is_sorted_by(|a, b| a < b));
    assert_eq!(stand_in.calls("cuStreamWaitEvent"), 0);
}

#[test]
fn the_naive_engine_has_one_stream_and_synchronises_after_each_operation() {
    let stand_in = stand_in!();
    let engine = NaiveEngine::new();
    let (x, y) = (filled(&engine, 0, 1), filled(&engine, 0, 2));
    engine
        .unnamed()
        .priority(1)
        .cuda(0)
        .push((x.read(), y.write()), |(x, y), gpu| Ok(gpu.auxiliary(|gpu| mix(gpu, x, y, 0))?));
    assert_eq!(fetch(&engine, 0, &y).unwrap(), mixed(1, 2, 0));
    assert_eq!(stand_in.host_synchronisations(), 4);
    let calls = ["cuStreamCreateWithPriority", "cuStreamWaitEvent", "cuEventQuery"];
    assert_eq!(calls.map(|symbol| stand_in.calls(symbol)), [1, 0, 0]);
}

/// Runs the scenario once for each of its waits, with that wait ignored. The scenario returns only
/// once all is issued, and nothing retires before.
fn assert_every_wait_matters(least: u64, scenario: impl Fn(&Queue<'static>)) {
    for dropped in 0.. {
        let stand_in = stand_in!();
        stand_in.drop_wait(dropped);
        let engine = threaded();
        let held = Held::new(&stand_in);
        scenario(&engine);
        drop(held);
        let result = engine.wait_all();
        drop(engine);
        let complaints = [stand_in.take_reports(), stand_in.rejections()].concat();
        if stand_in.calls("cuStreamWaitEvent") <= dropped {
            result.unwrap();
            assert_eq!(complaints, [""; 0]);
            assert_eq!(stand_in.needless_waits(), 0);
            return assert!(dropped >= least, "there were only {dropped} waits");
        }
        assert!(!complaints.is_empty(), "wait {dropped} made no difference");
    }
}

#[test]
fn removing_any_wait_of_a_random_program_is_noticed() {
    for seed in 0..4 {
        let program = Program::of_kernels(seed);
        assert_every_wait_matters(8, |queue| program.issue(queue));
    }
}

#[test]
fn removing_any_wait_around_copies_is_noticed() {
    assert_every_wait_matters(4, |queue| {
        let source = queue.var(queue.cuda_device(0).unwrap().pinned::<u32>(LEN).unwrap());
        let (x, copy) = (queue.var(Buffer::default()), queue.var(Buffer::default()));
        let result = queue.var(PinnedBuffer::default());
        queue.upload(0, &source, &x);
        push_increment(queue, &x);
        queue.copy_to_device(0, &x, &copy);
        queue.download(0, &copy, &result);
        queue.upload(0, &result, &x);
        issued(&x);
    });
}

#[test]
fn removing_any_wait_around_an_auxiliary_stream_is_noticed() {
    assert_every_wait_matters(2, |queue| {
        let (x, y) = (filled(queue, 0, 1), queue.var(Buffer::default()));
        queue.unnamed().cuda(0).push((x.read(), y.write()), |(x, y), gpu| {
            *y = gpu.zeros(LEN)?;
            Ok(gpu.auxiliary(|gpu| mix(gpu, x, y, 0))?)
        });
        push_increment(queue, &y);
        issued(&y);
    });
}

#[test]
fn removing_the_wait_for_a_recycled_block_is_noticed() {
    assert_every_wait_matters(1, |queue| {
        let done = [(); 2].map(|()| queue.var(()));
        for done in &done {
            queue.unnamed().cuda(0).push(done.write(), |_, gpu| {
                let scratch: Result<Vec<_>, _> = (0..4).map(|_| gpu.zeros::<u32>(LEN)).collect();
                Ok(scratch.map(drop)?)
            });
            issued(done);
        }
    });
}

#[test]
fn removing_any_wait_in_or_around_a_graph_is_noticed() {
    assert_every_wait_matters(6, |queue| {
        let [root, left, right] = [1, 2, 3].map(|value| filled(queue, 0, value));
        let start =
            queue.unnamed().cuda(0).operator(root.write(), |root, gpu| Ok(increment(gpu, root)?));
        let steps = [start, mixer(queue, &root, &left), mixer(queue, &root, &right)];
        let recording = queue.record(&steps).unwrap();
        (0..2).for_each(|_| queue.replay(&recording));
        push_mix(queue, &left, &right);
        issued(&right);
    });
}

#[test]
fn an_auxiliary_stream_waits_only_where_buffers_are_shared() {
    let stand_in = stand_in!();
    let engine = threaded();
    let (x, y) = (filled(&engine, 0, 1), filled(&engine, 0, 2));
    engine.wait_all().unwrap();
    engine.unnamed().cuda(0).push((x.write(), y.write()), |(x, y), gpu| {
        let main = gpu.raw_stream()?;
        gpu.auxiliary(|gpu| {
            assert_ne!(gpu.raw_stream()?, main);
            increment(gpu, x)
        })?;
        increment(gpu, y)?;
        assert!(matches!(gpu.device().statistics(), Statistics { stream_waits: 1, .. }));
        Ok(mix(gpu, x, y, 0)?)
    });
    y.wait().unwrap();
    assert_eq!(stand_in.calls("cuStreamWaitEvent"), 2);
    assert_eq!(fetch(&engine, 0, &y).unwrap(), mixed(2, 3, 0));
}
