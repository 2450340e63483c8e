//! Sums and means on a GPU.

use super::{Reduce, Reduction, Total, TotalGradient};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["ReduceSum", "ReduceMean"], Kernel::of(reduce));
    registry.add_kernel(&["SumElements", "SumSqrElements", "AveragedLoss"], Kernel::of(total));
    registry.add_kernel(&["SumElementsGradient", "AveragedLossGradient"], Kernel::of(spread));
}

fn reduce(op: &Reduce, job: &mut Job) -> Result<()> {
    let (shape, x, y) = (job.inputs.shape(0)?, job.input(0)?, job.output(0));
    let divisor = if op.reduction == Reduction::Mean { shape.elements() / job.len(0) } else { 1 };
    Ok(job.sum((y, &op.shapes(shape)?.0), (x, shape), divisor)?)
}

fn total(op: &Total, job: &mut Job) -> Result<()> {
    let (len, x, y) = (job.inputs.shape(0)?.elements(), job.input(0)?, job.output(0));
    let mut terms = x;
    if op.squares {
        terms = job.scratch(len)?;
        job.zip_flat("zip_mul", len, [terms, x, x])?;
    }
    Ok(job.sum((y, &[]), (terms, &[len]), if op.mean { len } else { 1 })?)
}

fn spread(op: &TotalGradient, job: &mut Job) -> Result<()> {
    let (dy, dx, len) = (job.input(1)?, job.output(0), job.len(0));
    Ok(job.fill(dx, len, if op.mean { 1.0 / len as f32 } else { 1.0 }, Some(dy))?)
}
