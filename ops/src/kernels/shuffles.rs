//! Transposing and interleaving in registers, for which `rten-simd` has no operations.
//!
//! Each function returns false, having done nothing, if its rows are shorter than [`SIDE`] or the
//! processor has no AVX. The caller then moves the elements one by one.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::block::Block;
#[cfg(target_arch = "x86_64")]
use super::block::CACHE_LINE;
use super::simd::InstructionSet;

/// The floats in a register.
pub const SIDE: usize = 8;

fn applies(shortest: usize) -> bool {
    let portable = matches!(InstructionSet::current(), InstructionSet::Portable(_));
    cfg!(target_arch = "x86_64") && !portable && shortest >= SIDE
}

/// Fills each column of `target` with the values from its offset in `cols` on.
pub fn transpose(values: &[f32], cols: &[usize], target: &mut Block<'_>) -> bool {
    let rows = target.rows();
    if !applies(rows.min(cols.len())) {
        return false;
    }
    assert!(cols.len() == target.cols() && cols.iter().all(|col| col + rows <= values.len()));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: both of x86's instruction sets include AVX, and the sizes were just checked.
    unsafe {
        transpose_squares(values, cols, target);
    }
    true
}

/// Fills `target` with an element of `even` and one of `odd` in turn.
#[inline]
pub fn interleave(even: &[f32], odd: &[f32], target: &mut [f32]) -> bool {
    let len = target.len() / 2;
    if !applies(len) {
        return false;
    }
    assert!(even.len() >= len && odd.len() >= len);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        interleave_vectors(even, odd, target);
    }
    true
}

/// Where the registers start that cover `len`. The last overlaps the one before.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn steps(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(SIDE)).map(move |step| (step * SIDE).min(len - SIDE))
}

/// # Safety
/// `target` must hold a square and have a column for each of `cols`, which lies inside `values`.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn transpose_squares(values: &[f32], cols: &[usize], target: &mut Block<'_>) {
    let rows = target.rows();
    // A source's cache line is used up at once: the next columns may lie in the same cache set.
    for first in (0..rows).step_by(CACHE_LINE) {
        for col in steps(cols.len()) {
            let cols = &cols[col..col + SIDE];
            for row in (first..rows.min(first + CACHE_LINE)).step_by(4) {
                let row = row.min(rows - 4);
                // SAFETY: the square lies inside the source and the target.
                unsafe {
                    let at = |col: usize| values.as_ptr().add(cols[col] + row);
                    let load = |col: usize| _mm256_loadu2_m128(at(col + 4), at(col));
                    let (a, b, c, d) = (load(0), load(1), load(2), load(3));
                    let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                    let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                    let store = |r, vector| _mm256_storeu_ps(target.address(row + r, col), vector);
                    store(0, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                    store(1, _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                    store(2, _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                    store(3, _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
                }
            }
        }
    }
}

/// # Safety
/// Each source must have half as many floats as `target`, which must fill two registers.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn interleave_vectors(even: &[f32], odd: &[f32], target: &mut [f32]) {
    for start in steps(target.len() / 2) {
        // SAFETY: the caller's promise.
        unsafe {
            let [even, odd] = [even, odd].map(|values| _mm256_loadu_ps(values.as_ptr().add(start)));
            let (low, high) = (_mm256_unpacklo_ps(even, odd), _mm256_unpackhi_ps(even, odd));
            let place = target.as_mut_ptr().add(2 * start);
            _mm256_storeu_ps(place, _mm256_permute2f128_ps::<0x20>(low, high));
            _mm256_storeu_ps(place.add(SIDE), _mm256_permute2f128_ps::<0x31>(low, high));
        }
    }
}
