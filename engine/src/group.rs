//! Groups of operations that are waited for, or cancelled, together.

use std::time::Duration;

use crate::gauge::Gauge;
use crate::pending::Awaited;
use crate::raw::frame::Frame;
use crate::runtime::Runtime;
use crate::sync::Arc;
use crate::{Pending, Result};

/// A set of operations, such as those of one request. Make one with
/// [`Queue::group`](crate::Queue::group); clones name the same group, on any thread.
///
/// ```
/// let engine = varflow::ThreadedEngine::new()?;
/// let (request, answer) = (engine.group(), engine.var(0));
/// engine.op("answer").group(&request).push(answer.write(), |answer| *answer = 42);
/// request.wait()?;
/// assert_eq!(answer.version_reached(), 1);
/// # Ok::<(), varflow::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    runtime: Arc<Runtime>,
    pub(crate) frame: Arc<Frame>,
}

impl Group {
    pub(crate) fn new(runtime: &Arc<Runtime>) -> Self {
        Self { runtime: runtime.clone(), frame: Frame::group(runtime) }
    }

    /// Skips the group's operations that have not started, and any pushed to it later. What they
    /// write fails as [`Cancelled`](crate::ErrorKind::Cancelled), which only waits on those
    /// variables return. Running bodies can poll
    /// [`current::is_cancelled`](crate::current::is_cancelled). It does not wait.
    pub fn cancel(&self) {
        self.frame.cancel();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.frame.is_cancelled()
    }

    /// Waits until the group is empty, so also for what its bodies push to it. It runs no body.
    ///
    /// # Errors
    /// What made the group's operations fail or be skipped since the last wait on it, in push
    /// order, other than its own cancellation.
    pub fn wait(&self) -> Result<()> {
        self.wait_async().wait()
    }

    /// [`wait`](Self::wait) as a future or a timed wait.
    pub fn wait_async(&self) -> Pending<()> {
        Pending::new(&self.runtime, || Ok((self.frame.clone(), self.frame.entered())))
    }

    /// [`wait`](Self::wait) for at most `timeout`; see [`Pending::wait_timeout`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_async().wait_timeout(timeout)
    }
}

impl Awaited<()> for Frame {
    fn gauge<'a>(&'a self, _: &'a Runtime) -> &'a Gauge {
        &self.finished
    }

    fn collect(&self, runtime: &Runtime) -> Result<()> {
        self.failures.take_all().remove_from(&runtime.unreported).into_result()
    }
}

impl std::fmt::Debug for Group {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Group").field("cancelled", &self.is_cancelled()).finish_non_exhaustive()
    }
}
