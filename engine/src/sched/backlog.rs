//! Locked queues that can grow, for the operations that no ring takes.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};

use crate::raw::op::Op;
use crate::sync::{AtomicBool, Relaxed, SpinLock};

/// An operation that sorts by `key`.
pub(crate) struct Keyed<K> {
    pub(crate) key: K,
    pub(crate) op: Op,
}

impl<K: Ord> Ord for Keyed<K> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

impl<K: Ord> PartialOrd for Keyed<K> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord> PartialEq for Keyed<K> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<K: Ord> Eq for Keyed<K> {}

/// The order in which a [`Backlog`] gives operations back.
pub(crate) trait Discipline: Default {
    fn push(&mut self, op: Op);
    fn pop(&mut self) -> Option<Op>;
    fn is_empty(&self) -> bool;
}

pub(crate) type OldestFirst = VecDeque<Op>;

impl Discipline for OldestFirst {
    fn push(&mut self, op: Op) {
        self.push_back(op);
    }

    fn pop(&mut self) -> Option<Op> {
        self.pop_front()
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

pub(crate) type ByPriority = BinaryHeap<Keyed<(i32, Reverse<u64>)>>;

impl Discipline for ByPriority {
    fn push(&mut self, op: Op) {
        self.push(Keyed { key: (op.get().priority(), Reverse(op.get().position())), op });
    }

    fn pop(&mut self) -> Option<Op> {
        self.pop().map(|keyed| keyed.op)
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Backlog<D> {
    /// A hint that spares the lock, which publishes the operations. The fences in
    /// [`Idle`](super::idle::Idle) keep a sleeper from missing it.
    occupied: AtomicBool,
    ops: SpinLock<D>,
}

impl<D: Discipline> Backlog<D> {
    #[inline]
    pub(crate) fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    pub(crate) fn push(&self, op: Op) {
        let mut ops = self.ops.lock();
        if ops.is_empty() {
            self.occupied.store(true, Relaxed);
        }
        ops.push(op);
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Op> {
        if self.is_occupied() { self.pop_locked() } else { None }
    }

    #[inline(never)]
    fn pop_locked(&self) -> Option<Op> {
        let mut ops = self.ops.lock();
        let op = ops.pop()?;
        if ops.is_empty() {
            self.occupied.store(false, Relaxed);
        }
        Some(op)
    }
}
