//! Combinations of any number of arrays of one shape.

#[path = "cuda/combine.rs"]
mod cuda;

use super::{
    Args, Declaration, InPlace, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result,
    Role,
};
use crate::array::DType;
use crate::kernels::copy::copy;
use crate::kernels::map::{map, zip};
use crate::kernels::number::{NUMBERS, Number, with_number};
use crate::kernels::reduce::{Reduction, dot};

pub(super) fn declare(registry: &mut Registry) {
    for (name, reduction, doc) in [
        ("Sum", Reduction::Sum, "Adds arrays of one shape."),
        ("Mean", Reduction::Mean, "Averages arrays of one shape."),
        ("Max", Reduction::Max, "The elementwise maximum of arrays of one shape."),
        ("Min", Reduction::Min, "The elementwise minimum of arrays of one shape."),
    ] {
        let declaration = Declaration::new(name, move |_| Ok(Combine(reduction)));
        registry
            .add(declaration.doc(doc).signature("X+ -> Y").in_place(0, 0, InPlace::Direct).pure());
    }
    for name in ["MaxGradient", "MinGradient"] {
        let build =
            |args: &mut Args| expect_outputs(args, args.inputs() - 2).map(|()| ExtremeGradient);
        registry.add(Declaration::new(name, build).signature("Y, dY, X+ -> dX+").pure());
    }
    registry.add(
        Declaration::new("WeightedSum", |args| expect_pairs(args, 0).map(|()| WeightedSum))
            .doc("`X0 * w0 + X1 * w1 + …`, where each weight is an array of one element.")
            .signature("X0, w0, more pairs* -> Y")
            .in_place(0, 0, InPlace::Direct)
            .pure(),
    );
    registry.add(
        Declaration::new("WeightedSumGradient", |args| {
            expect_pairs(args, 1)?;
            let factor = if args.get("grad_on_w")? { 2 } else { 1 };
            expect_outputs(args, args.inputs() / 2 * factor).map(|()| WeightedSumGradient)
        })
        .signature("dY, X0, w0, more pairs* -> dX+, dw*")
        .argument("grad_on_w", false, "Whether to give the weights' gradients too.")
        .pure(),
    );
    cuda::declare(registry);
}

/// Checks that the inputs come in pairs, but for `single` of them.
pub(super) fn expect_pairs(args: &Args, single: usize) -> Result<()> {
    if (args.inputs() - single).is_multiple_of(2) {
        return Ok(());
    }
    Err(OpError::Arity(format!(
        "each array needs a weight, but there are {} inputs",
        args.inputs()
    )))
}

fn expect_outputs(args: &Args, count: usize) -> Result<()> {
    if args.outputs() == count {
        return Ok(());
    }
    Err(OpError::Arity(format!("the number of outputs must be {count}, but is {}", args.outputs())))
}

/// `Sum`, `Mean`, `Max` and `Min`.
struct Combine(Reduction);

impl Operator for Combine {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let first = inputs.one_of(0, NUMBERS)?;
        (1..inputs.len()).try_for_each(|input| inputs.expect(input, first.dtype, &first.shape))?;
        outputs.set_like(0, first);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (y, mut first) = (outputs.array(0)?, inputs.known(0));
        for input in 1..inputs.len() {
            self.0.arithmetic().apply(y, (first.take(), inputs.array(input)?), None)?;
        }
        if let Some(only) = first {
            copy(y.as_bytes_mut(), only.as_bytes());
        } else if self.0 == Reduction::Mean {
            with_number!(y.dtype(), T => {
                let count = T::from_f64(inputs.len() as f64);
                map(y.as_mut_slice()?, None, move |sum: T| sum.div(count));
            });
        }
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        Ok((inputs.len() * inputs.shape(0)?.elements()) as u64)
    }

    fn role(&self) -> Role {
        if self.0 == Reduction::Sum { Role::Sum } else { Role::Elementwise }
    }
}

/// Gives the whole gradient to every input that ties for the extreme.
struct ExtremeGradient;

