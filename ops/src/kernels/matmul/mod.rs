//! Matrix products, on which convolutions and fully connected layers stand.
//!
//! The left operand is read where it lies, through tables of offsets ([`view`]). The right one is
//! read from panels ([`pack`]), made beforehand for weights or else piece by piece. This module cuts
//! a product for threads and caches; [`tile`] does the arithmetic.

mod copy;
pub mod pack;
#[cfg(test)]
mod tests;
pub mod tile;
pub mod view;

use std::ops::Range;

pub use self::copy::copy;
use self::copy::copy_cycles;
pub use self::pack::Packed;
use self::pack::{Panels, pack, padded};
use self::tile::{FLAT_TILE_ROWS, MOST_VECTORS, Strip, TILE_ROWS, panel_width};
use self::view::Offsets;
pub use self::view::{Axis, Matrix};
use super::block::Block;
use super::cuts::{Cuts, parts_for, shifted};
use super::scratch::{Allocated, Scratch, count};
use super::simd;

/// The most depth summed before moving on to other columns, so that a panel stays near the core.
const DEPTH_BLOCK: usize = 384;
/// The most floats of the right operand that are packed at a time, or expected to stay in the
/// second-level cache beside the left operand's.
const RIGHT_BLOCK: usize = 48 << 10;
/// The rows that pass over a panel before the next. Few keep the output's lines together, which
/// matters when the panels are in the cache; many hide the wait for panels that are not.
const FEW_ROWS: usize = 4 * TILE_ROWS;
const MANY_ROWS: usize = 20 * TILE_ROWS;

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
    count([rows.max(TILE_ROWS), cols.div_ceil(simd::lanes()), depth + 8]) / 2
}

/// Computes `left` times `right` into `out` and finishes it, in parallel.
pub fn multiply(left: Matrix<'_>, right: Right<'_>, out: Block<'_>) -> Allocated {
    let (rows, cols, depth) = (out.rows(), out.cols(), left.cols.len());
    if let Right::Plain(right) = right {
        // Packing costs more than the arithmetic when the other operand is thin.
        let (new_left, new_right) = (right.transposed(), left.transposed());
        let direct = product_cycles(rows, cols, depth) + copy_cycles(&right);
        let swapped = product_cycles(cols, rows, depth) + copy_cycles(&new_right) + rows * cols;
        if swapped < direct && new_left.cols.run() >= depth.min(TILE_ROWS) {
            let mut product = Scratch::new(rows * cols)?;
            multiply_grid(new_left, Right::Plain(new_right), Block::new(&mut product, rows))?;
            return copy(Matrix::new(&product, cols, rows).transposed(), out);
        }
    }
    multiply_grid(left, right, out)
}

