//! Local response normalisation across channels, which come last.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Exp, Ln};

use super::block::{Block, CACHE_LINE};
use super::cuts::Cuts;
use super::scratch::{Allocated, Scratch};
use super::simd::{load, store, with_isa};

/// About what a power costs for each element.
const CYCLES: usize = 3;

/// y = x · (bias + alpha / size · Σ x²)^-beta, where the sum is over `size` neighbouring channels.
#[derive(Clone, Copy, Debug)]
pub struct Lrn {
    /// The channels in a sum.
    pub size: usize,
    /// The weight of their mean square.
    pub alpha: f32,
    /// The exponent.
    pub beta: f32,
    /// The constant in the base.
    pub bias: f32,
}

/// One pixel's terms between zeros, so that every channel has a whole neighbourhood.
struct Neighbours {
    terms: Scratch,
    before: usize,
    size: usize,
}

impl Neighbours {
    fn new(size: usize, channels: usize) -> Allocated<Self> {
        let (before, after) = (((size - 1) / 2).min(channels), (size / 2).min(channels));
        let terms = Scratch::zeros(before + channels + after + CACHE_LINE)?;
        Ok(Self { terms, before, size: before + 1 + after })
    }

    #[inline(always)]
    fn terms(&mut self) -> &mut [f32] {
        &mut self.terms[self.before..]
    }

    #[inline(always)]
    fn set_squares(&mut self, x: &[f32]) {
        for (term, x) in self.terms().iter_mut().zip(x) {
            *term = x * x;
        }
    }

    /// Sums the neighbourhood of each channel.
    #[inline(always)]
    fn sum<I: Isa>(&self, isa: I, out: &mut [f32]) {
        let (ops, terms) = (isa.f32(), &*self.terms);
        for (index, out) in out.chunks_mut(ops.len()).enumerate() {
            let mut sum = ops.zero();
            for terms in terms[index * ops.len()..][..self.size + ops.len() - 1].windows(ops.len())
            {
                sum = ops.add(sum, ops.load(terms));
            }
            store(isa, sum, out);
        }
    }
}

impl Lrn {
    #[inline(always)]
    fn base<I: Isa>(&self, isa: I, sum: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.mul_add(sum, ops.splat(self.alpha / self.size as f32), ops.splat(self.bias))
    }

    /// Replaces sums of squares by `values` times their factors. The two passes are each short
    /// enough for the processor to overlap several vectors.
    #[inline(always)]
    fn apply<I: Isa>(&self, isa: I, values: &[f32], sums: &mut [f32]) {
        let ops = isa.f32();
        for sums in sums.chunks_mut(ops.len()) {
            let logarithm = Ln::apply(isa, self.base(isa, load(isa, sums)));
            store(isa, ops.mul(logarithm, ops.splat(-self.beta)), sums);
        }
        for (sums, values) in sums.chunks_mut(ops.len()).zip(values.chunks(ops.len())) {
            store(isa, ops.mul(load(isa, values), Exp::apply(isa, load(isa, sums))), sums);
        }
    }

    /// Computes the output, or with `bases` only what is raised to the power.
    pub fn forward(&self, x: &[f32], bases: bool, mut out: Block<'_>) -> Allocated {
        let channels = out.cols();
        out.for_rows(Cuts::for_work(out.rows(), 1, x.len() * CYCLES), |pixels, mut out| {
            let mut squares = Neighbours::new(self.size, channels)?;
            with_isa!(|isa| for (row, pixel) in pixels.enumerate() {
                let (x, out) = (&x[pixel * channels..][..channels], out.row(row));
                squares.set_squares(x);
                squares.sum(isa, out);
                if bases {
                    for sums in out.chunks_mut(isa.f32().len()) {
                        store(isa, self.base(isa, load(isa, sums)), sums);
                    }
                } else {
                    self.apply(isa, x, out);
                }
            });
            Ok(())
        })
    }

    /// Computes the input's gradient from the input, the output and the output's gradient.
    pub fn backward(&self, inputs: [&[f32]; 3], mut out: Block<'_>) -> Allocated {
        let (channels, weight) = (out.cols(), 2.0 * self.alpha * self.beta / self.size as f32);
        let cuts = Cuts::for_work(out.rows(), 1, inputs[0].len() * 2 * CYCLES);
        out.for_rows(cuts, |pixels, mut out| {
            let mut neighbours = Neighbours::new(self.size, channels)?;
            let mut sums = Scratch::new(channels)?;
            with_isa!(|isa| for (row, pixel) in pixels.enumerate() {
                let [x, y, gradient] = inputs.map(|values| &values[pixel * channels..][..channels]);
                let (ops, out) = (isa.f32(), out.row(row));
                neighbours.set_squares(x);
                neighbours.sum(isa, out);
                for at in (0..channels).step_by(ops.len()) {
                    let product = ops.mul(load(isa, &gradient[at..]), load(isa, &y[at..]));
                    let ratio = ops.div(product, self.base(isa, load(isa, &out[at..])));
                    store(isa, ratio, &mut neighbours.terms()[at..channels]);
                }
                self.apply(isa, gradient, out);
                neighbours.sum(isa, &mut sums);
                for ((out, x), sum) in out.iter_mut().zip(x).zip(&*sums) {
                    *out -= weight * x * sum;
                }
            });
            Ok(())
        })
    }
}
