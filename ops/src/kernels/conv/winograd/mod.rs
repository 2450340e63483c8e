//! Winograd's convolution, as in Lavin and Gray's "Fast Algorithms for Convolutional Neural Networks".
//!
//! The output is cut into square tiles. Filter and input tiles are taken as polynomials and
//! evaluated at a few points in each direction. At each point the sum over channels is one matrix
//! product, and the output is interpolated from those: 36 products for 16 pixels of a 3×3
//! convolution, where the direct way takes 144.

mod transform;

use self::transform::{Tiles, filter_weights};
use super::Convolution;
use crate::kernels::block::{Block, CACHE_LINE};
use crate::kernels::cuts::{Cuts, parts_for, shifted};
use crate::kernels::matmul::pack::{pack, padded};
use crate::kernels::matmul::{Matrix, Packed, multiply_series, product_cycles};
use crate::kernels::scratch::{Allocated, Scratch, count};
use crate::kernels::simd;
use crate::kernels::window::Span;

/// With fewer channels the transforms cost more than they save.
const LEAST_CHANNELS: usize = 16;
/// A smaller convolution would save microseconds, which are not worth the rounding.
const LEAST_PRODUCTS: usize = 2 << 20;
/// The floats that one core loads from memory in ten cycles.
const FLOATS_IN_TEN_CYCLES: usize = 16;
/// A band of an image has at least this many tiles, for which the whole filter is read, and more
/// while their transforms fit in the second-level cache.
const LEAST_BAND_TILES: usize = 12;
const BAND_FLOATS: usize = 96 << 10;
/// An image with fewer bands is done at once, and threads share each step.
const LEAST_BANDS: usize = 8;

/// The sides of an output tile and of the filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    outputs: usize,
    kernel: usize,
}

impl Tiling {
    /// Larger tiles would round too much.
    pub const ALL: [Self; 3] = [
        Self { outputs: 2, kernel: 3 },
        Self { outputs: 4, kernel: 3 },
        Self { outputs: 2, kernel: 5 },
    ];

    /// Whether this tiling can compute `conv`.
    pub fn suits(&self, conv: &Convolution) -> bool {
        let [deep, down, across] = conv.window.0;
        let dense = |span: Span| (span.kernel, span.stride, span.dilation) == (self.kernel, 1, 1);
        conv.groups == 1 && deep == Span::UNIT && dense(down) && dense(across)
    }

    /// The tiling that is expected to be fastest, if any beats the direct method.
    pub fn fastest(conv: &Convolution) -> Option<Self> {
        let stops = conv.batch * conv.window.output_pixels();
        let products = count([stops, conv.depth(), conv.outputs]);
        if conv.inputs.min(conv.outputs) < LEAST_CHANNELS || products < LEAST_PRODUCTS {
            return None;
        }
        // The filter comes from memory, mostly while the arithmetic goes on.
        let cycles = |points: usize, rows: usize, depth: usize| {
            let arithmetic = product_cycles(rows, conv.outputs, depth).saturating_mul(points);
            let loading = count([points, depth, conv.outputs, 10]) / FLOATS_IN_TEN_CYCLES;
            arithmetic.max(loading).saturating_add(arithmetic.min(loading) / 3)
        };
        let direct = cycles(1, stops, conv.depth());
        let tiled = Self::ALL.into_iter().filter(|tiling| tiling.suits(conv)).map(|tiling| {
            let (points, tiles) = (tiling.points(), tiling.tiles(conv).count(conv.batch));
            let transforms = tiling.transform_cycles(tiles, conv.inputs + conv.outputs);
            (cycles(points, tiles, conv.inputs).saturating_add(transforms), tiling)
        });
        tiled.min_by_key(|choice| choice.0).filter(|best| best.0 < direct).map(|best| best.1)
    }

    /// For one image: the floats of its transforms, the rows of a product, and the products.
    pub fn footprint(&self, conv: &Convolution) -> (usize, usize, usize) {
        let tiles = self.tiles(conv).count(1);
        (count([tiles, self.points(), conv.inputs + conv.outputs]), tiles, self.points())
    }

    /// The side of an input tile.
    fn side(&self) -> usize {
        self.outputs + self.kernel - 1
    }

    fn points(&self) -> usize {
        self.side() * self.side()
    }

    fn tiles(&self, conv: &Convolution) -> Tiles {
        Tiles::new(*self, conv.window.0[1], conv.window.0[2])
    }

    fn transform_cycles(&self, tiles: usize, channels: usize) -> usize {
        count([tiles, self.points(), simd::vectors(channels), 4])
    }

