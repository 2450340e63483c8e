//! Keeps images channels-last from one convolution to the next.
//!
//! A slot that holds NCHW images gets a twin for the same value in NHWC. A convolution writes the
//! twin; operators that can follow it read and write twins; and the value is converted only when
//! something needs it in the form that it is not in.

use std::sync::Arc;

use super::pure_op;
use super::values::Values;
use crate::kernels::layout::Order;
use crate::net::program::{Action, Instruction, Program, Slot};
use crate::operators::fused::{Chain, Link};
use crate::operators::{Op, Positions, switch_order};

/// Where a slot's current value is.
#[derive(Clone, Copy, Default)]
struct Forms {
    twin: Option<Slot>,
    /// The value's rank, if the twin holds it.
    rank: Option<usize>,
    /// Whether only the twin does.
    only_twin: bool,
}

/// An operator's stand-in, and its inputs and outputs that are twins.
struct Rewrite {
    op: Op,
    rank: usize,
    inputs: Positions,
    outputs: Positions,
}

pub(super) fn move_channels_last(program: &mut Program) {
    let (values, instructions) = (Values::of(program), std::mem::take(&mut program.instructions));
    let mut pass = Pass { forms: vec![Forms::default(); program.slots.len()], program };
    for (position, instruction) in instructions.iter().enumerate() {
        pass.emit(instruction);
        for (output, slot) in instruction.outputs.iter().enumerate() {
            if values.is_kept(position, output) {
                pass.restore(*slot, instruction);
            }
        }
    }
}

struct Pass<'a> {
    /// Its instructions are those emitted so far.
    program: &'a mut Program,
    forms: Vec<Forms>,
}

impl Pass<'_> {
    fn rewrite(&self, instruction: &Instruction) -> Option<Rewrite> {
        let op = pure_op(instruction)?;
        let mut ranks = instruction.inputs.iter().map(|slot| self.forms[slot.index()].rank);
        let first = ranks.next()?;
        if let Some(stand_in) = op.operator().channels_last(first) {
            let (rank, inputs, outputs) = (stand_in.rank, stand_in.inputs, stand_in.outputs);
            return Some(Rewrite {
                op: op.with_operator(stand_in.operator),
                rank,
                inputs,
                outputs,
            });
        }
        let (rank, outputs) = (first?, Positions::FIRST);
        if op.operator().role().is_elementwise() {
            // Broadcasting lines dimensions up from the end, which is safe only among equal ranks.
            let inputs = Positions::All;
            return ranks.all(|other| other == first).then(|| Rewrite {
                op: op.clone(),
                rank,
                inputs,
                outputs,
            });
        }
        let link = Link::new(op, Arc::clone(&instruction.origin) as _, 0)?.switched()?;
        Some(Rewrite { op: Chain::from(link).into_op(), rank, inputs: Positions::FIRST, outputs })
    }

    fn emit(&mut self, original: &Instruction) {
        let (rewrite, mut instruction) = (self.rewrite(original), original.clone());
        for (position, slot) in instruction.inputs.iter_mut().enumerate() {
            match &rewrite {
                Some(rewrite) if rewrite.inputs.contains(position) => {
                    *slot = self.moved(*slot, original)
                }
                _ => self.restore(*slot, original),
            }
        }
        original
            .after
            .iter()
            .chain(&original.touches)
            .for_each(|slot| self.restore(*slot, original));
        for slot in original.writes() {
            let forms = &mut self.forms[slot.index()];
            *forms = Forms { twin: forms.twin, ..Forms::default() };
        }
        if let Some(rewrite) = rewrite {
            let outputs = instruction.outputs.iter_mut().enumerate();
            for (_, slot) in outputs.filter(|(position, _)| rewrite.outputs.contains(*position)) {
                let twin = self.twin(*slot);
                self.forms[slot.index()] =
                    Forms { twin: Some(twin), rank: Some(rewrite.rank), only_twin: true };
                *slot = twin;
            }
            instruction.action = Action::Op(rewrite.op);
        }
        self.program.instructions.push(instruction);
    }

    fn twin(&mut self, slot: Slot) -> Slot {
        *self.forms[slot.index()].twin.get_or_insert_with(|| self.program.add_slot())
    }

    /// A slot that holds the value of `slot` with the channels last, for `user`.
    fn moved(&mut self, slot: Slot, user: &Instruction) -> Slot {
        let twin = self.twin(slot);
        if self.forms[slot.index()].rank.is_none() {
            self.convert(Order::ChannelsFirst, slot, twin, user);
        }
        twin
    }

    /// Makes `slot` itself hold its value, for `user`.
    fn restore(&mut self, slot: Slot, user: &Instruction) {
        if std::mem::take(&mut self.forms[slot.index()].only_twin) {
            let twin = self.twin(slot);
            self.convert(Order::ChannelsLast, twin, slot, user);
        }
    }

    fn convert(&mut self, from: Order, source: Slot, target: Slot, user: &Instruction) {
        let action = Action::Op(switch_order(from));
        let mut conversion = Instruction::new(&user.origin, action, [source], [target]);
        conversion.device = user.device;
        self.program.instructions.push(conversion);
    }
}
