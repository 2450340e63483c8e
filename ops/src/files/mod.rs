//! Arrays on disk.

mod atomic;
mod content;
mod error;

pub use atomic::write_atomically;
pub(crate) use content::Content;
pub use error::{FileError, Problem};
