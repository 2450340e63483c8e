//! Convolution as products of the filter with the input's patches, laid out as columns.

use std::ops::Range;

use varflow::cuda::Result;

use super::{Launcher, Matrices, Product, Region, WINDOW};
use crate::kernels::conv::Convolution;
use crate::kernels::layout::{Images, Order};
use crate::kernels::normalize::Channels;
use crate::kernels::scratch::count;
use crate::kernels::window::Window;

/// The floats of columns that are made at a time, unless one image has more.
const MAX_COLUMNS: usize = 16 << 20;

impl Window {
    /// The struct `Window` of window.cu.
    pub fn record(&self) -> [usize; 18] {
        bytemuck::cast(self.0.map(|span| {
            [span.input, span.output, span.kernel, span.stride, span.dilation, span.pad as usize]
        }))
    }
}

impl Images {
    /// The struct `Images` of window.cu.
    pub fn record(&self) -> [usize; 3] {
        [self.channels, self.pixels, (self.order == Order::ChannelsLast).into()]
    }

    /// For each image and group, a matrix of channels by pixels.
    fn matrices(&self, first: Region, groups: usize) -> Matrices {
        let (transposed, channels) = (self.order == Order::ChannelsLast, self.channels / groups);
        let (leading, group) = if transposed {
            (self.channels, channels)
        } else {
            (self.pixels, channels * self.pixels)
        };
        Matrices { first, leading, transposed, strides: [self.each(), group] }
    }
}

impl Channels {
    /// The struct `Channels` of normalize.cu, which is also a shape that the array has.
    pub fn record(&self) -> [usize; 3] {
        [self.outer, self.count, self.inner]
    }
}

/// A convolution whose input, filter and output have one layout. The *columns* of an image's group
/// are a matrix with a row for each term of a sum, and a column for each output pixel.
#[derive(Clone, Copy)]
pub struct Columns(pub Convolution);

impl Columns {
    fn input(&self) -> Images {
        self.0.input(self.0.filter_order)
    }

    fn depth(&self) -> usize {
        self.0.inputs * self.0.window.taps()
    }

    fn floats_per_image(&self) -> usize {
        count([self.0.groups, self.depth(), self.0.window.output_pixels()])
    }

    fn filter(&self, first: Region) -> Matrices {
        Matrices {
            strides: [0, self.0.outputs * self.depth()],
            ..Matrices::single(first, self.depth())
        }
    }

    fn output(&self, first: Region) -> Matrices {
        self.0.output(self.0.filter_order).matrices(first, self.0.groups)
    }

    /// Calls `work` with each of a few runs of images, and room for their columns. The columns of a
    /// pointwise convolution are the images at `x` themselves.
    fn for_chunks(
        &self,
        launcher: &mut Launcher,
        x: Region,
        mut work: impl FnMut(&mut Launcher, Range<usize>, Matrices) -> Result<()>,
    ) -> Result<()> {
        let Convolution { batch, window, groups, .. } = self.0;
        if window.is_pointwise() || batch == 0 {
            return work(launcher, 0..batch, self.input().matrices(x, groups));
        }
        let (each, stops) = (self.floats_per_image(), window.output_pixels());
        let chunk = (MAX_COLUMNS / each).clamp(1, batch);
        let room = Matrices::single(launcher.scratch(chunk * each)?, stops);
        let columns = Matrices { strides: [each, each / groups], ..room };
        (0..batch)
            .step_by(chunk)
            .try_for_each(|first| work(launcher, first..batch.min(first + chunk), columns))
    }

    /// Launches `to_columns` or `from_columns`, unless the columns are the images.
    fn convert(
        &self,
        launcher: &mut Launcher,
        kernel: &str,
        len: usize,
        [to, from]: [Region; 2],
    ) -> Result<()> {
        let Convolution { window, inputs: channels, filter_order: order, .. } = self.0;
        if to == from {
            return Ok(());
        }
        let (input, filter) =
            (self.input(), Images { batch: 1, channels, pixels: window.taps(), order });
        launcher.for_each(
            &WINDOW,
            kernel,
            len,
            &[&to, &from, &input.record(), &filter.record(), &window.record()],
        )
    }

    fn unfold(
        &self,
        launcher: &mut Launcher,
        x: Region,
        images: &Range<usize>,
        columns: Matrices,
    ) -> Result<()> {
        let (x, len) = (
            x.skip_floats(images.start * self.input().each()),
            images.len() * self.floats_per_image(),
        );
        self.convert(launcher, "to_columns", len, [columns.first, x])
    }

    fn product(&self, [rows, depth, cols]: [usize; 3], images: usize) -> Product {
        Product { batch: [images, self.0.groups], ..Product::single(rows, depth, cols) }
    }

    pub fn forward(&self, launcher: &mut Launcher, [y, x, filter]: [Region; 3]) -> Result<()> {
        let sizes = [self.0.outputs, self.depth(), self.0.window.output_pixels()];
        self.for_chunks(launcher, x, |launcher, images, columns| {
            self.unfold(launcher, x, &images, columns)?;
            let y = self.output(y).starting_at(0, images.start);
            launcher.multiply(self.product(sizes, images.len()), y, self.filter(filter), columns)
        })
    }

    pub fn input_gradient(
        &self,
        launcher: &mut Launcher,
        [dx, dy, filter]: [Region; 3],
    ) -> Result<()> {
        let (sizes, each) =
            ([self.depth(), self.0.outputs, self.0.window.output_pixels()], self.input().each());
        self.for_chunks(launcher, dx, |launcher, images, columns| {
            let (filter, dy) =
                (self.filter(filter).flipped(), self.output(dy).starting_at(0, images.start));
            launcher.multiply(self.product(sizes, images.len()), columns, filter, dy)?;
            let dx = dx.skip_floats(images.start * each);
            self.convert(launcher, "from_columns", images.len() * each, [dx, columns.first])
        })
    }

    /// Adds up the images' parts. A small filter's are computed together, as no one fills a device.
    pub fn filter_gradient(&self, launcher: &mut Launcher, [dw, x, dy]: [Region; 3]) -> Result<()> {
        let sizes = [self.0.outputs, self.0.window.output_pixels(), self.depth()];
        let (batch, len) = (self.0.batch, self.0.groups * self.0.outputs * self.depth());
        let apart = batch > 1 && count([batch, len]) <= MAX_COLUMNS;
        let parts = if apart { launcher.scratch(batch * len)? } else { dw };
        if !apart {
            launcher.fill(dw, len, 0.0, None)?;
        }
        let mut out = self.filter(parts);
        // With no stride, `multiply` takes the images one after another.
        out.strides[0] = if apart { len } else { 0 };
        self.for_chunks(launcher, x, |launcher, images, columns| {
            self.unfold(launcher, x, &images, columns)?;
            let product = Product { accumulates: !apart, ..self.product(sizes, images.len()) };
            let [out, dy] = [out, self.output(dy)].map(|all| all.starting_at(0, images.start));
            launcher.multiply(product, out, dy, columns.flipped())
        })?;
        if apart { launcher.sum((dw, &[len]), (parts, &[batch, len]), 1) } else { Ok(()) }
    }
}
