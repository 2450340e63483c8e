//! Runs a scenario on several engines, under a time-out.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use varflow::access::Write;
use varflow::{Builder, Completion, Engine, EngineKind, Error, Queue, Var};

const HANG: Duration = Duration::from_secs(120);
/// Long enough that something which must not happen yet would have.
pub const MOMENT: Duration = Duration::from_millis(20);

pub type Scenario = fn(Box<dyn Engine>);

/// Zero threads stands for the naive engine.
pub fn on(thread_counts: &[usize], builder: &Builder, scenario: Scenario) {
    for &threads in thread_counts {
        let kind = if threads == 0 { EngineKind::Naive } else { EngineKind::Threaded };
        let engine = builder.clone().kind(kind).threads(threads).build().unwrap();
        let (running, ended) = channel::<()>();
        let name =
            format!("{} ({kind}, {threads} threads)", thread::current().name().unwrap_or(""));
        let runner =
            thread::Builder::new().name(name.clone()).stack_size(256 << 10).spawn(move || {
                let _running = running;
                scenario(engine);
            });
        assert_eq!(ended.recv_timeout(HANG), Err(RecvTimeoutError::Disconnected), "{name} hangs");
        assert!(runner.unwrap().join().is_ok(), "{name} failed");
    }
}

pub const EVERY: &[usize] = &[0, 1, 2, 32];

pub fn on_every_engine(scenario: Scenario) {
    on(EVERY, &Builder::new(), scenario);
}

pub fn on_threaded(scenario: Scenario) {
    on(&[1, 2, 32], &Builder::new(), scenario);
}

pub fn on_parallel(scenario: Scenario) {
    on(&[2, 32], &Builder::new(), scenario);
}

/// A count that threads raise and wait for.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<usize>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() += 1;
        self.0.1.notify_all();
    }

    pub fn wait_for(&self, count: usize) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |opened| *opened < count).unwrap());
    }

    pub fn wait(&self) {
        self.wait_for(1);
    }

    /// A body that returns once `count` of them are running at once.
    pub fn meet(&self, count: usize) -> impl Fn() + Send + Sync + use<> {
        let gate = self.clone();
        move || {
            gate.open();
            gate.wait_for(count);
        }
    }
}

/// Keeps every worker in a body until the returned gate opens.
pub fn occupy_workers(engine: &Queue<'static>) -> Gate {
    let (started, release) = (Gate::default(), Gate::default());
    for _ in 0..engine.threads() {
        let (started, release) = (started.clone(), release.clone());
        engine.op("occupy").push((), move |()| {
            started.open();
            release.wait();
        });
    }
    started.wait_for(engine.threads());
    release
}

/// Starts a write that stays unfinished, and holds no thread, until the handle is completed.
pub fn hold<T: 'static>(engine: &Queue<'_>, variable: &Var<T>) -> Completion<Write<T>> {
    let (sender, receiver) = channel();
    engine
        .op("hold")
        .push_async(variable.write(), move |completion| sender.send(completion).unwrap());
    receiver.recv().unwrap()
}

#[derive(Clone, Default)]
pub struct Drops(Arc<AtomicUsize>);

pub struct Token(Drops);

impl Drops {
    pub fn token(&self) -> Token {
        Token(self.clone())
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, SeqCst);
    }
}

/// Unwinds without printing.
pub fn panic_quietly(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}

pub struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic_quietly("in a destructor");
    }
}

pub fn fail<T>(engine: &Queue<'_>, name: &'static str, variable: &Var<T>) {
    engine.op(name).push_fallible(variable.write(), move |_| Err(name.into()));
}

/// The operations that the result blames.
pub fn blamed<T>(result: Result<T, Error>) -> Vec<String> {
    let name = |failure: &Error| failure.operation().unwrap_or("").to_owned();
    result.err().map_or(Vec::new(), |error| error.failures().iter().map(name).collect())
}
