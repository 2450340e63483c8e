//! What the tests of kernels share.

use std::fmt::Debug;

/// Reproducible values in [-1, 1).
pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    crate::operators::testing::random([len], seed).as_slice().unwrap().to_vec()
}

/// Checks that no element is further from the expected one than `tolerance`.
#[track_caller]
pub fn assert_near(found: &[f32], expected: &[f32], tolerance: f32, case: impl Debug) {
    assert_eq!(found.len(), expected.len(), "in {case:?}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let near = (found - expected).abs() <= tolerance;
        assert!(near, "element {index} is {found} instead of {expected} in {case:?}");
    }
}
