//! Waits on variables and on everything: blocking, timed and as futures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use varflow::ErrorKind;

use crate::harness::*;

#[test]
fn a_wait_sees_the_writes_before_it_and_holds_up_none_after_it() {
    on_every_engine(|engine| {
        let x = engine.var(1);
        let held = hold(&engine, &x);
        engine.push(x.write(), |x| *x *= 10);
        let never_polled_in_time = x.get_async();
        drop(x.get_async());
        engine.push(x.write(), |x| *x += 1);
        held.complete(Ok(()));
        assert_eq!(x.read_only().with(|x| x * 2).unwrap(), 22);
        assert_eq!(pollster::block_on(never_polled_in_time).unwrap(), 10);
    });
}

#[test]
fn futures_are_woken() {
    on_every_engine(|engine| {
        let (x, group) = (engine.var(1), engine.group());
        let held = hold(&engine, &x);
        engine.op("add").group(&group).push(x.write(), |x| *x += 1);
        let waits = [x.wait_async(), group.wait_async(), engine.wait_all_async()];
        let value = x.into_inner_async();
        assert!(waits.iter().all(|wait| !wait.is_ready()));
        thread::scope(|threads| {
            waits
                .into_iter()
                .for_each(|wait| _ = threads.spawn(|| pollster::block_on(wait).unwrap()));
            thread::sleep(MOMENT);
            held.complete(Ok(()));
        });
        assert_eq!(pollster::block_on(value).unwrap(), 2);
    });
}

#[test]
fn a_timed_wait_runs_out_and_can_be_tried_again() {
    on_every_engine(|engine| {
        let (x, group) = (engine.var(1), engine.group());
        let held = hold(&engine, &x);
        engine.op("late").group(&group).push_fallible(x.read(), |_| Err("no".into()));
        let mut wait = x.get_async();
        let timed_out = [
            wait.wait_timeout(Duration::ZERO).unwrap_err(),
            x.get_timeout(MOMENT).unwrap_err(),
            group.wait_timeout(MOMENT).unwrap_err(),
            engine.wait_all_timeout(MOMENT).unwrap_err(),
        ];
        assert!(timed_out.iter().all(|error| error.kind() == ErrorKind::TimedOut));
        held.complete(Ok(()));
        assert_eq!(wait.wait_timeout(Duration::MAX).unwrap(), 1);
        assert_eq!(blamed(engine.wait_all()), ["late"]);
    });
}

#[test]
fn a_dropped_wait_loses_no_error() {
    on_every_engine(|engine| {
        let x = engine.var(());
        fail(&engine, "kept", &x);
        engine.stop().unwrap();
        drop((x.wait_async(), engine.wait_all_async()));
        assert_eq!(blamed(engine.wait_all()), ["kept"]);
    });
}

#[test]
fn only_the_last_handle_takes_the_value_out() {
    on_every_engine(|engine| {
        let (x, copy) = (engine.var(vec![1]), engine.var(0));
        engine.push(x.write(), |x| x.push(2));
        engine.push((x.read(), copy.write()), |(x, copy)| {
            thread::sleep(MOMENT);
            *copy = x[1];
        });
        assert_eq!(x.clone().into_inner().unwrap_err().kind(), ErrorKind::Shared);
        assert_eq!(x.into_inner().unwrap(), [1, 2]);
        assert_eq!(copy.get().unwrap(), 2);
    });
}

#[test]
fn a_panic_in_a_waits_closure_reaches_the_waiter_alone() {
    on_every_engine(|engine| {
        let x = engine.var(1);
        engine.push(x.write(), |_| thread::sleep(MOMENT));
        assert!(catch_unwind(AssertUnwindSafe(|| x.with(|_| panic_quietly("look")))).is_err());
        engine.push(x.write(), |x| *x += 1);
        assert_eq!(x.get().unwrap(), 2);
        engine.wait_all().unwrap();
    });
}

