//! Convolution: the choice of a method, the filter in that method's form, and the forward pass.

mod gradient;
mod patches;
mod pooled;
#[cfg(test)]
mod tests;
mod winograd;

use self::patches::Patches;
pub use self::pooled::Pooled;
pub use self::winograd::Tiling;
use super::block::{Block, CACHE_LINE, Finish};
use super::cuts::{Cuts, parts_for, saturate};
use super::layout::{Images, Order, for_chunks};
use super::matmul::tile::TILE_ROWS;
use super::matmul::{Axis, Matrix, Packed, Right, copy, multiply, product_cycles};
use super::scratch::{Allocated, Floats};
use super::window::{Reduction, Window, reduce};

/// A filter with more floats than this does not stay in the cache, and is worth reading only for
/// this many rows of its product, even if those do not fit either.
const LARGE_FILTER: usize = 256 << 10;
const ROWS_FOR_LARGE_FILTER: usize = 96;

/// The sizes of a convolution.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The number of images.
    pub batch: usize,
    /// The window's way over an image.
    pub window: Window,
    /// The number of groups, which each see only their own channels.
    pub groups: usize,
    /// The input channels of a group.
    pub inputs: usize,
    /// The output channels of a group.
    pub outputs: usize,
    /// The layout of the filter, which has an "image" for each output channel.
    pub filter_order: Order,
}

/// A way to compute with a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// Each channel by itself, forward or backward.
    Depthwise,
    /// The patches of the input times the filter.
    Direct,
    /// Fewer products, on transformed tiles.
    Winograd(Tiling),
    /// The output's gradient times the filter.
    Backward,
}

/// A filter in the form that a [`Method`] reads.
pub enum Filter {
    /// A row of channels for each tap.
    Rows(Floats),
    /// A right operand for each group.
    Groups(Vec<Packed>),
    /// A right operand for each point of a transformed tile, one under the other.
    Transformed(Tiling, Packed),
}

impl Convolution {
    /// The shape of the input.
    pub fn input(&self, order: Order) -> Images {
        let (channels, pixels) = (self.groups * self.inputs, self.window.input_pixels());
        Images { batch: self.batch, channels, pixels, order }
    }

    /// The shape of the output.
    pub fn output(&self, order: Order) -> Images {
        let (channels, pixels) = (self.groups * self.outputs, self.window.output_pixels());
        Images { batch: self.batch, channels, pixels, order }
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.inputs == 1 && self.outputs == 1
    }

    /// The terms in each sum.
    fn depth(&self) -> usize {
        self.window.taps() * self.inputs
    }

    /// The fastest forward method. Winograd's, which rounds differently and spreads an infinity
    /// over its tile, is considered only if `rearrange` allows it.
    pub fn forward_method(&self, rearrange: bool) -> Method {
        if self.is_depthwise() {
            return Method::Depthwise;
        }
        rearrange.then(|| Tiling::fastest(self)).flatten().map_or(Method::Direct, Method::Winograd)
    }

    /// The method for [`Self::input_gradient`].
    pub fn backward_method(&self) -> Method {
        if self.is_depthwise() { Method::Depthwise } else { Method::Backward }
    }

