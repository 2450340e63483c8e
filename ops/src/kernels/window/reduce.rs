//! Windows that treat each channel by itself: pooling and depthwise convolution.

#![allow(unsafe_code)]
// Indexed loops of constant length are what keeps a tile of vectors in registers.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, FloatOps, NumOps};
use smallvec::SmallVec;

use super::{Lines, Window};
use crate::kernels::block::Block;
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::scratch::{Allocated, count};
use crate::kernels::simd::{self, Lanes, with_isa};

/// The usual width of a window. With it, neighbouring stops share their loads.
const SLIDING_TAPS: usize = 3;

/// What a window makes of the values under it.
#[derive(Clone, Copy)]
pub enum Reduction<'a> {
    /// The greatest.
    Max,
    /// The mean, in which padding may count as zeros.
    Mean {
        /// Whether it does.
        count_padding: bool,
    },
    /// The sum of products with weights, of which each tap has a row.
    Weighted(&'a [f32]),
}

/// Slides `window` over the images in `input`; `out` has a row for each stop.
pub fn reduce(window: &Window, how: Reduction<'_>, input: &[f32], mut out: Block<'_>) -> Allocated {
    let (across, channels) = (window.across(), out.cols());
    let runs = across.runs();
    let cycles = count([out.rows(), simd::vectors(channels), window.taps() + 2]);
    out.for_rows(Cuts::for_work(out.rows(), across.output, cycles), |rows, mut out| {
        let mut lines = Lines::new();
        let mut taps = SmallVec::<[_; 64]>::new();
        for first_row in (0..rows.len()).step_by(across.output) {
            let line = (rows.start + first_row) / across.output;
            window.lines_under(line, &mut lines);
            for run in &runs {
                taps.clear();
                for (input_line, first_tap) in &lines {
                    for tap in run.taps.clone() {
                        let pixel =
                            input_line * across.input + across.position(run.stops.start, tap);
                        taps.push((pixel * channels, (first_tap + tap) * channels));
                    }
                }
                let sliding = run.taps.len() == SLIDING_TAPS && across.stride == across.dilation;
                let stops = Stops { input, taps: &taps, step: across.stride * channels, sliding };
                let mut out = out.part(shifted(&run.stops, first_row), 0..channels);
                match how {
                    Reduction::Max => with_isa!(|isa| stops.reduce(isa, Greatest, &mut out)),
                    Reduction::Mean { count_padding } => {
                        let divisor = if count_padding { window.taps() } else { taps.len().max(1) };
                        with_isa!(|isa| stops.reduce(isa, Mean(divisor as f32), &mut out));
                    }
                    Reduction::Weighted(weights) => {
                        assert!(taps.last().is_none_or(|tap| tap.1 + channels <= weights.len()));
                        with_isa!(|isa| stops.reduce(isa, Weighted(weights), &mut out));
                    }
                }
            }
        }
        Ok(())
    })
}

/// A [`Reduction`] on vectors.
trait Fold: Copy {
    const START: f32 = 0.0;

    /// # Safety
    /// `lanes` from `offset` on must lie inside the weights, if there are any.
    #[inline(always)]
    unsafe fn weight<I: Isa>(self, isa: I, _offset: usize, _lanes: Lanes<I>) -> I::F32 {
        isa.f32().zero()
    }

    fn add<I: Isa>(isa: I, total: I::F32, value: I::F32, weight: I::F32) -> I::F32;

    #[inline(always)]
    fn result<I: Isa>(self, _isa: I, total: I::F32) -> I::F32 {
        total
    }
}

#[derive(Clone, Copy)]
struct Greatest;

impl Fold for Greatest {
    const START: f32 = f32::MIN;

    #[inline(always)]
    fn add<I: Isa>(isa: I, total: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        simd::max(isa, value, total)
    }
}

#[derive(Clone, Copy)]
struct Mean(f32);

impl Fold for Mean {
    #[inline(always)]
    fn add<I: Isa>(isa: I, total: I::F32, value: I::F32, _: I::F32) -> I::F32 {
        isa.f32().add(total, value)
    }

