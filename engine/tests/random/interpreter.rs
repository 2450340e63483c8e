//! Runs a program on an engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use varflow::access::{Input, Many, Output, Read, Use, Values, Versioned, Write};
use varflow::{
    BodyResult, Completion, Engine, Error, ErrorKind, List, Operator, Push, Queue, Sequence, Var,
};

use crate::oracle::{Blame, Observation};
use crate::program::{Ending, Form, GROUPS, Op, Program, Settings, Step, VARIABLES, compute};

/// Counts the values and closures that have been made and not dropped.
struct Alive(Arc<AtomicIsize>);

impl Drop for Alive {
    fn drop(&mut self) {
        assert!(self.0.fetch_sub(1, Relaxed) > 0, "dropped twice");
    }
}

/// What a variable holds: a value of its own, or one borrowed from the parent operation.
trait Cell: Send + Sync + Sized {
    fn get(&self) -> u64;
    fn get_mut(&mut self) -> &mut u64;

    /// A handle on borrowed values cannot leave for a thread that outlives them.
    fn finish(handle: Handle<Self>, result: Option<BodyResult>, _: &World) {
        complete(handle, result);
    }
}

impl Cell for (u64, Alive) {
    fn get(&self) -> u64 {
        self.0
    }

    fn get_mut(&mut self) -> &mut u64 {
        &mut self.0
    }

    fn finish(handle: Handle<Self>, result: Option<BodyResult>, world: &World) {
        world.remote.send(Box::new(|| complete(handle, result))).unwrap();
    }
}

impl Cell for (&mut u64, Alive) {
    fn get(&self) -> u64 {
        *self.0
    }

    fn get_mut(&mut self) -> &mut u64 {
        self.0
    }
}

type Handle<T> = Completion<(Many<Versioned<Read<T>>>, Many<Write<T>>)>;

fn complete<T>(handle: Handle<T>, result: Option<BodyResult>) {
    if let Some(result) = result {
        handle.complete(result);
    }
}

/// What every body shares.
struct World {
    ran: Vec<AtomicBool>,
    alive: Arc<AtomicIsize>,
    /// To a thread that completes asynchronous operations.
    remote: Sender<Box<dyn FnOnce() + Send>>,
}

impl World {
    fn alive(&self) -> Alive {
        self.alive.fetch_add(1, Relaxed);
        Alive(self.alive.clone())
    }
}

/// An operation, as its closure captures it.
struct Body {
    op: Op,
    world: Arc<World>,
    _alive: Alive,
}

impl Body {
    fn new(op: &Op, world: &Arc<World>) -> Self {
        Self { op: op.clone(), world: world.clone(), _alive: world.alive() }
    }

    fn compute<'r, 'w, T: Cell + 'r + 'w>(
        &self,
        reads: impl IntoIterator<Item = (&'r T, u64)>,
        writes: impl IntoIterator<Item = &'w mut T>,
    ) {
        self.world.ran[self.op.id].store(true, Relaxed);
        let reads = reads.into_iter().map(|(cell, version)| (cell.get(), version));
        compute(self.op.id, reads, writes.into_iter().map(Cell::get_mut));
    }

    fn end(&self) -> BodyResult {
        match self.op.ending {
            Ending::Panics => std::panic::resume_unwind(Box::new("planned")),
            Ending::Fails => Err("planned".into()),
            Ending::Succeeds | Ending::Abandons => Ok(()),
        }
    }

    fn tolerant<'a, T: Cell>(
        &self,
        inputs: Vec<Input<'a, T>>,
        outputs: Vec<Output<'a, T>>,
    ) -> BodyResult {
        let mut outputs: Vec<_> =
            outputs.into_iter().enumerate().filter(|(index, _)| *index != 1).collect();
        let reads = inputs.iter().map(|input| (input.value(), input.version()));
        self.compute(reads, outputs.iter_mut().map(|(_, output)| output.write()));
        if let (Some((_, first)), Some(failure)) =
            (outputs.first_mut(), inputs.iter().find_map(Input::failure))
        {
            first.fail(failure);
        }
        self.end()
    }

    fn asynchronous<T: Cell>(&self, mut completion: Handle<T>) {
        let (reads, writes) = completion.values();
        self.compute(reads, writes);
        let (result, abandons) = (self.end(), self.op.ending == Ending::Abandons);
        T::finish(completion, (!abandons).then_some(result), &self.world);
    }

    fn nested<'n, T: Cell>(
        &self,
        reads: Values<'n, Versioned<Read<T>>>,
        mut writes: Values<'n, Write<T>>,
        sequence: Sequence<'n, '_>,
    ) {
        self.compute(reads, writes.iter_mut());
        let Form::Nested { children, split } = &self.op.form else { unreachable!() };
        let parts: Vec<_> = writes
            .into_iter()
            .map(|cell| sequence.var((cell.get_mut(), self.world.alive())))
            .collect();
        let (world, later) = (self.world.clone(), children[*split..].to_vec());
        children[..*split]
            .iter()
            .for_each(|child| push(sequence.op(child.id.to_string()), child, &parts, &world));
        sequence.then((), move |(), sequence| {
            later
                .iter()
                .for_each(|child| push(sequence.op(child.id.to_string()), child, &parts, &world));
        });
        self.end().unwrap();
    }
}

fn pick<'h, T, K>(
    variables: &'h [Var<T>],
    ids: &[usize],
    access: fn(&'h Var<T>) -> Use<'h, K>,
) -> List<'h, K> {
    ids.iter().map(|&id| access(&variables[id])).collect()
}

