//! Engines, arrays and operators that the tests share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use varflow::{Engine, NaiveEngine, ThreadedEngine};
use varflow_ops::array::{Array, Element};
use varflow_ops::net::{CompileOptions, Partition, Workspace};
use varflow_ops::operators::{self, Declaration, Inputs, Operator, OutputTypes, Outputs, Registry};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const PARTITIONS: [Partition; 5] =
    [Partition::ByCost, Partition::Chains, Partition::Groups, Partition::Singles, Partition::Whole];

pub fn threaded(threads: usize) -> ThreadedEngine {
    ThreadedEngine::with_threads(threads).unwrap()
}

/// The naive engine, then the threaded one at 1, 2 and 8 threads.
pub fn engines() -> Vec<Box<dyn Engine>> {
    let threaded = [1, 2, 8].map(|threads| Box::new(threaded(threads)) as Box<dyn Engine>);
    [Box::new(NaiveEngine::new()) as Box<dyn Engine>].into_iter().chain(threaded).collect()
}

/// Runs `test` in a new workspace for each engine and partition, and checks that it leaves no
/// failure unreported.
pub fn everywhere(mut test: impl FnMut(&Workspace, &CompileOptions)) {
    for engine in engines() {
        for partition in PARTITIONS {
            let options =
                CompileOptions { partition: Some(partition), ..CompileOptions::default() };
            test(&Workspace::new(&engine), &options);
            engine.wait_all_timeout(PATIENCE).unwrap();
        }
    }
}

pub fn vector<T: Element>(values: &[T]) -> Array {
    Array::from_slice([values.len()], values).unwrap()
}

pub fn random(rng: &mut fastrand::Rng, shape: &[usize]) -> Array {
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect();
    Array::from_slice(shape, &values).unwrap()
}

#[track_caller]
pub fn floats(workspace: &Workspace, name: &str) -> Vec<f32> {
    workspace.fetch(name).unwrap().as_slice().unwrap().to_vec()
}

#[track_caller]
pub fn assert_mentions(error: impl ToString, words: &[&str]) {
    let message = error.to_string();
    for word in words {
        assert!(
            message.to_lowercase().contains(&word.to_lowercase()),
            "{message:?} lacks {word:?}"
        );
    }
}

/// Says how `got` differs from `expected`, if it does.
pub fn difference(got: &Array, expected: &Array, rtol: f64, atol: f64) -> Option<String> {
    fn widened(array: &Array) -> Option<Vec<f64>> {
        let narrow = |values: &[f32]| values.iter().map(|&value| value.into()).collect();
        array.as_slice().map(narrow).or_else(|_| array.as_slice().map(<[f64]>::to_vec)).ok()
    }
    let close = |(a, b): (f64, f64)| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= atol + rtol * b.abs())
    };
    let agrees = match widened(got).zip(widened(expected)) {
        Some((a, b)) => got.ty() == expected.ty() && a.into_iter().zip(b).all(close),
        None => got == expected,
    };
    (!agrees).then(|| format!("got {got:?}, expected {expected:?}"))
}

type Hook = dyn Fn(i64, &Inputs) + Send + Sync;

struct Probe {
    id: i64,
    hook: Arc<Hook>,
}

impl Operator for Probe {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> operators::Result<()> {
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> operators::Result<()> {
        (self.hook)(self.id, inputs);
        Ok(outputs.array(0)?.copy_from(inputs.array(0)?)?)
    }

    fn flops(&self, _: &Inputs, _: &OutputTypes) -> operators::Result<u64> {
        Ok(1 << 30)
    }
}

/// Options with one more operator, `Probe`: a heavy copy that first calls `hook` with its `id`.
pub fn with_probe(hook: impl Fn(i64, &Inputs) + Send + Sync + 'static) -> CompileOptions {
    let hook: Arc<Hook> = Arc::new(hook);
    let build =
        move |args: &mut operators::Args| Ok(Probe { id: args.get("id")?, hook: hook.clone() });
    let mut registry = Registry::with_builtins();
    registry.add(Declaration::new("Probe", build).signature("X, more* -> Y").argument("id", 0, ""));
    CompileOptions { operators: Some(Arc::new(registry)), ..CompileOptions::default() }
}

/// A count that threads raise and wait for.
#[derive(Clone, Default)]
pub struct Counter(Arc<(Mutex<usize>, Condvar)>);

impl Counter {
    pub fn raise(&self) {
        *self.0.0.lock() += 1;
        self.0.1.notify_all();
    }

    pub fn get(&self) -> usize {
        *self.0.0.lock()
    }

    #[track_caller]
    pub fn wait_for(&self, goal: usize) {
        let mut count = self.0.0.lock();
        self.0.1.wait_while_for(&mut count, |count| *count < goal, PATIENCE);
        assert!(*count >= goal, "the count stayed at {count}, short of {goal}");
    }

    /// Returns once `parties` threads are here at the same time.
    pub fn meet(&self, parties: usize) {
        self.raise();
        self.wait_for(parties);
    }
}
