//! Operations and scopes that end when others have.

use crate::*;

#[test]
fn completion_from_another_thread() {
    model(3, || {
        let queue = two_seats();
        let x = queue.var(Checked::new(0));
        let (sender, receiver) = Mailbox::<Completion<Write<Checked>>>::new();
        let remote = move || {
            let mut completion = receiver.receive();
            completion.values().append(1);
            completion.complete(Ok(()));
        };
        race(remote, || {
            queue.push_async(x.write(), move |completion| sender.send(completion));
            queue.push(x.write(), |x| x.append(2));
        });
        assert_eq!(x.into_inner().unwrap().get(), 12);
    });
}

#[test]
fn a_parent_ends_after_its_children() {
    model(1, || {
        let queue = two_seats();
        let (pair, thief) = (queue.var([Checked::new(1), Checked::new(2)]), queue.clone());
        race(
            move || thief.push((), |()| {}),
            || {
                queue.push_nested(pair.write(), |pair, children| {
                    pair.iter_mut().for_each(|part| children.push((), |()| part.append(3)));
                });
                assert_eq!(pair.into_inner().unwrap().each_ref().map(Checked::get), [13, 23]);
            },
        );
    });
}

#[test]
fn scope_exit() {
    model(1, || {
        let engine = threaded(1);
        let (mut borrowed, (value, drops)) = (Checked::new(1), Checked::counted(2));
        let scope = engine.scope(|scope| {
            let forgotten = scope.var((&mut borrowed, value));
            scope.push(forgotten.write(), |(borrowed, value)| borrowed.append(value.get()));
            forgotten
        });
        let escaped = scope.unwrap();
        assert_eq!((drops(), escaped.wait().is_err()), (1, true));
        drop(escaped);
        assert_eq!(borrowed.get(), 12);
        finish(engine);
    });
}

#[test]
fn scope_exit_against_the_drop_of_an_escaped_handle() {
    model(3, || {
        let engine = naive();
        let (value, drops) = Checked::counted(2);
        let dropper = engine.scope(|scope| {
            let escaped = scope.var(value);
            let dropper = spawn(move || drop(escaped));
            // loom cannot see the handle's own count, so would not think of running this first.
            loom::thread::yield_now();
            dropper
        });
        assert_eq!(drops(), 1);
        dropper.unwrap().join().unwrap();
    });
}

#[test]
fn replay_against_an_outside_push() {
    model(2, || replay_against_push(false));
}

#[test]
fn a_walk_against_the_end_of_an_earlier_write() {
    model(2, || {
        let queue = two_seats();
        loom::stop_exploring();
        let x = queue.var(Checked::new(0));
        let append = queue.operator(x.write(), |x| x.append(1));
        let recording = queue.record([&append, &append]).unwrap();
        queue.replay(&recording);
        let mut held = hold(&queue, &x);
        loom::explore();
        let complete = move || {
            held.values().append(2);
            held.complete(Ok(()));
        };
        race(complete, || queue.replay(&recording));
        assert_eq!(x.with(Checked::get).unwrap(), 11_211);
    });
}

/// In a model, every replay after the first is walked.
#[test]
fn walked_replay_against_an_outside_push() {
    model(1, || replay_against_push(true));
}

fn replay_against_push(walked: bool) {
    let queue = two_seats();
    let (x, (captured, drops)) = (queue.var(Checked::new(0)), Checked::counted(1));
    let append = queue.operator(x.write(), move |x| x.append(captured.get()));
    let (recording, outside) = (queue.record([&append, &append]).unwrap(), x.clone());
    drop(append);
    if walked {
        loom::stop_exploring();
        queue.replay(&recording);
        queue.push(x.write(), |x| x.set(0));
        loom::explore();
    }
    race(
        move || outside.engine().push(outside.write(), |x| x.append(2)),
        || {
            queue.replay(&recording);
            drop(recording);
        },
    );
    assert_eq!(drops(), 1);
    assert!(matches!(x.into_inner().unwrap().get(), 112 | 211));
}