/// Gives the operation's body to the methods of `Push` that are named, one for each form.
macro_rules! give_body {
    ($push:ident, $op:ident, $variables:ident, $world:ident, $fallible:ident, $async:ident, $nested:ident) => {{
        let body = Body::new($op, $world);
        let reads = pick($variables, &$op.reads, |x| x.read().versioned());
        let writes = pick($variables, &$op.writes, Var::write);
        match $op.form {
            Form::Plain => $push.$fallible((reads, writes), move |(reads, writes)| {
                body.compute(reads, writes);
                body.end()
            }),
            Form::Overwrites => $push.$fallible(
                (reads, pick($variables, &$op.writes, Var::overwrite)),
                move |(reads, writes)| {
                    body.compute(reads, writes);
                    body.end()
                },
            ),
            Form::Tolerant => {
                let access = (
                    pick($variables, &$op.reads, |x| x.try_read()),
                    pick($variables, &$op.writes, Var::try_write),
                );
                $push.$fallible(access, move |(reads, writes)| {
                    body.tolerant(Vec::from_iter(reads), Vec::from_iter(writes))
                })
            }
            Form::Async => {
                $push.$async((reads, writes), move |completion| body.asynchronous(completion))
            }
            Form::Nested { .. } => $push
                .$nested((reads, writes), move |(reads, writes), sequence| {
                    body.nested(reads, writes, sequence)
                }),
        }
    }};
}

fn push<'s, T: Cell + 's>(push: Push<'_, 's>, op: &Op, variables: &[Var<T>], world: &Arc<World>) {
    give_body!(push, op, variables, world, push_fallible, push_async, push_nested);
}

fn operator<T: Cell + 'static>(
    queue: &Queue<'static>,
    op: &Op,
    variables: &[Var<T>],
    world: &Arc<World>,
) -> Operator<'static> {
    let push = queue.op(op.id.to_string());
    give_body!(push, op, variables, world, operator_fallible, operator_async, operator_nested)
}

fn blame(error: &Error) -> Blame {
    (error.operation().unwrap_or_else(|| panic!("{error}")).parse().unwrap(), error.kind())
}

fn failures(result: varflow::Result<()>) -> Observation {
    let failures = result.as_ref().err().map_or(&[][..], Error::failures);
    Observation::Failures(
        failures.iter().map(blame).filter(|blame| blame.1 != ErrorKind::Cancelled).collect(),
    )
}

/// Returns what the program observed, and which bodies ran. `alive` counts what is not dropped;
/// `between_steps` is called before each step.
pub fn run(
    engine: &dyn Engine,
    program: &Program,
    alive: &Arc<AtomicIsize>,
    mut between_steps: impl FnMut(),
) -> (Vec<Observation>, Vec<bool>) {
    let (remote, completions) = channel::<Box<dyn FnOnce() + Send>>();
    thread::spawn(move || completions.into_iter().for_each(|finish| finish()));
    let ran = (0..program.ids).map(|_| AtomicBool::new(false)).collect();
    let world = &Arc::new(World { ran, alive: alive.clone(), remote });
    let mut variables = [(); VARIABLES].map(|()| engine.var((0, world.alive())));
    let mut groups = [(); GROUPS].map(|()| engine.group());
    let mut observations = Vec::new();
    for step in &program.steps {
        between_steps();
        let configure = |push, settings: &Settings| {
            let push = Push::priority(push, settings.priority);
            settings.group.into_iter().fold(push, |push, group| push.group(&groups[group]))
        };
        match step {
            Step::Push(op, settings) => {
                push(configure(engine.op(op.id.to_string()), settings), op, &variables, world)
            }
            Step::Reuse { ops, replay, times, settings } => {
                let operators: Vec<_> =
                    ops.iter().map(|op| operator(engine, op, &variables, world)).collect();
                let (recording, push) =
                    (engine.record(&operators).unwrap(), configure(engine.unnamed(), settings));
                for _ in 0..*times {
                    match replay {
                        true => push.clone().replay(&recording),
                        false => operators
                            .iter()
                            .for_each(|operator| push.clone().push_operator(operator)),
                    }
                }
            }
            Step::Scope(ops) => observations.push(failures(engine.scope(|scope| {
                ops.iter().for_each(|op| push(scope.op(op.id.to_string()), op, &variables, world));
            }))),
            &Step::ClearFailure(id) => variables[id].clear_failure(),
            &Step::Replace(id) => variables[id] = engine.var((0, world.alive())),
            &Step::Get { variable, as_future } => {
                let x = &variables[variable];
                let result = if as_future {
                    pollster::block_on(x.with_async(Cell::get))
                } else {
                    x.with(Cell::get)
                };
                assert_eq!(x.version(), x.version_reached());
                observations.push(Observation::Value {
                    result: result.map_err(|error| blame(&error)),
                    version: x.version(),
                });
            }
            &Step::Cancel(group) => groups[group].cancel(),
            &Step::WaitGroup(group) => {
                observations
                    .push(failures(std::mem::replace(&mut groups[group], engine.group()).wait()));
            }
            Step::WaitAll => observations.push(failures(engine.wait_all())),
            Step::Stop => engine.stop().unwrap(),
        }
    }
    // Operations outside any group may write nothing that was waited for.
    if !matches!(program.steps.last(), Some(Step::WaitAll)) {
        _ = engine.wait_all();
    }
    (observations, world.ran.iter().map(|ran| ran.load(Relaxed)).collect())
}
