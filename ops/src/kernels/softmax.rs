//! Softmax over the rows of a matrix.

use rten_vecmath::Exp;

use super::map::{TRANSCENDENTAL, map_vectors_here};
use super::number::Number;
use super::reduce::{fold, fold_pairs};
use super::simd::vectorized;
use super::split::for_rows;

/// Rows go through the three passes in batches of about this many floats, which stay in the nearest
/// cache. Short rows then share vectors in the costly pass.
const BATCH: usize = 2048;

/// The softmax of each row of `width` floats.
pub fn softmax(y: &mut [f32], x: &[f32], width: usize) {
    let batch = BATCH.next_multiple_of(width.max(1));
    for_rows(y, width, 2 * TRANSCENDENTAL * width, |first, y| {
        for (y, x) in y.chunks_mut(batch).zip(x[first * width..].chunks(batch)) {
            subtract_maxima(y, x, width);
            map_vectors_here(y, None, &Exp {});
            divide_by_sums(y, width);
        }
    });
}

fn subtract_maxima(y: &mut [f32], x: &[f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (y, x) in y.chunks_mut(width).zip(x.chunks(width)) {
                // A NaN that this misses still spoils its row, through the sum.
                let max = fold(x, f32::NEG_INFINITY, |max, x| if max > x { max } else { x });
                y.iter_mut().zip(x).for_each(|(y, x)| *y = x - max);
            }
        },
    );
}

fn divide_by_sums(y: &mut [f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for y in y.chunks_mut(width) {
                let scale = fold(y, 0.0, f32::add).recip();
                y.iter_mut().for_each(|y| *y *= scale);
            }
        },
    );
}

/// The gradient of [`softmax`]'s input, from its output `y` and the gradient `dy` of that.
pub fn softmax_gradient(dx: &mut [f32], y: &[f32], dy: &[f32], width: usize) {
    for_rows(dx, width, 2 * width, |first, dx| {
        let rows = y[first * width..].chunks(width).zip(dy[first * width..].chunks(width));
        vectorized(
            #[inline(always)]
            || {
                for (dx, (y, dy)) in dx.chunks_mut(width).zip(rows) {
                    let dot = fold_pairs((y, dy), 0.0, f32::mul, f32::add);
                    dx.iter_mut().zip(y).zip(dy).for_each(|((dx, y), dy)| *dx = y * (dy - dot));
                }
            },
        )
    });
}
