//! Rewrites a program's operators, where the caller has said which blobs it wants.
//!
//! The passes act on what operators declare ([`Role`](crate::operators::Role) and
//! [`ChannelsLast`](crate::operators::ChannelsLast)). Each rewrite holds for all shapes and all
//! values of the weights, so a compiled net stays right whatever changes between its runs.

mod fuse;
mod layout;
#[cfg(test)]
mod tests;
mod values;

use super::plan::Types;
use super::program::{Action, Instruction, Program};
use crate::operators::Op;

/// `types` are those of the slots now. A program that would fail on them is left as it is, so that
/// its error speaks of the operators and shapes that the user knows.
pub(crate) fn optimize(program: &mut Program, types: &Types) {
    let mut types = types.clone();
    let fails = |instruction: &Instruction| {
        let is_known = instruction.inputs.iter().all(|slot| types.get(*slot).is_some());
        types.advance(instruction).is_none() && is_known && pure_op(instruction).is_some()
    };
    if !program.instructions.iter().any(fails) {
        layout::move_channels_last(program);
        fuse::fuse(program);
    }
}

/// The instruction's operator, if it may be rewritten.
fn pure_op(instruction: &Instruction) -> Option<&Op> {
    match &instruction.action {
        Action::Op(op) if op.is_pure() => Some(op),
        _ => None,
    }
}
