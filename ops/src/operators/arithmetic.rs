//! Arithmetic on two operands that broadcast.

#[path = "cuda/arithmetic.rs"]
mod cuda;

use super::broadcasting::{Aligned, Broadcasting};
use super::{
    Args, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, Role,
    ensure,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::broadcast::{self, Arithmetic};
use crate::kernels::map::{map, map_costly};
use crate::kernels::number::{NUMBERS, Number, with_number};
use crate::kernels::reduce::Reduction;
use crate::kernels::walk::Walk;

pub(super) fn declare(registry: &mut Registry) {
    let operations = [
        ("Add", "AddGradient", Arithmetic::Add, "`A + B`."),
        ("Sub", "SubGradient", Arithmetic::Sub, "`A - B`."),
        ("Mul", "MulGradient", Arithmetic::Mul, "`A * B`."),
        ("Div", "DivGradient", Arithmetic::Div, "`A / B`. Integers round toward zero."),
    ];
    for (name, gradient_name, operation, doc) in operations {
        let build = move |args: &mut Args| Ok(Binary { operation, rule: Broadcasting::new(args)? });
        let forward = Broadcasting::declare(Declaration::new(name, build))
            .doc(doc)
            .signature("A, B -> C")
            .in_place(0, 0, InPlace::Direct)
            .pure();
        let gradient = Declaration::new(gradient_name, move |args| build(args).map(BinaryGradient));
        let gradient = Broadcasting::declare(gradient).in_place(0, 0, InPlace::Allowed).pure();
        if operation == Arithmetic::Div {
            registry.add(forward);
            registry.add(gradient.signature("dC, A, B, C -> dA, dB"));
        } else {
            registry.add(forward.in_place(1, 0, InPlace::Allowed));
            registry.add(gradient.signature("dC, A, B -> dA, dB").in_place(0, 1, InPlace::Allowed));
        }
    }
    registry.add(
        Broadcasting::declare(Declaration::new("Pow", Pow::new))
            .doc("`A` to the power `B`, or to the power `exponent`.")
            .signature("A, B? -> C")
            .bare_argument("exponent", "The power, if there is no `B`.")
            .in_place(0, 0, InPlace::Direct)
            .in_place(1, 0, InPlace::Allowed)
            .pure(),
    );
    let sum_like =
        Declaration::new("SumReduceLike", |args| Broadcasting::legacy(args).map(SumLike));
    registry.add(
        Broadcasting::declare_axis(sum_like)
            .doc("Sums `A` down to the shape of `B`: the reverse of broadcasting `B` at `axis`.")
            .signature("A, B -> C")
            .pure(),
    );
    cuda::declare(registry);
}

/// `Add`, `Sub`, `Mul` and `Div`.
struct Binary {
    operation: Arithmetic,
    rule: Broadcasting,
}

impl Binary {
    /// Integer division by zero has no answer.
    #[inline]
    fn check_divisor(&self, inputs: &Inputs, input: usize) -> Result<()> {
        if self.operation == Arithmetic::Div
            && let Some(divisor) = inputs.known(input)
        {
            let has_zero = divisor.as_slice::<i32>().is_ok_and(|values| values.contains(&0))
                || divisor.as_slice::<i64>().is_ok_and(|values| values.contains(&0));
            ensure!(!has_zero, "integer division by zero");
        }
        Ok(())
    }
}

impl Operator for Binary {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let a = inputs.one_of(0, NUMBERS)?;
        match inputs.shape_of(1, a.dtype)? {
            b if *b == a.shape => outputs.set_like(0, a),
            b => outputs.set(0, a.dtype, self.rule.align(&a.shape, b)?.output),
        }
        self.check_divisor(inputs, 1)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (y, b) = (outputs.array(0)?, inputs.array(1)?);
        let (operands, a) = ((inputs.known(0), b), inputs.shape(0)?);
        if a == b.shape() {
            return Ok(self.operation.apply(y, operands, None)?);
        }
        Ok(self.operation.apply(y, operands, Some(&self.rule.align(a, b.shape())?.walk()))?)
    }

    fn role(&self) -> Role {
        let along = |axis: Option<usize>| axis.map_or(-1, |axis| axis as i64);
        match (self.operation, self.rule) {
            (Arithmetic::Add, Broadcasting::Numpy) => Role::Sum,
            (_, Broadcasting::Numpy) => Role::Elementwise,
            (Arithmetic::Add, Broadcasting::Legacy(axis)) => Role::AddAlong(along(axis)),
            (Arithmetic::Mul, Broadcasting::Legacy(axis)) => Role::MultiplyAlong(along(axis)),
            _ => Role::Opaque,
        }
    }
}

struct BinaryGradient(Binary);

