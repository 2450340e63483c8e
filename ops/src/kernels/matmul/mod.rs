//! Matrix products, on which convolutions and fully connected layers stand.
//!
//! The left operand is read where it lies, through tables of offsets ([`view`]). The right one is
//! read from panels ([`pack`]), made beforehand for weights or else piece by piece, unless few rows
//! would use them. This module cuts a product for threads and caches; [`tile`] does the arithmetic.

mod batch;
mod copy;
pub mod pack;
#[cfg(test)]
mod tests;
pub mod tile;
pub mod view;

use std::ops::Range;

pub use self::batch::{Batch, multiply_series};
use self::copy::copy_cycles;
pub use self::copy::{copy, copy_part};
pub use self::pack::Packed;
use self::pack::{Panels, pack, padded};
use self::tile::{Band, FLAT_TILE_ROWS, Heights, MOST_VECTORS, TILE_ROWS, panel_width};
use self::view::Offsets;
pub use self::view::{Axis, Matrix};
use super::block::Block;
use super::cuts::{Cuts, parts_for, shifted};
use super::scratch::{Allocated, Scratch, count};
use super::simd::{self, fold_lanes};

/// The most depth summed before moving on to other columns, so that a panel stays near the core.
const DEPTH_BLOCK: usize = 384;
/// The same for a single panel: there are no other columns, and whole rows stream better.
const ONE_PANEL_DEPTH: usize = 1024;
/// The most floats of the right operand that are packed at a time, or expected to stay in the
/// second-level cache beside the left operand's.
const RIGHT_BLOCK: usize = 48 << 10;
/// The rows that pass over a panel before the next. Few keep the output's lines together, which
/// matters when the panels are in the cache; many hide the wait for panels that are not.
const FEW_ROWS: usize = 8 * TILE_ROWS;
const MANY_ROWS: usize = 20 * TILE_ROWS;
/// An output with this many times more columns than rows is shared out by columns.
const WIDE: usize = 6;
/// A transposed left operand is worth copying for this many panels.
const LEAST_GATHERED_PANELS: usize = 4;
/// The rows of a large right operand that are read side by side where they lie: as many as the
/// processor's prefetcher follows.
const STREAMS: usize = 16;
/// The most floats of a right operand that are packed at once for all threads.
const MOST_SHARED: usize = 4 << 20;

