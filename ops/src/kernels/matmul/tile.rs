//! The inner loop of every product: a tile of sums that stays in registers.
//!
//! Each sum takes its terms in order of depth, whatever tile it falls in, so no way of cutting a
//! product changes a bit of the result.

#![allow(unsafe_code)]
// Indexed loops of constant length are what keeps a tile of vectors in registers.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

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
const fn panel_vectors(lanes: usize) -> usize {
    if lanes == 8 { 2 } else { MOST_VECTORS }
}

/// The columns of a full panel of the right operand.
pub fn panel_width() -> usize {
    let lanes = simd::lanes();
    lanes * panel_vectors(lanes)
}

/// Some rows of the left operand times one panel of the right, over some of the depth.
pub struct Strip<'a> {
    /// The left operand's elements.
    pub left: &'a [f32],
    /// Where its rows start.
    pub rows: &'a Offsets,
    /// Where its elements lie in a row.
    pub depth: &'a Offsets,
    /// A row of whole vectors for each step of depth.
    pub panel: &'a [f32],
    /// The distance to the following panel, which flat tiles may read too.
    pub panel_stride: usize,
    /// What the next strip will read, to be fetched from memory during this one.
    pub ahead: &'a [f32],
    /// Whether the output holds the sums over earlier depth.
    pub resume: bool,
    /// Whether this is the last of the depth.
    pub complete: bool,
}

impl Strip<'_> {
    /// Computes `out`, which is at most one tile wide.
    pub fn multiply(&self, out: &mut Block<'_>) {
        let rows = out.rows();
        assert!(
            rows == self.rows.values().len() && self.rows.fit_with(self.depth, self.left.len())
        );
        // Even heights, because a low tile cannot keep the multipliers busy.
        let tiles = rows.div_ceil(TILE_ROWS).max(1);
        let (height, taller) = if rows >= TILE_ROWS * (TILE_ROWS - 1) {
            (TILE_ROWS - 1, rows - tiles * (TILE_ROWS - 1))
        } else {
            (rows / tiles, rows % tiles)
        };
        let steps = (tiles * self.depth.values().len()).max(1);
        let ahead_step = size_of_val(self.ahead).div_ceil(steps).min(CACHE_LINE * size_of::<f32>());
        let mut ahead = (self.ahead.as_ptr(), ahead_step);
        let vectors = out.cols().div_ceil(simd::lanes());
        let cut = taller * (height + 1);
        for (height, rows) in [(height + 1, 0..cut), (height, cut..rows)] {
            if !rows.is_empty() {
                TILES[height - 1][vectors - 1](self, rows, &mut ahead, out);
            }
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
    let ops = isa.f32();
    let (depth, per_panel) = (strip.depth.values(), V.min(panel_vectors(ops.len())));
    let step = per_panel * ops.len();
    let second_panel = if V > per_panel { strip.panel_stride } else { 0 };
    assert!(second_panel + depth.len() * step <= strip.panel.len());
    assert!(rows.end <= out.rows() && out.cols().div_ceil(ops.len()) == V);
    let last = Lanes::first(isa, out.cols() - (V - 1) * ops.len());
    let (mut next, next_step) = *ahead;

    let mut row = rows.start;
    for starts in strip.rows.values()[rows].as_chunks::<R>().0 {
        let mut left = [strip.left.as_ptr(); R];
        for r in 0..R {
            left[r] = left[r].wrapping_add(starts[r]);
        }
        let mut right = strip.panel.as_ptr();
        // SAFETY: the asserts above keep the tile inside `out` and `right` inside the panels, and
        // the one in `Strip::multiply` keeps each row plus each offset inside the left operand.
        unsafe {
            let mut sums = [[ops.zero(); V]; R];
            if strip.resume {
                sums = out.load(isa, row, 0, last);
            }
            out.prefetch(isa, row..row + R, V * ops.len());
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
                right = right.add(step);
                if R > FLAT_TILE_ROWS {
                    ops.prefetch(next);
                    next = next.wrapping_byte_add(next_step);
                }
            }
            if strip.complete {
                out.finish(isa, sums, row, 0, last);
            } else {
                out.store(isa, sums, row, 0, last);
            }
        }
        row += R;
    }
    ahead.0 = next;
}