    /// Transforms a filter that has a row for each tap and input channel.
    pub fn transform_filter(&self, filter: &Matrix<'_>) -> Allocated<Packed> {
        let (side, kernel) = (self.side(), self.kernel);
        let inputs = filter.rows.len() / (kernel * kernel);
        let weights = filter_weights(side, kernel);
        // Each output is a weighted sum of `kernel` inputs of the same length.
        let combine = |inputs: &[f32], outputs: &mut [f32]| {
            let len = inputs.len() / kernel;
            for (weights, output) in weights.iter().zip(outputs.chunks_mut(len)) {
                output.fill(0.0);
                for (weight, input) in weights.iter().zip(inputs.chunks(len)) {
                    output.iter_mut().zip(input).for_each(|(sum, term)| *sum += weight * term);
                }
            }
        };
        Packed::by_panel(self.points() * inputs, filter.cols.len(), &|cols, panel| {
            let tap = inputs * padded(cols.len());
            let (mut taps, mut rows) =
                (Scratch::new(kernel * kernel * tap)?, Scratch::new(side * kernel * tap)?);
            pack(filter, 0..filter.rows.len(), cols, &mut taps);
            combine(&taps, &mut rows);
            rows.chunks(kernel * tap)
                .zip(panel.chunks_mut(side * tap))
                .for_each(|(row, points)| combine(row, points));
            Ok(())
        })
    }

    /// Convolves `input`, which has its channels last.
    pub fn convolve(
        &self,
        conv: &Convolution,
        input: &[f32],
        filter: &Packed,
        mut out: Block<'_>,
    ) -> Allocated {
        let tiles = self.tiles(conv);
        let work = Work { conv, tiles, input, filter };
        let fitting = BAND_FLOATS / (self.points() * (conv.inputs + conv.outputs) * tiles.across);
        let band_rows =
            fitting.min(tiles.down / LEAST_BANDS).max(LEAST_BAND_TILES.div_ceil(tiles.across));
        let bands = tiles.down / band_rows;
        if bands < LEAST_BANDS {
            return work.run(0, out, true);
        }
        let pixels = conv.window.output_pixels();
        (0..conv.batch).try_for_each(|image| {
            let mut out = out.part(shifted(&(0..pixels), image * pixels), 0..conv.outputs);
            let row = tiles.row_pixels();
            out.for_rows(Cuts::new(pixels, row, bands), |share, mut out| {
                let bands = Cuts::new(share.len(), row, share.len().div_ceil(row) / band_rows);
                bands.iter().try_for_each(|band| {
                    let first = image * pixels + share.start + band.start;
                    work.run(first, out.part(band, 0..conv.outputs), false)
                })
            })
        })
    }
}

struct Work<'a> {
    conv: &'a Convolution,
    tiles: Tiles,
    input: &'a [f32],
    filter: &'a Packed,
}

impl Work<'_> {
    /// Computes `out`, which is whole rows of tiles from output pixel `first` on. Threads share
    /// the three steps if `split`.
    fn run(&self, first: usize, mut out: Block<'_>, split: bool) -> Allocated {
        let (tiling, inputs, outputs) = (self.tiles.tiling, self.conv.inputs, self.conv.outputs);
        let tiles = self.tiles.covering(first..first + out.rows());
        let cuts =
            |len, unit, cycles| Cuts::new(len, unit, if split { parts_for(cycles) } else { 1 });
        // The odd cache line keeps the points of a tile out of each other's cache sets.
        let stride = |channels| {
            (tiles.len() * padded(channels)).next_multiple_of(2 * CACHE_LINE) + CACHE_LINE
        };
        let (input_stride, sum_stride) = (stride(inputs), stride(outputs));

        let mut points = Scratch::new(count([tiling.points(), input_stride]))?;
        let (width, cycles) = (padded(inputs), tiling.transform_cycles(tiles.len(), inputs));
        let mut block = Block::new(&mut points, input_stride);
        let mut block = block.part(0..tiling.points(), 0..tiles.len() * width);
        block.for_cols(cuts(block.cols(), width, cycles), |cols, points| {
            self.tiles.evaluate(tiles.start + cols.start / width, self.input, inputs, points)
        })?;

        let mut sums = Scratch::new(count([tiling.points(), sum_stride]))?;
        let cycles = product_cycles(tiling.points() * tiles.len(), outputs, inputs);
        let parts = cuts(tiling.points(), 1, cycles);
        Block::new(&mut sums, sum_stride).for_rows(parts, |band, sums| {
            let left =
                Matrix::strided(&points[band.start * input_stride..], tiles.len(), inputs, width);
            multiply_series(left, input_stride, self.filter, band.start, sums);
            Ok(())
        })?;

        let pixels = self.conv.window.output_pixels();
        let unit = if out.rows() > pixels { pixels } else { self.tiles.row_pixels() };
        let cycles = tiling.transform_cycles(tiles.len(), outputs);
        out.for_rows(cuts(out.rows(), unit, cycles), |band, out| {
            let band = shifted(&band, first);
            let skipped = self.tiles.covering(band.clone()).start - tiles.start;
            self.tiles.interpolate(band, &sums[skipped * padded(outputs)..], sum_stride, out);
            Ok(())
        })
    }
}
