//! Merges an operator into the only one that reads its output, where one pass can do both.

use std::sync::Arc;

use super::pure_op;
use super::values::Values;
use crate::net::program::{Action, Instruction, Program, Slots};
use crate::operators::fused::{Chain, Deal, Join, Label};
use crate::operators::{Op, Role};

pub(super) fn fuse(program: &mut Program) {
    // A concatenation that a shuffle absorbs costs nothing, which beats writing it in place.
    merge(program, deal);
    merge(program, |earlier, next| extend_chain(earlier, next).or_else(|| join(earlier, next)));
}

/// An instruction that takes the place of the next one, and of those at some earlier positions.
type Merged = (Instruction, Vec<usize>);

/// Goes through the instructions in order, and lets `rule` merge earlier ones into each.
fn merge(program: &mut Program, rule: fn(&Earlier, &Instruction) -> Option<Merged>) {
    let mut earlier = Earlier {
        values: Values::of(program),
        instructions: Vec::with_capacity(program.instructions.len()),
        written: vec![0; program.slots.len()],
        last_effect: 0,
    };
    for (position, next) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        let (next, absorbed) = rule(&earlier, &next).unwrap_or((next, Vec::new()));
        absorbed.into_iter().for_each(|position| earlier.instructions[position] = None);
        for slot in next.writes() {
            earlier.written[slot.index()] = position;
            if program.slots[slot.index()].kept && !next.touches.is_empty() {
                earlier.last_effect = position;
            }
        }
        earlier.instructions.push(Some(next));
    }
    program.instructions = earlier.instructions.into_iter().flatten().collect();
}

/// The instructions before the next one.
struct Earlier {
    values: Values,
    /// In their places; `None` for those that have moved into later ones.
    instructions: Vec<Option<Instruction>>,
    /// The last that wrote each slot.
    written: Vec<usize>,
    /// The last that wrote a kept slot in a net that stops at its first failure. An earlier
    /// instruction that moved past it could no longer prevent that write.
    last_effect: usize,
}

impl Earlier {
    /// The instruction that feeds only `input` of the next one and can be put off until then, with
    /// its position.
    fn source(&self, next: &Instruction, input: usize) -> Option<(usize, &Instruction)> {
        let position = self.values.private_source(self.instructions.len(), input)?;
        let source = self.instructions[position].as_ref()?;
        // One that works in place has overwritten its input, but will no longer.
        let unchanged = source.inputs.iter().all(|slot| self.written[slot.index()] <= position);
        let alike = (&source.after, &source.touches, source.device)
            == (&next.after, &next.touches, next.device);
        (unchanged && alike && self.last_effect <= position).then_some((position, source))
    }
}

fn label(instruction: &Instruction) -> Label {
    Arc::clone(&instruction.origin) as Label
}

fn chain_of(instruction: &Instruction, fed: usize) -> Option<Chain> {
    Chain::of(pure_op(instruction)?, label(instruction), fed)
}

/// `source` and `next`, which it feeds as input `fed`, as one instruction that runs `op`.
fn in_series(source: &Instruction, next: &Instruction, fed: usize, op: Op) -> Instruction {
    let inputs = [&source.inputs[..], &next.inputs[..fed], &next.inputs[fed + 1..]].concat().into();
    Instruction {
        action: Action::Op(op),
        inputs,
        origin: Arc::clone(&source.origin),
        ..next.clone()
    }
}

fn extend_chain(earlier: &Earlier, next: &Instruction) -> Option<Merged> {
    let candidates = (0..next.inputs.len().min(2)).filter_map(|fed| {
        let (tail, (position, source)) = (chain_of(next, fed)?, earlier.source(next, fed)?);
        let chain = chain_of(source, 0)?.then(&tail)?;
        Some((in_series(source, next, fed, chain.into_op()), vec![position]))
    });
    // The later of two sources, since the other's result is there already.
    candidates.max_by_key(|(_, absorbed)| absorbed[0])
}

fn join(earlier: &Earlier, next: &Instruction) -> Option<Merged> {
    let concat = pure_op(next)?;
    let Role::Concat(axis) = concat.operator().role() else { return None };
    let (mut inputs, mut parts, mut absorbed) = (Slots::new(), Vec::new(), Vec::new());
    for (input, slot) in next.inputs.iter().enumerate() {
        if let Some((position, source)) = earlier.source(next, input)
            && let Some(chain) = chain_of(source, 0).filter(Chain::has_product)
        {
            inputs.extend_from_slice(&source.inputs);
            parts.push(Some(chain));
            absorbed.push(position);
        } else {
            inputs.push(*slot);
            parts.push(None);
        }
    }
    // The time goes to the products, so that is where a profile should show it.
    let origin = Arc::clone(&earlier.instructions[*absorbed.iter().min()?].as_ref()?.origin);
    let action = Action::Op(Join::op(concat, label(next), axis, parts));
    Some((Instruction { action, inputs, origin, ..next.clone() }, absorbed))
}

fn deal(earlier: &Earlier, next: &Instruction) -> Option<Merged> {
    let second = pure_op(next).filter(|_| next.inputs.len() == 1)?;
    let (position, source) = earlier.source(next, 0)?;
    let op = Deal::op((pure_op(source)?, label(source)), (second, label(next)))?;
    Some((in_series(source, next, 0, op), vec![position]))
}
