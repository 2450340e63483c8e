//! The way back through a window: each input pixel collects from the stops that cover it.

use std::ops::Range;

use super::{Lines, Run, Window};
use crate::kernels::block::Block;
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::scratch::{Allocated, count};
use crate::kernels::simd::{self, vectorized};

/// One tap at some stops along an output line, which all have the same taps inside the input.
pub struct Sweep {
    /// The tap.
    pub tap: usize,
    /// How many taps, from that one on, lie on pixels side by side.
    pub adjacent: usize,
    /// The output pixels, counted through the batch.
    pub outputs: Range<usize>,
    /// The input pixel under the tap at the first stop, counted through the batch.
    pub input: usize,
    /// The same pixel, counted along its line.
    pub along: usize,
    /// How far that pixel moves from one stop to the next.
    pub stride: usize,
    /// How many taps lie inside the input.
    pub inside: usize,
}

impl Sweep {
    /// The stops as rows of an array that has `width` floats for each output pixel.
    #[inline(always)]
    pub fn over_outputs<'a>(&self, values: &'a [f32], width: usize) -> (&'a [f32], usize) {
        (&values[self.outputs.start * width..], width)
    }

    /// The stops as rows of an array that has `width` floats for each input pixel.
    #[inline(always)]
    pub fn over_inputs<'a>(&self, values: &'a [f32], width: usize) -> (&'a [f32], usize) {
        (&values[self.input * width..], self.stride * width)
    }

    /// The stops as rows of their input `line`, which has `width` floats for each pixel.
    #[inline(always)]
    pub fn over_line<'a>(&self, line: &'a mut [f32], width: usize) -> (&'a mut [f32], usize) {
        (&mut line[self.along * width..], self.stride * width)
    }
}

impl Window {
    /// Calls `visit` with an input line and a sweep over it, for every tap of the `output_lines`
    /// that lies on one of the `input_lines`, in order. Adjacent taps may go `together`.
    #[inline(always)]
    pub fn sweeps(
        &self,
        output_lines: Range<usize>,
        input_lines: &Range<usize>,
        together: bool,
        mut visit: impl FnMut(usize, &Sweep),
    ) {
        let (across, runs, mut lines) = (self.across(), self.across().runs(), Lines::new());
        for output_line in output_lines {
            self.lines_under(output_line, &mut lines);
            for &(line, first_tap) in lines.iter().filter(|under| input_lines.contains(&under.0)) {
                for Run { stops, taps } in &runs {
                    // Only the first tap of a row of adjacent ones needs a sweep of its own.
                    let adjacent = if together && across.dilation == 1 { taps.len() } else { 1 };
                    for tap in taps.start..taps.end + 1 - adjacent.max(1) {
                        let along = across.position(stops.start, tap);
                        let sweep = Sweep {
                            tap: first_tap + tap,
                            adjacent,
                            outputs: shifted(stops, output_line * across.output),
                            input: line * across.input + along,
                            along,
                            stride: across.stride,
                            inside: lines.len() * taps.len(),
                        };
                        visit(line, &sweep);
                    }
                }
            }
        }
    }
}

/// Lets `add` add to each line of the `images` what the `output_lines` over it contribute. The
/// images are cleared first if those start at 0. Threads share out the images' lines, so each
/// element gets its terms in the same order however many there are. `add` must be
/// `#[inline(always)]`.
pub fn scatter(
    window: &Window,
    output_lines: Range<usize>,
    (channels, together): (usize, bool),
    images: &mut [f32],
    add: impl Fn(&Sweep, &mut [f32]) + Sync,
) -> Allocated {
    let stops = output_lines.len() * window.across().output;
    let cycles = count([stops, window.taps(), simd::vectors(channels) + 2, 2]);
    let mut lines = Block::new(images, window.across().input * channels);
    lines.for_rows(Cuts::for_work(lines.rows(), 1, cycles), |band, mut lines| {
        if output_lines.start == 0 {
            (0..band.len()).for_each(|line| lines.row(line).fill(0.0));
        }
        let first = band.start / window.input_lines() * window.output_lines();
        let end = band.end.div_ceil(window.input_lines()) * window.output_lines();
        let reaching = first.max(output_lines.start)..end.min(output_lines.end);
        vectorized(
            #[inline(always)]
            || {
                window.sweeps(
                    reaching,
                    &band,
                    together,
                    #[inline(always)]
                    |line, sweep| add(sweep, lines.row(line - band.start)),
                )
            },
        );
        Ok(())
    })
}
