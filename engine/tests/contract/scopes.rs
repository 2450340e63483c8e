//! Scopes that borrow.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use varflow::ErrorKind;

use crate::harness::*;

#[test]
fn a_scope_ends_after_its_operations_and_what_they_push() {
    on_every_engine(|engine| {
        let (mut total, mut late, shared) = (0, 0, engine.var(20));
        let scope = engine.scope(|scope| {
            let total = scope.var(&mut total);
            scope.push((shared.read(), total.write()), |(shared, total)| **total = shared + 1);
            engine.push(total.write(), |total| (thread::sleep(MOMENT), **total *= 2).1);
            scope.push((), |()| {
                thread::sleep(MOMENT);
                scope.push((), |()| late = 1);
            });
            "result"
        });
        assert_eq!((scope.unwrap(), total, late), ("result", 42, 1));
    });
}

#[test]
fn everything_is_dropped_despite_a_panic_and_forgotten_handles() {
    on_every_engine(|engine| {
        let (drops, mut ran) = (Drops::default(), false);
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            engine.scope(|scope| {
                let (x, token) = (scope.var(drops.token()), drops.token());
                let operator = scope.operator(x.read(), move |_| _ = &token);
                let recording = scope.record([&operator]).unwrap();
                scope.push(x.write(), |_| (thread::sleep(MOMENT), ran = true).1);
                scope.replay(&recording);
                std::mem::forget((x, operator, recording));
                panic_quietly("in the scope");
            })
        }));
        assert!(unwound.is_err() && ran);
        assert_eq!(drops.count(), 2);
    });
}

#[test]
fn a_scope_does_not_wait_for_other_work() {
    on_threaded(|engine| {
        let held = hold(&engine, &engine.var(()));
        engine.scope(|scope| scope.push((), |()| {})).unwrap();
        held.complete(Ok(()));
    });
}

#[test]
fn a_scope_returns_why_its_own_work_was_not_done() {
    on_every_engine(|engine| {
        let (seen_earlier, unrelated) = (engine.var(()), engine.var(()));
        fail(&engine, "seen earlier", &seen_earlier);
        fail(&engine, "unrelated", &unrelated);
        assert!(seen_earlier.wait().is_err());
        let scope = engine.scope(|scope| {
            let (handled, own) = (scope.var(()), scope.var(()));
            scope.push(seen_earlier.read(), |()| unreachable!());
            fail(scope, "handled", &handled);
            fail(scope, "own", &own);
            assert!(handled.wait().is_err());
        });
        assert_eq!(blamed(scope), ["seen earlier", "own"]);
        assert_eq!(blamed(engine.wait_all()), ["unrelated"]);
    });
}

#[test]
fn a_handle_that_outlives_its_scope_is_refused() {
    on_every_engine(|engine| {
        let mut value = 1;
        let escaped = engine.scope(|scope| scope.var(&mut value)).unwrap();
        let reusing_its_memory = engine.var(2);
        assert_eq!(escaped.wait().unwrap_err().kind(), ErrorKind::Ended);
        assert_eq!(escaped.failure().unwrap().kind(), ErrorKind::Ended);
        assert_eq!(
            engine.try_push(escaped.write(), |_| {}).unwrap_err().error.kind(),
            ErrorKind::Ended
        );
        drop(escaped);
        assert_eq!(reusing_its_memory.get().unwrap(), 2);
    });
}
