//! Arithmetic on two operands on a GPU.

use super::{Aligned, Arithmetic, Binary, BinaryGradient, SumLike};
use crate::kernels::cuda::ELEMENTWISE;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["Add", "Sub", "Mul", "Div"], Kernel::of(binary));
    let gradients = ["AddGradient", "SubGradient", "MulGradient", "DivGradient"];
    registry.add_kernel(&gradients, Kernel::of(gradient));
    registry.add_kernel(&["SumReduceLike"], Kernel::of(sum_like));
}

fn kernel(operation: Arithmetic) -> &'static str {
    match operation {
        Arithmetic::Add => "zip_add",
        Arithmetic::Sub => "zip_sub",
        Arithmetic::Mul => "zip_mul",
        Arithmetic::Div => "zip_div",
        Arithmetic::Max | Arithmetic::Min => unreachable!("no binary operator has these"),
    }
}

fn binary(op: &Binary, job: &mut Job) -> Result<()> {
    let shapes = op.rule.align(job.inputs.shape(0)?, job.inputs.shape(1)?)?;
    let ([a, b], c) = (job.read([0, 1])?, job.output(0));
    Ok(job.zip(kernel(op.operation), (c, &shapes.output), (a, &shapes.a), (b, &shapes.b))?)
}

fn gradient(BinaryGradient(op): &BinaryGradient, job: &mut Job) -> Result<()> {
    let shapes = op.rule.align(job.inputs.shape(1)?, job.inputs.shape(2)?)?;
    let Aligned { a: a_shape, b: b_shape, output: full } = &shapes;
    let (dc, da, db) = (job.input(0)?, job.output(0), job.output(1));
    // Sums `dC`, or what a kernel makes of it and another input, down to an operand's shape.
    let mut sum = |(out, shape): (_, &[usize]), factor: Option<(&str, usize, &[usize])>| {
        let mut terms = dc;
        if let Some((kernel, input, input_shape)) = factor {
            let other = job.input(input)?;
            terms = job.scratch(full.elements())?;
            job.zip(kernel, (terms, full), (dc, full), (other, input_shape))?;
        }
        Result::<_>::Ok(job.sum((out, shape), (terms, full), 1)?)
    };
    let [for_a, for_b] = match op.operation {
        Arithmetic::Mul => [Some(("zip_mul", 2, &**b_shape)), Some(("zip_mul", 1, &**a_shape))],
        Arithmetic::Div => [Some(("zip_div", 2, &**b_shape)), Some(("zip_mul", 3, &**full))],
        _ => [None, None],
    };
    sum((da, a_shape), for_a)?;
    sum((db, b_shape), for_b)?;
    if op.operation == Arithmetic::Div {
        let b = job.input(2)?;
        job.zip_flat("zip_div", b_shape.elements(), [db, db, b])?;
    }
    if matches!(op.operation, Arithmetic::Sub | Arithmetic::Div) {
        job.for_each(&ELEMENTWISE, "map_negative", b_shape.elements(), &[&db, &db])?;
    }
    Ok(())
}

fn sum_like(SumLike(rule): &SumLike, job: &mut Job) -> Result<()> {
    let shapes = rule.align(job.inputs.shape(0)?, job.inputs.shape(1)?)?;
    let (a, c) = (job.input(0)?, job.output(0));
    Ok(job.sum((c, &shapes.b), (a, &shapes.a), 1)?)
}
