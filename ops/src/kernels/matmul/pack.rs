//! The right operand of a product, in the order that tiles read it.
//!
//! It is cut into panels of [`panel_width`] columns. A panel holds a row for each step of depth,
//! and the last panel's rows are filled up with zeros to whole vectors.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::copy::copy_part;
use super::tile::{panel_vectors, panel_width};
use super::view::{Matrix, Offsets};
use crate::kernels::block::{Block, CACHE_LINE};
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::scratch::{Allocated, Floats, count};
use crate::kernels::simd::{self, with_isa};

/// The floats in a packed row of `cols` columns.
#[inline]
pub fn padded(cols: usize) -> usize {
    simd::vectors(cols) * simd::lanes()
}

/// The columns of each panel in `cols`.
pub fn panels(cols: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let width = panel_width();
    cols.clone().step_by(width).map(move |start| start..cols.end.min(start + width))
}

/// Packs a rectangle of `source` at the start of `target`.
pub fn pack(source: &Matrix<'_>, depth: Range<usize>, cols: Range<usize>, target: &mut [f32]) {
    let mut packed = 0;
    if source.cols.run() == source.cols.len() {
        packed = cols.len() - cols.len() % panel_width();
        let mut rows = Offsets::default();
        rows.set(&source.rows, depth.clone());
        let values = source.shifted(cols.start).values;
        with_isa!(|isa| pack_rows(isa, values, rows.values(), packed, target));
    }
    for panel in panels(packed..cols.len()) {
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

/// Packs whole panels from contiguous rows, reading each row in one go.
#[inline(always)]
fn pack_rows<I: Isa>(isa: I, values: &[f32], rows: &[usize], cols: usize, target: &mut [f32]) {
    /// Rows lie too far apart for the processor to foresee the next.
    const FLOATS_AHEAD: usize = 1024;
    let (ops, rows_ahead) = (isa.f32(), FLOATS_AHEAD.div_ceil(cols.max(1)).clamp(2, 16));
    let width = ops.len() * panel_vectors(ops.len());
    for (row, start) in rows.iter().enumerate() {
        let ahead = values.as_ptr().wrapping_add(*rows.get(row + rows_ahead).unwrap_or(start));
        for (panel, source) in values[*start..][..cols].chunks_exact(width).enumerate() {
            for line in (0..width).step_by(CACHE_LINE) {
                ops.prefetch(ahead.wrapping_add(panel * width + line));
            }
            target[(panel * rows.len() + row) * width..][..width].copy_from_slice(source);
        }
    }
}

/// Panels, packed or still inside their matrix.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// All of them.
    pub values: &'a [f32],
    /// The rows in each.
    pub depth: usize,
    /// The columns of all together.
    pub cols: usize,
    /// The distance between the matrix's rows, unless they are packed.
    pub stride: Option<usize>,
}

impl<'a> Panels<'a> {
    /// A rectangle of `source` as it lies, if tiles can read whole vectors from each of its rows.
    pub fn in_place(source: &Matrix<'a>, depth: &Range<usize>, cols: Range<usize>) -> Option<Self> {
        let stride = source.row_stride()?;
        let end = depth.end.checked_sub(1)? * stride + cols.start + padded(cols.len());
        let values = source.values.get(depth.start * stride + cols.start..end)?;
        Some(Self { values, depth: depth.len(), cols: cols.len(), stride: Some(stride) })
    }

    /// How far apart the rows of the panel at column `col` are, and how far the columns.
    #[inline]
    pub fn steps(&self, col: usize) -> (usize, usize) {
        let packed = (padded(self.cols - col).min(panel_width()), self.depth);
        self.stride.map_or(packed, |stride| (stride, 1))
    }

    /// Everything from row `row` of the panel that starts at column `col` on.
    #[inline]
    pub fn from(&self, row: usize, col: usize) -> &'a [f32] {
        let (down, across) = self.steps(col);
        &self.values[row * down + col * across..]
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
        Panels { values: &self.values, depth: self.depth, cols: self.cols, stride: None }
    }
}
