//! A step net, unrolled a few timesteps at a time.
//!
//! The step's instructions fall into *stages*: the shortest stretches such that only a stage's own
//! instructions use what it carries from one timestep to the next. In an LSTM each layer is one,
//! and so is the product that feeds a layer. A part runs one stage for a *span* of timesteps, which
//! keeps that stage's weights in one core's cache. The engine then overlaps a stage with the next
//! span of the stages before it.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::OnceLock;

use super::{Block, State, Task};
use crate::array::ArrayType;
use crate::net::program::{Action, Call, Instruction, Renumbering, Slot};
use crate::operators::{OpError, Result, ensure};

/// The longest span. Longer ones gain little more from the cache, and overlap less.
const MAX_SPAN: usize = 8;
/// Spans are shortened until a sequence, and the timesteps in flight, make this many.
const MIN_SPANS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// The slots of a span's block are the enclosing net's, then a timestep blob for each of its
/// timesteps, then their other blobs.
pub(crate) struct Steps {
    /// One timestep, whose slots are laid out like those of a span of one.
    step: Vec<Instruction>,
    stages: Vec<Range<usize>>,
    /// Slots that are only added to a total, and so may hold the sum for a whole span.
    summed: BTreeSet<Slot>,
    /// The slot whose first dimension counts the timesteps.
    pub sequence: Slot,
    pub direction: Direction,
    /// How many slots belong to the enclosing net, and how many others to each timestep.
    pub outer: usize,
    locals: usize,
    in_flight: usize,
    blocks: [OnceLock<Block>; MAX_SPAN],
}

impl Steps {
    pub fn new(
        mut step: Vec<Instruction>,
        outer: &[Slot],
        sequence: Slot,
        timestep: Slot,
        summed: &BTreeSet<Slot>,
        direction: Direction,
        in_flight: usize,
    ) -> Self {
        let mut numbers = Renumbering::default();
        outer.iter().chain([&timestep]).for_each(|&slot| _ = numbers.get(slot));
        step.iter_mut().for_each(|instruction| instruction.rename(|slot| numbers.get(slot)));
        let stages = stages(&step, outer.len());
        // Only an instruction that is a stage of its own can run once for a span.
        let alone = stages
            .iter()
            .filter(|stage| stage.len() == 1)
            .flat_map(|stage| step[stage.start].writes());
        Self {
            summed: alone.filter(|slot| summed.contains(&numbers.old[slot.index()])).collect(),
            stages,
            step,
            sequence: numbers.get(sequence),
            direction,
            outer: outer.len(),
            locals: numbers.old.len().saturating_sub(outer.len() + 1),
            in_flight,
            blocks: Default::default(),
        }
    }

    /// For a sequence of `steps`, the length of a span and how many spans may be in flight. Neither
    /// depends on the number of threads, so neither do the results.
    pub fn spans(&self, steps: usize) -> (usize, usize) {
        let span = 1 << (steps.min(self.in_flight) / MIN_SPANS).clamp(1, MAX_SPAN).ilog2();
        (span, self.in_flight / span)
    }

    /// How many ranks each timestep takes.
    pub fn ranks(&self) -> usize {
        self.step.len()
    }

    /// The block that runs `span` timesteps.
    pub fn block(&self, span: usize) -> &Block {
        self.blocks[span - 1].get_or_init(|| self.unroll(span))
    }

    fn unroll(&self, span: usize) -> Block {
        let Some(first) = self.step.first() else {
            return Block::new(Vec::new(), |_| false, &State::default());
        };
        let clock = |step| {
            let tick = Instruction::helper(&first.origin, [], [Slot::new(self.outer + step)], tick);
            Task { instruction: tick, rank: 0, steps: step..step + 1 }
        };
        let mut parts = vec![(0..span).map(clock).collect::<Vec<_>>()];
        let mut spare = (self.outer + span * (1 + self.locals)..).map(Slot::new);
        for stage in &self.stages {
            if span > 1 && stage.len() == 1 && self.can_stack(stage.start) {
                parts.push(self.stacked(stage.start, span, &mut spare));
                continue;
            }
            let is_due = |&(step, index): &(usize, usize)| {
                step == 0 || !self.step[index].reads().any(|slot| self.summed.contains(&slot))
            };
            let mut tasks = (0..span)
                .flat_map(|step| stage.clone().map(move |index| (step, index)))
                .filter(is_due)
                .map(|(step, index)| self.task(index, step, span))
                .peekable();
            while let Some(task) = tasks.next() {
                let (joins, device) = (!task.instruction.is_nested(), task.instruction.device);
                let rest = std::iter::from_fn(|| {
                    tasks.next_if(|next| {
                        joins && !next.instruction.is_nested() && next.instruction.device == device
                    })
                });
                parts.push([task].into_iter().chain(rest).collect());
            }
        }
        Block::new(parts, |slot| slot.index() >= self.outer + span, &State::default())
    }

    fn slot(&self, slot: Slot, step: usize, span: usize) -> Slot {
        match slot.index().checked_sub(self.outer) {
            None => slot,
            Some(0) => Slot::new(self.outer + step),
            Some(local) => Slot::new(self.outer + span + step * self.locals + local - 1),
        }
    }

