//! A part's blobs and their failures, while its instructions run.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;
use varflow::Error;
use varflow::cuda::Gpu;

use super::Context;
use crate::array::{Array, ArrayType, Blob, Device};
use crate::net::plan::{Carry, Task};
use crate::net::program::{Action, Call, Helper, Instruction, Memory, Slot};
use crate::operators::{Generator, Input, Op, OpError};

enum Cell<'a> {
    Read(&'a Blob),
    Written(&'a mut Blob),
    /// The running instruction has it, at this position among what it writes.
    Lent(usize),
}

#[derive(Clone)]
struct Failure {
    error: Error,
    /// Whether the value itself is not to be trusted, so that even state stays failed.
    spoils: bool,
}

#[derive(Default)]
pub(super) struct Frame<'a> {
    cells: SmallVec<[Cell<'a>; 16]>,
    /// By cell, and only as long as it has to be: empty while all is well.
    failures: Vec<Option<Failure>>,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn add_read(&mut self, blob: &'a Blob, failure: Option<Error>) {
        self.add(Cell::Read(blob), failure);
    }

    #[inline]
    pub fn add_written(&mut self, blob: &'a mut Blob, failure: Option<Error>) {
        self.add(Cell::Written(blob), failure);
    }

    #[inline]
    fn add(&mut self, cell: Cell<'a>, failure: Option<Error>) {
        if let Some(error) = failure {
            *self.failure_mut(Slot::new(self.cells.len())) = Some(Failure { error, spoils: true });
        }
        self.cells.push(cell);
    }

    fn failure(&self, cell: Slot) -> Option<&Failure> {
        self.failures.get(cell.index())?.as_ref()
    }

    #[cold]
    fn failure_mut(&mut self, cell: Slot) -> &mut Option<Failure> {
        self.failures.resize(self.failures.len().max(cell.index() + 1), None);
        &mut self.failures[cell.index()]
    }

    fn take_failure(&mut self, cell: Slot, condition: fn(&mut Failure) -> bool) -> Option<Error> {
        Some(self.failures.get_mut(cell.index())?.take_if(condition)?.error)
    }

    #[inline]
    fn input(&self, cell: Slot) -> Input<'_> {
        match &self.cells[cell.index()] {
            Cell::Read(blob) => Input::Blob(blob),
            Cell::Written(blob) => Input::Blob(blob),
            Cell::Lent(position) => Input::Output(*position),
        }
    }

    fn blob(&self, cell: Slot) -> Option<&Blob> {
        if let Input::Blob(blob) = self.input(cell) { Some(blob) } else { None }
    }

    fn set(&mut self, cell: Slot, value: Blob) {
        if let Cell::Written(blob) = &mut self.cells[cell.index()] {
            **blob = value;
        }
    }

    /// Takes over the failures that earlier parts of the run left in shadows.
    pub fn inherit(&mut self, carries: &[Carry]) {
        for carry in carries {
            let Some(shadow) = carry.shadow else { continue };
            let whole = self.take_failure(shadow, |_| true);
            let error = whole.or_else(|| self.blob(shadow)?.downcast_ref().cloned());
            if let Some(error) = error.filter(|_| carry.inherits) {
                self.failure_mut(carry.state).get_or_insert(Failure { error, spoils: false });
            }
        }
    }

    /// Moves the failures of state to its shadows, and returns the other cells' failures.
    pub fn into_failures(
        mut self,
        carries: &[Carry],
    ) -> impl Iterator<Item = (usize, Error)> + use<> {
        for carry in carries.iter().filter(|carry| carry.writes) {
            let error = self.take_failure(carry.state, |failure| !failure.spoils);
            if let Some(shadow) = carry.shadow {
                self.set(shadow, error.map(Blob::opaque).unwrap_or_default());
            }
        }
        let failures = mem::take(&mut self.failures).into_iter().enumerate();
        failures.filter_map(|(cell, failure)| Some((cell, failure?.error)))
    }

    /// Whether the instruction is to run. If not, what it writes has now failed.
    #[inline]
    pub fn admit(&mut self, instruction: &Instruction, context: &Context) -> bool {
        self.failures.is_empty() || self.admit_among_failures(instruction, context)
    }

    #[cold]
    fn admit_among_failures(&mut self, instruction: &Instruction, context: &Context) -> bool {
        if let Some(failure) = instruction.reads().find_map(|cell| self.failure(cell)) {
            let error = context.report(failure.error.clone().into());
            self.fail(instruction, &error, false);
            return false;
        }
        for &cell in &instruction.outputs {
            self.take_failure(cell, |_| true);
        }
        // The instruction may leave these as they are, and must not make a bad value fetchable.
        for &cell in &instruction.touches {
            if self.take_failure(cell, |failure| failure.spoils).is_some() {
                self.set(cell, Blob::Unset);
            }
        }
        true
    }

    fn fail(&mut self, instruction: &Instruction, error: &Error, spoils: bool) {
        for cell in instruction.writes() {
            let failure = self.failure_mut(cell);
            let spoils = spoils || failure.as_ref().is_some_and(|earlier| earlier.spoils);
            *failure = Some(Failure { error: error.clone(), spoils });
        }
    }

    /// Runs an instruction without subnets, or skips it.
    #[inline]
    pub fn run(&mut self, task: &Task, context: &Context, gpu: Option<&mut Gpu>) {
        if !self.admit(&task.instruction, context) {
            return;
        }
        let watch = context.watch(task);
        let outcome =
            self.execute(task, context, gpu).map_err(|fault| self.fail_with(*fault, task, context));
        if let Some(mut watch) = watch {
            watch.device = *outcome.as_ref().unwrap_or(&watch.device);
            watch.stop(outcome.err());
        }
    }

    /// Returns where the work is done.
    #[inline]
    fn execute(
        &mut self,
        task: &Task,
        context: &Context,
        gpu: Option<&mut Gpu>,
    ) -> Result<Device, Box<Fault>> {
        let Instruction { action, inputs, outputs, touches, .. } = &task.instruction;
        let hidden = match action {
            Action::Op(_) | Action::Nested { .. } => &[],
            Action::Random { .. } => &touches[..1],
            Action::Helper(_) => &touches[..],
        };
        let mut written = SmallVec::<[&mut Blob; 4]>::new();
        for cell in outputs.iter().chain(hidden) {
            match mem::replace(&mut self.cells[cell.index()], Cell::Lent(written.len())) {
                Cell::Written(blob) => written.push(blob),
                _ => unreachable!(
                    "a part writes what its instructions do, and each names a slot once"
                ),
            }
        }
        let act = || {
            let mut operands = SmallVec::<[Input; 8]>::new();
            inputs.iter().for_each(|&cell| operands.push(self.input(cell)));
            let result = match action {
                Action::Op(op) => op.run_with(gpu, &operands, &mut written, None),
                Action::Random { op, seed } => run_random(op, *seed, gpu, &operands, &mut written),
                Action::Helper(helper) => {
                    let timestep = context.timestep(task.steps.start).unwrap_or(0);
                    run_helper(&**helper, timestep, gpu, &operands, &mut written)
                        .map(|()| task.instruction.device)
                }
                Action::Nested { .. } => unreachable!("subnets are run as sequences"),
            };
            // Boxed here, so that success does not copy room for an error about.
            result.map_err(|problem| Box::new(Fault::Refusal(problem)))
        };
        let outcome = catch_unwind(AssertUnwindSafe(act));
        for cell in outputs.iter().chain(hidden).rev() {
            self.cells[cell.index()] = Cell::Written(written.pop().expect("each was lent above"));
        }
        outcome.unwrap_or_else(|payload| Err(Box::new(Fault::Panic(payload))))
    }

    #[cold]
    fn fail_with(&mut self, fault: Fault, task: &Task, context: &Context) -> Error {
        let instruction = &task.instruction;
        let spoils = matches!(fault, Fault::Panic(_));
        let named = instruction.op().is_some_and(|op| op.name() == instruction.origin.op_type)
            && instruction.inputs.len() == instruction.origin.inputs.len();
        let type_of = |&cell| self.blob(cell)?.ty().cloned();
        let types: Vec<Option<ArrayType>> =
            instruction.inputs.iter().filter(|_| named).map(type_of).collect();
        let error = context.fail(task, fault.into_problem(), types);
        self.fail(instruction, &error, spoils);
        error
    }
}

