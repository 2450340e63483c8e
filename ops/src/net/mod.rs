//! Caffe2 nets: loading, compiling and running them.
//!
//! A [`NetDef`] is read from a file or built in Rust. A [`Workspace`] maps blobs' names to engine
//! variables, and compiles the definition into a [`Net`], whose runs are pushes. Nets have no
//! scheduler or thread of their own.
//!
//! The compiler *lowers* the definition to a list of instructions with every access spelt out,
//! *plans* how to merge those into parts along their [`Graph`], and records the parts for replay.

mod builder;
mod compiled;
mod compiler;
mod error;
mod format;
pub mod graph;
mod lower;
mod net_types;
mod observer;
mod operator_info;
mod optimize;
mod options;
mod plan;
mod program;
pub mod proto;
mod run;
mod statistics;
mod workspace;

pub use compiled::{Net, Run, RunOptions};
pub use error::{NetError, OperatorError};
pub use format::MAX_NET_BYTES;
pub use graph::{Graph, Partition};
pub use lower::NET_OPERATORS;
pub use net_types::{NetTypes, Schedule};
pub use observer::{Attachment, Observer, OperatorEvent, PartEvent};
pub use operator_info::OperatorInfo;
pub use options::CompileOptions;
pub use proto::{NetDef, OperatorDef};
pub use statistics::{Statistics, Times};
pub use workspace::Workspace;

pub use crate::array::Device;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/nets.md")]
struct Guide;
