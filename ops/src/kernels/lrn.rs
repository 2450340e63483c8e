//! Local response normalisation across channels, which come last.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Exp, Ln};

use super::block::Block;
use super::cuts::Cuts;
use super::rows::update_rows;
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
        let terms = Scratch::zeros(before + channels + after)?;
        Ok(Self { terms, before, size: before + 1 + after })
    }

    #[inline(always)]
    fn terms(&mut self) -> &mut [f32] {
        &mut self.terms[self.before..]
    }

    /// Sums the neighbourhood of each channel.
    #[inline(always)]
    fn sum(&self, out: &mut [f32]) {
        out.fill(0.0);
        update_rows((self.size, out.len()), (out, 0), [(&self.terms, 1)], |sum, [term]| sum + term);
    }
}

impl Lrn {
    /// Computes what is raised to the power, for one pixel.
    #[inline(always)]
    fn bases(&self, x: &[f32], squares: &mut Neighbours, out: &mut [f32]) {
        let (weight, bias) = (self.alpha / self.size as f32, self.bias);
        update(&mut squares.terms()[..x.len()], [x], |_, [x]| x * x);
        squares.sum(out);
        update(out, [], |sum, []| bias + weight * sum);
    }

    /// Replaces the `bases` by `values` times their powers.
    #[inline(always)]
    fn apply<I: Isa>(&self, isa: I, values: &[f32], bases: &mut [f32]) {
        // Nearly every net has this exponent, and two roots cost a fraction of a power.
        if self.beta == 0.75 {
            return update(bases, [values], |base, [value]| {
                value / (base.sqrt() * base.sqrt().sqrt())
            });
        }
        let ops = isa.f32();
        for (bases, values) in bases.chunks_mut(ops.len()).zip(values.chunks(ops.len())) {
            let exponent = ops.mul(Ln::apply(isa, load(isa, bases)), ops.splat(-self.beta));
            store(isa, ops.mul(load(isa, values), Exp::apply(isa, exponent)), bases);
        }
    }

    /// Computes the output, or with `only_bases` what is raised to the power.
    pub fn forward(&self, x: &[f32], only_bases: bool, mut out: Block<'_>) -> Allocated {
        let channels = out.cols();
        out.for_rows(Cuts::for_work(out.rows(), 1, x.len() * CYCLES), |pixels, mut out| {
            let mut squares = Neighbours::new(self.size, channels)?;
            with_isa!(|isa| for (row, pixel) in pixels.enumerate() {
                let (x, out) = (&x[pixel * channels..][..channels], out.row(row));
                self.bases(x, &mut squares, out);
                if !only_bases {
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
                let [x, y, dy] = inputs.map(|values| &values[pixel * channels..][..channels]);
                let out = out.row(row);
                self.bases(x, &mut neighbours, out);
                let ratios = &mut neighbours.terms()[..channels];
                update(ratios, [dy, y, out], |_, [dy, y, base]| dy * y / base);
                self.apply(isa, dy, out);
                neighbours.sum(&mut sums);
                update(out, [x, &sums], |direct, [x, sum]| direct - weight * x * sum);
            });
            Ok(())
        })
    }
}

#[inline(always)]
fn update<const N: usize>(
    row: &mut [f32],
    sources: [&[f32]; N],
    function: impl Fn(f32, [f32; N]) -> f32,
) {
    update_rows((1, row.len()), (row, 0), sources.map(|source| (source, 0)), function);
}
