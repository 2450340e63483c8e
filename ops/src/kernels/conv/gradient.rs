//! The gradients of a convolution. That of its input is also the transposed convolution.

use super::patches::Patches;
use super::{Convolution, Filter, ROWS_FOR_LARGE_FILTER};
use crate::kernels::block::{Block, Finish};
use crate::kernels::cuts::Cuts;
use crate::kernels::layout::{Order, for_chunks};
use crate::kernels::matmul::{Axis, Matrix, Packed, Right, copy, multiply};
use crate::kernels::rows::update_rows;
use crate::kernels::scratch::{Allocated, Scratch, count};
use crate::kernels::simd::{self, vectorized};
use crate::kernels::window::{Span, Window, scatter};

/// The most floats of patches' gradients that exist at a time, unless one line has more.
const BAND: usize = 64 << 10;
/// A small filter's gradient is summed over the batch in parts, which gives threads something to
/// share: at most this many, with at most this many floats together, and at least this many terms.
const MOST_PARTS: usize = 16;
const MOST_PARTIAL_SUMS: usize = 256 << 10;
const LEAST_TERMS: usize = 512;

impl Convolution {
    /// The convolution that takes the output's gradient to the input's, given the
    /// [reversed filter](Self::reversed_filter), if there is one and it is the faster way.
    pub fn reversed(&self) -> Option<Self> {
        // Without padding, many of its terms would be zeros; with few channels, its tiles empty.
        let mostly_inside = 3 * self.window.input_pixels() <= 4 * self.window.output_pixels();
        let is_wide = self.is_depthwise() || self.inputs >= simd::lanes();
        let is_dense = self.window.0.iter().all(|span| span.stride == 1) && self.window.taps() > 1;
        (mostly_inside && is_wide && is_dense).then(|| {
            let reverse = |span: Span| {
                let pad = ((span.kernel - 1) * span.dilation) as isize - span.pad;
                Span { input: span.output, output: span.input, pad, ..span }
            };
            let (window, filter_order) = (Window(self.window.0.map(reverse)), Order::ChannelsLast);
            Self { window, inputs: self.outputs, outputs: self.inputs, filter_order, ..*self }
        })
    }

    /// The filter with its taps in the opposite order, and its inputs and outputs exchanged.
    pub fn reversed_filter(&self, filter: &[f32]) -> Allocated<Scratch> {
        let (taps, size) = (self.window.taps(), self.outputs * self.depth());
        let (tap_step, input_step) = match self.filter_order {
            Order::ChannelsFirst => (1, taps),
            Order::ChannelsLast => (self.inputs, 1),
        };
        let rows = Axis::new([(self.groups, size), (self.inputs, input_step), (taps, tap_step)]);
        let mut reversed = Scratch::new(filter.len())?;
        let exchanged =
            Matrix { values: filter, rows, cols: Axis::new([(self.outputs, self.depth())]) };
        copy(exchanged, Block::new(&mut reversed, self.outputs))?;
        for mut rest in reversed.chunks_mut(taps * self.outputs) {
            while let Some(first) = rest.split_off_mut(..self.outputs)
                && let Some(last) =
                    rest.len().checked_sub(self.outputs).and_then(|at| rest.split_off_mut(at..))
            {
                first.swap_with_slice(last);
            }
        }
        Ok(reversed)
    }

    /// Computes the gradient of the input, in `order`, from that of the output, which has its
    /// channels last, and adds `bias`. `filter` was prepared for [`Self::backward_method`].
    pub fn input_gradient(
        &self,
        gradient: &[f32],
        filter: &Filter,
        bias: Option<&[f32]>,
        order: Order,
        out: &mut [f32],
    ) -> Allocated {
        let output = self.output(Order::ChannelsLast);
        self.input(order).write_chunks(&output, out, &|images, out| {
            let gradient = output.part(&images, gradient).1;
            let chunk = Self { batch: images.len(), ..*self };
            match filter {
                Filter::Rows(rows) => chunk.scatter_depthwise(gradient, rows, out),
                Filter::Groups(filters) => chunk.scatter_patches(gradient, filters, out),
                Filter::Transformed(..) => unreachable!("Winograd's method only goes forward"),
            }?;
            let finish = Finish { bias, ..Finish::default() };
            Block::new(out, self.groups * self.inputs).finished_by(finish).finish_in_place();
            Ok(())
        })
    }

