//! Where pushes go, and what a push must pass before it takes its place.

use std::panic::Location;
use std::ptr::NonNull;

use super::context::Context;
use super::frame::Frame;
use super::grant::Run;
use super::handle::{Claims, Handle};
use super::op::{Op, flag};
use super::order::{Locked, Order, Spec};
use super::ticket::Mode;
use crate::runtime::Runtime;
use crate::sync::{Arc, SpinLock};
use crate::tuning::PENDING_LIMIT;
use crate::{BodyResult, ErrorKind, Result};

/// An engine, a scope in it, or a nested sequence.
#[derive(Clone)]
pub(crate) struct Lane {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) frame: Option<Arc<Frame>>,
    /// The frame's own order if it has one, or else the runtime's.
    order: NonNull<SpinLock<Order>>,
}

// SAFETY: the pointer stands for a reference into one of the `Arc`s beside it.
unsafe impl Send for Lane {}
// SAFETY: as above.
unsafe impl Sync for Lane {}

/// What a push does at the pending limit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AtLimit {
    Wait,
    Refuse,
    /// Goes ahead, and does not start a stopped engine either.
    Pass,
}

/// A wait that has its place in the order and is in no queue yet.
pub(crate) struct PlacedWait {
    pub(crate) op: Op,
    /// Where in the ring the variable's last writer may still be.
    pub(crate) writer: Option<u64>,
}

impl Lane {
    pub(crate) fn new(runtime: Arc<Runtime>, frame: Option<Arc<Frame>>) -> Self {
        let own = frame.as_ref().and_then(|frame| frame.order.as_deref());
        let order = NonNull::from(own.unwrap_or(&runtime.order));
        Self { runtime, frame, order }
    }

    #[inline(always)]
    pub(super) fn order(&self) -> &SpinLock<Order> {
        // SAFETY: we hold the `Arc` that it points into.
        unsafe { self.order.as_ref() }
    }

    /// Identifies the order. Every handle keeps its order alive, so the address is not reused.
    #[inline(always)]
    pub(super) fn home(&self) -> usize {
        std::ptr::from_ref(self.order()).addr()
    }

    /// Whether its operations go to the engine's ring.
    pub(super) fn uses_ring(&self) -> bool {
        !self.runtime.naive && !self.frame.as_ref().is_some_and(|frame| frame.is_nested())
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked::new(self)
    }

    /// Locks the order once there is room, and checks everything about a push but its body.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        spec: &Spec<'_>,
        claims: &(impl Claims + ?Sized),
        at_limit: AtLimit,
    ) -> Result<Locked<'_>> {
        self.runtime.check_process()?;
        if spec.group.is_some_and(|group| group.engine != self.runtime.id) {
            return Err(ErrorKind::Foreign.into());
        }
        let mut locked = self.lock();
        if locked.order.position >= locked.order.allowance && at_limit != AtLimit::Pass {
            locked = self.make_room(locked, spec.priority > Some(0), at_limit)?;
        }
        if self.frame.as_ref().is_some_and(|frame| frame.is_closed()) {
            return Err(ErrorKind::Ended.into());
        }
        locked.check(claims)?;
        Ok(locked)
    }

    #[cold]
    fn make_room<'a>(
        &'a self,
        mut locked: Locked<'a>,
        urgent: bool,
        at_limit: AtLimit,
    ) -> Result<Locked<'a>> {
        let runtime = &*self.runtime;
        loop {
            if runtime.crew.is_stopped() {
                drop(locked);
                runtime.start()?;
                locked = self.lock();
                continue;
            }
            let ended = runtime.ledger.ended.level();
            let room = ended + runtime.limit;
            if !runtime.is_shut_down() {
                locked.order.allowance = room;
            } else if at_limit == AtLimit::Refuse {
                return Err(ErrorKind::ShutDown.into());
            }
            // Urgent operations pass the limit, but a loop of them must not exhaust memory either.
            let room = if urgent { room + runtime.limit.max(PENDING_LIMIT as u64) } else { room };
            let position = locked.order.position;
            if position < room || Context::is_active() {
                return Ok(locked);
            }
            if at_limit == AtLimit::Refuse {
                return Err(ErrorKind::Full.into());
            }
            drop(locked);
            runtime.wait_for_room(ended + position + 1 - room);
            locked = self.lock();
        }
    }
}

impl Handle {
    /// Gives a wait its place in the variable's order.
    ///
    /// # Safety
    /// `body` views its one ticket as the variable's type, in `mode`. What it borrows is valid
    /// until it has run.
    pub(crate) unsafe fn place_wait(
        self: &Arc<Self>,
        site: &'static Location<'static>,
        mode: Mode,
        body: impl FnOnce(&Run<'_>) -> BodyResult + Send,
    ) -> Result<PlacedWait> {
        self.lane.runtime.check_process()?;
        let mut locked = self.lane.lock();
        let writer = locked.newest_writer(self);
        locked.check(&[(self, mode)][..])?;
        // Only its children have a fixed place among the accesses of a sequence's variable.
        if self.lane.frame.as_ref().is_some_and(|frame| frame.is_nested()) {
            return Err(ErrorKind::Foreign.into());
        }
        let spec = Spec::internal(site, flag::WAIT | flag::UNSKIPPABLE);
        // SAFETY: promised by the caller. A scope has no parent to look at, and it waits for the
        // variable's deletion, which follows.
        let mut draft = unsafe { locked.draft(spec, None, 1, body) };
        draft.add(self.ticket(&mut locked, mode));
        Ok(PlacedWait { op: draft.finish(), writer })
    }
}
