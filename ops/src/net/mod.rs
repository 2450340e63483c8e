//! Caffe2 nets.

mod builder;
mod device;
mod format;
pub mod graph;
pub mod proto;

pub use device::Device;
pub use format::MAX_NET_BYTES;
pub use graph::{Graph, Partition};
pub use proto::{NetDef, OperatorDef};
