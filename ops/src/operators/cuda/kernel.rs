//! What an operator type declares about its runs on a GPU.

use super::Job;
use crate::array::DType;
use crate::kernels::cuda::MAX_AXES;
use crate::operators::{Inputs, Op, Operator, OutputTypes, Positions, Result};

type Enqueue = dyn Fn(&Op, &mut Job) -> Result<()> + Send + Sync;

/// How an operator type runs on a GPU, and when it can.
pub(crate) struct Kernel {
    pub(super) enqueue: Box<Enqueue>,
    is_built_for: Box<dyn Fn(&Op) -> bool + Send + Sync>,
    any_type: bool,
    /// Inputs whose values the host never looks at, even if they are integers.
    pub(super) unchecked: Positions,
    /// Outputs that the host computes from shapes alone.
    pub(super) host_outputs: Positions,
    /// Whether the first output has the first input's elements.
    pub(super) relabels: bool,
}

fn parsed<O: Operator>(op: &Op) -> &O {
    op.downcast_ref().expect("a kernel is declared for the type that its declaration builds")
}

impl Kernel {
    /// A kernel for a first output of `float32`, which needs none of the operator's arguments.
    pub fn plain(enqueue: impl Fn(&mut Job) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::boxed(Box::new(move |_, job| enqueue(job)))
    }

    /// A kernel for a first output of `float32`, of an operator that is built as an `O`.
    pub fn of<O: Operator>(enqueue: fn(&O, &mut Job) -> Result<()>) -> Self {
        Self::boxed(Box::new(move |op, job| enqueue(parsed(op), job)))
    }

    fn boxed(enqueue: Box<Enqueue>) -> Self {
        let (unchecked, host_outputs) = (Positions::Only(&[]), Positions::Only(&[]));
        Self {
            enqueue,
            is_built_for: Box::new(|_| true),
            any_type: false,
            unchecked,
            host_outputs,
            relabels: false,
        }
    }

    /// Leaves the operators whose arguments fail `test` to the CPU.
    pub fn only_if<O: Operator>(self, test: fn(&O) -> bool) -> Self {
        Self { is_built_for: Box::new(move |op| test(parsed(op))), ..self }
    }

    /// Says that the kernel takes every element type that the shape rule does.
    pub fn any_type(self) -> Self {
        Self { any_type: true, ..self }
    }

    /// Names the inputs that may stay on the device even if they are integers.
    pub fn unchecked(self, unchecked: Positions) -> Self {
        Self { unchecked, ..self }
    }

    /// Says that the first output has the first input's elements, of any type.
    pub fn relabels(self) -> Self {
        Self { relabels: true, ..self.any_type().unchecked(Positions::FIRST) }
    }

    /// Names the outputs that are arrays on the host.
    pub fn host_outputs(self, host_outputs: Positions) -> Self {
        Self { host_outputs, ..self }
    }

    /// Whether the kernel takes these inputs, which have passed the shape rule.
    pub(super) fn takes(&self, inputs: &Inputs, outputs: &OutputTypes) -> bool {
        let is_float = outputs[0].as_ref().is_some_and(|ty| ty.dtype == DType::F32);
        let is_walkable = |input| inputs.shape(input).is_ok_and(|shape| shape.len() <= MAX_AXES);
        (self.any_type || is_float) && (0..inputs.len()).all(is_walkable)
    }
}

impl Op {
    /// Whether the operator has a CUDA kernel, at least for `float32`.
    pub fn has_kernel(&self) -> bool {
        self.kernel().is_some()
    }

    pub(super) fn kernel(&self) -> Option<&Kernel> {
        self.declaration().kernel.as_deref().filter(|kernel| (kernel.is_built_for)(self))
    }
}
