//! What a stretch of instructions does with its blobs, seen from outside.

use std::collections::BTreeSet;

use super::{Instruction, Slot};

#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// Inputs that nothing can have written before, and so must hold a value at the start.
    pub needed: BTreeSet<Slot>,
    /// Slots whose value at the start may be read. This includes `needed`.
    pub live_in: BTreeSet<Slot>,
    /// Slots that are always written.
    pub defined: BTreeSet<Slot>,
    /// Slots that may be written. This includes `defined`.
    pub written: BTreeSet<Slot>,
}

impl Usage {
    pub fn of<'a>(instructions: impl IntoIterator<Item = &'a Instruction>) -> Self {
        let mut usage = Self::default();
        for instruction in instructions {
            instruction.inputs.iter().for_each(|&slot| usage.need(slot));
            instruction.after.iter().for_each(|&slot| usage.read(slot));
            usage.defined.extend(&instruction.outputs);
            usage.written.extend(instruction.writes());
        }
        usage
    }

    /// Appends a read of a slot that must hold a value.
    pub fn need(&mut self, slot: Slot) {
        if !self.written.contains(&slot) {
            self.needed.insert(slot);
        }
        self.read(slot);
    }

    fn read(&mut self, slot: Slot) {
        if !self.defined.contains(&slot) {
            self.live_in.insert(slot);
        }
    }

    /// Appends a choice of exactly one of two stretches.
    pub fn then_either(&mut self, a: &Self, b: &Self) {
        a.needed.union(&b.needed).for_each(|&slot| self.need(slot));
        a.live_in.union(&b.live_in).for_each(|&slot| self.read(slot));
        self.defined.extend(a.defined.intersection(&b.defined));
        self.written.extend(a.written.union(&b.written));
    }

    /// Appends a stretch that runs any number of times, or not at all.
    pub fn then_maybe(&mut self, other: &Self) {
        self.then_either(other, &Self::default());
    }

    /// Slots that carry a value from one run of the stretch to the next.
    pub fn state(&self) -> impl Iterator<Item = Slot> {
        self.live_in.intersection(&self.written).copied()
    }
}
