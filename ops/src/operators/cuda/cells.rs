//! LSTM and GRU cells on a GPU.

use super::{Cell, Kind};
use crate::kernels::cuda::{CELLS, Parameter};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let names = ["LSTMUnit", "LSTMUnitGradient", "GRUUnit", "GRUUnitGradient"];
    registry.add_kernel(&names, Kernel::of(step));
}

/// Each kernel takes the operator's float inputs and then its outputs, in their order.
fn step(op: &Cell, job: &mut Job) -> Result<()> {
    let kernel = match op.kind {
        Kind::Lstm => "lstm",
        Kind::LstmGradient => "lstm_gradient",
        Kind::Gru => "gru",
        Kind::GruGradient => "gru_gradient",
    };
    let ((batch, units), states) = (op.sizes(&job.inputs)?, op.kind.states());
    // The kernel reads it as signed again.
    let timestep = job.inputs.scalar::<i32>(op.timestep())? as usize;
    let step = [units, timestep, op.drop_states.into()];
    let lengths = job.input_if(op.has_lengths, states + 1)?;
    let floats = (0..=states).chain(op.timestep() + 1..job.inputs.len());
    let mut arrays = floats.map(|input| job.input(input)).collect::<Result<Vec<_>>>()?;
    arrays.extend((0..job.outputs()).map(|output| job.output(output)));
    let mut parameters: Vec<&dyn Parameter> = vec![&step, &lengths, &op.forget_bias];
    parameters.extend(arrays.iter().map(|array| array as &dyn Parameter));
    Ok(job.for_each(&CELLS, kernel, batch * units, &parameters)?)
}
