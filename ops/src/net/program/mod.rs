//! A net as a plain list of instructions over numbered blobs, with every access spelt out.
//!
//! Lowering produces it, the optimiser rewrites it, and planning divides it into parts.

mod memory;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use memory::Memory;
use smallvec::SmallVec;
pub(crate) use usage::Usage;

use super::plan::Flow;
use super::{Device, OperatorInfo};
use crate::array::Blob;
use crate::operators::{Op, OpError};

/// A blob's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(u32);

impl Slot {
    pub fn new(index: usize) -> Self {
        Self(index.try_into().expect("the limit on a net's size bounds its blobs"))
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) type Slots = SmallVec<[Slot; 4]>;

/// Numbers slots densely, in the order in which they are first seen.
#[derive(Default)]
pub(crate) struct Renumbering {
    new: HashMap<Slot, Slot>,
    /// The old slot of each new one.
    pub old: Vec<Slot>,
}

impl Renumbering {
    pub fn get(&mut self, old: Slot) -> Slot {
        *self.new.entry(old).or_insert_with(|| {
            self.old.push(old);
            Slot::new(self.old.len() - 1)
        })
    }
}

/// What is known about a slot.
#[derive(Clone, Debug)]
pub(crate) struct SlotInfo {
    /// Its name in the workspace. The compiler's own temporaries have none.
    pub name: Option<Arc<str>>,
    /// Whether its value is seen after the run: it was asked for, or the next run reads it. Any
    /// other slot may be dropped, laid out differently or reused.
    pub kept: bool,
}

pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    pub slots: Vec<SlotInfo>,
}

impl Program {
    /// A new slot, for a temporary.
    pub fn add_slot(&mut self) -> Slot {
        self.slots.push(SlotInfo { name: None, kept: false });
        Slot::new(self.slots.len() - 1)
    }
}

/// One action. It is skipped if anything that it reads has failed, and then all that it writes
/// fails too.
#[derive(Clone)]
pub(crate) struct Instruction {
    pub action: Action,
    pub inputs: Slots,
    /// Always written. No slot appears twice among these and `touches`.
    pub outputs: Slots,
    /// Further reads, of blobs that need not hold anything.
    pub after: Slots,
    /// Further writes, which may keep some or all of the old value. If that value matters to the
    /// instruction, the slot is also in `after`.
    pub touches: Slots,
    pub device: Device,
    /// The operator that errors and observers are told about.
    pub origin: Arc<OperatorInfo>,
}

#[derive(Clone)]
pub(crate) enum Action {
    Op(Op),
    /// An operator whose generator is in the first of `touches`, and starts from `seed`.
    Random {
        op: Op,
        seed: u64,
    },
    /// Bookkeeping that the compiler added. Observers do not see it.
    Helper(Arc<Helper>),
    /// Subnets, run as a nested sequence. They number their blobs by position in `binding`.
    Nested {
        flow: Arc<Flow>,
        binding: Box<[Slot]>,
    },
}

pub(crate) type Helper = dyn Fn(Call) -> Result<(), OpError> + Send + Sync;

/// What a [`Helper`] works on.
pub(crate) struct Call<'a, 'b, 'g> {
    pub inputs: &'a [&'a Blob],
    /// The instruction's `outputs`, then its `touches`.
    pub written: &'a mut [&'b mut Blob],
    /// 0 outside a step net.
    pub timestep: usize,
    pub memory: Memory<'a, 'g>,
}

impl Instruction {
    /// An instruction with no further reads or writes, on the CPU.
    pub fn new(
        origin: &Arc<OperatorInfo>,
        action: Action,
        inputs: impl IntoIterator<Item = Slot>,
        outputs: impl IntoIterator<Item = Slot>,
    ) -> Self {
        Self {
            action,
            inputs: inputs.into_iter().collect(),
            outputs: outputs.into_iter().collect(),
            after: Slots::new(),
            touches: Slots::new(),
            device: Device::Cpu,
            origin: Arc::clone(origin),
        }
    }

    /// An instruction that calls `helper`. It fails if an input is among the slots that it writes.
    pub fn helper(
        origin: &Arc<OperatorInfo>,
        inputs: impl IntoIterator<Item = Slot>,
        outputs: impl IntoIterator<Item = Slot>,
        helper: impl Fn(Call) -> Result<(), OpError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(origin, Action::Helper(Arc::new(helper)), inputs, outputs)
    }

    /// Adds a slot that is both read and written.
    #[must_use]
    pub fn updating(mut self, slot: Slot) -> Self {
        self.after.push(slot);
        if !self.writes().any(|written| written == slot) {
            self.touches.push(slot);
        }
        self
    }

    pub fn reads(&self) -> impl Iterator<Item = Slot> + Clone {
        self.inputs.iter().chain(&self.after).copied()
    }

    pub fn writes(&self) -> impl Iterator<Item = Slot> + Clone {
        self.outputs.iter().chain(&self.touches).copied()
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + Clone {
        self.reads().chain(self.writes())
    }

    pub fn rename(&mut self, mut rename: impl FnMut(Slot) -> Slot) {
        let binding = match &mut self.action {
            Action::Nested { binding, .. } => &mut **binding,
            _ => &mut [],
        };
        let (inputs, outputs) = (&mut *self.inputs, &mut *self.outputs);
        for slot in
            [inputs, outputs, &mut self.after, &mut self.touches, binding].into_iter().flatten()
        {
            *slot = rename(*slot);
        }
    }

    /// The operator, unless the action is a helper or holds subnets.
    pub fn op(&self) -> Option<&Op> {
        match &self.action {
            Action::Op(op) | Action::Random { op, .. } => Some(op),
            Action::Helper(_) | Action::Nested { .. } => None,
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self.action, Action::Nested { .. })
    }
}
