//! Counters, parking, failure and deletion.

use crate::*;

/// Pushes operations behind an unfinished write, and then lets two threads loose on them: the one
/// that completes the write, and one that pushes something unrelated and so looks for work.
fn run_on_two_threads(queue: &Queue<'static>, x: Var<Checked>, push: impl FnOnce(Var<Checked>)) {
    loom::stop_exploring();
    let held = hold(queue, &x);
    push(x);
    loom::explore();
    race(move || held.complete(Ok(())), || queue.push((), |()| {}));
}

#[test]
fn readers_and_writers_on_one_variable() {
    model(2, || {
        let queue = two_seats();
        let x = queue.var(Checked::new(0));
        run_on_two_threads(&queue, x.clone(), |x| {
            queue.push(x.write(), |x| x.append(1));
            queue.push(x.read(), |x| assert_eq!(x.get(), 1));
            queue.push(x.read(), |x| assert_eq!(x.get(), 1));
            queue.push(x.write(), |x| x.append(2));
        });
        queue.wait_all().unwrap();
        assert_eq!(x.into_inner().unwrap().get(), 12);
    });
}

#[test]
fn two_threads_push_crossed_sets() {
    model(2, || {
        let queue = two_seats();
        let (a, b) = (queue.var(Checked::new(0)), queue.var(Checked::new(0)));
        let push = |first: &Var<Checked>, second: &Var<Checked>, digit| {
            first.engine().push((first.write(), second.write()), move |(first, second)| {
                first.append(digit);
                second.append(digit);
            });
        };
        let crossed = (b.clone(), a.clone());
        race(move || push(&crossed.0, &crossed.1, 1), || push(&a, &b, 2));
        let values = [a, b].map(|x| x.into_inner().unwrap().get());
        assert!(matches!(values, [12, 12] | [21, 21]));
    });
}

/// With no workers, only the two threads of the protocol are left, so the search can go deeper.
#[test]
fn parking_against_release() {
    model(4, || {
        let engine = naive();
        let x = engine.var(Checked::new(0));
        let mut held = hold(&engine, &x);
        let releaser = spawn(move || {
            held.values().append(1);
            held.complete(Ok(()));
        });
        assert_eq!(x.with(Checked::get).unwrap(), 1);
        releaser.join().unwrap();
    });
}

#[test]
fn two_readers_against_deletion() {
    model(3, || {
        let queue = two_seats();
        let (value, drops) = Checked::counted(7);
        let x = queue.var(value);
        let [first, second] = [(); 2].map(|()| {
            let (sender, receiver) = Mailbox::new();
            queue.push_async(x.read(), move |completion| sender.send(completion));
            let mut completion = receiver.receive();
            move || {
                assert_eq!(completion.values().get(), 7);
                completion.complete(Ok(()));
            }
        });
        drop(x);
        assert_eq!(drops(), 0);
        race(first, second);
        assert_eq!(drops(), 1);
        queue.wait_all().unwrap();
    });
}

#[test]
fn queued_readers_against_deletion() {
    model(2, || {
        let queue = two_seats();
        let (value, drops) = Checked::counted(7);
        run_on_two_threads(&queue, queue.var(value), |x| {
            (0..2).for_each(|_| queue.push(x.read(), |x| assert_eq!(x.get(), 7)));
        });
        assert_eq!(drops(), 1);
        queue.wait_all().unwrap();
    });
}

#[test]
fn a_late_reader_against_the_reuse_of_its_node() {
    model(3, || {
        let engine = naive();
        let x = engine.var(Checked::new(7));
        let read = |x: Var<Checked>| spawn(move || assert_eq!(x.with(Checked::get).unwrap(), 7));
        let reader = read(x.clone());
        drop(x);
        let next = engine.var(Checked::new(1));
        engine.push(next.write(), |next| next.append(2));
        assert_eq!((next.with(Checked::get).unwrap(), next.version_reached()), (12, 1));
        reader.join().unwrap();
    });
}

#[test]
fn failure_against_recovery() {
    model(2, || {
        let queue = two_seats();
        let x = queue.var(Checked::new(0));
        let failing = x.clone();
        let fail = move || {
            failing.engine().push_fallible(failing.write(), |x| Err(x.get().to_string().into()))
        };
        race(fail, || {
            queue.push(x.overwrite().versioned(), |(x, version)| x.set(version as u32 + 1));
            // Only a failure that was pushed after the recovery shows.
            match x.with(Checked::get) {
                Ok(value) => assert!(value >= 1),
                Err(error) => assert!(error.to_string().ends_with("failed: 1")),
            }
        });
        let value = x.with(Checked::get);
        assert!(
            value
                .as_ref()
                .map_or_else(|error| error.to_string().ends_with("failed: 1"), |&value| value == 2)
        );
        assert_eq!(queue.wait_all().is_err(), value.is_ok());
    });
}

#[test]
fn a_failure_against_its_dependant() {
    model(3, || {
        let queue = two_seats();
        let x = queue.var(Checked::new(0));
        let held = hold(&queue, &x);
        race(move || held.complete(Err("no".into())), || queue.push(x.read(), |_| unreachable!()));
        assert_eq!(queue.wait_all().unwrap_err().failures().len(), 1);
        assert!(x.wait().is_err());
    });
}

#[test]
fn the_naive_engine_passes_between_threads() {
    model(3, || {
        let engine = naive();
        let x = engine.var(Checked::new(0));
        let other = x.clone();
        let pusher = spawn(move || other.engine().push(other.write(), |x| x.append(1)));
        engine.push(x.write(), |x| x.append(1));
        pusher.join().unwrap();
        // Nothing is left for a later call to run.
        assert_eq!(x.version_reached(), 2);
        engine.wait_all().unwrap();
    });
}
