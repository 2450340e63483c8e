//! Groups and cancellation.

use std::sync::mpsc::channel;
use std::thread;

use varflow::{ErrorKind, current};

use crate::harness::*;

#[test]
fn a_group_waits_for_and_returns_only_its_own() {
    on_threaded(|engine| {
        let (ours, theirs) = (engine.group(), engine.group());
        let held = hold(&engine, &engine.var(()));
        engine.op("theirs").group(&theirs).push_fallible((), |()| Err("no".into()));
        engine.op("ours").group(&ours).push_nested((), |(), children| {
            children
                .op("our child")
                .push_fallible((), |()| (thread::sleep(MOMENT), Err("no".into())).1);
        });
        assert_eq!(blamed(ours.wait()), ["our child"]);
        assert!(ours.wait().is_ok());
        held.complete(Ok(()));
        assert_eq!(blamed(engine.wait_all()), ["theirs"]);
        assert_eq!(blamed(theirs.wait()), ["theirs"]);
    });
}

#[test]
fn cancelling_skips_what_has_not_started_and_is_no_unreported_error() {
    on_every_engine(|engine| {
        let (request, other, drops) = (engine.group(), engine.group(), Drops::default());
        let [x, dependant, tidy] = [0; 3].map(|value| engine.var(value));
        let (held, token) = (hold(&engine, &x), drops.token());
        let push = engine.op("step").group(&request);
        push.clone().push(x.write(), move |_| unreachable!("{:p}", &token));
        push.clone().despite_cancellation().push((x.try_read(), tidy.write()), |(_, tidy)| {
            *tidy = i32::from(current::is_cancelled());
        });
        engine.op("other").group(&other).push((x.read(), dependant.write()), |_| unreachable!());
        request.cancel();
        push.push((), |()| unreachable!());
        held.complete(Ok(()));
        request.wait().unwrap();
        engine.wait_all().unwrap();
        assert_eq!(dependant.get().unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(other.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!((x.version_reached(), tidy.get().unwrap(), drops.count()), (2, 1, 1));
    });
}

#[test]
fn running_work_can_poll_for_it() {
    on_threaded(|engine| {
        let (group, started, (sender, receiver)) = (engine.group(), Gate::default(), channel());
        engine
            .op("remote")
            .group(&group)
            .push_async((), move |completion| sender.send(completion).unwrap());
        let (completion, gate, x) = (receiver.recv().unwrap(), started.clone(), engine.var(()));
        engine.op("long").group(&group).push_nested(x.write(), move |(), children| {
            let step = children.var(());
            children.push(step.write(), move |()| {
                gate.open();
                while !current::is_cancelled() {
                    thread::yield_now();
                }
            });
            children.push(step.write(), |()| unreachable!());
        });
        started.wait();
        assert!(!completion.is_cancelled());
        group.cancel();
        assert!(completion.is_cancelled());
        completion.complete(Ok(()));
        group.wait().unwrap();
        assert_eq!(x.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    });
}
