//! Who writes each value of a program, and who reads it. A slot holds many values in turn.

use smallvec::SmallVec;

use crate::net::program::Program;

/// One of an instruction's outputs.
#[derive(Clone, Copy, Default)]
struct Value {
    reads: usize,
    /// Whether it is still in a kept slot when the run ends.
    kept: bool,
}

/// An instruction, and one of its outputs.
type Source = (usize, usize);

/// Instructions are known by their positions at the time of the survey.
pub(super) struct Values {
    /// For each input, where it comes from, unless it is there from the start.
    sources: Vec<SmallVec<[Option<Source>; 4]>>,
    outputs: Vec<SmallVec<[Value; 2]>>,
}

impl Values {
    pub fn of(program: &Program) -> Self {
        let mut values = Self { sources: Vec::new(), outputs: Vec::new() };
        let mut current: Vec<Option<Source>> = vec![None; program.slots.len()];
        for (position, instruction) in program.instructions.iter().enumerate() {
            values
                .sources
                .push(instruction.inputs.iter().map(|slot| current[slot.index()]).collect());
            for slot in instruction.reads().chain(instruction.touches.iter().copied()) {
                if let Some((writer, output)) = current[slot.index()] {
                    values.outputs[writer][output].reads += 1;
                }
            }
            instruction.touches.iter().for_each(|slot| current[slot.index()] = None);
            for (output, slot) in instruction.outputs.iter().enumerate() {
                current[slot.index()] = Some((position, output));
            }
            values.outputs.push(SmallVec::from_elem(Value::default(), instruction.outputs.len()));
        }
        for (value, slot) in current.into_iter().zip(&program.slots) {
            if let Some((writer, output)) = value {
                values.outputs[writer][output].kept = slot.kept;
            }
        }
        values
    }

    /// Whether the caller, or the next run, sees an output.
    pub fn is_kept(&self, instruction: usize, output: usize) -> bool {
        self.outputs[instruction][output].kept
    }

    /// The instruction that exists only to feed an input, if there is one.
    pub fn private_source(&self, instruction: usize, input: usize) -> Option<usize> {
        let (writer, output) = self.sources[instruction][input]?;
        let needed = |(position, value): (usize, &Value)| {
            value.kept || value.reads > usize::from(position == output)
        };
        (output == 0 && !self.outputs[writer].iter().enumerate().any(needed)).then_some(writer)
    }
}
