//! A push order: the state behind the lock that makes a push one indivisible step.

use std::borrow::Cow;
use std::panic::Location;

use super::arena::Bump;
use super::frame::{Frame, Stake};
use super::handle::{Claims, Handle};
use super::lane::Lane;
use super::node::{Node, NodePool};
use super::op::{Body, Draft, Extras, Label, Op, flag};
use super::ticket::{Mode, Ticket};
use crate::ErrorKind;
use crate::runtime::Runtime;
use crate::sync::{Arc, MutexGuard};

/// The engine has one, and so has each nested sequence.
pub(crate) struct Order {
    /// Operations so far, and so the next one's position.
    pub(crate) position: u64,
    /// Pushes before this position need not look at the pending limit or the life cycle.
    pub(crate) allowance: u64,
    pub(crate) epoch: u32,
    /// `COUNTED` in the engine's own order.
    flags: u8,
    /// The last access set that was checked; even.
    stamp: u64,
    /// The stamp and ring index of the last operation that went to the ring.
    newest: Option<(u64, u64)>,
    /// A hidden variable that the naive engine makes every operation write, with its `pushed`.
    baton: Option<(&'static Node, u64)>,
    bump: Bump,
}

impl Order {
    fn new(nodes: &NodePool, naive: bool, epoch: u32, flags: u8, allowance: u64) -> Self {
        let baton = naive.then(|| nodes.allocate(())).map(|node| (node, node.done().count()));
        Self {
            position: 0,
            allowance,
            epoch,
            flags,
            stamp: 0,
            newest: None,
            baton,
            bump: Bump::default(),
        }
    }

    pub(crate) fn main(nodes: &NodePool, naive: bool) -> Self {
        Self::new(nodes, naive, 0, flag::COUNTED, 0)
    }

    pub(super) fn nested(runtime: &Runtime, epoch: u32) -> Self {
        Self::new(&runtime.nodes, runtime.naive, epoch, 0, u64::MAX)
    }
}

/// What belongs to one push rather than to its body.
#[derive(Clone)]
pub(crate) struct Spec<'a> {
    pub(crate) site: &'static Location<'static>,
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) priority: Option<i32>,
    pub(crate) group: Option<&'a Arc<Frame>>,
    pub(crate) flags: u8,
}

impl Spec<'_> {
    #[inline]
    pub(crate) fn internal(site: &'static Location<'static>, flags: u8) -> Self {
        Self { site, name: None, priority: None, group: None, flags }
    }
}

/// A lane with its order locked. No user code may run until it is dropped.
pub(crate) struct Locked<'a> {
    pub(super) lane: &'a Lane,
    home: usize,
    pub(super) order: MutexGuard<'a, Order>,
}

impl<'a> Locked<'a> {
    #[inline(always)]
    pub(super) fn new(lane: &'a Lane) -> Self {
        Self { lane, home: lane.home(), order: lane.order().lock() }
    }

    #[inline(always)]
    pub(super) fn home(&self) -> usize {
        self.home
    }

    /// Refuses foreign, deleted and aliased variables. It changes nothing that a push relies on.
    #[inline(always)]
    pub(super) fn check(&mut self, claims: &(impl Claims + ?Sized)) -> Result<(), ErrorKind> {
        self.order.stamp += 2;
        let (stamp, mut result) = (self.order.stamp, Ok(()));
        claims.each(&mut |handle, mode| {
            if let Err(refusal) = handle.check(self, mode, stamp) {
                result = Err(refusal);
            }
        });
        result
    }

    /// A stake in the lane's frame, which must be open.
    #[inline(always)]
    pub(super) fn stake(&self) -> Option<Stake> {
        self.lane.frame.as_ref().map(Stake::new)
    }