    fn scatter_depthwise(&self, gradient: &[f32], filter: &[f32], out: &mut [f32]) -> Allocated {
        let (lines, channels) = (self.batch * self.window.output_lines(), self.groups);
        scatter(
            &self.window,
            0..lines,
            (channels, false),
            out,
            #[inline(always)]
            |sweep, line| {
                let factors =
                    [sweep.over_outputs(gradient, channels), (&filter[sweep.tap * channels..], 0)];
                add_products(
                    (sweep.outputs.len(), channels),
                    sweep.over_line(line, channels),
                    factors,
                );
            },
        )
    }

    /// The same convolution with an image for each output line, if those share no input pixels.
    fn by_line(&self) -> Option<Self> {
        let [deep, down, across] = self.window.0;
        let line = Span { input: down.stride, output: 1, ..down };
        let tiled = down.pad == 0 && down.input == down.output * down.stride;
        (deep == Span::UNIT && down.output > 1 && tiled && line.reach() <= line.input).then(|| {
            Self { batch: self.batch * down.output, window: Window([deep, line, across]), ..*self }
        })
    }

    /// Computes the gradient of each patch, and adds it to the pixels that the patch came from.
    fn scatter_patches(&self, gradient: &[f32], filters: &[Packed], out: &mut [f32]) -> Allocated {
        let (channels, outputs) = (self.groups * self.inputs, self.groups * self.outputs);
        let (stops, patch) = (self.window.across().output, self.groups * self.depth());
        let group_patches = |gradient: &[f32], mut patches: Block<'_>| {
            let gradient = Matrix::strided(gradient, patches.rows(), self.outputs, outputs);
            self.for_groups(&mut patches, self.outputs, &|group, patches| {
                let gradient = gradient.shifted(group * self.outputs);
                multiply(gradient, Right::Packed(&filters[group]), patches)
            })
        };
        if self.window.is_pointwise() {
            return group_patches(gradient, Block::new(out, channels));
        }
        if let Some(lines) = self.by_line() {
            let each = lines.input(Order::ChannelsLast).each();
            let least = ROWS_FOR_LARGE_FILTER.div_ceil(stops.max(1));
            return for_chunks(Block::new(out, each), 1, (each, least), &|part, mut out| {
                let gradient = &gradient[part.start * stops * outputs..];
                Self { batch: part.len(), ..lines }.scatter_patches(
                    gradient,
                    filters,
                    out.contiguous(),
                )
            });
        }

