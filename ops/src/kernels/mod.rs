//! Plain loops over slices.

pub mod block;
pub mod broadcast;
pub mod cells;
pub mod conv;
pub mod copy;
pub mod cuda;
pub mod cuts;
pub mod image;
pub mod indices;
pub mod layout;
pub mod lrn;
pub mod map;
pub mod matmul;
pub mod normalize;
pub mod number;
pub mod pool;
pub mod rank;
pub mod reduce;
pub mod rows;
pub mod scratch;
pub mod shuffles;
pub mod simd;
pub mod softmax;
pub mod split;
#[cfg(test)]
mod testing;
pub mod update;
pub mod walk;
pub mod window;
