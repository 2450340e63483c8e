//! The instructions that move rows between a recurrent operator's buffers and its timesteps.

use std::ops::Range;
use std::sync::Arc;

use super::links::Link;
use crate::array::{Array, ArrayType, Blob};
use crate::net::OperatorInfo;
use crate::net::program::{Call, Instruction, Slot};
use crate::operators::{OpError, Result, ensure};

type Origin<'a> = &'a Arc<OperatorInfo>;

/// One blob's value at each timestep, kept for the gradient.
struct Stash(Vec<Array>);

fn missing(role: &str) -> OpError {
    OpError::Invalid(format!("{role} was never fed or written, or is not an array"))
}

fn array<'a>(blob: &'a Blob, role: &str) -> Result<&'a Array> {
    blob.as_array().ok_or_else(|| missing(role))
}

fn array_mut<'a>(blob: &'a mut Blob, role: &str) -> Result<&'a mut Array> {
    blob.as_array_mut().ok_or_else(|| missing(role))
}

fn row_count(buffer: &Array) -> usize {
    buffer.shape().first().copied().unwrap_or(0)
}

/// The type of `count` rows of `buffer` from `first` on, and where their elements are.
fn rows(buffer: &Array, first: usize, count: usize) -> Result<(ArrayType, Range<usize>)> {
    let (shape, end) = (buffer.shape(), first.saturating_add(count));
    ensure!(
        !shape.is_empty() && end <= shape[0],
        "rows {first} to {end} are beyond a buffer of shape {shape}"
    );
    let row: usize = shape[1..].iter().product();
    Ok((ArrayType::new(buffer.dtype(), shape.with(0, count)), first * row..end * row))
}

fn bytes(elements: Range<usize>, of: &Array) -> Range<usize> {
    elements.start * of.dtype().size()..elements.end * of.dtype().size()
}

fn copy_out(buffer: &Array, first: usize, count: usize, target: &mut Blob) -> Result<()> {
    let (ty, elements) = rows(buffer, first, count)?;
    target
        .resize_to(&ty)?
        .as_bytes_mut()
        .copy_from_slice(&buffer.as_bytes()[bytes(elements, buffer)]);
    Ok(())
}

fn add(total: &mut [f32], part: &[f32]) -> Result<()> {
    let (expected, found) = (total.len(), part.len());
    ensure!(expected == found, "a gradient has {found} elements where {expected} are expected");
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
    Ok(())
}

/// Makes a state's buffer: the initial rows, then one for each timestep.
pub(super) fn start_state(
    origin: Origin,
    sequence: Slot,
    initial: Slot,
    buffer: Slot,
) -> Instruction {
    Instruction::helper(origin, [sequence, initial], [buffer], |call| {
        let sequence = array(call.inputs[0], "the sequence")?.shape();
        let initial = array(call.inputs[1], "an initial state")?;
        ensure!(sequence.len() >= 2, "the sequence must be [steps, batch, ..], but is {sequence}");
        let (steps, batch) = (sequence[0], sequence[1]);
        let (given, size) = match **initial.shape() {
            [size] => (1, size),
            [rows, size] if rows == batch => (1, size),
            [given, rows, size] if rows == batch => (given, size),
            _ => {
                let shape = initial.shape();
                let problem =
                    format!("an initial state of shape {shape} does not fit batch {batch}");
                return Err(OpError::Invalid(problem));
            }
        };
        let ty = ArrayType::new(initial.dtype(), [steps + given, batch, size]);
        let buffer = call.written[0].resize_to(&ty)?.as_bytes_mut();
        let (start, rest) = buffer.split_at_mut(given * batch * size * ty.dtype.size());
        let initial = initial.as_bytes();
        start.chunks_exact_mut(initial.len().max(1)).for_each(|row| row.copy_from_slice(initial));
        rest.fill(0);
        Ok(())
    })
}

pub(super) fn load(origin: Origin, link: Link) -> Instruction {
    Instruction::helper(origin, [link.buffer], [link.internal], move |call| {
        let buffer = array(call.inputs[0], "a link's buffer")?;
        copy_out(buffer, call.timestep.saturating_add(link.offset), link.window, call.written[0])
    })
}

pub(super) fn store(origin: Origin, link: Link) -> Instruction {
    let store = move |call: Call| {
        let value = array(call.inputs[0], "a linked blob")?;
        let buffer = array_mut(call.written[0], "a link's buffer")?;
        let (ty, elements) = rows(buffer, call.timestep.saturating_add(link.offset), link.window)?;
        ensure!(
            (value.dtype(), value.len()) == (ty.dtype, elements.len()),
            "the step net wrote {} to a link that stands for {ty}",
            value.ty()
        );
        buffer.as_bytes_mut()[bytes(elements, value)].copy_from_slice(value.as_bytes());
        Ok(())
    };
    Instruction::helper(origin, [link.internal], [], store).updating(link.buffer)
}

