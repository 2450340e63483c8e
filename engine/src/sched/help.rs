//! Threads that are not workers, running bodies while they wait.

use std::time::Duration;

use super::executor::Executor;
use super::search::Shift;
use super::watch::{Seen, Watch};
use crate::gauge::Gauge;
use crate::raw::context::Context;
use crate::raw::lane::PlacedWait;
use crate::raw::op::{Op, OpRef};
use crate::raw::seat::Seated;
use crate::runtime::Runtime;
use crate::sync::{AtomicU64, Relaxed, SeqCst, fence, spin_until};
use crate::tuning::{LONG_NAP, NAP, POLL};

/// With no workers, the pushers that are held at the limit. They take over from a draining thread,
/// which could otherwise be kept at it for as long as they push. Fences order it.
#[derive(Default)]
pub(crate) struct Relief {
    pushers: AtomicU64,
    /// How many ends let them all go on.
    ended: AtomicU64,
}

impl Runtime {
    /// Runs any operations while that helps, until `gauge` reaches `goal`; those that `beyond`
    /// picks out are left to others. Returns whether the goal was reached.
    fn help(&self, gauge: &Gauge, goal: u64, beyond: impl Fn(OpRef<'_>) -> bool) -> bool {
        let reached = || gauge.level() >= goal;
        let (mut watch, mut eager) = (Watch::new(self), true);
        while !reached() {
            // With nobody else running, there is nothing to watch for.
            let seat = (eager && !self.is_busy()).then(|| self.take_seat()).flatten();
            eager = false;
            match seat.map_or_else(|| watch.look(true, None, reached), Seen::Work) {
                Seen::Work(seat) => {
                    let declined = std::cell::Cell::new(false);
                    let stop = |op: OpRef<'_>| {
                        declined.set(reached() || beyond(op));
                        declined.get()
                    };
                    Shift::with(self, seat, |shift| {
                        shift.find().into_iter().for_each(|first| shift.run(first, stop))
                    });
                    self.seat_was_returned();
                    if declined.get() {
                        return reached();
                    }
                    watch = Watch::new(self);
                }
                Seen::Flowing => _ = spin_until(POLL, reached),
                Seen::Crowded | Seen::Quiet | Seen::Interrupted => return reached(),
            }
        }
        true
    }

    /// Helps, and then sleeps, until `gauge` reaches `goal`.
    #[inline(never)]
    pub(crate) fn help_until(&self, gauge: &Gauge, goal: u64, beyond: impl Fn(OpRef<'_>) -> bool) {
        self.tiny.contest.reopen();
        if !self.help(gauge, goal, beyond) {
            self.hurry();
            gauge.wait(goal, None);
        }
    }

    /// Returns once at least `least` operations have ended.
    pub(crate) fn wait_for_room(&self, least: u64) {
        if !self.idle.state().callers_run() {
            return self.help_or_sleep_until_room(least);
        }
        self.relief.ended.fetch_max(least, Relaxed);
        self.relief.pushers.fetch_add(1, Relaxed);
        self.help_or_sleep_until_room(least);
        self.relief.pushers.fetch_sub(1, Relaxed);
        // Pairs with the fence in `drain`: that thread sees us gone, or we see its seat free.
        fence(SeqCst);
        self.drain();
    }

    /// Whether a pusher that was held at the limit is about to drain.
    fn is_relieved(&self) -> bool {
        self.relief.pushers.load(Relaxed) > 0
            && self.ledger.ended.level() >= self.relief.ended.load(Relaxed)
    }

    fn help_or_sleep_until_room(&self, least: u64) {
        let ended = &self.ledger.ended;
        // Room for many pushes is worth a wake-up. The timer is for when that much never comes.
        let plenty = least + self.limit / 8;
        if self.help(ended, plenty, |_| false) {
            return;
        }
        self.hurry();
        let mut patience = NAP.end;
        while ended.level() < least {
            if patience > LONG_NAP {
                ended.sleep(least, None);
            } else {
                ended.sleep(plenty, Some(Duration::from_nanos(patience)));
                patience *= 4;
            }
        }
    }

    /// Queues a wait, or runs it if it is ready. With `may_help`, first runs the variable's last
    /// writer if no worker has got to it.
    pub(crate) fn start_wait(&self, PlacedWait { op, writer }: PlacedWait, may_help: bool) {
        if let Some(index) = writer.filter(|_| may_help) {
            self.run_if_oldest(index);
        }
        Executor::unseated(self, |executor| executor.dispatch(op));
    }

    /// Runs the operation at `index` of the ring and no other. After a push and a wait, that is
    /// quicker than any worker could be.
    pub(crate) fn run_if_oldest(&self, index: u64) {
        if self.ring.head() == index
            && let Some(seat) = self.take_seat()
        {
            self.run_only(seat, self.ring.pop_at(index));
            self.seat_was_returned();
        }
    }

    #[inline(always)]
    fn run_only(&self, seat: Seated<'_>, op: Option<Op>) {
        if let Some(op) = op {
            Executor::with(self, Some(&seat), |executor| executor.attempt_only(op));
            seat.seat.public.pace.count_untimed_round();
        }
    }

    #[inline]
    fn seat_was_returned(&self) {
        // Pairs with the fence of whoever found every seat taken: it sees this one free, or we see
        // its work or its nap.
        fence(SeqCst);
        let state = self.idle.state();
        if state.callers_run() {
            if self.has_work() {
                self.drain();
            }
        } else if state.is_covered() && (!self.tiny.get() || self.has_work()) {
            self.end_nap();
        }
    }

    /// Whether this thread is running one of our bodies, and will look for more work after it.
    #[inline]
    fn is_seated_here(&self) -> bool {
        Context::of(self, |context| context.is_some_and(|context| context.seat.is_some()))
    }

    /// With no workers: runs a new operation here, or leaves it to a thread that is running others.
    pub(crate) fn run_here(&self, op: Op) {
        match (!self.is_seated_here()).then(|| self.take_seat()).flatten() {
            Some(seat) => {
                self.run_only(seat, Some(op));
                self.seat_was_returned();
            }
            None => self.submit_all([op]),
        }
    }

    /// With no workers: runs all that can run, unless another thread is doing so.
    #[inline(never)]
    pub(crate) fn drain(&self) {
        let has_workers = || !self.idle.state().callers_run();
        let is_done = || has_workers() || self.is_relieved();
        while !self.is_seated_here() && !is_done() && self.has_work() {
            let Some(seat) = self.take_seat() else { return };
            Shift::with(self, seat, |shift| {
                shift.find().into_iter().for_each(|first| shift.run(first, |_| is_done()))
            });
            // As in `seat_was_returned`.
            fence(SeqCst);
            if has_workers() {
                return self.end_nap();
            }
        }
    }
}
