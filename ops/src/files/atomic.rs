//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use super::{FileError, Problem};

/// Lets `write` fill a temporary file, and moves it to `path` only if all went well.
///
/// A symbolic link is followed and a replaced file's permissions are kept. A device or pipe, such
/// as `/dev/stdout`, is written to rather than replaced.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<(), Problem>,
) -> Result<(), FileError> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        Ok::<_, Problem>(writer.flush()?)
    };
    let replace = || {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            let mut target = File::options().write(true).open(path)?;
            let mut staged = tempfile::tempfile()?;
            fill(&staged)?;
            staged.rewind()?;
            io::copy(&mut staged, &mut target)?;
            return Ok(());
        }
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        // `make_in` leaves the mode to the umask, where `tempfile_in` would make it private.
        let staged = tempfile::Builder::new()
            .prefix(".varflow-")
            .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?;
        if let Some(existing) = existing {
            staged.as_file().set_permissions(existing.permissions())?;
        }
        fill(staged.as_file())?;
        staged.as_file().sync_all()?;
        staged.persist(&target).map_err(io::Error::from)?;
        Ok(())
    };
    replace().map_err(|problem: Problem| problem.in_file(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        write_atomically(&path, |file| Ok(file.write_all(b"old")?)).unwrap();
        let error = write_atomically(&path, |file| {
            file.write_all(&[0; 100_000])?;
            Err(io::Error::other("disk full").into())
        });
        assert!(error.unwrap_err().to_string().ends_with("state: disk full"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn links_and_permissions_survive() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let (real, link) = (folder.path().join("real"), folder.path().join("link"));
        fs::write(&real, "old").unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o600)).unwrap();
        symlink(&real, &link).unwrap();
        write_atomically(&link, |file| Ok(file.write_all(b"new")?)).unwrap();
        assert_eq!(fs::read(&real).unwrap(), b"new");
        assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
