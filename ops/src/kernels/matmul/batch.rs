//! Many products of one shape, which share their tables of offsets.

use std::ops::Range;

use super::pack::{Panels, pack, padded};
use super::tile::{Band, Heights, TILE_ROWS};
use super::view::Offsets;
use super::{
    DEPTH_BLOCK, FEW_ROWS, MANY_ROWS, Matrix, Packed, RIGHT_BLOCK, Right, is_better_swapped,
    is_dotted, multiply, product_cycles,
};
use crate::kernels::block::Block;
use crate::kernels::cuts::{Cuts, parts_for};
use crate::kernels::scratch::{Allocated, Scratch, count};

/// Computes a product for each row of `out`, on this thread. The left operands are `left` and those
/// that follow it `stride` apart. The right ones lie under each other in `right`, from number `first`.
pub fn multiply_series(
    left: Matrix<'_>,
    stride: usize,
    right: &Packed,
    first: usize,
    mut out: Block<'_>,
) {
    let (right, all_rows, all_depth) = (right.panels(), left.rows.len(), left.cols.len());
    let mut starts = Offsets::default();
    let mut offsets = Offsets::default();
    let cols = padded(right.cols);
    for rows in Cuts::at_most(all_rows, TILE_ROWS, MANY_ROWS).iter() {
        starts.set(&left.rows, rows.clone());
        let heights = &Heights::new(rows.len());
        for depth in Cuts::at_most(all_depth, 1, 2 * DEPTH_BLOCK).iter() {
            offsets.set(&left.cols, depth.clone());
            let (resume, complete) = (depth.start > 0, depth.end == all_depth);
            for index in 0..out.rows() {
                let left = &left.values[index * stride..];
                let band = Band {
                    left,
                    rows: &starts,
                    heights,
                    depth: &offsets,
                    resume,
                    complete,
                    next_left: None,
                };
                let mut out =
                    Block::new(&mut out.row(index)[rows.start * cols..rows.end * cols], cols);
                band.multiply(right, (first + index) * all_depth + depth.start, 0, &mut out);
            }
        }
    }
}

/// Products of one shape.
pub struct Batch<'a> {
    /// The left operand, at offset 0.
    pub left: Matrix<'a>,
    /// The right operand, at offset 0.
    pub right: Matrix<'a>,
    /// Where the operands of a product start.
    pub offsets: &'a (dyn Fn(usize) -> (usize, usize) + Sync),
}

impl Batch<'_> {
    /// Computes the products one under the other, in parallel.
    pub fn multiply(&self, mut out: Block<'_>) -> Allocated {
        let (rows, cols, depth) = (self.left.rows.len(), out.cols(), self.left.cols.len());
        let cycles = product_cycles(out.rows(), cols, depth);
        out.for_rows(Cuts::for_work(out.rows(), rows, cycles), |band, mut out| {
            let products = band.start / rows..band.end / rows;
            if self.fits_one_band() {
                return self.multiply_bands(products, out);
            }
            products.enumerate().try_for_each(|(place, index)| {
                let (left, right) = self.operands(index);
                multiply(
                    left,
                    Right::Plain(right),
                    out.part(place * rows..(place + 1) * rows, 0..cols),
                )
            })
        })
    }

    fn operands(&self, index: usize) -> (Matrix<'_>, Matrix<'_>) {
        let (left, right) = (self.offsets)(index);
        (self.left.shifted(left), self.right.shifted(right))
    }

    /// Whether [`multiply`] would neither cut a product nor choose another method.
    fn fits_one_band(&self) -> bool {
        let Self { left, right, .. } = self;
        let (rows, cols, depth) = (left.rows.len(), right.cols.len(), left.cols.len());
        rows <= FEW_ROWS
            && (1..=DEPTH_BLOCK).contains(&depth)
            && count([depth, cols]) <= RIGHT_BLOCK
            && parts_for(product_cycles(rows, cols, depth)) == 1
            && !is_dotted(left, right)
            && !is_better_swapped(left, right)
    }

    fn multiply_bands(&self, products: Range<usize>, mut out: Block<'_>) -> Allocated {
        let (rows, cols, depth) = (self.left.rows.len(), out.cols(), self.left.cols.len());
        let mut starts = Offsets::default();
        starts.set(&self.left.rows, 0..rows);
        let mut steps = Offsets::default();
        steps.set(&self.left.cols, 0..depth);
        let (heights, mut packed) = (&Heights::new(rows), Scratch::new(depth * padded(cols))?);
        for (place, index) in products.enumerate() {
            let (left, right) = self.operands(index);
            let panels = match Panels::in_place(&right, &(0..depth), 0..cols) {
                Some(panels) => panels,
                None => {
                    pack(&right, 0..depth, 0..cols, &mut packed);
                    Panels { values: &packed, depth, cols, stride: None }
                }
            };
            let band = Band {
                left: left.values,
                rows: &starts,
                heights,
                depth: &steps,
                resume: false,
                complete: true,
                next_left: None,
            };
            band.multiply(panels, 0, 0, &mut out.part(place * rows..(place + 1) * rows, 0..cols));
        }
        Ok(())
    }
}
