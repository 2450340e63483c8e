//! One step of LSTM and GRU cells, and their gradients.

#[path = "cuda/cells.rs"]
mod cuda;

use varflow::parallel;

use super::{Args, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result};
use crate::array::DType;
use crate::kernels::cells;
use crate::kernels::cuts::parts_for;

/// About what a gate costs for each unit.
const GATE_CYCLES: usize = 2;

pub(super) fn declare(registry: &mut Registry) {
    for (name, kind, doc, signature) in [
        (
            "LSTMUnit",
            Kind::Lstm,
            "One step of an LSTM. The gates are input, forget, output and candidate.",
            "last_hidden, last_cell, gates, lengths?, timestep -> hidden, cell",
        ),
        (
            "LSTMUnitGradient",
            Kind::LstmGradient,
            "The gradients of `LSTMUnit`.",
            "last_hidden, last_cell, gates, lengths?, timestep, hidden, cell, dhidden, dcell \
             -> dlast_hidden, dlast_cell, dgates",
        ),
        (
            "GRUUnit",
            Kind::Gru,
            "One step of a GRU. The gates are reset (already applied), update and candidate.",
            "last_hidden, gates, lengths?, timestep -> hidden",
        ),
        (
            "GRUUnitGradient",
            Kind::GruGradient,
            "The gradients of `GRUUnit`.",
            "last_hidden, gates, lengths?, timestep, hidden, dhidden -> dlast_hidden, dgates",
        ),
    ] {
        let declaration = Declaration::new(name, move |args| Cell::read(args, kind))
            .doc(doc)
            .signature(signature)
            .argument("sequence_lengths", true, "Whether `lengths` is given.")
            .argument(
                "drop_states",
                false,
                "Whether a sequence past its length gets zeros, or keeps its state.",
            )
            .pure();
        registry.add(match kind.states() {
            2 => declaration.argument("forget_bias", 0.0, "What is added to the forget gate."),
            _ => declaration,
        });
    }
    cuda::declare(registry);
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Lstm,
    LstmGradient,
    Gru,
    GruGradient,
}

impl Kind {
    /// The number of states, which is also the position of the gates among the inputs.
    fn states(self) -> usize {
        if matches!(self, Self::Lstm | Self::LstmGradient) { 2 } else { 1 }
    }

    fn gates(self) -> usize {
        self.states() + 2
    }

    /// The number of inputs after the timestep: the new states, then their gradients.
    fn trailing(self) -> usize {
        if matches!(self, Self::Lstm | Self::Gru) { 0 } else { 2 * self.states() }
    }
}

struct Cell {
    kind: Kind,
    has_lengths: bool,
    drop_states: bool,
    forget_bias: f32,
}

impl Cell {
    fn read(args: &Args, kind: Kind) -> Result<Self> {
        let forget_bias = if kind.states() == 2 { args.get("forget_bias")? } else { 0.0 };
        let (has_lengths, drop_states) = (args.get("sequence_lengths")?, args.get("drop_states")?);
        let cell = Self { kind, has_lengths, drop_states, forget_bias };
        let (expected, given) = (cell.timestep() + 1 + kind.trailing(), args.inputs());
        if given != expected {
            let problem = format!("as given asks for {expected} inputs, not {given}");
            return Err(OpError::argument("sequence_lengths", problem));
        }
        Ok(cell)
    }

    /// The position of the timestep among the inputs.
    fn timestep(&self) -> usize {
        self.kind.states() + 1 + usize::from(self.has_lengths)
    }

    /// The numbers of sequences and of units.
    fn sizes(&self, inputs: &Inputs) -> Result<(usize, usize)> {
        let last_state = self.kind.states() - 1;
        let [_, batch, units] = inputs.dims(last_state, DType::F32)?;
        inputs.expect(last_state, DType::F32, &[1, batch, units])?;
        Ok((batch, units))
    }

    /// Computes one sequence's outputs from its float inputs, in their order.
    fn step(&self, running: bool, inputs: &[&[f32]; 7], outputs: [&mut [f32]; 3]) {
        let (states, [first, second, third]) = (self.kind.states(), outputs);
        if !running {
            // The states pass through, and so do their gradients.
            let passed = if self.kind.trailing() == 0 { 0 } else { 2 * states + 1 };
            for (index, output) in [first, second, third].into_iter().enumerate() {
                match index < states && !self.drop_states {
                    true => output.copy_from_slice(inputs[passed + index]),
                    false => output.fill(0.0),
                }
            }
            return;
        }
        match (self.kind, *inputs) {
            (Kind::Lstm, [_, last_cell, gates, ..]) => {
                cells::lstm(self.forget_bias, last_cell, gates, first, second)
            }
            (Kind::LstmGradient, [_, last_cell, gates, _, cell, dhidden, dcell]) => {
                first.fill(0.0);
                cells::lstm_gradient(
                    self.forget_bias,
                    [last_cell, gates, cell],
                    [dhidden, dcell],
                    second,
                    third,
                );
            }
            (Kind::Gru, [last_hidden, gates, ..]) => cells::gru(last_hidden, gates, first),
            (Kind::GruGradient, [last_hidden, gates, _, dhidden, ..]) => {
                cells::gru_gradient([last_hidden, gates, dhidden], first, second);
            }
        }
    }
}

