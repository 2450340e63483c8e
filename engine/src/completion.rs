//! The handle that ends an asynchronous operation.
#![allow(unsafe_code)]

use crate::access::{Item, Kind, view};
use crate::error::Cause;
use crate::raw::frame::Stake;
use crate::raw::grant::Run;
use crate::raw::op::OpRef;
use crate::runtime::Runtime;
use crate::sched::executor::Executor;
use crate::sync::Arc;
use crate::{BodyResult, ErrorKind, outcome};

/// Keeps an asynchronous operation, and its hold on its variables, from ending. Send it to any
/// thread; no worker waits for it. Dropping it without [`complete`](Self::complete) is a failure.
///
/// ```
/// let engine = varflow::ThreadedEngine::new()?;
/// let reply = engine.var(String::new());
/// engine.push_async(reply.write(), |mut completion| {
///     std::thread::spawn(move || {
///         completion.values().push_str("hello");
///         completion.complete(Ok(()));
///     });
/// });
/// assert_eq!(reply.get()?, "hello");
/// # Ok::<(), varflow::Error>(())
/// ```
#[must_use = "dropping it fails the operation"]
pub struct Completion<K: Kind> {
    runtime: Arc<Runtime>,
    /// Gone once completed.
    stake: Option<Stake>,
    shape: K::Shape,
}

impl<K: Kind> Completion<K> {
    /// # Safety
    /// The running operation has an access set of this kind and shape, and no other view of it.
    pub(crate) unsafe fn new(run: &Run<'_>, shape: K::Shape) -> Self {
        Self { runtime: run.runtime.shared(), stake: Some(run.defer_to_handle()), shape }
    }

    fn op(&self) -> OpRef<'_> {
        self.stake.as_ref().and_then(Stake::parent).expect("completing consumes the handle")
    }

    /// What a plain body would have been given.
    pub fn values(&mut self) -> Item<'_, K> {
        // SAFETY: the stake keeps the grants (rule 6), and `&mut self` excludes other views.
        unsafe { view::<K>(self.shape, &self.runtime, self.op()) }
    }

    /// Whether the operation's group was cancelled, or the engine is shutting down.
    pub fn is_cancelled(&self) -> bool {
        outcome::interruption(&self.runtime, self.op()).is_some()
    }

    /// Ends the operation, once its body has also returned. An error fails what it writes.
    ///
    /// On the naive engine this runs the operations that were queued behind it.
    pub fn complete(mut self, result: BodyResult) {
        self.end(result.err().map(Cause::Returned));
    }

    fn end(&mut self, failure: Option<Cause>) {
        let Some(stake) = self.stake.take().filter(|_| self.runtime.check_process().is_ok()) else {
            return;
        };
        Executor::unseated(&self.runtime, |executor| {
            if let (Some(cause), Some(op)) = (failure, stake.parent()) {
                stake.failures.add(&outcome::report(&self.runtime, op, cause), false);
            }
            executor.release(stake);
        });
    }
}

impl<K: Kind> Drop for Completion<K> {
    fn drop(&mut self) {
        // A body that is unwinding has a better story to tell, unless it catches its own panic.
        let unwinding = std::thread::panicking();
        let left_to_body = unwinding && self.stake.as_ref().is_some_and(Stake::abandon_in_own_body);
        self.end((!left_to_body).then_some(Cause::Engine(ErrorKind::Abandoned)));
    }
}
