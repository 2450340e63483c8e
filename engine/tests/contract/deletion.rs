//! Deferred deletion.

use std::sync::mpsc::channel;
use std::thread;

use varflow::{Builder, ErrorKind, Var};

use crate::harness::*;

#[test]
fn a_value_is_dropped_once_after_its_last_handle_and_its_last_use() {
    on_every_engine(|engine| {
        let drops = Drops::default();
        let (x, kept) = (engine.var(drops.token()), engine.var(drops.token()));
        let (reader, held) = (x.read_only(), hold(&engine, &x));
        let seen = drops.clone();
        engine.push(reader.read(), move |_| assert_eq!(seen.count(), 0));
        fail(&engine, "last use", &x);
        drop((x, reader, kept.clone()));
        thread::sleep(MOMENT);
        assert_eq!(drops.count(), 0);
        held.complete(Ok(()));
        assert_eq!(blamed(engine.wait_all()), ["last use"]);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_new_variable_inherits_nothing_from_a_deleted_one() {
    on_every_engine(|engine| {
        for _ in 0..200 {
            let x = engine.var(7);
            assert_eq!((x.get().unwrap(), x.version(), x.version_reached()), (7, 0, 0));
            fail(&engine, "no", &x);
            assert!(x.wait().is_err());
        }
    });
}

#[test]
fn explicit_deletion_gets_the_value_failed_or_not() {
    on_every_engine(|engine| {
        let (x, (sender, receiver)) = (engine.var(vec![1]), channel());
        engine.push(x.write(), |x| x.push(2));
        fail(&engine, "no", &x);
        assert_eq!(x.clone().delete_with(drop).unwrap_err().kind(), ErrorKind::Shared);
        x.delete_with(move |value| sender.send(value).unwrap()).unwrap();
        assert_eq!(receiver.recv().unwrap(), [1, 2]);
        assert_eq!(blamed(engine.wait_all()), ["no"]);
    });
}

#[test]
fn dropping_a_handle_does_not_wait_for_the_destructor() {
    struct Slow(Gate);

    impl Drop for Slow {
        fn drop(&mut self) {
            self.0.wait();
        }
    }

    on_threaded(|engine| {
        let gate = Gate::default();
        drop(engine.var(Slow(gate.clone())));
        gate.open();
        engine.wait_all().unwrap();
    });
}

#[test]
fn handles_outlive_the_engine() {
    on_every_engine(|engine| {
        let drops = Drops::default();
        let (x, token) = (engine.var(1), engine.var(drops.token()));
        engine.push(x.write(), |x| *x += 1);
        drop(engine);
        x.engine().push(x.write(), |x| *x *= 10);
        assert_eq!((x.version_reached(), x.get().unwrap()), (2, 20));
        drop(token);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn values_that_hold_each_other_are_dropped_without_recursion() {
    struct Link(#[expect(dead_code)] Option<Var<Link>>, #[expect(dead_code)] Token);

    on(EVERY, &Builder::new().stack_size(256 << 10), |engine| {
        let drops = Drops::default();
        let list =
            || (0..100_000).fold(None, |next, _| Some(engine.var(Link(next, drops.token()))));
        let (first, second) = (list(), list());
        drop((first, engine));
        assert_eq!(drops.count(), 100_000);
        drop(second);
        assert_eq!(drops.count(), 200_000);
    });
}