    #[inline(always)]
    fn result<I: Isa>(self, isa: I, total: I::F32) -> I::F32 {
        isa.f32().div(total, isa.f32().splat(self.0))
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a>(&'a [f32]);

impl Fold for Weighted<'_> {
    #[inline(always)]
    unsafe fn weight<I: Isa>(self, _: I, offset: usize, lanes: Lanes<I>) -> I::F32 {
        // SAFETY: the caller's promise.
        unsafe { lanes.load(self.0.as_ptr().add(offset)) }
    }

    #[inline(always)]
    fn add<I: Isa>(isa: I, total: I::F32, value: I::F32, weight: I::F32) -> I::F32 {
        isa.f32().mul_add(value, weight, total)
    }
}

/// A run of stops on one line.
struct Stops<'a> {
    input: &'a [f32],
    /// For each tap, the offsets of its pixel at the first stop and of its weights; both ascend.
    taps: &'a [(usize, usize)],
    /// How far the pixels move from one stop to the next.
    step: usize,
    /// Whether the taps come in threes, in which each lies where the one before will at the next stop.
    sliding: bool,
}

impl Stops<'_> {
    #[inline(always)]
    fn reduce<I: Isa, F: Fold>(&self, isa: I, fold: F, out: &mut Block<'_>) {
        let (stops, channels) = (out.rows(), out.cols());
        let reach = (stops - 1) * self.step + channels;
        assert!(self.taps.last().is_none_or(|tap| tap.0 + reach <= self.input.len()));
        let (fours, twos) = (stops / 4 * 4, stops / 2 * 2);
        // SAFETY: the assert above, and the one on the weights in `reduce`.
        unsafe {
            self.rows::<I, F, 4, 2>(isa, fold, 0..fours, out);
            self.rows::<I, F, 2, 4>(isa, fold, fours..twos, out);
            self.rows::<I, F, 1, 4>(isa, fold, twos..stops, out);
        }
    }

    /// Reduces `R` stops at a time, which share their weights.
    ///
    /// # Safety
    /// `rows` must lie inside `out`, and their taps inside the input and the weights.
    #[inline(always)]
    unsafe fn rows<I: Isa, F: Fold, const R: usize, const V: usize>(
        &self,
        isa: I,
        fold: F,
        rows: Range<usize>,
        out: &mut Block<'_>,
    ) {
        let (lanes, channels) = (isa.f32().len(), out.cols());
        for row in rows.step_by(R) {
            let mut col = 0;
            // SAFETY: the caller's promise; each tile ends with the channels at the latest.
            unsafe {
                while col + V * lanes <= channels {
                    self.tile::<I, F, R, V>(isa, fold, row, col, Lanes::all(isa), out);
                    col += V * lanes;
                }
                while col < channels {
                    // Computing a few channels twice is faster than masking.
                    let at = col.min(channels.saturating_sub(lanes));
                    self.tile::<I, F, R, 1>(isa, fold, row, at, Lanes::first(isa, channels), out);
                    col += lanes;
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::rows`], and the tile must lie inside `out`.
    #[inline(always)]
    unsafe fn tile<I: Isa, F: Fold, const R: usize, const V: usize>(
        &self,
        isa: I,
        fold: F,
        row: usize,
        col: usize,
        lanes: Lanes<I>,
        out: &mut Block<'_>,
    ) {
        let ops = isa.f32();
        let mut totals = [[ops.splat(F::START); V]; R];
        let first = self.input.as_ptr().wrapping_add(row * self.step + col);
        // SAFETY: the caller's promise.
        unsafe {
            let (slid, others) =
                if R > 1 && self.sliding { self.taps.as_chunks() } else { (&[][..], self.taps) };
            for taps in slid {
                for v in 0..V {
                    let (taps, at): (&[_; SLIDING_TAPS], _) = (taps, v * ops.len());
                    let mut weights = [ops.zero(); SLIDING_TAPS];
                    for tap in 0..SLIDING_TAPS {
                        weights[tap] = fold.weight(isa, taps[tap].1 + col + at, lanes);
                    }
                    for pixel in 0..R + SLIDING_TAPS - 1 {
                        let value = lanes.load(first.add(taps[0].0 + pixel * self.step + at));
                        for tap in 0..SLIDING_TAPS {
                            if let Some(totals) = totals.get_mut(pixel.wrapping_sub(tap)) {
                                totals[v] = F::add(isa, totals[v], value, weights[tap]);
                            }
                        }
                    }
                }
            }
            for &(pixel, weights) in others {
                for v in 0..V {
                    let weight = fold.weight(isa, weights + col + v * ops.len(), lanes);
                    for r in 0..R {
                        let value = lanes.load(first.add(pixel + r * self.step + v * ops.len()));
                        totals[r][v] = F::add(isa, totals[r][v], value, weight);
                    }
                }
            }
            for r in 0..R {
                for v in 0..V {
                    totals[r][v] = fold.result(isa, totals[r][v]);
                }
            }
            out.finish(isa, totals, row, col, lanes);
        }
    }
}
