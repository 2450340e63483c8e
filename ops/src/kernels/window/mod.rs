//! The geometry of a sliding window, shared by convolution and pooling.
//!
//! Images have three dimensions, the missing ones of size 1, and their channels last. A *line* is
//! the pixels along the last dimension, and a *tap* is a position inside the window.

mod reduce;
mod scatter;

use std::ops::Range;

use smallvec::SmallVec;

pub use self::reduce::{Reduction, reduce};
pub use self::scatter::scatter;
use super::scratch::count;

/// A window along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The size of the input.
    pub input: usize,
    /// The number of places that the window stops at.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between stops.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// How far before the input the first stop is; inside it, if negative.
    pub pad: isize,
}

impl Span {
    /// The span of a dimension that an image does not have.
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad: 0 };

    /// The taps that lie inside the input at a stop.
    pub fn taps_inside(&self, stop: usize) -> Range<usize> {
        let taps_before = |position: usize| {
            let distance =
                position.saturating_add_signed(self.pad).saturating_sub(stop * self.stride);
            // Division is slow, and nearly every window is dense.
            if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) }
                .min(self.kernel)
        };
        taps_before(0)..taps_before(self.input)
    }

    /// Where in the input one of [`Self::taps_inside`] lies.
    #[inline(always)]
    pub fn position(&self, stop: usize, tap: usize) -> usize {
        (stop * self.stride + tap * self.dilation).wrapping_add_signed(-self.pad)
    }

    /// The distance from the first tap of the first stop to past the last tap of the last.
    pub fn reach(&self) -> usize {
        self.output.saturating_sub(1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }

    /// The part of the input that lies under some stops.
    pub fn covered(&self, stops: &Range<usize>) -> Range<usize> {
        let part = self.only(stops);
        let inside = |at: usize| at.saturating_add_signed(-part.pad).min(self.input);
        inside(0)..inside(part.reach())
    }

    /// The span that makes only some of the stops.
    pub fn only(&self, stops: &Range<usize>) -> Self {
        Self { output: stops.len(), pad: self.pad - (stops.start * self.stride) as isize, ..*self }
    }

    /// The span over only some of the input.
    pub fn within(&self, part: &Range<usize>) -> Self {
        Self { input: part.len(), pad: self.pad + part.start as isize, ..*self }
    }

    /// The stops, in runs that have the same taps inside the input.
    pub fn runs(&self) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for stop in 0..self.output {
            let taps = self.taps_inside(stop);
            match runs.last_mut() {
                Some(run) if run.taps == taps => run.stops.end += 1,
                _ => runs.push(Run { stops: stop..stop + 1, taps }),
            }
        }
        runs
    }
}

/// Stops that have the same taps inside the input.
pub struct Run {
    /// The stops.
    pub stops: Range<usize>,
    /// The taps.
    pub taps: Range<usize>,
}

/// A window along depth, height and width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window(pub [Span; 3]);

impl Window {
    /// The pixels of an input image.
    pub fn input_pixels(&self) -> usize {
        self.0.iter().map(|span| span.input).product()
    }

    /// The pixels of an output image.
    pub fn output_pixels(&self) -> usize {
        self.0.iter().map(|span| span.output).product()
    }

    /// The taps of the window.
    pub fn taps(&self) -> usize {
        count(self.0.map(|span| span.kernel))
    }

    /// The span along a line.
    pub fn across(&self) -> &Span {
        &self.0[2]
    }

    /// The lines of an input image.
    pub fn input_lines(&self) -> usize {
        self.0[0].input * self.0[1].input
    }

    /// The lines of an output image.
    pub fn output_lines(&self) -> usize {
        self.0[0].output * self.0[1].output
    }

    /// Whether there is one stop, at which the window covers just the input.
    pub fn is_global(&self) -> bool {
        self.0.iter().all(|span| span.output == 1 && span.pad == 0 && span.kernel == span.input)
    }

    /// Whether each pixel of the output comes from just the same pixel of the input.
    pub fn is_pointwise(&self) -> bool {
        let same = |span: &Span| span.input == span.output && span.pad == 0;
        self.0.iter().all(|span| same(span) && span.kernel == 1 && span.stride == 1)
    }

    /// Lists the input lines under an output line, each with the first tap that lies on it. Lines
    /// count through the whole batch.
    pub fn lines_under(&self, output_line: usize, lines: &mut Lines) {
        let [deep, down, across] = &self.0;
        let (image, line) = (output_line / self.output_lines(), output_line % self.output_lines());
        let (z, y) = (line / down.output, line % down.output);
        lines.clear();
        for z_tap in deep.taps_inside(z) {
            let plane = image * deep.input + deep.position(z, z_tap);
            for y_tap in down.taps_inside(y) {
                let line = plane * down.input + down.position(y, y_tap);
                lines.push((line, (z_tap * down.kernel + y_tap) * across.kernel));
            }
        }
    }
}

/// What [`Window::lines_under`] lists.
pub type Lines = SmallVec<[(usize, usize); 16]>;
