//! Threads that are not workers, running bodies while they wait.

use std::time::Duration;

use super::executor::Executor;
use super::search::{Shift, Task};
use super::watch::{Seen, Watch};
use crate::gauge::Gauge;
use crate::raw::context::Context;
use crate::raw::lane::PlacedWait;
use crate::raw::op::{Op, OpRef};
use crate::raw::seat::Seated;
use crate::runtime::Runtime;
use crate::sync::{SeqCst, fence, spin_until};
use crate::tuning::{LONG_NAP, NAP, POLL};

impl Runtime {
    /// Runs any operations while that helps, until `gauge` reaches `goal`; those that `beyond`
    /// picks out are left to others. Returns whether the goal was reached.
    fn help(&self, gauge: &Gauge, goal: u64, beyond: impl Fn(OpRef<'_>) -> bool) -> bool {
        let reached = || gauge.level() >= goal;
        let mut watch = None;
        while !reached() {
            // Spares a push followed by a wait all the looking.
            let alone = watch.is_none() && !self.is_busy();
            let seen = match alone.then(|| self.take_seat()).flatten() {
                Some(seat) => Seen::Work(seat),
                None => watch.get_or_insert_with(|| Watch::new(self)).look(true, None, reached),
            };
            match seen {
                Seen::Work(seat) => {
                    let declined = std::cell::Cell::new(false);
                    self.borrow_seat(seat, |shift| {
                        let stop = |op: OpRef<'_>| {
                            declined.set(reached() || beyond(op));
                            declined.get()
                        };
                        shift.find().into_iter().for_each(|first| shift.run(first, stop));
                    });
                    if declined.get() || reached() {
                        return reached();
                    }
                    watch = Some(Watch::new(self));
                }
                Seen::Flowing => _ = spin_until(POLL, reached),
                Seen::Crowded | Seen::Quiet | Seen::Interrupted => return reached(),
            }
        }
        true
    }

    /// Helps, and then sleeps, until `gauge` reaches `goal`.
    pub(crate) fn help_until(&self, gauge: &Gauge, goal: u64, beyond: impl Fn(OpRef<'_>) -> bool) {
        if !self.help(gauge, goal, beyond) {
            self.hurry();
            gauge.wait(goal, None);
        }
    }

    /// Returns once at least `least` operations have ended.
    pub(crate) fn wait_for_room(&self, least: u64) {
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
        if let Some(index) = writer.filter(|&index| may_help && self.ring.head() == index)
            && let Some(seat) = self.take_seat()
        {
            self.borrow_seat(seat, |shift| {
                self.ring.pop_at(index).map(|op| shift.attempt(op, &|_| false))
            });
        }
        Executor::unseated(self, |executor| executor.dispatch(op));
    }

    #[inline(always)]
    fn borrow_seat<R>(&self, seat: Seated<'_>, work: impl FnOnce(&mut Shift<'_, '_>) -> R) {
        Shift::with(self, seat, work);
        // Pairs with the fence of whoever found every seat taken: it sees this one free, or we see
        // its work or its nap.
        fence(SeqCst);
        let state = self.idle.state();
        if state.callers_run() {
            self.drain(None);
        } else if state.is_covered() && (!self.tiny.get() || self.has_work()) {
            self.end_nap();
        }
    }

    /// With no workers: runs `first` and all else that can run, unless another thread is doing so.
    pub(crate) fn drain(&self, mut first: Option<Op>) {
        let inside_drain =
            Context::of(self, |context| context.is_some_and(|context| context.seat.is_some()));
        while first.is_some() || !inside_drain && self.idle.state().callers_run() && self.has_work()
        {
            let seat = if inside_drain { None } else { self.take_seat() };
            match (seat, first.take()) {
                (Some(seat), first) => Shift::with(self, seat, |shift| {
                    let first = first.map(Task::Op).or_else(|| shift.find());
                    let has_workers =
                        |_: OpRef<'_>| !self.naive && !self.idle.state().callers_run();
                    first.into_iter().for_each(|first| shift.run(first, has_workers));
                }),
                (None, Some(op)) => {
                    return self.submit_all([op]);
                }
                (None, None) => return,
            }
            // As in `borrow_seat`.
            fence(SeqCst);
            if !self.idle.state().callers_run() {
                return self.end_nap();
            }
        }
    }
}
