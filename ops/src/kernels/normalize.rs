//! Sums and affine maps with one value for each channel, from which normalisations are made.

use std::ops::Range;

use super::block::{Block, CACHE_LINE};
use super::cuts::Cuts;
use super::layout::{Images, Order};
use super::rows::update_rows;
use super::scratch::{Allocated, Scratch};
use super::simd::{fold_lanes, vectorized};

/// The rows that are summed before their total joins the others, which also limits rounding.
const SUMMED_ROWS: usize = 256;

/// An array seen as `outer` × `count` × `inner`, with its channels in the middle.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    /// The elements before the channels' dimension.
    pub outer: usize,
    /// The number of channels.
    pub count: usize,
    /// The elements after it.
    pub inner: usize,
}

impl From<Images> for Channels {
    fn from(Images { batch, channels: count, pixels, order }: Images) -> Self {
        match order {
            Order::ChannelsFirst => Self { outer: batch, count, inner: pixels },
            Order::ChannelsLast => Self { outer: batch * pixels, count, inner: 1 },
        }
    }
}

impl Channels {
    /// The elements of one channel.
    pub fn each(&self) -> usize {
        self.outer * self.inner
    }

    /// Sums each channel.
    pub fn sum(&self, x: &[f32], out: &mut [f32]) -> Allocated {
        self.sum_terms(x, x, &Scratch::zeros(self.count)?, out, |x, _, _| x)
    }

    /// Sums `a * (b - center)` over each channel.
    pub fn sum_products(&self, a: &[f32], b: &[f32], center: &[f32], out: &mut [f32]) -> Allocated {
        self.sum_terms(a, b, center, out, |a, b, center| a * (b - center))
    }

    /// Computes each channel's mean and biased variance.
    pub fn moments(&self, x: &[f32], mean: &mut [f32], variance: &mut [f32]) -> Allocated {
        self.sum(x, mean)?;
        mean.iter_mut().for_each(|sum| *sum /= self.each() as f32);
        self.sum_terms(x, x, mean, variance, |x, _, mean| (x - mean) * (x - mean))?;
        variance.iter_mut().for_each(|sum| *sum /= self.each() as f32);
        Ok(())
    }

    fn sum_terms(
        &self,
        a: &[f32],
        b: &[f32],
        centers: &[f32],
        out: &mut [f32],
        term: impl Fn(f32, f32, f32) -> f32 + Sync,
    ) -> Allocated {
        let Self { outer, count, inner } = *self;
        if inner != 1 {
            let channels = Cuts::for_work(count, 1, a.len() / 4);
            return Block::new(out, 1).for_rows(channels, |channels, mut out| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (channel, out) in channels.zip(out.contiguous()) {
                            let (mut total, center) = (0.0, centers[channel]);
                            for image in 0..outer {
                                let start = (image * count + channel) * inner;
                                let (a, b) = (&a[start..][..inner], &b[start..][..inner]);
                                total += f64::from(fold_lanes(
                                    a,
                                    b,
                                    0.0,
                                    |a, b| term(a, b, center),
                                    |a, b| a + b,
                                ));
                            }
                            *out = total as f32;
                        }
                    },
                );
                Ok(())
            });
        }
        let mut partial = Scratch::zeros(outer.div_ceil(SUMMED_ROWS) * count)?;
        let mut totals = Block::new(&mut partial, count);
        let bands = Cuts::for_work(totals.rows(), 1, a.len() / 4);
        let cols = Cuts::for_work(count, 4 * CACHE_LINE, a.len() / 4 / bands.parts());
        totals.for_grid(bands, cols, false, &|bands, cols: Range<usize>, mut totals| {
            vectorized(
                #[inline(always)]
                || {
                    for (row, first) in bands.map(|band| band * SUMMED_ROWS).enumerate() {
                        let (start, shape) = (
                            first * count + cols.start,
                            (SUMMED_ROWS.min(outer - first), cols.len()),
                        );
                        let sources = [
                            (&a[start..], count),
                            (&b[start..], count),
                            (&centers[cols.start..], 0),
                        ];
                        update_rows(
                            shape,
                            (totals.row(row), 0),
                            sources,
                            |total, [a, b, center]| total + term(a, b, center),
                        );
                    }
                },
            );
            Ok(())
        })?;
        for (channel, out) in out.iter_mut().enumerate() {
            let totals = partial.iter().skip(channel).step_by(count);
            *out = totals.map(|total| f64::from(*total)).fold(0.0, |a, b| a + b) as f32;
        }
        Ok(())
    }

    /// Multiplies each channel by its factor, and adds its term.
    pub fn affine(&self, x: &[f32], affine: &Affine, out: &mut [f32]) -> Allocated {
        let (scale, shift) = affine.parts();
        self.map([x, x], [scale, shift, shift], out, |[x, _], [scale, shift, _]| x * scale + shift)
    }

    /// Computes a function of two elements and of three values that their channel has.
    pub fn map(
        &self,
        [a, b]: [&[f32]; 2],
        [p, q, r]: [&[f32]; 3],
        out: &mut [f32],
        function: impl Fn([f32; 2], [f32; 3]) -> f32 + Sync,
    ) -> Allocated {
        let width = if self.inner == 1 { self.count } else { self.inner };
        let mut out = Block::new(out, width);
        out.for_rows(Cuts::for_work(out.rows(), 1, a.len() / 3), |rows, mut out| {
            vectorized(
                #[inline(always)]
                || {
                    for (index, row) in rows.enumerate() {
                        let pairs = a[row * width..].iter().zip(&b[row * width..]);
                        let elements = out.row(index).iter_mut().zip(pairs);
                        if self.inner == 1 {
                            for ((out, (a, b)), ((p, q), r)) in elements.zip(p.iter().zip(q).zip(r))
                            {
                                *out = function([*a, *b], [*p, *q, *r]);
                            }
                        } else {
                            let channel = row % self.count;
                            let values = [p[channel], q[channel], r[channel]];
                            for (out, (a, b)) in elements {
                                *out = function([*a, *b], values);
                            }
                        }
                    }
                },
            );
            Ok(())
        })
    }
}

