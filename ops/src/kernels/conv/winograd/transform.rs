//! Evaluation of tiles at Winograd's points, and interpolation from them.
//!
//! A side of 6 uses the points 0, ±[`A`], ±[`B`] and infinity; a side of 4 uses 0, ±1 and infinity.

#![allow(unsafe_code)]
// Indexed loops of constant length are what keeps a tile of vectors in registers.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::Tiling;
use crate::kernels::block::Block;
use crate::kernels::matmul::pack::padded;
use crate::kernels::scratch::{Allocated, Scratch};
use crate::kernels::simd::{Lanes, with_isa};
use crate::kernels::window::Span;

/// Nearly reciprocal points round less than 1 and 2 do, and the powers of these are exact.
const A: f32 = 0.625;
const B: f32 = 1.5;
/// The longest side of a tile.
const SIDE: usize = 6;

/// For each point, the weights of a filter's taps along one direction.
pub fn filter_weights(side: usize, kernel: usize) -> Vec<Vec<f32>> {
    let points: &[f32] = if side == SIDE { &[0.0, A, -A, B, -B] } else { &[0.0, 1.0, -1.0] };
    let finite = points.iter().map(|point| {
        let others = points.iter().filter(|other| *other != point);
        let divisor: f32 = others.map(|other| point - other).product();
        (0..kernel as i32).map(|power| point.powi(power) / divisor).collect()
    });
    finite.chain([(1..=kernel).map(|tap| f32::from(tap == kernel)).collect()]).collect()
}

/// Transforms the first `T` inputs along one direction.
#[inline(always)]
fn evaluate_line<I: Isa, const T: usize>(isa: I, d: [I::F32; SIDE]) -> [I::F32; SIDE] {
    let ops = isa.f32();
    if T < SIDE {
        let (odd, even) = (d[1], d[2]);
        let ends = (ops.sub(even, d[0]), ops.sub(d[3], odd));
        return [ends.0, ops.add(even, odd), ops.sub(even, odd), ends.1, d[4], d[5]];
    }
    let (a, b, aa, bb) = (ops.splat(A), ops.splat(B), ops.splat(A * A), ops.splat(B * B));
    let (even_a, odd_a) = (ops.mul_sub_from(bb, d[2], d[4]), ops.mul_sub_from(bb, d[1], d[3]));
    let (even_b, odd_b) = (ops.mul_sub_from(aa, d[2], d[4]), ops.mul_sub_from(aa, d[1], d[3]));
    [
        ops.mul_sub_from(aa, ops.mul_sub_from(bb, d[0], d[2]), even_a),
        ops.mul_add(a, odd_a, even_a),
        ops.mul_sub_from(a, odd_a, even_a),
        ops.mul_add(b, odd_b, even_b),
        ops.mul_sub_from(b, odd_b, even_b),
        ops.mul_sub_from(aa, odd_a, ops.mul_sub_from(bb, d[3], d[5])),
    ]
}

/// Gives the first `M` outputs from the sums at `T` points, along one direction.
#[inline(always)]
fn interpolate_line<I: Isa, const T: usize, const M: usize>(
    isa: I,
    s: [I::F32; SIDE],
) -> [I::F32; 4] {
    let ops = isa.f32();
    let (even_a, odd_a) = (ops.add(s[1], s[2]), ops.sub(s[1], s[2]));
    if T < SIDE {
        return [ops.add(s[0], even_a), ops.add(odd_a, s[3]), s[0], s[0]];
    }
    let (even_b, odd_b) = (ops.add(s[3], s[4]), ops.sub(s[3], s[4]));
    let second = ops.mul_add(ops.splat(A), odd_a, ops.mul(ops.splat(B), odd_b));
    [
        ops.add(ops.add(s[0], even_a), even_b),
        if M == 2 { ops.add(second, s[5]) } else { second },
        ops.mul_add(ops.splat(A * A), even_a, ops.mul(ops.splat(B * B), even_b)),
        ops.mul_add(ops.splat(A * A * A), odd_a, ops.mul_add(ops.splat(B * B * B), odd_b, s[5])),
    ]
}

