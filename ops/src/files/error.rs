//! What can be wrong with a file.

use std::io;
use std::path::{Path, PathBuf};

use crate::array::ArrayError;

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: Problem,
}

/// Why some bytes could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The content is recognisably something else.
    #[error("this is {found}, not {expected}; {cure}")]
    WrongKind {
        /// What the content is.
        found: &'static str,
        /// What was asked for.
        expected: &'static str,
        /// How to get that instead.
        cure: &'static str,
    },
    /// Text that does not parse.
    #[error("line {line}, column {column}: {message}")]
    Syntax {
        /// Counted from 1.
        line: usize,
        /// In characters, counted from 1.
        column: usize,
        /// What was expected there.
        message: String,
    },
    /// An array is too large.
    #[error(transparent)]
    Array(#[from] ArrayError),
    /// The content is damaged, or uses a feature that is not supported.
    #[error("{0}")]
    Malformed(String),
}

impl Problem {
    pub(crate) fn malformed(reason: impl ToString) -> Self {
        Self::Malformed(reason.to_string())
    }

    pub(super) fn in_array(self, name: &str) -> Self {
        Self::Malformed(format!("array {name:?}: {self}"))
    }

    pub(crate) fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), problem: self }
    }
}
