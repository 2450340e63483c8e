//! A push order: the state behind the lock that makes a push one indivisible step.

use std::borrow::Cow;
use std::num::NonZero;
use std::panic::Location;

use super::arena::Bump;
use super::frame::{Frame, Stake};
use super::handle::{Claims, Handle};
use super::lane::Lane;
use super::node::{Node, NodePool};
use super::op::{Body, Draft, Extras, Label, Op, OpRef, flag};
use super::ticket::{Mode, Ticket};
use crate::ErrorKind;
use crate::runtime::Runtime;
use crate::sched::device::Placement;
use crate::sync::{Arc, SpinGuard, now};

/// The engine has one, and so has each nested sequence.
pub(crate) struct Order {
    /// Operations so far, and so the next one's position.
    pub(crate) position: u64,
    /// Pushes before this position need not look at the pending limit or the life cycle.
    pub(crate) allowance: u64,
    pub(crate) epoch: u32,
    /// `COUNTED` in the engine's own order, and what children inherit in a nested one.
    flags: u8,
    /// Whether operations go to the engine's ring.
    uses_ring: bool,
    /// Whether children inherit a priority or a group.
    inherits: bool,
    /// Whether operations note when they were pushed, and so are traced.
    pub(crate) is_traced: bool,
    /// The last access set that was checked; even.
    stamp: u64,
    /// The stamp of the last operation in the ring, if that came from a single push.
    newest: u64,
    /// A hidden variable that the naive engine makes every operation write, with its `pushed`.
    baton: Option<(&'static Node, u64)>,
    bump: Bump,
}

impl Order {
    pub(crate) fn main(nodes: &NodePool, naive: bool) -> Self {
        Self {
            position: 0,
            allowance: 0,
            epoch: 0,
            flags: flag::COUNTED,
            uses_ring: !naive,
            inherits: false,
            is_traced: false,
            stamp: 0,
            newest: 0,
            baton: naive.then(|| nodes.allocate(())).map(|node| (node, node.done().count())),
            bump: Bump::default(),
        }
    }

    pub(super) fn nested(runtime: &Runtime, parent: OpRef<'_>) -> Self {
        Self {
            allowance: u64::MAX,
            epoch: parent.epoch(),
            flags: if parent.has(flag::UNSKIPPABLE) { flag::UNSKIPPABLE } else { 0 },
            uses_ring: false,
            inherits: parent.priority() != 0 || parent.group().is_some(),
            is_traced: runtime.recorder.is_on(),
            ..Self::main(&runtime.nodes, runtime.naive)
        }
    }
}

/// What belongs to one push rather than to its body.
#[derive(Clone)]
pub(crate) struct Spec<'a> {
    pub(crate) site: &'static Location<'static>,
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) priority: Option<i32>,
    pub(crate) group: Option<&'a Arc<Frame>>,
    pub(crate) placement: Option<Placement>,
    pub(crate) flags: u8,
}

impl Spec<'_> {
    #[inline]
    pub(crate) fn internal(site: &'static Location<'static>, flags: u8) -> Self {
        Self { site, name: None, priority: None, group: None, placement: None, flags }
    }
}

/// A lane with its order locked. No user code may run until it is dropped.
pub(crate) struct Locked<'a> {
    pub(super) lane: &'a Lane,
    home: usize,
    pub(super) order: SpinGuard<'a, Order>,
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
        let Spec { site, name, priority, group, placement, mut flags } = spec;
        let extras = if name.is_some()
            || priority.is_some()
            || group.is_some()
            || placement.is_some()
            || self.order.inherits | self.order.is_traced
        {
            // SAFETY: `owner` keeps the frame unfinished.
            unsafe { Self::extras(self.lane, name, priority, group, placement) }
        } else {
            None
        };
        let order = &mut *self.order;
        let position = order.position;
        if flags & flag::WAIT == 0 {
            flags |= order.flags;
            order.position += 1;
        }
        let label = Label { site, position, epoch: order.epoch, flags, owner, extras };
        // SAFETY: promised by the caller.
        unsafe { Draft::new((&mut order.bump, &self.lane.runtime.arena), label, tickets, body) }
    }

    /// # Safety
    /// The lane's frame is unfinished.
    #[inline]
    unsafe fn extras(
        lane: &Lane,
        name: Option<Cow<'static, str>>,
        priority: Option<i32>,
        group: Option<&Arc<Frame>>,
        placement: Option<Placement>,
    ) -> Option<Extras> {
        // SAFETY: promised above.
        let parent = lane.frame.as_ref().and_then(|frame| unsafe { frame.parent_op() });
        let priority = priority.or(parent.map(OpRef::priority)).unwrap_or(0);
        let group = group.map(Stake::new).or_else(|| parent?.extras()?.group.clone());
        let pushed_at = lane.runtime.recorder.is_on().then(now).and_then(NonZero::new);
        let has_settings =
            name.is_some() || priority != 0 || group.is_some() || placement.is_some();
        (has_settings || pushed_at.is_some()).then_some(Extras {
            placement,
            name,
            group,
            priority,
            pushed_at,
        })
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
    pub(super) fn enqueue(&mut self, op: Op, priority: i32) -> Option<Op> {
        if !self.order.uses_ring || priority != 0 {
            return Some(op);
        }
        // SAFETY: only the engine's own order uses the ring, and we hold its lock (rule 7).
        unsafe { self.lane.runtime.ring.push(op) }.err()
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
        let (owner, priority) = (self.stake(), spec.priority.unwrap_or(0));
        // SAFETY: promised by the caller.
        let op = unsafe { self.join(spec, owner, claims, body) };
        let runtime = &*self.lane.runtime;
        if let Some(op) = self.enqueue(op, priority) {
            drop(self);
            return runtime.submit(op);
        }
        self.order.newest = self.order.stamp;
        let position = self.order.position;
        drop(self);
        runtime.ring_grew(position);
    }

    /// Releases the lock, and sees to it that the operations pushed under it are noticed.
    pub(super) fn unlock(mut self, not_enqueued: impl IntoIterator<Item = Op>) {
        self.order.newest = 0;
        let (runtime, position, uses_ring) =
            (&*self.lane.runtime, self.order.position, self.order.uses_ring);
        drop(self);
        if uses_ring {
            runtime.ring_grew(position);
        }
        runtime.submit_all(not_enqueued);
    }

    /// The ring index of the last operation, if it writes `handle`.
    pub(super) fn newest_writer(&mut self, handle: &Handle) -> Option<u64> {
        let stamp = self.order.newest;
        (stamp != 0 && handle.last_written_by(self, stamp))
            .then(|| self.lane.runtime.ring.tail() - 1)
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
