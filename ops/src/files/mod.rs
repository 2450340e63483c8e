//! Arrays on disk: `.npy`, `.npz` and `.safetensors`.
//!
//! Reading goes by a file's content and writing by its extension. A file is replaced only once its
//! new content is complete.
//!
//! ```
//! use varflow_ops::{array::Array, files};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.npz");
//! let bias = Array::from_slice([2], &[0.5f32, -1.0])?;
//! files::save_arrays(&path, [("layer/bias", &bias)])?;
//! assert_eq!(files::load_arrays(&path)?, [("layer/bias".to_owned(), bias)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod atomic;
mod content;
mod elements;
mod error;
mod npy;
mod npz;
mod safetensors;

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::path::Path;

pub use atomic::write_atomically;
pub(crate) use content::Content;
pub use error::{FileError, Problem};

use crate::array::Array;

/// Reads the array in an `.npy` file, of any byte order and memory order.
pub fn load_array(path: impl AsRef<Path>) -> Result<Array, FileError> {
    read_file(path.as_ref(), |head, rest| match Content::of(&head) {
        Content::Npy => npy::read(head.chain(rest)),
        other => Err(other.instead_of("a NumPy array (.npy)")),
    })
}

/// Reads the named arrays in an `.npz` or `.safetensors` file.
pub fn load_arrays(path: impl AsRef<Path>) -> Result<Vec<(String, Array)>, FileError> {
    read_file(path.as_ref(), |mut bytes, mut rest| {
        let content = Content::of(&bytes);
        if !matches!(content, Content::Zip | Content::Safetensors) {
            return Err(content.instead_of("a set of named arrays (.npz or .safetensors)"));
        }
        // A pipe cannot be rewound, and has to be held in memory.
        if content == Content::Zip && rest.rewind().is_ok() {
            return npz::read(BufReader::new(rest));
        }
        rest.read_to_end(&mut bytes)?;
        if content == Content::Zip {
            npz::read(Cursor::new(bytes))
        } else {
            safetensors::read(&bytes)
        }
    })
}

/// Calls `read` with the file's first bytes and the rest.
fn read_file<T>(
    path: &Path,
    read: impl FnOnce(Vec<u8>, File) -> Result<T, Problem>,
) -> Result<T, FileError> {
    let open = || {
        let mut file = File::open(path)?;
        read(Content::read_head(&mut file)?, file)
    };
    open().map_err(|problem| problem.in_file(path))
}

/// Writes one array as `.npy`.
pub fn save_array(path: impl AsRef<Path>, array: &Array) -> Result<(), FileError> {
    write_atomically(path.as_ref(), |file| npy::write(file, array))
}

/// Writes arrays with distinct names: as safetensors if that is the extension, as `.npy` if that
/// is and there is just one, and otherwise as `.npz`.
pub fn save_arrays<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (&'a str, &'a Array)>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    let arrays: Vec<_> = arrays.into_iter().collect();
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    write_atomically(path, |file| match (extension.to_str(), &*arrays) {
        (Some("safetensors"), _) => safetensors::write(file, &arrays),
        (Some("npy"), [(_, array)]) => npy::write(file, array),
        (Some("npy"), _) => Err(Problem::Malformed(format!(
            "an .npy file holds one array, not {}; name the file .npz",
            arrays.len()
        ))),
        _ => npz::write(file, &arrays),
    })
}

#[cfg(test)]
mod tests;
