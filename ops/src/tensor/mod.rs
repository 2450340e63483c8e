//! Imperative tensors: handles whose arithmetic pushes operations and returns at once.
//!
//! ```
//! use varflow_ops::tensor::Tensor;
//!
//! let engine = varflow::default_engine()?;
//! let mut w = Tensor::from_slice(&engine, [2], &[1.0f32, 2.0])?;
//! let gradient = (&w * &w).relu()?;
//! w -= &gradient * 0.25;
//! assert_eq!(w.to_vec::<f32>()?, [0.75, 1.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Tensor`] has the common operators as methods, and [`Call`] reaches all by name. Where shapes
//! are known, those return an error at the call. The signs `+ - * /` give a failed tensor instead,
//! whose error names the call site and shows when it, or anything made from it, is read.
//!
//! A call waits only while its thread's unfinished operations hold 256 MiB of arrays.

mod arithmetic;
mod backlog;
mod call;
mod device;
mod handle;
mod known;
mod methods;
mod push;
#[cfg(test)]
mod tests;

pub use call::Call;
pub use handle::Tensor;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tensors.md")]
struct Guide;

use crate::array::ArrayError;
use crate::operators::OpError;

/// The result of a call on tensors.
pub type Result<T, E = TensorError> = std::result::Result<T, E>;

/// Why a call on tensors was refused, or why a tensor has no value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// The operator cannot take these arguments or inputs. Nothing was pushed.
    #[error("{name}: {error}")]
    Operator {
        /// The operator's type.
        name: String,
        /// What is wrong.
        error: OpError,
    },
    /// The operation that should have made the value failed, or the engine refused the call.
    #[error(transparent)]
    Engine(#[from] varflow::Error),
    /// An array could not be made, or was read as the wrong type.
    #[error(transparent)]
    Array(#[from] ArrayError),
    /// The variable is unset, or holds something else than an array.
    #[error("the tensor holds no array")]
    NotAnArray,
}

impl TensorError {
    fn of_operator(name: &str) -> impl FnOnce(OpError) -> Self {
        move |error| Self::Operator { name: name.into(), error }
    }
}
