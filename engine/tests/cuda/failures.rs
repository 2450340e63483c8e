//! Missing drivers and devices, failed calls, and faults.

use varflow::cuda::{self, DeviceLost, PinnedBuffer};
use varflow::{Error, NaiveEngine, Queue, Var};

use crate::harness::{blamed, panic_quietly};
use crate::support::*;

fn assert_unavailable(device: u32, expected: &str) {
    for engine in engines() {
        let x = engine.var(0);
        let operator = engine.op("set").cuda(device).operator(x.overwrite(), |_, _| unreachable!());
        let recording = engine.record([&operator, &operator]).unwrap();
        let pushes: [&dyn Fn(); 3] = [
            &|| engine.op("set").cuda(device).push(x.overwrite(), |_, _| unreachable!()),
            &|| engine.push_operator(&operator),
            &|| engine.replay(&recording),
        ];
        for push in pushes {
            push();
            let error = engine.wait_all().unwrap_err();
            let source = error.downcast_ref::<cuda::Error>().unwrap();
            assert!(source.to_string().contains(expected), "{error}");
            assert_eq!(blamed(x.wait()), ["set"]);
        }
        assert!(engine.cuda_device(device).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn a_bad_device_number_is_a_plain_error() {
    let _driver = any_driver();
    assert_unavailable(99, "there is no CUDA device 99: the driver has");
    assert_unavailable(1 << 16, "there is no CUDA device 6553");
}

#[test]
fn no_driver_is_a_plain_error() {
    // With an installed driver, this hides its devices.
    if rerun_alone(|child| child.env("CUDA_VISIBLE_DEVICES", "")).is_some() {
        return;
    }
    let Err(error) = cuda::device_count() else {
        return eprintln!("skipped: the driver on the library path cannot be hidden");
    };
    assert!(cuda::libraries().contains(&error.to_string()));
    assert_unavailable(0, &error.to_string());
}

#[test]
fn a_device_that_cannot_be_opened_is_a_plain_error() {
    let stand_in = stand_in!();
    let engine = threaded();
    stand_in.fail_call("cuStreamCreateWithPriority", 3, 2);
    let message = filled(&engine, 0, 0).wait().unwrap_err().to_string();
    assert!(message.contains("cannot open CUDA device 0: cuStreamCreateWithPriority"), "{message}");
    assert_eq!(stand_in.leaks(), [""; 0]);
}

#[test]
fn a_body_that_fails_half_way_keeps_its_work_in_order() {
    let _driver = any_driver();
    for engine in engines() {
        let (x, y) = (filled(&engine, 0, 1), filled(&engine, 0, 0));
        engine.op("panics").cuda(0).push(x.write(), |x, gpu| {
            gpu.auxiliary(|gpu| increment(gpu, x).map(|()| panic_quietly("half way")))?
        });
        push_mix(&engine, &x, &y);
        assert_eq!(blamed(y.wait()), ["panics"]);
        x.clear_failure();
        assert_eq!(fetch(&engine, 0, &x).unwrap(), 2);
        engine.wait_all().unwrap();
    }
}

fn push_crash(queue: &Queue<'_>, x: &Var<Buffer>) {
    // SAFETY: it takes no arguments, and touches no memory.
    let crash = |gpu: &mut cuda::Gpu<'_>| unsafe { gpu.launch(&KERNELS, "crash", ONE_BLOCK, &[]) };
    queue.op("crash").cuda(0).push(x.write(), move |_, gpu| Ok(crash(gpu)?));
}

fn suspects(error: &Error) -> Vec<&str> {
    let lost = error.downcast_ref::<DeviceLost>().unwrap_or_else(|| panic!("{error}"));
    lost.suspects.iter().map(|suspect| suspect.name.as_deref().unwrap_or("")).collect()
}

#[test]
fn a_fault_fails_all_unretired_work_and_wakes_every_waiter() {
    let stand_in = stand_in!();
    let engine = threaded();
    let [x, y, untouched] = [1, 2, 3].map(|value| filled(&engine, 0, value));
    let (elsewhere, copy, group) = (filled(&engine, 1, 4), filled(&engine, 1, 0), engine.group());
    let (host, parent) = (engine.var(PinnedBuffer::default()), engine.var(()));
    engine.wait_all().unwrap();

    let held = Held::new(&stand_in);
    push_crash(&engine, &x);
    let step = mixer(&engine, &x, &y);
    engine.unnamed().group(&group).replay(&engine.record([&step, &step]).unwrap());
    drop(step);
    engine.download(0, &y, &host);
    engine.copy_to_device(1, &y, &copy);
    issued(&host);
    engine.push_nested(parent.write(), |_, children| drop(filled(&children, 0, 0)));
    eventually(|| engine.cuda_device(0).unwrap().statistics().operations == 7);
    let waits = [
        y.wait_async(),
        host.wait_async(),
        copy.wait_async(),
        parent.wait_async(),
        group.wait_async(),
    ];
    eventually(|| engine.stall_report().to_string().contains("`fill`"));
    stand_in.fault(0);
    drop(held);

    for wait in waits {
        assert_eq!(
            suspects(&wait.wait().unwrap_err()),
            ["crash", "mix", "mix", "download", "fill"]
        );
    }
    assert!(blamed(engine.wait_all()).contains(&"crash".into()));
    untouched.wait().unwrap();
    push_increment(&engine, &untouched);
    let later = engine.scope(|scope| drop(filled(scope, 0, 0))).unwrap_err();
    assert_eq!(suspects(&later), suspects(&untouched.wait().unwrap_err()));
    assert!(later.to_string().contains("CUDA device 0 is lost"), "{later}");
    assert_eq!(fetch(&engine, 1, &elsewhere).unwrap(), 4);
    drop((engine, x, y, untouched, elsewhere, copy, group, host, parent));
    assert_eq!(stand_in.leaks(), [""; 0]);
}

#[test]
fn a_fault_at_any_launch_or_call_strands_nobody_and_leaks_nothing() {
    let symbols = [
        "cuEventRecord",
        "cuEventCreate",
        "cuEventQuery",
        "cuStreamWaitEvent",
        "cuGraphLaunch",
        "cuLaunchKernel",
    ];
    for (symbol, skip) in symbols
        .into_iter()
        .map(Some)
        .chain([None])
        .flat_map(|symbol| (0..8).map(move |skip| (symbol, skip)))
    {
        let stand_in = stand_in!();
        match symbol {
            Some(symbol) => stand_in.fail_call(symbol, skip, 719),
            None => stand_in.fault_at_launch(skip),
        }
        let engine = threaded();
        let (x, y, mut expected) = (filled(&engine, 0, 1), filled(&engine, 0, 2), (1, 2));
        let recording = engine.record(&[mixer(&engine, &x, &y), mixer(&engine, &y, &x)]).unwrap();
        for _ in 0..4 {
            engine.replay(&recording);
            push_increment(&engine, &x);
            expected.1 = mixed(expected.0, expected.1, 0);
            expected.0 = mixed(expected.1, expected.0, 0).wrapping_add(1);
        }
        let (result, rest) = (fetch(&engine, 0, &x), engine.wait_all());
        let struck = symbol.is_none_or(|symbol| stand_in.calls(symbol) > skip);
        let failed = result.is_err() || rest.is_err();
        let cost_only_the_graph = struck && stand_in.calls("cuGraphLaunch") == 0;
        assert!(failed == struck || cost_only_the_graph, "{symbol:?} {skip}");
        assert!(result.into_iter().all(|value| value == expected.0), "{symbol:?} {skip}");
        drop((engine, x, y, recording));
        assert_eq!(stand_in.leaks(), [""; 0], "{symbol:?} {skip}");
    }
}

/// A real fault lasts until the process ends.
#[test]
fn the_naive_engine_names_the_culprit() {
    if rerun_alone(|child| child).is_some() {
        return;
    }
    let _driver = any_driver();
    let engine = NaiveEngine::new();
    let (x, y) = (filled(&engine, 0, 0), filled(&engine, 0, 0));
    push_crash(&engine, &x);
    push_increment(&engine, &y);
    assert_eq!(suspects(&y.wait().unwrap_err()), ["crash"]);
    assert_eq!(blamed(engine.wait_all()), ["crash"]);
}

#[test]
fn the_threaded_engine_suspects_the_culprit() {
    if rerun_alone(|child| child).is_some() {
        return;
    }
    let _driver = any_driver();
    let engine = threaded();
    let x = filled(&engine, 0, 0);
    push_crash(&engine, &x);
    assert!(suspects(&x.wait().unwrap_err()).contains(&"crash"));
    _ = engine.wait_all();
}
