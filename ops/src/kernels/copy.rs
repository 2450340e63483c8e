//! Moving elements without looking at them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::block::Block;
use super::matmul::{Matrix, copy_part};
use super::split::{for_elements, for_rows};
use super::walk::{Tile, Walk};
use crate::array::Array;

/// Copying this many bytes is one unit of work.
pub const BYTES_PER_WORK: usize = 8;

/// Copies `source` to `target`, which has the same length.
#[inline]
pub fn copy(target: &mut [u8], source: &[u8]) {
    const PAGE: usize = 4096;
    for_rows(target, PAGE, PAGE / BYTES_PER_WORK, |page, target| {
        target.copy_from_slice(&source[page * PAGE..][..target.len()]);
    });
}

/// Copies the start of `source` over `target`, with no call for a single element.
#[inline(always)]
pub fn copy_run(target: &mut [u8], source: &[u8]) {
    match target.len() {
        4 => target.copy_from_slice(&source[..4]),
        8 => target.copy_from_slice(&source[..8]),
        len => target.copy_from_slice(&source[..len]),
    }
}

/// Copies `width` bytes from each row of `source` to each row of `target`. Each is a slice that
/// starts at its first byte and reaches its last row, with the distance between its rows.
pub fn copy_rows(
    (target, target_stride): (&mut [u8], usize),
    (source, source_stride): (&[u8], usize),
    width: usize,
) {
    if width == 0 {
        return;
    }
    if target.len() <= target_stride {
        return copy(&mut target[..width], &source[..width]);
    }
    for_rows(target, target_stride, width / BYTES_PER_WORK + 4, |first, target| {
        let sources = source[first * source_stride..].chunks(source_stride);
        for (target, source) in target.chunks_mut(target_stride).zip(sources) {
            copy_run(&mut target[..width], source);
        }
    });
}

/// Fills `target` in order from `source`, read from the element `offset` on at the walk's strides.
pub fn copy_strided(target: &mut Array, source: &Array, offset: usize, walk: &Walk<1>) {
    let size = source.dtype().size();
    let (target, source) = (target.as_bytes_mut(), &source.as_bytes()[offset * size..]);
    match size {
        1 => copy_words(target, source, walk),
        4 => copy_words::<u32>(cast_slice_mut(target), cast_slice(source), walk),
        _ => copy_words::<u64>(cast_slice_mut(target), cast_slice(source), walk),
    }
}

/// A transposition goes by squares of this side, so that it uses the cache lines that it touches.
const SQUARE: usize = 16;

fn copy_words<T: Pod + Send + Sync>(target: &mut [T], source: &[T], walk: &Walk<1>) {
    let copy_from = |start, target: &mut [T]| {
        walk.for_tiles(start, target, &|target, tile| copy_tile(target, source, tile));
    };
    match walk.cols() {
        cols if cols.strides[0] > 1 => {
            let band = SQUARE * cols.size;
            for_rows(target, band, 2 * band, |index, target| copy_from(index * band, target));
        }
        _ => for_elements(target, 1, copy_from),
    }
}

fn copy_tile<T: Pod>(target: &mut [T], source: &[T], Tile { cols, rows, offsets }: Tile<1>) {
    let (source, row_stride) = (&source[offsets[0]..], rows.strides[0]);
    let numbered_rows = target.chunks_mut(cols.size).enumerate();
    match cols.strides[0] {
        0 => numbered_rows.for_each(|(row, target)| target.fill(source[row * row_stride])),
        1 => numbered_rows.for_each(|(row, target)| {
            target.copy_from_slice(&source[row * row_stride..][..cols.size]);
        }),
        col_stride if row_stride == 1 && size_of::<T>() == 4 && rows.size.min(cols.size) >= 8 => {
            let source = Matrix::strided(cast_slice(source), cols.size, rows.size, col_stride);
            let mut target = Block::new(cast_slice_mut(target), cols.size);
            copy_part(&source.transposed(), 0..rows.size, 0..cols.size, &mut target);
        }
        col_stride => {
            for (index, band) in target.chunks_mut(SQUARE * cols.size).enumerate() {
                let source = &source[index * SQUARE * row_stride..];
                copy_band(band, cols.size, source, (row_stride, col_stride));
            }
        }
    }
}

/// Fills rows of `width` from `source`, read at strides between rows and between columns.
pub fn copy_band<T: Copy>(band: &mut [T], width: usize, source: &[T], strides: (usize, usize)) {
    let piece = if strides.1 < SQUARE { width } else { SQUARE };
    for first in (0..width).step_by(piece) {
        for (row, target) in band.chunks_mut(width).enumerate() {
            let source = &source[row * strides.0 + first * strides.1..];
            for (col, to) in target[first..width.min(first + piece)].iter_mut().enumerate() {
                *to = source[col * strides.1];
            }
        }
    }
}
