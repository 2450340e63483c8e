//! Sleeping, waking, sharing work and the life cycle. Waits here are mailboxes, which never help, so
//! a lost wake-up is a deadlock.

use varflow_loom::{Engine, ErrorKind, parallel};

use crate::*;

#[test]
fn sleep_against_wake_up() {
    model(2, || {
        let engine = threaded(1);
        for priority in [0, 1] {
            let ((sender, receiver), captured) = (Mailbox::new(), Checked::new(3));
            engine.unnamed().priority(priority).push((), move |()| sender.send(captured.get()));
            assert_eq!(receiver.receive(), 3);
        }
        finish(engine);
    });
}

#[test]
fn a_busy_worker_leaves_nothing_unnoticed() {
    model(1, || {
        let engine = threaded(2);
        let ((to_first, for_first), (sender, receiver)) = (Mailbox::new(), Mailbox::new());
        engine.push((), move |()| sender.send(for_first.receive()));
        engine.push((), move |()| to_first.send(3));
        assert_eq!(receiver.receive(), 3);
        finish(engine);
    });
}

#[test]
fn released_operations_reach_a_sleeping_worker() {
    model(1, || {
        let engine = threaded(2);
        let ((to_first, for_first), (sender, receiver)) = (Mailbox::new(), Mailbox::new());
        engine.push_nested((), move |(), children| {
            let captured = Checked::new(3);
            children.push((), move |()| to_first.send(captured.get()));
            sender.send(for_first.receive());
        });
        assert_eq!(receiver.receive(), 3);
        finish(engine);
    });
}

#[test]
fn a_helper_gives_its_seat_back() {
    model(2, || {
        let engine = threaded(1);
        let (queue, (sender, receiver)) = (engine.clone(), Mailbox::new());
        engine.push((), move |()| queue.push((), move |()| sender.send(())));
        engine.wait_all().unwrap();
        receiver.receive();
        finish(engine);
    });
}

#[test]
fn loop_splitting() {
    model(1, || {
        let engine = threaded(2);
        let (sender, receiver) = Mailbox::new();
        engine.push((), move |()| {
            let mut parts = [Checked::new(1), Checked::new(2)];
            // The first part cannot end before another thread has taken the second.
            let (taken, _) = Mailbox::new();
            parallel::for_each(parts.iter_mut().enumerate(), |(index, part)| {
                if index == 0 {
                    taken.receive()
                } else {
                    taken.send(())
                }
                part.append(3);
            });
            sender.send(parts.each_ref().map(Checked::get));
        });
        assert_eq!(receiver.receive(), [13, 23]);
        finish(engine);
    });
}

#[test]
fn stop_against_push() {
    model(2, || {
        let engine = threaded(1);
        let (queue, (sender, receiver)) = (engine.clone(), Mailbox::new());
        let pusher = spawn(move || queue.push((), move |()| sender.send(())));
        engine.stop().unwrap();
        receiver.receive();
        pusher.join().unwrap();
    });
}

#[test]
fn shutdown_against_push_and_deletion() {
    model(2, || {
        let engine = threaded(1);
        let (value, drops) = Checked::counted(0);
        let (x, y) = (engine.var(value), engine.var(0));
        let written = y.clone();
        let pusher = spawn(move || x.engine().push((x.write(), written.write()), |(_, y)| *y = 1));
        engine.shutdown().unwrap();
        pusher.join().unwrap();
        assert_eq!((drops(), y.version_reached()), (1, 1));
        assert!(matches!(y.get().map_err(|error| error.kind()), Ok(1) | Err(ErrorKind::ShutDown)));
        finish(engine);
    });
}

#[test]
fn a_report_against_the_end_of_what_it_reads() {
    model(2, || {
        let engine = threaded(1);
        engine.op(String::from("name")).push((), |()| {});
        for active in engine.stall_report().active {
            assert_eq!(active.operation.name.as_deref(), Some("name"));
        }
        finish(engine);
    });
}
