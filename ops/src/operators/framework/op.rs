//! A built operator, and how it runs on blobs.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, mem};

use smallvec::SmallVec;

use super::{
    Args, Arguments, Declaration, Generator, InPlace, Inputs, OpError, Operand, Operator,
    OutputTypes, Outputs, Result, ensure,
};
use crate::array::{Array, ArrayType, Blob, DType};
use crate::kernels::copy::copy;

/// Where [`Op::run`] finds an input.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// In a blob that is none of the outputs.
    Blob(&'a Blob),
    /// In the output at this position: the operator runs in place.
    Output(usize),
}

/// An estimate of the work in one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Arithmetic operations.
    pub flops: u64,
    /// The size of the inputs and outputs.
    pub bytes: u64,
}

/// An operator built from its arguments, for fixed numbers of inputs and outputs. Clones share it.
#[derive(Clone)]
pub struct Op {
    declaration: Arc<Declaration>,
    operator: Arc<dyn Operator>,
    inputs: usize,
    outputs: usize,
    /// Whether the shape rule is known to accept `float32` inputs of one shape, and to repeat it.
    keeps_type: bool,
}

type Operands<'a> = SmallVec<[Operand<'a>; 16]>;

/// What stands in for an input while the output that it shares a blob with is written. One that
/// keeps both its values and its type needs nothing.
enum Previous {
    /// The old value, moved out of the blob.
    Moved(Blob),
    /// Only the old type: the values are still in the blob.
    Reshaped(ArrayType),
}

impl Op {
    /// Builds the declared operator, checking its arguments and its numbers of inputs and outputs.
    pub fn new(
        declaration: Arc<Declaration>,
        arguments: Arguments,
        inputs: usize,
        outputs: usize,
    ) -> Result<Self> {
        declaration.check_counts(inputs, outputs)?;
        let mut args =
            Args { declaration: &declaration, given: arguments, counts: (inputs, outputs) };
        args.check_implemented()?;
        let operator: Arc<dyn Operator> = (declaration.build)(&mut args)?.into();
        let copies = |pair: &(_, _, InPlace)| matches!(pair.2, InPlace::Update | InPlace::Required);
        let keeps_type = outputs == 1
            && operator.role().is_elementwise()
            && !operator.is_random()
            && !declaration.in_place_pairs().iter().any(copies);
        Ok(Self { declaration, operator, inputs, outputs, keeps_type })
    }

