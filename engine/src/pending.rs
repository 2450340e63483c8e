//! Waits that have their place in the order, and whose result is collected later.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::gauge::{Gauge, WatchKey};
use crate::runtime::Runtime;
use crate::sync::Arc;
use crate::{Error, Result, StallReport};

/// Something that has a result once a gauge reaches a goal.
pub(crate) trait Awaited<T>: Send + Sync {
    fn gauge<'a>(&'a self, runtime: &'a Runtime) -> &'a Gauge;

    fn collect(&self, runtime: &Runtime) -> Result<T>;
}

/// What is awaited, and the level that its gauge must reach.
type Goal<T> = (Arc<dyn Awaited<T>>, u64);

/// A wait that has been pushed. Await it on any runtime, or block with [`wait`](Self::wait) or
/// [`wait_timeout`](Self::wait_timeout); none of these runs a body.
///
/// It holds up nothing if it is never polled, and dropping it loses no error.
#[must_use = "the wait has a result"]
pub struct Pending<T> {
    runtime: Arc<Runtime>,
    /// The refusal, if the wait was refused; nothing once the result has been returned.
    state: Option<Result<Goal<T>>>,
    key: WatchKey,
}

impl<T> Pending<T> {
    pub(crate) fn new(runtime: &Arc<Runtime>, start: impl FnOnce() -> Result<Goal<T>>) -> Self {
        let state = runtime.check_process().map_err(Error::from).and_then(|()| start());
        let pending =
            Self { runtime: runtime.clone(), state: Some(state), key: WatchKey::default() };
        if pending.state.as_ref().is_some_and(Result::is_ok) && !pending.is_ready() {
            runtime.hurry();
        }
        pending
    }

    /// Whether the result can be had without waiting.
    pub fn is_ready(&self) -> bool {
        match &self.state {
            Some(Ok((awaited, goal))) => awaited.gauge(&self.runtime).level() >= *goal,
            _ => true,
        }
    }

    /// Blocks until the result is there. Inside a body it returns an error at once.
    pub fn wait(mut self) -> Result<T> {
        self.block(None)
    }

    /// Blocks for at most `timeout`. If that runs out, the error is
    /// [`TimedOut`](crate::ErrorKind::TimedOut), carries a [`StallReport`], and the wait can be
    /// tried again.
    ///
    /// # Panics
    /// If the result has been returned before.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<T> {
        self.block(Some(timeout))
    }

    fn block(&mut self, timeout: Option<Duration>) -> Result<T> {
        let runtime = &*self.runtime;
        runtime.check_may_block()?;
        if let Some(Ok((awaited, goal))) = &self.state {
            if timeout.is_some() && !self.is_ready() {
                // Starts the clock of any body that is running untimed.
                runtime
                    .seats
                    .iter()
                    .filter(|seat| seat.is_occupied())
                    .for_each(|seat| _ = seat.public.pace.since());
            }
            if !awaited.gauge(runtime).wait(*goal, timeout) {
                return Err(Error::timed_out(StallReport::of(runtime)));
            }
        }
        self.collect()
    }

    fn collect(&mut self) -> Result<T> {
        self.unwatch();
        let (awaited, _) = self.state.take().expect("the wait's result was returned before")?;
        awaited.collect(&self.runtime)
    }

    fn unwatch(&mut self) {
        if let (Some(Ok((awaited, _))), Ok(())) = (&self.state, self.runtime.check_process()) {
            awaited.gauge(&self.runtime).unwatch(&mut self.key);
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.get_mut();
        this.runtime.check_process()?;
        if let (false, Some(Ok((awaited, goal)))) = (this.is_ready(), &this.state)
            && !awaited.gauge(&this.runtime).watch(*goal, &mut this.key, context.waker())
        {
            return Poll::Pending;
        }
        Poll::Ready(this.collect())
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.unwatch();
    }
}

impl<T> std::fmt::Debug for Pending<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Pending").field("ready", &self.is_ready()).finish()
    }
}
