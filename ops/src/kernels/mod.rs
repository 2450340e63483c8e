//! Plain loops over slices.

pub mod block;
pub mod cells;
pub mod conv;
pub mod cuts;
pub mod image;
pub mod layout;
pub mod lrn;
pub mod matmul;
pub mod normalize;
pub mod pool;
pub mod scratch;
pub mod simd;
#[cfg(test)]
mod testing;
pub mod window;
