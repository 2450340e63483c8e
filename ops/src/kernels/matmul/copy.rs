//! Copies a matrix into contiguous rows: the one loop behind packing and changes of layout.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::view::{Matrix, Offsets};
use crate::kernels::block::Block;
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::scratch::Allocated;
use crate::kernels::shuffles::{SIDE, transpose};
use crate::kernels::simd::{self, with_isa};

/// Shorter runs are copied one element at a time.
const SHORT_RUN: usize = 4;
/// The most rows and columns copied at a time, so that a transposition's lines stay in the cache.
const PIECE: (usize, usize) = (256, 64);

/// About how many cycles [`copy`] takes for `source`.
pub fn copy_cycles(source: &Matrix<'_>) -> usize {
    let count = source.rows.len() * source.cols.len();
    match (source.rows.run(), source.cols.run()) {
        (_, SHORT_RUN..) => count / 4,
        (SIDE.., _) if source.cols.len() >= SIDE => count / 2,
        _ => count * 3 / 2,
    }
}

/// Copies `source` to `target` and finishes it, in parallel.
pub fn copy(source: Matrix<'_>, mut target: Block<'_>) -> Allocated {
    let (rows, cols, cycles) = (target.rows(), target.cols(), copy_cycles(&source));
    let (rows, cols) = if rows >= cols {
        (Cuts::for_work(rows, 2 * SIDE, cycles), Cuts::whole(cols))
    } else {
        (Cuts::whole(rows), Cuts::for_work(cols, 2 * SIDE, cycles))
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
    let mut row_offsets = Offsets::default();
    let mut col_offsets = Offsets::default();
    for piece_rows in Cuts::at_most(rows.len(), SIDE, PIECE.0).iter() {
        row_offsets.set(&source.rows, shifted(&piece_rows, rows.start));
        for piece_cols in Cuts::at_most(cols.len(), 2 * SIDE, PIECE.1).iter() {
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
    } else if source.rows.run() >= SIDE {
        for run in runs(rows) {
            let mut target = target.part(run.clone(), 0..cols.len());
            if !transpose(&source.values[rows[run.start]..], cols, &mut target) {
                gather(source.values, &rows[run], cols, &mut target);
            }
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
