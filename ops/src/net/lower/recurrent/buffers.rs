//! The instructions that move rows between a recurrent operator's buffers and its timesteps.

use std::ops::Range;
use std::sync::Arc;

use super::links::Link;
use crate::array::{Array, ArrayType, Blob};
use crate::net::OperatorInfo;
use crate::net::program::{Call, Instruction, Memory, Slot};
use crate::operators::{OpError, Result, ensure};

type Origin<'a> = &'a Arc<OperatorInfo>;

/// One blob's value at each timestep, kept for the gradient.
struct Stash(Vec<Blob>);

fn missing(role: &str) -> OpError {
    OpError::Invalid(format!("{role} was never fed or written, or is not an array"))
}

fn type_of<'a>(blob: &'a Blob, role: &str) -> Result<&'a ArrayType> {
    blob.ty().ok_or_else(|| missing(role))
}

fn row_count(buffer: &ArrayType) -> usize {
    buffer.shape.first().copied().unwrap_or(0)
}

/// The type of `count` rows of `buffer` from `first` on, and where their elements are.
fn rows(buffer: &ArrayType, first: usize, count: usize) -> Result<(ArrayType, Range<usize>)> {
    let (shape, end) = (&buffer.shape, first.saturating_add(count));
    ensure!(
        !shape.is_empty() && end <= shape[0],
        "rows {first} to {end} are beyond a buffer of shape {shape}"
    );
    let row: usize = shape[1..].iter().product();
    Ok((ArrayType::new(buffer.dtype, shape.with(0, count)), first * row..end * row))
}

fn all(ty: &ArrayType) -> Range<usize> {
    0..ty.shape.elements()
}

/// Copies rows of the input, whose type is `buffer`, to the output.
fn copy_out(mut call: Call, buffer: &ArrayType, first: usize, count: usize) -> Result<()> {
    let (ty, elements) = rows(buffer, first, count)?;
    call.memory.assign(call.written[0], &ty, call.inputs[0], elements.start)
}

/// Adds the elements `part` of the first input to the elements `total` of what is written.
fn add(call: &mut Call, total: Range<usize>, part: Range<usize>) -> Result<()> {
    let (expected, found) = (total.len(), part.len());
    ensure!(expected == found, "a gradient has {found} elements where {expected} are expected");
    call.memory.add((call.written[0], total.start), (call.inputs[0], part))
}

/// Makes a state's buffer: the initial rows, then one for each timestep.
pub(super) fn start_state(
    origin: Origin,
    sequence: Slot,
    initial: Slot,
    buffer: Slot,
) -> Instruction {
    Instruction::helper(origin, [sequence, initial], [buffer], |mut call| {
        let sequence = &type_of(call.inputs[0], "the sequence")?.shape;
        let initial = type_of(call.inputs[1], "an initial state")?;
        ensure!(sequence.len() >= 2, "the sequence must be [steps, batch, ..], but is {sequence}");
        let (steps, batch) = (sequence[0], sequence[1]);
        let (given, size) = match *initial.shape {
            [size] => (1, size),
            [rows, size] if rows == batch => (1, size),
            [given, rows, size] if rows == batch => (given, size),
            _ => {
                let shape = &initial.shape;
                let problem =
                    format!("an initial state of shape {shape} does not fit batch {batch}");
                return Err(OpError::Invalid(problem));
            }
        };
        let ty = ArrayType::new(initial.dtype, [steps + given, batch, size]);
        call.memory.zeros(call.written[0], &ty)?;
        (0..given * batch * size).step_by(all(initial).len().max(1)).try_for_each(|at| {
            call.memory.copy((call.written[0], at), (call.inputs[1], all(initial)))
        })
    })
}

pub(super) fn load(origin: Origin, link: Link) -> Instruction {
    Instruction::helper(origin, [link.buffer], [link.internal], move |call| {
        let buffer = type_of(call.inputs[0], "a link's buffer")?;
        let first = call.timestep.saturating_add(link.offset);
        copy_out(call, buffer, first, link.window)
    })
}

pub(super) fn store(origin: Origin, link: Link) -> Instruction {
    let store = move |mut call: Call| {
        let value = type_of(call.inputs[0], "a linked blob")?;
        let buffer = type_of(call.written[0], "a link's buffer")?;
        let (ty, elements) = rows(buffer, call.timestep.saturating_add(link.offset), link.window)?;
        ensure!(
            (value.dtype, all(value).len()) == (ty.dtype, elements.len()),
            "the step net wrote {value} to a link that stands for {ty}"
        );
        call.memory.copy((call.written[0], elements.start), (call.inputs[0], all(value)))
    };
    Instruction::helper(origin, [link.internal], [], store).updating(link.buffer)
}

