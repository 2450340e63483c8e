//! Reusable operators, recording and replay.

use std::thread;

use varflow::{Builder, ErrorKind, NaiveEngine};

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
