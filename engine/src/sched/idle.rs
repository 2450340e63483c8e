//! Which workers are looking for work and which are asleep.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::sync::{AcqRel, AtomicU64, Relaxed, Semaphore, SeqCst, fence};

const WATCHER: u64 = 1;
const SLEEPER: u64 = 1 << 16;
/// A sleeper has set a timer, and takes the place of a watcher until then.
const COVERED: u64 = 1 << 32;
/// There are no workers: whoever makes an operation available runs it.
const CALLERS_RUN: u64 = 1 << 33;

#[derive(Clone, Copy)]
pub(crate) struct State(u64);

impl State {
    pub(crate) fn watchers(self) -> u64 {
        self.0 % SLEEPER
    }

    fn sleepers(self) -> u64 {
        self.0 % COVERED / SLEEPER
    }

    pub(crate) fn is_covered(self) -> bool {
        self.0 & COVERED != 0
    }

    #[inline]
    pub(crate) fn callers_run(self) -> bool {
        self.0 & CALLERS_RUN != 0
    }

    /// Whether a push may have more to do than append.
    #[inline(always)]
    pub(crate) fn wants_attention(self) -> bool {
        self.0 & (COVERED | (SLEEPER - 1)) == 0 && self.0 != 0
    }

    /// Whether new work would go unnoticed unless a sleeper is woken.
    #[inline]
    pub(crate) fn is_unwatched(self) -> bool {
        self.0 & (COVERED | (SLEEPER - 1)) == 0 && self.sleepers() > 0
    }
}

/// How a watcher goes to sleep.
#[derive(Clone, Copy)]
pub(crate) enum Sleep {
    /// It has seen no work; the next to make some wakes a sleeper.
    UntilWoken,
    /// It leaves the work that it sees to others, and nobody need wake it for these nanoseconds.
    Nap(u64),
}

/// The word publishes no data: queues do. It is ordered against them by fences, or for the engine's
/// ring by the order's lock.
pub(crate) struct Idle {
    state: CachePadded<AtomicU64>,
    /// Changes to cut the watchers' pause short.
    signal: CachePadded<AtomicU64>,
    beds: Semaphore,
}

impl Idle {
    pub(crate) fn new() -> Self {
        Self {
            state: CachePadded::new(AtomicU64::new(CALLERS_RUN)),
            signal: CachePadded::default(),
            beds: Semaphore::default(),
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        State(self.state.load(Relaxed))
    }

    #[inline]
    pub(crate) fn signal(&self) -> u64 {
        self.signal.load(Relaxed)
    }

    pub(crate) fn set_callers_run(&self, callers_run: bool) {
        match callers_run {
            true => self.state.fetch_or(CALLERS_RUN, AcqRel),
            false => self.state.fetch_and(!CALLERS_RUN, AcqRel),
        };
    }

    /// Asks for `wanted` threads, after work was put anywhere but in the engine's ring. Unless it
    /// is `pressing`, a nap may run its course.
    pub(crate) fn announce(&self, wanted: usize, pressing: bool) -> State {
        // Pairs with the fence of a watcher that stops watching: it sees the work, or we see it go.
        fence(SeqCst);
        let state = self.state();
        if state.watchers() > 0 && !cfg!(loom) {
            self.signal.store(self.signal().wrapping_add(1), Relaxed);
        }
        if pressing || !state.is_covered() {
            self.wake((wanted as u64).saturating_sub(state.watchers()));
        }
        state
    }

    /// Turns up to `most` sleepers into watchers.
    #[inline(never)]
    pub(crate) fn wake(&self, most: u64) {
        let count = |word| State(word).sleepers().min(most);
        let woken = self.state.fetch_update(AcqRel, Relaxed, |word| {
            (count(word) > 0).then(|| (word & !COVERED) - count(word) * (SLEEPER - WATCHER))
        });
        if let Ok(before) = woken {
            self.beds.post(count(before) as usize);
        }
    }

    /// Makes new work wake a sleeper again.
    pub(crate) fn uncover(&self) -> State {
        State(self.state.fetch_and(!COVERED, AcqRel) & !COVERED)
    }

    pub(crate) fn start_watching(&self) {
        self.state.fetch_add(WATCHER, AcqRel);
    }

    /// If the result is unwatched, the caller must look for work once more on the sleepers' behalf.
    #[must_use]
    pub(crate) fn stop_watching(&self) -> State {
        State(self.state.fetch_sub(WATCHER, AcqRel) - WATCHER)
    }

    /// Sleeps, unless `stay_awake` finds a reason not to once this thread counts as asleep. The
    /// caller is a watcher before and after. Returns whether its nap ran out.
    #[cold]
    pub(crate) fn sleep(&self, how: Sleep, stay_awake: impl FnOnce() -> bool) -> bool {
        let cover = if matches!(how, Sleep::Nap(_)) { COVERED } else { 0 };
        let asleep = |word: u64| Some((word & !COVERED | cover) + SLEEPER - WATCHER);
        let (Ok(before) | Err(before)) = self.state.fetch_update(AcqRel, Relaxed, asleep);
        let timer = match how {
            Sleep::Nap(nanos) if !State(before).is_covered() => Some(Duration::from_nanos(nanos)),
            _ => None,
        };
        fence(SeqCst);
        let stays_awake = stay_awake();
        let woken = !stays_awake && self.beds.wait(timer);
        if !woken {
            let awake = |word| (State(word).sleepers() > 0).then(|| word - (SLEEPER - WATCHER));
            // With no sleeper left, a waker has counted us awake already, and posts a permit.
            if self.state.fetch_update(AcqRel, Relaxed, awake).is_err() {
                self.beds.wait(None);
            }
        }
        if timer.is_some() {
            self.uncover();
        }
        !stays_awake && !woken
    }
}
