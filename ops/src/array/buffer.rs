//! Aligned storage, and the pool that dropped storage returns to.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::ArrayError;

/// A cache line, and an AVX-512 vector.
const ALIGNMENT: usize = 64;
/// The most that the pool keeps: enough for the temporaries of a large training step.
const POOL_BYTES: usize = 256 << 20;
/// Sizes are rounded up to one of this many steps between powers of two.
const STEPS: usize = 4;

static POOL: Pool = Pool::new(POOL_BYTES);

/// Initialised bytes that start on a cache line. Their first values are arbitrary.
#[derive(Default)]
pub(super) struct Buffer {
    /// Over-allocated rather than aligned by the allocator, so that large blocks come as untouched
    /// zero pages.
    words: Box<[u64]>,
    first_aligned: usize,
}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self, ArrayError> {
        if bytes == 0 {
            return Ok(Self::default());
        }
        let words = POOL.take(bytes).ok_or(ArrayError::OutOfMemory { bytes })?;
        let first_aligned = words.as_ptr().addr().wrapping_neg() % ALIGNMENT / size_of::<u64>();
        Ok(Self { words, first_aligned })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words[self.first_aligned..])
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words[self.first_aligned..])
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if !self.words.is_empty() {
            POOL.give(mem::take(&mut self.words));
        }
    }
}

/// Free blocks by size class. Each has `ALIGNMENT` bytes more than its class, to align within.
struct Pool {
    classes: [Mutex<Vec<Box<[u64]>>>; STEPS * usize::BITS as usize],
    /// Only a count: the locks publish the blocks.
    held: AtomicUsize,
    limit: usize,
}

impl Pool {
    const fn new(limit: usize) -> Self {
        Self { classes: [const { Mutex::new(Vec::new()) }; _], held: AtomicUsize::new(0), limit }
    }

    /// The index and the size of the smallest class that holds `bytes`.
    fn class(bytes: usize) -> (usize, usize) {
        let bytes = bytes.max(ALIGNMENT);
        let step = (1 << bytes.ilog2()) / STEPS;
        (
            bytes.ilog2() as usize * STEPS + bytes.div_ceil(step) - STEPS,
            bytes.next_multiple_of(step),
        )
    }

    fn take(&self, bytes: usize) -> Option<Box<[u64]>> {
        let (class, size) = Self::class(bytes);
        if let Some(block) = self.classes[class].lock().pop() {
            self.held.fetch_sub(size_of_val(&*block), Relaxed);
            return Some(block);
        }
        let allocate = || bytemuck::try_zeroed_slice_box((size + ALIGNMENT) / size_of::<u64>());
        allocate().ok().or_else(|| {
            self.clear();
            allocate().ok()
        })
    }

    fn give(&self, block: Box<[u64]>) {
        let size = size_of_val(&*block);
        if size > self.limit {
            return;
        }
        // Starting afresh, rather than refusing the block, evicts sizes that are no longer in use.
        if self.held.fetch_add(size, Relaxed) + size > self.limit {
            self.clear();
        }
        self.classes[Self::class(size - ALIGNMENT).0].lock().push(block);
    }

    #[cold]
    fn clear(&self) {
        for class in &self.classes {
            let blocks = mem::take(&mut *class.lock());
            self.held.fetch_sub(blocks.iter().map(|block| size_of_val(&**block)).sum(), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_and_large_enough() {
        for bytes in (1..2000).step_by(7) {
            let buffer = Buffer::new(bytes).unwrap();
            assert_eq!(buffer.bytes().as_ptr().addr() % ALIGNMENT, 0);
            assert!(buffer.bytes().len() >= bytes);
        }
    }

    #[test]
    fn a_block_returns_to_the_class_it_came_from() {
        let pool = Pool::new(1 << 20);
        for bytes in [1, 64, 65, 127, 128, 1000, 1023, 1025] {
            let block = pool.take(bytes).unwrap();
            let address = block.as_ptr();
            pool.give(block);
            let again = pool.take(bytes).unwrap();
            assert_eq!(again.as_ptr(), address);
        }
    }

    #[test]
    fn the_pool_is_bounded() {
        let pool = Pool::new(10_000);
        let blocks: Vec<_> = (1..50).map(|n| pool.take(n * 300).unwrap()).collect();
        for block in blocks {
            pool.give(block);
            assert!(pool.held.load(Relaxed) <= 10_000);
        }
    }
}
