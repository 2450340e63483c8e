//! From an operation whose needs hold to one whose body has run.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::context::Context;
use super::frame::{Frame, Stake};
use super::op::{Op, OpRef};
use super::plan::Walk;
use super::ticket::Ticket;
use crate::error::Cause;
use crate::runtime::Runtime;
use crate::sync::Arc;

/// An operation whose needs hold, and whose body has not been consumed.
#[must_use]
pub(crate) struct Granted {
    op: Op,
    /// Whether any of its variables needs attention.
    pub(crate) attention: bool,
}

/// An operation whose body has been consumed, and which has yet to advance its variables.
#[must_use]
pub(crate) struct Spent(pub(crate) Op);

/// What follows a body that did more than return `Ok`.
pub(crate) struct Aftermath {
    pub(crate) end: End,
    pub(crate) cause: Option<Cause>,
}

pub(crate) enum End {
    Now(Spent),
    /// A frame owns the operation, and ends it when this stake and all others are gone.
    Deferred(Stake),
    /// The operation ends after this walk.
    Walk(Spent, Walk),
}

/// What a body leaves for its operation to wait for.
enum Sequel {
    Frame(Stake),
    Walk(Walk),
}

/// Proof that an operation's needs hold (rule 1), given to its body.
pub(crate) struct Run<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) op: OpRef<'a>,
    sequel: Cell<Option<Box<Sequel>>>,
}

impl Op {
    /// Compares the counters. If some are behind, returns the last such ticket: writes tend to be
    /// listed last, and a write also waits for readers, so it usually comes due last.
    #[inline]
    pub(crate) fn grant(self) -> Result<Granted, (Op, Ticket)> {
        let mut attention = false;
        for &ticket in self.get().tickets().iter().rev() {
            let done = ticket.node().done();
            if done.count() < ticket.need {
                return Err((self, ticket));
            }
            attention |= done.needs_attention();
        }
        Ok(Granted { op: self, attention })
    }
}

impl Granted {
    /// # Safety
    /// The operation's needs hold, and none of its variables needs attention.
    #[inline(always)]
    pub(super) unsafe fn assume(op: Op) -> Self {
        Self { op, attention: false }
    }

    #[inline]
    pub(crate) fn get(&self) -> OpRef<'_> {
        self.op.get()
    }

    /// Back to the form that queues hold. Needs that hold keep holding.
    #[inline]
    pub(crate) fn into_op(self) -> Op {
        self.op
    }

    /// Runs the body, or if `skip` only drops it.
    #[inline(always)]
    pub(crate) fn consume(
        self,
        context: &Context<'_>,
        skip: bool,
    ) -> Result<Spent, Box<Aftermath>> {
        let op = self.op.get();
        let run = Run { runtime: context.runtime, op, sequel: Cell::new(None) };
        // SAFETY: this uses up the only `Granted` of the record (rule 4).
        let body = || unsafe { op.consume((!skip).then_some(&run)) };
        let cause = context.running(op, || match catch_unwind(AssertUnwindSafe(body)) {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(Box::new(Cause::Returned(error))),
            Err(payload) => Some(Box::new(Cause::Panic(payload))),
        });
        match (run.sequel.into_inner(), cause) {
            (None, None) => Ok(Spent(self.op)),
            (sequel, cause) => Err(Aftermath::new(self.op, sequel, cause)),
        }
    }
}

impl Aftermath {
    #[cold]
    fn new(op: Op, sequel: Option<Box<Sequel>>, cause: Option<Box<Cause>>) -> Box<Self> {
        let end = match sequel.map(|sequel| *sequel) {
            None => End::Now(Spent(op)),
            Some(Sequel::Frame(stake)) => End::Deferred(stake),
            Some(Sequel::Walk(walk)) => End::Walk(Spent(op), walk),
        };
        Box::new(Self { end, cause: cause.map(|cause| *cause) })
    }

    /// For a body that cannot outlast its call.
    #[cold]
    pub(crate) fn into_plain(self) -> (Spent, Option<Cause>) {
        let End::Now(spent) = self.end else { unreachable!("the body is plain or fallible") };
        (spent, self.cause)
    }
}

impl Run<'_> {
    /// Hands the operation's end to a new frame, which has an order of its own if `nested`.
    pub(crate) fn defer(&self, nested: bool) -> Arc<Frame> {
        // SAFETY: `consume` gives up the operation when it finds the stake, and holds that until
        // the body has returned.
        let (frame, stake) = unsafe { Frame::parent(self.runtime, self.op, nested) };
        self.follow_with(Sequel::Frame(stake));
        frame
    }

    /// Like [`defer`](Self::defer), for one further holder that keeps the operation from ending.
    pub(crate) fn defer_to_handle(&self) -> Stake {
        Stake::new(&self.defer(false))
    }

    pub(super) fn continue_as(&self, walk: Walk) {
        self.follow_with(Sequel::Walk(walk));
    }

    fn follow_with(&self, sequel: Sequel) {
        assert!(self.sequel.replace(Some(Box::new(sequel))).is_none(), "a body has one sequel");
    }
}

impl End {
    pub(crate) fn op(&self) -> OpRef<'_> {
        match self {
            Self::Now(Spent(op)) | Self::Walk(Spent(op), _) => op.get(),
            Self::Deferred(stake) => stake.parent().expect("deferring makes a parent's frame"),
        }
    }
}