impl Operator for ExtremeGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let shape = inputs.shape_of(0, DType::F32)?;
        (1..inputs.len()).try_for_each(|input| inputs.expect(input, DType::F32, shape))?;
        (0..outputs.len()).for_each(|output| outputs.set(output, DType::F32, shape));
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        for output in 0..outputs.len() {
            let dx = outputs.slice::<f32>(output)?;
            zip(dx, Some(inputs.slice(output + 2)?), inputs.slice(0)?, |x, y| f32::from(x == y));
            zip(dx, None, inputs.slice(1)?, f32::mul);
        }
        Ok(())
    }
}

/// Checks pairs of an array of `len` floats and a weight, from the input `first` on.
fn check_pairs(inputs: &Inputs, first: usize, len: usize) -> Result<()> {
    (first..inputs.len()).step_by(2).try_for_each(|input| {
        inputs.expect_len(input, DType::F32, len)?;
        inputs.expect_len(input + 1, DType::F32, 1)
    })
}

struct WeightedSum;

impl Operator for WeightedSum {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        check_pairs(inputs, 0, inputs.shape(0)?.elements())?;
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let y = outputs.slice::<f32>(0)?;
        let (mut first, mut first_weight) = (inputs.separate(0)?, inputs.scalar::<f32>(1)?);
        if inputs.len() == 2 {
            map(y, first, move |x| x * first_weight);
        }
        for input in (2..inputs.len()).step_by(2) {
            let weight = inputs.scalar::<f32>(input + 1)?;
            zip(y, first.take(), inputs.slice(input)?, move |sum, x| {
                sum * first_weight + x * weight
            });
            first_weight = 1.0;
        }
        Ok(())
    }
}

struct WeightedSumGradient;

impl Operator for WeightedSumGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (shape, pairs) = (inputs.shape_of(0, DType::F32)?, inputs.len() / 2);
        check_pairs(inputs, 1, shape.elements())?;
        for pair in 0..pairs {
            outputs.set(pair, DType::F32, shape);
            outputs.set(pairs + pair, DType::F32, [1]);
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (dy, pairs) = (inputs.slice::<f32>(0)?, inputs.len() / 2);
        for pair in 0..pairs {
            let weight = inputs.scalar::<f32>(2 * pair + 2)?;
            map(outputs.slice(pair)?, Some(dy), move |dy| dy * weight);
            if outputs.len() > pairs {
                outputs.slice(pairs + pair)?[0] = dot(dy, inputs.slice(2 * pair + 1)?);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn combinations() {
        let three = || [f32s([2], [1, 8]), f32s([2], [5, 2]), f32s([2], [3, 2])];
        for (name, expected) in
            [("Sum", [9, 12]), ("Mean", [3, 4]), ("Max", [5, 8]), ("Min", [1, 2])]
        {
            case(name).inputs(three()).gives([f32s([2], expected)]);
            case(name).input(f32s([2], [1, 8])).gives([f32s([2], [1, 8])]);
        }
        case("Sum").inputs([zeros([2]), zeros([1])]).fails("must have the shape [2]");
        case("MinGradient").inputs([f32s([2], [1, 2]), f32s([2], [7, 9])]).inputs(three()).gives([
            f32s([2], [7, 0]),
            f32s([2], [0, 9]),
            f32s([2], [0, 9]),
        ]);
    }

    #[test]
    fn weighted_sums() {
        let pairs = || [f32s([2], [1, 2]), f32s([1], [3]), f32s([2], [4, 5]), f32s([], [-1])];
        case("WeightedSum").inputs(pairs()).gives([f32s([2], [-1, 1])]);
        case("WeightedSum").inputs(pairs()).inputs(pairs()).gives([f32s([2], [-2, 2])]);
        case("WeightedSum").inputs(pairs()).input(zeros([2])).fails("needs a weight");
        case("WeightedSumGradient")
            .arg("grad_on_w", 1)
            .input(f32s([2], [1, 10]))
            .inputs(pairs())
            .gives([f32s([2], [3, 30]), f32s([2], [-1, -10]), f32s([1], [21]), f32s([1], [54])]);
    }
}
