//! Merging operators into parts, each of which is pushed as one operation.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::time::Duration;

use super::{Graph, Neighbours, part_numbers};
use crate::net::Device;

/// Work that outweighs its scheduling. Waking a sleeping worker, and moving the operands to its
/// core, takes about this long.
const WORTH_SCHEDULING: Duration = Duration::from_micros(20);

/// A light node that waits for more heavy ones than this is not merged, which bounds the time.
const MAX_GATE: usize = 8;

/// A way to merge operators into parts. Values and errors are the same for all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partition {
    /// Merges until a part outweighs its scheduling, and never makes one heavy operator wait for
    /// another that it does not depend on.
    #[default]
    ByCost,
    /// An operator joins its only parent if it is that parent's only child.
    Chains,
    /// All synchronous operators that can run before the next asynchronous one form a part.
    Groups,
    /// Each operator is a part.
    Singles,
    /// One chain in the order of the net, broken only where an operator cannot follow another.
    Whole,
}

/// When an operator's work is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    /// When its body returns.
    #[default]
    Synchronous,
    /// Later, in the queue of a device, where its like can be put behind it.
    Queued,
    /// When the nested sequence that it opens has ended. It is always a part of its own.
    Nested,
}

/// What partitioning knows about an operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// Where it runs.
    pub device: Device,
    /// When it is done.
    pub timing: Timing,
    /// Roughly how long it takes. An operator of unknown cost counts as heavy.
    pub cost: Option<Duration>,
}

impl Node {
    fn can_follow(&self, parent: &Self) -> bool {
        self.device == parent.device
            && matches!(
                (parent.timing, self.timing),
                (Timing::Synchronous, Timing::Synchronous)
                    | (Timing::Synchronous | Timing::Queued, Timing::Queued)
            )
    }

    fn weight(&self) -> Duration {
        self.cost.map_or(WORTH_SCHEDULING, |cost| cost.min(WORTH_SCHEDULING))
    }

    fn is_light(&self) -> bool {
        self.weight() < WORTH_SCHEDULING
    }
}

impl Graph {
    /// Divides the operators, described by `nodes`, into parts. Running the parts in the order
    /// given, and each part's operators in theirs, respects every edge.
    ///
    /// # Panics
    /// Unless there is one node for each operator.
    pub fn partition(&self, way: Partition, nodes: &[Node]) -> Vec<Vec<usize>> {
        assert_eq!(nodes.len(), self.len(), "one node for each operator");
        match way {
            Partition::ByCost => self.by_cost(nodes),
            Partition::Chains => self.chains(nodes, |_, _, _| true).0,
            Partition::Groups => self.groups(nodes),
            Partition::Singles => (0..self.len()).map(|node| vec![node]).collect(),
            Partition::Whole => {
                let all: Vec<_> = (0..self.len()).collect();
                all.chunk_by(|&a, &b| nodes[b].can_follow(&nodes[a])).map(Vec::from).collect()
            }
        }
    }

    /// The chains, and a node that sums up each. `joins` is asked about a chain, its last
    /// operator and that one's successor.
    fn chains(
        &self,
        nodes: &[Node],
        joins: impl Fn(&Node, &Node, &Node) -> bool,
    ) -> (Vec<Vec<usize>>, Vec<Node>) {
        let (mut chains, mut sums) = (Vec::<Vec<usize>>::new(), Vec::<Node>::new());
        let mut chain_of = Vec::<usize>::with_capacity(self.len());
        for (index, node) in nodes.iter().enumerate() {
            if let [parent] = *self.parents(index)
                && self.children(parent).len() == 1
                && let sum = &mut sums[chain_of[parent]]
                && node.can_follow(sum)
                && joins(sum, &nodes[parent], node)
            {
                *sum = Node { cost: Some(sum.weight() + node.weight()), ..*node };
                chains[chain_of[parent]].push(index);
                chain_of.push(chain_of[parent]);
            } else {
                chain_of.push(chains.len());
                chains.push(vec![index]);
                sums.push(*node);
            }
        }
        (chains, sums)
    }

