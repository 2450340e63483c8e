//! Measures how long operations take, to size batches and to decide whether more threads help.
//! Nothing here affects results, so none of its atomics publishes anything.

use super::contest::Contest;
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Relaxed, now};
use crate::tuning::{
    BATCH, CONTESTED_OPERATION, ROUND, ROUND_OVERHEAD, SHORT_OPERATION, SPIN_BEFORE_PARKING,
    WALKED_STEP,
};

/// How short operations have lately been.
#[derive(Default)]
pub(crate) struct Tiny {
    /// So short that one thread runs them fastest.
    tiny: AtomicBool,
    /// Short enough that they may be tiny, but for contention and queueing.
    short: AtomicBool,
    pub(crate) contest: Contest,
}

impl Tiny {
    #[inline]
    pub(crate) fn get(&self) -> bool {
        !cfg!(loom) && self.tiny.load(Relaxed)
    }

    /// Returns whether that changed it.
    pub(crate) fn set(&self, tiny: bool) -> bool {
        Self::change(&self.tiny, tiny)
    }

    pub(crate) fn are_short(&self) -> bool {
        cfg!(loom) || self.short.load(Relaxed)
    }

    /// Every thread reads this line, so it is written only on a change.
    fn change(flag: &AtomicBool, value: bool) -> bool {
        let changes = !cfg!(loom) && flag.load(Relaxed) != value;
        if changes {
            flag.store(value, Relaxed);
        }
        changes
    }
}

/// Whether a recording's steps are tiny enough to walk.
#[derive(Default)]
pub(crate) struct WalkPace {
    /// Each step needs the one before, so walking loses nothing at any pace.
    is_chain: bool,
    replays: AtomicU64,
    /// Walking is not tried before this replay. The first shows how long the steps take.
    retry_at: AtomicU64,
    walking: AtomicBool,
    /// How much longer than tiny steps the recent ones have taken.
    debt: AtomicU64,
}

impl WalkPace {
    /// Two long pauses in a row are the steps' own; one may be an interrupt.
    const LONG_PAUSE: u64 = 60_000;
    const MOST_DEBT: u64 = 100_000;

    pub(crate) fn new(is_chain: bool) -> Self {
        Self { is_chain, ..Self::default() }
    }

    pub(crate) fn should_walk(&self, operations_are_short: bool) -> bool {
        let replay = self.replays.fetch_add(1, Relaxed);
        if (operations_are_short || self.is_chain) && replay > self.retry_at.load(Relaxed) {
            self.walking.store(true, Relaxed);
        }
        self.walking.load(Relaxed)
    }

    /// Whether these steps were quick, or `None` if the walk should end.
    pub(crate) fn judge(&self, steps: usize, nanos: u64) -> Option<bool> {
        let allowed = steps as u64 * WALKED_STEP;
        let debt = (self.debt.load(Relaxed) + nanos.min(Self::LONG_PAUSE)).saturating_sub(allowed);
        self.debt.store(debt.min(Self::MOST_DEBT), Relaxed);
        if debt > Self::MOST_DEBT && !self.is_chain {
            self.debt.store(0, Relaxed);
            self.walking.store(false, Relaxed);
            self.retry_at.store(2 * self.replays.load(Relaxed) + 8, Relaxed);
        }
        self.walking.load(Relaxed).then_some(nanos < allowed + ROUND)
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
    /// Operations run in timed rounds.
    run: AtomicU64,
    /// The last timed round's time per operation run.
    cost: AtomicU64,
}

impl SeatPace {
    #[inline]
    pub(crate) fn rounds(&self) -> u64 {
        if cfg!(loom) { 0 } else { self.rounds.load(Relaxed) }
    }

    pub(crate) fn operations_run(&self) -> u64 {
        self.run.load(Relaxed)
    }

    pub(crate) fn cost(&self) -> u64 {
        self.cost.load(Relaxed)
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
    tiny: &'a Tiny,
    seat: &'a SeatPace,
    /// Zero while the round is not timed.
    started: u64,
    attempts: usize,
    parked: usize,
    blocked: bool,
    /// Operations that fill a round.
    quota: usize,
    /// Operations that can be claimed together without running into another thread's.
    window: usize,
    contest_is_due: bool,
}

impl<'a> Pacer<'a> {
    /// Two slow rounds in a row are a change of pace; one may be an interrupt.
    const SLOW_ROUNDS: usize = 2;
    /// Fewer operations than this are timed too roughly to count as tiny.
    const SAMPLE: usize = 8;

    #[inline]
    pub(crate) fn new(tiny: &'a Tiny, seat: &'a SeatPace) -> Self {
        let recall =
            |value: &AtomicUsize| if cfg!(loom) { BATCH } else { value.load(Relaxed).max(1) };
        Self {
            tiny,
            seat,
            started: 0,
            attempts: 0,
            parked: 0,
            blocked: false,
            quota: recall(&seat.quota),
            window: recall(&seat.window),
            contest_is_due: false,
        }
    }

    /// How many operations to claim at once.
    #[inline]
    pub(crate) fn batch(&self) -> usize {
        self.quota.min(self.window)
    }

    /// How long to spin for a need before parking. Waiting out a whole operation would keep two
    /// threads taking turns on one chain, while other work lies further ahead.
    pub(crate) fn patience(&self) -> u64 {
        SPIN_BEFORE_PARKING.min(ROUND / 3 / self.quota as u64)
    }

    pub(crate) fn start_round(&mut self) {
        if !cfg!(loom) {
            self.begin_at(now());
        }
    }

    fn begin_at(&mut self, time: u64) {
        (self.started, self.attempts, self.parked, self.blocked) = (time, 0, 0, false);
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

    pub(crate) fn note_parked(&mut self) {
        self.parked += 1;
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
        let (elapsed, run) =
            (time - self.started, self.attempts.saturating_sub(self.parked) as u64);
        self.seat.run.store(self.seat.operations_run() + run, Relaxed);
        self.seat.cost.store(elapsed / run.max(1), Relaxed);
        let cost = elapsed.saturating_sub(ROUND_OVERHEAD) / self.attempts as u64;
        self.quota = ((ROUND / cost.max(1)) as usize).clamp(1, BATCH.min(4 * self.quota));
        if !self.blocked {
            self.window = BATCH.min(self.window + 1 + self.window / 8);
        }
        self.contest_is_due = cost < CONTESTED_OPERATION && self.tiny.contest.is_due(time);

        let is_slow = cost >= self.tiny.contest.threshold(time);
        let slow_rounds = if is_slow { self.seat.slow_rounds.load(Relaxed) + 1 } else { 0 };
        self.seat.slow_rounds.store(slow_rounds, Relaxed);
        let (sampled, changed_pace) =
            (self.attempts >= Self::SAMPLE, slow_rounds >= Self::SLOW_ROUNDS);
        let is_short = cost < SHORT_OPERATION;
        if is_short && sampled || !is_short && changed_pace {
            Tiny::change(&self.tiny.short, is_short);
        }
        if changed_pace && !(self.blocked && is_short) {
            return Some(false);
        }
        (sampled && !is_slow && !self.blocked).then_some(true)
    }

    #[inline]
    pub(crate) fn take_contest(&mut self) -> bool {
        std::mem::take(&mut self.contest_is_due)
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
