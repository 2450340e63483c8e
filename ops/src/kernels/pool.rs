//! Pooling in either layout, and its gradient.

use super::block::Block;
use super::cuts::Cuts;
use super::layout::Images;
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
        let how = match self {
            Self::Max => Reduction::Max,
            Self::Average { count_padding } => Reduction::Mean { count_padding },
        };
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
        images.write_chunks(&images, out, &|chunk, out| {
            let read = |shape: Images, values| shape.read_part(&chunk, values);
            let (gradient, lines) =
                (&*read(pooled, gradient)?, 0..chunk.len() * window.output_lines());
            let Self::Average { count_padding } = self else {
                let (input, output) = (&*read(images, input)?, &*read(pooled, output)?);
                return scatter(window, lines, channels, out, &|contact, line| {
                    vectorized(
                        #[inline(always)]
                        || {
                            contact.for_each(
                                false,
                                #[inline(always)]
                                |touch| {
                                    let sums = &mut line[touch.along * channels..][..channels];
                                    let values = input[touch.input * channels..]
                                        .iter()
                                        .zip(&output[touch.output * channels..]);
                                    let terms = values.zip(&gradient[touch.output * channels..]);
                                    for (sum, ((value, greatest), term)) in
                                        sums.iter_mut().zip(terms)
                                    {
                                        *sum += if value == greatest { *term } else { 0.0 };
                                    }
                                },
                            )
                        },
                    );
                });
            };
            scatter(window, lines, channels, out, &|contact, line| {
                vectorized(
                    #[inline(always)]
                    || {
                        contact.for_each(
                            false,
                            #[inline(always)]
                            |touch| {
                                let terms = if count_padding {
                                    window.taps()
                                } else {
                                    contact.lines * touch.inside
                                };
                                let share = 1.0 / terms as f32;
                                let sums = &mut line[touch.along * channels..][..channels];
                                for (sum, term) in
                                    sums.iter_mut().zip(&gradient[touch.output * channels..])
                                {
                                    *sum += share * term;
                                }
                            },
                        )
                    },
                );
            })
        })
    }
}
