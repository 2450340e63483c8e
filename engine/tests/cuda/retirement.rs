//! Dependants on the device go at issue; everything else waits for retirement.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use varflow::{ActiveOperation, Activity, Builder, ErrorKind, ThreadedEngine};

use crate::harness::{Drops, Gate, MOMENT, blamed};
use crate::support::*;

#[test]
fn the_host_waits_for_retirement_and_holds_no_worker() {
    let stand_in = stand_in!();
    let engine = ThreadedEngine::with_threads(1).unwrap();
    let held = Held::new(&stand_in);
    let (x, y) = (filled(&engine, 0, 1), filled(&engine, 0, 0));
    let [reader, writer, unrelated] = [(); 3].map(|()| engine.var(false));
    push_mix(&engine, &x, &y);
    engine.push((y.read(), reader.write()), |(_, ran)| *ran = true);
    engine.push((x.write(), writer.write()), |(_, ran)| *ran = true);
    engine.push(unrelated.write(), |ran| *ran = true);
    issued(&y);
    assert!(unrelated.get().unwrap());
    for variable in [&reader, &writer] {
        assert_eq!(variable.get_timeout(MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
    }
    assert!(y.wait_async().wait_timeout(MOMENT).is_err());
    drop(held);
    assert!(reader.get().unwrap() && writer.get().unwrap());
    assert_eq!(stand_in.host_synchronisations(), 0);
}

#[test]
fn a_host_read_overlaps_an_upload_and_a_host_write_does_not() {
    let stand_in = stand_in!();
    let engine = threaded();
    let host = engine.var(engine.cuda_device(0).unwrap().pinned_from(&[3; LEN]).unwrap());
    let [near, far] = [(); 2].map(|()| engine.var(Buffer::default()));
    let held = Held::new(&stand_in);
    engine.upload(0, &host, &near);
    engine.upload(1, &host, &far);
    [&near, &far].into_iter().for_each(issued);
    assert_eq!(host.with(|host| uniform(host.as_slice())).unwrap(), 3);
    engine.push(host.write(), |host| host.as_mut_slice().fill(9));
    assert!(host.wait_async().wait_timeout(MOMENT).is_err());
    drop(held);
    assert_eq!([fetch(&engine, 0, &near).unwrap(), fetch(&engine, 1, &far).unwrap()], [3, 3]);
    assert_eq!(stand_in.host_synchronisations(), 0);
}

#[test]
fn every_kind_of_end_counts_retirement() {
    let stand_in = stand_in!();
    let (engine, drops) = (threaded(), Drops::default());
    let (group, parent, scope_ended) =
        (engine.group(), engine.var(()), Arc::new(AtomicBool::new(false)));
    let held = Held::new(&stand_in);
    let (value, kept) = (engine.var(drops.token()), drops.token());
    engine.unnamed().group(&group).cuda(0).push(value.read(), |_, gpu| {
        gpu.keep(kept);
        Ok(gpu.zeros::<u8>(1).map(drop)?)
    });
    drop(value);
    engine.push_nested(parent.write(), |_, children| drop(filled(&children, 0, 0)));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            engine.scope(|scope| drop(filled(scope, 0, 0))).unwrap();
            scope_ended.store(true, SeqCst);
        });
        eventually(|| engine.cuda_device(0).unwrap().statistics().operations == 3);
        let waits = [
            engine.wait_all_timeout(MOMENT),
            group.wait_timeout(MOMENT),
            parent.get_timeout(MOMENT),
        ];
        let early = (drops.count(), scope_ended.load(SeqCst));
        drop(held);
        assert_eq!(waits.map(|wait| wait.unwrap_err().kind()), [ErrorKind::TimedOut; 3]);
        assert_eq!(early, (0, false));
    });
    group.wait().and(parent.wait()).and(engine.wait_all()).unwrap();
    assert_eq!(drops.count(), 2);
}

#[test]
fn the_pending_limit_counts_unretired_operations() {
    let stand_in = stand_in!();
    let engine = Builder::new().threads(2).pending_limit(8).threaded().unwrap();
    let held = Held::new(&stand_in);
    let x = filled(&engine, 0, 0);
    (0..7).for_each(|_| push_increment(&engine, &x));
    issued(&x);
    let refused = engine.unnamed().cuda(0).try_push((), |(), _| Ok(()));
    assert_eq!(refused.unwrap_err().error.kind(), ErrorKind::Full);
    drop(held);
    (0..100).for_each(|_| push_increment(&engine, &x));
    assert_eq!(fetch(&engine, 0, &x).unwrap(), 107);
}

