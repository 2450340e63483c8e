//! Updates of weights from their gradients.

#[path = "cuda/optimizers.rs"]
mod cuda;

use super::gather::{check_rows, rows};
use super::{
    Args, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, ensure,
};
use crate::array::DType;
use crate::kernels::split::for_elements_of;
use crate::kernels::update::{Adagrad, Adam, Momentum};

/// The work in updating one weight, against that in an addition.
const WORK: usize = 3;

pub(super) fn declare(registry: &mut Registry) {
    let momentum = |name| {
        let build = |args: &mut Args| {
            Ok(Momentum { momentum: args.get("momentum")?, nesterov: args.get("nesterov")? })
        };
        updating(Declaration::new(name, build), 2, InPlace::Update)
            .argument("momentum", 0.0, "The share of the last step that is kept.")
            .argument("nesterov", false, "Whether to use Nesterov's form.")
    };
    registry.add(
        momentum("MomentumSGD")
            .doc("`moment = rate * gradient + momentum * moment`, which is also the step.")
            .signature("gradient, moment, rate -> step, moment"),
    );
    registry.add(
        momentum("MomentumSGDUpdate")
            .doc("`MomentumSGD`, and subtracts the step from the weights.")
            .signature("gradient, moment, rate, weights -> step, moment, weights")
            .in_place(3, 2, InPlace::Update),
    );
    declare_adagrad(registry);
    declare_adam(registry);
    cuda::declare(registry);
}

fn declare_adagrad(registry: &mut Registry) {
    let rule = |args: &mut Args, decay| {
        Ok(Adagrad {
            epsilon: args.get("epsilon")?,
            decay,
            weight_decay: args.get("weight_decay")?,
        })
    };
    let common = |declaration, how| {
        updating(declaration, 2, how)
            .argument("epsilon", 1e-5, "Added to the root of the moment.")
            .argument("weight_decay", 0.0, "This times the weight is added to the gradient.")
    };
    let dense = Declaration::new("Adagrad", move |args| {
        let decay = args.get("decay")?;
        rule(args, decay).map(Dense)
    });
    registry.add(
        common(dense, InPlace::Update)
            .doc("Adds the squared gradient to the moment, and `rate * gradient / (sqrt(moment) + epsilon)` to the weights.")
            .signature("weights, moment, gradient, rate -> weights, moment, rates?, steps?")
            .argument("decay", 1.0, "A factor for the old moment."),
    );
    registry.add(
        common(
            Declaration::new("SparseAdagrad", move |args| rule(args, 1.0).map(Sparse)),
            InPlace::Required,
        )
        .doc("`Adagrad` on the indexed rows, in order.")
        .signature("weights, moment, indices, gradient, rate -> weights, moment")
        .unsupported("decay", Some(1.0.into())),
    );
}

fn declare_adam(registry: &mut Registry) {
    let rule = |args: &mut Args| {
        Ok(Adam {
            beta1: args.get("beta1")?,
            beta2: args.get("beta2")?,
            epsilon: args.get("epsilon")?,
        })
    };
    let common = |declaration, how| {
        updating(declaration, 3, how)
            .argument("beta1", 0.9, "The share of the old mean that is kept.")
            .argument("beta2", 0.999, "The share of the old mean square that is kept.")
            .argument("epsilon", 1e-5, "Added to the root of the uncorrected mean square.")
    };
    registry.add(
        common(Declaration::new("Adam", move |args| rule(args).map(Dense)), InPlace::Update)
            .doc("Adds `rate` times Adam's direction at step `iteration + 1` to the weights.")
            .signature("weights, mean, square, gradient, rate, iteration -> weights, mean, square, direction?"),
    );
    registry.add(
        common(
            Declaration::new("SparseAdam", move |args| rule(args).map(Sparse)),
            InPlace::Required,
        )
        .doc("`Adam` on the indexed rows, in order.")
        .signature(
            "weights, mean, square, indices, gradient, rate, iteration -> weights, mean, square",
        )
        .unsupported("enableRAdam", Some(false.into())),
    );
}

/// Declares that each of the first `count` outputs continues the input at its position.
fn updating(declaration: Declaration, count: usize, how: InPlace) -> Declaration {
    (0..count).fold(declaration.pure(), |declaration, at| declaration.in_place(at, at, how))
}

/// Gives each of the first `count` outputs the type of its input, and the number of their elements.
fn continue_state(inputs: &Inputs, outputs: &mut OutputTypes, count: usize) -> Result<usize> {
    let len = inputs.shape(0)?.elements();
    for at in 0..count {
        inputs.expect_len(at, DType::F32, len)?;
        outputs.set_like(at, inputs.ty(at)?);
    }
    Ok(len)
}

impl Operator for Momentum {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let len = continue_state(inputs, outputs, 2)?;
        if inputs.len() > 3 {
            inputs.expect_len(3, DType::F32, len)?;
            outputs.set_like(2, inputs.ty(3)?);
        }
        inputs.expect_len(2, DType::F32, 1)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let rate = inputs.scalar(2)?;
        for_elements_of(outputs.slices()?, WORK, |_, state| self.step(rate, state));
        Ok(())
    }
}

