//! `Accuracy` on a GPU.

use super::Accuracy;
use crate::kernels::cuda::LOSS;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["Accuracy"], Kernel::of(accuracy));
}

fn accuracy(op: &Accuracy, job: &mut Job) -> Result<()> {
    let ((rows, classes), y) = (job.inputs.shape(0)?.matrix(1), job.output(0));
    if rows == 0 {
        return Ok(job.fill(y, 1, f32::NAN, None)?);
    }
    let ([x, labels], hits) = (job.read([0, 1])?, job.scratch(rows)?);
    job.for_each_row(&LOSS, "top_hits", (rows, classes), &[&hits, &x, &classes, &labels, &op.top])?;
    Ok(job.sum((y, &[]), (hits, &[rows]), rows)?)
}