    fn task(&self, index: usize, step: usize, span: usize) -> Task {
        let mut instruction = self.step[index].clone();
        instruction.rename(|slot| self.slot(slot, step, span));
        // The timestep that takes over this clock then waits for all of this one.
        instruction.after.push(Slot::new(self.outer + step));
        Task { instruction, rank: step * self.step.len() + index, steps: step..step + 1 }
    }

    /// Whether an instruction can run once for a whole span, on the timesteps' inputs stacked.
    fn can_stack(&self, index: usize) -> bool {
        let Instruction { action: Action::Op(op), inputs, outputs, after, touches, .. } =
            &self.step[index]
        else {
            return false;
        };
        let is_outer = |slot: &Slot| slot.index() < self.outer;
        // What goes into or comes out of a link has the same size at every timestep.
        let is_linked = |input| {
            let users = self.step[..index].iter().rev();
            let mut latest = users.filter(|earlier| earlier.slots().any(|slot| slot == input));
            latest
                .find(|user| user.op().is_none() || user.writes().any(|slot| slot == input))
                .is_some_and(|user| {
                    matches!(user.action, Action::Helper(_))
                        && user.origin.op_type.starts_with("Recurrent")
                })
        };
        outputs.iter().any(|slot| self.summed.contains(slot))
            || op.operator().is_rowwise()
                && (after.is_empty() && touches.is_empty())
                && matches!(**outputs, [output] if !is_outer(&output))
                && matches!(**inputs, [input, ref rest @ ..] if is_linked(input) && rest.iter().all(is_outer))
    }

    fn stacked(
        &self,
        index: usize,
        span: usize,
        spare: &mut impl Iterator<Item = Slot>,
    ) -> Vec<Task> {
        let Task { mut instruction, rank, .. } = self.task(index, 0, span);
        let each = |slot| (0..span).map(move |step| self.slot(slot, step, span));
        let Instruction { inputs, outputs, origin, .. } = &self.step[index];
        instruction.after = each(Slot::new(self.outer)).collect();
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let varying = instruction
            .inputs
            .iter_mut()
            .zip(inputs)
            .filter(|(_, slot)| slot.index() >= self.outer);
        for ((input, &original), stacked) in varying.zip(&mut *spare) {
            before.push(Instruction::helper(origin, each(original), [stacked], stack));
            *input = stacked;
        }
        let rowwise = instruction
            .outputs
            .iter_mut()
            .zip(outputs)
            .filter(|(_, slot)| !self.summed.contains(slot));
        for ((output, &original), stacked) in rowwise.zip(spare) {
            after.push(Instruction::helper(origin, [stacked], each(original), unstack));
            *output = stacked;
        }
        let device = instruction.device;
        let all = before
            .into_iter()
            .chain([instruction])
            .chain(after)
            .map(|instruction| Instruction { device, ..instruction });
        all.map(|instruction| Task { instruction, rank, steps: 0..span }).collect()
    }
}

/// Only the enclosing net's slots carry anything between timesteps, and only those that are written.
fn stages(step: &[Instruction], outer: usize) -> Vec<Range<usize>> {
    let carried = step.iter().flat_map(Instruction::writes).filter(|slot| slot.index() < outer);
    let mut last_use: HashMap<_, _> = carried.map(|slot| (slot, 0)).collect();
    for (index, instruction) in step.iter().enumerate() {
        instruction
            .slots()
            .for_each(|slot| _ = last_use.entry(slot).and_modify(|last| *last = index));
    }
    let mut stages = Vec::<Range<usize>>::new();
    for (index, instruction) in step.iter().enumerate() {
        let last = instruction.slots().filter_map(|slot| last_use.get(&slot)).max();
        let end = last.unwrap_or(&index) + 1;
        match stages.last_mut() {
            Some(stage) if index < stage.end => stage.end = stage.end.max(end),
            _ => stages.push(index..end),
        }
    }
    stages
}

fn tick(call: Call) -> Result<()> {
    let clock = call.written[0].resize_to(&ArrayType::new(crate::array::DType::I32, [1]))?;
    let timestep = i32::try_from(call.timestep);
    clock.as_mut_slice()?[0] =
        timestep.map_err(|_| OpError::Invalid("too many timesteps".into()))?;
    Ok(())
}

fn stack(Call { inputs, written, mut memory, .. }: Call) -> Result<()> {
    let first = inputs[0].ty().ok_or(OpError::NotAnArray { input: 0 })?;
    ensure!(!first.shape.is_empty(), "input 0 must not have rank 0");
    let (shape, len) = (first.shape.with(0, first.shape[0] * inputs.len()), first.shape.elements());
    memory.resize(written[0], &ArrayType::new(first.dtype, shape))?;
    for (step, input) in inputs.iter().enumerate() {
        ensure!(input.ty() == Some(first), "the shape of input 0 changes between timesteps");
        memory.copy((written[0], step * len), (input, 0..len))?;
    }
    Ok(())
}

fn unstack(Call { inputs, written, mut memory, .. }: Call) -> Result<()> {
    let stacked = inputs[0].ty().filter(|stacked| !stacked.shape.is_empty());
    let stacked = stacked.ok_or_else(|| OpError::Invalid("the operator is not row-wise".into()))?;
    let ty = ArrayType::new(stacked.dtype, stacked.shape.with(0, stacked.shape[0] / written.len()));
    for (step, output) in written.iter_mut().enumerate() {
        memory.assign(output, &ty, inputs[0], step * ty.shape.elements())?;
    }
    Ok(())
}
