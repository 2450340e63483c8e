//! What a program must give, worked out one step at a time with no engine.

use std::collections::BTreeMap;

use varflow::ErrorKind;

use crate::program::{Ending, Form, GROUPS, Op, Program, Settings, Step, VARIABLES, compute};

/// The operation that a failure is blamed on, and how it failed.
pub type Blame = (usize, ErrorKind);

#[derive(Debug, PartialEq)]
pub enum Observation {
    Value { result: Result<u64, Blame>, version: u64 },
    Failures(Vec<Blame>),
}

/// By a number that rises in push order.
type Failures = BTreeMap<usize, Blame>;
type Failure = (usize, Blame);

#[derive(Clone, Default)]
struct Variable {
    value: u64,
    version: u64,
    failure: Option<Failure>,
}

#[derive(Default)]
struct Group {
    cancelled: bool,
    failures: Failures,
}

#[derive(Default)]
struct Oracle {
    clock: usize,
    unreported: Failures,
    /// The failures that the step's scope or group answers for.
    current: Failures,
    operations: u64,
}

impl Oracle {
    fn new_failure(&mut self, place: usize, blame: Blame) -> Failure {
        if blame.1 != ErrorKind::Cancelled {
            self.unreported.insert(place, blame);
        }
        (place, blame)
    }

    /// Runs the operation, and returns its failure.
    fn run(&mut self, op: &Op, variables: &mut [Variable], cancelled: bool) -> Option<Failure> {
        self.clock += 1;
        self.operations += 1;
        let place = self.clock;
        let earliest =
            |ids: &[usize]| ids.iter().filter_map(|&id| variables[id].failure).min_by_key(|f| f.0);
        let (bad_input, bad_output) = (earliest(&op.reads), earliest(&op.writes));
        let inherited = match op.form {
            Form::Tolerant => None,
            Form::Overwrites => bad_input,
            _ => bad_input.into_iter().chain(bad_output).min_by_key(|failure| failure.0),
        };
        let skipped = inherited
            .or_else(|| cancelled.then(|| self.new_failure(place, (op.id, ErrorKind::Cancelled))));
        let failure = skipped.or_else(|| {
            let child = self.run_body(op, variables);
            let kind = match op.ending {
                Ending::Succeeds => return child,
                Ending::Fails => ErrorKind::Failed,
                Ending::Panics => ErrorKind::Panicked,
                Ending::Abandons => ErrorKind::Abandoned,
            };
            Some(self.new_failure(place, (op.id, kind)))
        });
        for &id in &op.writes {
            variables[id].version += 1;
            if failure.is_some() || matches!(op.form, Form::Overwrites) {
                variables[id].failure = failure;
            }
        }
        self.current.extend(failure);
        failure
    }

    /// Returns the earliest failure among its children.
    fn run_body(&mut self, op: &Op, variables: &mut [Variable]) -> Option<Failure> {
        let reads: Vec<_> =
            op.reads.iter().map(|&id| (variables[id].value, variables[id].version)).collect();
        let mut written = op.writes.clone();
        if let Form::Tolerant = op.form {
            written = written
                .into_iter()
                .enumerate()
                .filter(|&(index, _)| index != 1)
                .map(|(_, id)| id)
                .collect();
            written.iter().for_each(|&id| variables[id].failure = None);
            let first_bad = op.reads.iter().find_map(|&id| variables[id].failure);
            if let (Some(&first), Some(failure)) = (written.first(), first_bad) {
                variables[first].failure = Some(failure);
                self.current.extend([failure]);
            }
        }
        let mut parts: Vec<_> = written
            .iter()
            .map(|&id| Variable { value: variables[id].value, ..Variable::default() })
            .collect();
        compute(op.id, reads.into_iter(), parts.iter_mut().map(|part| &mut part.value));
        let children =
            if let Form::Nested { children, .. } = &op.form { &children[..] } else { &[] };
        let failures: Vec<_> =
            children.iter().filter_map(|child| self.run(child, &mut parts, false)).collect();
        written.iter().zip(parts).for_each(|(&id, part)| variables[id].value = part.value);
        failures.into_iter().min_by_key(|failure| failure.0)
    }

    /// What a wait returns.
    fn report(&mut self, failures: Failures) -> Observation {
        failures.keys().for_each(|place| _ = self.unreported.remove(place));
        Observation::Failures(failures.into_values().collect())
    }
}

/// `ran` says, by id, which bodies the engine ran; it decides the races with a cancellation.
/// Returns the observations, and how many operations the program has.
pub fn predict(program: &Program, ran: &[bool]) -> (Vec<Observation>, u64) {
    let mut oracle = Oracle::default();
    let mut variables = vec![Variable::default(); VARIABLES];
    let mut groups: [Group; GROUPS] = Default::default();
    let mut observations = Vec::new();
    for (index, step) in program.steps.iter().enumerate() {
        let mut push = |oracle: &mut Oracle, op: &Op, settings: &Settings| {
            let Some(group) = settings.group else {
                oracle.run(op, &mut variables, false);
                return;
            };
            let until_waited = program.steps[index..]
                .iter()
                .take_while(|step| !matches!(step, Step::WaitGroup(g) if *g == group));
            let cancelled_later =
                || until_waited.clone().any(|step| matches!(step, Step::Cancel(g) if *g == group));
            let cancelled = groups[group].cancelled || !ran[op.id] && cancelled_later();
            oracle.current.clear();
            oracle.run(op, &mut variables, cancelled);
            groups[group].failures.append(&mut oracle.current);
        };
        match step {
            Step::Push(op, settings) => push(&mut oracle, op, settings),
            Step::Reuse { ops, times, settings, .. } => {
                (0..*times).flat_map(|_| ops).for_each(|op| push(&mut oracle, op, settings));
            }
            Step::Scope(ops) => {
                oracle.current.clear();
                ops.iter().for_each(|op| _ = oracle.run(op, &mut variables, false));
                let failures = without_cancellations(std::mem::take(&mut oracle.current));
                observations.push(oracle.report(failures));
            }
            &Step::ClearFailure(id) => {
                variables[id] =
                    Variable { version: variables[id].version + 1, failure: None, ..variables[id] };
            }
            &Step::Replace(id) => variables[id] = Variable::default(),
            &Step::Get { variable, .. } => {
                let Variable { value, version, failure } = variables[variable];
                failure.iter().for_each(|(place, _)| _ = oracle.unreported.remove(place));
                observations.push(Observation::Value {
                    result: failure.map_or(Ok(value), |f| Err(f.1)),
                    version,
                });
            }
            &Step::Cancel(group) => groups[group].cancelled = true,
            &Step::WaitGroup(group) => {
                let failures = without_cancellations(std::mem::take(&mut groups[group]).failures);
                observations.push(oracle.report(failures));
            }
            Step::WaitAll => observations.push(oracle.report(oracle.unreported.clone())),
            Step::Stop => {}
        }
    }
    (observations, oracle.operations)
}

/// Whether a group hears of another's cancellation depends on when its own came.
fn without_cancellations(mut failures: Failures) -> Failures {
    failures.retain(|_, blame| blame.1 != ErrorKind::Cancelled);
    failures
}
