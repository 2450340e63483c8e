//! One thread's turn at running operations, and at passing on those that they release.

use super::ending::Ending;
use crate::error::Cause;
use crate::raw::context::Context;
use crate::raw::frame::Stake;
use crate::raw::grant::{Aftermath, End, Granted};
use crate::raw::op::{Op, flag};
use crate::raw::seat::Seated;
use crate::runtime::Runtime;
use crate::{Error, ErrorKind, outcome};

pub(crate) struct Executor<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) context: &'a Context<'a>,
    pub(super) ending: Ending<'a>,
    /// A released operation that this thread runs next. Others cannot see it, so it is given up
    /// before any other user code runs.
    pub(super) successor: Option<Op>,
    /// Operations queued for others, who have not been told.
    unannounced: usize,
    /// Trades places with `ending.released`, so that neither is allocated twice.
    spare: Vec<Op>,
}

impl Executor<'_> {
    /// Runs `work`, and then leaves nothing behind that others cannot see.
    #[inline(always)]
    pub(crate) fn with<R>(
        runtime: &Runtime,
        seat: Option<&Seated<'_>>,
        work: impl FnOnce(&mut Executor<'_>) -> R,
    ) -> R {
        let (result, unannounced) = Context::enter(runtime, seat, |context| {
            let ending = Ending::new(runtime);
            let mut executor = Executor {
                runtime,
                context,
                ending,
                successor: None,
                unannounced: 0,
                spare: Vec::new(),
            };
            let result = work(&mut executor);
            executor.publish();
            executor.give_up_successor();
            executor.ending.return_records();
            (result, executor.unannounced)
        });
        if unannounced > 0 {
            runtime.announce(unannounced, false);
        }
        result
    }

    /// For a thread that ends or releases operations, but may run only waits.
    pub(crate) fn unseated<R>(runtime: &Runtime, work: impl FnOnce(&mut Executor<'_>) -> R) -> R {
        Executor::with(runtime, None, work)
    }

    /// Gives up a stake that belongs to no operation.
    pub(crate) fn release(&mut self, stake: Stake) {
        self.ending.release(stake);
        self.dispatch_released();
    }

    /// Publishes this thread's ends, which may leave it a successor.
    #[inline]
    pub(super) fn publish(&mut self) {
        self.ending.publish();
        self.dispatch_released();
    }

    /// Parks the operation on a variable that is behind, or else returns it granted.
    #[inline(always)]
    pub(super) fn park_or_grant(op: Op) -> Option<Granted> {
        op.grant().map_or_else(|(op, _)| Self::park_unless_due(op), Some)
    }

    #[inline(never)]
    fn park_unless_due(mut op: Op) -> Option<Granted> {
        loop {
            op = match op.grant() {
                Ok(granted) => return Some(granted),
                Err((op, ticket)) => {
                    let mut due = None;
                    ticket.node().park(ticket.need, [(ticket.need, op)], |op| due = Some(op));
                    due?
                }
            };
        }
    }

    /// Runs or parks the one operation that a seat was taken for.
    #[inline(always)]
    pub(super) fn attempt_only(&mut self, op: Op) {
        let Some(granted) = Self::park_or_grant(op) else { return };
        self.ending.enter_epoch(granted.get().epoch());
        if self.is_routine(&granted) { self.run_usual(granted) } else { self.run(granted) }
    }

    /// Parks the operation, or sends it on its way.
    pub(crate) fn dispatch(&mut self, op: Op) {
        self.ending.released.push(op);
        self.dispatch_released();
    }

    #[inline(always)]
    pub(super) fn dispatch_released(&mut self) {
        if !self.ending.released.is_empty() {
            self.dispatch_all();
        }
    }

    #[inline(never)]
    fn dispatch_all(&mut self) {
        let mut batch = std::mem::take(&mut self.spare);
        // One wait at a time runs here, after everything that others could be doing is theirs.
        let mut wait = None;
        while !self.ending.released.is_empty() {
            std::mem::swap(&mut batch, &mut self.ending.released);
            let (runtime, granted) =
                (self.runtime, batch.drain(..).filter_map(Self::park_or_grant));
            for granted in granted.filter_map(|granted| Self::divert(runtime, granted)) {
                let op = granted.get();
                let is_wait = op.has(flag::WAIT);
                // Waits whose closures release each other would otherwise recurse.
                if is_wait && wait.is_none() && !self.context.is_within_wait() {
                    wait = Some(granted);
                } else if !is_wait
                    && self.successor.is_none()
                    && self.context.seat.is_some()
                    && op.priority() == 0
                {
                    self.successor = Some(granted.into_op());
                } else {
                    self.queue(granted.into_op());
                }
            }
            if wait.is_some() {
                self.ending.publish_and_stay_in_epoch();
            }
            if let Some(wait) = wait.take_if(|_| self.ending.released.is_empty()) {
                self.share_everything();
                self.execute(wait, None);
            }
        }
        self.spare = batch;
    }

    pub(super) fn queue(&mut self, op: Op) {
        self.unannounced += 1;
        self.runtime.queue(op, self.context.seat);
    }

    #[inline]
    fn give_up_successor(&mut self) {
        if let Some(op) = self.successor.take() {
            self.queue(op);
        }
    }

    /// Lets others take what this thread holds, before it runs something of unknown length.
    #[inline(always)]
    pub(super) fn share_everything(&mut self) {
        self.give_up_successor();
        if self.unannounced > 0 {
            self.runtime.announce(std::mem::take(&mut self.unannounced), false);
        }
    }

    /// Whether the operation can go to [`run_usual`](Self::run_usual): it has no settings and no
    /// reason to be skipped, and nothing that this thread holds has to be given up before it.
    #[inline(always)]
    pub(super) fn is_routine(&self, granted: &Granted) -> bool {
        let op = granted.get();
        op.is_usual()
            && !granted.attention
            && self.ending.continues_with(op)
            && self.successor.is_none()
            && self.unannounced == 0
            && !self.runtime.is_shut_down()
    }

    #[inline(always)]
    pub(super) fn run_usual(&mut self, granted: Granted) {
        match granted.consume(self.context, false) {
            Ok(spent) => self.ending.end_usual(spent),
            Err(aftermath) => self.conclude(aftermath, None),
        }
        self.dispatch_released();
    }

    /// Publishes the ends that must not wait for this operation; call before [`run`](Self::run).
    pub(super) fn prepare_for(&mut self, granted: &Granted) {
        self.ending.prepare_for(granted.get());
        self.dispatch_released();
    }

    pub(super) fn run(&mut self, granted: Granted) {
        self.share_everything();
        let Some(granted) = Self::divert(self.runtime, granted) else { return };
        let op = granted.get();
        if let Some(device) = self.runtime.devices.of(op) {
            return self.issue(device, granted, false);
        }
        let doubtful = granted.attention || outcome::interruption(self.runtime, op).is_some();
        let skipped = if doubtful { outcome::reason_to_skip(self.runtime, op) } else { None };
        self.execute(granted, skipped);
        self.dispatch_released();
    }

    pub(super) fn execute(&mut self, granted: Granted, skipped: Option<Error>) {
        let attention = granted.attention;
        match granted.consume_traceably(self.context, skipped.is_some()) {
            Ok(spent) => self.ending.end(spent, attention, skipped),
            Err(aftermath) => self.conclude(aftermath, skipped),
        }
    }

    #[cold]
    #[expect(clippy::boxed_local, reason = "unboxing here keeps the usual path short")]
    fn conclude(&mut self, aftermath: Box<Aftermath>, skipped: Option<Error>) {
        let Aftermath { end, cause } = *aftermath;
        let abandoned = matches!(&end, End::Deferred(stake) if stake.was_abandoned());
        let cause = cause.or(abandoned.then_some(Cause::Engine(ErrorKind::Abandoned)));
        // Even a skipped body can panic, in a destructor.
        let own = cause.map(|cause| outcome::report(self.runtime, end.op(), cause));
        let failure = skipped.or(own);
        match end {
            End::Now(spent) => self.ending.end(spent, true, failure),
            End::Walk(spent, walk) => {
                self.walk(walk, spent.0.get());
                self.ending.end(spent, false, None);
            }
            End::Deferred(stake) => {
                failure.iter().for_each(|error| stake.failures.add(error, false));
                self.ending.release(stake);
            }
        }
    }
}
