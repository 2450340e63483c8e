//! Memory for operation records: blocks that one pusher fills and any thread gives back.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ptr::NonNull;

use super::platform::prefetch_for_write;
use crate::sync::{AcqRel, AtomicUsize, Relaxed, SpinLock};
use crate::tuning::{BLOCK, BLOCK_BUDGET};

/// Records are aligned to this, and their sizes are multiples of it.
pub(crate) const ALIGN: usize = 8;
/// Larger records would waste too much at the end of a block.
const LARGEST_RECORD: usize = BLOCK / 4;
const LINE: usize = 64;
/// Far enough ahead to hide taking a line back from the worker that last read it.
const PREFETCH_DISTANCE: usize = 16 * LINE;
/// More than a block has records, so that `live` stays positive while it is being filled.
const FILLING: usize = BLOCK;

/// The start of a block, which is aligned to its size.
#[repr(align(128))]
struct BlockHeader {
    /// Records not yet given back. Reaching zero orders their last reads before the block's reuse.
    live: AtomicUsize,
}

const BLOCK_LAYOUT: Layout = match Layout::from_size_align(BLOCK, BLOCK) {
    Ok(layout) => layout,
    Err(_) => panic!("the block size is a power of two"),
};

fn allocate(layout: Layout) -> NonNull<u8> {
    // SAFETY: no caller's layout is empty.
    NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout))
}

#[derive(Clone, Copy, PartialEq)]
struct Block(NonNull<BlockHeader>);

// SAFETY: a block is plain memory behind an atomic count.
unsafe impl Send for Block {}

/// Owns every block of one runtime.
#[derive(Default)]
pub(crate) struct Arena(SpinLock<Blocks>);

#[derive(Default)]
struct Blocks {
    all: Vec<Block>,
    free: Vec<Block>,
}

impl Arena {
    fn take_block(&self) -> Option<Block> {
        let mut blocks = self.0.lock();
        if blocks.free.is_empty() && blocks.all.len() < BLOCK_BUDGET {
            let block = Block(allocate(BLOCK_LAYOUT).cast());
            // SAFETY: the allocation is fresh, and large and aligned enough.
            unsafe { block.0.write(BlockHeader { live: AtomicUsize::new(0) }) };
            blocks.all.push(block);
            return Some(block);
        }
        blocks.free.pop()
    }

    fn subtract(&self, block: Block, records: usize) {
        // SAFETY: blocks are freed only with the arena.
        if unsafe { block.0.as_ref() }.live.fetch_sub(records, AcqRel) == records {
            self.0.lock().free.push(block);
        }
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        for block in &self.all {
            // SAFETY: allocated with this layout; the runtime has no operations left.
            unsafe { dealloc(block.0.as_ptr().cast(), BLOCK_LAYOUT) };
        }
    }
}

/// Where a record's memory came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Block,
    Heap,
}

/// The block that an order is filling.
pub(crate) struct Bump {
    block: Option<Block>,
    used: usize,
    records: usize,
}

impl Default for Bump {
    fn default() -> Self {
        Self { block: None, used: BLOCK, records: 0 }
    }
}

impl Bump {
    #[inline]
    pub(crate) fn allocate(&mut self, arena: &Arena, size: usize) -> (NonNull<u8>, Source) {
        match self.block {
            Some(block) if self.used + size <= BLOCK => {
                // SAFETY: the record lies within the block.
                let record = unsafe { block.0.cast::<u8>().add(self.used) };
                // Not past the block: another thread may be reading the next.
                let prefetch = |offset: usize| {
                    let ahead = (self.used + PREFETCH_DISTANCE + offset).min(BLOCK - LINE);
                    prefetch_for_write(block.0.as_ptr().wrapping_byte_add(ahead));
                };
                prefetch(0);
                prefetch(LINE);
                if size > 2 * LINE {
                    (2 * LINE..size).step_by(LINE).for_each(prefetch);
                }
                self.used += size;
                self.records += 1;
                (record, Source::Block)
            }
            _ => self.allocate_elsewhere(arena, size),
        }
    }

    #[cold]
    fn allocate_elsewhere(&mut self, arena: &Arena, size: usize) -> (NonNull<u8>, Source) {
        if size <= LARGEST_RECORD {
            self.close(arena);
            if let Some(block) = arena.take_block() {
                // SAFETY: the block is ours alone; the arena's lock ordered its earlier uses.
                unsafe { block.0.as_ref() }.live.store(FILLING, Relaxed);
                *self = Self { block: Some(block), used: size_of::<BlockHeader>(), records: 0 };
                for offset in (self.used..self.used + PREFETCH_DISTANCE).step_by(LINE) {
                    prefetch_for_write(block.0.as_ptr().wrapping_byte_add(offset));
                }
                return self.allocate(arena, size);
            }
        }
        // A heap record is preceded by its size.
        let start = allocate(heap_layout(size));
        // SAFETY: the allocation has room for both.
        unsafe {
            start.cast::<usize>().write(size);
            (start.add(ALIGN), Source::Heap)
        }
    }

    /// Lets the block be reused once its records are back.
    pub(crate) fn close(&mut self, arena: &Arena) {
        if let Self { block: Some(block), records, .. } = std::mem::take(self) {
            arena.subtract(block, FILLING - records);
        }
    }
}

fn heap_layout(size: usize) -> Layout {
    Layout::from_size_align(ALIGN + size, ALIGN).expect("a record is smaller than its access set")
}

/// Records that one thread has finished with, given back a block at a time.
#[derive(Default)]
pub(crate) struct Returns {
    block: Option<Block>,
    records: usize,
}

impl Returns {
    /// # Safety
    /// `record` came from `source` of this arena, and nothing uses it any more.
    #[inline]
    pub(crate) unsafe fn add(&mut self, arena: &Arena, record: NonNull<u8>, source: Source) {
        if source == Source::Heap {
            // SAFETY: undoes `allocate_elsewhere`.
            return unsafe {
                let start = record.sub(ALIGN);
                dealloc(start.as_ptr(), heap_layout(start.cast::<usize>().read()));
            };
        }
        // SAFETY: rounding down to the block's alignment stays within the block.
        let block = Block(unsafe { record.sub(record.addr().get() % BLOCK) }.cast());
        if self.block != Some(block) {
            self.flush(arena);
            self.block = Some(block);
        }
        self.records += 1;
    }

    #[inline]
    pub(crate) fn flush(&mut self, arena: &Arena) {
        if let Self { block: Some(block), records } = std::mem::take(self) {
            arena.subtract(block, records);
        }
    }
}