    /// The operator type's name.
    pub fn name(&self) -> &'static str {
        self.declaration.name()
    }

    /// The numbers of inputs and of outputs.
    pub fn counts(&self) -> (usize, usize) {
        (self.inputs, self.outputs)
    }

    /// The same declaration and counts, around a stand-in for the operator.
    pub(crate) fn with_operator(&self, operator: Box<dyn Operator>) -> Self {
        Self { operator: operator.into(), ..self.clone() }
    }

    /// What the operator type declares.
    pub fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    /// The operator, to ask it for facts.
    pub fn operator(&self) -> &dyn Operator {
        &*self.operator
    }

    /// The operator, if it is an `O`.
    pub fn downcast_ref<O: Operator>(&self) -> Option<&O> {
        (self.operator() as &dyn Any).downcast_ref()
    }

    /// Whether [`run`](Self::run) needs a generator.
    pub fn is_random(&self) -> bool {
        self.operator.is_random()
    }

    /// Whether the same inputs always give the same outputs, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        self.declaration.is_pure() && !self.is_random()
    }

    /// Checks in-place use ahead of a run, given the names (or any other identities) of the blobs.
    pub fn check_in_place<N: PartialEq>(&self, inputs: &[N], outputs: &[N]) -> Result<()> {
        for (output, written) in outputs.iter().enumerate() {
            for (input, read) in inputs.iter().enumerate() {
                match (read == written, self.declaration.in_place_mode(input, output)) {
                    (true, None) => return Err(OpError::InPlaceForbidden { input, output }),
                    (false, Some(InPlace::Required)) => {
                        return Err(OpError::InPlaceRequired { input, output });
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Applies the shape rule without running.
    pub fn infer(&self, inputs: &[Operand]) -> Result<OutputTypes> {
        let mut types = OutputTypes::default();
        self.infer_sized(inputs, &mut types).map(|()| types)
    }

    /// [`infer`](Self::infer), into `types`, which must be empty.
    pub(crate) fn infer_sized(&self, inputs: &[Operand], types: &mut OutputTypes) -> Result<()> {
        self.infer_into(inputs, types)?;
        for ty in types.iter().flatten() {
            ty.bytes()?;
        }
        Ok(())
    }

    /// Estimates the work of a run on such inputs.
    pub fn cost(&self, inputs: &[Operand]) -> Result<Cost> {
        let (types, inputs) = (self.infer(inputs)?, Inputs(inputs));
        let read = (0..inputs.len()).filter_map(|input| inputs.ty(input).ok());
        let sizes = read.chain(types.iter().flatten()).map(|ty| Ok(ty.bytes()? as u64));
        Ok(Cost { flops: self.operator.flops(&inputs, &types)?, bytes: sizes.sum::<Result<_>>()? })
    }

    /// Runs the operator on the calling thread, which may split loops over its engine's workers.
    ///
    /// Outputs keep their storage where it is large enough, so a repeated run allocates nothing. If
    /// the shape rule fails they are untouched. Any input may be given as [`Input::Output`]; whether
    /// a net may ask for that is the matter of [`check_in_place`](Self::check_in_place).
    pub fn run(
        &self,
        inputs: &[Input],
        outputs: &mut [&mut Blob],
        generator: Option<&mut Generator>,
    ) -> Result<()> {
        match self.run_unchanged(inputs, outputs) {
            Some(result) => result,
            None => self.check_and_run(inputs, outputs, generator),
        }
    }

    /// Runs an elementwise operator whose inputs and output all have one type already, as they do
    /// in a repeated run: there is then nothing to check or to size.
    #[inline(always)]
    fn run_unchanged(&self, inputs: &[Input], outputs: &mut [&mut Blob]) -> Option<Result<()>> {
        let [Blob::Array(output)] = outputs else { return None };
        let ty = output.ty();
        if !self.keeps_type
            || inputs.len() != self.inputs
            || ty.dtype != DType::F32
            || output.is_empty()
        {
            return None;
        }
        let fits = |blob: &Blob| blob.as_array().is_some_and(|array| array.ty() == ty);
        let direct = || self.declaration.in_place_mode(0, 0) == Some(InPlace::Direct);
        let kept;
        let operands = match *inputs {
            [Input::Blob(x)] if fits(x) => [Operand::Blob(x); 2],
            [Input::Blob(a), Input::Blob(b)] if fits(a) && fits(b) => [a, b].map(Operand::Blob),
            [Input::Output(0), Input::Blob(b)] if fits(b) && direct() => {
                [Operand::Type(b.as_array()?.ty()), Operand::Blob(b)]
            }
            [Input::Output(0)] if direct() => {
                kept = ty.clone();
                [Operand::Type(&kept); 2]
            }
            _ => return None,
        };
        let outputs = &mut Outputs { blobs: outputs, generator: None };
        Some(self.operator.run(&Inputs(&operands[..inputs.len()]), outputs))
    }

    #[inline(never)]
    fn check_and_run(
        &self,
        inputs: &[Input],
        outputs: &mut [&mut Blob],
        generator: Option<&mut Generator>,
    ) -> Result<()> {
        let count = outputs.len();
        ensure!(count == self.outputs, "built for {} outputs, but given {count}", self.outputs);
        let mut types = OutputTypes::default();
        let mut operands = Operands::new();
        for input in inputs {
            let Input::Blob(blob) = input else {
                return self.run_in_place(inputs, &mut Outputs { blobs: outputs, generator });
            };
            operands.push(Operand::Blob(blob));
        }
        self.infer_into(&operands, &mut types)?;
        self.compute(&operands, &types, &mut Outputs { blobs: outputs, generator })
    }

    #[inline(never)]
    fn run_in_place(&self, inputs: &[Input], outputs: &mut Outputs) -> Result<()> {
        let mut types = OutputTypes::default();
        {
            let mut operands = Operands::new();
            for input in inputs {
                operands.push(Operand::Blob(match *input {
                    Input::Blob(blob) => blob,
                    Input::Output(output) => {
                        ensure!(output < outputs.len(), "there is no output {output}");
                        outputs.blobs[output]
                    }
                }));
            }
            self.infer_into(&operands, &mut types)?;
        }

        let mut aside = SmallVec::<[(usize, Previous); 2]>::new();
        for (output, (blob, new)) in outputs.blobs.iter_mut().zip(types.iter()).enumerate() {
            let mut readers = (0..inputs.len())
                .filter(|&input| matches!(inputs[input], Input::Output(at) if at == output));
            let Some(reader) = readers.next() else { continue };
            let sole_reader = readers.next().is_none();
            let mode = self.declaration.in_place_mode(reader, output).filter(|_| sole_reader);
            match (mode, blob.as_array().map(Array::ty), new) {
                (Some(mode), Some(old), Some(new)) if mode != InPlace::Allowed && old == new => {}
                (Some(InPlace::Update | InPlace::Required), Some(old), Some(_)) => {
                    aside.push((output, Previous::Reshaped(old.clone())));
                }
                _ => aside.push((output, Previous::Moved(mem::take(blob)))),
            }
        }
        let result = {
            let mut operands = Operands::new();
            for input in inputs {
                operands.push(match *input {
                    Input::Blob(blob) => Operand::Blob(blob),
                    Input::Output(output) => match aside.iter().find(|entry| entry.0 == output) {
                        Some((_, Previous::Moved(blob))) => Operand::Blob(blob),
                        Some((_, Previous::Reshaped(ty))) => Operand::Type(ty),
                        None => Operand::Type(types[output].as_ref().expect("its type stays")),
                    },
                });
            }
            self.compute(&operands, &types, outputs)
        };
        if result.is_err() {
            for (output, previous) in aside.drain(..) {
                if let Previous::Moved(old) = previous {
                    *outputs.blobs[output] = old;
                }
            }
        }
        result
    }

    #[inline(always)]
    fn infer_into(&self, inputs: &[Operand], types: &mut OutputTypes) -> Result<()> {
        let count = inputs.len();
        ensure!(count == self.inputs, "built for {} inputs, but given {count}", self.inputs);
        for input in inputs {
            // From here on, the values of a GPU's array are at hand like any other.
            if let Operand::Blob(Blob::Device(array)) = input {
                array.on_host()?;
            }
        }
        types.add_unknown(self.outputs);
        self.operator.infer(&Inputs(inputs), types)
    }

    /// Sizes the outputs, copies in the values that they start with, and runs the operator.
    #[inline(always)]
    fn compute(
        &self,
        inputs: &[Operand],
        types: &OutputTypes,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let inputs = Inputs(inputs);
        let mut has_work = types.is_empty();
        for (blob, ty) in outputs.blobs.iter_mut().zip(types.iter()) {
            has_work |= match ty {
                Some(ty) => !blob.resize_to(ty)?.is_empty(),
                None => true,
            };
        }
        if !has_work {
            return Ok(());
        }
        for &(input, output, mode) in self.declaration.in_place_pairs() {
            if let (InPlace::Update | InPlace::Required, Some(source), Some(Some(_))) =
                (mode, inputs.known(input), types.get(output))
            {
                let target = outputs.array(output)?;
                ensure!(
                    (source.dtype(), source.len()) == (target.dtype(), target.len()),
                    "output {output} cannot start as a copy of input {input}"
                );
                copy(target.as_bytes_mut(), source.as_bytes());
            }
        }
        self.operator.run(&inputs, outputs)
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} -> {})", self.name(), self.inputs, self.outputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::Registry;
    use crate::operators::testing::*;

    fn build(name: &str, inputs: usize) -> Op {
        Registry::builtin().build(name, Arguments::new(), inputs, 1).unwrap()
    }

    #[test]
    fn an_output_may_be_several_inputs() {
        let (mut x, y) = (Blob::from(f32s([2], [1, 2])), Blob::from(f32s([2], [10, 20])));
        let inputs = [Input::Output(0), Input::Blob(&y), Input::Output(0)];
        build("Sum", 3).run(&inputs, &mut [&mut x], None).unwrap();
        assert_eq!(x.as_array(), Some(&f32s([2], [12, 24])));
    }

    #[test]
    fn repeated_runs_keep_the_storage() {
        let (op, x, mut y) = (build("Relu", 1), Blob::from(random([100], 1)), Blob::Unset);
        let addresses = [Input::Blob(&x), Input::Blob(&x), Input::Output(0)].map(|input| {
            op.run(&[input], &mut [&mut y], None).unwrap();
            y.as_array().unwrap().as_bytes().as_ptr()
        });
        assert_eq!(addresses, [addresses[0]; 3]);
    }

    #[test]
    fn a_refused_run_leaves_the_output_untouched() {
        let [indices, rows] = [array([2], [0, 9]), zeros([2])].map(Blob::from);
        let mut table = Blob::from(f32s([2], [1, 2]));
        let inputs = [Input::Output(0), Input::Blob(&indices), Input::Blob(&rows)];
        let error = build("ScatterAssign", 3).run(&inputs, &mut [&mut table], None).unwrap_err();
        assert_eq!(error.input(), Some(1));
        assert_eq!(table.as_array(), Some(&f32s([2], [1, 2])));
    }

    #[test]
    fn declarations_are_enforced() {
        let forbidden = OpError::InPlaceForbidden { input: 1, output: 0 };
        assert_eq!(build("Div", 2).check_in_place(&["a", "b"], &["a"]), Ok(()));
        assert_eq!(build("Div", 2).check_in_place(&["a", "b"], &["b"]), Err(forbidden));
        let required = OpError::InPlaceRequired { input: 0, output: 0 };
        assert_eq!(build("Iter", 1).check_in_place(&["a"], &["b"]), Err(required));
        case("Add").input(zeros([1])).fails("number of inputs must be 2, but is 1");
        case("Relu").arg("unheard_of", [1]).input(zeros([1])).gives([zeros([1])]);
    }

    #[test]
    fn the_cost_counts_work_and_bytes() {
        let ty = zeros([10]).ty().clone();
        let cost = build("Add", 2).cost(&[Operand::Type(&ty); 2]).unwrap();
        assert_eq!(cost, Cost { flops: 10, bytes: 120 });
    }
}
