//! A rising number that threads and tasks wait on. Every wait in the engine is one of these.

use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;
use smallvec::SmallVec;

use crate::error::contain;
use crate::sync::{AcqRel, Acquire, Arc, AtomicU64, Mutex, Relaxed, Semaphore};
use crate::sync::{give_way, spin_until};
use crate::tuning::{IDLE_POLLS, POLL};

/// Set while someone may be asleep. It shares a word with the level, so either the thread that
/// raises the level sees it, or the thread that sets it sees the new level.
const WATCHED: u64 = 1;

#[derive(Default)]
pub(crate) struct Gauge {
    /// Twice the level, plus `WATCHED`. Raising publishes everything that the level stands for.
    word: AtomicU64,
    watchers: Mutex<Slab<Watcher>>,
}

struct Watcher {
    goal: u64,
    waker: Option<Waker>,
}

/// A place among a gauge's watchers; give it back with [`Gauge::unwatch`].
#[derive(Default)]
pub(crate) struct WatchKey(Option<usize>);

impl Gauge {
    #[inline]
    pub(crate) fn level(&self) -> u64 {
        self.word.load(Acquire) >> 1
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.notify(self.word.fetch_add(amount << 1, AcqRel));
    }

    /// Raises the level to at least `level`.
    #[inline]
    pub(crate) fn raise(&self, level: u64) {
        let raised = |word: u64| Some(word.max(level << 1 | word & WATCHED));
        let (Ok(before) | Err(before)) = self.word.fetch_update(AcqRel, Relaxed, raised);
        self.notify(before);
    }

    #[inline]
    fn notify(&self, before: u64) {
        if before & WATCHED != 0 {
            self.wake_satisfied();
        }
    }

    #[cold]
    fn wake_satisfied(&self) {
        let mut watchers = self.watchers.lock();
        let level = self.level();
        let satisfied = watchers.iter_mut().filter(|(_, watcher)| watcher.goal <= level);
        let wakers: SmallVec<[Waker; 2]> = satisfied.flat_map(|(_, w)| w.waker.take()).collect();
        if watchers.iter().all(|(_, watcher)| watcher.waker.is_none()) {
            self.word.fetch_and(!WATCHED, AcqRel);
        }
        drop(watchers);
        wakers.into_iter().for_each(|waker| contain(|| waker.wake()));
    }

    /// Whether the level has reached `goal`. If not, `waker` is woken when it has.
    pub(crate) fn watch(&self, goal: u64, key: &mut WatchKey, waker: &Waker) -> bool {
        let waker = waker.clone();
        let mut watchers = self.watchers.lock();
        let key = *key.0.get_or_insert_with(|| watchers.insert(Watcher { goal, waker: None }));
        let previous = watchers[key].waker.replace(waker);
        let level = self.word.fetch_or(WATCHED, AcqRel) >> 1;
        drop(watchers);
        drop(previous);
        level >= goal
    }

    pub(crate) fn unwatch(&self, key: &mut WatchKey) {
        let watcher = key.0.take().map(|key| self.watchers.lock().remove(key));
        drop(watcher);
    }

    /// Spins briefly and then sleeps until the level reaches `goal`; false after `timeout`.
    pub(crate) fn wait(&self, goal: u64, timeout: Option<Duration>) -> bool {
        let reached = || self.level() >= goal;
        let spin = |_| {
            spin_until(POLL, reached) || {
                give_way();
                false
            }
        };
        reached() || (0..IDLE_POLLS).any(spin) || self.sleep(goal, timeout)
    }

    /// Like [`wait`](Self::wait), for a caller that has already spun.
    #[cold]
    pub(crate) fn sleep(&self, goal: u64, timeout: Option<Duration>) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let semaphore = Arc::new(Semaphore::default());
        let (waker, mut key) = (Waker::from(semaphore.clone()), WatchKey::default());
        let reached = loop {
            if self.watch(goal, &mut key, &waker) {
                break true;
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                break false;
            }
            semaphore.wait(left);
        };
        self.unwatch(&mut key);
        reached
    }
}
