//! A push with settings.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

use crate::access::{Access, Item, Kind};
use crate::raw::grant::Run;
use crate::raw::lane::AtLimit;
use crate::raw::op::flag;
use crate::raw::order::Spec;
use crate::style::{Async, Fallible, Nested, Plain, Style};
use crate::{BodyResult, Completion, Error, Group, Queue, Result, Sequence};

/// A push being put together, from [`Queue::op`].
///
/// Its `push` methods behave as those of [`Queue`] do. Each has a `try_` form that never waits or
/// panics, and hands the body back on misuse, at the pending limit or after a shutdown. A child of
/// a nested operation has its parent's settings, apart from the name, unless it is given its own.
///
/// ```
/// let engine = varflow::NaiveEngine::new();
/// let (text, number) = (engine.var("12a"), engine.var(0));
/// engine.op("parse").priority(1).push_fallible((text.read(), number.write()), |(text, number)| {
///     *number = text.parse()?;
///     Ok(())
/// });
/// assert_eq!(number.get().unwrap_err().operation(), Some("parse"));
/// ```
#[must_use = "nothing is pushed until a body is given"]
#[derive(Clone)]
pub struct Push<'q, 's> {
    pub(crate) queue: &'q Queue<'s>,
    pub(crate) spec: Spec<'q>,
}

impl<'q, 's> Push<'q, 's> {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn new(queue: &'q Queue<'s>, name: Option<Cow<'static, str>>) -> Self {
        Self { queue, spec: Spec { name, ..Spec::internal(Location::caller(), 0) } }
    }

    /// Among ready operations, larger priorities run first; the default is zero. It is best effort,
    /// and never overrides a dependency. Above zero, an operation overtakes any backlog, and
    /// passes the pending limit, by that limit or 32,768 operations, whichever is more.
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        self.spec.priority = Some(priority);
        self
    }

    /// Adds the operation to `group`.
    #[inline]
    pub fn group(mut self, group: &'q Group) -> Self {
        self.spec.group = Some(&group.frame);
        self
    }

    /// Runs the body even after its group is cancelled or the engine is shut down, for instance to
    /// clean up. It can ask [`current::is_cancelled`](crate::current::is_cancelled).
    #[inline]
    pub fn despite_cancellation(mut self) -> Self {
        self.spec.flags |= flag::UNSKIPPABLE;
        self
    }

    #[inline(always)]
    pub(crate) fn commit<S: Style<A::Kind, F>, A: Access, F: Send + 's>(
        self,
        access: A,
        body: F,
        at_limit: AtLimit,
    ) -> Result<(), Refused<F>> {
        let locked = match self.queue.lane.admit(&self.spec, &access, at_limit) {
            Ok(locked) => locked,
            Err(error) => return Err(Refused { error, body }),
        };
        // SAFETY: the body is given this access set's shape. It borrows for `'s`, within which the
        // queue's frame finishes.
        unsafe { locked.push(self.spec, &access, erase::<S, A::Kind, F>(body, access.shape())) };
        Ok(())
    }
}

/// # Safety
/// The result is the body of an operation with an access set of this kind and shape.
#[inline(always)]
unsafe fn erase<S: Style<K, F>, K: Kind, F: Send>(
    body: F,
    shape: K::Shape,
) -> impl FnOnce(&Run<'_>) -> BodyResult + Send {
    // SAFETY: promised above.
    move |run| unsafe { S::call(body, shape, run) }
}

macro_rules! push_methods {
    ($push:ident, $try_push:ident, $style:ty, $($bound:tt)+) => {
        impl<'s> Push<'_, 's> {
            #[doc = concat!("[`Queue::", stringify!($push), "`] with these settings.")]
            #[inline(always)]
            #[track_caller]
            pub fn $push<A: Access, F>(self, access: A, body: F)
            where
                F: Send + 's + $($bound)+,
            {
                or_panic(self.commit::<$style, A, F>(access, body, AtLimit::Wait));
            }

            #[doc = concat!("[`", stringify!($push), "`](Self::", stringify!($push), ") that never waits or panics.")]
            #[inline]
            pub fn $try_push<A: Access, F>(self, access: A, body: F) -> Result<(), Refused<F>>
            where
                F: Send + 's + $($bound)+,
            {
                self.commit::<$style, A, F>(access, body, AtLimit::Refuse)
            }
        }
    };
}

push_methods!(push, try_push, Plain, for<'a> FnOnce(Item<'a, A::Kind>));
push_methods!(
    push_fallible,
    try_push_fallible,
    Fallible,
    for<'a> FnOnce(Item<'a, A::Kind>) -> BodyResult
);
push_methods!(push_async, try_push_async, Async, FnOnce(Completion<A::Kind>));
push_methods!(
    push_nested,
    try_push_nested,
    Nested<'s>,
    for<'n> FnOnce(Item<'n, A::Kind>, Sequence<'n, 's>)
);

/// A push that was refused. Nothing has changed, and the body can be pushed again.
pub struct Refused<F> {
    /// Why it was refused.
    pub error: Error,
    /// The body that was given.
    pub body: F,
}

impl<F> From<Refused<F>> for Error {
    fn from(refused: Refused<F>) -> Self {
        refused.error
    }
}

impl<F> fmt::Debug for Refused<F> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(out)
    }
}

/// For the calls that treat misuse as a bug.
#[inline(always)]
#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T, impl Into<Error>>) -> T {
    #[cold]
    #[track_caller]
    fn refuse(error: Error) -> ! {
        panic!("{error}")
    }
    match result {
        Ok(value) => value,
        Err(error) => refuse(error.into()),
    }
}
