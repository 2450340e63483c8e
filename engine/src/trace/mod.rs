//! Recording what an engine does, to look at afterwards.
//!
//! ```
//! let engine = varflow::ThreadedEngine::new()?;
//! let (x, y) = (engine.var(1), engine.var(0));
//! engine.start_tracing();
//! engine.op("double").push(x.write(), |x| *x *= 2);
//! engine.op("copy").push((x.read(), y.write()), |(x, y)| *y = *x);
//! engine.wait_all()?;
//! let trace = engine.stop_tracing();
//!
//! assert_eq!(trace.operations[1].after, [0]);
//! println!("{}", trace.summary());
//! trace.write_json(std::io::sink())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `VARFLOW_TRACE=FILE` does the same for a program that makes none of these calls.

mod assemble;
mod chrome;
mod critical;
pub(crate) mod environment;
mod log;
pub(crate) mod recorder;
mod summary;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

pub use self::summary::{NameTotal, Summary};
use crate::Queue;
use crate::raw::context::Context;
use crate::sync::now;

/// What an engine did between two moments. Its times count from the first of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// The operations whose bodies ran or were skipped, in the order in which they started.
    pub operations: Vec<Operation>,
    /// Further work done for those operations, in the order in which it started.
    pub slices: Vec<Slice>,
    /// The engine's thread budget.
    pub threads: usize,
    /// How many early operations were forgotten, to keep the recording within 32 MiB.
    pub forgotten: u64,
}

/// One operation of a [`Trace`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// The name given to [`Queue::op`], or else where it was pushed.
    pub name: Arc<str>,
    /// Where it was pushed.
    pub location: &'static Location<'static>,
    /// Whether it is one of the engine's own, which are named `wait` and `drop`.
    pub is_internal: bool,
    /// What became of its body.
    pub outcome: Outcome,
    /// The operations that it directly depends on, as earlier indices.
    pub after: Vec<usize>,
    /// The nested operation that it is a child of, as an earlier index.
    pub parent: Option<usize>,
    /// Where its body ran.
    pub track: Track,
    /// When it had been pushed and all that it depends on had let it go.
    pub ready: Duration,
    /// When its body started.
    pub started: Duration,
    /// When its body returned.
    pub returned: Duration,
    /// When its completion, its children or its work on a device had ended too.
    pub ended: Duration,
}

/// What became of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It ran and returned.
    Ran,
    /// It panicked or returned an error.
    Failed,
    /// It was dropped, after a failure, a cancellation or a shutdown.
    Skipped,
}

/// A stretch of work done for an operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slice {
    /// What sort of work it is.
    pub kind: SliceKind,
    /// The index of the operation.
    pub operation: usize,
    /// The name of the [`span`] that it is or helps, or else the operation's.
    pub name: Arc<str>,
    /// What the span was given beside its name.
    pub detail: Arc<str>,
    /// Where it ran.
    pub track: Track,
    /// When it started.
    pub started: Duration,
    /// When it ended.
    pub ended: Duration,
}

/// What a [`Slice`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceKind {
    /// A [`span`].
    Span,
    /// Another worker's share of a [split loop](crate::parallel).
    Help,
    /// Work on a stream as the host saw it: from when it was issued and the stream's earlier work
    /// had been seen to finish, until it was seen to finish itself.
    Device,
}

/// Where work ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Track {
    /// One place in the thread budget. A thread that helps while it waits takes one too.
    Worker(u16),
    /// The thread that issues a device's operations.
    Issuer(u16),
    /// A device, and one of its streams.
    Stream(u16, u16),
    /// Any other thread, such as one that runs a wait's closure.
    Thread(u32),
}

impl fmt::Display for Track {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worker(index) => write!(out, "worker {index}"),
            Self::Issuer(device) => write!(out, "cuda:{device} issuer"),
            Self::Stream(device, stream) => write!(out, "cuda:{device} stream {stream}"),
            Self::Thread(index) => write!(out, "other thread {index}"),
        }
    }
}

impl Queue<'_> {
    /// Records every operation that is pushed to the engine from now on, by any thread. It does
    /// nothing if the engine is being traced already.
    pub fn start_tracing(&self) {
        self.lane.runtime.start_tracing();
    }

    /// Ends the recording and returns it. This waits for nothing, so an operation whose body has
    /// not returned is left out.
    pub fn stop_tracing(&self) -> Trace {
        self.lane.runtime.stop_tracing()
    }
}

/// Whether this thread is running the body of an operation that is being traced.
pub fn is_on() -> bool {
    crate::current::with_op(|current| current.is_some_and(|(_, op)| op.is_traced()))
}

/// Calls `work`, and if tracing [`is_on`] shows it as a slice of the running operation. A summary
/// adds times up by `name`; `detail` tells spans of one name apart.
pub fn span<R>(name: &str, detail: &str, work: impl FnOnce() -> R) -> R {
    let started = is_on().then(now);
    let result = work();
    if let Some(started) = started {
        Context::with(|context| {
            context.into_iter().for_each(|context| recorder::span(context, started, name, detail))
        });
    }
    result
}
