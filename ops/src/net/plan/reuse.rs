//! Letting temporaries whose lives do not overlap share one variable, and so one buffer.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::Task;
use crate::net::Graph;
use crate::net::program::Slot;

/// For a part, bit `n` tells whether it waits for the part `n` places before it, or is that part.
type Ancestors = u128;

/// How many of the most recently freed slots are considered, which keeps the time linear.
const CANDIDATES: usize = 16;

/// A temporary between its first use and its last.
struct Tenancy {
    home: Slot,
    /// The parts that have used it.
    users: SmallVec<[usize; 2]>,
}

/// A slot is reused only by a part that waits for all its users anyway, so `graph` stays true.
pub(super) fn share_slots(
    parts: &mut [Vec<Task>],
    graph: &Graph,
    is_temporary: impl Fn(Slot) -> bool,
) {
    let mut uses_left = HashMap::<Slot, usize>::new();
    let slots = parts.iter().flatten().flat_map(|task| task.instruction.slots());
    slots
        .filter(|&slot| is_temporary(slot))
        .for_each(|slot| *uses_left.entry(slot).or_default() += 1);
    if uses_left.is_empty() {
        return;
    }

    let mut ancestors = Vec::<Ancestors>::with_capacity(parts.len());
    let mut live = HashMap::<Slot, Tenancy>::new();
    let mut free = Vec::<Tenancy>::new();
    for (part, tasks) in parts.iter_mut().enumerate() {
        let distance = |earlier: usize| u32::try_from(part - earlier).unwrap_or(u32::MAX);
        let inherited = |&parent: &usize| ancestors[parent].unbounded_shl(distance(parent));
        let awaited = graph.parents(part).iter().map(inherited).fold(1, |all, more| all | more);
        ancestors.push(awaited);
        let is_awaited = |&user: &usize| awaited.unbounded_shr(distance(user)) & 1 == 1;

        for Task { instruction, .. } in tasks {
            let temporaries: SmallVec<[Slot; 8]> =
                instruction.slots().filter(|slot| uses_left.contains_key(slot)).collect();
            for &slot in &temporaries {
                let tenancy = live.entry(slot).or_insert_with(|| {
                    let mut recent = (0..free.len()).rev().take(CANDIDATES);
                    let vacant = recent.find(|&index| free[index].users.iter().all(is_awaited));
                    let home = vacant.map_or(slot, |index| free.remove(index).home);
                    Tenancy { home, users: SmallVec::new() }
                });
                if tenancy.users.last() != Some(&part) {
                    tenancy.users.push(part);
                }
            }
            instruction.rename(|slot| live.get(&slot).map_or(slot, |tenancy| tenancy.home));
            for slot in temporaries {
                let left = uses_left.get_mut(&slot).expect("only counted slots were collected");
                *left -= 1;
                if *left == 0 {
                    free.extend(live.remove(&slot));
                }
            }
        }
    }
}