enum Fault {
    Refusal(OpError),
    Panic(Box<dyn Any + Send>),
}

impl Fault {
    fn into_problem(self) -> OpError {
        match self {
            Self::Refusal(problem) => problem,
            Self::Panic(payload) => {
                let owned = payload.downcast_ref::<String>().map(String::as_str);
                let text = owned.or_else(|| payload.downcast_ref::<&str>().copied());
                OpError::Invalid(format!("panicked: {}", text.unwrap_or("no message")))
            }
        }
    }
}

fn run_helper(
    helper: &Helper,
    timestep: usize,
    gpu: Option<&mut Gpu>,
    inputs: &[Input],
    written: &mut [&mut Blob],
) -> Result<(), OpError> {
    let mut blobs = SmallVec::<[&Blob; 8]>::new();
    for input in inputs {
        let Input::Blob(blob) = input else {
            return Err(OpError::Invalid(
                "its inputs, outputs and buffers must be different blobs".into(),
            ));
        };
        blobs.push(blob);
    }
    helper(Call {
        inputs: &blobs,
        written,
        timestep,
        memory: gpu.map_or(Memory::Host, Memory::Device),
    })
}

/// The generator follows the outputs, as an array so that a saved workspace keeps it.
fn run_random(
    op: &Op,
    seed: u64,
    gpu: Option<&mut Gpu>,
    inputs: &[Input],
    written: &mut [&mut Blob],
) -> Result<Device, OpError> {
    let (stored, outputs) = written.split_last_mut().expect("the generator was lent");
    let mut generator = match stored.as_array().map(Array::as_slice::<i64>) {
        Some(Ok(&[seed, counter])) => Generator { seed: seed as u64, counter: counter as u64 },
        _ => Generator::new(seed),
    };
    let device = op.run_with(gpu, inputs, outputs, Some(&mut generator))?;
    **stored = Array::from_slice([2], &[generator.seed as i64, generator.counter as i64])?.into();
    Ok(device)
}
