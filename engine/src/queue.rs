//! The typed calls that engines, scopes and nested sequences share.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::marker::PhantomData;
use std::time::Duration;

use crate::access::{Access, Item};
use crate::gauge::Gauge;
use crate::pending::Awaited;
use crate::push::or_panic;
use crate::raw::handle::Handle;
use crate::raw::lane::Lane;
use crate::runtime::Runtime;
use crate::sync::Arc;
use crate::{
    BodyResult, Completion, Error, Group, Pending, Push, Refused, Result, Sequence, StallReport,
    Var,
};

/// Where variables are made and operations are pushed. Engines dereference to a `Queue<'static>`;
/// a [`Scope`](crate::Scope) or a [`Sequence`] dereferences to one whose values and bodies may
/// borrow for `'s`.
///
/// Any thread may push. The results are those of running the operations one at a time, in the
/// order of the pushes.
pub struct Queue<'s> {
    pub(crate) lane: Lane,
    borrows: PhantomData<fn(&'s ()) -> &'s ()>,
}

impl<'s> Queue<'s> {
    /// The lane's frame must finish within `'s`, unless that is `'static`.
    pub(crate) fn new(lane: Lane) -> Self {
        Self { lane, borrows: PhantomData }
    }

    /// Makes a variable that owns `value`, at version zero.
    ///
    /// # Panics
    /// In a forked child, or if this queue's scope has ended.
    #[track_caller]
    pub fn var<T: Send + 's>(&self, value: T) -> Var<T> {
        // SAFETY: the value borrows for `'s`, within which the frame finishes; and it is a `T`.
        unsafe { Var::new(or_panic(Handle::new(&self.lane, value))) }
    }

    /// Starts a push that has a name, for errors and reports, and can be given other settings.
    #[inline]
    #[track_caller]
    pub fn op(&self, name: impl Into<Cow<'static, str>>) -> Push<'_, 's> {
        Push::new(self, Some(name.into()))
    }

    /// Starts a push that can be given settings, and has no name of its own.
    #[inline]
    #[track_caller]
    pub fn unnamed(&self) -> Push<'_, 's> {
        Push::new(self, None)
    }

    /// Pushes an operation: `body` runs once everything pushed earlier that conflicts with
    /// `access` has ended. If it panics, or touches a failed variable, what it writes fails.
    ///
    /// On a threaded engine this returns without running a body, unless the pending limit is
    /// reached: then it waits, and may run any body meanwhile. Inside a body it never waits.
    ///
    /// # Panics
    /// If a variable is written and also named again, or belongs elsewhere. Nothing has changed
    /// then.
    #[inline(always)]
    #[track_caller]
    pub fn push<A: Access, F>(&self, access: A, body: F)
    where
        F: for<'a> FnOnce(Item<'a, A::Kind>) + Send + 's,
    {
        self.unnamed().push(access, body);
    }

    /// Like [`push`](Self::push), for a body that can fail by returning an error.
    #[inline]
    #[track_caller]
    pub fn push_fallible<A: Access, F>(&self, access: A, body: F)
    where
        F: for<'a> FnOnce(Item<'a, A::Kind>) -> BodyResult + Send + 's,
    {
        self.unnamed().push_fallible(access, body);
    }

    /// Like [`push`](Self::push), but it never waits or panics.
    ///
    /// # Errors
    /// Hands the body back on misuse, at the pending limit, or after a shutdown.
    #[inline]
    #[track_caller]
    pub fn try_push<A: Access, F>(&self, access: A, body: F) -> Result<(), Refused<F>>
    where
        F: for<'a> FnOnce(Item<'a, A::Kind>) + Send + 's,
    {
        self.unnamed().try_push(access, body)
    }

    /// Pushes an operation that ends only when its [`Completion`] has been completed too.
    #[inline]
    #[track_caller]
    pub fn push_async<A: Access, F>(&self, access: A, body: F)
    where
        F: FnOnce(Completion<A::Kind>) + Send + 's,
    {
        self.unnamed().push_async(access, body);
    }

    /// Pushes an operation whose body pushes children to a [`Sequence`]. They take its place in the
    /// order, and can borrow its views.
    #[inline]
    #[track_caller]
    pub fn push_nested<A: Access, F>(&self, access: A, body: F)
    where
        F: for<'n> FnOnce(Item<'n, A::Kind>, Sequence<'n, 's>) + Send + 's,
    {
        self.unnamed().push_nested(access, body);
    }

    /// Makes an empty group; [`Push::group`] adds operations to it.
    pub fn group(&self) -> Group {
        Group::new(&self.lane.runtime)
    }

    /// How many bodies can run at once.
    pub fn threads(&self) -> usize {
        self.lane.runtime.seats.len()
    }

    /// Waits for every operation pushed to the engine before this call, and may run any body
    /// meanwhile. It ends though other threads keep pushing.
    ///
    /// # Errors
    /// The failures of those operations that no wait has returned yet, in push order.
    pub fn wait_all(&self) -> Result<()> {
        let runtime = &*self.lane.runtime;
        runtime.check_may_block()?;
        Everything(runtime.settle()).collect(runtime)
    }

    /// [`wait_all`](Self::wait_all) as a future or a timed wait.
    pub fn wait_all_async(&self) -> Pending<()> {
        Pending::new(&self.lane.runtime, || {
            let (position, _) = self.lane.runtime.close_epoch();
            Ok((Arc::new(Everything(position)), position))
        })
    }

    /// [`wait_all`](Self::wait_all) for at most `timeout`; see [`Pending::wait_timeout`].
    pub fn wait_all_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_all_async().wait_timeout(timeout)
    }

    /// Counts the failures in `error` as returned by a wait, so that `wait_all` and scopes leave
    /// them out. For code that learns of a failure some other way, and answers for it itself.
    pub fn mark_reported(&self, error: &Error) {
        let runtime = &*self.lane.runtime;
        let own = error.failures().iter().filter(|failure| runtime.owns(failure));
        own.for_each(|failure| crate::outcome::acknowledge(runtime, failure));
    }

    /// What is running now, and what waits for it. It can be called at any time, from any thread.
    pub fn stall_report(&self) -> StallReport {
        StallReport::of(&self.lane.runtime)
    }

    /// Whether both queues belong to one engine.
    pub fn same_engine(&self, other: &Queue<'_>) -> bool {
        Arc::ptr_eq(&self.lane.runtime, &other.lane.runtime)
    }
}

/// A clone does not keep the workers: once the engine is dropped, pushes run on the caller's thread.
impl Clone for Queue<'static> {
    fn clone(&self) -> Self {
        Self::new(self.lane.clone())
    }
}

impl std::fmt::Debug for Queue<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Queue").field("threads", &self.threads()).finish_non_exhaustive()
    }
}

/// The operations before a position.
struct Everything(u64);

impl Awaited<()> for Everything {
    fn gauge<'a>(&'a self, runtime: &'a Runtime) -> &'a Gauge {
        &runtime.ledger.settled
    }

    #[inline]
    fn collect(&self, runtime: &Runtime) -> Result<()> {
        runtime.unreported.take_before(self.0).into_result()
    }
}
