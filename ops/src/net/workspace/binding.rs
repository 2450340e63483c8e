//! Finding the variables of a net's blobs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use varflow::{List, Var};

use super::{Inner, Workspace};
use crate::array::Blob;
use crate::net::compiler::NamedBlob;
use crate::net::lower::is_generator;
use crate::net::plan::Types;
use crate::net::run::Variables;

impl Workspace {
    /// A number that changes whenever a name that this workspace sees changes its meaning.
    pub(in crate::net) fn generation(&self) -> u64 {
        self.lineage().map(|inner| inner.generation.load(Relaxed)).sum()
    }

    /// The variables of those `blobs` that are kept, and the generation for which they hold. The
    /// others' names are marked as discarded, and their variables emptied.
    pub(in crate::net) fn bind_blobs(&self, blobs: &[NamedBlob]) -> (u64, Variables) {
        let inherited = self.0.parent.as_ref().map_or(0, Self::generation);
        // A child's lock is always taken before its parent's.
        let mut entries = self.0.entries.lock();
        let (mut vars, mut stale) = (Variables::new(), Vec::new());
        for blob in blobs {
            if !blob.is_kept {
                let entry = entries.entry(Arc::clone(&blob.name)).or_default();
                if !std::mem::replace(&mut entry.is_discarded, true) {
                    self.0.generation.fetch_add(1, Relaxed);
                    stale.extend(entry.var.clone());
                }
                continue;
            }
            let existing = match entries.get_mut(&blob.name) {
                _ if !blob.is_live_in => None,
                Some(entry) => {
                    entry.is_read = true;
                    entry.current().cloned()
                }
                None if is_generator(&blob.name) => None,
                None => self.lineage().skip(1).find_map(|inner| inner.lend(&blob.name)).flatten(),
            };
            // An input that is missing gets no name yet, so that a parent can still supply it.
            let var = match existing {
                Some(var) => var,
                None if blob.is_written => self.0.own_var(&mut entries, &blob.name),
                None => self.engine().var(Blob::Unset),
            };
            vars.insert(blob.slot, var);
        }
        let generation = inherited + self.0.generation.load(Relaxed);
        drop(entries);
        for var in stale {
            self.engine()
                .op("discard")
                .priority(1)
                .push(var.overwrite(), |blob| *blob = Blob::Unset);
        }
        (generation, vars)
    }

    /// Waits for the blobs that a net reads first, and tells their types. It leaves any failures
    /// for other waits to return. Inside a body it cannot wait, and knows nothing.
    pub(in crate::net) fn types_of(&self, blobs: &[NamedBlob]) -> Types {
        let (slots, vars): (Vec<_>, Vec<_>) = (blobs.iter().filter(|blob| blob.is_needed))
            .filter_map(|blob| Some((blob.slot, self.entry(&blob.name)?.current()?.clone())))
            .unzip();
        if vars.is_empty() {
            return Types::default();
        }
        let (looking, found) = (self.engine().group(), Arc::new(OnceLock::new()));
        let answer = Arc::clone(&found);
        let reads: List<_> = vars.iter().map(|var| var.try_read()).collect();
        self.engine().op("look at shapes").group(&looking).push(reads, move |blobs| {
            let mut types = Types::default();
            for (slot, blob) in slots.into_iter().zip(blobs) {
                types.set(slot, blob.value().ty().cloned());
            }
            _ = answer.set(types);
        });
        looking.wait().ok().and_then(|()| found.get().cloned()).unwrap_or_default()
    }
}

impl Inner {
    /// What a child that reads `name` gets, if the name is known here.
    fn lend(&self, name: &str) -> Option<Option<Var<Blob>>> {
        let mut entries = self.entries.lock();
        let entry = entries.get_mut(name)?;
        entry.is_read = true;
        Some(entry.current().cloned())
    }
}
