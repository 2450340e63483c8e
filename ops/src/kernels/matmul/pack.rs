//! The right operand of a product, in the order that tiles read it.
//!
//! It is cut into panels of [`panel_width`] columns. A panel holds a row for each step of depth,
//! and the last panel's rows are filled up with zeros to whole vectors.

use std::ops::Range;

use super::copy::copy_part;
use super::tile::panel_width;
use super::view::Matrix;
use crate::kernels::block::Block;
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::scratch::{Allocated, Floats, count};
use crate::kernels::simd;

/// The floats in a packed row of `cols` columns.
pub fn padded(cols: usize) -> usize {
    cols.next_multiple_of(simd::lanes())
}

/// The columns of each panel in `cols`.
pub fn panels(cols: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let width = panel_width();
    cols.clone().step_by(width).map(move |start| start..cols.end.min(start + width))
}

/// Packs a rectangle of `source` at the start of `target`.
pub fn pack(source: &Matrix<'_>, depth: Range<usize>, cols: Range<usize>, target: &mut [f32]) {
    for panel in panels(0..cols.len()) {
        let width = padded(panel.len());
        let target = &mut target[panel.start * depth.len()..][..width * depth.len()];
        if width > panel.len() {
            // Left-over denormals would be slow to multiply.
            target.fill(0.0);
        }
        copy_part(
            source,
            depth.clone(),
            shifted(&panel, cols.start),
            &mut Block::new(target, width),
        );
    }
}

/// Packed panels.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// All of them.
    pub values: &'a [f32],
    /// The rows in each.
    pub depth: usize,
    /// The columns of all together.
    pub cols: usize,
}

impl<'a> Panels<'a> {
    /// Everything from row `row` of the panel that starts at column `col` on.
    pub fn from(&self, row: usize, col: usize) -> &'a [f32] {
        &self.values[col * self.depth + row * self.width_at(col)..]
    }

    /// Some rows of the panel that starts at `col`, or as many of them as exist.
    pub fn rows(&self, rows: Range<usize>, col: usize) -> &'a [f32] {
        if col >= self.cols || rows.start >= self.depth {
            return &[];
        }
        &self.from(rows.start, col)[..(rows.end.min(self.depth) - rows.start) * self.width_at(col)]
    }

    fn width_at(&self, col: usize) -> usize {
        padded(self.cols - col).min(panel_width())
    }
}

/// A right operand that is packed once and used often.
pub struct Packed {
    values: Floats,
    depth: usize,
    cols: usize,
}

impl Packed {
    /// Packs `source`.
    pub fn new(source: Matrix<'_>) -> Allocated<Self> {
        let depth = source.rows.len();
        Self::by_panel(depth, source.cols.len(), &|cols, panel| {
            pack(&source, 0..depth, cols, panel);
            Ok(())
        })
    }

    /// Lets `fill` write each panel, given its columns.
    pub fn by_panel(
        depth: usize,
        cols: usize,
        fill: &(dyn Fn(Range<usize>, &mut [f32]) -> Allocated + Sync),
    ) -> Allocated<Self> {
        let mut values = Floats::new(count([depth, padded(cols)]))?;
        let (len, panel) = (values.len(), depth * panel_width());
        Block::new(&mut values, len).for_cols(
            Cuts::for_work(len, panel, len),
            |part, mut values| {
                let cols = panels(part.start / depth..cols);
                cols.zip(values.row(0).chunks_mut(panel))
                    .try_for_each(|(cols, panel)| fill(cols, panel))
            },
        )?;
        Ok(Self { values, depth, cols })
    }

    /// The panels.
    pub fn panels(&self) -> Panels<'_> {
        Panels { values: &self.values, depth: self.depth, cols: self.cols }
    }
}
