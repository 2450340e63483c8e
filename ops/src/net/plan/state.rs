//! Keeping a failure from outlasting its run.
//!
//! A blob that a net reads before it writes it, such as a weight, is *state*. When its writer is
//! skipped it keeps its value and stays usable, yet the run's later readers must be skipped. So the
//! failure goes into a hidden *shadow* slot, which only those readers look at.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Task;
use crate::net::program::{Instruction, Slot};

/// The slots that are state. A subnet has none: the instruction that holds it answers for them.
#[derive(Default)]
pub(crate) struct State {
    pub slots: BTreeSet<Slot>,
    /// The first slot number that the program does not use.
    pub first_shadow: usize,
}

/// A part's use of some state.
pub(crate) struct Carry {
    pub state: Slot,
    /// Absent if no other part of the run needs to hear of a failure.
    pub shadow: Option<Slot>,
    /// Whether an earlier part has written the shadow in this run.
    pub inherits: bool,
    pub writes: bool,
}

impl State {
    /// The carries of each part.
    pub(super) fn carries(&self, parts: &[Vec<Task>]) -> Vec<Vec<Carry>> {
        let uses = |tasks: &Vec<Task>| {
            let instructions = || tasks.iter().map(|task| &task.instruction);
            let reads = instructions().flat_map(Instruction::reads).map(|slot| (slot, false));
            let writes = instructions().flat_map(Instruction::writes).map(|slot| (slot, true));
            let mut is_written = BTreeMap::new();
            is_written.extend(reads.chain(writes).filter(|(slot, _)| self.slots.contains(slot)));
            is_written
        };
        let uses: Vec<BTreeMap<Slot, bool>> = parts.iter().map(uses).collect();
        let last_user: HashMap<_, _> = (uses.iter().enumerate())
            .flat_map(|(part, uses)| uses.keys().map(move |&slot| (slot, part)))
            .collect();

        let mut written = HashSet::new();
        let mut carries = Vec::new();
        for (part, uses) in uses.into_iter().enumerate() {
            let carry = |(state, writes): (Slot, bool)| {
                let inherits =
                    if writes { !written.insert(state) } else { written.contains(&state) };
                // A nested part's shadow also tells whether the part failed as a whole.
                let is_heard = last_user[&state] > part || parts[part][0].instruction.is_nested();
                let shadow =
                    (inherits || is_heard).then(|| Slot::new(self.first_shadow + state.index()));
                (inherits || writes).then_some(Carry { state, shadow, inherits, writes })
            };
            carries.push(uses.into_iter().filter_map(carry).collect());
        }
        carries
    }
}
