//! Plain loops over slices.

#[allow(dead_code, unused_imports)]
pub mod simd;
