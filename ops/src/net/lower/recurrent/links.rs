//! Links, which make a blob of the step net stand for some rows of a buffer.

use std::sync::Arc;

use super::buffers;
use crate::net::lower::{Lowerer, Site};
use crate::net::program::{Instruction, Slot};
use crate::net::{NetError, OperatorInfo};

/// The arguments that give links' internal names, external names, offsets and windows.
type LinkArguments = ([&'static str; 3], Option<&'static str>);

pub(super) const FORWARD: LinkArguments =
    (["link_internal", "link_external", "link_offset"], Some("link_window"));
pub(super) const BACKWARD: LinkArguments =
    (["backward_link_internal", "backward_link_external", "backward_link_offset"], None);

/// At timestep t, `internal` is the `window` rows of `buffer` from t + `offset` on.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub internal: Slot,
    pub buffer: Slot,
    pub offset: usize,
    pub window: usize,
}

impl Link {
    fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.offset < other.offset.saturating_add(other.window)
            && other.offset < self.offset.saturating_add(self.window)
    }
}

impl Lowerer<'_> {
    pub(super) fn links(
        &mut self,
        site: &Site,
        arguments: LinkArguments,
    ) -> Result<Vec<Link>, NetError> {
        let ([internal, external, offset], window) = arguments;
        let internals: Vec<String> = site.or_default(internal)?;
        let externals: Vec<String> = site.parallel(external, internal, internals.len())?;
        let offsets: Vec<usize> = site.parallel(offset, internal, internals.len())?;
        let windows = match window.filter(|name| site.def.argument(name).is_some()) {
            Some(window) => site.parallel(window, internal, internals.len())?,
            None => vec![1; internals.len()],
        };
        let link = |index: usize| {
            let [internal, buffer] = [&internals[index], &externals[index]]
                .map(|name| self.names.in_scope(&site.renamed(name), site.scope));
            Link { internal, buffer, offset: offsets[index], window: windows[index] }
        };
        Ok((0..internals.len()).map(link).collect())
    }
}

impl Site<'_> {
    /// Caffe2's memory optimiser renames blobs, and notes it in arguments called `NAME.rename`.
    pub(super) fn renamed(&self, name: &str) -> String {
        let note = self.def.argument(&format!("{name}.rename"));
        note.map_or_else(|| name.to_owned(), |note| String::from_utf8_lossy(note.s()).into_owned())
    }
}

/// The positions of the links whose rows a write to `slot` may change.
pub(super) fn disturbed_by(links: &[Link], slot: Slot) -> impl Iterator<Item = usize> {
    let written = links.iter().rfind(|link| link.internal == slot);
    (0..links.len()).filter(move |&index| {
        links[index].buffer == slot
            || written.is_some_and(|written| written.overlaps(&links[index]))
    })
}

/// Surrounds the step's instructions with the copies that make `links` act as views.
///
/// Each of `preludes` goes just before the first use of the buffer that it touches. Keeping the
/// uses of a buffer together lets the other instructions overlap with other timesteps.
pub(super) fn apply(
    step: Vec<Instruction>,
    links: &[Link],
    mut preludes: Vec<Instruction>,
    origin: &Arc<OperatorInfo>,
) -> Vec<Instruction> {
    // Of several links with one internal name, the last counts.
    let link_of = |slot| links.iter().rposition(|link| link.internal == slot);
    let mut is_current = vec![false; links.len()];
    let mut linked = Vec::new();
    for instruction in step {
        let buffer_of = |slot| link_of(slot).map_or(slot, |index| links[index].buffer);
        let is_due = |prelude: &mut Instruction| {
            instruction.slots().any(|slot| prelude.touches.contains(&buffer_of(slot)))
        };
        linked.extend(preludes.extract_if(.., is_due));
        let read = instruction.reads().chain(instruction.touches.iter().copied());
        for index in read.filter_map(link_of) {
            if !std::mem::replace(&mut is_current[index], true) {
                linked.push(buffers::load(origin, links[index]));
            }
        }
        let written: Vec<_> = instruction.writes().collect();
        linked.push(instruction);
        for slot in written {
            disturbed_by(links, slot).for_each(|index| is_current[index] = false);
            if let Some(index) = link_of(slot) {
                linked.push(buffers::store(origin, links[index]));
                is_current[index] = true;
            }
        }
    }
    linked.extend(preludes);
    linked
}
