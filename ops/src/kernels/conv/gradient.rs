//! The gradients of a convolution. That of its input is also the transposed convolution.

use super::patches::Patches;
use super::{Convolution, Filter};
use crate::kernels::block::{Block, Finish};
use crate::kernels::cuts::Cuts;
use crate::kernels::layout::Order;
use crate::kernels::matmul::{Axis, Matrix, Packed, Right, copy, multiply};
use crate::kernels::scratch::{Allocated, Scratch, count};
use crate::kernels::simd::vectorized;
use crate::kernels::window::scatter;

/// The most floats of patches' gradients that exist at a time, unless one line has more.
const BAND: usize = 64 << 10;
/// A small filter's gradient is summed over the batch in parts, which gives threads something to
/// share: at most this many, with at most this many floats together, and at least this many terms.
const MOST_PARTS: usize = 16;
const MOST_PARTIAL_SUMS: usize = 256 << 10;
const LEAST_TERMS: usize = 512;

impl Convolution {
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
        scatter(&self.window, 0..lines, channels, out, &|contact, line| {
            vectorized(
                #[inline(always)]
                || {
                    contact.for_each(
                        false,
                        #[inline(always)]
                        |touch| {
                            add_products(
                                &mut line[touch.along * channels..][..channels],
                                &gradient[touch.output * channels..],
                                &filter[touch.taps.start * channels..],
                            )
                        },
                    )
                },
            );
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

        // A large filter must be read once for each band, which then may as well be as large.
        let most_lines = BAND.max(patch * self.outputs) / count([stops, patch]).max(1);
        for lines in Cuts::at_most(self.batch * self.window.output_lines(), 1, most_lines).iter() {
            let mut patches = Scratch::new(count([lines.len(), stops, patch]))?;
            let first = lines.start * stops;
            group_patches(&gradient[first * outputs..], Block::new(&mut patches, patch))?;
            let (patches, depth) = (&*patches, self.depth());
            scatter(&self.window, lines, channels, out, &|contact, line| {
                vectorized(
                    #[inline(always)]
                    || {
                        contact.for_each(
                            self.groups == 1,
                            #[inline(always)]
                            |touch| {
                                for group in 0..self.groups {
                                    let from = group * depth + touch.taps.start * self.inputs;
                                    let terms = &patches[(touch.output - first) * patch + from..];
                                    let sums =
                                        &mut line[touch.along * channels + group * self.inputs..];
                                    add(&mut sums[..touch.taps.len() * self.inputs], terms);
                                }
                            },
                        )
                    },
                );
            })?;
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
        Block::new(&mut sums, out.len()).for_rows(each, |part, mut sums| {
            let images = parts.part(part.start);
            let chunk = Self { batch: images.len(), ..*self };
            let input = self.input(order).part(&images, input).1;
            chunk.sum_over_stops(input, order, output.part(&images, gradient).1, sums.row(0))
        })?;
        let (total, others) = sums.split_at_mut(out.len());
        others.chunks(out.len()).for_each(|other| add(total, other));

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
        self.window.contacts(0..self.batch * self.window.output_lines(), &mut |_, contact| {
            vectorized(
                #[inline(always)]
                || {
                    contact.for_each(
                        false,
                        #[inline(always)]
                        |touch| {
                            add_products(
                                &mut sums[touch.taps.start * outputs..][..outputs],
                                &input[touch.input * outputs..],
                                &gradient[touch.output * outputs..],
                            )
                        },
                    )
                },
            );
        });
        Ok(())
    }
}

#[inline(always)]
fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}

#[inline(always)]
fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
        *sum += left * right;
    }
}