        let together = self.groups == 1 && self.inputs < simd::lanes();
        // A large filter must be read once for each band, which then may as well be as large.
        let most_lines = BAND.max(patch * self.outputs) / count([stops, patch]).max(1);
        for lines in Cuts::at_most(self.batch * self.window.output_lines(), 1, most_lines).iter() {
            let mut patches = Scratch::new(count([lines.len(), stops, patch]))?;
            let first = lines.start * stops;
            group_patches(&gradient[first * outputs..], Block::new(&mut patches, patch))?;
            let (patches, depth) = (&*patches, self.depth());
            scatter(
                &self.window,
                lines,
                (channels, together),
                out,
                #[inline(always)]
                |sweep, line| {
                    for group in 0..self.groups {
                        let start = (sweep.outputs.start - first) * patch
                            + group * depth
                            + sweep.tap * self.inputs;
                        let sums = sweep.over_line(&mut line[group * self.inputs..], channels);
                        add(
                            (sweep.outputs.len(), sweep.adjacent * self.inputs),
                            sums,
                            (&patches[start..], patch),
                        );
                    }
                },
            )?;
        }
        Ok(())
    }

    /// Computes the gradient of the filter from the input, in `order`, and the output's gradient,
    /// which has its channels last.
    pub fn filter_gradient(
        &self,
        input: &[f32],
        order: Order,
        gradient: &[f32],
        out: &mut [f32],
    ) -> Allocated {
        if out.is_empty() {
            return Ok(());
        }
        let output = self.output(Order::ChannelsLast);
        let parts = (self.batch * output.pixels / LEAST_TERMS).min(MOST_PARTIAL_SUMS / out.len());
        let parts = Cuts::new(self.batch, 1, 1 << parts.clamp(1, MOST_PARTS).ilog2());
        let mut sums = Scratch::new(parts.parts() * out.len())?;
        let each = Cuts::new(parts.parts(), 1, parts.parts());
        Block::new(&mut sums, out.len()).for_rows(each, |share, mut sums| {
            share.enumerate().try_for_each(|(row, part)| {
                let images = parts.span(part..part + 1);
                let chunk = Self { batch: images.len(), ..*self };
                let input = self.input(order).part(&images, input).1;
                chunk.sum_over_stops(input, order, output.part(&images, gradient).1, sums.row(row))
            })
        })?;
        let (total, others) = sums.split_at_mut(out.len());
        add((parts.parts() - 1, out.len()), (total, 0), (others, out.len()));

        let (taps, inputs, outputs) = (self.window.taps(), self.inputs, output.channels);
        let cols = match self.filter_order {
            Order::ChannelsFirst => Axis::new([(inputs, outputs), (taps, inputs * outputs)]),
            Order::ChannelsLast => Axis::new([(self.depth(), outputs)]),
        };
        let total = Matrix { values: total, rows: Axis::new([(outputs, 1)]), cols };
        copy(total, Block::new(out, self.depth()))
    }

    /// Fills `sums`, which has a row for each tap and input channel and a column for each output.
    fn sum_over_stops(
        &self,
        input: &[f32],
        order: Order,
        gradient: &[f32],
        sums: &mut [f32],
    ) -> Allocated {
        let (stops, outputs) =
            (self.batch * self.window.output_pixels(), self.groups * self.outputs);
        if !self.is_depthwise() {
            let patches = Patches::new(self, input, order)?;
            let gradient = Matrix::strided(gradient, stops, self.outputs, outputs);
            return self.for_groups(&mut Block::new(sums, outputs), stops, &|group, sums| {
                let gradient = Right::Plain(gradient.shifted(group * self.outputs));
                multiply(patches.of_group(group).transposed(), gradient, sums)
            });
        }
        let input = &*self.input(order).read(input)?;
        sums.fill(0.0);
        let lines = [self.window.output_lines(), self.window.input_lines()]
            .map(|lines| 0..self.batch * lines);
        vectorized(
            #[inline(always)]
            || {
                self.window.sweeps(
                    lines[0].clone(),
                    &lines[1],
                    false,
                    #[inline(always)]
                    |_, sweep| {
                        let factors = [
                            sweep.over_inputs(input, outputs),
                            sweep.over_outputs(gradient, outputs),
                        ];
                        add_products(
                            (sweep.outputs.len(), outputs),
                            (&mut sums[sweep.tap * outputs..], 0),
                            factors,
                        );
                    },
                )
            },
        );
        Ok(())
    }
}

#[inline(always)]
fn add(shape: (usize, usize), sums: (&mut [f32], usize), terms: (&[f32], usize)) {
    update_rows(shape, sums, [terms], |sum, [term]| sum + term);
}

#[inline(always)]
fn add_products(shape: (usize, usize), sums: (&mut [f32], usize), factors: [(&[f32], usize); 2]) {
    update_rows(shape, sums, factors, |sum, [left, right]| sum + left * right);
}
