//! The inner loop of every product: a tile of sums that stays in registers.
//!
//! Each sum takes its terms in order of depth, whatever tile it falls in, so no way of cutting a
//! product changes a bit of the result.

#![allow(unsafe_code)]
// Indexed loops of constant length are what keeps a tile of vectors in registers.
#![allow(clippy::needless_range_loop)]

use std::cell::Cell;
use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::pack::Panels;
use super::view::Offsets;
use crate::kernels::block::{Block, CACHE_LINE};
use crate::kernels::simd::{self, Lanes, lanes_of, with_isa};

/// The rows of a full tile.
pub const TILE_ROWS: usize = 6;
/// Tiles of up to this many rows have the registers to be [`MOST_VECTORS`] wide on any processor,
/// and need to be, to keep enough sums in flight.
pub const FLAT_TILE_ROWS: usize = 2;
/// The vectors in a row of the widest tile.
pub const MOST_VECTORS: usize = 4;

/// The vectors in a row of a panel. AVX2 has 16 registers, AVX-512 and NEON have 32.
pub const fn panel_vectors(lanes: usize) -> usize {
    if lanes == 8 { 2 } else { MOST_VECTORS }
}

/// The columns of a full panel of the right operand.
#[inline]
pub fn panel_width() -> usize {
    let lanes = simd::lanes();
    lanes * panel_vectors(lanes)
}

/// Some rows of the left operand, over some of the depth.
pub struct Band<'a> {
    /// The left operand's elements.
    pub left: &'a [f32],
    /// Where the rows start.
    pub rows: &'a Offsets,
    /// How they are cut into tiles.
    pub heights: &'a Heights,
    /// Where the elements lie in a row.
    pub depth: &'a Offsets,
    /// Whether the output holds the sums over earlier depth.
    pub resume: bool,
    /// Whether this is the last of the depth.
    pub complete: bool,
    /// Contiguous rows to fetch meanwhile, in place of panels that are in the cache already.
    pub next_left: Option<&'a [f32]>,
}

/// A band and one panel of the right operand.
struct Strip<'a> {
    band: &'a Band<'a>,
    /// A row of whole vectors for each step of depth.
    panel: &'a [f32],
    /// The distance between those rows.
    step: usize,
    /// The distance to the following panel, which flat tiles may read too.
    panel_stride: usize,
}

/// How some rows are cut into tiles, for all the strips over them.
pub struct Heights {
    /// Two heights, with the rows that have each. They differ by one, because a low tile cannot
    /// keep the multipliers busy.
    groups: [(usize, Range<usize>); 2],
    /// The bytes to prefetch at each step of depth, so that a strip fetches one panel.
    ahead_step: usize,
}

impl Heights {
    /// Cuts `rows` rows.
    pub fn new(rows: usize) -> Self {
        let tiles = rows.div_ceil(TILE_ROWS).max(1);
        let (height, taller) = (rows / tiles, rows % tiles);
        let cut = taller * (height + 1);
        let ahead_step = (panel_width() * size_of::<f32>()).div_ceil(tiles);
        Self {
            groups: [(height + 1, 0..cut), (height, cut..rows)],
            ahead_step: ahead_step.min(CACHE_LINE * size_of::<f32>()),
        }
    }
}

impl Band<'_> {
    /// Computes `out` from what `right` holds from row `top` down and from `first_col` on.
    pub fn multiply(&self, right: Panels<'_>, top: usize, first_col: usize, out: &mut Block<'_>) {
        assert!(self.rows.fit_with(self.depth, self.left.len()));
        let (width, rows, cols) = (panel_width(), out.rows(), out.cols());
        let strip = |cols: Range<usize>, ahead: &mut Ahead, out: &mut Block<'_>| {
            let panel = right.from(top, first_col + cols.start);
            let (step, across) = right.steps(first_col + cols.start);
            let strip = Strip { band: self, panel, step, panel_stride: width * across };
            let (vectors, mut out) = (simd::vectors(cols.len()), out.part(0..rows, cols));
            for (height, rows) in self.heights.groups.iter().filter(|group| !group.1.is_empty()) {
                TILES[height - 1][vectors - 1](&strip, rows.clone(), ahead, &mut out);
            }
        };

        let (mut col, mut nothing) = (0, (right.values.as_ptr(), 0));
        if rows <= FLAT_TILE_ROWS {
            // These take as long as reading the panels does. A recurrent layer reads the same ones
            // again and again, so every other time it starts with those that are still in the cache.
            thread_local!(static BACKWARDS: Cell<bool> = const { Cell::new(false) });
            let flat_width = simd::lanes() * MOST_VECTORS;
            let backwards = right.stride.is_none() && !BACKWARDS.replace(!BACKWARDS.get());
            col = cols - cols % flat_width;
            for start in (0..col).step_by(flat_width) {
                let start = if backwards { col - flat_width - start } else { start };
                strip(start..start + flat_width, &mut nothing, out);
            }
        }
        let bottom = top + self.depth.values().len();
        // All the strips together fetch as many rows as they compute.
        let left_step = || (TILE_ROWS * size_of::<f32>()).div_ceil(cols.div_ceil(width).max(1));
        let mut left_ahead = self.next_left.map(|next| (next.as_ptr(), left_step()));
        while col < cols {
            let end = cols.min(col + width);
            // What will be read next is fetched from memory during this strip.
            let ahead = match (end < cols, bottom < right.depth, first_col + cols < right.cols) {
                (true, ..) => Some(right.from(top, first_col + end)),
                (_, true, _) => Some(right.from(bottom, first_col)),
                (.., true) => Some(right.from(0, first_col + cols)),
                _ => None,
            };
            let mut ahead = ahead.map_or(nothing, |next| (next.as_ptr(), self.heights.ahead_step));
            strip(col..end, left_ahead.as_mut().unwrap_or(&mut ahead), out);
            col = end;
        }
    }
}

