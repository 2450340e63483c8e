//! Measures how long operations take, to size batches and to decide whether more threads help.
//! Nothing here affects results, so none of its atomics publishes anything.

use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Relaxed, now};
use crate::tuning::{BATCH, CONTENDED_OPERATION, ROUND, ROUND_OVERHEAD, TINY_OPERATION};

/// Whether operations have lately been so short that one thread runs them fastest.
#[derive(Default)]
pub(crate) struct Tiny(AtomicBool);

impl Tiny {
    #[inline]
    pub(crate) fn get(&self) -> bool {
        !cfg!(loom) && self.0.load(Relaxed)
    }

    /// Returns whether that changed it.
    pub(crate) fn set(&self, tiny: bool) -> bool {
        let changes = !cfg!(loom) && self.get() != tiny;
        if changes {
            self.0.store(tiny, Relaxed);
        }
        changes
    }
}

/// What one holder of a seat leaves for the next, and for watchers.
#[derive(Default)]
pub(crate) struct SeatPace {
    /// Rounds finished: a sign of progress.
    rounds: AtomicU64,
    /// When the current round began, or zero.
    since: AtomicU64,
    quota: AtomicUsize,
    window: AtomicUsize,
    slow_rounds: AtomicUsize,
}

impl SeatPace {
    #[inline]
    pub(crate) fn rounds(&self) -> u64 {
        if cfg!(loom) { 0 } else { self.rounds.load(Relaxed) }
    }

    #[inline]
    fn count_round(&self) {
        self.rounds.store(self.rounds() + 1, Relaxed);
    }

    /// For a seat's holder, after running without a [`Pacer`] or when finished with one.
    #[inline]
    pub(crate) fn count_untimed_round(&self) {
        if !cfg!(loom) {
            self.count_round();
            self.since.store(0, Relaxed);
        }
    }

    /// When the running body's round began. An untimed round counts from the first such question.
    pub(crate) fn since(&self) -> u64 {
        let time = now();
        self.since.compare_exchange(0, time, Relaxed, Relaxed).err().unwrap_or(time)
    }
}

/// A seat holder's stopwatch. It reads the clock once per *round*, a few microseconds' work.
pub(crate) struct Pacer<'a> {
    seat: &'a SeatPace,
    /// Zero while the round is not timed.
    started: u64,
    attempts: usize,
    blocked: bool,
    /// Operations that fill a round.
    quota: usize,
    /// Operations that can be claimed together without running into another thread's.
    window: usize,
    rounds_to_probe: u32,
    probe_interval: u32,
    looks_contended: bool,
}

impl<'a> Pacer<'a> {
    /// Two slow rounds in a row are a change of pace; one may be an interrupt.
    const SLOW_ROUNDS: usize = 2;
    /// Fewer operations than this are timed too roughly to count as tiny.
    const SAMPLE: usize = 8;
    const PROBE_INTERVALS: std::ops::Range<u32> = 4..1024;

    #[inline]
    pub(crate) fn new(seat: &'a SeatPace) -> Self {
        let recall =
            |value: &AtomicUsize| if cfg!(loom) { BATCH } else { value.load(Relaxed).max(1) };
        Self {
            seat,
            started: 0,
            attempts: 0,
            blocked: false,
            quota: recall(&seat.quota),
            window: recall(&seat.window),
            rounds_to_probe: Self::PROBE_INTERVALS.start,
            probe_interval: Self::PROBE_INTERVALS.start,
            looks_contended: false,
        }
    }

    /// How many operations to claim at once.
    #[inline]
    pub(crate) fn batch(&self) -> usize {
        self.quota.min(self.window)
    }

    pub(crate) fn start_round(&mut self) {
        if !cfg!(loom) {
            self.begin_at(now());
        }
    }

    fn begin_at(&mut self, time: u64) {
        (self.started, self.attempts, self.blocked) = (time, 0, false);
        self.seat.since.store(time, Relaxed);
    }

    /// Counts an operation, run or parked. Returns whether the round is full.
    #[inline]
    pub(crate) fn count(&mut self) -> bool {
        self.attempts += 1;
        !cfg!(loom) && (self.attempts >= self.quota || self.started == 0)
    }

    /// An operation had to wait for another thread's.
    pub(crate) fn note_blocked(&mut self) {
        if !self.blocked {
            self.window = self.batch().div_ceil(2);
        }
        self.blocked = true;
    }

    /// Starts the next round. Returns a new verdict on whether operations are tiny, if any.
    pub(crate) fn end_round(&mut self) -> Option<bool> {
        let time = now();
        let verdict = (self.started != 0 && self.attempts > 0).then(|| self.judge(time)).flatten();
        self.seat.count_round();
        self.begin_at(time);
        verdict
    }

    fn judge(&mut self, time: u64) -> Option<bool> {
        let cost = (time - self.started).saturating_sub(ROUND_OVERHEAD) / self.attempts as u64;
        self.quota = ((ROUND / cost.max(1)) as usize).clamp(1, BATCH.min(4 * self.quota));
        if !self.blocked {
            self.window = BATCH.min(self.window + 1 + self.window / 8);
        }
        self.looks_contended = cost < CONTENDED_OPERATION;
        self.rounds_to_probe = self.rounds_to_probe.saturating_sub(1);
        let slow_rounds =
            if cost < TINY_OPERATION { 0 } else { self.seat.slow_rounds.load(Relaxed) + 1 };
        self.seat.slow_rounds.store(slow_rounds, Relaxed);
        match slow_rounds {
            0 if self.attempts >= Self::SAMPLE && !self.blocked => Some(true),
            Self::SLOW_ROUNDS.. if !self.blocked || !self.looks_contended => Some(false),
            _ => None,
        }
    }

    /// Whether it is time to step aside and see. Each time, the next comes later.
    #[inline]
    pub(crate) fn take_probe(&mut self) -> bool {
        let due = self.looks_contended && self.rounds_to_probe == 0;
        if due {
            self.probe_interval = Self::PROBE_INTERVALS.end.min(2 * self.probe_interval);
            // Uneven, so that two threads do not keep stepping aside together.
            self.rounds_to_probe = self.probe_interval + self.started as u32 % self.probe_interval;
        }
        due
    }

    /// Leaves what was learnt to the seat's next holder. Returns a last verdict, if any.
    #[inline]
    pub(crate) fn finish(&mut self) -> Option<bool> {
        if cfg!(loom) {
            return None;
        }
        let verdict = (self.started != 0 && self.attempts > 0).then(|| self.judge(now())).flatten();
        self.seat.count_untimed_round();
        self.seat.quota.store(self.quota, Relaxed);
        self.seat.window.store(self.window, Relaxed);
        verdict
    }
}
