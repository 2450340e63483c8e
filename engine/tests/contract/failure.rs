//! Failure, reporting and recovery.

use std::error::Error as _;
use std::num::ParseIntError;

use varflow::{Builder, ErrorKind, current};

use crate::harness::*;

#[test]
fn an_error_names_its_operation_and_line_and_keeps_its_source() {
    on_every_engine(|engine| {
        let x = engine.var(0_i32);
        let line = line!() + 1;
        engine.op("parse").push_fallible(x.write(), |x| {
            *x = "no".parse()?;
            Ok(())
        });
        let error = x.get().unwrap_err();
        assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Failed, line));
        assert!(error.source().unwrap().is::<ParseIntError>());
        let expected =
            format!("operation `parse` (pushed at {}:{line}) failed: invalid digit", file!());
        assert!(error.to_string().starts_with(&expected), "{error}");
    });
}

#[test]
fn dependants_are_skipped_with_the_earliest_error_and_unrelated_work_goes_on() {
    on_every_engine(|engine| {
        let [early, late, both, unrelated] = [0; 4].map(|value| engine.var(value));
        let held = hold(&engine, &early);
        engine.op("early").push(early.write(), |_| panic_quietly("boom"));
        fail(&engine, "late", &late);
        engine.push((late.read(), early.read(), both.write()), |_| unreachable!());
        engine.push(unrelated.write(), |value| *value = 7);
        held.complete(Ok(()));
        for _ in 0..2 {
            let error = both.get().unwrap_err();
            assert_eq!((error.kind(), error.operation()), (ErrorKind::Panicked, Some("early")));
            assert!(error.to_string().ends_with("panicked: boom"));
        }
        assert_eq!(unrelated.get().unwrap(), 7);
        assert_eq!(blamed(engine.wait_all()), ["late"]);
        assert!(engine.wait_all().is_ok());
    });
}

#[test]
fn wait_all_returns_failures_in_push_order_even_those_that_write_nothing() {
    on_every_engine(|engine| {
        let (x, y) = (engine.var(()), engine.var(()));
        let held = hold(&engine, &x);
        engine.op("first").push_fallible(x.read(), |()| Err("no".into()));
        engine.op("second").push_fallible((), |()| Err("no".into()));
        fail(&engine, "third", &y);
        held.complete(Ok(()));
        while y.failure().is_none() {
            std::thread::yield_now();
        }
        assert_eq!(blamed(engine.wait_all()), ["first", "second", "third"]);
        assert!(x.wait().is_ok());
    });
}

#[test]
fn past_a_limit_failures_are_only_counted() {
    on_every_engine(|engine| {
        let variables: Vec<_> = (0..3_000).map(|_| engine.var(())).collect();
        for (index, variable) in variables.iter().enumerate() {
            engine.op(index.to_string()).push_fallible(variable.write(), |()| Err("no".into()));
        }
        engine.stop().unwrap();
        assert!(variables[2_999].wait().is_err() && variables[2_999].wait().is_err());
        let error = engine.wait_all().unwrap_err();
        assert_eq!(error.omitted(), 3_000 - 1_024 - 1);
        assert_eq!(
            blamed::<()>(Err(error)),
            Vec::from_iter((0..1_024).map(|index| index.to_string()))
        );
        assert!(variables[2_998].wait().is_err());
        assert!(engine.wait_all().is_ok());
    });
}

#[test]
fn recovery_takes_its_place_in_the_order() {
    on_every_engine(|engine| {
        let [x, before, after] = [0; 3].map(|value| engine.var(value));
        engine.op("half").push(x.write(), |x| {
            *x = 5;
            panic_quietly("half way");
        });
        engine.push((x.read(), before.write()), |(x, copy)| *copy = *x);
        x.clear_failure();
        engine.push((x.read(), after.write()), |(x, copy)| *copy = *x);
        assert_eq!((blamed(before.get()), after.get().unwrap()), (vec!["half".into()], 5));
        engine.push((before.read(), x.overwrite()), |_| unreachable!());
        assert_eq!(blamed(x.get()), ["half"]);
        engine.push(x.overwrite(), |x| *x = 9);
        assert_eq!(x.get().unwrap(), 9);
    });
}

#[test]
fn a_tolerant_body_decides_each_output() {
    on_every_engine(|engine| {
        let [bad, written, untouched, still_bad, passed, own] =
            [1; 6].map(|value| engine.var(value));
        engine
            .op("source")
            .push_fallible((bad.write(), written.write(), still_bad.write()), |_| Err("no".into()));
        let outputs = (
            written.try_write(),
            untouched.try_write(),
            still_bad.try_write(),
            passed.try_write(),
            own.try_write(),
        );
        engine.op("triage").push(
            (bad.try_read(), outputs),
            |(bad, (mut written, _, _, mut passed, mut own))| {
                assert_eq!((*bad.value(), bad.version()), (1, 1));
                assert!(written.as_input().get().is_err());
                *written.write() = 2;
                passed.fail(bad.get().unwrap_err());
                own.fail("its own");
                current::report("and one more").unwrap();
            },
        );
        assert_eq!(blamed(engine.wait_all()), ["source", "triage", "triage"]);
        assert_eq!((written.get().unwrap(), untouched.get().unwrap()), (2, 1));
        assert_eq!(
            [still_bad, passed, own].map(|x| blamed(x.get()).concat()),
            ["source", "source", "triage"]
        );
        assert!(current::report("outside").is_err());
    });
}

#[test]
fn a_failure_that_was_handled_can_be_marked_reported() {
    on_every_engine(|engine| {
        let x = engine.var(());
        fail(&engine, "handled", &x);
        engine.stop().unwrap();
        engine.mark_reported(&x.failure().unwrap());
        assert!(engine.wait_all().is_ok());
    });
}

#[test]
fn panicking_destructors_are_failures_and_stop_nothing() {
    on_every_engine(|engine| {
        let (x, bomb) = (engine.var(0), PanicsOnDrop);
        fail(&engine, "cause", &x);
        engine.op("skipped").push(x.write(), move |_| drop(bomb));
        drop(engine.var(PanicsOnDrop));
        assert_eq!(blamed(engine.wait_all()), ["cause", "skipped", "drop"]);
        assert_eq!(blamed(x.get()), ["cause"]);
    });
}

#[test]
fn a_chain_of_a_million_runs_fails_and_is_dropped_on_a_small_stack() {
    on(EVERY, &Builder::new().stack_size(256 << 10).pending_limit(3_000_000), |engine| {
        const LENGTH: u32 = 1_000_000;
        let mut last = engine.var(0);
        let held = hold(&engine, &last);
        for link in 1..=LENGTH {
            let next = engine.var(0);
            engine.op("link").push_fallible((last.read(), next.write()), move |(last, next)| {
                *next = last + 1;
                if link == LENGTH / 2 { Err(next.to_string().into()) } else { Ok(()) }
            });
            last = next;
        }
        held.complete(Ok(()));
        assert_eq!(last.get().unwrap_err().source().unwrap().to_string(), "500000");
    });
}
