//! The planner and the marks, against happens-before worked out by brute force.

use super::*;
use crate::sched::device::marks::{Mark, Marks};

const VARIABLES: usize = 6;
/// A set of operations, as bits.
type Set = u128;

struct Operation {
    point: Point,
    accesses: Vec<(usize, bool)>,
    waits: Vec<usize>,
    /// What it follows without any wait: its stream's past, and all that had retired.
    given: Set,
    /// All that it follows.
    before: Set,
}

struct Simulation {
    planner: Planner<usize>,
    marks: [Marks<()>; VARIABLES],
    operations: Vec<Operation>,
    retired: Set,
}

impl Simulation {
    fn new(streams: usize, compute: usize) -> Self {
        let planner = Planner::new(streams, compute);
        Self { planner, marks: Default::default(), operations: Vec::new(), retired: 0 }
    }

    fn including(&self, index: usize) -> Set {
        self.operations[index].before | 1 << index
    }

    fn issue(&mut self, accesses: &[(usize, bool)], stream: Option<usize>) -> &Operation {
        let conflicts = accesses.iter().flat_map(|&(at, writes)| self.marks[at].conflicts(writes));
        let after: Vec<_> = conflicts.map(|mark| mark.point).collect();
        let stream = stream.unwrap_or_else(|| self.planner.choose(&after));
        let waits: Vec<_> = self.planner.order(stream, &after).into_iter().copied().collect();
        let (point, _) = self.planner.close(stream, self.operations.len());
        for &(at, writes) in accesses {
            self.marks[at].add(Mark { device: (), point }, writes);
        }
        let previous = self.operations.iter().rposition(|earlier| earlier.point.stream == stream);
        let given = self.retired | previous.map_or(0, |index| self.including(index));
        let before = waits.iter().fold(given, |set, &wait| set | self.including(wait));
        let accesses = accesses.to_vec();
        self.operations.push(Operation { point, accesses, waits, given, before });
        self.operations.last().unwrap()
    }

    /// The host sees an operation finish, and so all before it.
    fn retire(&mut self, index: usize) {
        self.retired |= self.including(index);
        for (index, operation) in self.operations.iter().enumerate() {
            if self.retired & 1 << index != 0 {
                assert!(self.planner.retire(operation.point).all(|event| event <= index));
            }
        }
    }

    /// The earlier operations that conflict with this one.
    fn conflicts(&self, index: usize) -> Set {
        let clashes = |earlier: &usize| {
            self.operations[*earlier].accesses.iter().any(|&(theirs, wrote)| {
                let own = &self.operations[index].accesses;
                own.iter().any(|&(at, writes)| at == theirs && (writes || wrote))
            })
        };
        (0..index).filter(clashes).fold(0, |set, earlier| set | 1 << earlier)
    }
}

fn random(seed: u64) -> Simulation {
    let mut rng = fastrand::Rng::with_seed(seed);
    let compute = rng.usize(1..=5);
    let mut simulation = Simulation::new(compute + 2, compute);
    for issued in 1..=rng.usize(1..Set::BITS as usize) {
        let count = rng.usize(..4);
        let variables = rng.choose_multiple(0..VARIABLES, count);
        let accesses: Vec<_> = variables.into_iter().map(|at| (at, rng.u8(..3) == 0)).collect();
        simulation.issue(&accesses, (rng.u8(..5) == 0).then(|| compute + rng.usize(..2)));
        if rng.u8(..10) == 0 {
            simulation.retire(rng.usize(..issued));
        }
    }
    simulation
}

#[test]
fn every_conflict_is_ordered() {
    for seed in 0..2000 {
        let simulation = random(seed);
        for (index, operation) in simulation.operations.iter().enumerate() {
            let unordered = simulation.conflicts(index) & !operation.before;
            assert_eq!(unordered, 0, "seed {seed}, operation {index}");
        }
    }
}

#[test]
fn no_wait_could_be_left_out() {
    let mut total = 0;
    for seed in 0..2000 {
        let simulation = random(seed);
        for (index, Operation { waits, given, .. }) in simulation.operations.iter().enumerate() {
            total += waits.len();
            for omitted in 0..waits.len() {
                let others = (0..waits.len()).filter(|other| *other != omitted);
                let before = others.fold(*given, |set, at| set | simulation.including(waits[at]));
                let unordered = simulation.conflicts(index) & !before;
                assert_ne!(unordered, 0, "seed {seed}, operation {index}");
            }
        }
    }
    assert!(total > 10_000, "the programs had only {total} waits");
}

#[test]
fn chains_stay_on_their_streams_and_a_join_waits_once_for_each_other_branch() {
    let mut simulation = Simulation::new(4, 4);
    simulation.issue(&[(4, true)], None);
    for round in 0..10 {
        for branch in 0..4 {
            let operation = simulation.issue(&[(4, false), (branch, true)], None);
            assert_eq!(operation.point.stream, branch);
            assert_eq!(operation.waits.len(), usize::from(round == 0 && branch > 0));
        }
    }
    let join = simulation.issue(&[(0, false), (1, false), (2, false), (3, false), (4, true)], None);
    assert_eq!(join.waits.len(), 3);
}