impl Operator for BinaryGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let dtype = inputs.one_of(0, NUMBERS)?.dtype;
        let (a, b) = (inputs.shape_of(1, dtype)?, inputs.shape_of(2, dtype)?);
        let elements = self.0.rule.align(a, b)?.output.elements();
        inputs.expect_len(0, dtype, elements)?;
        if inputs.len() > 3 {
            inputs.expect_len(3, dtype, elements)?;
        }
        outputs.set(0, dtype, a);
        outputs.set(1, dtype, b);
        self.0.check_divisor(inputs, 2)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (dc, a, b) = (inputs.array(0)?, inputs.array(1)?, inputs.array(2)?);
        let shapes = self.0.rule.align(a.shape(), b.shape())?;
        let Aligned { a: a_shape, b: b_shape, output } = &shapes;
        let sum = |target: &mut Array, full: &Array, shape: &Shape| {
            Reduction::Sum.apply(target, full, output, shape)
        };
        // Writes `dC ∘ other` to `target`, by way of a full-sized array if it has to be summed.
        let sum_of = |target: &mut Array, shape: &Shape, other: &Array, other_shape: &Shape| {
            let walk = Walk::broadcast(output, [output, other_shape]);
            if target.len() == dc.len() {
                return self.0.operation.apply(target, (Some(dc), other), Some(&walk));
            }
            let mut full = Array::unfilled(dc.dtype(), output)?;
            self.0.operation.apply(&mut full, (Some(dc), other), Some(&walk))?;
            sum(target, &full, shape)
        };
        match self.0.operation {
            Arithmetic::Mul => {
                sum_of(outputs.array(0)?, a_shape, b, b_shape)?;
                sum_of(outputs.array(1)?, b_shape, a, a_shape)?;
            }
            Arithmetic::Div => {
                sum_of(outputs.array(0)?, a_shape, b, b_shape)?;
                let mut full = Array::unfilled(dc.dtype(), output)?;
                Arithmetic::Mul.apply(&mut full, (Some(dc), inputs.array(3)?), None)?;
                sum(outputs.array(1)?, &full, b_shape)?;
                Arithmetic::Div.apply(outputs.array(1)?, (None, b), None)?;
            }
            _ => {
                sum(outputs.array(0)?, dc, a_shape)?;
                sum(outputs.array(1)?, dc, b_shape)?;
            }
        }
        if matches!(self.0.operation, Arithmetic::Sub | Arithmetic::Div) {
            with_number!(dc.dtype(), T => map(outputs.slice::<T>(1)?, None, Number::neg));
        }
        Ok(())
    }
}

enum Pow {
    Constant(f32),
    Operand(Broadcasting),
}

impl Pow {
    /// The work in `powf`, against that in an addition.
    const WORK: usize = 40;

    fn new(args: &mut Args) -> Result<Self> {
        match args.inputs() {
            1 => args.get("exponent").map(Self::Constant),
            _ => Broadcasting::new(args).map(Self::Operand),
        }
    }

    fn raise(y: &mut [f32], x: Option<&[f32]>, exponent: f32) {
        // As `powf` has it for -0 and for -∞.
        let root = |x: f32| if x == f32::NEG_INFINITY { -x } else { x.sqrt().abs() };
        match exponent {
            1.0 => map(y, x, |x| x),
            2.0 => map(y, x, |x| x * x),
            3.0 => map(y, x, |x| x * x * x),
            0.5 => map(y, x, root),
            -0.5 => map(y, x, move |x| root(x).recip()),
            -1.0 => map(y, x, f32::recip),
            _ => map_costly(y, x, Self::WORK, move |x| x.powf(exponent)),
        }
    }
}

impl Operator for Pow {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let a = inputs.shape_of(0, DType::F32)?;
        match self {
            Self::Constant(_) => outputs.set(0, DType::F32, a),
            Self::Operand(rule) => {
                outputs.set(0, DType::F32, rule.align(a, inputs.shape_of(1, DType::F32)?)?.output);
            }
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (y, a) = (outputs.slice(0)?, inputs.separate(0)?);
        match self {
            Self::Constant(exponent) => Self::raise(y, a, *exponent),
            Self::Operand(_) if let &[exponent] = inputs.slice(1)? => Self::raise(y, a, exponent),
            Self::Operand(rule) => {
                let walk = rule.align(inputs.shape(0)?, inputs.shape(1)?)?.walk();
                broadcast::zip_or_update(y, (a, inputs.slice(1)?), &walk, f32::powf);
            }
        }
        Ok(())
    }

    fn role(&self) -> Role {
        match self {
            Self::Constant(_) | Self::Operand(Broadcasting::Numpy) => Role::Elementwise,
            Self::Operand(Broadcasting::Legacy(_)) => Role::Opaque,
        }
    }
}

struct SumLike(Broadcasting);

