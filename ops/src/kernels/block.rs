//! The rectangle of an output that a kernel writes, and what happens to values on their way in.
//!
//! A [`Block`] owns `cols` floats at each of `rows` strides, and nothing in between. So threads can
//! write blocks side by side, and a convolution can write its share of a concatenation.

#![allow(unsafe_code)]
// Indexed loops of constant length are what keeps a tile of vectors in registers.
#![allow(clippy::needless_range_loop)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::cuts::{Cuts, for_parts};
use super::scratch::Allocated;
use super::simd::{self, Lanes, with_isa};

/// The steps that follow a sum while it is still in a register, in this order.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// A factor for each column.
    pub scale: Option<&'a [f32]>,
    /// A term for each column.
    pub bias: Option<&'a [f32]>,
    /// A term for each row.
    pub row_bias: Option<&'a [f32]>,
    /// A term for each element, and the distance between its rows.
    pub residual: Option<(&'a [f32], usize)>,
    /// The least and the greatest value.
    pub clamp: Option<(f32, f32)>,
}

impl Finish<'_> {
    #[inline]
    fn starting_at(self, row: usize, col: usize) -> Self {
        // An empty block may start past the end.
        let skip = |values, count| <[f32]>::get(values, count..).unwrap_or_default();
        Self {
            scale: self.scale.map(|scale| skip(scale, col)),
            bias: self.bias.map(|bias| skip(bias, col)),
            row_bias: self.row_bias.map(|bias| skip(bias, row)),
            residual: self.residual.map(|(terms, step)| (skip(terms, row * step + col), step)),
            clamp: self.clamp,
        }
    }
}

/// A mutable rectangle of floats with contiguous rows.
pub struct Block<'a> {
    start: *mut f32,
    rows: usize,
    cols: usize,
    stride: usize,
    /// Covers the whole block.
    finish: Finish<'a>,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: a block is an exclusive borrow of its floats, like `&mut [f32]`.
unsafe impl Send for Block<'_> {}
// SAFETY: as above; nothing public writes through `&Block`.
unsafe impl Sync for Block<'_> {}

impl<'a> Block<'a> {
    /// Views `values` as rows of `cols` floats.
    pub fn new(values: &'a mut [f32], cols: usize) -> Self {
        let rows = values.len().checked_div(cols).unwrap_or(0);
        let (start, finish) = (values.as_mut_ptr(), Finish::default());
        Self { start, rows, cols, stride: cols, finish, borrow: PhantomData }
    }

    /// Makes kernels apply `finish` to what they store here.
    pub fn finished_by(self, finish: Finish<'a>) -> Self {
        if !self.is_empty() {
            assert!(finish.scale.iter().chain(&finish.bias).all(|row| row.len() >= self.cols));
            assert!(finish.row_bias.is_none_or(|bias| bias.len() >= self.rows));
            assert!(finish.residual.is_none_or(|(terms, step)| {
                terms.len() >= (self.rows - 1).saturating_mul(step).saturating_add(self.cols)
            }));
        }
        Self { finish, ..self }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.cols == 0
    }

