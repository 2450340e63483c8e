//! loom models of the engine, through its public API.
//!
//! A model fails on a data race, a wrong value or a deadlock. Each explores every execution with up
//! to its own number of preemptions; `VARFLOW_LOOM_DEPTH=N` allows `N` more.

mod devices;
mod ends;
mod frames;
mod variables;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use varflow_loom::access::Write;
use varflow_loom::{Builder, Completion, NaiveEngine, Queue, ThreadedEngine, Var};

fn model(preemptions: usize, scenario: fn()) {
    let deeper = std::env::var("VARFLOW_LOOM_DEPTH").map_or(0, |depth| depth.parse().unwrap());
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions.saturating_add_signed(deeper));
    builder.max_branches = 20_000;
    builder.expect_explicit_explore = true;
    // A model's first thread has too small a stack.
    let executions = Arc::new(AtomicUsize::new(0));
    let count = executions.clone();
    builder.check(move || {
        count.fetch_add(1, Relaxed);
        spawn(scenario).join().unwrap();
    });
    println!("{} executions", executions.load(Relaxed));
}

fn spawn<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> loom::thread::JoinHandle<R> {
    loom::thread::Builder::new().stack_size(STACK).spawn(work).unwrap()
}

const STACK: usize = 1 << 15;

fn builder(threads: usize) -> Builder {
    Builder::new().threads(threads).stack_size(STACK)
}

/// The search begins once the engine exists.
fn explored<E>(engine: E) -> E {
    loom::explore();
    engine
}

fn threaded(threads: usize) -> ThreadedEngine {
    explored(builder(threads).threaded().unwrap())
}

fn naive() -> NaiveEngine {
    explored(NaiveEngine::new())
}

/// What is left of a dropped engine: its scheduler, with the model's own threads for workers. It
/// spares a model the executions that differ only in how workers fall asleep.
fn two_seats() -> Queue<'static> {
    let queue = builder(2).threaded().unwrap().clone();
    explored(queue)
}

/// Runs both at once.
fn race(first: impl FnOnce() + Send + 'static, second: impl FnOnce()) {
    let other = spawn(first);
    second();
    other.join().unwrap();
}

/// A number whose every access loom checks for races. Dropping it counts as a write.
struct Checked {
    value: UnsafeCell<u32>,
    drops: Arc<AtomicUsize>,
}

#[expect(unsafe_code, reason = "loom's cell is what detects a broken promise")]
// SAFETY: `set` takes `&mut self`.
unsafe impl Sync for Checked {}

#[expect(unsafe_code, reason = "loom's cell hands out pointers")]
impl Checked {
    fn new(value: u32) -> Self {
        Self { value: UnsafeCell::new(value), drops: Arc::default() }
    }

    /// With a count of its drops, which loom does not see and so orders nothing.
    fn counted(value: u32) -> (Self, impl Fn() -> usize) {
        let checked = Self::new(value);
        let drops = checked.drops.clone();
        (checked, move || drops.load(Relaxed))
    }

    fn get(&self) -> u32 {
        // SAFETY: loom panics before a racing access.
        self.value.with(|value| unsafe { *value })
    }

    fn set(&mut self, new: u32) {
        // SAFETY: as above.
        self.value.with_mut(|value| unsafe { *value = new });
    }

    /// Appends a decimal digit, so that the value shows the order of the writes.
    fn append(&mut self, digit: u32) {
        self.set(self.get() * 10 + digit);
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        self.set(0);
        self.drops.fetch_add(1, Relaxed);
    }
}

/// Ends a model whose question has been answered. The rest still runs and is checked, but in one
/// way only. A body's panic fails only its operation; the wait makes it fail the model.
fn finish(engine: ThreadedEngine) {
    loom::skip_branch();
    engine.wait_all().unwrap();
}

/// Passes one value between threads without touching the engine.
struct Mailbox<T>(Mutex<Option<T>>, Condvar);

impl<T> Mailbox<T> {
    fn new() -> (Arc<Self>, Arc<Self>) {
        let mailbox = Arc::new(Self(Mutex::new(None), Condvar::new()));
        (mailbox.clone(), mailbox)
    }

    fn send(&self, value: T) {
        *self.0.lock().unwrap() = Some(value);
        self.1.notify_one();
    }

    fn receive(&self) -> T {
        let mut slot = self.0.lock().unwrap();
        loop {
            match slot.take() {
                Some(value) => return value,
                None => slot = self.1.wait(slot).unwrap(),
            }
        }
    }
}

/// Starts a write that stays unfinished until the handle is completed.
fn hold<T: 'static>(engine: &Queue<'_>, variable: &Var<T>) -> Completion<Write<T>> {
    let (sender, receiver) = Mailbox::new();
    engine.push_async(variable.write(), move |completion| sender.send(completion));
    receiver.receive()
}
