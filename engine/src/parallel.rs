//! Loops that a body splits over its engine's workers.
//!
//! Idle workers join in, within the engine's thread budget; the calling body runs nothing else
//! meanwhile. Outside a body, and on the naive engine, the loops run serially. A panic in any part
//! stops the loop and continues in the caller.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use crate::current::with_op;
use crate::error::contain;
use crate::raw::context::Context;
use crate::sync::{AtomicBool, AtomicU64, Mutex, Relaxed};

pub use crate::raw::parts::for_parts;

/// How many threads a loop started here can use.
pub fn threads() -> usize {
    with_op(|current| current.map_or(1, |(runtime, _)| runtime.seats.len()))
}

/// Whether some thread of the budget has no body to run just now. If none has, a short loop is
/// better left whole: it would be over before help came.
pub fn has_spare_thread() -> bool {
    with_op(|current| {
        current.is_some_and(|(runtime, _)| runtime.seats.iter().any(|seat| !seat.is_running()))
    })
}

/// Calls `body` once for each item. Threads take items one at a time, so each should be worth a
/// few microseconds.
///
/// ```
/// let engine = varflow::ThreadedEngine::new()?;
/// let x = engine.var(vec![1.0_f32; 1 << 20]);
/// engine.push(x.write(), |x| {
///     varflow::parallel::for_each(x.chunks_mut(1 << 14), |chunk| {
///         chunk.iter_mut().for_each(|value| *value *= 2.0);
///     });
/// });
/// assert_eq!(x.with(|x| x[77])?, 2.0);
/// # Ok::<(), varflow::Error>(())
/// ```
pub fn for_each<I>(items: I, body: impl Fn(I::Item) + Sync)
where
    I: IntoIterator<IntoIter: Send>,
{
    let items = items.into_iter();
    let parts = items.size_hint().1.unwrap_or(usize::MAX);
    let items = Mutex::new(items.fuse());
    split(parts, &|_| {
        let item = items.lock().next();
        item.map(&body).is_some()
    });
}

/// Calls `body` on disjoint ranges that cover `0..len`.
///
/// Each thread starts on its own share, the same in every loop, so successive loops over the same
/// data find it in that core's cache. Where the ranges are cut depends on timing: use [`for_each`]
/// on fixed parts for a floating-point sum that must not vary.
pub fn for_ranges(len: usize, body: impl Fn(Range<usize>) + Sync) {
    let threads = threads().min(len);
    if threads <= 1 {
        return if len > 0 {
            body(0..len)
        };
    }
    let pieces = len.min(threads * Share::PIECES);
    let index = |piece: usize| (piece as u128 * len as u128 / pieces as u128) as usize;
    let share = |thread| Share::new(thread * pieces / threads..(thread + 1) * pieces / threads);
    let shares: SmallVec<[Share; 4]> = (0..threads).map(share).collect();
    split(threads, &|seat| {
        let own = seat % threads;
        let mut others = shares[own + 1..].iter().chain(&shares[..own]);
        let taken =
            shares[own].take(End::Front).or_else(|| others.find_map(|share| share.take(End::Back)));
        taken.map(|pieces| body(index(pieces.start)..index(pieces.end))).is_some()
    });
}

/// The pieces left of one thread's share. It hands out indices only; `split` publishes the rest.
struct Share(CachePadded<AtomicU64>);

enum End {
    Front,
    Back,
}

impl Share {
    /// Enough for the threads to finish together.
    const PIECES: usize = 64;

    fn new(pieces: Range<usize>) -> Self {
        Self(AtomicU64::new(Self::pack(pieces)).into())
    }

    fn pack(pieces: Range<usize>) -> u64 {
        (pieces.start as u64) << 32 | pieces.end as u64
    }

    /// Takes a third of what is left, so that ranges shrink as the loop goes on.
    fn take(&self, end: End) -> Option<Range<usize>> {
        let cut = |word: u64| {
            let left = (word >> 32) as usize..word as u32 as usize;
            let count = left.len().div_ceil(3);
            (count > 0).then(|| match end {
                End::Front => (left.start..left.start + count, left.start + count..left.end),
                End::Back => (left.end - count..left.end, left.start..left.end - count),
            })
        };
        let before = self
            .0
            .fetch_update(Relaxed, Relaxed, |word| cut(word).map(|(_, rest)| Self::pack(rest)));
        cut(before.ok()?).map(|(taken, _)| taken)
    }
}

/// Calls `step` with the thread's seat number on up to `parts` threads, until it returns false.
fn split(parts: usize, step: &(dyn Fn(usize) -> bool + Sync)) {
    let stopped = AtomicBool::new(false);
    let steps = || {
        let seat = Context::with(|context| {
            context.and_then(|context| context.seat).map_or(0, |seat| seat.seat.index)
        });
        while step(seat) {
            if stopped.load(Relaxed) {
                break;
            }
        }
    };
    with_op(|current| {
        let helpers = parts.min(threads()).saturating_sub(1);
        let Some((runtime, op)) = current.filter(|_| helpers > 0) else { return steps() };
        let panic = Mutex::new(None);
        let work = || {
            if !stopped.load(Relaxed)
                && let Err(payload) = catch_unwind(AssertUnwindSafe(steps))
            {
                stopped.store(true, Relaxed);
                let earlier = panic.lock().replace(payload);
                contain(|| drop(earlier));
            }
        };
        runtime.board.share(op, &work, || _ = runtime.idle.announce(helpers, true));
        let payload = panic.lock().take();
        if let Some(payload) = payload {
            resume_unwind(payload);
        }
    });
}