/// The right operand of a product.
#[derive(Clone, Copy)]
pub enum Right<'a> {
    /// Weights that were packed beforehand.
    Packed(&'a Packed),
    /// Anything else.
    Plain(Matrix<'a>),
}

/// About how many cycles one core takes for the arithmetic of a product.
pub fn product_cycles(rows: usize, cols: usize, depth: usize) -> usize {
    // Low tiles wait for their panel, and storing a sum takes as long as a few of its terms.
    count([rows.max(TILE_ROWS), simd::vectors(cols), depth + 8]) / 2
}

/// Computes `left` times `right` into `out` and finishes it, in parallel.
///
/// Whether `right` is packed changes no bit of the result, unless it [takes dot products](is_dotted).
pub fn multiply(left: Matrix<'_>, right: Right<'_>, mut out: Block<'_>) -> Allocated {
    let (rows, cols, depth) = (out.rows(), out.cols(), left.cols.len());
    if let Right::Plain(right) = right {
        if is_dotted(&left, &right) {
            if cols == 1 {
                return multiply_by_vector(left, &right.values[..depth], out);
            }
            multiply_by_vector(
                right.transposed(),
                &left.values[..depth],
                Block::new(out.row(0), 1),
            )?;
            out.finish_in_place();
            return Ok(());
        }
        if is_better_swapped(&left, &right) {
            let mut product = Scratch::new(rows * cols)?;
            let swapped = Block::new(&mut product, rows);
            multiply_grid(right.transposed(), Right::Plain(left.transposed()), swapped)?;
            return copy(Matrix::new(&product, cols, rows).transposed(), out);
        }
    }
    multiply_grid(left, right, out)
}

/// Whether to compute the transposed product: packing costs more than the arithmetic when the other
/// operand is thin.
fn is_better_swapped(left: &Matrix<'_>, right: &Matrix<'_>) -> bool {
    let (rows, cols, depth) = (left.rows.len(), right.cols.len(), left.cols.len());
    let direct = product_cycles(rows, cols, depth) + copy_cycles(right);
    let swapped = product_cycles(cols, rows, depth) + copy_cycles(&left.transposed()) + rows * cols;
    swapped < direct && right.rows.run() >= depth.min(TILE_ROWS)
}

/// Whether a product is a single row or column, whose terms lie side by side in both operands.
pub fn is_dotted(left: &Matrix<'_>, right: &Matrix<'_>) -> bool {
    let depth = left.cols.len();
    let contiguous = depth > 0 && left.cols.run() == depth && right.rows.run() == depth;
    contiguous && (left.rows.len() == 1 || right.cols.len() == 1)
}

/// Dot products, where a tile would use one lane of each vector.
fn multiply_by_vector(left: Matrix<'_>, vector: &[f32], mut out: Block<'_>) -> Allocated {
    out.for_rows(Cuts::for_work(out.rows(), 1, out.rows() * vector.len() / 4), |rows, mut out| {
        let mut starts = Offsets::default();
        starts.set(&left.rows, rows);
        simd::vectorized(
            #[inline(always)]
            || {
                for (row, start) in starts.values().iter().enumerate() {
                    let terms = &left.values[*start..][..vector.len()];
                    out.row(row)[0] = fold_lanes(terms, vector, 0.0, |a, b| a * b, |a, b| a + b);
                }
            },
        );
        out.finish_in_place();
        Ok(())
    })
}

/// Cuts the output into cells for threads.
///
/// A thread keeps to its own rows, which it is likely to have written in the last layer, unless the
/// right operand is much the larger. Rows are not cut so thin that they would wait for its panels.
fn multiply_grid(left: Matrix<'_>, right: Right<'_>, mut out: Block<'_>) -> Allocated {
    let (rows, cols, depth) = (out.rows(), out.cols(), left.cols.len());
    // Each band of rows would pack it again.
    if let Right::Plain(right) = right
        && rows >= 2 * MANY_ROWS
        && count([depth, cols]) <= MOST_SHARED
        && depth_in_place(&right, rows).is_none()
    {
        return multiply_grid(left, Right::Packed(&Packed::new(right)?), out);
    }
    let parts = parts_for(product_cycles(rows, cols, depth));
    if parts == 1 && !out.is_empty() {
        return multiply_cell(&left, right, 0, 0, out);
    }
    let col_unit =
        if rows <= FLAT_TILE_ROWS { simd::lanes() * MOST_VECTORS } else { panel_width() };
    let (least_rows, by_column) = match right {
        // Each cell packs its own columns.
        Right::Plain(_) => (MANY_ROWS, 2 * cols > rows && rows < 4 * MANY_ROWS),
        Right::Packed(_) if depth * cols <= RIGHT_BLOCK => (2 * TILE_ROWS, cols > WIDE * rows),
        Right::Packed(_) => ((rows / 2).clamp(4 * TILE_ROWS, MANY_ROWS / 2), cols > WIDE * rows),
    };
    let cut_rows = |parts: usize| {
        Cuts::new(rows, TILE_ROWS, parts.min(1 << (rows / least_rows).max(1).ilog2()))
    };
    let (rows, cols) = if by_column {
        let cols = Cuts::new(cols, col_unit, parts);
        (cut_rows(parts / cols.parts()), cols)
    } else {
        (cut_rows(parts), Cuts::new(cols, col_unit, parts / cut_rows(parts).parts()))
    };
    out.for_grid(rows, cols, by_column, &|rows, cols, out| {
        multiply_cell(&left, right, rows.start, cols.start, out)
    })
}

fn multiply_cell(
    left: &Matrix<'_>,
    right: Right<'_>,
    first_row: usize,
    first_col: usize,
    mut out: Block<'_>,
) -> Allocated {
    let unpacked_depth = match right {
        Right::Packed(_) => None,
        Right::Plain(right) => depth_in_place(&right, out.rows()),
    };
    let most_depth = match right {
        Right::Packed(right) if right.panels().cols <= panel_width() => ONE_PANEL_DEPTH,
        _ => unpacked_depth.unwrap_or(DEPTH_BLOCK),
    };
    let mut offsets = Offsets::default();
    for depth in Cuts::at_most(left.cols.len(), 1, most_depth).iter() {
        offsets.set(&left.cols, depth.clone());
        let pass = Pass { left, first_row, depth: depth.clone(), offsets: &offsets };
        match right {
            Right::Packed(right) => {
                pass.multiply(right.panels(), depth.start, first_col, &mut out)?
            }
            Right::Plain(right)
                if unpacked_depth.is_some()
                    && let Some(panels) =
                        Panels::in_place(&right, &depth, first_col..first_col + out.cols()) =>
            {
                pass.multiply(panels, 0, 0, &mut out)?
            }
            Right::Plain(right) => {
                let most_cols = RIGHT_BLOCK / depth.len().max(1);
                for cols in Cuts::at_most(out.cols(), panel_width(), most_cols).iter() {
                    let (len, width) = (depth.len(), cols.len());
                    let mut values = Scratch::new(len * padded(width))?;
                    pack(&right, depth.clone(), shifted(&cols, first_col), &mut values);
                    let panels = Panels { values: &values, depth: len, cols: width, stride: None };
                    pass.multiply(panels, 0, 0, &mut out.part(0..out.rows(), cols))?;
                }
            }
        }
    }
    Ok(())
}

/// The depth to take at a time, if `rows` rows are better off reading `right` where it lies.
fn depth_in_place(right: &Matrix<'_>, rows: usize) -> Option<usize> {
    let stride = right.row_stride()?;
    let is_compact = count([right.rows.len().min(DEPTH_BLOCK), stride]) <= RIGHT_BLOCK;
    if stride <= panel_width() || (is_compact && rows <= FEW_ROWS) {
        return Some(DEPTH_BLOCK);
    }
    (rows <= TILE_ROWS).then_some(STREAMS)
}

/// One block of the depth, for the rows of a cell.
struct Pass<'a> {
    left: &'a Matrix<'a>,
    first_row: usize,
    depth: Range<usize>,
    offsets: &'a Offsets,
}

