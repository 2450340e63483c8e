//! Which operators must wait for which, and how they are merged into parts.

mod partition;
mod prune;

use smallvec::SmallVec;

pub use partition::{Node, Partition, Timing};

type Neighbours = SmallVec<[usize; 2]>;

/// The dependencies among a net's operators, which are numbered in the order of the net. Every
/// edge leads from a lower number to a higher one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    parents: Vec<Neighbours>,
    children: Vec<Neighbours>,
}

impl Graph {
    /// The graph of operators that each read and write some numbered blobs: read after write,
    /// write after write and write after read, less the edges that others imply.
    pub fn from_accesses<R, W>(operators: impl IntoIterator<Item = (R, W)>) -> Self
    where
        R: IntoIterator<Item = usize>,
        W: IntoIterator<Item = usize>,
    {
        #[derive(Clone, Default)]
        struct Users {
            writer: Option<usize>,
            readers: Neighbours,
        }
        fn users_of(blobs: &mut Vec<Users>, blob: usize) -> &mut Users {
            blobs.resize(blobs.len().max(blob + 1), Users::default());
            &mut blobs[blob]
        }

        let mut blobs = Vec::new();
        let mut all_parents = Vec::new();
        for (operator, (reads, writes)) in operators.into_iter().enumerate() {
            let mut parents = Neighbours::new();
            for blob in reads {
                let users = users_of(&mut blobs, blob);
                parents.extend(users.writer);
                users.readers.push(operator);
            }
            for blob in writes {
                let users = users_of(&mut blobs, blob);
                parents.extend(users.writer.replace(operator));
                parents.append(&mut users.readers);
            }
            all_parents.push(parents);
        }
        Self::from_parents(all_parents)
    }

    /// The graph of `len` operators with these edges, less those that others imply.
    ///
    /// # Panics
    /// If an edge leads backwards or beyond `len`.
    pub fn from_edges(len: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut parents = vec![Neighbours::new(); len];
        for (from, to) in edges {
            assert!(from <= to, "the edge from {from} to {to} leads backwards");
            parents[to].push(from);
        }
        Self::from_parents(parents)
    }

    fn from_parents(mut parents: Vec<Neighbours>) -> Self {
        for (node, parents) in parents.iter_mut().enumerate() {
            parents.retain(|parent| *parent != node);
            parents.sort_unstable();
            parents.dedup();
        }
        prune::remove_implied_edges(&mut parents);
        let mut children = vec![Neighbours::new(); parents.len()];
        for (node, parents) in parents.iter().enumerate() {
            parents.iter().for_each(|&parent| children[parent].push(node));
        }
        Self { parents, children }
    }

    /// The number of operators.
    pub fn len(&self) -> usize {
        self.parents.len()
    }

    /// Whether there are no operators.
    pub fn is_empty(&self) -> bool {
        self.parents.is_empty()
    }

    /// The operators that `operator` directly waits for, in order.
    pub fn parents(&self, operator: usize) -> &[usize] {
        &self.parents[operator]
    }

    /// The operators that directly wait for `operator`, in order.
    pub fn children(&self, operator: usize) -> &[usize] {
        &self.children[operator]
    }

    /// Every edge, as (parent, child).
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.len()).flat_map(|node| self.children[node].iter().map(move |&child| (node, child)))
    }

    /// The operators on a longest path, first to last.
    pub fn longest_path(&self) -> Vec<usize> {
        let mut depths = Vec::<usize>::with_capacity(self.len());
        for parents in &self.parents {
            depths.push(parents.iter().map(|&parent| depths[parent] + 1).max().unwrap_or(0));
        }
        let end = (0..self.len()).max_by_key(|&node| depths[node]);
        let deepest_parent =
            |&node: &usize| self.parents[node].iter().copied().max_by_key(|&node| depths[node]);
        let mut path: Vec<_> = std::iter::successors(end, deepest_parent).collect();
        path.reverse();
        path
    }

    /// The graph among `parts`, which cover the operators in an order that respects every edge.
    pub fn contract(&self, parts: &[Vec<usize>]) -> Self {
        let part_of = part_numbers(self.len(), parts);
        Self::from_edges(parts.len(), self.edges().map(|(from, to)| (part_of[from], part_of[to])))
    }
}

/// For each of `len` operators, the part that holds it.
fn part_numbers(len: usize, parts: &[Vec<usize>]) -> Vec<usize> {
    let mut part_of = vec![0; len];
    for (part, members) in parts.iter().enumerate() {
        members.iter().for_each(|&member| part_of[member] = part);
    }
    part_of
}

#[cfg(test)]
mod tests;
