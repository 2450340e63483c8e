//! The limit on pending operations.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use varflow::{Builder, ErrorKind};

use crate::harness::*;

#[test]
fn at_the_limit_try_push_hands_the_body_back_and_some_calls_pass() {
    on(EVERY, &Builder::new().pending_limit(100), |engine| {
        let (x, doomed, drops) = (engine.var(0), Drops::default(), Drops::default());
        let doomed = (engine.var(doomed.token()), doomed);
        let held = hold(&engine, &x);
        (1..100).for_each(|_| engine.try_push(x.write(), |x| *x += 1).unwrap());
        let token = drops.token();
        let refused =
            engine.try_push(x.write(), move |x| (drop(token), *x += 1_000).1).unwrap_err();
        assert_eq!((refused.error.kind(), drops.count(), x.version()), (ErrorKind::Full, 0, 100));

        let so_far = x.get_async();
        let urgent =
            std::iter::repeat_with(|| engine.op("").priority(1).try_push(x.write(), |x| *x += 1));
        assert_eq!(urgent.take_while(Result::is_ok).count(), 32_768);
        drop(doomed.0);
        held.complete(Ok(()));
        engine.push(x.write(), refused.body);
        assert_eq!((so_far.wait().unwrap(), x.get().unwrap()), (99, 1_099 + 32_768));
        engine.wait_all().unwrap();
        assert_eq!(doomed.1.count(), 1);
    });
}

#[test]
fn a_push_waits_at_the_limit() {
    on(EVERY, &Builder::new().pending_limit(64), |engine| {
        let (x, pushed) = (engine.var(0), AtomicUsize::new(0));
        let held = hold(&engine, &x);
        thread::scope(|threads| {
            threads.spawn(|| {
                for _ in 0..10_000 {
                    engine.push(x.write(), |x| *x += 1);
                    pushed.fetch_add(1, SeqCst);
                    assert!(x.version() - x.version_reached() <= 64);
                }
            });
            while pushed.load(SeqCst) < 63 {
                thread::yield_now();
            }
            thread::sleep(MOMENT);
            assert_eq!(pushed.load(SeqCst), 63);
            held.complete(Ok(()));
        });
        assert_eq!(x.get().unwrap(), 10_000);
    });
}

#[test]
fn one_free_place_is_enough_to_go_on() {
    on(&[1, 2, 32], &Builder::new().pending_limit(64), |engine| {
        let (stuck, free) = (engine.var(0), engine.var(0));
        let held = hold(&engine, &stuck);
        (0..62).for_each(|_| engine.push(stuck.write(), |x| *x += 1));
        (0..200).for_each(|_| engine.push(free.write(), |x| *x += 1));
        assert_eq!(free.get().unwrap(), 200);
        held.complete(Ok(()));
    });
}

#[test]
fn pushes_from_bodies_pass_the_limit() {
    on(EVERY, &Builder::new().pending_limit(1), |engine| {
        let (x, tag) = (engine.var(0), engine.var(()));
        let inner = x.clone();
        engine.push((x.write(), tag.write()), move |_| {
            (0..100_000).for_each(|_| inner.engine().push(inner.write(), |x| *x += 1));
        });
        tag.wait().unwrap();
        assert_eq!(x.get().unwrap(), 100_000);
    });
}

#[test]
fn independent_work_behind_ten_thousand_blocked_operations_starts() {
    on_threaded(|engine| {
        let (stuck, free) = (engine.var(0), engine.var(0));
        let held = hold(&engine, &stuck);
        for _ in 0..10_000 {
            engine.push(stuck.write(), |x| *x += 1);
            // These end at once, and leave the blocked ones scattered over memory.
            (0..100).for_each(|_| engine.push(free.write(), |x| *x += 1));
        }
        assert_eq!(free.get().unwrap(), 1_000_000);
        held.complete(Ok(()));
        assert_eq!(stuck.get().unwrap(), 10_000);
    });
}
