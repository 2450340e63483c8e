//! Blocks of memory that know which work uses them, and the caches that they return to.

use std::collections::{HashMap, VecDeque};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::driver::{Allocation, Context, Space};
use super::timeline::Timeline;
use super::{Error, Result};
use crate::sched::device::marks::{Mark, Marks};

/// Blocks that may be busy with copies at once in one size class of pinned memory, and the bytes of
/// it that are cached. Past either, the next request waits: uploads must not pile up without bound.
const PINNED_BLOCKS: usize = 64;
const PINNED_BYTES: usize = 256 << 20;

pub(super) type Use = Mark<Arc<Timeline>>;

/// One allocation of the driver, so that memory checkers see true bounds.
///
/// Its marks are its own, and go with it from owner to owner. A variable's marks cannot serve: a
/// body may move a buffer out of its variable, or drop it.
pub(super) struct Block {
    pub(super) id: u64,
    pub(super) marks: Mutex<Marks<Arc<Timeline>>>,
    pub(super) allocation: Allocation,
    home: Weak<Pool>,
    /// The last script that was given it, and so will ask for it again.
    pub(super) script: Mutex<Weak<()>>,
}

impl Block {
    /// Blocks until the host may read the memory, or if `exclusive` write it. For a variable's
    /// value the engine has waited already.
    pub(super) fn wait_for_host(&self, exclusive: bool) {
        let marks = self.marks.lock();
        let unretired = marks.conflicts(exclusive).filter(|mark| !is_over(mark));
        let unretired: SmallVec<[Use; 2]> = unretired.cloned().collect();
        drop(marks);
        unretired.iter().for_each(|mark| mark.device.wait_for(mark.point));
    }

    pub(super) fn is_from(&self, pool: &Arc<Pool>) -> bool {
        self.home.as_ptr() == Arc::as_ptr(pool)
    }

    /// Whether a script other than this one counts on finding the block free.
    pub(super) fn is_spoken_for(&self, script: &Weak<()>) -> bool {
        let other = self.script.lock();
        other.strong_count() > 0 && !other.ptr_eq(script)
    }

    fn all_uses(&self, condition: impl Fn(&Use) -> bool) -> bool {
        self.marks.lock().conflicts(true).all(|mark| is_over(mark) || condition(mark))
    }
}

pub(super) fn is_over(mark: &Use) -> bool {
    mark.device.has_retired(mark.point)
}

impl Drop for Block {
    fn drop(&mut self) {
        self.wait_for_host(true);
    }
}

/// A buffer's block, if it has one. Dropping it never waits while the engine is there.
#[derive(Default)]
pub(super) struct Lease(Option<Box<Block>>);

impl Deref for Lease {
    type Target = Option<Box<Block>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(block) = self.0.take() else { return };
        if let Some(pool) = block.home.upgrade() {
            let mut free = pool.free.lock();
            free.bytes += block.allocation.bytes;
            free.by_size.entry(block.allocation.bytes).or_default().push_back(block);
        }
    }
}

/// A cache of free blocks, by size class.
pub(super) struct Pool {
    context: Arc<Context>,
    space: Space,
    free: Mutex<Free>,
    /// Bytes that the driver has given and not got back. Only a count.
    reserved: AtomicUsize,
}

#[derive(Default)]
struct Free {
    /// In the order in which they were freed.
    by_size: HashMap<usize, VecDeque<Box<Block>>>,
    bytes: usize,
}

impl Pool {
    pub(super) fn new(context: &Arc<Context>, space: Space) -> Arc<Self> {
        let (context, reserved) = (context.clone(), AtomicUsize::new(0));
        Arc::new(Self { context, space, free: Mutex::default(), reserved })
    }

    /// The size of the block for `len` elements: at most a quarter more, and for large ones at most
    /// one of the driver's 2 MiB pages more.
    pub(super) fn size_for<T>(&self, len: usize) -> Result<usize> {
        let bytes = len.saturating_mul(size_of::<T>());
        let step = |bytes: usize| ((1 << bytes.ilog2()) / 4).clamp(256, 2 << 20);
        let size = if bytes == 0 { Some(0) } else { bytes.checked_next_multiple_of(step(bytes)) };
        let size = size.filter(|size| isize::try_from(*size).is_ok());
        size.ok_or(Error::OutOfMemory { device: self.context.ordinal, bytes })
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.free.lock().bytes
    }

    fn take(
        &self,
        size: usize,
        choose: impl FnOnce(&VecDeque<Box<Block>>) -> Option<usize>,
    ) -> Option<Lease> {
        let mut free = self.free.lock();
        let blocks = free.by_size.get_mut(&size)?;
        let block = blocks.remove(choose(blocks)?)?;
        free.bytes -= size;
        Some(Lease(Some(block)))
    }

    /// That very block, if it is free.
    pub(super) fn take_again(&self, size: usize, id: u64) -> Option<Lease> {
        self.take(size, |blocks| blocks.iter().rposition(|block| block.id == id))
    }

    /// An `eligible` block whose every use is over or `harmless`; or else, if at least `plenty` are
    /// free, the one that has been so longest. Its next user waits for what is left.
    pub(super) fn take_cached(
        &self,
        (size, plenty): (usize, usize),
        eligible: impl Fn(&Block) -> bool,
        harmless: impl Fn(&Use) -> bool,
    ) -> Option<Lease> {
        /// The newest are likely to be on the same stream, and the oldest to have retired.
        const NEWEST: usize = 8;
        self.take(size, |blocks| {
            let candidates = || (0..blocks.len()).filter(|&index| eligible(&blocks[index]));
            let oldest = candidates().next();
            let mut likely = candidates().rev().take(NEWEST).chain(oldest);
            let ready = likely.find(|&index| blocks[index].all_uses(&harmless));
            ready.or(oldest.filter(|_| blocks.len() >= plenty))
        })
    }

    pub(super) fn allocate(self: &Arc<Self>, size: usize) -> Result<Lease> {
        // Only a source of distinct numbers.
        static BLOCKS: AtomicU64 = AtomicU64::new(0);
        let allocation = Allocation::new(&self.context, self.space, size)?;
        self.reserved.fetch_add(size, Relaxed);
        let (id, home) = (BLOCKS.fetch_add(1, Relaxed), Arc::downgrade(self));
        let (marks, script) = Default::default();
        Ok(Lease(Some(Box::new(Block { id, marks, allocation, home, script }))))
    }

    /// Gives the free blocks back to the driver, once their work has finished.
    pub(super) fn empty(&self) {
        let free = std::mem::take(&mut *self.free.lock());
        self.reserved.fetch_sub(free.bytes, Relaxed);
    }

    /// Pinned memory for `len` elements.
    pub(super) fn pinned<T>(self: &Arc<Self>, len: usize) -> Result<Lease> {
        let size = self.size_for::<T>(len)?;
        if size == 0 {
            return Ok(Lease::default());
        }
        let full = self.cached_bytes() > PINNED_BYTES;
        let plenty = if full { 1 } else { PINNED_BLOCKS };
        if let Some(lease) = self.take_cached((size, plenty), |_| true, |_| false) {
            return Ok(lease);
        }
        if full {
            self.empty();
        }
        self.allocate(size).or_else(|_| {
            self.empty();
            self.allocate(size)
        })
    }
}
