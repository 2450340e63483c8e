//! Turning an operator and some tensors into a push.

use std::borrow::Cow;

use smallvec::SmallVec;
use varflow::access::{Read, Values};
use varflow::cuda::Gpu;
use varflow::{ErrorKind, List, Queue};

use super::backlog::{Charge, UNKNOWN_BYTES};
use super::{Result, Tensor, TensorError};
use crate::array::{Array, ArrayType, Blob, DType, Device, Shape};
use crate::kernels::number::{Number, with_number};
use crate::operators::{self, Generator, Input, Op, Operand, OutputTypes, ensure};

/// An operator's input.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Tensor(&'a Tensor),
    /// A number that takes the element type of the tensor beside it.
    Scalar(f32),
}

impl<'a> Source<'a> {
    pub fn tensor(self) -> Option<&'a Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// When to tell the caller that the operator cannot take its inputs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Report {
    /// At the call, pushing nothing.
    Now,
    /// By failing the outputs, for callers that cannot return an error.
    Later,
}

/// An operator applied to tensors.
pub(super) struct Application<'a> {
    pub op: Cow<'static, Op>,
    pub inputs: &'a [Source<'a>],
    pub outputs: &'a [&'a Tensor],
    pub seed: u64,
}

/// An input's type, if it is known.
type Known<'a> = Option<Cow<'a, ArrayType>>;

impl<'a> Application<'a> {
    /// Pushes the operator on its outputs' engine. With [`Report::Later`] it always succeeds.
    #[track_caller]
    pub fn push(self, report: Report) -> Result<()> {
        let engine = self.outputs[0].engine();
        // Filled in place, since moving such large values costs as much as making them.
        let (mut known, mut types) = (SmallVec::new(), OutputTypes::default());
        self.know_inputs(&mut known);
        match self.check(engine, &known, &mut types) {
            Ok(()) => {}
            Err(error) if report == Report::Now => return Err(error),
            Err(error) => {
                let output = self.outputs[0].var().write();
                engine.op(self.op.name()).push_fallible(output, |_| Err(cause(error)));
                return Ok(());
            }
        }
        let written = (0..self.outputs.len()).map(|output| types.get(output)?.as_ref());
        let sizes = known.iter().map(Option::as_deref).chain(written);
        let charge = Charge::new(
            sizes.map(|ty| ty.and_then(|ty| ty.bytes().ok()).unwrap_or(UNKNOWN_BYTES)).sum(),
        );
        // If another thread's write comes between this and the push, the next version is not the latest.
        let mut versions = SmallVec::<[u64; 2]>::new();
        self.outputs.iter().for_each(|output| versions.push(output.var().version()));

        let mut slots = SmallVec::new();
        self.inputs.iter().for_each(|&input| slots.push(self.slot(input)));
        let separate =
            self.inputs.iter().zip(&slots).filter(|(_, slot)| matches!(slot, Slot::Read));
        let reads: List<_> =
            separate.filter_map(|(input, _)| Some(input.tensor()?.var().read())).collect();
        let replaces = (self.op.is_pure() || self.op.is_random())
            && !slots.iter().any(|slot| matches!(slot, Slot::Output(_)));
        let (push, outputs) =
            (engine.op(self.op.name()), self.outputs.iter().map(|output| output.var()));
        let body = Body { op: self.op, slots, seed: self.seed, _charge: charge };
        // The kinds of access differ in type.
        macro_rules! push {
            ($access:ident) => {{
                let access = (reads, outputs.map(|output| output.$access()).collect::<List<_>>());
                match self.outputs[0].device() {
                    Device::Cuda(ordinal) if body.op.has_kernel() => {
                        push.cuda(ordinal).push(access, |(reads, outputs), gpu| {
                            Ok(body.run(Some(gpu), reads, outputs)?)
                        })
                    }
                    _ => push.push_fallible(access, |(reads, outputs)| {
                        Ok(body.run(None, reads, outputs)?)
                    }),
                }
            }};
        }
        if replaces {
            push!(overwrite)
        } else {
            push!(write)
        }

        for ((output, version), ty) in self.outputs.iter().zip(versions).zip(types.iter()) {
            if let Some(ty) = ty {
                output.learn_type(version + 1, ty);
            }
        }
        Ok(())
    }

