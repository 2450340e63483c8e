//! The two engines, and how one is chosen.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use crate::raw::lane::Lane;
use crate::runtime::Runtime;
use crate::tuning::PENDING_LIMIT;
use crate::{Error, Queue, Result};

/// A dependency engine. It dereferences to a [`Queue`], which has the typed calls, so they work on
/// `dyn Engine` too.
///
/// Dropping an engine waits for its operations, joins its workers, and prints to stderr the failures
/// that no wait has returned. Dropped inside one of its own bodies, it does so in the background.
pub trait Engine: Deref<Target = Queue<'static>> + fmt::Debug + Send + Sync {
    /// Which engine this is.
    fn kind(&self) -> EngineKind;

    /// Starts the workers after a [`stop`](Self::stop). The next push would do so too.
    fn start(&self) -> Result<()> {
        self.lane.runtime.start()
    }

    /// Waits for the operations pushed so far, as `wait_all` does, and joins the workers. Failures
    /// are kept for a later wait.
    fn stop(&self) -> Result<()> {
        self.lane.runtime.stop(false)
    }

    /// Skips every operation that has not started, now and later, waits for the rest, and joins the
    /// workers. What skipped operations write fails as [`ShutDown`](crate::ErrorKind::ShutDown).
    /// Values can still be read, and are still dropped.
    fn shutdown(&self) -> Result<()> {
        self.lane.runtime.shut_down()
    }
}

/// Runs operations one at a time, in push order, on the thread that pushes them. It defines what
/// [`ThreadedEngine`] must compute, and makes a program easy to step through.
///
/// Behind an unfinished asynchronous operation, or while another thread is running one, pushes are
/// queued; whichever thread then pushes, completes or waits may run any of them.
#[derive(Debug)]
pub struct NaiveEngine(Queue<'static>);

/// Runs operations on worker threads, as many at once as their accesses allow.
#[derive(Debug)]
pub struct ThreadedEngine(Queue<'static>);

impl NaiveEngine {
    /// An engine with the default settings.
    pub fn new() -> Self {
        Builder::new().naive()
    }
}

impl Default for NaiveEngine {
    fn default() -> Self {
        Self::new()
    }
}

impl ThreadedEngine {
    /// An engine with the default settings; see [`Builder::threads`].
    pub fn new() -> Result<Self> {
        Builder::new().threaded()
    }

    /// An engine that runs up to `threads` bodies at once.
    pub fn with_threads(threads: usize) -> Result<Self> {
        Builder::new().threads(threads).threaded()
    }
}

macro_rules! engine {
    ($engine:ident, $kind:ident) => {
        impl Engine for $engine {
            fn kind(&self) -> EngineKind {
                EngineKind::$kind
            }
        }

        impl Deref for $engine {
            type Target = Queue<'static>;

            #[inline(always)]
            fn deref(&self) -> &Queue<'static> {
                &self.0
            }
        }

        impl Drop for $engine {
            fn drop(&mut self) {
                self.lane.runtime.close();
            }
        }
    };
}

engine!(NaiveEngine, Naive);
engine!(ThreadedEngine, Threaded);

/// The engine that `VARFLOW_ENGINE` (`naive` or `threaded`) and `VARFLOW_THREADS` choose: by
/// default a threaded one on every core that the process may use.
pub fn default_engine() -> Result<Box<dyn Engine>> {
    Builder::new().build()
}

/// One of the two engines. It parses from, and displays as, `naive` or `threaded`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum EngineKind {
    /// [`NaiveEngine`].
    Naive,
    /// [`ThreadedEngine`].
    #[default]
    Threaded,
}

impl FromStr for EngineKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let kinds = [Self::Naive, Self::Threaded];
        let named = kinds.into_iter().find(|kind| kind.to_string() == text);
        named.ok_or_else(|| "expected `naive` or `threaded`".into())
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(if *self == Self::Naive { "naive" } else { "threaded" })
    }
}

/// An engine's settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    kind: Option<EngineKind>,
    threads: Option<usize>,
    pending_limit: usize,
    stack_size: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self { kind: None, threads: None, pending_limit: PENDING_LIMIT, stack_size: 8 << 20 }
    }
}

impl Builder {
    const MOST_THREADS: usize = 4096;

    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which engine [`build`](Self::build) makes. The default is `VARFLOW_ENGINE`, or else threaded.
    pub fn kind(self, kind: EngineKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// How many bodies a threaded engine runs at once, from 1 to 4,096. The default is
    /// `VARFLOW_THREADS`, or else the cores that CPU affinity and container quota allow.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// How many operations may be pending before a push waits: 32,768 by default, and at least one.
    /// It is also how far ahead the engine can look for independent work.
    pub fn pending_limit(self, operations: usize) -> Self {
        Self { pending_limit: operations.clamp(1, u32::MAX as usize), ..self }
    }

    /// Each worker's stack in bytes: 8 MiB by default, as a main thread usually has.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: bytes, ..self }
    }

    /// Makes the engine of the chosen [`kind`](Self::kind).
    pub fn build(self) -> Result<Box<dyn Engine>> {
        Ok(match setting(self.kind, "VARFLOW_ENGINE")?.unwrap_or_default() {
            EngineKind::Naive => Box::new(self.naive()),
            EngineKind::Threaded => Box::new(self.threaded()?),
        })
    }

    /// Makes a naive engine.
    pub fn naive(self) -> NaiveEngine {
        NaiveEngine(self.queue(None))
    }

    /// Makes a threaded engine, and starts its workers.
    pub fn threaded(self) -> Result<ThreadedEngine> {
        let available = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = setting(self.threads, "VARFLOW_THREADS")?.unwrap_or_else(available);
        if !(1..=Self::MOST_THREADS).contains(&threads) {
            let source =
                if self.threads.is_some() { "the thread count" } else { "VARFLOW_THREADS" };
            return Err(Error::setup(format!(
                "{source} is {threads}: expected 1 to {}",
                Self::MOST_THREADS
            )));
        }
        let engine = ThreadedEngine(self.queue(Some(threads)));
        engine.start()?;
        Ok(engine)
    }

    fn queue(&self, threads: Option<usize>) -> Queue<'static> {
        let runtime = Runtime::new(threads, self.pending_limit, self.stack_size);
        crate::trace::environment::adopt(&runtime);
        Queue::new(Lane::new(runtime, None))
    }
}

/// The chosen value, or else that of an environment variable that is set and not empty.
fn setting<T: FromStr<Err: fmt::Display>>(chosen: Option<T>, variable: &str) -> Result<Option<T>> {
    let text = std::env::var_os(variable).filter(|text| chosen.is_none() && !text.is_empty());
    let Some(text) = text else { return Ok(chosen) };
    let text = text.to_string_lossy();
    text.parse().map(Some).map_err(|error| Error::setup(format!("{variable} is `{text}`: {error}")))
}
