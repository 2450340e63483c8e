//! The way back through a window: each input pixel collects from the stops that cover it.

use std::ops::Range;

use super::{Run, Window};
use crate::kernels::block::Block;
use crate::kernels::cuts::Cuts;
use crate::kernels::scratch::{Allocated, count};
use crate::kernels::simd;

/// An output line that lies over an input line.
pub struct Contact<'a> {
    window: &'a Window,
    runs: &'a [Run],
    output_line: usize,
    input_line: usize,
    first_tap: usize,
    /// How many input lines lie under this output line.
    pub lines: usize,
}

/// Taps that follow each other along a line, at one stop.
pub struct Touch {
    /// The output pixel, counted through the batch.
    pub output: usize,
    /// The first tap's input pixel, counted through the batch.
    pub input: usize,
    /// The same pixel, counted along its line.
    pub along: usize,
    /// The taps.
    pub taps: Range<usize>,
    /// How many taps of the window's line lie inside the input at this stop.
    pub inside: usize,
}

impl Contact<'_> {
    /// Calls `visit` for the taps at each stop: one at a time, or `together` if they lie on
    /// adjacent pixels.
    #[inline(always)]
    pub fn for_each(&self, together: bool, mut visit: impl FnMut(Touch)) {
        let across = self.window.across();
        for Run { stops, taps } in self.runs {
            let step = if together && across.dilation == 1 { taps.len().max(1) } else { 1 };
            for stop in stops.clone() {
                let mut tap = taps.start;
                while tap < taps.end {
                    let along = across.position(stop, tap);
                    visit(Touch {
                        output: self.output_line * across.output + stop,
                        input: self.input_line * across.input + along,
                        along,
                        taps: self.first_tap + tap..self.first_tap + tap + step,
                        inside: taps.len(),
                    });
                    tap += step;
                }
            }
        }
    }
}

impl Window {
    /// Calls `visit` for each of `output_lines` and each input line under it, in order.
    pub fn contacts(&self, output_lines: Range<usize>, visit: &mut dyn FnMut(usize, &Contact<'_>)) {
        let runs = &self.across().runs();
        for output_line in output_lines {
            let lines = self.lines_under(output_line).count();
            for (input_line, first_tap) in self.lines_under(output_line) {
                let window = self;
                visit(
                    input_line,
                    &Contact { window, runs, output_line, input_line, first_tap, lines },
                );
            }
        }
    }
}

/// Lets `add` add to each line of the `images` what the `output_lines` over it contribute. The
/// images are cleared first if those start at 0. Threads share out the images' lines, so each
/// element gets its terms in the same order however many there are.
pub fn scatter(
    window: &Window,
    output_lines: Range<usize>,
    channels: usize,
    images: &mut [f32],
    add: &(dyn Fn(&Contact<'_>, &mut [f32]) + Sync),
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
        window.contacts(reaching, &mut |line, contact| {
            if band.contains(&line) {
                add(contact, lines.row(line - band.start));
            }
        });
        Ok(())
    })
}