/// An optimiser whose inputs are its state, perhaps indices, the gradient, then scalars.
trait Rule: Send + Sync + 'static {
    /// The number of arrays of state, the weights among them.
    const STATE: usize;

    /// Checks the scalars, which are the inputs from `first` on.
    fn check_scalars(inputs: &Inputs, first: usize) -> Result<()>;

    /// A step with those scalars, as a function of the gradient and the outputs.
    fn with_scalars(
        &self,
        inputs: &Inputs,
        first: usize,
    ) -> Result<impl Fn(&[f32], [&mut [f32]; 4]) + Sync>;
}

impl Rule for Adagrad {
    const STATE: usize = 2;

    fn check_scalars(inputs: &Inputs, first: usize) -> Result<()> {
        inputs.expect_len(first, DType::F32, 1)
    }

    fn with_scalars(
        &self,
        inputs: &Inputs,
        first: usize,
    ) -> Result<impl Fn(&[f32], [&mut [f32]; 4]) + Sync> {
        let rate = inputs.scalar(first)?;
        Ok(move |gradient: &[f32], outputs: [&mut [f32]; 4]| self.step(rate, gradient, outputs))
    }
}

impl Rule for Adam {
    const STATE: usize = 3;

    fn check_scalars(inputs: &Inputs, first: usize) -> Result<()> {
        inputs.expect_len(first, DType::F32, 1)?;
        inputs.expect_len(first + 1, DType::I64, 1)?;
        ensure!(
            inputs.known_integer(first + 1)?.is_none_or(|at| at >= 0),
            "the iteration is negative"
        );
        Ok(())
    }

    fn with_scalars(
        &self,
        inputs: &Inputs,
        first: usize,
    ) -> Result<impl Fn(&[f32], [&mut [f32]; 4]) + Sync> {
        let factors = (inputs.scalar(first)?, self.correction(inputs.scalar(first + 1)?));
        Ok(move |gradient: &[f32], outputs: [&mut [f32]; 4]| self.step(factors, gradient, outputs))
    }
}

struct Dense<R>(R);

impl<R: Rule> Operator for Dense<R> {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        inputs.expect_len(R::STATE, DType::F32, continue_state(inputs, outputs, R::STATE)?)?;
        for output in R::STATE..outputs.len() {
            outputs.set_like(output, inputs.ty(R::STATE)?);
        }
        R::check_scalars(inputs, R::STATE + 1)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (gradient, step) =
            (inputs.slice(R::STATE)?, self.0.with_scalars(inputs, R::STATE + 1)?);
        for_elements_of(outputs.slices()?, WORK, |start, outputs| {
            step(&gradient[start..], outputs)
        });
        Ok(())
    }
}

struct Sparse<R>(R);

impl<R: Rule> Operator for Sparse<R> {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        continue_state(inputs, outputs, R::STATE)?;
        inputs.expect_len(
            R::STATE + 1,
            DType::F32,
            check_rows(inputs, R::STATE, inputs.shape(0)?)?,
        )?;
        R::check_scalars(inputs, R::STATE + 2)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (selection, width) = rows(inputs, R::STATE, inputs.shape(0)?)?;
        let (gradient, step) =
            (inputs.slice(R::STATE + 1)?, self.0.with_scalars(inputs, R::STATE + 2)?);
        selection.for_each_row((gradient, width), outputs.slices()?, step);
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        Ok((WORK * inputs.shape(R::STATE + 1)?.elements()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn dense_steps() {
        fn ones<const N: usize>(values: [f32; N]) -> [crate::array::Array; N] {
            values.map(|value| f32s([1], [value]))
        }
        let momentum =
            || case("MomentumSGDUpdate").arg("momentum", 0.5).inputs(ones([2.0, 4.0, 0.5, 10.0]));
        momentum().gives(ones([3.0, 3.0, 7.0]));
        momentum().arg("nesterov", 1).gives(ones([2.5, 3.0, 7.5]));
        let adagrad =
            case("Adagrad").arg("epsilon", 0.0).arg("decay", 0.5).arg("weight_decay", 0.1);
        adagrad.inputs(ones([10.0, 32.0, 2.0, -1.0])).gives(ones([9.4, 25.0, -0.2, -0.6]));
        let adam = || case("Adam").arg("epsilon", 0.0).inputs(ones([10.0, 0.0, 0.0, 2.0, -0.5]));
        adam().input(array([1], [0i64])).gives(ones([9.5, 0.2, 0.004, 1.0]));
        adam().input(array([1], [-1i64])).fails("negative");
    }

    #[test]
    fn sparse_steps_take_repeats_in_order() {
        let adagrad = |indices: [i32; 2]| {
            case("SparseAdagrad").arg("epsilon", 0.0).inputs([
                zeros([2]),
                zeros([2]),
                array([2], indices),
                f32s([2], [3, 4]),
                f32s([], [1]),
            ])
        };
        adagrad([1, 1]).gives([f32s([2], [0.0, 1.8]), f32s([2], [0, 25])]);
        adagrad([1, 2]).fails("index 2");
        adagrad([1, 1]).arg("decay", 0.5).fails("not supported");
    }
}
