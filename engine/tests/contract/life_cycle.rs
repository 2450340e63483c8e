//! Stopping, starting, shutting down and dropping an engine.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread;

use varflow::{ErrorKind, ThreadedEngine, current};

use crate::harness::*;

#[test]
fn stop_drains_and_the_next_push_starts_new_workers() {
    on_threaded(|engine| {
        let (ids, (sender, receiver)) = (engine.var(Vec::new()), channel());
        for round in 1..=3 {
            let sender = sender.clone();
            engine.push(ids.write(), move |ids| {
                ids.push(thread::current().id());
                sender.send(()).unwrap();
                thread::sleep(MOMENT);
            });
            receiver.recv().unwrap();
            engine.stop().unwrap();
            engine.stop().unwrap();
            assert_eq!(ids.version_reached(), round);
            if round == 2 {
                engine.start().unwrap();
            }
        }
        let ids = std::collections::HashSet::<_>::from_iter(ids.get().unwrap());
        assert!(ids.len() == 3 && !ids.contains(&thread::current().id()));
    });
}

#[test]
fn stopping_while_others_push_loses_nothing() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        thread::scope(|threads| {
            for _ in 0..2 {
                threads.spawn(|| (0..20).for_each(|_| engine.stop().unwrap()));
                threads.spawn(|| {
                    for _ in 0..5_000 {
                        let inner = x.clone();
                        engine.push((), move |()| inner.engine().push(inner.write(), |x| *x += 1));
                    }
                });
            }
        });
        engine.wait_all().unwrap();
        assert_eq!(x.get().unwrap(), 10_000);
    });
}

#[test]
fn shutdown_skips_what_has_not_started_but_still_deletes() {
    on_threaded(|engine| {
        let (drops, started) = (Drops::default(), Gate::default());
        let (x, finished, gate) = (engine.var(drops.token()), engine.var(false), started.clone());
        let y = engine.var(0);
        engine.push((x.write(), finished.write()), move |(_, finished)| {
            gate.open();
            while !current::is_cancelled() {
                thread::yield_now();
            }
            *finished = true;
        });
        let token = drops.token();
        engine.push((x.read(), y.write()), move |_| unreachable!("{:p}", &token));
        drop(x);
        started.wait();
        engine.shutdown().unwrap();
        assert_eq!((drops.count(), finished.get().unwrap()), (2, true));
        assert_eq!(y.get().unwrap_err().kind(), ErrorKind::ShutDown);
    });
}

#[test]
fn after_a_shutdown_nothing_runs() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        engine.shutdown().unwrap();
        assert_eq!(
            engine.try_push(x.write(), |_| unreachable!()).unwrap_err().error.kind(),
            ErrorKind::ShutDown
        );
        engine.push(x.write(), |_| unreachable!());
        assert_eq!(x.get().unwrap_err().kind(), ErrorKind::ShutDown);
        let scope = engine.scope(|scope| scope.push((), |()| unreachable!()));
        assert_eq!(scope.unwrap_err().kind(), ErrorKind::ShutDown);
        engine.wait_all().unwrap();
    });
}

#[test]
fn dropping_the_engine_drains_it() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        let inner = x.clone();
        engine.push((), move |()| {
            thread::sleep(MOMENT);
            inner.engine().push_async(inner.write(), |completion| {
                thread::spawn(|| (thread::sleep(MOMENT), completion.complete(Ok(()))));
            });
        });
        drop(engine);
        assert_eq!(x.version_reached(), 1);
    });
}

#[test]
fn an_engine_can_be_dropped_by_its_own_body() {
    on_every_engine(|engine| {
        let (x, engine) = (engine.var(0), Arc::new(engine));
        let (queue, held) = (x.engine(), hold(&engine, &x));
        queue.push(x.write(), move |_| {
            assert_eq!(engine.stop().unwrap_err().kind(), ErrorKind::InsideBody);
            drop(engine);
        });
        (0..1_000).for_each(|_| queue.push(x.write(), |x| *x += 1));
        held.complete(Ok(()));
        assert_eq!(x.get().unwrap(), 1_000);
    });
}

#[test]
fn a_bad_thread_count_is_an_error() {
    for threads in [0, usize::MAX] {
        assert_eq!(ThreadedEngine::with_threads(threads).unwrap_err().kind(), ErrorKind::Setup);
    }
}

#[test]
fn an_engine_can_be_dropped_beneath_another_engines_body() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        let held = hold(&engine, &x);
        x.engine().push(x.write(), |x| {
            varflow::NaiveEngine::new().push((), |()| drop(engine));
            *x = 1;
        });
        held.complete(Ok(()));
        assert_eq!(x.get().unwrap(), 1);
    });
}
