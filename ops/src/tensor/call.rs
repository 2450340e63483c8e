//! Any registered operator, by name.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;
use varflow::Queue;

use super::device::device_of;
use super::push::{Application, Report, Source};
use super::{Result, Tensor, TensorError};
use crate::operators::{Arguments, OpError, Registry, Value};

/// A call of any registered operator on tensors, being put together.
///
/// Its `run` methods push and return. They give an error, and push nothing, if the operator cannot
/// take the arguments or the inputs' known types.
///
/// ```
/// use varflow_ops::tensor::{Call, Tensor};
///
/// let engine = varflow::default_engine()?;
/// let x = Tensor::from_slice(&engine, [1, 3], &[2.0f32, 9.0, 4.0])?;
/// let [values, indices] = Call::new("TopK").arg("k", 2).run_many(&[&x])?;
/// assert_eq!(values.to_vec::<f32>()?, [9.0, 4.0]);
/// assert_eq!(indices.to_vec::<i64>()?, [1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing is pushed until it is run"]
pub struct Call<'a> {
    name: &'a str,
    arguments: Arguments,
    registry: &'a Registry,
    engine: Option<&'a Queue<'static>>,
    seed: Option<u64>,
}

impl<'a> Call<'a> {
    /// Starts a call of the operator type `name`.
    pub fn new(name: &'a str) -> Self {
        Self {
            name,
            arguments: Arguments::new(),
            registry: Registry::builtin(),
            engine: None,
            seed: None,
        }
    }

    /// Sets an argument.
    pub fn arg(self, name: &str, value: impl Into<Value>) -> Self {
        Self { arguments: self.arguments.with(name, value), ..self }
    }

    /// Looks the operator up in `registry`, not among the built-in ones.
    pub fn registry(self, registry: &'a Registry) -> Self {
        Self { registry, ..self }
    }

    /// Gives an operator that has no inputs the engine for its results.
    pub fn on(self, engine: &'a Queue<'static>) -> Self {
        Self { engine: Some(engine), ..self }
    }

    /// Chooses a random operator's numbers. By default each call takes the next of a process-wide
    /// sequence of seeds, so a program that pushes from one thread always gets the same numbers.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Pushes the operator with as few outputs as it allows, and returns the first.
    #[track_caller]
    pub fn run(self, inputs: &[&Tensor]) -> Result<Tensor> {
        let fewest = self.registry.get(self.name).map_or(1, |found| *found.output_counts().start());
        Ok(self.run_all(inputs, fewest.max(1))?.swap_remove(0))
    }

    /// Pushes the operator with `N` outputs.
    #[track_caller]
    pub fn run_many<const N: usize>(self, inputs: &[&Tensor]) -> Result<[Tensor; N]> {
        Ok(self.run_all(inputs, N)?.try_into().expect("there are as many outputs as asked for"))
    }

    /// Pushes the operator with `count` outputs.
    #[track_caller]
    pub fn run_all(self, inputs: &[&Tensor], count: usize) -> Result<Vec<Tensor>> {
        let Some(engine) = self.engine.or(inputs.first().map(|input| input.engine())) else {
            return Err(self.refusal("with no inputs, `Call::on` must name the engine"));
        };
        let device = device_of(inputs.iter().copied());
        let outputs: Vec<_> = (0..count).map(|_| Tensor::unset(engine, device)).collect();
        self.run_into(inputs, &outputs.iter().collect::<SmallVec<[_; 4]>>())?;
        Ok(outputs)
    }

    /// Pushes the operator to write tensors that exist, any of which may also be an input. Their
    /// shapes and element types become those of the results.
    #[track_caller]
    pub fn run_into(self, inputs: &[&Tensor], outputs: &[&Tensor]) -> Result<()> {
        // Far from the small seeds that people choose. Only distinctness matters; nothing is published.
        static NEXT_SEED: AtomicU64 = AtomicU64::new(1 << 63);
        if outputs.is_empty() {
            return Err(self.refusal("a call needs an output"));
        }
        let op = self.registry.build(self.name, self.arguments, inputs.len(), outputs.len());
        let op = op.map_err(TensorError::of_operator(self.name))?;
        let seed = self.seed.or_else(|| op.is_random().then(|| NEXT_SEED.fetch_add(1, Relaxed)));
        let inputs: SmallVec<[_; 8]> = inputs.iter().copied().map(Source::Tensor).collect();
        Application { op: Cow::Owned(op), inputs: &inputs, outputs, seed: seed.unwrap_or(0) }
            .push(Report::Now)
    }

    fn refusal(&self, why: &str) -> TensorError {
        TensorError::of_operator(self.name)(OpError::Invalid(why.into()))
    }
}