#[test]
fn cancellation_and_shutdown_skip_what_has_not_been_issued() {
    let _driver = any_driver();
    for engine in engines() {
        let (x, group) = (filled(&engine, 0, 1), engine.group());
        push_increment(&engine, &x);
        group.cancel();
        engine.unnamed().group(&group).cuda(0).push(x.write(), |x, gpu| Ok(increment(gpu, x)?));
        assert_eq!(x.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        x.clear_failure();
        assert_eq!(fetch(&engine, 0, &x).unwrap(), 2);
        engine.shutdown().unwrap();
        push_increment(&engine, &x);
        assert_eq!(x.wait().unwrap_err().kind(), ErrorKind::ShutDown);
    }
}

#[test]
fn an_urgent_operation_overtakes_a_devices_backlog() {
    let _driver = any_driver();
    let (engine, started, release) = (threaded(), Gate::default(), Gate::default());
    let (device, gates) = (engine.cuda_device(0).unwrap(), (started.clone(), release.clone()));
    engine.op("linger").cuda(0).push((), move |(), _| {
        gates.0.open();
        gates.1.wait();
        Ok(())
    });
    started.wait();
    (0..100).for_each(|_| engine.unnamed().cuda(0).push((), |(), _| Ok(())));
    let place = engine.var(0);
    engine.unnamed().priority(1).cuda(0).push(place.write(), move |place, _| {
        *place = device.statistics().operations;
        Ok(())
    });
    let report = engine.wait_all_timeout(10 * MOMENT).unwrap_err();
    release.open();
    assert_eq!(place.get().unwrap(), 1);
    assert!(report.to_string().contains("`linger`"), "{report}");
}

#[test]
fn a_stall_names_the_work_and_who_waits_for_it() {
    let stand_in = stand_in!();
    let engine = threaded();
    let _held = Held::new(&stand_in);
    let x = filled(&engine, 0, 0);
    x.set_name("x");
    (0..50).for_each(|_| push_increment(&engine, &x));
    engine.op("print").push(x.read(), |_| {});
    // `print` waits for the increments to be issued before it waits for the device.
    let awaits_device = |active: &&ActiveOperation| active.activity == Activity::AwaitingDevice;
    eventually(|| engine.stall_report().active.iter().filter(awaits_device).count() == 2);
    let report = engine.stall_report();
    let names: Vec<_> = report.active.iter().map(|active| active.operation.name.clone()).collect();
    assert_eq!(names, [Some("fill".into()), Some("increment".into())]);
    assert!(report.to_string().contains("`print`"), "{report}");
    assert_eq!(report.active[1].holds[0].name.as_deref(), Some("x"));
    assert_eq!(report.pending, 52);
}

#[test]
fn a_wait_inside_a_gpu_body_is_refused_and_a_push_is_not() {
    let _driver = any_driver();
    for engine in engines() {
        let x = filled(&engine, 0, 0);
        let (inner, done) = (x.clone(), engine.var(()));
        engine.op("waits").cuda(0).push(done.write(), move |_, _| {
            push_increment(&inner.engine(), &inner);
            Ok(inner.wait()?)
        });
        assert_eq!(blamed(done.wait()), ["waits"]);
        assert_eq!(fetch(&engine, 0, &x).unwrap(), 1);
    }
}

#[test]
fn the_poller_is_quiet() {
    let stand_in = stand_in!();
    let engine = threaded();
    let queries_in_a_while = || {
        std::thread::sleep(5 * MOMENT);
        stand_in.reset_counts();
        let start = std::time::Instant::now();
        std::thread::sleep(5 * MOMENT);
        stand_in.calls("cuEventQuery") as f64 / start.elapsed().as_secs_f64()
    };
    let held = Held::new(&stand_in);
    let x = filled(&engine, 0, 0);
    let waiting = x.wait_async();
    issued(&x);
    assert!(queries_in_a_while() < 1000.0, "behind long work");
    drop(held);
    waiting.wait().unwrap();
    assert_eq!(queries_in_a_while(), 0.0, "when idle");
}