impl Operator for SumLike {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (a, b) = (inputs.one_of(0, NUMBERS)?, inputs.shape(1)?);
        self.0.align(&a.shape, b)?;
        outputs.set(0, a.dtype, b);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let Aligned { a, b, .. } = self.0.align(inputs.shape(0)?, inputs.shape(1)?)?;
        Ok(Reduction::Sum.apply(outputs.array(0)?, inputs.array(0)?, &a, &b)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn numpy_broadcasting() {
        let (column, row) = (|| f32s([2, 1], [10, 20]), || f32s([3], [1, 2, 4]));
        case("Sub").inputs([column(), row()]).gives([f32s([2, 3], [9, 8, 6, 19, 18, 16])]);
        case("Sub").inputs([row(), column()]).gives([f32s([2, 3], [-9, -8, -6, -19, -18, -16])]);
        case("Div").inputs([row(), f32s([], [2])]).gives([f32s([3], [0.5, 1.0, 2.0])]);
        case("Add").inputs([row(), row()]).gives([f32s([3], [2, 4, 8])]);
        case("Mul").inputs([zeros([0, 1]), row()]).gives([zeros([0, 3])]);
        case("Add").inputs([row(), zeros([2])]).fails("cannot broadcast [3] with [2]");
        case("Add").inputs([row(), array([3], [1, 2, 3])]).fails("input 1 is int32");
    }

    #[test]
    fn many_short_rows() {
        let x = || f32s([200, 3], 0..600);
        let expected = |term: fn(i32) -> i32| [f32s([200, 3], (0..600).map(|at| at - term(at)))];
        case("Sub").inputs([x(), f32s([3], 0..3)]).gives(expected(|at| at % 3));
        case("Sub").inputs([x(), f32s([200, 1], 0..200)]).gives(expected(|at| at / 3));
        let outer = f32s([200, 3], (0..600).map(|at| at / 3 - at % 3));
        case("Sub").inputs([f32s([200, 1], 0..200), f32s([3], 0..3)]).gives([outer]);
    }

    #[test]
    fn legacy_broadcasting() {
        let add = || case("Add").arg("broadcast", 1).input(zeros([1, 2, 1, 2]));
        let b = || f32s([2], [1, 2]);
        add().input(b()).gives([f32s([1, 2, 1, 2], [1, 2, 1, 2])]);
        add().arg("axis", 1).input(b()).gives([f32s([1, 2, 1, 2], [1, 1, 2, 2])]);
        add().arg("axis_str", "C").input(b()).gives([f32s([1, 2, 1, 2], [1, 1, 2, 2])]);
        add().input(f32s([1; 5], [3])).gives([f32s([1, 2, 1, 2], [3; 4])]);
        add().arg("axis", 0).input(b()).fails("at axis 0");
        add().arg("axis", 9).input(b()).fails("at axis 9");
        add().arg("axis_str", "X").input(b()).fails("one letter");
    }

    #[test]
    fn integers_wrap_and_truncate() {
        let a = || array([3], [7, -7, i32::MIN]);
        case("Div").inputs([a(), array([3], [2, 2, -1])]).gives([array([3], [3, -3, i32::MIN])]);
        case("Sub").inputs([a(), array([], [1])]).gives([array([3], [6, -8, i32::MAX])]);
        case("Div").inputs([a(), array([], [0])]).fails("division by zero");
    }

    #[test]
    fn powers() {
        let x = || f32s([3], [4.0, -0.0, f32::NEG_INFINITY]);
        case("Pow").arg("exponent", -0.5).input(x()).gives([f32s([3], [0.5, f32::INFINITY, 0.0])]);
        case("Pow").arg("exponent", 1.5).input(x()).gives([f32s([3], [8.0, 0.0, f32::INFINITY])]);
        case("Pow").inputs([f32s([2], [2, 3]), f32s([2], [3, 2])]).gives([f32s([2], [8, 9])]);
        case("Pow").input(x()).fails("`exponent` is required");
    }

    #[test]
    fn gradients_sum_over_what_was_broadcast() {
        let inputs = || [f32s([2, 2], [1, 2, 3, 4]), f32s([2, 1], [4, 8]), f32s([2], [1, 2])];
        let both = |da: [i32; 2], db: [i32; 2]| [f32s([2, 1], da), f32s([2], db)];
        case("AddGradient").inputs(inputs()).gives(both([3, 7], [4, 6]));
        case("SubGradient").inputs(inputs()).gives(both([3, 7], [-4, -6]));
        case("MulGradient").inputs(inputs()).gives(both([5, 11], [28, 40]));
        case("DivGradient")
            .inputs(inputs())
            .input(f32s([2, 2], [4, 2, 8, 4]))
            .gives(both([2, 5], [-28, -10]));
        case("MulGradient")
            .inputs([zeros([0, 2]), zeros([0, 2]), f32s([2], [1, 2])])
            .gives([zeros([0, 2]), zeros([2])]);
        case("SumReduceLike")
            .arg("axis", 0)
            .inputs([f32s([2, 2], 1..5), zeros([2])])
            .gives([f32s([2], [3, 7])]);
    }
}
