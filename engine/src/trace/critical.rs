//! The critical path: how long a trace's operations would take with any number of threads.

use std::time::Duration;

use super::{SliceKind, Trace};

/// An operation's start or end. The first is twice its index, and the second follows.
type Moment = usize;

impl Trace {
    /// The path's length, and its operations from first to last.
    pub(super) fn critical_path(&self) -> (Duration, Vec<usize>) {
        let mut steps = vec![Vec::new(); 2 * self.operations.len()];
        let mut unreached = vec![0_usize; steps.len()];
        self.for_each_step(|from, to, length| {
            steps[from].push((to, length));
            unreached[to] += 1;
        });

        let mut latest: Vec<(Duration, Option<Moment>)> = vec![Default::default(); steps.len()];
        let mut due: Vec<_> = (0..steps.len()).filter(|&moment| unreached[moment] == 0).collect();
        while let Some(from) = due.pop() {
            for &(to, length) in &steps[from] {
                latest[to] = latest[to].max((latest[from].0 + length, Some(from)));
                unreached[to] -= 1;
                due.extend((unreached[to] == 0).then_some(to));
            }
        }

        let last = (0..steps.len()).max_by_key(|&moment| latest[moment].0);
        let moments = std::iter::successors(last, |&moment| latest[moment].1);
        let mut path: Vec<_> = moments.filter(|moment| moment % 2 == 0).map(|at| at / 2).collect();
        path.reverse();
        (last.map_or(Duration::ZERO, |last| latest[last].0), path)
    }

    /// Visits each pair of moments of which the second must follow the first, and by how much.
    fn for_each_step(&self, mut step: impl FnMut(Moment, Moment, Duration)) {
        let (start, end) = (|index| 2 * index, |index| 2 * index + 1);
        // What an operation waits for after its body counts, unless the trace shows what that is.
        let mut is_explained = vec![false; self.operations.len()];
        for slice in self.slices.iter().filter(|slice| slice.kind == SliceKind::Device) {
            is_explained[slice.operation] = true;
            step(start(slice.operation), end(slice.operation), slice.ended - slice.started);
        }
        for (index, operation) in self.operations.iter().enumerate().rev() {
            let until = if is_explained[index] { operation.returned } else { operation.ended };
            step(start(index), end(index), until.saturating_sub(operation.started));
            operation
                .after
                .iter()
                .for_each(|&other| step(end(other), start(index), Duration::ZERO));
            if let Some(parent) = operation.parent {
                is_explained[parent] = true;
                let body = &self.operations[parent];
                let lead = operation.ready.min(body.returned).saturating_sub(body.started);
                step(start(parent), start(index), lead);
                step(end(index), end(parent), Duration::ZERO);
            }
        }
    }
}
