//! Ends operations: advances their variables at once, and counts them in batches.

use crate::raw::arena::Returns;
use crate::raw::frame::{Stake, Stakes};
use crate::raw::grant::Spent;
use crate::raw::node::Node;
use crate::raw::op::{Op, OpRef, Retired, flag};
use crate::runtime::Runtime;
use crate::{Error, outcome};

/// One thread's ends that others cannot see yet.
///
/// An end may be held back only while whoever waits for it must wait for this thread anyway: that
/// is, while it runs operations of the same epoch, owner and group.
pub(crate) struct Ending<'a> {
    runtime: &'a Runtime,
    /// Operations that were parked on a variable that has caught up.
    pub(crate) released: Vec<Op>,
    epoch: u32,
    ends: u64,
    owner: Stakes,
    group: Stakes,
    records: Returns,
    deleted: Vec<&'static Node>,
}

impl<'a> Ending<'a> {
    #[inline]
    pub(crate) fn new(runtime: &'a Runtime) -> Self {
        Self {
            runtime,
            released: Vec::new(),
            epoch: 0,
            ends: 0,
            owner: Stakes::default(),
            group: Stakes::default(),
            records: Returns::default(),
            deleted: Vec::new(),
        }
    }

    /// Whether all that is held back can also wait for `op`, which has no group.
    #[inline(always)]
    pub(crate) fn continues_with(&self, op: OpRef<'_>) -> bool {
        self.epoch == op.epoch()
            && self.owner.holds_only(op.owner())
            && self.group.is_empty()
            && self.ends < self.runtime.ends_per_batch
    }

    /// Publishes what must not wait for `op` to run.
    pub(crate) fn prepare_for(&mut self, op: OpRef<'_>) {
        if !self.owner.holds_only(op.owner()) || !self.group.holds_only(op.group()) {
            self.publish_frames();
        }
        // Nobody who waits for an end waits for a wait's closure too.
        if self.ends >= self.runtime.ends_per_batch || op.has(flag::WAIT) {
            self.publish();
        }
        self.enter_epoch(op.epoch());
    }

    #[inline]
    pub(crate) fn enter_epoch(&mut self, epoch: u32) {
        if self.epoch != epoch {
            self.publish_ends();
            self.epoch = epoch;
        }
    }

    /// `attention` is whether any of its variables may be failed.
    pub(crate) fn end(&mut self, Spent(op): Spent, attention: bool, failure: Option<Error>) {
        if attention || failure.is_some() {
            outcome::settle(op.get(), failure);
        }
        self.advance::<false>(op);
    }

    #[inline(always)]
    pub(crate) fn end_usual(&mut self, Spent(op): Spent) {
        self.advance::<true>(op);
    }

    #[inline(always)]
    fn advance<const USUAL: bool>(&mut self, op: Op) {
        let view = op.view::<USUAL>();
        self.advance_variables(view);
        if view.has(flag::DELETES) {
            self.delete(view.tickets()[0].node());
        }
        self.count_end::<USUAL>(op);
    }

    /// For an operation that has advanced its variables.
    #[inline(always)]
    pub(super) fn count_end<const USUAL: bool>(&mut self, op: Op) {
        self.ends += u64::from(op.view::<USUAL>().has(flag::COUNTED));
        let Retired { owner, group } = op.retire::<USUAL>(&self.runtime.arena, &mut self.records);
        owner.into_iter().for_each(|stake| self.owner.add(stake));
        group.into_iter().for_each(|stake| self.group.add(stake));
    }

    /// Ends a walked step, which has no record or stake of its own to give back.
    #[inline(always)]
    pub(crate) fn end_step(&mut self, step: OpRef<'_>) {
        self.advance_variables(step);
        self.ends += 1;
    }

    #[inline(always)]
    pub(super) fn advance_variables(&mut self, op: OpRef<'_>) {
        for &ticket in op.tickets() {
            if ticket.mode().writes() {
                ticket.node().count_write();
            }
            ticket.node().advance(&mut self.released);
        }
    }

    pub(crate) fn publish_ends_if_many(&mut self) {
        if self.ends >= self.runtime.ends_per_batch {
            self.publish_ends();
        }
    }

    #[inline(never)]
    fn delete(&mut self, node: &'static Node) {
        // The failure may own a user's value, which should go with the variable.
        node.set_failure(None);
        self.deleted.push(node);
        if self.deleted.len() >= crate::tuning::BATCH {
            self.recycle();
        }
    }

    fn recycle(&mut self) {
        self.runtime.nodes.recycle(&self.deleted);
        self.deleted.clear();
    }

    /// Gives up a stake that belongs to no operation.
    pub(crate) fn release(&mut self, stake: Stake) {
        self.publish_frames();
        self.owner.add(stake);
        self.publish_frames();
    }

    /// Ending a parent adds to the batch again, so nesting of any depth is a loop here.
    #[inline(never)]
    fn publish_frames(&mut self) {
        while !(self.owner.is_empty() && self.group.is_empty()) {
            self.group.release(self.runtime);
            if let Some((parent, failure)) = self.owner.release(self.runtime) {
                self.enter_epoch(parent.0.get().epoch());
                self.end(parent, true, failure);
            }
        }
    }

    #[inline]
    fn publish_ends(&mut self) {
        if self.ends > 0 {
            self.runtime.ledger.publish(self.epoch, std::mem::take(&mut self.ends));
        }
    }

    /// For a pause between preparing for an operation and ending it.
    pub(crate) fn publish_and_stay_in_epoch(&mut self) {
        let epoch = self.epoch;
        self.publish();
        self.epoch = epoch;
    }

    /// Publishes everything, which may release operations.
    #[inline]
    pub(crate) fn publish(&mut self) {
        if !(self.owner.is_empty() && self.group.is_empty()) {
            self.publish_frames();
        }
        if !self.deleted.is_empty() {
            self.recycle();
        }
        self.publish_ends();
    }

    #[inline]
    pub(crate) fn return_records(&mut self) {
        self.records.flush(&self.runtime.arena);
    }
}
