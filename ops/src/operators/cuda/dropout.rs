//! Dropout on a GPU.

use super::{Dropout, DropoutGradient};
use crate::kernels::cuda::{ELEMENTWISE, Region};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["Dropout"], Kernel::of(dropout));
    registry.add_kernel(&["DropoutGrad"], Kernel::of(gradient));
}

fn apply(op: &Dropout, job: &mut Job, mask: Region) -> Result<()> {
    let (y, len, scale) = (job.output(0), job.len(0), 1.0 / (1.0 - op.ratio));
    Ok(job.for_each(&ELEMENTWISE, "apply_mask", len, &[&y, &mask, &scale])?)
}

fn dropout(op: &Dropout, job: &mut Job) -> Result<()> {
    if !op.training {
        return Ok(());
    }
    let (mask, len) = (job.output(1), job.len(0));
    let start = job.generator()?.draw(len).start;
    let start = job.upload(&[start])?;
    job.for_each(&ELEMENTWISE, "draw_mask", len, &[&mask, &start, &op.ratio])?;
    apply(op, job, mask)
}

fn gradient(DropoutGradient(op): &DropoutGradient, job: &mut Job) -> Result<()> {
    job.input_if(op.training, 1)?.map_or(Ok(()), |mask| apply(op, job, mask))
}
