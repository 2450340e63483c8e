//! A bounded queue of operations with one producer and any number of consumers.

use std::ptr::{NonNull, null_mut};

use crossbeam_utils::CachePadded;

use super::op::{Header, Op};
use super::platform::{prefetch, prefetch_for_write};
use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicU64, Relaxed, Release};

/// Consumers read slots first and claim them afterwards, by moving `head`. A reading that the
/// producer has overwritten is thrown away, since the claim then fails.
pub(crate) struct Ring {
    /// Moving it tells the producer that the slots before it have been read.
    head: CachePadded<AtomicU64>,
    producer: CachePadded<Producer>,
    slots: Box<[AtomicPtr<Header>]>,
}

struct Producer {
    /// Moving it publishes the slots before it, and their records.
    tail: AtomicU64,
    /// Where the ring was full when the producer last read `head`. Only the producer uses it.
    full_at: AtomicU64,
}

impl Ring {
    pub(crate) fn new(capacity: usize) -> Self {
        assert!(capacity.is_power_of_two());
        let producer =
            Producer { tail: AtomicU64::new(0), full_at: AtomicU64::new(capacity as u64) };
        Self {
            head: CachePadded::new(AtomicU64::new(0)),
            producer: CachePadded::new(producer),
            slots: (0..capacity).map(|_| AtomicPtr::new(null_mut())).collect(),
        }
    }

    #[inline]
    fn slot(&self, index: u64) -> &AtomicPtr<Header> {
        // SAFETY: the length is a power of two, so the mask keeps the index below it.
        unsafe { self.slots.get_unchecked(index as usize & (self.slots.len() - 1)) }
    }

    /// The index of the oldest operation, if there is one.
    #[inline]
    pub(crate) fn oldest(&self) -> Option<u64> {
        let head = self.head();
        (head < self.tail()).then_some(head)
    }

    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.head.load(Acquire)
    }

    #[inline]
    pub(crate) fn tail(&self) -> u64 {
        self.producer.tail.load(Acquire)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        let head = self.head();
        self.tail().saturating_sub(head) as usize
    }

    /// Whether the slots before `end` are free.
    #[inline]
    fn has_room_until(&self, end: u64) -> bool {
        end <= self.producer.full_at.load(Relaxed) || {
            let full_at = self.head() + self.slots.len() as u64;
            self.producer.full_at.store(full_at, Relaxed);
            end <= full_at
        }
    }

    /// Hands the operation back if the ring is full.
    ///
    /// # Safety
    /// The caller is the producer (rule 7).
    #[inline]
    pub(super) unsafe fn push(&self, op: Op) -> Result<(), Op> {
        let tail = self.producer.tail.load(Relaxed);
        if !self.has_room_until(tail + 1) {
            return Err(op);
        }
        if tail.is_multiple_of(8) {
            prefetch_for_write(self.slot(tail + 32));
        }
        self.slot(tail).store(op.0.as_ptr(), Relaxed);
        self.producer.tail.store(tail + 1, Release);
        Ok(())
    }

    /// Takes ownership of the `count` operations from `head` on, and returns the first.
    #[inline]
    fn claim(&self, head: u64, count: u64) -> Option<Op> {
        let first = self.slot(head).load(Relaxed);
        self.head.compare_exchange(head, head + count, AcqRel, Relaxed).ok()?;
        NonNull::new(first).map(Op)
    }

    /// Takes the operation at `index`, if it is the oldest.
    pub(crate) fn pop_at(&self, index: u64) -> Option<Op> {
        (index < self.tail()).then(|| self.claim(index, 1))?
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Op> {
        loop {
            if let Some(op) = self.claim(self.oldest()?, 1) {
                return Some(op);
            }
        }
    }

    /// Takes up to `most` operations before `tail`, a past value of [`tail`](Self::tail). Returns
    /// the first with their number, and leaves the rest in `into`, where they can be stolen.
    ///
    /// # Safety
    /// The caller is the producer of `into` (rule 7), and has read `tail` from this ring.
    #[inline(always)]
    pub(super) unsafe fn pop_batch(
        &self,
        tail: u64,
        most: usize,
        into: &Ring,
    ) -> Option<(Op, usize)> {
        let start = into.producer.tail.load(Relaxed);
        let most = if into.has_room_until(start + most as u64 - 1) { most as u64 } else { 1 };
        loop {
            let head = self.head();
            let count = tail.checked_sub(head).filter(|&count| count > 0)?.min(most);
            for offset in 1..count {
                let header = self.slot(head + offset).load(Relaxed);
                prefetch(header);
                prefetch(header.wrapping_byte_add(64));
                into.slot(start + offset - 1).store(header, Relaxed);
            }
            if let Some(first) = self.claim(head, count) {
                if count > 1 {
                    into.producer.tail.store(start + count - 1, Release);
                }
                return Some((first, count as usize));
            }
        }
    }
}
