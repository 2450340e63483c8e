//! Operations that end on another thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::thread;

use varflow::ErrorKind;

use crate::harness::*;

#[test]
fn an_operation_ends_when_its_handle_is_completed() {
    on_every_engine(|engine| {
        let (x, y, (sender, receiver)) = (engine.var(2), engine.var(0), channel());
        engine
            .push_async((x.read(), y.write()), move |completion| sender.send(completion).unwrap());
        engine.push(x.write(), |x| *x = 100);
        let mut completion = receiver.recv().unwrap();
        thread::sleep(MOMENT);
        let (read, written) = completion.values();
        *written = read * 3;
        completion.complete(Ok(()));
        assert_eq!((x.get().unwrap(), y.get().unwrap()), (100, 6));
    });
}

#[test]
fn it_also_waits_for_its_body_to_return() {
    on_parallel(|engine| {
        let (x, completed, release) = (engine.var(()), Gate::default(), Gate::default());
        let gates = (completed.clone(), release.clone());
        engine.push_async(x.write(), move |completion| {
            completion.complete(Ok(()));
            gates.0.open();
            gates.1.wait();
        });
        completed.wait();
        assert_eq!(x.get_timeout(MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
        release.open();
        x.wait().unwrap();
    });
}

#[test]
fn no_worker_is_held_and_none_is_needed_to_end_it() {
    on_threaded(|engine| {
        let variables: Vec<_> = (0..100).map(|_| engine.var(())).collect();
        let held: Vec<_> = variables.iter().map(|variable| hold(&engine, variable)).collect();
        let release = occupy_workers(&engine);
        held.into_iter().for_each(|completion| completion.complete(Ok(())));
        variables.iter().for_each(|variable| variable.wait().unwrap());
        release.open();
    });
}

#[test]
fn errors_panics_and_dropped_handles_fail_it() {
    on_every_engine(|engine| {
        let variables = [(); 4].map(|()| engine.var(()));
        hold(&engine, &variables[0]).complete(Err("no".into()));
        drop(hold(&engine, &variables[1]));
        engine.push_async(variables[2].write(), |_completion| panic_quietly("no"));
        engine.push_async(variables[3].write(), |completion| {
            let unwinds = move || {
                let _dropped = completion;
                panic_quietly("caught")
            };
            assert!(catch_unwind(AssertUnwindSafe(unwinds)).is_err());
        });
        let kinds =
            [ErrorKind::Failed, ErrorKind::Abandoned, ErrorKind::Panicked, ErrorKind::Abandoned];
        let all = engine.wait_all().unwrap_err();
        assert_eq!(Vec::from_iter(all.failures().iter().map(|failure| failure.kind())), kinds);
        assert_eq!(variables.map(|variable| variable.wait().unwrap_err().kind()), kinds);
    });
}
