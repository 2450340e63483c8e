//! Softmax and its loss on a GPU.

use super::{Loss, LossGradient, Softmax, SoftmaxGradient};
use crate::kernels::cuda::{LOSS, Region};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

/// Labels that are probabilities are left to the CPU, which can check them without a wait.
pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["Softmax"], Kernel::of(softmax));
    registry.add_kernel(&["SoftmaxGradient"], Kernel::of(softmax_gradient));
    let loss = Kernel::of(loss).only_if(|op: &Loss| !op.soft_labels);
    registry.add_kernel(&["SoftmaxWithLoss"], loss);
    let gradient = Kernel::of(loss_gradient).only_if(|op: &LossGradient| !op.0.soft_labels);
    registry.add_kernel(&["SoftmaxWithLossGradient"], gradient);
}

/// Normalises the first input into the first output, and may write the rows' losses.
fn normalize(
    op: &Softmax,
    job: &mut Job,
    [losses, labels, weights]: [Option<Region>; 3],
) -> Result<()> {
    let ((rows, width), x, p) = (op.matrix(&job.inputs)?, job.input(0)?, job.output(0));
    Ok(job.for_each_row(
        &LOSS,
        "softmax",
        (rows, width),
        &[&p, &x, &width, &losses, &labels, &weights],
    )?)
}

fn softmax(op: &Softmax, job: &mut Job) -> Result<()> {
    normalize(op, job, [None; 3])
}

fn softmax_gradient(SoftmaxGradient(op): &SoftmaxGradient, job: &mut Job) -> Result<()> {
    let ((rows, width), [y, dy], dx) = (op.matrix(&job.inputs)?, job.read([0, 1])?, job.output(0));
    Ok(job.for_each_row(&LOSS, "softmax_gradient", (rows, width), &[&dx, &y, &dy, &width])?)
}

/// Sets `out` to the sum of `terms`, times what turns a weighted sum of rows into the loss.
fn scale(
    op: &Loss,
    job: &mut Job,
    out: Region,
    (terms, count): (Region, usize),
    weights: Option<Region>,
) -> Result<()> {
    let rows = op.softmax.matrix(&job.inputs)?.0;
    Ok(job.for_each_row(
        &LOSS,
        "scale_loss",
        (1, rows),
        &[&out, &terms, &count, &weights, &rows, &op.scale, &op.by_batch_size],
    )?)
}

fn loss(op: &Loss, job: &mut Job) -> Result<()> {
    let (rows, loss) = (op.softmax.matrix(&job.inputs)?.0, job.output(1));
    let (labels, weights) = (job.input(1)?, job.input_if(job.inputs.len() > 2, 2)?);
    let losses = job.scratch(rows)?;
    normalize(&op.softmax, job, [Some(losses), Some(labels), weights])?;
    scale(op, job, loss, (losses, rows), weights)
}

fn loss_gradient(LossGradient(op): &LossGradient, job: &mut Job) -> Result<()> {
    let ((rows, width), count) = (op.softmax.matrix(&job.inputs)?, job.inputs.len());
    let ([labels, p, dloss], weights) =
        (job.read([1, count - 2, count - 1])?, job.input_if(count > 4, 2)?);
    let (factor, dx) = (job.scratch(1)?, job.output(0));
    scale(op, job, factor, (dloss, 1), weights)?;
    Ok(job.for_each(
        &LOSS,
        "softmax_loss_gradient",
        rows * width,
        &[&dx, &p, &width, &labels, &weights, &factor],
    )?)
}