/// Cuts the output into cells for threads, as square as they can be, since each reads its rows of
/// one operand and its columns of the other.
fn multiply_grid(left: Matrix<'_>, right: Right<'_>, mut out: Block<'_>) -> Allocated {
    let (rows, cols) = (out.rows(), out.cols());
    let parts = parts_for(product_cycles(rows, cols, left.cols.len()));
    let col_unit =
        if rows <= FLAT_TILE_ROWS { simd::lanes() * MOST_VECTORS } else { panel_width() };
    // Each cell packs its own columns, so then tall cells waste less.
    let tallness = if matches!(right, Right::Plain(_)) { 8 } else { 1 };
    let (mut row_parts, mut col_parts) = (1, 1);
    while row_parts * col_parts < parts {
        let (height, width) = (rows / row_parts, cols / col_parts);
        let (too_low, too_narrow) = (height < 4 * TILE_ROWS, width <= col_unit);
        if !too_low && (too_narrow || 2 * height >= tallness * width) {
            row_parts *= 2;
        } else if !too_narrow {
            col_parts *= 2;
        } else {
            break;
        }
    }
    let cuts = (Cuts::new(rows, TILE_ROWS, row_parts), Cuts::new(cols, col_unit, col_parts));
    out.for_grid(cuts.0, cuts.1, cols > 2 * rows, &|rows, cols, out| {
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
    let mut offsets = Offsets::default();
    for depth in Cuts::at_most(left.cols.len(), 1, DEPTH_BLOCK).iter() {
        offsets.set(&left.cols, depth.clone());
        let pass = Pass { left, first_row, depth: depth.clone(), offsets: &offsets };
        match right {
            Right::Packed(right) => pass.multiply(right.panels(), depth.start, first_col, &mut out),
            Right::Plain(right) => {
                let most_cols = RIGHT_BLOCK / depth.len().max(1);
                for cols in Cuts::at_most(out.cols(), panel_width(), most_cols).iter() {
                    let mut values = Scratch::new(depth.len() * padded(cols.len()))?;
                    pack(&right, depth.clone(), shifted(&cols, first_col), &mut values);
                    let panels = Panels { values: &values, depth: depth.len(), cols: cols.len() };
                    pass.multiply(panels, 0, 0, &mut out.part(0..out.rows(), cols));
                }
            }
        }
    }
    Ok(())
}

/// Computes `left` times the rows of `right` from `top` on, on this thread.
pub fn multiply_rows(left: Matrix<'_>, right: &Packed, top: usize, mut out: Block<'_>) {
    let mut offsets = Offsets::default();
    for depth in Cuts::at_most(left.cols.len(), 1, DEPTH_BLOCK).iter() {
        offsets.set(&left.cols, depth.clone());
        let pass = Pass { left: &left, first_row: 0, depth: depth.clone(), offsets: &offsets };
        pass.multiply(right.panels(), top + depth.start, 0, &mut out);
    }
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
    fn multiply(&self, right: Panels<'_>, top: usize, first_col: usize, out: &mut Block<'_>) {
        let (width, bottom) = (panel_width(), top + self.depth.len());
        let (flat_width, end_col) = (simd::lanes() * MOST_VECTORS, first_col + out.cols());
        let complete = self.depth.end == self.left.cols.len();
        let cached = right.values.len() <= RIGHT_BLOCK;
        let mut starts = Offsets::default();
        let most_rows = if cached { FEW_ROWS } else { MANY_ROWS };
        for rows in Cuts::at_most(out.rows(), TILE_ROWS, most_rows).iter() {
            starts.set(&self.left.rows, shifted(&rows, self.first_row));
            let mut col = first_col;
            while col < end_col {
                let flat = rows.len() <= FLAT_TILE_ROWS && col + flat_width <= end_col;
                let next_col = end_col.min(col + if flat { flat_width } else { width });
                let ahead = if next_col < end_col {
                    right.rows(top..bottom, next_col)
                } else if bottom < right.depth {
                    right.rows(bottom..2 * bottom - top, first_col)
                } else {
                    right.rows(0..bottom - top, end_col)
                };
                let strip = Strip {
                    left: self.left.values,
                    rows: &starts,
                    depth: self.offsets,
                    panel: right.from(top, col),
                    panel_stride: width * right.depth,
                    ahead,
                    resume: self.depth.start > 0,
                    complete,
                };
                strip.multiply(&mut out.part(rows.clone(), col - first_col..next_col - first_col));
                col = next_col;
            }
        }
    }
}

/// Computes `out.rows() / rows` products of the same shape, one under the other. `operands` gives
/// the factors of each.
pub fn multiply_batch<'a>(
    rows: usize,
    depth: usize,
    operands: &(dyn Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync),
    mut out: Block<'_>,
) -> Allocated {
    let cols = out.cols();
    let cycles = product_cycles(out.rows(), cols, depth);
    out.for_rows(Cuts::for_work(out.rows(), rows, cycles), |band, mut out| {
        for start in (0..band.len()).step_by(rows) {
            let (left, right) = operands((band.start + start) / rows);
            multiply(left, Right::Plain(right), out.part(start..start + rows, 0..cols))?;
        }
        Ok(())
    })
}
