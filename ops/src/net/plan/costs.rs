//! Estimating instructions' costs ahead of a run, from the types of their inputs.

use std::sync::Arc;
use std::time::Duration;

use crate::array::{ArrayType, Blob};
use crate::net::program::{Action, Instruction, Slot};
use crate::operators::{Cost, Operand};

// What one core of a current desktop does. Only the order of magnitude matters.
const NANOSECONDS_PER_CALL: u64 = 50;
const FLOPS_PER_NANOSECOND: u64 = 30;
const BYTES_PER_NANOSECOND: u64 = 10;

/// What is known of each slot's type at some point of a program. It is only a hint: the next run
/// may be fed other shapes.
#[derive(Clone, Default)]
pub(crate) struct Types(Vec<Option<Arc<ArrayType>>>);

impl Types {
    /// The types of slots that hold `blobs`, in order.
    pub fn of<'a>(blobs: impl Iterator<Item = &'a Blob>) -> Self {
        Self(blobs.map(|blob| Some(Arc::new(blob.ty()?.clone()))).collect())
    }

    pub fn get(&self, slot: Slot) -> Option<&ArrayType> {
        self.0.get(slot.index())?.as_deref()
    }

    pub fn set(&mut self, slot: Slot, ty: Option<ArrayType>) {
        self.0.resize(self.0.len().max(slot.index() + 1), None);
        self.0[slot.index()] = ty.map(Arc::new);
    }

    /// Moves past `instruction`, and returns how long it takes if that can be told.
    pub fn advance(&mut self, instruction: &Instruction) -> Option<Duration> {
        let estimate = instruction.op().and_then(|op| {
            let inputs = instruction.inputs.iter().map(|&slot| self.get(slot).map(Operand::Type));
            let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
            // A user's shape rule may panic. It will again when it runs, and be reported then.
            let estimate = || Some((op.infer(&inputs).ok()?, op.cost(&inputs).ok()?));
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(estimate)).ok()?
        });
        for (position, &slot) in instruction.outputs.iter().enumerate() {
            self.set(slot, estimate.as_ref().and_then(|(types, _)| types[position].clone()));
        }
        let cost = match instruction.action {
            Action::Helper(_) => Cost::default(),
            _ => estimate?.1,
        };
        let work = cost.flops / FLOPS_PER_NANOSECOND + cost.bytes / BYTES_PER_NANOSECOND;
        Some(Duration::from_nanos(NANOSECONDS_PER_CALL + work))
    }
}
