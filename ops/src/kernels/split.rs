//! Cutting an output into chunks for the engine's workers.
//!
//! Work is counted in elements of a simple vector loop. Chunks depend on the number of threads, so
//! what a kernel writes must not depend on where they are cut.

use parking_lot::Mutex;
use smallvec::SmallVec;
use varflow::parallel;

use super::cuts::parts_for;

/// The work done in a cycle, on data in the second-level cache.
const WORK_PER_CYCLE: usize = 4;
/// Far too little work to split, which spares tiny operators from asking.
const SMALL: usize = 4096;
/// Elementwise loops are cut at multiples of this, so that threads share no cache line.
const LINE: usize = 64;

/// How many of `rows` each chunk should have, or `None` if the loop is better left whole.
#[inline]
pub fn rows_per_chunk(rows: usize, work_per_row: usize) -> Option<usize> {
    let parts = parts_for(rows.saturating_mul(work_per_row) / WORK_PER_CYCLE).min(rows);
    (parts > 1).then(|| rows.div_ceil(parts))
}

/// Calls `body` on each chunk and its index. A thread tends to get the same chunks in every loop,
/// and so to find them in its cache.
pub fn for_chunks<C: Send>(chunks: impl Iterator<Item = C>, body: &(dyn Fn(usize, C) + Sync)) {
    let chunks: SmallVec<[_; 32]> = chunks.map(|chunk| Mutex::new(Some(chunk))).collect();
    parallel::for_ranges(chunks.len(), |range| {
        for index in range {
            let chunk = chunks[index].lock().take();
            body(index, chunk.expect("the ranges are disjoint"));
        }
    });
}

/// Calls `body` on chunks of whole rows of `output`, each with the index of its first row. The last
/// row may be short.
#[inline]
pub fn for_rows<T: Send>(
    output: &mut [T],
    width: usize,
    work_per_row: usize,
    body: impl Fn(usize, &mut [T]) + Sync,
) {
    if output.is_empty() {
        return;
    }
    match rows_per_chunk(output.len().div_ceil(width), work_per_row) {
        Some(rows) => {
            for_chunks(output.chunks_mut(rows * width), &|index, chunk| body(index * rows, chunk));
        }
        None => body(0, output),
    }
}

/// Calls `body` on chunks of `output`, each with the index of its first element.
#[inline(always)]
pub fn for_elements<T: Send>(output: &mut [T], work: usize, body: impl Fn(usize, &mut [T]) + Sync) {
    if output.len().saturating_mul(work) < SMALL {
        return body(0, output);
    }
    for_rows(output, LINE, LINE * work, |line, chunk| body(line * LINE, chunk));
}

/// [`for_elements`] over several outputs in step. All but the first may be empty.
pub fn for_elements_of<const N: usize>(
    outputs: [&mut [f32]; N],
    work: usize,
    body: impl Fn(usize, [&mut [f32]; N]) + Sync,
) {
    let len = outputs[0].len();
    let Some(lines) = rows_per_chunk(len.div_ceil(LINE), LINE * work) else {
        return body(0, outputs);
    };
    for_chunks_of(outputs, lines * LINE, &body);
}

/// Calls `body` on chunks of `len` elements from all `outputs` in step, each with the index of its
/// first element. All but the first output may be empty.
pub fn for_chunks_of<T: Send, const N: usize>(
    outputs: [&mut [T]; N],
    len: usize,
    body: &(dyn Fn(usize, [&mut [T]; N]) + Sync),
) {
    let count = outputs[0].len().div_ceil(len);
    let mut chunks = outputs.map(|output| output.chunks_mut(len));
    let together =
        (0..count).map(|_| chunks.each_mut().map(|next| next.next().unwrap_or_default()));
    for_chunks(together, &|index, chunks| body(index * len, chunks));
}