    /// One row, to be written without the finishing steps.
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.rows);
        // SAFETY: the row belongs to this block, which stays borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.address(row, 0), self.cols) }
    }

    /// All rows of a block that has no gaps between them.
    pub fn contiguous(&mut self) -> &mut [f32] {
        assert!(self.cols == self.stride);
        // SAFETY: without gaps all these floats belong to this block, which stays borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.rows * self.cols) }
    }

    /// A rectangle inside this one.
    #[inline]
    pub fn part(&mut self, rows: Range<usize>, cols: Range<usize>) -> Block<'_> {
        // SAFETY: `self` stays borrowed, so this is the only part.
        unsafe { self.shared_part(rows, cols) }
    }

    /// # Safety
    /// Parts that exist at the same time must not overlap, and `self` must not be used meanwhile.
    #[inline]
    unsafe fn shared_part(&self, rows: Range<usize>, cols: Range<usize>) -> Block<'_> {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(cols.start <= cols.end && cols.end <= self.cols);
        Block {
            start: self.address(rows.start, cols.start),
            rows: rows.len(),
            cols: cols.len(),
            finish: self.finish.starting_at(rows.start, cols.start),
            ..*self
        }
    }

    /// Cuts the block into a grid and calls `body`, in parallel, on rectangles of its cells, with
    /// their rows and columns. A thread tends to get cells that follow each other, row by row or
    /// column by column; how many it gets at once depends on timing.
    pub fn for_grid(
        &mut self,
        rows: Cuts,
        cols: Cuts,
        by_column: bool,
        body: &CellBody<'_>,
    ) -> Allocated {
        let failure = OnceLock::new();
        let (outer, inner) = if by_column { (cols, rows) } else { (rows, cols) };
        let cells = |mut cells: Range<usize>| {
            while !cells.is_empty() {
                let (line, first) = (cells.start / inner.parts(), cells.start % inner.parts());
                let along = cells.len().min(inner.parts() - first);
                let lines = if first == 0 { cells.len() / along } else { 1 };
                cells.start += lines * along;
                let spans = (outer.span(line..line + lines), inner.span(first..first + along));
                let (rows, cols) = if by_column { (spans.1, spans.0) } else { spans };
                // SAFETY: each cell is visited once, and the parts of `Cuts` do not overlap.
                let part = unsafe { self.shared_part(rows.clone(), cols.clone()) };
                if let Err(error) = body(rows, cols, part) {
                    failure.get_or_init(|| error);
                }
            }
        };
        match rows.parts() * cols.parts() {
            _ if self.is_empty() => {}
            1 => cells(0..1),
            count => for_parts(count, &cells),
        }
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `body` on bands of rows, in parallel.
    pub fn for_rows(
        &mut self,
        rows: Cuts,
        body: impl Fn(Range<usize>, Block<'_>) -> Allocated + Sync,
    ) -> Allocated {
        self.for_grid(rows, Cuts::whole(self.cols), false, &|rows, _, band| body(rows, band))
    }

    /// Calls `body` on bands of columns, in parallel.
    pub fn for_cols(
        &mut self,
        cols: Cuts,
        body: impl Fn(Range<usize>, Block<'_>) -> Allocated + Sync,
    ) -> Allocated {
        self.for_grid(Cuts::whole(self.rows), cols, true, &|_, cols, band| body(cols, band))
    }

    /// Applies the finishing steps to values that were written without them.
    pub fn finish_in_place(&mut self) {
        let Finish { scale, bias, row_bias, residual, clamp } = self.finish;
        if scale.or(bias).or(row_bias).is_some() || residual.is_some() || clamp.is_some() {
            // SAFETY: these are the block's own rows.
            unsafe { self.finish_rows(self.start, self.stride) };
        }
    }

    /// Fills the block with `values`, finished, in parallel.
    pub fn finish_from(&mut self, values: &[f32]) -> Allocated {
        let cols = self.cols;
        self.for_rows(Cuts::for_work(self.rows, 1, values.len() / 4), |rows, mut band| {
            let values = &values[rows.start * cols..rows.end * cols];
            // SAFETY: `values` has the band's rows.
            unsafe { band.finish_rows(values.as_ptr(), cols) };
            Ok(())
        })
    }

    /// # Safety
    /// `source` must have as many rows and columns as the block, with rows `stride` apart.
    unsafe fn finish_rows(&mut self, source: *const f32, stride: usize) {
        with_isa!(|isa| for row in 0..self.rows {
            let (lanes, source, mut col) = (isa.f32().len(), source.wrapping_add(row * stride), 0);
            // SAFETY: no vector goes past the end of the row.
            unsafe {
                while col + 4 * lanes <= self.cols {
                    let mut tile = [isa.f32().zero(); 4];
                    for v in 0..4 {
                        tile[v] = isa.f32().load_ptr(source.add(col + v * lanes));
                    }
                    self.finish(isa, [tile], row, col, Lanes::all(isa));
                    col += 4 * lanes;
                }
                while col < self.cols {
                    let last = Lanes::first(isa, self.cols - col);
                    self.finish(isa, [[last.load(source.add(col))]], row, col, last);
                    col += lanes;
                }
            }
        });
    }

    /// Where an element is, or would be.
    #[inline(always)]
    pub fn address(&self, row: usize, col: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + col)
    }

    /// Starts fetching what [`Self::finish`] will touch for a tile.
    #[inline(always)]
    pub fn prefetch<I: Isa, const R: usize, const V: usize>(&self, isa: I, row: usize) {
        let lines = (V * isa.f32().len()).div_ceil(CACHE_LINE);
        let residual = self.finish.residual.map(|(terms, stride)| (terms.as_ptr(), stride));
        for (start, stride) in
            [Some((self.start.cast_const(), self.stride)), residual].into_iter().flatten()
        {
            for r in 0..R {
                for line in 0..lines {
                    isa.f32().prefetch(start.wrapping_add((row + r) * stride + line * CACHE_LINE));
                }
            }
        }
    }

    /// Loads a tile of `R` rows of `V` vectors, of which the last has only the lanes `last`.
    ///
    /// # Safety
    /// The tile must lie inside the block.
    #[inline(always)]
    pub unsafe fn load<I: Isa, const R: usize, const V: usize>(
        &self,
        isa: I,
        row: usize,
        col: usize,
        last: Lanes<I>,
    ) -> [[I::F32; V]; R] {
        let mut tile = [[isa.f32().zero(); V]; R];
        for v in 0..V {
            for r in 0..R {
                let source = self.address(row + r, col + v * isa.f32().len());
                // SAFETY: the caller's promise.
                tile[r][v] = unsafe { last.of_vector(v, V).load(source) };
            }
        }
        tile
    }

    /// Stores a tile as it is.
    ///
    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    pub unsafe fn store<I: Isa, const R: usize, const V: usize>(
        &mut self,
        isa: I,
        tile: [[I::F32; V]; R],
        row: usize,
        col: usize,
        last: Lanes<I>,
    ) {
        let (corner, stride) = (self.address(row, col), self.stride);
        for v in 0..V {
            for r in 0..R {
                let target = corner.wrapping_add(r * stride + v * isa.f32().len());
                // SAFETY: the caller's promise.
                unsafe { last.of_vector(v, V).store(tile[r][v], target) };
            }
        }
    }

    /// Applies the finishing steps to a tile, and stores it.
    ///
    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    pub unsafe fn finish<I: Isa, const R: usize, const V: usize>(
        &mut self,
        isa: I,
        mut tile: [[I::F32; V]; R],
        row: usize,
        col: usize,
        last: Lanes<I>,
    ) {
        let ops = isa.f32();
        // SAFETY: the tile lies inside the block, which `finished_by` checked the steps to cover.
        unsafe {
            if let Some(scale) = self.finish.scale {
                for v in 0..V {
                    let scale = last.of_vector(v, V).load(scale.as_ptr().add(col + v * ops.len()));
                    for r in 0..R {
                        tile[r][v] = ops.mul(tile[r][v], scale);
                    }
                }
            }
            if let Some(bias) = self.finish.bias {
                for v in 0..V {
                    let bias = last.of_vector(v, V).load(bias.as_ptr().add(col + v * ops.len()));
                    for r in 0..R {
                        tile[r][v] = ops.add(tile[r][v], bias);
                    }
                }
            }
            if let Some(bias) = self.finish.row_bias {
                for r in 0..R {
                    let bias = ops.splat(*bias.get_unchecked(row + r));
                    for v in 0..V {
                        tile[r][v] = ops.add(tile[r][v], bias);
                    }
                }
            }
            if let Some((terms, step)) = self.finish.residual {
                for v in 0..V {
                    for r in 0..R {
                        let term = terms.as_ptr().add((row + r) * step + col + v * ops.len());
                        tile[r][v] = ops.add(tile[r][v], last.of_vector(v, V).load(term));
                    }
                }
            }
            if let Some((least, greatest)) = self.finish.clamp {
                let (least, greatest) = (ops.splat(least), ops.splat(greatest));
                for v in 0..V {
                    for r in 0..R {
                        tile[r][v] = simd::min(isa, greatest, simd::max(isa, least, tile[r][v]));
                    }
                }
            }
            self.store(isa, tile, row, col, last);
        }
    }
}

/// What [`Block::for_grid`] calls with the rows and columns of its rectangle.
pub type CellBody<'a> = dyn Fn(Range<usize>, Range<usize>, Block<'_>) -> Allocated + Sync + 'a;

/// The floats in a cache line.
pub const CACHE_LINE: usize = 16;
