//! Copies a matrix into contiguous rows: the one loop behind packing and changes of layout.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::view::{Matrix, Offsets};
use crate::kernels::block::Block;
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::scratch::Allocated;
use crate::kernels::simd::{self, with_isa};

/// The side of the squares that are transposed in registers.
const SQUARE: usize = 8;
/// Shorter runs are copied one element at a time.
const SHORT_RUN: usize = 4;
/// The most rows and columns copied at a time, so that a transposition's lines stay in the cache.
const PIECE: (usize, usize) = (256, 64);

/// About how many cycles [`copy`] takes for `source`.
pub fn copy_cycles(source: &Matrix<'_>) -> usize {
    let count = source.rows.len() * source.cols.len();
    match (source.rows.run(), source.cols.run()) {
        (_, SHORT_RUN..) => count / 4,
        (SQUARE.., _) if source.cols.len() >= SQUARE => count / 2,
        _ => count * 3 / 2,
    }
}

/// Copies `source` to `target` and finishes it, in parallel.
pub fn copy(source: Matrix<'_>, mut target: Block<'_>) -> Allocated {
    let (rows, cols, cycles) = (target.rows(), target.cols(), copy_cycles(&source));
    let (rows, cols) = if rows >= cols {
        (Cuts::for_work(rows, 2 * SQUARE, cycles), Cuts::whole(cols))
    } else {
        (Cuts::whole(rows), Cuts::for_work(cols, 2 * SQUARE, cycles))
    };
    target.for_grid(rows, cols, false, &|rows, cols, mut target| {
        copy_part(&source, rows, cols, &mut target);
        target.finish_in_place();
        Ok(())
    })
}

/// Copies a rectangle of `source` to `target`, on this thread.
pub fn copy_part(source: &Matrix<'_>, rows: Range<usize>, cols: Range<usize>, target: &mut Block) {
    if rows.is_empty() || cols.is_empty() {
        return;
    }
    let (mut row_offsets, mut col_offsets) = (Offsets::default(), Offsets::default());
    for piece_rows in Cuts::at_most(rows.len(), SQUARE, PIECE.0).iter() {
        row_offsets.set(&source.rows, shifted(&piece_rows, rows.start));
        for piece_cols in Cuts::at_most(cols.len(), 2 * SQUARE, PIECE.1).iter() {
            col_offsets.set(&source.cols, shifted(&piece_cols, cols.start));
            let mut target = target.part(piece_rows.clone(), piece_cols);
            copy_piece(source, row_offsets.values(), col_offsets.values(), &mut target);
        }
    }
}

/// The runs of consecutive offsets, as ranges of their indices.
fn runs(offsets: &[usize]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = offsets.get(start..).filter(|rest| !rest.is_empty())?;
        let len = rest.iter().zip(rest[0]..).take_while(|(offset, next)| *offset == next).count();
        start += len;
        Some(start - len..start)
    })
}

fn copy_piece(source: &Matrix<'_>, rows: &[usize], cols: &[usize], target: &mut Block<'_>) {
    if source.cols.run() >= SHORT_RUN {
        for run in runs(cols) {
            let values = &source.values[cols[run.start]..];
            with_isa!(|isa| for (row, start) in rows.iter().enumerate() {
                copy_row(isa, &values[*start..][..run.len()], &mut target.row(row)[run.clone()]);
            });
        }
    } else if source.rows.run() >= SQUARE {
        for run in runs(rows) {
            let mut target = target.part(run.clone(), 0..cols.len());
            #[cfg(target_arch = "x86_64")]
            if avx::transpose(&source.values[rows[run.start]..], cols, &mut target) {
                continue;
            }
            gather(source.values, &rows[run], cols, &mut target);
        }
    } else {
        gather(source.values, rows, cols, target);
    }
}

fn gather(values: &[f32], rows: &[usize], cols: &[usize], target: &mut Block<'_>) {
    for (row, start) in rows.iter().enumerate() {
        let values = &values[*start..];
        target.row(row).iter_mut().zip(cols).for_each(|(target, col)| *target = values[*col]);
    }
}

/// For short rows, where calling `memcpy` costs more than the copy.
#[inline(always)]
fn copy_row<I: Isa>(isa: I, source: &[f32], target: &mut [f32]) {
    let ops = isa.f32();
    let Some(last) = source.len().checked_sub(ops.len()) else {
        return simd::store(isa, simd::load(isa, source), target);
    };
    let mut at = 0;
    while at < last {
        ops.store(ops.load(&source[at..]), &mut target[at..]);
        at += ops.len();
    }
    ops.store(ops.load(&source[last..]), &mut target[last..]);
}

/// `rten-simd` has no shuffles of floats.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx {
    use std::arch::x86_64::*;

    use super::{Block, SQUARE};
    use crate::kernels::simd::InstructionSet;

    /// Fills each column of `target` with the values from its offset in `cols` on. Returns false,
    /// having done nothing, if it is smaller than a square or the processor has no AVX.
    pub fn transpose(values: &[f32], cols: &[usize], target: &mut Block<'_>) -> bool {
        let rows = target.rows();
        let portable = matches!(InstructionSet::current(), InstructionSet::Portable(_));
        if portable || rows < SQUARE || cols.len() < SQUARE {
            return false;
        }
        assert!(cols.len() == target.cols() && cols.iter().all(|col| col + rows <= values.len()));
        // SAFETY: the other sets include AVX, and the sizes were just checked.
        unsafe { transpose_squares(values, cols, target) };
        true
    }

    /// # Safety
    /// `target` must hold a square and have a column for each of `cols`, which lies inside `values`.
    #[target_feature(enable = "avx")]
    unsafe fn transpose_squares(values: &[f32], cols: &[usize], target: &mut Block<'_>) {
        // The last square of a side overlaps the one before it.
        let squares = |len: usize| (0..len).step_by(SQUARE).map(move |at| at.min(len - SQUARE));
        for row in squares(target.rows()) {
            for col in squares(cols.len()) {
                let cols = &cols[col..col + SQUARE];
                for row in [row, row + 4] {
                    // SAFETY: the square lies inside the source and the target.
                    unsafe {
                        let at = |col: usize| values.as_ptr().add(cols[col] + row);
                        let load = |col: usize| _mm256_loadu2_m128(at(col + 4), at(col));
                        let (a, b, c, d) = (load(0), load(1), load(2), load(3));
                        let (ab_low, ab_high) =
                            (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                        let (cd_low, cd_high) =
                            (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                        let store =
                            |r, vector| _mm256_storeu_ps(target.address(row + r, col), vector);
                        store(0, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                        store(1, _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                        store(2, _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                        store(3, _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
                    }
                }
            }
        }
    }
}
