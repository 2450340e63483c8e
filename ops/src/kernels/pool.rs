//! Pooling in either layout, and its gradient.

use super::block::Block;
use super::cuts::Cuts;
use super::layout::Images;
use super::normalize::Channels;
use super::rows::update_rows;
use super::scratch::Allocated;
use super::simd::{fold_lanes, vectorized};
use super::window::{Reduction, Window, reduce, scatter};

/// What a pooling window computes.
#[derive(Clone, Copy, Debug)]
pub enum Pooling {
    /// The greatest value.
    Max,
    /// The mean.
    Average {
        /// Whether padding counts as zeros.
        count_padding: bool,
    },
}

impl Pooling {
    /// What it makes of each channel under the window.
    pub fn reduction(self) -> Reduction<'static> {
        match self {
            Self::Max => Reduction::Max,
            Self::Average { count_padding } => Reduction::Mean { count_padding },
        }
    }

    /// Pools `input`, which has the shape `images`.
    pub fn forward(
        self,
        window: &Window,
        images: Images,
        input: &[f32],
        out: &mut [f32],
    ) -> Allocated {
        if window.is_global() && !images.lie_channels_last() {
            return self.whole_planes(images.pixels, input, out);
        }
        let how = self.reduction();
        let pooled = Images { pixels: window.output_pixels(), ..images };
        pooled.write_chunks(&images, out, &|chunk, out| {
            reduce(window, how, &images.read_part(&chunk, input)?, Block::new(out, images.channels))
        })
    }

    fn whole_planes(self, pixels: usize, input: &[f32], out: &mut [f32]) -> Allocated {
        let planes = Cuts::for_work(out.len(), 1, input.len() / 2);
        Block::new(out, 1).for_rows(planes, |planes, mut out| {
            let planes = input[planes.start * pixels..].chunks(pixels);
            let greater = |a: f32, b: f32| if b > a { b } else { a };
            vectorized(
                #[inline(always)]
                || {
                    for (out, x) in out.contiguous().iter_mut().zip(planes) {
                        *out = match self {
                            Self::Max => fold_lanes(x, x, f32::MIN, |x, _| x, greater),
                            _ => fold_lanes(x, x, 0.0, |x, _| x, |a, b| a + b) / pixels as f32,
                        };
                    }
                },
            );
            Ok(())
        })
    }

    /// Computes the gradient of the input from the input, the output and the output's gradient.
    /// Every element that ties for a maximum gets the whole of its gradient.
    pub fn backward(
        self,
        window: &Window,
        images: Images,
        [input, output, gradient]: [&[f32]; 3],
        out: &mut [f32],
    ) -> Allocated {
        let (pooled, channels) =
            (Images { pixels: window.output_pixels(), ..images }, images.channels);
        if matches!(self, Self::Average { .. }) && window.is_global() && !images.lie_channels_last()
        {
            let planes = Channels { outer: 1, count: gradient.len(), inner: images.pixels };
            let share = 1.0 / images.pixels as f32;
            return planes.map([input; 2], [gradient; 3], out, |_, [term, ..]| share * term);
        }
        images.write_chunks(&images, out, &|chunk, out| {
            let read = |shape: Images, values| shape.read_part(&chunk, values);
            let (gradient, lines) =
                (&*read(pooled, gradient)?, 0..chunk.len() * window.output_lines());
            let Self::Average { count_padding } = self else {
                let (input, output) = (&*read(images, input)?, &*read(pooled, output)?);
                return scatter(
                    window,
                    lines,
                    (channels, false),
                    out,
                    #[inline(always)]
                    |sweep, line| {
                        let [output, gradient] =
                            [output, gradient].map(|values| sweep.over_outputs(values, channels));
                        update_rows(
                            (sweep.outputs.len(), channels),
                            sweep.over_line(line, channels),
                            [sweep.over_inputs(input, channels), output, gradient],
                            |sum, [value, greatest, term]| {
                                sum + if value == greatest { term } else { 0.0 }
                            },
                        );
                    },
                );
            };
            scatter(
                window,
                lines,
                (channels, false),
                out,
                #[inline(always)]
                |sweep, line| {
                    let share =
                        1.0 / if count_padding { window.taps() } else { sweep.inside } as f32;
                    let (sums, terms) =
                        (sweep.over_line(line, channels), sweep.over_outputs(gradient, channels));
                    update_rows((sweep.outputs.len(), channels), sums, [terms], |sum, [term]| {
                        sum + share * term
                    });
                },
            )
        })
    }
}