/// The next address to prefetch, and the bytes by which it moves with each step of depth.
type Ahead = (*const f32, usize);
type Tiles = fn(&Strip<'_>, Range<usize>, &mut Ahead, &mut Block<'_>);

const fn widths<const R: usize>() -> [Tiles; MOST_VECTORS] {
    [tiles::<R, 1>, tiles::<R, 2>, tiles::<R, 3>, tiles::<R, 4>]
}

static TILES: [[Tiles; MOST_VECTORS]; TILE_ROWS] =
    [widths::<1>(), widths::<2>(), widths::<3>(), widths::<4>(), widths::<5>(), widths::<6>()];

fn tiles<const R: usize, const V: usize>(
    strip: &Strip<'_>,
    rows: Range<usize>,
    ahead: &mut Ahead,
    out: &mut Block<'_>,
) {
    with_isa!(|isa| tiles_on::<_, R, V>(isa, strip, rows, ahead, out));
}

/// Computes `rows` of `out` in tiles of `R` rows of `V` vectors.
#[inline(always)]
fn tiles_on<I: Isa, const R: usize, const V: usize>(
    isa: I,
    strip: &Strip<'_>,
    rows: Range<usize>,
    ahead: &mut Ahead,
    out: &mut Block<'_>,
) {
    if const { V > panel_vectors(lanes_of::<I>()) && R > FLAT_TILE_ROWS } {
        unreachable!("only flat tiles span two panels");
    }
    let (ops, band) = (isa.f32(), strip.band);
    let (depth, per_panel) = (band.depth.values(), V.min(panel_vectors(ops.len())));
    let (step, second_panel) = (strip.step, if V > per_panel { strip.panel_stride } else { 0 });
    let end_of_row = |row: usize| row * step + second_panel + per_panel * ops.len();
    assert!(depth.len().checked_sub(1).is_none_or(|last| end_of_row(last) <= strip.panel.len()));
    assert!(rows.end <= out.rows() && out.cols().div_ceil(ops.len()) == V);
    let last = Lanes::first(isa, out.cols() - (V - 1) * ops.len());
    let (mut next, next_step) = *ahead;

    let mut row = rows.start;
    for starts in band.rows.values()[rows].as_chunks::<R>().0 {
        let mut left = [band.left.as_ptr(); R];
        for r in 0..R {
            left[r] = left[r].wrapping_add(starts[r]);
        }
        let mut right = strip.panel.as_ptr();
        // SAFETY: the asserts above keep the tile inside `out` and `right` inside the panels, and
        // the one in `Band::multiply` keeps each row plus each offset inside the left operand.
        unsafe {
            let mut sums = [[ops.zero(); V]; R];
            if band.resume {
                sums = out.load(isa, row, 0, last);
            }
            out.prefetch::<I, R, V>(isa, row);
            for &offset in depth {
                let mut columns = [ops.zero(); V];
                for v in 0..V {
                    let at = v / per_panel * second_panel + v % per_panel * ops.len();
                    columns[v] = ops.load_ptr(right.add(at));
                }
                for r in 0..R {
                    let factor = ops.splat(*left[r].add(offset));
                    for v in 0..V {
                        sums[r][v] = ops.mul_add(factor, columns[v], sums[r][v]);
                    }
                }
                right = right.wrapping_add(step);
                if R > FLAT_TILE_ROWS {
                    ops.prefetch(next);
                    next = next.wrapping_byte_add(next_step);
                }
            }
            if band.complete {
                out.finish(isa, sums, row, 0, last);
            } else {
                out.store(isa, sums, row, 0, last);
            }
        }
        row += R;
    }
    ahead.0 = next;
}