#[test]
fn wait_all_ends_though_others_keep_pushing() {
    on_every_engine(|engine| {
        let (x, y, enough) = (engine.var(0_u64), engine.var(0), AtomicBool::new(false));
        thread::scope(|threads| {
            threads.spawn(|| {
                while !enough.load(SeqCst) {
                    engine.push(x.write(), |x| *x += 1);
                }
            });
            for round in 1..=20 {
                engine.op("low").priority(-1).push(y.write(), |y| *y += 1);
                let pushed = x.version();
                engine.wait_all().unwrap();
                assert!(x.version_reached() >= pushed && y.version_reached() == round);
            }
            enough.store(true, SeqCst);
        });
    });
}

#[test]
fn wait_all_does_not_wait_for_later_pushes() {
    on_threaded(|engine| {
        let (x, y) = (engine.var(()), engine.var(()));
        let first = hold(&engine, &x);
        let earlier = engine.wait_all_async();
        let second = hold(&engine, &y);
        first.complete(Ok(()));
        earlier.wait().unwrap();
        second.complete(Ok(()));
    });
}

#[test]
fn inside_a_body_every_wait_is_an_error() {
    on_every_engine(|engine| {
        let (x, kinds) = (engine.var(0), engine.var(Vec::new()));
        let (queue, other) = (x.engine(), x.clone());
        engine.push(kinds.write(), move |kinds| {
            let waits = [
                other.wait(),
                other.get_timeout(MOMENT).map(drop),
                queue.wait_all(),
                queue.group().wait(),
                queue.scope(|_| ()),
            ];
            kinds.extend(waits.map(|wait| wait.unwrap_err().kind()));
            queue.push(other.write(), |x| *x = 1);
        });
        assert_eq!(kinds.get().unwrap(), [ErrorKind::InsideBody; 5]);
        assert_eq!(x.get().unwrap(), 1);
        assert_eq!(x.with(|_| kinds.wait().unwrap_err().kind()).unwrap(), ErrorKind::InsideBody);
    });
}

#[test]
fn a_waits_closure_holds_up_no_other_wait() {
    on_parallel(|engine| {
        let (x, y, group) = (engine.var(()), engine.var(()), engine.group());
        let (written, finish) = (Gate::default(), Gate::default());
        let gates = (written.clone(), finish.clone());
        engine.op("write").group(&group).push((x.write(), y.write()), move |_| gates.0.wait());
        let (slow, other) = (x.with_async(move |()| gates.1.wait()), y.wait_async());
        engine.push(y.write(), |()| {});
        written.open();
        group.wait().unwrap();
        other.wait().unwrap();
        engine.wait_all_timeout(Duration::MAX).unwrap();
        finish.open();
        slow.wait().unwrap();
    });
}

#[test]
fn waits_that_release_each_other_do_not_recurse() {
    on(&[1, 2], &varflow::Builder::new().stack_size(256 << 10), |engine| {
        let variables: Vec<_> = (0..5_000).map(|_| engine.var(())).collect();
        let first = hold(&engine, &variables[0]);
        for pair in variables.windows(2) {
            let next = hold(&engine, &pair[1]);
            drop(pair[0].with_async(move |()| next.complete(Ok(()))));
        }
        first.complete(Ok(()));
        variables[4_999].wait().unwrap();
    });
}

#[test]
fn a_failure_reported_by_a_waits_closure_reaches_wait_all() {
    on_every_engine(|engine| {
        let x = engine.var(());
        engine.push(x.write(), |()| {});
        x.with(|()| drop(varflow::current::report("no"))).unwrap();
        assert_eq!(blamed(engine.wait_all()), ["wait"]);
    });
}

#[test]
fn a_faster_pusher_does_not_keep_another_thread_running_its_bodies() {
    on(&[0], &varflow::Builder::new().pending_limit(16), |engine| {
        let (enough, started) = (AtomicBool::new(false), Gate::default());
        thread::scope(|threads| {
            threads.spawn(|| {
                started.wait();
                while !enough.load(SeqCst) {
                    engine.push((), |()| thread::sleep(MOMENT / 20));
                }
            });
            let gate = started.clone();
            engine.push((), move |()| (gate.open(), thread::sleep(MOMENT)).1);
            engine.wait_all().unwrap();
            enough.store(true, SeqCst);
        });
    });
}