    fn know_inputs(&self, known: &mut SmallVec<[Known<'a>; 4]>) {
        for input in self.inputs {
            known.push(input.tensor().and_then(Tensor::latest_type));
        }
        let dtype = known.iter().flatten().next().map(|ty| ty.dtype);
        for (ty, _) in
            known.iter_mut().zip(self.inputs).filter(|(_, input)| input.tensor().is_none())
        {
            *ty = dtype.map(|dtype| Cow::Owned(ArrayType::new(dtype, Shape::scalar())));
        }
    }

    /// Checks what can be checked now, and sets the outputs' types: none if an input's is unknown.
    fn check(&self, engine: &Queue, known: &[Known], types: &mut OutputTypes) -> Result<()> {
        let mut tensors = self
            .inputs
            .iter()
            .filter_map(|input| input.tensor())
            .chain(self.outputs.iter().copied());
        if !tensors.all(|tensor| tensor.engine().same_engine(engine)) {
            return Err(varflow::Error::from(ErrorKind::Foreign).into());
        }
        let repeated = |at: usize| {
            self.outputs[..at].iter().any(|other| other.var() == self.outputs[at].var())
        };
        if (1..self.outputs.len()).any(repeated) {
            return Err(varflow::Error::from(ErrorKind::Aliased).into());
        }
        let mut operands = SmallVec::<[_; 4]>::new();
        for ty in known {
            let Some(ty) = ty else { return Ok(()) };
            operands.push(Operand::Type(ty));
        }
        self.op.infer_sized(&operands, types).map_err(TensorError::of_operator(self.op.name()))
    }

    fn slot(&self, input: Source) -> Slot {
        match input {
            Source::Scalar(value) => Slot::Scalar(value),
            Source::Tensor(tensor) => {
                let output = self.outputs.iter().position(|output| output.var() == tensor.var());
                output.map_or(Slot::Read, Slot::Output)
            }
        }
    }
}

/// What a body that fails with `error` returns. The engine names the operator itself.
fn cause(error: TensorError) -> varflow::BoxError {
    match error {
        TensorError::Operator { error, .. } => error.into(),
        other => other.into(),
    }
}

/// Where a body finds an input.
#[derive(Clone, Copy)]
enum Slot {
    /// In the next of its reads.
    Read,
    Output(usize),
    Scalar(f32),
}

struct Body {
    op: Cow<'static, Op>,
    slots: SmallVec<[Slot; 4]>,
    seed: u64,
    _charge: Option<Charge>,
}

impl Body {
    fn run<'a>(
        self,
        gpu: Option<&mut Gpu>,
        reads: Values<Read<Blob>>,
        outputs: impl IntoIterator<Item = &'a mut Blob>,
    ) -> operators::Result<()> {
        let (views, mut outputs) = (outputs, SmallVec::<[&mut Blob; 4]>::new());
        views.into_iter().for_each(|output| outputs.push(output));
        let mut scalar = Blob::Unset;
        for slot in &self.slots {
            if let Slot::Scalar(value) = *slot {
                let beside = reads.iter().next().unwrap_or(outputs[0]).ty();
                scalar = scalar_like(beside.map_or(DType::F32, |ty| ty.dtype), value)?.into();
            }
        }
        let (mut reads, mut inputs) = (reads.iter(), SmallVec::<[Input; 8]>::new());
        for slot in &self.slots {
            inputs.push(match *slot {
                Slot::Read => Input::Blob(reads.next().expect("each such slot has a read")),
                Slot::Output(output) => Input::Output(output),
                Slot::Scalar(_) => Input::Blob(&scalar),
            });
        }
        self.op.run_with(gpu, &inputs, &mut outputs, Some(&mut Generator::new(self.seed))).map(drop)
    }
}

fn scalar_like(dtype: DType, value: f32) -> operators::Result<Array> {
    let value = f64::from(value);
    let fits = match dtype {
        DType::F32 | DType::F64 => true,
        DType::I32 => f64::from(value as i32) == value,
        DType::I64 => value.fract() == 0.0 && value.abs() < i64::MAX as f64,
        DType::U8 | DType::Bool => false,
    };
    ensure!(fits, "cannot combine the number {value} with {dtype} elements");
    Ok(with_number!(dtype, T => Array::full(Shape::scalar(), T::from_f64(value)))?)
}
