//! Failures that wait to be returned.

use std::collections::BTreeMap;

use crate::error::Place;
use crate::sync::{AtomicBool, Mutex, Relaxed};
use crate::tuning::LISTED_FAILURES;
use crate::{Error, Result};

/// The earliest failures in push order, and a count of the rest.
///
/// Errors hold user values, so they are dropped only after the lock is released.
#[derive(Default)]
pub(crate) struct FailureList {
    /// Spares a wait the lock. Set before the failed operation ends, and its end publishes it.
    occupied: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with how often waits had returned it when it was added.
    listed: BTreeMap<Place, (Error, u64)>,
    omitted: u64,
    /// How often `omitted` has been handed out.
    generation: u64,
}

/// What was taken from a [`FailureList`].
#[derive(Default)]
pub(crate) struct Taken {
    listed: Vec<(Error, u64)>,
    omitted: u64,
}

impl FailureList {
    /// Adds an operation's failure, once however often it is passed on. Failures past the limit
    /// are counted only if `count_omitted`, which one list per engine may ask for.
    pub(crate) fn add(&self, error: &Error, count_omitted: bool) {
        let Some(origin) = error.origin() else { return };
        let mut state = self.state.lock();
        self.occupied.store(true, Relaxed);
        let entry = (error.clone(), error.times_returned());
        let replaced = state.listed.insert(origin.place.clone(), entry);
        let evicted = (state.listed.len() > LISTED_FAILURES).then(|| state.listed.pop_last());
        if let Some(Some((_, (evicted, _)))) = &evicted
            && let Some(origin) = evicted.origin()
            && count_omitted
        {
            state.omitted += 1;
            origin.omitted_in.store(state.generation + 1, Relaxed);
        }
        drop(state);
        drop((replaced, evicted));
    }

    /// Forgets a failure that a wait has returned.
    pub(crate) fn remove(&self, error: &Error) {
        let Some(origin) = error.origin() else { return };
        let mut state = self.state.lock();
        let removed = state.listed.remove(&origin.place);
        if origin.omitted_in.swap(0, Relaxed) == state.generation + 1 {
            state.omitted -= 1;
        }
        drop(state);
        drop(removed);
    }

    /// Takes the failures of the engine's first `count` operations.
    #[inline]
    pub(crate) fn take_before(&self, count: u64) -> Taken {
        if self.occupied.load(Relaxed) { self.take_occupied(count) } else { Taken::default() }
    }

    pub(crate) fn take_all(&self) -> Taken {
        self.take_before(u64::MAX)
    }

    #[cold]
    fn take_occupied(&self, count: u64) -> Taken {
        let mut state = self.state.lock();
        let later = state.listed.split_off(&([count].into_iter().collect(), 0));
        self.occupied.store(!later.is_empty(), Relaxed);
        state.generation += 1;
        let listed = std::mem::replace(&mut state.listed, later).into_values().collect();
        Taken { listed, omitted: std::mem::take(&mut state.omitted) }
    }
}

impl Taken {
    /// Leaves out what a wait on a variable has returned since it was added.
    pub(crate) fn unseen(mut self) -> Self {
        self.listed.retain(|(error, returned)| error.times_returned() == *returned);
        self
    }

    /// Removes these failures from `list` too, since they are about to be returned.
    pub(crate) fn remove_from(self, list: &FailureList) -> Self {
        self.listed.iter().for_each(|(error, _)| list.remove(error));
        self
    }

    pub(crate) fn earliest(self) -> Option<Error> {
        self.listed.into_iter().next().map(|(error, _)| error)
    }

    #[inline]
    pub(crate) fn into_result(self) -> Result<()> {
        if self.listed.is_empty() && self.omitted == 0 {
            return Ok(());
        }
        Error::combine(self.listed.into_iter().map(|(error, _)| error).collect(), self.omitted)
    }
}
