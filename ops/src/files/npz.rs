//! NumPy's zip archive of named arrays.

use std::io::{self, Read, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Problem, npy};
use crate::array::Array;

/// A zip entry's name is limited to 65,535 bytes, which include the extension.
const MAX_NAME_BYTES: usize = u16::MAX as usize - ".npy".len();

pub(super) fn read(source: impl Read + Seek) -> Result<Vec<(String, Array)>, Problem> {
    let damaged =
        |error| Problem::Malformed(format!("the archive is damaged or cut short: {error}"));
    let mut archive = ZipArchive::new(source).map_err(damaged)?;
    let entries = 0..archive.len();
    let read_entry = |index| {
        let entry = archive.by_index(index).map_err(damaged)?;
        let file_name = entry.name().map_err(damaged)?;
        let Some(name) = file_name.strip_suffix(".npy").map(str::to_owned) else {
            return Err(Problem::Malformed(format!(
                "the archive holds {file_name:?}, which is not an array; write it with numpy.savez"
            )));
        };
        let array = npy::read(entry).map_err(|problem| problem.in_array(&name))?;
        Ok((name, array))
    };
    entries.map(read_entry).collect()
}

pub(super) fn write(sink: impl Write + Seek, arrays: &[(&str, &Array)]) -> Result<(), Problem> {
    let options =
        SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(sink);
    for (name, array) in arrays {
        // NumPy would silently cut the name at a NUL.
        if name.contains('\0') || name.len() > MAX_NAME_BYTES {
            let problem = "an .npz file cannot hold this name; use .safetensors";
            return Err(Problem::malformed(problem).in_array(name));
        }
        archive.start_file(format!("{name}.npy"), options).map_err(io::Error::from)?;
        npy::write(&mut archive, array)?;
    }
    archive.finish().map_err(io::Error::from)?;
    Ok(())
}
