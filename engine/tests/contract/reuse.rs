//! Reusable operators, recording and replay.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread;

use varflow::{Builder, EngineKind, ErrorKind, NaiveEngine};

use crate::harness::*;

#[test]
fn an_operator_is_dropped_after_its_last_push_has_ended() {
    on_every_engine(|engine| {
        let (x, drops) = (engine.var(0), Drops::default());
        let (token, held) = (drops.token(), hold(&engine, &x));
        let add = engine.operator(x.write(), move |x| (_ = &token, *x += 1).1);
        let twice = engine.record([&add, &add]).unwrap();
        engine.push_operator(&add);
        engine.replay(&twice);
        drop((add, twice));
        thread::sleep(MOMENT);
        assert_eq!(drops.count(), 0);
        held.complete(Ok(()));
        engine.wait_all().unwrap();
        assert_eq!((x.get().unwrap(), drops.count()), (3, 1));
    });
}

#[test]
fn every_kind_of_body_replays_and_settings_belong_to_the_push() {
    on_every_engine(|engine| {
        let (x, cancelled, watched) = (engine.var(0), engine.group(), engine.group());
        let operators = [
            engine.op("async").operator_async(x.write(), |mut completion| {
                *completion.values() += 1;
                thread::spawn(|| completion.complete(Ok(())));
            }),
            engine
                .op("nested")
                .operator_nested(x.write(), |x, children| children.push((), |()| *x *= 10)),
            engine.op("check").operator_fallible(x.read(), |x| {
                if *x > 100 { Err("large".into()) } else { Ok(()) }
            }),
        ];
        let recording = engine.record(&operators).unwrap();
        engine.replay(&recording);
        engine.unnamed().priority(1).group(&watched).replay(&recording);
        assert_eq!((blamed(watched.wait()), x.get().unwrap()), (vec!["check".into()], 110));
        cancelled.cancel();
        engine.unnamed().group(&cancelled).replay(&recording);
        assert_eq!(x.get().unwrap_err().kind(), ErrorKind::Cancelled);
        x.clear_failure();
        engine.op("renamed").push_operator(&operators[2]);
        engine.replay(&engine.record([]).unwrap());
        assert_eq!((blamed(engine.wait_all()), x.version()), (vec!["renamed".into()], 7));
    });
}

#[test]
fn a_replay_takes_one_place_in_the_order() {
    on(EVERY, &Builder::new().pending_limit(50), |engine| {
        let x = engine.var(0);
        let add = engine.operator(x.write(), |x| *x += 1);
        let hundred = engine.record([&add; 100]).unwrap();
        thread::scope(|threads| {
            threads.spawn(|| (0..200).for_each(|_| engine.replay(&hundred)));
            (0..2_000).for_each(|_| engine.push(x.read(), |x| assert_eq!(x % 100, 0)));
        });
        engine.wait_all().unwrap();
        assert_eq!(x.get().unwrap(), 20_000);
    });
}

#[test]
fn replays_are_ordered_variable_by_variable_and_overlap() {
    on_threaded(|engine| {
        let (slow, quick) = (engine.var(0), engine.var(0));
        let operators = [&slow, &quick].map(|x| engine.operator(x.write(), |x| *x += 1));
        let (recording, held) = (engine.record(&operators).unwrap(), hold(&engine, &slow));
        (0..3).for_each(|_| engine.replay(&recording));
        assert_eq!((quick.get().unwrap(), slow.version_reached()), (3, 0));
        held.complete(Ok(()));
        assert_eq!(slow.get().unwrap(), 3);
    });
}

/// Long recordings of tiny steps are run another way once they have proved tiny.
#[test]
fn many_replays_of_tiny_steps_keep_the_meaning() {
    on_every_engine(|engine| {
        let [x, y, other] = [0_u64; 3].map(|value| engine.var(value));
        let add = engine.operator(x.write(), |x| *x += 1);
        let sum = engine.op("sum").operator_fallible(
            (x.read().versioned(), y.write()),
            |((x, version), y)| {
                assert!(version >= *x);
                *y += x;
                if *x == 150_250 { Err("no".into()) } else { Ok(()) }
            },
        );
        let count = engine.operator(other.write(), |other| *other += 1);
        let recording = engine.record([&add, &sum, &count].repeat(500)).unwrap();
        for round in 1..=300 {
            let held = (round % 50 == 0 && engine.kind() == EngineKind::Threaded)
                .then(|| hold(&engine, &y));
            engine.replay(&recording);
            if round % 10 < 3 {
                assert_eq!(other.get().unwrap(), round * 500);
            }
            held.into_iter().for_each(|held| held.complete(Ok(())));
        }
        assert_eq!(y.get().unwrap(), (1..=150_000).sum::<u64>());
        for _ in 0..2 {
            engine.replay(&recording);
        }
        assert_eq!(blamed(engine.wait_all()), ["sum"]);
        y.clear_failure();
        assert_eq!([x.get().unwrap(), y.get().unwrap()], [151_000, (1..=150_250).sum()]);
        assert_eq!((other.version(), other.version_reached()), (151_000, 151_000));
    });
}

#[test]
fn steps_that_stop_being_tiny_run_in_parallel_again() {
    on_parallel(|engine| {
        let (slow, threads) = (engine.var(false), Arc::new(Mutex::new(HashSet::new())));
        let used = threads.clone();
        let step = engine.operator(slow.read(), move |&slow| {
            if slow {
                used.lock().unwrap().insert(thread::current().id());
                thread::sleep(MOMENT / 20);
            }
        });
        let recording = engine.record([&step; 200]).unwrap();
        (0..200).for_each(|_| (engine.replay(&recording), engine.wait_all().unwrap()).1);
        engine.push(slow.write(), |slow| *slow = true);
        slow.wait().unwrap();
        engine.replay(&recording);
        engine.wait_all().unwrap();
        assert!(threads.lock().unwrap().len() > 1);
    });
}

#[test]
fn children_can_be_recorded() {
    on_every_engine(|engine| {
        let x = engine.var(1);
        engine.push_nested(x.write(), |x, children| {
            let double = children.operator(children.var(x).write(), |x| **x *= 2);
            let recording = children.record([&double, &double]).unwrap();
            (0..5).for_each(|_| children.replay(&recording));
        });
        assert_eq!(x.get().unwrap(), 1_024);
    });
}

#[test]
fn foreign_and_stale_recordings_are_refused() {
    on_every_engine(|engine| {
        let other = NaiveEngine::new();
        let foreign = other.operator((), |()| {});
        let stale = engine
            .scope(|scope| engine.operator(scope.var(0).write(), |_| unreachable!()))
            .unwrap();
        let refusals = [
            engine.record([&foreign]).map(drop),
            engine.unnamed().try_push_operator(&foreign),
            engine.unnamed().try_replay(&other.record([&foreign]).unwrap()),
            engine.unnamed().try_push_operator(&stale),
            engine.unnamed().try_replay(&engine.record([&stale]).unwrap()),
        ];
        let (foreign, ended) = (ErrorKind::Foreign, ErrorKind::Ended);
        assert_eq!(
            refusals.map(|refusal| refusal.unwrap_err().kind()),
            [foreign, foreign, foreign, ended, ended]
        );
    });
}