    /// The filter with a row for each tap and input channel, and `outputs` columns.
    fn filter_matrix<'a>(&self, values: &'a [f32], outputs: usize) -> Matrix<'a> {
        let (taps, inputs) = (self.window.taps(), self.inputs);
        let rows = match self.filter_order {
            Order::ChannelsFirst => Axis::new([(taps, 1), (inputs, taps)]),
            Order::ChannelsLast => Axis::new([(taps, inputs), (inputs, 1)]),
        };
        Matrix { values, rows, cols: Axis::new([(outputs, self.depth())]) }
    }

    /// Brings a filter into the form that `method` reads.
    pub fn prepare(&self, method: Method, filter: &[f32]) -> Allocated<Filter> {
        let groups = (0..self.groups).map(|group| {
            self.filter_matrix(filter, self.outputs).shifted(group * self.outputs * self.depth())
        });
        Ok(match method {
            Method::Depthwise => {
                let mut rows = Floats::new(filter.len())?;
                copy(self.filter_matrix(filter, self.groups), Block::new(&mut rows, self.groups))?;
                Filter::Rows(rows)
            }
            Method::Direct => Filter::Groups(groups.map(Packed::new).collect::<Allocated<_>>()?),
            Method::Backward => Filter::Groups(
                groups.map(|group| Packed::new(group.transposed())).collect::<Allocated<_>>()?,
            ),
            Method::Winograd(tiling) => {
                let matrix = self.filter_matrix(filter, self.outputs);
                Filter::Transformed(tiling, tiling.transform_filter(&matrix)?)
            }
        })
    }

    /// Convolves `input`. `out` has a row for each output pixel.
    pub fn forward(&self, input: &[f32], order: Order, filter: &Filter, out: Block) -> Allocated {
        let (shape, pixels) = (self.input(order), self.window.output_pixels());
        let (floats, rows, points) = match filter {
            Filter::Transformed(tiling, _) => tiling.footprint(self),
            _ => (shape.each(), pixels, self.window.taps()),
        };
        let is_large = points * self.inputs * self.outputs > LARGE_FILTER;
        let least =
            if is_large { ROWS_FOR_LARGE_FILTER } else { 2 * TILE_ROWS }.div_ceil(rows.max(1));
        for_chunks(out, pixels, (floats, least), &|images, mut out| {
            let (shape, input) = shape.part(&images, input);
            let chunk = Self { batch: images.len(), ..*self };
            match filter {
                Filter::Rows(rows) => {
                    reduce(&self.window, Reduction::Weighted(rows), &shape.read(input)?, out)
                }
                Filter::Transformed(tiling, filter) => {
                    tiling.convolve(&chunk, &shape.read(input)?, filter, out)
                }
                Filter::Groups(filters) => {
                    let patches = Patches::new(&chunk, input, order)?;
                    self.for_groups(&mut out, self.depth(), &|group, out| {
                        multiply(patches.of_group(group), Right::Packed(&filters[group]), out)
                    })
                }
            }
        })
    }

    /// Whether [`Self::forward_planes`] applies: each pixel's channels are only mixed.
    pub fn mixes_planes(&self) -> bool {
        self.window.is_pointwise()
            && self.window.output_pixels() >= 2 * CACHE_LINE
            && !self.is_depthwise()
    }

    /// Convolves images that have and keep their channels first, as the filter times each group's planes.
    pub fn forward_planes(
        &self,
        input: &[f32],
        filter: &[f32],
        bias: Option<&[f32]>,
        out: &mut [f32],
    ) -> Allocated {
        let (inputs, outputs, pixels) = (self.inputs, self.outputs, self.window.output_pixels());
        let mut out = Block::new(out, pixels);
        let cycles = product_cycles(out.rows(), pixels, inputs);
        let parts = Some(out.rows() / outputs)
            .filter(|products| saturate(*products))
            .map_or(1, |_| parts_for(cycles));
        out.for_rows(Cuts::new(out.rows(), outputs, parts), |planes, mut out| {
            for (start, plane) in planes.enumerate().step_by(outputs) {
                let (channel, out) =
                    (plane % (self.groups * outputs), out.part(start..start + outputs, 0..pixels));
                let left = Matrix::new(&filter[channel * inputs..], outputs, inputs);
                let right =
                    Matrix::new(&input[plane / outputs * inputs * pixels..], inputs, pixels);
                let row_bias = bias.map(|bias| &bias[channel..]);
                let out = out.finished_by(Finish { row_bias, ..Finish::default() });
                multiply(left, Right::Plain(right), out)?;
            }
            Ok(())
        })
    }

    /// Calls `product` with each group's columns of `out`, whose sums have `depth` terms.
    fn for_groups(
        &self,
        out: &mut Block<'_>,
        depth: usize,
        product: &(dyn Fn(usize, Block<'_>) -> Allocated + Sync),
    ) -> Allocated {
        let (rows, width) = (out.rows(), out.cols() / self.groups);
        let cycles = product_cycles(rows, width, depth).saturating_mul(self.groups);
        // Threads that write the same cache lines would slow each other down.
        let unit = width * CACHE_LINE.div_ceil(width.max(1));
        out.for_cols(Cuts::for_work(out.cols(), unit, cycles), |cols, mut out| {
            (0..cols.len()).step_by(width).try_for_each(|start| {
                product((cols.start + start) / width, out.part(0..rows, start..start + width))
            })
        })
    }
}