/// A factor and a term for each channel, built up from steps that follow each other.
pub struct Affine(Scratch);

impl Affine {
    /// Adds `bias`, or does nothing.
    pub fn adding(channels: usize, bias: Option<&[f32]>) -> Allocated<Self> {
        let mut affine = Self(Scratch::new(2 * channels)?);
        let (factors, terms) = affine.parts_mut();
        factors.fill(1.0);
        match bias {
            Some(bias) => terms.copy_from_slice(bias),
            None => terms.fill(0.0),
        }
        Ok(affine)
    }

    /// Only [normalises](Self::normalize).
    pub fn normalizing(vectors: [&[f32]; 4], epsilon: f32) -> Allocated<Self> {
        let mut affine = Self::adding(vectors[0].len(), None)?;
        affine.normalize(vectors, epsilon);
        Ok(affine)
    }

    /// Then adds `values`.
    pub fn add(&mut self, values: &[f32]) {
        self.parts_mut().1.iter_mut().zip(values).for_each(|(term, value)| *term += value);
    }

    /// Then multiplies by `values`.
    pub fn multiply(&mut self, values: &[f32]) {
        for part in <[_; 2]>::from(self.parts_mut()) {
            part.iter_mut().zip(values).for_each(|(part, value)| *part *= value);
        }
    }

    /// Then normalises by `mean` and `variance`, multiplies by `scale` and adds `bias`.
    pub fn normalize(&mut self, [scale, bias, mean, variance]: [&[f32]; 4], epsilon: f32) {
        let (factors, terms) = self.parts_mut();
        let channels = factors
            .iter_mut()
            .zip(terms)
            .zip(scale.iter().zip(bias).zip(mean.iter().zip(variance)));
        vectorized(
            #[inline(always)]
            || {
                for ((factor, term), ((scale, bias), (mean, variance))) in channels {
                    let gain = scale / (variance + epsilon).sqrt();
                    *factor *= gain;
                    *term = (*term - mean) * gain + bias;
                }
            },
        );
    }

    /// The factors and the terms.
    pub fn parts(&self) -> (&[f32], &[f32]) {
        self.0.split_at(self.0.len() / 2)
    }

    fn parts_mut(&mut self) -> (&mut [f32], &mut [f32]) {
        let channels = self.0.len() / 2;
        self.0.split_at_mut(channels)
    }
}
