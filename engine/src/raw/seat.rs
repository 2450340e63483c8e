//! The right to run bodies. An engine has one seat per thread of its budget, and workers and
//! helping threads alike must hold one.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use crossbeam_utils::CachePadded;

use super::op::{Header, Op, OpRef};
use super::ring::Ring;
use crate::sched::pace::SeatPace;
use crate::sync::{AcqRel, Acquire, AtomicBool, AtomicPtr, Mutex, Relaxed, Release};
use crate::tuning::SEAT_RING;

pub(crate) struct Seat {
    pub(crate) index: usize,
    /// Claimed and released operations. It can be stolen from, occupied or not.
    pub(crate) ring: Ring,
    /// What other threads poll.
    pub(crate) public: CachePadded<Public>,
    /// The operation whose body is running. An inspector swaps in `INSPECTED` while it reads it.
    running: CachePadded<AtomicPtr<Header>>,
    inspection: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct Public {
    /// A lock: it hands the producer's side of the ring from one holder to the next.
    occupied: AtomicBool,
    pub(crate) pace: SeatPace,
}

const INSPECTED: *mut Header = std::ptr::dangling_mut();

impl Seat {
    pub(crate) fn new(index: usize) -> Self {
        Self {
            index,
            ring: Ring::new(SEAT_RING),
            public: CachePadded::default(),
            running: CachePadded::new(AtomicPtr::new(null_mut())),
            inspection: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn is_occupied(&self) -> bool {
        self.public.occupied.load(Relaxed)
    }

    /// A hint.
    pub(crate) fn is_running(&self) -> bool {
        !self.running.load(Relaxed).is_null()
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Seated<'_>> {
        // Looking first only spares the cache line, and a model need not explore it.
        let free = (cfg!(loom) || !self.is_occupied())
            && self.public.occupied.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        free.then(|| Seated { seat: self, one_thread: PhantomData })
    }

    /// Looks at the running operation, which cannot end meanwhile. `look` must run no user code.
    pub(crate) fn inspect<R>(&self, look: impl FnOnce(OpRef<'_>) -> R) -> Option<R> {
        let _inspection = self.inspection.lock();
        let header = NonNull::new(self.running.load(Relaxed))?;
        self.running.compare_exchange(header.as_ptr(), INSPECTED, Acquire, Relaxed).ok()?;
        // SAFETY: `Seated::show` waits for our lock before it lets the operation end.
        let result = look(unsafe { OpRef::from_raw(header) });
        _ = self.running.compare_exchange(INSPECTED, header.as_ptr(), Release, Relaxed);
        Some(result)
    }
}

/// A seat that this thread holds, until the value is dropped.
pub(crate) struct Seated<'a> {
    pub(crate) seat: &'a Seat,
    one_thread: PhantomData<*const ()>,
}

impl Seated<'_> {
    /// Hands the operation back if the seat's ring is full.
    #[inline]
    pub(crate) fn push(&self, op: Op) -> Result<(), Op> {
        // SAFETY: we hold the seat (rule 7).
        unsafe { self.seat.ring.push(op) }
    }

    /// Moves up to `most` operations from another ring here; returns the first, and their number.
    #[inline]
    pub(crate) fn refill(&self, known_tail: &KnownTail<'_>, most: usize) -> Option<(Op, usize)> {
        // SAFETY: we hold the seat (rule 7), and a `KnownTail` was read from its ring.
        unsafe { known_tail.ring.pop_batch(known_tail.tail, most, &self.seat.ring) }
    }

    /// Shows `op` to inspectors during `run`, which must not unwind.
    #[inline(always)]
    pub(super) fn show<R>(&self, op: OpRef<'_>, run: impl FnOnce() -> R) -> R {
        self.seat.running.store(op.0.as_ptr(), Release);
        let result = run();
        if self.seat.running.swap(null_mut(), AcqRel) == INSPECTED {
            drop(self.seat.inspection.lock());
        }
        result
    }
}

impl Drop for Seated<'_> {
    #[inline]
    fn drop(&mut self) {
        self.seat.public.occupied.store(false, Release);
    }
}

/// A consumer's copy of a ring's tail, which spares reading the producer's cache line.
pub(crate) struct KnownTail<'a> {
    ring: &'a Ring,
    tail: u64,
}

impl<'a> KnownTail<'a> {
    #[inline]
    pub(crate) fn new(ring: &'a Ring) -> Self {
        Self { ring, tail: 0 }
    }

    /// How many operations wait; it looks at the real tail only if fewer than `wanted` are known.
    #[inline]
    pub(crate) fn available(&mut self, wanted: usize) -> usize {
        let head = self.ring.head();
        if self.tail < head + wanted as u64 {
            self.tail = self.ring.tail();
        }
        self.tail.saturating_sub(head) as usize
    }
}