/// Copies the rows from `offset` on, which counts from the end if negative.
pub(super) fn copy_rows(origin: Origin, source: Slot, offset: i64, target: Slot) -> Instruction {
    Instruction::helper(origin, [source], [target], move |call| {
        let buffer = array(call.inputs[0], "an alias_src")?;
        let count = row_count(buffer) as i64;
        let first = if offset < 0 { count + offset } else { offset };
        ensure!((0..=count).contains(&first), "alias_offset {offset} is beyond {count} rows");
        copy_out(buffer, first as usize, (count - first) as usize, call.written[0])
    })
}

pub(super) fn start_stash(origin: Origin, stash: Slot) -> Instruction {
    Instruction::helper(origin, [], [stash], |call| {
        *call.written[0] = Blob::opaque(Stash(Vec::new()));
        Ok(())
    })
}

/// Appends the timestep's value of `local`.
pub(super) fn stash(origin: Origin, local: Slot, stash: Slot) -> Instruction {
    let append = |call: Call| {
        let value = call.inputs[0].as_array().map(Array::try_clone).transpose()?;
        let Stash(values) = call.written[0].downcast_mut().ok_or_else(|| missing("the scratch"))?;
        values.push(value.unwrap_or_default());
        Ok(())
    };
    Instruction::helper(origin, [local], [], append).updating(stash)
}

pub(super) fn unstash(origin: Origin, stash: Slot, local: Slot) -> Instruction {
    Instruction::helper(origin, [stash], [local], |call| {
        let value =
            call.inputs[0].downcast_ref().and_then(|Stash(values)| values.get(call.timestep));
        let value = value.ok_or_else(|| {
            OpError::Invalid(
                "the forward operator did not keep this timestep for a gradient".into(),
            )
        })?;
        Ok(call.written[0].resize_to(value.ty())?.copy_from(value)?)
    })
}

pub(super) fn zeros_like(origin: Origin, like: Slot, zeros: Slot) -> Instruction {
    Instruction::helper(origin, [like], [zeros], |call| {
        call.written[0].resize_to(array(call.inputs[0], "a forward blob")?.ty())?.fill_zeros();
        Ok(())
    })
}

/// Adds one timestep's part of a parameter's gradient to the total.
pub(super) fn add_part(origin: Origin, part: Slot, total: Slot) -> Instruction {
    let sum = |call: Call| {
        let total = array_mut(call.written[0], "a param's gradient")?.as_mut_slice()?;
        add(total, array(call.inputs[0], "a blob in param_grads")?.as_slice()?)
    };
    Instruction::helper(origin, [part], [], sum).updating(total)
}

/// Adds row t of an output's gradient to row t + 1 of its state's.
pub(super) fn add_step_row(origin: Origin, incoming: Slot, gradient: Slot) -> Instruction {
    let sum = |call: Call| {
        let incoming = array(call.inputs[0], "an output's gradient")?;
        let part = &incoming.as_slice()?[rows(incoming, call.timestep, 1)?.1];
        add_to_row(array_mut(call.written[0], "a state's gradient")?, call.timestep + 1, part)
    };
    Instruction::helper(origin, [incoming], [], sum).updating(gradient)
}

/// Adds the gradient of a final state to the last row of that state's.
pub(super) fn add_last_row(origin: Origin, incoming: Slot, gradient: Slot) -> Instruction {
    let sum = |call: Call| {
        let part = array(call.inputs[0], "an output's gradient")?.as_slice()?;
        let gradient = array_mut(call.written[0], "a state's gradient")?;
        add_to_row(gradient, row_count(gradient).saturating_sub(1), part)
    };
    Instruction::helper(origin, [incoming], [], sum).updating(gradient)
}

fn add_to_row(buffer: &mut Array, row: usize, part: &[f32]) -> Result<()> {
    let (_, elements) = rows(buffer, row, 1)?;
    add(&mut buffer.as_mut_slice()?[elements], part)
}

/// The gradient of an initial state, summed over the batch if the state was repeated over it.
pub(super) fn initial_gradient(
    origin: Origin,
    gradient: Slot,
    initial: Slot,
    output: Slot,
) -> Instruction {
    Instruction::helper(origin, [gradient, initial], [output], |call| {
        let gradient = array(call.inputs[0], "a state's gradient")?;
        let initial = array(call.inputs[1], "an initial state")?;
        let given = if initial.shape().len() == 3 { row_count(initial) } else { 1 };
        let parts = &gradient.as_slice()?[rows(gradient, 0, given)?.1];
        let output = call.written[0].resize_to(initial.ty())?;
        output.fill_zeros();
        let total = output.as_mut_slice()?;
        parts.chunks(total.len().max(1)).try_for_each(|part| add(total, part))
    })
}
