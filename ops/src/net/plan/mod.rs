//! From instructions to parts, each of which is pushed as one operation.

mod costs;
mod flow;
mod reuse;
mod state;
mod steps;
mod streams;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use costs::Types;
pub(crate) use flow::{Body, Flow};
pub(crate) use state::{Carry, State};
pub(crate) use steps::{Direction, Steps};

use super::graph::{Node, Timing};
use super::program::{Instruction, Renumbering, Slot};
use super::{Device, Graph, Partition};

/// An instruction with its place in a [`Block`].
pub(crate) struct Task {
    pub instruction: Instruction,
    /// Its position if the block ran one instruction at a time. Of several failures, the one with
    /// the lowest rank is reported.
    pub rank: usize,
    /// In a block of timesteps, those that it stands for, counted from the block's first.
    pub steps: Range<usize>,
}

/// Instructions that run back to back. One with subnets is always alone.
pub(crate) struct Part {
    /// Its position in its block.
    pub index: usize,
    /// What the engine calls it.
    pub name: String,
    /// The slots that it only reads, then those that it writes. A *cell* is a position here.
    pub slots: Vec<Slot>,
    pub first_written: usize,
    /// Their slots are cells.
    pub tasks: Vec<Task>,
    pub carries: Vec<Carry>,
}

impl Part {
    fn new(index: usize, mut tasks: Vec<Task>, mut carries: Vec<Carry>) -> Self {
        let instructions = || tasks.iter().map(|task| &task.instruction);
        let shadows = |written| {
            carries
                .iter()
                .filter(move |carry| carry.writes == written)
                .filter_map(|carry| carry.shadow)
        };
        let written: BTreeSet<_> =
            instructions().flat_map(Instruction::writes).chain(shadows(true)).collect();
        let read = instructions().flat_map(Instruction::reads).chain(shadows(false));

        let mut cells = Renumbering::default();
        read.filter(|slot| !written.contains(slot)).for_each(|slot| _ = cells.get(slot));
        let first_written = cells.old.len();
        tasks.iter_mut().for_each(|task| task.instruction.rename(|slot| cells.get(slot)));
        for carry in &mut carries {
            (carry.state, carry.shadow) =
                (cells.get(carry.state), carry.shadow.map(|slot| cells.get(slot)));
        }
        Self { index, name: name_of(&tasks), slots: cells.old, first_written, tasks, carries }
    }

    pub fn device(&self) -> Device {
        self.tasks[0].instruction.device
    }

    pub fn is_nested(&self) -> bool {
        self.tasks[0].instruction.is_nested()
    }
}

/// The types of the first few operators.
fn name_of(tasks: &[Task]) -> String {
    const SHOWN: usize = 3;
    let mut types = tasks.iter().map(|task| task.instruction.origin.op_type.as_str());
    let shown = types.by_ref().take(SHOWN).collect::<Vec<_>>().join("+");
    if types.len() == 0 { shown } else { format!("{shown}+{} more", types.len()) }
}

/// Parts in the order in which they are pushed.
pub(crate) struct Block {
    pub parts: Vec<Arc<Part>>,
    /// The dependencies among the parts.
    pub graph: Graph,
}

impl Block {
    /// The slots for which `is_temporary` holds may come to share variables.
    pub fn new(
        mut parts: Vec<Vec<Task>>,
        is_temporary: impl Fn(Slot) -> bool,
        state: &State,
    ) -> Self {
        let graph = Graph::from_accesses(parts.iter().map(|tasks| {
            let instructions = || tasks.iter().map(|task| &task.instruction);
            let reads = instructions().flat_map(Instruction::reads);
            (reads.map(Slot::index), instructions().flat_map(Instruction::writes).map(Slot::index))
        }));
        reuse::share_slots(&mut parts, &graph, is_temporary);
        let carries = state.carries(&parts);
        let part = |(index, (tasks, carries))| Arc::new(Part::new(index, tasks, carries));
        Self { parts: parts.into_iter().zip(carries).enumerate().map(part).collect(), graph }
    }
}

/// The dependencies among `instructions`.
pub(crate) fn graph_of(instructions: &[Instruction]) -> Graph {
    Graph::from_accesses(instructions.iter().map(|instruction| {
        (instruction.reads().map(Slot::index), instruction.writes().map(Slot::index))
    }))
}

/// Divides `instructions` into parts. `types` holds what is known of the slots before the first.
pub(crate) fn divide(
    instructions: Vec<Instruction>,
    graph: &Graph,
    way: Partition,
    mut types: Types,
) -> Vec<Vec<Task>> {
    let node = |instruction: &Instruction| Node {
        device: instruction.device,
        timing: match instruction.device {
            _ if instruction.is_nested() => Timing::Nested,
            Device::Cpu => Timing::Synchronous,
            Device::Cuda(_) => Timing::Queued,
        },
        cost: types.advance(instruction),
    };
    let nodes: Vec<_> = instructions.iter().map(node).collect();
    let mut instructions: Vec<_> = instructions.into_iter().map(Some).collect();
    let mut task = |rank: usize| {
        let instruction = instructions[rank].take().expect("each instruction is in one part");
        Task { instruction, rank, steps: 0..1 }
    };
    let parts = graph.partition(way, &nodes);
    let parts = parts.into_iter().map(|part| part.into_iter().map(&mut task).collect());
    parts.flat_map(streams::separate_uploads).collect()
}