/// Copies the rows from `offset` on, which counts from the end if negative.
pub(super) fn copy_rows(origin: Origin, source: Slot, offset: i64, target: Slot) -> Instruction {
    Instruction::helper(origin, [source], [target], move |call| {
        let buffer = type_of(call.inputs[0], "an alias_src")?;
        let count = row_count(buffer) as i64;
        let first = if offset < 0 { count + offset } else { offset };
        ensure!((0..=count).contains(&first), "alias_offset {offset} is beyond {count} rows");
        copy_out(call, buffer, first as usize, (count - first) as usize)
    })
}

pub(super) fn start_stash(origin: Origin, stash: Slot) -> Instruction {
    Instruction::helper(origin, [], [stash], |call| {
        *call.written[0] = Blob::opaque(Stash(Vec::new()));
        Ok(())
    })
}

/// Makes `target` a copy of `source`, or an empty array if that is no array. What is on the host
/// stays there, since operators check integers on it.
fn duplicate(memory: &mut Memory, target: &mut Blob, source: &Blob) -> Result<()> {
    match source.ty() {
        Some(ty) if matches!(source, Blob::Array(_)) => Memory::Host.assign(target, ty, source, 0),
        Some(ty) => memory.assign(target, ty, source, 0),
        None => Memory::Host.resize(target, Array::default().ty()),
    }
}

/// Appends the timestep's value of `local`.
pub(super) fn stash(origin: Origin, local: Slot, stash: Slot) -> Instruction {
    let append = |mut call: Call| {
        let mut value = Blob::Unset;
        duplicate(&mut call.memory, &mut value, call.inputs[0])?;
        let Stash(values) = call.written[0].downcast_mut().ok_or_else(|| missing("the scratch"))?;
        values.push(value);
        Ok(())
    };
    Instruction::helper(origin, [local], [], append).updating(stash)
}

pub(super) fn unstash(origin: Origin, stash: Slot, local: Slot) -> Instruction {
    Instruction::helper(origin, [stash], [local], |mut call| {
        let value =
            call.inputs[0].downcast_ref().and_then(|Stash(values)| values.get(call.timestep));
        let value = value.ok_or_else(|| {
            OpError::Invalid(
                "the forward operator did not keep this timestep for a gradient".into(),
            )
        })?;
        duplicate(&mut call.memory, call.written[0], value)
    })
}

pub(super) fn zeros_like(origin: Origin, like: Slot, zeros: Slot) -> Instruction {
    Instruction::helper(origin, [like], [zeros], |mut call| {
        call.memory.zeros(call.written[0], type_of(call.inputs[0], "a forward blob")?)
    })
}

/// Adds one timestep's part of a parameter's gradient to the total.
pub(super) fn add_part(origin: Origin, part: Slot, total: Slot) -> Instruction {
    let sum = |mut call: Call| {
        let total = all(type_of(call.written[0], "a param's gradient")?);
        let part = all(type_of(call.inputs[0], "a blob in param_grads")?);
        add(&mut call, total, part)
    };
    Instruction::helper(origin, [part], [], sum).updating(total)
}

/// Adds row t of an output's gradient to row t + 1 of its state's.
pub(super) fn add_step_row(origin: Origin, incoming: Slot, gradient: Slot) -> Instruction {
    let sum = |mut call: Call| {
        let part = rows(type_of(call.inputs[0], "an output's gradient")?, call.timestep, 1)?.1;
        let total = rows(type_of(call.written[0], "a state's gradient")?, call.timestep + 1, 1)?.1;
        add(&mut call, total, part)
    };
    Instruction::helper(origin, [incoming], [], sum).updating(gradient)
}

/// Adds the gradient of a final state to the last row of that state's.
pub(super) fn add_last_row(origin: Origin, incoming: Slot, gradient: Slot) -> Instruction {
    let sum = |mut call: Call| {
        let part = all(type_of(call.inputs[0], "an output's gradient")?);
        let gradient = type_of(call.written[0], "a state's gradient")?;
        let total = rows(gradient, row_count(gradient).saturating_sub(1), 1)?.1;
        add(&mut call, total, part)
    };
    Instruction::helper(origin, [incoming], [], sum).updating(gradient)
}

/// The gradient of an initial state, summed over the batch if the state was repeated over it.
pub(super) fn initial_gradient(
    origin: Origin,
    gradient: Slot,
    initial: Slot,
    output: Slot,
) -> Instruction {
    Instruction::helper(origin, [gradient, initial], [output], |mut call| {
        let gradient = type_of(call.inputs[0], "a state's gradient")?;
        let initial = type_of(call.inputs[1], "an initial state")?;
        let given = if initial.shape.len() == 3 { row_count(initial) } else { 1 };
        let (parts, len) = (rows(gradient, 0, given)?.1, all(initial).len().max(1));
        call.memory.zeros(call.written[0], initial)?;
        (parts.clone().step_by(len))
            .try_for_each(|first| add(&mut call, all(initial), first..parts.end.min(first + len)))
    })
}
