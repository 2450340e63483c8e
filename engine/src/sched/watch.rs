//! A thread without a seat, deciding whether to take one.

use crate::raw::seat::Seated;
use crate::runtime::Runtime;
use crate::sync::{give_way, now, spin_until};
use crate::tuning::{BUSY_POLLS, IDLE_POLLS, POLL, ROUND, STUCK_POLLS};

/// Sightings of progress that make a stream, rather than a waiter finishing the last few.
const STREAM: u32 = 3;

#[must_use]
pub(crate) enum Seen<'a> {
    /// There is work, and this seat to do it in.
    Work(Seated<'a>),
    /// Another thread is running tiny operations, and is faster alone.
    Flowing,
    /// There is work, and no free seat.
    Crowded,
    Quiet,
    Interrupted,
}

pub(crate) struct Watch<'a> {
    runtime: &'a Runtime,
    progress: u64,
    looked_at: u64,
    sightings: u32,
}

impl<'a> Watch<'a> {
    #[inline]
    pub(crate) fn new(runtime: &'a Runtime) -> Self {
        Self { runtime, progress: runtime.progress(), looked_at: 0, sightings: 0 }
    }

    /// Polls until something is worth acting on. Unless `eager`, it leaves a fresh operation in the
    /// ring for one poll: its pusher may be about to add more, or to wait and run it. A `worker`
    /// prefers the seat of its own number, which keeps its share of split loops the same.
    pub(crate) fn look(
        &mut self,
        mut eager: bool,
        worker: Option<usize>,
        interrupt: impl Fn() -> bool,
    ) -> Seen<'a> {
        let runtime = self.runtime;
        let (mut polls, mut oldest, mut tail) = (0, None, 0);
        loop {
            let signal = runtime.idle.signal();
            if interrupt() {
                return Seen::Interrupted;
            }
            let others_busy = runtime.is_busy();
            let leave_alone = runtime.tiny.get() && !runtime.has_pressing_work();
            if self.sees_progress() {
                if leave_alone && self.sightings >= STREAM {
                    return Seen::Flowing;
                }
                // One watcher stays up while pushes go on, so that they need wake nobody.
                let tail_before = std::mem::replace(&mut tail, runtime.ring.tail());
                let is_needed = || worker.is_some() && runtime.idle.state().watchers() == 1;
                if leave_alone || tail != tail_before && is_needed() {
                    polls = 0;
                }
            }
            let was_oldest = oldest;
            oldest = runtime.ring.oldest();
            let ripe =
                oldest.is_some() && (eager || others_busy || oldest == was_oldest || cfg!(loom));
            let elsewhere = !ripe && runtime.has_work_outside_ring();
            if (ripe || elsewhere) && !(leave_alone && others_busy && polls < STUCK_POLLS) {
                let own = worker.and_then(|index| runtime.seats[index].take());
                return own.or_else(|| runtime.take_seat()).map_or(Seen::Crowded, Seen::Work);
            }
            polls += 1;
            let patience = if others_busy { BUSY_POLLS } else { IDLE_POLLS };
            if polls >= patience && oldest.is_none() && !elsewhere {
                return Seen::Quiet;
            }
            if polls > 2 {
                give_way();
            }
            eager = spin_until(POLL, || {
                !leave_alone && runtime.idle.signal() != signal
                    || runtime.has_pressing_work()
                    || interrupt()
            });
        }
    }

    fn sees_progress(&mut self) -> bool {
        let runtime = self.runtime;
        let (before, then) = (self.progress, self.looked_at);
        (self.progress, self.looked_at) = (runtime.progress(), now());
        let rounds = self.progress - before;
        // Only a thread that pushes, waits and runs tiny operations ends rounds this quickly.
        if then != 0
            && rounds > 1
            && (self.looked_at - then) * (runtime.occupied_seats().max(1) as u64)
                < rounds * ROUND / 5
        {
            runtime.tiny.set(true);
        }
        self.sightings += u32::from(rounds > 0);
        rounds > 0
    }
}