/// The tiles of a batch, counted row by row and image by image.
#[derive(Clone, Copy)]
pub struct Tiles {
    /// Their size.
    pub tiling: Tiling,
    /// The rows of tiles in an image.
    pub down: usize,
    /// The tiles in a row.
    pub across: usize,
    height: Span,
    width: Span,
}

impl Tiles {
    /// The tiles that cover the outputs of two spans.
    pub fn new(tiling: Tiling, height: Span, width: Span) -> Self {
        let [down, across] = [height, width].map(|span| span.output.div_ceil(tiling.outputs));
        Self { tiling, down, across, height, width }
    }

    /// The number of tiles in `batch` images.
    pub fn count(&self, batch: usize) -> usize {
        batch * self.down * self.across
    }

    /// The output pixels in a full row of tiles.
    pub fn row_pixels(&self) -> usize {
        self.tiling.outputs * self.width.output
    }

    /// The tiles of some output pixels that make up whole rows of tiles.
    pub fn covering(&self, pixels: Range<usize>) -> Range<usize> {
        let image = self.height.output * self.width.output;
        let first =
            |pixel| self.count(pixel / image) + pixel % image / self.row_pixels() * self.across;
        first(pixels.start)..first(pixels.end)
    }

    /// The image of a tile, and the row and column of its first output.
    #[inline(always)]
    fn locate(&self, tile: usize) -> (usize, usize, usize) {
        let (row, side) = (tile / self.across, self.tiling.outputs);
        (row / self.down, row % self.down * side, tile % self.across * side)
    }

    /// Transforms tiles of `input` from `first` on. `points` has a row for each point, in which
    /// each tile has whole vectors for its channels.
    pub fn evaluate(
        &self,
        first: usize,
        input: &[f32],
        channels: usize,
        mut points: Block<'_>,
    ) -> Allocated {
        let zeros = Scratch::zeros(channels)?;
        match self.tiling.side() {
            SIDE => {
                with_isa!(|isa| self.evaluate_on::<_, SIDE>(isa, first, input, &zeros, &mut points))
            }
            _ => with_isa!(|isa| self.evaluate_on::<_, 4>(isa, first, input, &zeros, &mut points)),
        }
        Ok(())
    }

    #[inline(always)]
    fn evaluate_on<I: Isa, const T: usize>(
        &self,
        isa: I,
        first: usize,
        input: &[f32],
        zeros: &[f32],
        points: &mut Block<'_>,
    ) {
        let (channels, lanes) = (zeros.len(), isa.f32().len());
        let width = channels.next_multiple_of(lanes);
        assert!(points.rows() == T * T);
        for index in 0..points.cols() / width {
            let (image, top, left) = self.locate(first + index);
            let mut pixels = [[zeros.as_ptr(); T]; T];
            for y in 0..T {
                for x in 0..T {
                    // Positions before the input wrap around to beyond it.
                    let (row, col) = (self.height.position(top, y), self.width.position(left, x));
                    if row < self.height.input && col < self.width.input {
                        let pixel = (image * self.height.input + row) * self.width.input + col;
                        pixels[y][x] = input[pixel * channels..][..channels].as_ptr();
                    }
                }
            }
            let mut channel = 0;
            // SAFETY: each pixel has `channels` floats, and `points` has `width` for this tile.
            unsafe {
                while channel + lanes <= channels {
                    evaluate_tile(isa, &pixels, channel, Lanes::all(isa), points, index * width);
                    channel += lanes;
                }
                if channel < channels {
                    let last = Lanes::first(isa, channels - channel);
                    evaluate_tile(isa, &pixels, channel, last, points, index * width);
                }
            }
        }
    }

