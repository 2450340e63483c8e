//! Elementwise updates of rows that are too short to afford a scalar tail, such as a pixel's channels.

#![allow(unsafe_code)]
// Indexed loops of constant length are what the compiler turns into single vector instructions.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

/// The floats that are updated at a time.
const STEP: usize = 8;
/// Up to this many columns, or half as many rows, can be walked down without leaving the cache.
const FEW: usize = 64;

/// Replaces each element of some rows by a function of itself and of the same element of each
/// source. Every slice comes with the distance between its rows, which may be 0.
///
/// It is meant to be inlined into a loop that is [vectorized](super::simd::vectorized).
#[inline(always)]
pub fn update_rows<const N: usize>(
    (rows, cols): (usize, usize),
    (target, stride): (&mut [f32], usize),
    sources: [(&[f32], usize); N],
    function: impl Fn(f32, [f32; N]) -> f32,
) {
    let Some(last_row) = rows.checked_sub(1) else { return };
    let holds_rows =
        |len: usize, stride: usize| last_row.saturating_mul(stride).saturating_add(cols) <= len;
    assert!(holds_rows(target.len(), stride));
    assert!(sources.iter().all(|(values, stride)| holds_rows(values.len(), *stride)));
    let target = target.as_mut_ptr();
    let Some(last) = cols.checked_sub(STEP) else {
        for col in 0..cols {
            for row in 0..rows {
                // SAFETY: the asserts keep this element inside every slice.
                unsafe {
                    let place = target.add(row * stride + col).cast::<[f32; 1]>();
                    *place = step(*place, &sources, row..row + 1, col, &function);
                }
            }
        }
        return;
    };
    // SAFETY: the asserts keep these rows inside every slice.
    unsafe {
        if stride == 0 && cols.min(2 * rows) <= FEW {
            // The rows all update the same floats, which can stay in registers meanwhile.
            return update_row(target, last, &sources, 0..rows, &function);
        }
        for row in 0..rows {
            update_row(target.add(row * stride), last, &sources, row..row + 1, &function);
        }
    }
}

/// Updates a row from some `rows` of the sources, in steps of which the last starts at `last`.
///
/// # Safety
/// The target and those rows must all have [`STEP`] floats at `last`.
#[inline(always)]
unsafe fn update_row<const N: usize>(
    target: *mut f32,
    last: usize,
    sources: &[(&[f32], usize); N],
    rows: Range<usize>,
    function: &impl Fn(f32, [f32; N]) -> f32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let place = |col: usize| target.add(col).cast::<[f32; STEP]>();
        // The last step may overlap the one before, so it is computed first and stored last.
        let (tail, mut col) = (step(*place(last), sources, rows.clone(), last, function), 0);
        while col < last {
            *place(col) = step(*place(col), sources, rows.clone(), col, function);
            col += STEP;
        }
        *place(last) = tail;
    }
}

/// # Safety
/// Each source must have `LEN` floats at `col` in each of `rows`.
#[inline(always)]
unsafe fn step<const N: usize, const LEN: usize>(
    mut values: [f32; LEN],
    sources: &[(&[f32], usize); N],
    rows: Range<usize>,
    col: usize,
    function: &impl Fn(f32, [f32; N]) -> f32,
) -> [f32; LEN] {
    for row in rows {
        for lane in 0..LEN {
            let mut arguments = [0.0; N];
            for source in 0..N {
                let (values, stride) = sources[source];
                // SAFETY: the caller's promise.
                arguments[source] = unsafe { *values.get_unchecked(row * stride + col + lane) };
            }
            values[lane] = function(values[lane], arguments);
        }
    }
    values
}