    fn groups(&self, nodes: &[Node]) -> Vec<Vec<usize>> {
        let queue_of = |node: usize| usize::from(nodes[node].timing != Timing::Synchronous);
        let mut waiting: Vec<_> = self.parents.iter().map(Neighbours::len).collect();
        let mut ready = [VecDeque::new(), VecDeque::new()];
        for node in (0..self.len()).filter(|&node| waiting[node] == 0) {
            ready[queue_of(node)].push_back(node);
        }
        let mut drain = |ready: &mut [VecDeque<usize>; 2], queue: usize| {
            let mut drained = Vec::new();
            while let Some(node) = ready[queue].pop_front() {
                drained.push(node);
                for &child in self.children(node) {
                    waiting[child] -= 1;
                    if waiting[child] == 0 {
                        ready[queue_of(child)].push_back(child);
                    }
                }
            }
            drained
        };
        let mut parts = Vec::new();
        while ready.iter().any(|queue| !queue.is_empty()) {
            parts.extend(Some(drain(&mut ready, 0)).filter(|group| !group.is_empty()));
            parts.extend(drain(&mut ready, 1).into_iter().map(|node| vec![node]));
        }
        parts
    }

    fn by_cost(&self, nodes: &[Node]) -> Vec<Vec<usize>> {
        // A light operator stays with the heavy one before it, whose output is still in the cache.
        let (chains, sums) = self.chains(nodes, |chain, last, next| {
            chain.is_light() || (next.is_light() && !last.is_light())
        });
        let among_chains = self.contract(&chains);
        let clusters = among_chains.in_order(among_chains.cluster_light_nodes(&sums));
        let operators = |cluster: Vec<usize>| {
            let mut part: Vec<_> =
                cluster.iter().flat_map(|&chain| &chains[chain]).copied().collect();
            part.sort_unstable();
            part
        };
        clusters.into_iter().map(operators).collect()
    }

    /// Merges light nodes that have the same *gate*: the heavy nodes that they wait for, directly
    /// or through other light ones. Nothing then waits for a heavy node that it did not need.
    ///
    /// No cycle can form. Along an edge the gate grows or passes a heavy node, or else it stays
    /// the same, and the clusters of one gate are filled in order.
    fn cluster_light_nodes(&self, nodes: &[Node]) -> Vec<Vec<usize>> {
        let mut clusters = Vec::<Vec<usize>>::new();
        let mut unfilled = HashMap::<Neighbours, (usize, Duration)>::new();
        let mut passed_on = Vec::<Neighbours>::with_capacity(self.len());
        for (index, node) in nodes.iter().enumerate() {
            let inherited = self.parents(index).iter().flat_map(|&parent| &passed_on[parent]);
            let mut gate: Neighbours = inherited.copied().collect();
            gate.sort_unstable();
            gate.dedup();
            let on_host = node.timing == Timing::Synchronous && node.device == Device::Cpu;
            if !(on_host && node.is_light() && gate.len() <= MAX_GATE) {
                clusters.push(vec![index]);
                passed_on.push(Neighbours::from_elem(index, 1));
                continue;
            }
            let (cluster, weight) = unfilled.entry(gate.clone()).or_insert_with(|| {
                clusters.push(Vec::new());
                (clusters.len() - 1, Duration::ZERO)
            });
            clusters[*cluster].push(index);
            *weight += node.weight();
            if *weight >= WORTH_SCHEDULING {
                unfilled.remove(&gate);
            }
            passed_on.push(gate);
        }
        clusters
    }

    /// Sorts `parts` so that edges lead forwards, changing their order as little as possible.
    fn in_order(&self, mut parts: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let part_of = part_numbers(self.len(), &parts);
        let mut waiting = vec![0; parts.len()];
        for (_, to) in self.edges().filter(|&(from, to)| part_of[from] != part_of[to]) {
            waiting[part_of[to]] += 1;
        }
        let mut ready: BinaryHeap<_> =
            (0..parts.len()).filter(|&part| waiting[part] == 0).map(Reverse).collect();
        let mut sorted = Vec::with_capacity(parts.len());
        while let Some(Reverse(part)) = ready.pop() {
            let children = parts[part].iter().flat_map(|&node| self.children(node));
            for next in children.map(|&child| part_of[child]).filter(|&next| next != part) {
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    ready.push(Reverse(next));
                }
            }
            sorted.push(std::mem::take(&mut parts[part]));
        }
        sorted
    }
}