    /// Computes and finishes the output `pixels`. The sums at a point start `stride` after those
    /// at the last, and each tile has whole vectors there.
    pub fn interpolate(&self, pixels: Range<usize>, sums: &[f32], stride: usize, mut out: Block) {
        let out = &mut out;
        match (self.tiling.side(), self.tiling.outputs) {
            (SIDE, 4) => {
                with_isa!(|isa| self.interpolate_on::<_, SIDE, 4>(isa, pixels, sums, stride, out))
            }
            (SIDE, _) => {
                with_isa!(|isa| self.interpolate_on::<_, SIDE, 2>(isa, pixels, sums, stride, out))
            }
            _ => with_isa!(|isa| self.interpolate_on::<_, 4, 2>(isa, pixels, sums, stride, out)),
        }
    }

    #[inline(always)]
    fn interpolate_on<I: Isa, const T: usize, const M: usize>(
        &self,
        isa: I,
        pixels: Range<usize>,
        sums: &[f32],
        stride: usize,
        out: &mut Block<'_>,
    ) {
        let ops = isa.f32();
        let (channels, width, line) = (out.cols(), padded(out.cols()), self.width.output);
        for (index, tile) in self.covering(pixels.clone()).enumerate() {
            let (image, top, left) = self.locate(tile);
            let (rows, cols) = (M.min(self.height.output - top), M.min(line - left));
            let corner = (image * self.height.output + top) * line + left - pixels.start;
            assert!(corner < out.rows() && corner + (rows - 1) * line + cols <= out.rows());
            let sums = sums[index * width..][..(T * T - 1) * stride + width].as_ptr();
            for channel in (0..channels).step_by(ops.len()) {
                let mut columns = [[ops.zero(); 4]; T];
                for x in 0..T {
                    let mut column = [ops.zero(); SIDE];
                    for y in 0..T {
                        // SAFETY: `sums` was cut to reach the last point's last vector.
                        column[y] =
                            unsafe { ops.load_ptr(sums.add((y * T + x) * stride + channel)) };
                    }
                    columns[x] = interpolate_line::<I, T, M>(isa, column);
                }
                let lanes = Lanes::first(isa, channels - channel);
                for y in 0..rows {
                    let mut row = [ops.zero(); SIDE];
                    for x in 0..T {
                        row[x] = columns[x][y];
                    }
                    let row = interpolate_line::<I, T, M>(isa, row);
                    let mut whole = [[ops.zero()]; M];
                    for x in 0..M {
                        whole[x][0] = row[x];
                    }
                    // SAFETY: the assert above keeps the rows inside `out`, and `lanes` the columns.
                    unsafe {
                        if cols == M {
                            out.finish(isa, whole, corner + y * line, channel, lanes);
                        } else {
                            for x in 0..cols {
                                out.finish(isa, [whole[x]], corner + y * line + x, channel, lanes);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Transforms one vector of a tile's channels into the columns of `points` from `start` on.
///
/// # Safety
/// Each pixel must have `lanes` at `channel`, and `points` `T * T` rows with a vector there.
#[inline(always)]
unsafe fn evaluate_tile<I: Isa, const T: usize>(
    isa: I,
    pixels: &[[*const f32; T]; T],
    channel: usize,
    lanes: Lanes<I>,
    points: &mut Block<'_>,
    start: usize,
) {
    let ops = isa.f32();
    let mut columns = [[ops.zero(); SIDE]; T];
    for x in 0..T {
        for y in 0..T {
            // SAFETY: the caller's promise.
            columns[x][y] = unsafe { lanes.load(pixels[y][x].add(channel)) };
        }
        columns[x] = evaluate_line::<I, T>(isa, columns[x]);
    }
    for y in 0..T {
        let mut row = [ops.zero(); SIDE];
        for x in 0..T {
            row[x] = columns[x][y];
        }
        let row = evaluate_line::<I, T>(isa, row);
        for x in 0..T {
            // SAFETY: the caller's promise.
            unsafe { ops.store_ptr(row[x], points.address(y * T + x, start + channel)) };
        }
    }
}
