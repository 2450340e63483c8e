//! The stall report.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use varflow::Activity;

use crate::harness::*;

#[test]
fn a_timed_out_wait_says_who_holds_which_variable() {
    on_every_engine(|engine| {
        let weights = engine.var(0);
        weights.set_name("weights");
        let held = hold(&engine, &weights);
        let error = weights.get_timeout(MOMENT).unwrap_err();
        let [active] = &error.stall_report().unwrap().active[..] else { panic!("{error}") };
        assert_eq!(active.operation.name.as_deref(), Some("hold"));
        assert!(active.elapsed >= MOMENT / 2, "{error}");
        assert!(error.to_string().contains("it holds `weights`, with 1 waiting"), "{error}");
        held.complete(Ok(()));
        engine.wait_all().unwrap();
        assert!(engine.stall_report().active.is_empty());
    });
}

#[test]
fn running_bodies_and_their_parents_are_listed_with_what_waits() {
    on_parallel(|engine| {
        let (x, started, release) = (engine.var(()), Gate::default(), Gate::default());
        let gates = (started.clone(), release.clone());
        engine.op("parent").push_nested(x.write(), move |(), children| {
            children.op("stuck").push((), move |()| (gates.0.open(), gates.1.wait()).1);
        });
        engine.op("next").push(x.read(), |()| {});
        started.wait();
        let settled = std::iter::repeat_with(|| engine.wait_all_timeout(MOMENT).unwrap_err())
            .filter_map(|error| error.stall_report().cloned())
            .find(|report| {
                report
                    .active
                    .iter()
                    .any(|op| op.activity == Activity::AwaitingChildren && !op.holds.is_empty())
            })
            .unwrap();
        let find = |name| {
            settled.active.iter().find(|op| op.operation.name.as_deref() == Some(name)).unwrap()
        };
        assert_eq!((settled.pending, find("stuck").activity), (2, Activity::Running));
        assert_eq!(find("parent").holds[0].waiters[0].name.as_deref(), Some("next"));
        release.open();
        engine.wait_all().unwrap();
    });
}

#[test]
fn reports_are_safe_while_operations_come_and_go() {
    on_every_engine(|engine| {
        let (x, done) = (engine.var(0), AtomicBool::new(false));
        thread::scope(|threads| {
            threads.spawn(|| {
                while !done.load(SeqCst) {
                    for active in engine.stall_report().active {
                        assert!(matches!(
                            active.operation.name.as_deref(),
                            Some("owned name" | "drop")
                        ));
                    }
                }
            });
            for _ in 0..10_000 {
                let name = || String::from("owned name");
                engine.push_operator(&engine.op(name()).operator(x.write(), |x| *x += 1));
                engine.op(name()).push_async(x.write(), |completion| completion.complete(Ok(())));
            }
            engine.wait_all().unwrap();
            done.store(true, SeqCst);
        });
        assert_eq!(x.get().unwrap(), 10_000);
    });
}
