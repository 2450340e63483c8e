//! Finds out whether short operations run faster with one thread fewer.
//!
//! Their cost alone does not say: it is inflated while threads contend for their variables, and a
//! narrow graph gains nothing from a second thread at costs where a wide one does. So now and then
//! one thread measures the rate of all, steps aside, and measures the rate of the others. Like
//! [`pace`](super::pace), this affects no result and publishes nothing.

use std::ops::Range;

use crate::sync::{AtomicU64, Relaxed};
use crate::tuning::{PROBE, TINY_OPERATION};

/// How long the joint rate is measured.
const SAMPLE: u64 = 3 * PROBE;
/// Time between contests, and so for how long a result stands. It grows while results agree.
const INTERVAL: Range<u64> = 200_000..6_400_000;

#[derive(Default)]
pub(crate) struct Contest {
    /// When the next step is due. Moving it on claims that step.
    due: AtomicU64,
    /// When sampling began, or zero; and how many operations had run by then.
    sample: [AtomicU64; 2],
    interval: AtomicU64,
    /// The cost below which operations count as tiny until `due`, if fewer threads won.
    break_even: AtomicU64,
}

impl Contest {
    #[inline]
    pub(crate) fn is_due(&self, time: u64) -> bool {
        time >= self.due.load(Relaxed)
    }

    /// The cost below which operations count as tiny.
    #[inline]
    pub(crate) fn threshold(&self, time: u64) -> u64 {
        let stands = !self.is_due(time) && self.sample[0].load(Relaxed) == 0;
        if stands { self.break_even.load(Relaxed).max(TINY_OPERATION) } else { TINY_OPERATION }
    }

    /// Ends the last result early, since a core has come free.
    #[inline]
    pub(crate) fn reopen(&self) {
        if self.break_even.load(Relaxed) != 0 {
            self.break_even.store(0, Relaxed);
            self.interval.store(0, Relaxed);
            self.due.store(0, Relaxed);
        }
    }

    /// Begins or ends a sample, given how many operations have `run` so far. Returns the joint
    /// operations per nanosecond to the thread that must now step aside and [`conclude`](Self::conclude).
    pub(crate) fn step(&self, time: u64, run: u64) -> Option<f64> {
        self.due
            .fetch_update(Relaxed, Relaxed, |due| (time >= due).then_some(time + SAMPLE))
            .ok()?;
        let (since, run_then) =
            (self.sample[0].swap(time, Relaxed), self.sample[1].swap(run, Relaxed));
        // A longer sample has a pause in it.
        let elapsed = Some(time.saturating_sub(since)).filter(|&elapsed| elapsed < 2 * SAMPLE)?;
        Some(run.saturating_sub(run_then) as f64 / elapsed as f64)
    }

    /// `break_even` is given if fewer threads won.
    pub(crate) fn conclude(&self, time: u64, break_even: Option<u64>) {
        let agrees =
            (self.break_even.swap(break_even.unwrap_or(0), Relaxed) != 0) == break_even.is_some();
        let interval = if agrees { 2 * self.interval.load(Relaxed) } else { 0 };
        let interval = interval.clamp(INTERVAL.start, INTERVAL.end);
        self.interval.store(interval, Relaxed);
        self.sample[0].store(0, Relaxed);
        self.due.store(time + interval, Relaxed);
    }
}
