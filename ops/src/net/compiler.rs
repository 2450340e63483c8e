//! The compiler's passes, in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::lower::{self, AliasPair, Target};
use super::optimize::optimize;
use super::plan::{self, Block, State};
use super::program::{Program, Slot, Usage};
use super::{CompileOptions, Device, Graph, NetDef, NetError, OperatorInfo, Workspace};

/// A compiled net, apart from the variables that it runs on.
pub(super) struct Plan {
    /// Tells this net's failures from those of others.
    pub serial: usize,
    pub name: Arc<str>,
    pub blobs: Vec<NamedBlob>,
    /// The slots that a run both reads first and writes.
    pub state: Vec<Slot>,
    pub aliases: Vec<AliasPair>,
    pub nodes: Vec<Arc<OperatorInfo>>,
    pub graph: Graph,
    pub block: Arc<Block>,
}

/// What a net does with one of the workspace's names.
pub(super) struct NamedBlob {
    pub name: Arc<str>,
    pub slot: Slot,
    /// The value from before the run may be read, and if `is_needed` there has to be one.
    pub is_live_in: bool,
    pub is_needed: bool,
    pub is_written: bool,
    /// If not, the net uses a variable of its own.
    pub is_kept: bool,
}

pub(super) fn compile(
    net: NetDef,
    options: &CompileOptions,
    workspace: &Workspace,
) -> Result<Plan, NetError> {
    // Only uniqueness matters; nothing is published.
    static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0);

    let name = net.name().into();
    let mut schedule = options.net_types.schedule(&net)?;
    schedule.partition = options.partition.unwrap_or(schedule.partition);
    let target = Target { options, schedule, aliases: &workspace.aliases() };
    let (mut program, aliases, usage) = lower::lower(net, target)?;
    let blobs = named_blobs(&program, &usage);
    let types = workspace.types_of(&blobs);
    // The rewrites are for the CPU's kernels.
    let is_on_cpu =
        program.instructions.iter().all(|instruction| instruction.device == Device::Cpu);
    if options.optimize && options.wanted.is_some() && is_on_cpu {
        optimize(&mut program, &types);
    }

    let Program { instructions, slots } = program;
    let nodes = instructions.iter().map(|instruction| Arc::clone(&instruction.origin)).collect();
    let graph = plan::graph_of(&instructions);
    let parts = plan::divide(instructions, &graph, schedule.partition, types);
    let state = State { slots: usage.state().collect(), first_shadow: slots.len() };
    let block = Arc::new(Block::new(parts, |slot| !slots[slot.index()].kept, &state));
    let (serial, state) = (NEXT_SERIAL.fetch_add(1, Relaxed), state.slots.into_iter().collect());
    Ok(Plan { serial, name, blobs, state, aliases, nodes, graph, block })
}

fn named_blobs(program: &Program, usage: &Usage) -> Vec<NamedBlob> {
    let named = |&slot: &Slot| {
        let info = &program.slots[slot.index()];
        Some(NamedBlob {
            name: info.name.clone()?,
            slot,
            is_live_in: usage.live_in.contains(&slot),
            is_needed: usage.needed.contains(&slot),
            is_written: usage.written.contains(&slot),
            is_kept: info.kept,
        })
    };
    usage.live_in.union(&usage.written).filter_map(named).collect()
}
