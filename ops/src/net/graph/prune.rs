//! Transitive reduction, with bit sets over one block of sources at a time.

use super::Neighbours;

type Sources = u128;
const BLOCK: usize = Sources::BITS as usize;

/// An edge that spans more operators than this may be kept although others imply it, which costs
/// nothing in correctness and keeps the time linear.
const HORIZON: usize = 1 << 14;

/// `parents` lists each node's parents in ascending order.
pub(super) fn remove_implied_edges(parents: &mut [Neighbours]) {
    // Only a node with several parents can have an implied one, so a block's sweep ends at the last.
    let mut sweep_ends = vec![0; parents.len().div_ceil(BLOCK)];
    for (node, parents) in parents.iter().enumerate() {
        for &parent in parents.iter().rev().skip(1).filter(|&&parent| node - parent <= HORIZON) {
            sweep_ends[parent / BLOCK] = node + 1;
        }
    }

    // For each node from `start` on, which nodes of the block are its ancestors.
    let mut ancestors = Vec::<Sources>::new();
    for (block, end) in sweep_ends.into_iter().enumerate() {
        let start = block * BLOCK;
        let bit = |node: usize| match node.checked_sub(start) {
            Some(offset) if offset < BLOCK => 1 << offset,
            _ => 0,
        };
        ancestors.clear();
        for parents in parents.iter_mut().take(end).skip(start) {
            let (mut direct, mut indirect): (Sources, Sources) = (0, 0);
            for &parent in parents.iter().rev().take_while(|&&parent| parent >= start) {
                direct |= bit(parent);
                indirect |= ancestors[parent - start];
            }
            if direct & indirect != 0 {
                parents.retain(|parent| bit(*parent) & indirect == 0);
            }
            ancestors.push(direct | indirect);
        }
    }
}
