//! Counts the ends of the operations in the engine's own order.

use std::collections::VecDeque;

use crate::gauge::Gauge;
use crate::sync::SpinLock;

/// Totals cannot tell *which* operations have ended, so `wait_all` closes an epoch: every
/// operation carries the number of the epoch that it was pushed in, and ends are counted by epoch.
#[derive(Default)]
pub(crate) struct Ledger {
    /// How many operations have ended.
    pub(crate) ended: Gauge,
    /// Every operation before this position has ended. Moves only to the end of a closed epoch.
    pub(crate) settled: Gauge,
    epochs: SpinLock<Epochs>,
}

#[derive(Default)]
struct Epochs {
    /// The number of the first epoch in `closed`, or of the open one.
    oldest: u32,
    closed: VecDeque<Closed>,
    open_start: u64,
    open_ended: u64,
}

struct Closed {
    end: u64,
    pending: u64,
}

impl Epochs {
    fn settle(&mut self) -> Option<u64> {
        let mut settled = None;
        while let Some(epoch) = self.closed.pop_front_if(|epoch| epoch.pending == 0) {
            self.oldest = self.oldest.wrapping_add(1);
            settled = Some(epoch.end);
        }
        settled
    }
}

impl Ledger {
    pub(crate) fn publish(&self, epoch: u32, ends: u64) {
        self.ended.add(ends);
        let mut epochs = self.epochs.lock();
        let index = epoch.wrapping_sub(epochs.oldest) as usize;
        match epochs.closed.get_mut(index) {
            Some(closed) => closed.pending -= ends,
            None => epochs.open_ended += ends,
        }
        let settled = epochs.settle();
        drop(epochs);
        settled.into_iter().for_each(|position| self.settled.raise(position));
    }

    /// Closes `epoch` at `position`, under the order's lock. The caller raises `settled` to the
    /// result once that lock is released, since raising wakes.
    #[must_use]
    pub(crate) fn close(&self, epoch: &mut u32, position: u64) -> Option<u64> {
        let mut epochs = self.epochs.lock();
        if position > epochs.open_start {
            let pending = position - epochs.open_start - epochs.open_ended;
            epochs.closed.push_back(Closed { end: position, pending });
            (epochs.open_start, epochs.open_ended) = (position, 0);
            *epoch = epoch.wrapping_add(1);
        }
        epochs.settle()
    }
}
