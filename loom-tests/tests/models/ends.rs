//! Counting ends: the pending limit, `wait_all`, and groups.

use varflow_loom::ErrorKind;

use crate::*;

#[test]
fn the_pending_limit() {
    model(2, || {
        let engine = explored(builder(1).pending_limit(1).threaded().unwrap());
        let x = engine.var(());
        engine.push(x.write(), |()| {});
        engine.push((), |()| {});
        assert_eq!(x.version_reached(), 1);
        finish(engine);
    });
}

#[test]
fn wait_all_against_another_pusher() {
    model(2, || {
        let queue = two_seats();
        let (earlier, other) = (queue.var(()), queue.clone());
        let held = hold(&queue, &earlier);
        let ends_after_a_later_one = move || {
            other.push((), |()| {});
            held.complete(Err("no".into()));
        };
        race(ends_after_a_later_one, || {
            assert!(queue.wait_all().is_err());
            assert_eq!(earlier.version_reached(), 1);
        });
    });
}

#[test]
fn wait_all_against_a_worker() {
    model(2, || {
        let engine = threaded(1);
        let x = engine.var(());
        engine.op("ours").push_fallible(x.write(), |_| Err("no".into()));
        assert_eq!(engine.wait_all().unwrap_err().operation(), Some("ours"));
        assert_eq!(x.version_reached(), 1);
        finish(engine);
    });
}

#[test]
fn wait_all_counts_the_right_ends() {
    model(2, || {
        let queue = two_seats();
        let (earlier, later) = (queue.var(()), queue.var(()));
        let held = hold(&queue, &earlier);
        let everything = queue.wait_all_async();
        let stays_pending = hold(&queue, &later);
        queue.push((), |()| {});
        assert!(!everything.is_ready());
        race(move || held.complete(Ok(())), || loom::future::block_on(everything).unwrap());
        stays_pending.complete(Ok(()));
    });
}

#[test]
fn cancellation_against_running() {
    model(3, || {
        let queue = two_seats();
        let (group, x) = (queue.group(), queue.var(Checked::new(0)));
        let held = hold(&queue, &x);
        for digit in 1..=2 {
            queue.unnamed().group(&group).push(x.write(), move |x| x.append(digit));
        }
        race(
            move || held.complete(Ok(())),
            || {
                group.cancel();
                group.wait().unwrap();
                assert_eq!(x.version_reached(), 3);
            },
        );
        let result = x.with(Checked::get).map_err(|error| error.kind());
        assert!(matches!(result, Ok(12) | Err(ErrorKind::Cancelled)));
        queue.wait_all().unwrap();
    });
}

#[test]
fn a_group_empties_and_fills_again() {
    model(3, || {
        let queue = two_seats();
        let group = queue.group();
        let start = || {
            let (sender, receiver) = Mailbox::new();
            queue.unnamed().group(&group).push_async((), move |completion| sender.send(completion));
            receiver
        };
        let (first, mut second) = (start().receive(), None);
        race(move || first.complete(Ok(())), || second = Some(start()));
        let wait = group.wait_async();
        assert!(!wait.is_ready());
        second.unwrap().receive().complete(Ok(()));
        wait.wait().unwrap();
    });
}