    /// Starts the record for the next position.
    ///
    /// # Safety
    /// As for [`Draft::new`]. `owner` is in the lane's frame or in one that keeps it unfinished.
    #[inline(always)]
    pub(super) unsafe fn draft(
        &mut self,
        spec: Spec<'_>,
        owner: Option<Stake>,
        tickets: usize,
        body: impl Body,
    ) -> Draft {
        let Spec { site, name, mut priority, group, mut flags } = spec;
        let mut group = group.map(Stake::new);
        if flags & flag::WAIT == 0 {
            flags |= self.order.flags;
        }
        // SAFETY: `owner` keeps the frame unfinished.
        let parent = self.lane.frame.as_ref().and_then(|frame| unsafe { frame.parent_op() });
        if let Some(parent) = parent {
            flags |= if parent.has(flag::UNSKIPPABLE) { flag::UNSKIPPABLE } else { 0 };
            priority = priority.or(Some(parent.priority()));
            group = group.or_else(|| parent.extras()?.group.clone());
        }
        let priority = priority.unwrap_or(0);
        let extras = (name.is_some() || priority != 0 || group.is_some()).then_some(Extras {
            name,
            group,
            priority,
        });
        let order = &mut *self.order;
        let label =
            Label { site, position: order.position, epoch: order.epoch, flags, owner, extras };
        order.position += u64::from(flags & flag::WAIT == 0);
        // SAFETY: promised by the caller.
        unsafe { Draft::new((&mut order.bump, &self.lane.runtime.arena), label, tickets, body) }
    }

    /// Gives a user's operation its place.
    ///
    /// # Safety
    /// As for [`draft`](Self::draft). The claims have been checked under this lock, and `body`
    /// views their tickets as the types and in the modes that they have.
    #[inline(always)]
    pub(super) unsafe fn join(
        &mut self,
        spec: Spec<'_>,
        owner: Option<Stake>,
        claims: &(impl Claims + ?Sized),
        body: impl Body,
    ) -> Op {
        let tickets = claims.count() + usize::from(self.order.baton.is_some());
        // SAFETY: promised by the caller; the tickets follow.
        let mut draft = unsafe { self.draft(spec, owner, tickets, body) };
        claims.each(&mut |handle, mode| draft.add(handle.ticket(self, mode)));
        if let Some((node, pushed)) = &mut self.order.baton {
            draft.add(Ticket::new(node, Mode::LOCK, *pushed));
            *pushed += 1;
        }
        draft.finish()
    }

    /// Appends the operation to the engine's ring, or returns it for [`unlock`](Self::unlock).
    #[inline(always)]
    pub(super) fn enqueue(&mut self, op: Op) -> Option<Op> {
        let runtime = &*self.lane.runtime;
        if runtime.naive || !op.get().has(flag::COUNTED) || op.get().priority() != 0 {
            return Some(op);
        }
        // SAFETY: only the engine's own order counts its operations, and we hold its lock (rule 7).
        unsafe { runtime.ring.push(op) }.err()
    }

    /// Pushes one operation whose claims were the last to be checked.
    ///
    /// # Safety
    /// As for [`join`](Self::join).
    #[inline(always)]
    pub(crate) unsafe fn push(
        mut self,
        spec: Spec<'_>,
        claims: &(impl Claims + ?Sized),
        body: impl Body,
    ) {
        let owner = self.stake();
        // SAFETY: promised by the caller.
        let op = unsafe { self.join(spec, owner, claims, body) };
        let not_enqueued = self.enqueue(op);
        if not_enqueued.is_none() {
            self.order.newest = Some((self.order.stamp, self.lane.runtime.ring.tail() - 1));
        }
        self.unlock(not_enqueued);
    }

    /// Releases the lock, and sees to it that the operations pushed under it are noticed.
    #[inline(always)]
    pub(super) fn unlock(self, not_enqueued: impl IntoIterator<Item = Op>) {
        let (runtime, position) = (&*self.lane.runtime, self.order.position);
        let mut not_enqueued = not_enqueued.into_iter().peekable();
        let used_ring = !runtime.naive && self.order.flags & flag::COUNTED != 0;
        drop(self);
        if used_ring {
            runtime.ring_grew(position);
        }
        if not_enqueued.peek().is_some() {
            runtime.submit(not_enqueued);
        }
    }

    /// The ring index of the last operation, if it writes `handle`.
    pub(super) fn newest_writer(&mut self, handle: &Handle) -> Option<u64> {
        let (stamp, index) = self.order.newest?;
        handle.last_written_by(self, stamp).then_some(index)
    }

    /// Gives back what a finished sequence's order holds.
    pub(super) fn dismantle_if_nested(&mut self) {
        let runtime = &*self.lane.runtime;
        if self.order.flags & flag::COUNTED == 0 {
            self.order.bump.close(&runtime.arena);
            self.order.baton.take().iter().for_each(|(node, _)| runtime.nodes.recycle(&[node]));
        }
    }
}
