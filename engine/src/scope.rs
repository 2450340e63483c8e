//! Scopes, whose variables and bodies borrow from the caller's stack.

use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::raw::frame::Frame;
use crate::raw::lane::Lane;
use crate::sched::executor::Executor;
use crate::{Queue, Result};

/// A [`Queue`] whose values and bodies may borrow anything that outlives the call to
/// [`Queue::scope`]. Its operations join the engine's own order, and can name its variables too.
pub struct Scope<'s, 'env: 's> {
    queue: Queue<'s>,
    environment: PhantomData<&'env mut &'env ()>,
}

impl<'s> Deref for Scope<'s, '_> {
    type Target = Queue<'s>;

    fn deref(&self) -> &Queue<'s> {
        &self.queue
    }
}

impl Queue<'_> {
    /// Calls `body` with a scope, and returns once the scope's operations have ended and its values
    /// and closures are dropped, even if `body` panics or forgets handles. It may run any body
    /// meanwhile. A handle that outlives the scope is refused from then on.
    ///
    /// ```
    /// let engine = varflow::ThreadedEngine::new()?;
    /// let mut numbers = [1, 2, 3, 4];
    /// engine.scope(|scope| {
    ///     let (left, right) = numbers.split_at_mut(2);
    ///     let (left, right) = (scope.var(left), scope.var(right));
    ///     scope.push(left.write(), |left| left.reverse());
    ///     scope.push((left.read(), right.write()), |(left, right)| right[0] += left[0]);
    /// })?;
    /// assert_eq!(numbers, [2, 1, 5, 4]);
    /// # Ok::<(), varflow::Error>(())
    /// ```
    ///
    /// # Errors
    /// What made the scope's operations fail or be skipped, unless a wait on a variable has
    /// returned it since; or [`InsideBody`](crate::ErrorKind::InsideBody), without calling `body`.
    pub fn scope<'env, R>(&self, body: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> R) -> Result<R> {
        let runtime = &self.lane.runtime;
        runtime.check_may_block()?;
        let (frame, stake) = Frame::scope(runtime);
        let queue = Queue::new(Lane::new(runtime.clone(), Some(frame.clone())));
        let scope = Scope { queue, environment: PhantomData };
        let result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        // A forked child has no threads that could still use what the scope borrows.
        runtime.check_process()?;
        Executor::unseated(runtime, |executor| executor.release(stake));
        runtime.help_until(&frame.finished, 1, |_| false);
        let result = result.unwrap_or_else(|payload| resume_unwind(payload));
        frame
            .failures
            .take_all()
            .unseen()
            .remove_from(&runtime.unreported)
            .into_result()
            .map(|()| result)
    }
}
