//! `Alias`: names that share storage.
//!
//! Which names do is known only at run time, since an `Alias` may be conditional or repeated, and
//! a write that changes the size ends the sharing. So each name keeps its own variable, beside a
//! *tag* that tells whose storage it stands for. After a write to a name, a *mirror* instruction
//! copies the value to the names with the same tag. It declares all that might have it.

use std::collections::HashMap;
use std::sync::Arc;

use super::names::fingerprint;
use super::{Lowerer, Site};
use crate::array::{Array, Blob};
use crate::net::NetError;
use crate::net::program::{Call, Instruction, Slot};
use crate::operators::OpError;

/// The names of the input and the output of an `Alias`.
pub(crate) type AliasPair = [Arc<str>; 2];

pub(super) struct Aliases {
    neighbours: HashMap<Arc<str>, Vec<Arc<str>>>,
    seen: Vec<AliasPair>,
}

impl Aliases {
    pub fn new(pairs: &[AliasPair]) -> Self {
        let mut neighbours = HashMap::<_, Vec<_>>::new();
        for [a, b] in pairs {
            neighbours.entry(Arc::clone(a)).or_default().push(Arc::clone(b));
            neighbours.entry(Arc::clone(b)).or_default().push(Arc::clone(a));
        }
        Self { neighbours, seen: Vec::new() }
    }

    /// The pairs that were lowered.
    pub fn into_pairs(self) -> Vec<AliasPair> {
        self.seen
    }

    /// The other names that may share storage with `name`.
    fn relatives(&self, name: &Arc<str>) -> Vec<Arc<str>> {
        let mut found = std::collections::BTreeSet::new();
        let mut pending: Vec<_> = self.neighbours.get(name).into_iter().flatten().collect();
        while let Some(next) = pending.pop() {
            if next != name && found.insert(Arc::clone(next)) {
                pending.extend(&self.neighbours[next]);
            }
        }
        found.into_iter().collect()
    }
}

/// Stored as an array, so that a saved workspace keeps it.
#[derive(Clone, Copy)]
struct Tag {
    storage: i64,
    /// How often the name has moved to new storage, which makes each `storage` unique.
    moves: i64,
}

impl Tag {
    fn own(name: &str, moves: i64) -> Self {
        Self { storage: (fingerprint(name) as i64).wrapping_add(moves), moves }
    }

    fn read(blob: &Blob, name: &str) -> Self {
        match blob.as_array().map(Array::as_slice) {
            Some(Ok(&[storage, moves])) => Self { storage, moves },
            _ => Self::own(name, 0),
        }
    }

    fn write(self, blob: &mut Blob) -> Result<(), OpError> {
        *blob = Array::from_slice([2], &[self.storage, self.moves])?.into();
        Ok(())
    }
}

impl Lowerer<'_> {
    fn tag(&mut self, name: &str) -> Slot {
        self.names.internal("alias", name)
    }

    pub(super) fn alias(&mut self, site: &Site) -> Result<Instruction, NetError> {
        let (&[source], &[view]) = (&*site.inputs, &*site.outputs) else {
            return Err(site.refuse("it takes one input and one output"));
        };
        if source == view {
            return Ok(Instruction::helper(&site.info, [], [], |_| Ok(())).updating(view));
        }
        let [source_name, view_name] = [source, view].map(|slot| self.names.name(slot));
        self.aliases.seen.push([Arc::clone(&source_name), Arc::clone(&view_name)]);
        let (source_tag, view_tag) = (self.tag(&source_name), self.tag(&view_name));
        let share = move |Call { inputs, written, .. }: Call| {
            let array = inputs[0].try_array()?.ok_or(OpError::NotAnArray { input: 0 })?;
            written[0].resize_to(array.ty())?.copy_from(array)?;
            let storage = Tag::read(written[2], &source_name).storage;
            Tag { storage, ..Tag::read(written[1], &view_name) }.write(written[1])
        };
        let instruction = Instruction::helper(&site.info, [source], [view], share);
        Ok(instruction.updating(view_tag).updating(source_tag))
    }

    /// The mirrors that follow `instruction`. Subnets hold their own.
    pub(super) fn mirrors_of(&mut self, instruction: &Instruction) -> Vec<Instruction> {
        if self.aliases.neighbours.is_empty() || instruction.is_nested() {
            return Vec::new();
        }
        let is_rebinding = instruction.origin.op_type == "Alias" && !instruction.outputs.is_empty();
        let written = instruction.writes().filter(|_| !is_rebinding);
        written.filter_map(|slot| self.mirror(instruction, slot)).collect()
    }

    fn mirror(&mut self, writer: &Instruction, written: Slot) -> Option<Instruction> {
        let name = self.names.name(written);
        let relatives = Some(self.aliases.relatives(&name)).filter(|names| !names.is_empty())?;
        let others: Vec<_> = relatives.iter().map(|name| self.names.global(name)).collect();
        let tags: Vec<_> = relatives.iter().chain([&name]).map(|name| self.tag(name)).collect();
        others.iter().chain([&written]).for_each(|&slot| self.names.keep(slot));

        let copy = move |Call { inputs, written, .. }: Call| {
            let (others, tags) = written.split_at_mut(relatives.len());
            let own = Tag::read(tags[relatives.len()], &name);
            for (index, other) in others.iter_mut().enumerate() {
                if Tag::read(tags[index], &relatives[index]).storage != own.storage {
                    continue;
                }
                match (inputs[0].try_array()?, other.try_array_mut()?) {
                    (Some(new), Some(old))
                        if (new.dtype(), new.len()) == (old.dtype(), old.len()) =>
                    {
                        old.as_bytes_mut().copy_from_slice(new.as_bytes());
                    }
                    (_, None) => {}
                    _ => {
                        return Tag::own(&name, own.moves.wrapping_add(1))
                            .write(tags[relatives.len()]);
                    }
                }
            }
            Ok(())
        };
        let mut mirror = Instruction::helper(&writer.origin, [written], [], copy);
        mirror.touches.extend(others.into_iter().chain(tags.iter().copied()));
        mirror.after.extend(tags);
        Some(mirror)
    }
}
