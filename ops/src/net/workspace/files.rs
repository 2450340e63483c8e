//! Saving and restoring a workspace.

use std::path::Path;

use varflow::List;

use super::Workspace;
use crate::files;
use crate::net::NetError;

impl Workspace {
    /// Writes every array that the workspace sees, as `.safetensors` if that is the extension and
    /// otherwise as `.npz`. Random generators are among them, so a run after [`load`](Self::load)
    /// continues exactly. Mutexes and scopes are not: the init net makes those again.
    ///
    /// The file shows one point in the order of pushes, and replaces an old one only when complete.
    ///
    /// # Errors
    /// If a blob that some net reads is failed. Other failed blobs are left out.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), NetError> {
        let path = path.as_ref().to_owned();
        let visible = |name: String| {
            let entry = self.entry(&name)?;
            Some((entry.current()?.clone(), (name, entry.is_read)))
        };
        let (vars, names): (Vec<_>, Vec<_>) = self.names().into_iter().filter_map(visible).unzip();
        let reads: List<_> = vars.iter().map(|var| var.try_read()).collect();
        let saving = self.engine().group();
        self.engine().op("save").group(&saving).push_fallible(reads, move |blobs| {
            let mut arrays = Vec::new();
            for ((name, is_read), blob) in names.iter().zip(blobs) {
                match blob.get() {
                    Ok(blob) => arrays.extend(
                        blob.try_array()
                            .map_err(NetError::from)?
                            .map(|array| (name.as_str(), array)),
                    ),
                    Err(failure) if *is_read => return Err(failure.into()),
                    Err(_) => {}
                }
            }
            Ok(files::save_arrays(path, arrays).map_err(NetError::from)?)
        });
        Ok(saving.wait()?)
    }

    /// Feeds every array in an `.npz` or `.safetensors` file. If it cannot be read, nothing changes.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<(), NetError> {
        for (name, array) in files::load_arrays(path)? {
            self.overwrite(&name, array.into());
        }
        Ok(())
    }
}
