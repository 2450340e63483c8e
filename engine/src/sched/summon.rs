//! Making work available, finding out whether there is any, and getting a thread to it.

use crate::raw::context::Context;
use crate::raw::op::{Op, flag};
use crate::raw::seat::{Seat, Seated};
use crate::runtime::Runtime;
use crate::sync::{SeqCst, fence};
use crate::tuning::BATCH;

impl Runtime {
    /// Puts an operation where others can take it; [`announce`](Self::announce) must follow.
    #[inline]
    pub(crate) fn queue(&self, op: Op, seat: Option<&Seated<'_>>) {
        match (op.get().priority(), seat) {
            (1.., _) => self.urgent.push(op),
            _ if op.get().has(flag::WAIT) => self.urgent.push(op),
            (..0, _) => self.lazy.push(op),
            (0, Some(seat)) => seat.push(op).unwrap_or_else(|op| self.spilled.push(op)),
            (0, None) => self.spilled.push(op),
        }
    }

    /// Takes in a newly pushed operation that did not go to the ring.
    pub(crate) fn submit(&self, op: Op) {
        if self.idle.state().callers_run() { self.run_here(op) } else { self.submit_all([op]) }
    }

    pub(crate) fn submit_all(&self, ops: impl IntoIterator<Item = Op>) {
        let count = Context::of(self, |context| {
            let seat = context.and_then(|context| context.seat);
            ops.into_iter().map(|op| self.queue(op, seat)).count()
        });
        if count > 0 {
            self.announce(count, false);
        }
    }

    /// Asks for `wanted` threads. If `pressing`, or if there is urgent work, a nap is cut short.
    pub(crate) fn announce(&self, wanted: usize, pressing: bool) {
        let pressing = pressing || self.urgent.is_occupied();
        if self.idle.announce(wanted, pressing).callers_run() {
            self.drain();
        }
    }

    /// Follows a push to the ring, with the order's lock just released. That lock stands in for a
    /// fence; see [`has_work_for_certain`](Self::has_work_for_certain).
    #[inline(always)]
    pub(crate) fn ring_grew(&self, position: u64) {
        if self.idle.state().wants_attention() || position.is_multiple_of(2 * BATCH as u64) {
            self.attend_to_ring();
        }
    }

    #[cold]
    fn attend_to_ring(&self) {
        let state = self.idle.state();
        if state.is_unwatched() {
            return self.idle.wake(1);
        }
        if state.callers_run() {
            // Pairs with the fence of a thread that leaves its seat.
            fence(SeqCst);
            self.drain();
        } else if state.is_covered() && self.ring.len() > BATCH {
            self.rouse();
        }
    }

    /// Ends a nap if nobody else will see to a backlog: the stream that a worker chose to sleep
    /// through may have been the pusher's own helping.
    pub(crate) fn rouse(&self) {
        if self.idle.state().watchers() == 0 && !self.is_busy() {
            self.idle.wake(1);
        }
    }

    /// For a thread about to wait: gets a worker going now if there is work and none is at it.
    pub(crate) fn hurry(&self) {
        self.devices.hurry();
        // In a model this would only hide a lost wake-up.
        if !cfg!(loom) && self.has_work() && !self.is_busy() && !self.idle.state().callers_run() {
            self.idle.announce(1, true);
        }
    }

    /// Acts on a seat holder's verdict.
    #[inline]
    pub(crate) fn set_tiny(&self, verdict: Option<bool>) {
        if verdict.is_some_and(|tiny| self.tiny.set(tiny) && !tiny) {
            self.end_nap();
        }
    }

    pub(crate) fn end_nap(&self) {
        if self.idle.uncover().is_unwatched() {
            self.wake_if_needed();
        }
    }

    /// For the thread that has just left the engine unwatched.
    pub(crate) fn wake_if_needed(&self) {
        // Pairs with the fence in `Idle::announce`.
        fence(SeqCst);
        if self.has_work_for_certain() {
            // Two at a time, so that a large crew does not wake one by one.
            self.idle.wake(if self.seats.len() > 2 && self.ring.len() > 1 && !self.tiny.get() {
                2
            } else {
                1
            });
        }
    }

    /// Misses no push that has missed a change to `idle` made before this call.
    pub(crate) fn has_work_for_certain(&self) -> bool {
        self.has_work() || {
            let _pushes_are_complete = self.order.lock();
            self.ring.len() > 0
        }
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.ring.len() > 0 || self.has_work_outside_ring()
    }

    #[inline]
    pub(crate) fn has_work_outside_ring(&self) -> bool {
        self.has_pressing_work()
            || self.spilled.is_occupied()
            || self.lazy.is_occupied()
            || self.seats.iter().any(|seat| seat.ring.len() > 0)
    }

    #[inline]
    pub(crate) fn has_pressing_work(&self) -> bool {
        self.urgent.is_occupied() || self.board.is_occupied()
    }

    #[inline]
    pub(crate) fn take_seat(&self) -> Option<Seated<'_>> {
        self.seats.iter().find_map(Seat::take)
    }

    #[inline]
    pub(crate) fn occupied_seats(&self) -> usize {
        self.seats.iter().filter(|seat| seat.is_occupied()).count()
    }

    /// Whether a body may be running. It only guides timing, so models need not explore it.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        !cfg!(loom) && self.seats.iter().any(Seat::is_occupied)
    }

    /// Changes whenever any thread finishes a round.
    pub(crate) fn progress(&self) -> u64 {
        self.seats.iter().map(|seat| seat.public.pace.rounds()).sum()
    }
}
