//! Operators that are built once and pushed often, and recordings of them.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::access::{Access, Item};
use crate::push::or_panic;
use crate::raw::grant::Run;
use crate::raw::lane::AtLimit;
use crate::raw::plan::Plan;
use crate::raw::reuse::Reusable;
use crate::style::{Async, Fallible, Nested, Plain, Style};
use crate::sync::Arc;
use crate::{BodyResult, Completion, Push, Queue, Result, Sequence};

/// A body bound to its variables, which can be pushed any number of times. Priority and group
/// belong to each push.
///
/// It holds a handle on each of its variables. Dropping it never waits: the body is dropped after
/// its last push has ended.
#[derive(Clone)]
pub struct Operator<'s>(Arc<Reusable>, PhantomData<&'s ()>);

/// A sequence of operators, checked once, that can be replayed.
///
/// A replay means the same as pushing the operators again, but takes one place in the order: no
/// other thread's push falls among them. It is ordered against other pushes variable by variable,
/// so successive replays overlap.
///
/// ```
/// let engine = varflow::ThreadedEngine::new()?;
/// let (x, y) = (engine.var(1), engine.var(0));
/// let double = engine.operator(x.write(), |x| *x *= 2);
/// let add = engine.operator((x.read(), y.write()), |(x, y)| *y += *x);
/// let step = engine.record([&double, &add])?;
/// (0..3).for_each(|_| engine.replay(&step));
/// assert_eq!(y.get()?, 2 + 4 + 8);
/// # Ok::<(), varflow::Error>(())
/// ```
#[derive(Clone)]
pub struct Recording<'s>(Arc<Plan>, PhantomData<&'s ()>);

impl Recording<'_> {
    /// How many operations a replay pushes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether a replay pushes none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<'s> Queue<'s> {
    /// Builds a reusable operator without pushing it. [`Push`] builds named and other kinds.
    ///
    /// # Panics
    /// As [`push`](Self::push) does.
    #[track_caller]
    pub fn operator<A: Access, F>(&self, access: A, body: F) -> Operator<'s>
    where
        F: for<'a> Fn(Item<'a, A::Kind>) + Send + Sync + 's,
    {
        self.unnamed().operator(access, body)
    }

    /// Pushes a reusable operator; it waits and panics as [`push`](Self::push) does.
    #[inline]
    #[track_caller]
    pub fn push_operator(&self, operator: &Operator<'s>) {
        self.unnamed().push_operator(operator);
    }

    /// Records the operators in this order, without pushing them. One may appear several times.
    ///
    /// # Errors
    /// If one was built for another engine or sequence.
    #[track_caller]
    pub fn record<'o>(
        &self,
        operators: impl IntoIterator<Item = &'o Operator<'s>>,
    ) -> Result<Recording<'s>>
    where
        's: 'o,
    {
        // SAFETY: the bodies borrow for `'s`, within which the queue's frame finishes.
        let plan =
            unsafe { Plan::new(&self.lane, operators.into_iter().map(|operator| &*operator.0)) }?;
        Ok(Recording(Arc::new(plan), PhantomData))
    }

    /// Replays a recording; it waits and panics as [`push`](Self::push) does. Once there is any
    /// room under the pending limit, the whole replay goes in.
    #[track_caller]
    pub fn replay(&self, recording: &Recording<'s>) {
        self.unnamed().replay(recording);
    }
}

impl<'s> Push<'_, 's> {
    /// [`Queue::push_operator`] with these settings. A name given here replaces the operator's.
    #[inline]
    #[track_caller]
    pub fn push_operator(self, operator: &Operator<'s>) {
        or_panic(operator.0.push(&self.queue.lane, self.spec, AtLimit::Wait));
    }

    /// [`push_operator`](Self::push_operator) that never waits or panics.
    pub fn try_push_operator(self, operator: &Operator<'s>) -> Result<()> {
        operator.0.push(&self.queue.lane, self.spec, AtLimit::Refuse)
    }

    /// [`Queue::replay`] with these settings for every operation. They keep their own names.
    #[track_caller]
    pub fn replay(self, recording: &Recording<'s>) {
        or_panic(recording.0.replay(&self.queue.lane, self.spec, AtLimit::Wait));
    }

    /// [`replay`](Self::replay) that never waits or panics.
    pub fn try_replay(self, recording: &Recording<'s>) -> Result<()> {
        recording.0.replay(&self.queue.lane, self.spec, AtLimit::Refuse)
    }

    #[track_caller]
    pub(crate) fn build<S, A: Access, F: Send + Sync + 's>(self, access: A, body: F) -> Operator<'s>
    where
        S: for<'f> Style<A::Kind, &'f F>,
    {
        let shape = access.shape();
        // SAFETY: every operation with this body is pushed with this access set.
        let erased = move |run: &Run<'_>| unsafe { S::call(&body, shape, run) };
        // SAFETY: as above; the body borrows for `'s`, within which the queue's frame finishes.
        let reusable = unsafe {
            Reusable::new(
                &self.queue.lane,
                self.spec,
                &access,
                <S as Style<A::Kind, &F>>::DEFERS,
                erased,
            )
        };
        Operator(Arc::new(or_panic(reusable)), PhantomData)
    }
}

macro_rules! operator_method {
    ($operator:ident, $push:ident, $style:ty, $($bound:tt)+) => {
        impl<'s> Push<'_, 's> {
            #[doc = concat!("Builds a reusable operator with a body like that of [`Queue::", stringify!($push), "`].")]
            /// Of the settings, only the name stays with it.
            #[track_caller]
            pub fn $operator<A: Access, F>(self, access: A, body: F) -> Operator<'s>
            where
                F: Send + Sync + 's + $($bound)+,
            {
                self.build::<$style, A, F>(access, body)
            }
        }
    };
}

operator_method!(operator, push, Plain, for<'a> Fn(Item<'a, A::Kind>));
operator_method!(
    operator_fallible,
    push_fallible,
    Fallible,
    for<'a> Fn(Item<'a, A::Kind>) -> BodyResult
);
operator_method!(operator_async, push_async, Async, Fn(Completion<A::Kind>));
operator_method!(
    operator_nested,
    push_nested,
    Nested<'s>,
    for<'n> Fn(Item<'n, A::Kind>, Sequence<'n, 's>)
);