impl Operator for Cell {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let ((batch, units), states) = (self.sizes(inputs)?, self.kind.states());
        inputs.expect(states, DType::F32, &[1, batch, self.kind.gates() * units])?;
        if self.has_lengths {
            inputs.expect_len(states + 1, DType::I32, batch)?;
        }
        inputs.expect_len(self.timestep(), DType::I32, 1)?;
        for input in (0..states).chain(self.timestep() + 1..inputs.len()) {
            inputs.expect_len(input, DType::F32, batch * units)?;
        }
        for output in 0..=states {
            let like = if self.kind.trailing() == 0 { states - 1 } else { output };
            outputs.set_like(output, inputs.ty(like)?);
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let ((batch, units), states) = (self.sizes(inputs)?, self.kind.states());
        let lengths = self.has_lengths.then(|| inputs.slice::<i32>(states + 1)).transpose()?;
        let timestep = inputs.scalar::<i32>(self.timestep())?;
        let mut floats = [(&[][..], 0); 7];
        for (slot, input) in
            floats.iter_mut().zip((0..=states).chain(self.timestep() + 1..inputs.len()))
        {
            *slot = (
                inputs.slice::<f32>(input)?,
                if input == states { self.kind.gates() * units } else { units },
            );
        }

        let mut outputs = outputs.slices::<f32, 3>()?;
        let band = batch.div_ceil(parts_for(batch * units * (self.kind.gates() + 1) * GATE_CYCLES));
        let widths = outputs.each_ref().map(|output| output.len() / batch);
        let bands = (0..batch).step_by(band).map(|start| {
            let rows = start..batch.min(start + band);
            (take_rows(&mut outputs, widths, rows.len()), rows)
        });
        parallel::for_each(bands, |(mut outputs, rows)| {
            for row in rows {
                let running = lengths.is_none_or(|lengths| timestep < lengths[row]);
                let inputs = floats.map(|(values, width)| &values[row * width..][..width]);
                self.step(running, &inputs, take_rows(&mut outputs, widths, 1));
            }
        });
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        const PER_GATE: u64 = 30;
        Ok(PER_GATE * inputs.shape(self.kind.states())?.elements() as u64)
    }
}

/// Cuts the first `rows` off each of three matrices.
fn take_rows<'a>(
    matrices: &mut [&'a mut [f32]; 3],
    widths: [usize; 3],
    rows: usize,
) -> [&'a mut [f32]; 3] {
    std::array::from_fn(|at| matrices[at].split_off_mut(..rows * widths[at]).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use crate::array::Array;
    use crate::operators::testing::*;

    /// One unit of two sequences.
    fn state(running: f64, ended: f64) -> Array {
        f32s([1, 2, 1], [running, ended])
    }

    fn clock() -> [Array; 2] {
        [array([2], [4i32, 3]), array([1], [3i32])]
    }

    #[test]
    fn lstm() {
        // The gates are all one half, and the candidate is 1.
        let gates = f32s([1, 2, 4], [0, -1, 0, 50, 9, 9, 9, 9]);
        let unit = |name| {
            case(name)
                .arg("forget_bias", 1.0)
                .inputs([state(7.0, 8.0), state(3.0, 4.0), gates.clone()])
                .inputs(clock())
        };
        let squashed = 2f64.tanh();
        let states = [state(squashed / 2.0, 8.0), state(2.0, 4.0)];
        unit("LSTMUnit").gives(&states);
        unit("LSTMUnit")
            .arg("drop_states", true)
            .gives([state(squashed / 2.0, 0.0), state(2.0, 0.0)]);
        unit("LSTMUnit").arg("sequence_lengths", false).fails("asks for 4 inputs");

        let total = 1.0 + (1.0 - squashed * squashed);
        let dgates =
            f32s([1, 2, 4], [total / 4.0, total * 0.75, squashed / 2.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        unit("LSTMUnitGradient").inputs(states).inputs([state(2.0, 5.0), state(1.0, 6.0)]).gives([
            state(0.0, 5.0),
            state(total / 2.0, 6.0),
            dgates,
        ]);
    }

    #[test]
    fn gru() {
        let gates = f32s([1, 2, 3], [5, 0, 0, 9, 9, 9]);
        let unit = |name| case(name).inputs([state(4.0, 8.0), gates.clone()]).inputs(clock());
        unit("GRUUnit").gives([state(2.0, 8.0)]);
        unit("GRUUnitGradient")
            .inputs([state(2.0, 8.0), state(2.0, 5.0)])
            .gives([state(1.0, 5.0), f32s([1, 2, 3], [0, 2, 1, 0, 0, 0])]);
        case("GRUUnit")
            .inputs([state(0.0, 0.0), zeros([1, 2, 4])])
            .inputs(clock())
            .fails("[1, 2, 3]");
    }
}
