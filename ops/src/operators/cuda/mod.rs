//! Operators on a GPU.
//!
//! An operator's arguments and shape rule serve both devices. What it adds for a GPU is a
//! [`Kernel`], in the file of this folder that is named after its family. That file is a child of
//! the family's module, so that it sees the parsed arguments.
//!
//! Arrays move when they are needed: an input is read from wherever it is, and an output stays where
//! it was computed. Integer inputs are brought to the host, so the shape rule checks every index
//! before a kernel follows it.

mod job;
mod kernel;
mod run;

pub(crate) use job::Job;
pub(crate) use kernel::Kernel;
use varflow::cuda;

use super::OpError;

impl From<cuda::Error> for OpError {
    fn from(error: cuda::Error) -> Self {
        Self::Array(error.into())
    }
}