impl Pass<'_> {
    /// Adds to `out` the product with what `right` holds from `top` down and from `first_col` on.
    fn multiply(
        &self,
        right: Panels<'_>,
        top: usize,
        first_col: usize,
        out: &mut Block,
    ) -> Allocated {
        let (resume, complete) = (self.depth.start > 0, self.depth.end == self.left.cols.len());
        // A transposed operand has each step of depth in another page, and often in the same cache set.
        let scattered = self.left.cols.run() == 1 && self.left.rows.run() >= FEW_ROWS;
        let gather = scattered && out.cols() >= LEAST_GATHERED_PANELS * panel_width();
        let most_rows = if right.values.len() <= RIGHT_BLOCK { FEW_ROWS } else { MANY_ROWS };
        // Small panels stay in the cache, so it is the left operand that has to be fetched ahead.
        let one_panel = right.cols <= panel_width();
        let streams = (one_panel || right.values.len() <= RIGHT_BLOCK)
            && self.left.row_stride() == Some(self.depth.len())
            && self.left.rows.len() > right.cols;
        let mut starts = Offsets::default();
        for rows in Cuts::at_most(out.rows(), TILE_ROWS, most_rows).iter() {
            let (source, heights) = (shifted(&rows, self.first_row), Heights::new(rows.len()));
            let next_row = if one_panel { source.start + 2 * TILE_ROWS } else { source.end };
            let next_left = streams.then(|| self.left.shifted(next_row * self.depth.len()).values);
            let (mut gathered, mut steps);
            let (left, depth) = if gather {
                gathered = Scratch::new(self.depth.len() * rows.len())?;
                let mut block = Block::new(&mut gathered, rows.len());
                copy_part(&self.left.transposed(), self.depth.clone(), source, &mut block);
                steps = Offsets::default();
                steps.set(&Axis::new([(self.depth.len(), rows.len())]), 0..self.depth.len());
                starts.set(&Axis::new([(rows.len(), 1)]), 0..rows.len());
                (&*gathered, &steps)
            } else {
                starts.set(&self.left.rows, source);
                (self.left.values, self.offsets)
            };
            let band =
                Band { left, rows: &starts, heights: &heights, depth, resume, complete, next_left };
            band.multiply(right, top, first_col, &mut out.part(rows, 0..out.cols()));
        }
        Ok(())
    }
}
