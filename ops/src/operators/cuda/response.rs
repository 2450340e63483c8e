//! Local response normalisation on a GPU.

use super::{Lrn, Response, ResponseGradient};
use crate::kernels::cuda::{NORMALIZE, Region};
use crate::kernels::normalize::Channels;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["LRN"], Kernel::of(forward));
    registry.add_kernel(&["LRNGradient"], Kernel::of(gradient));
}

fn respond(op: &Response, job: &mut Job, y: Option<Region>, bases: Option<Region>) -> Result<()> {
    let Lrn { size, alpha, beta, bias } = &op.lrn;
    let (shape, x, len) =
        (Channels::from(op.images(&job.inputs)?).record(), job.input(0)?, job.len(0));
    Ok(job.for_each(
        &NORMALIZE,
        "response",
        len,
        &[&y, &bases, &x, &shape, size, alpha, beta, bias],
    )?)
}

fn forward(op: &Response, job: &mut Job) -> Result<()> {
    respond(op, job, job.optional(0), job.optional(1))
}

fn gradient(ResponseGradient(op): &ResponseGradient, job: &mut Job) -> Result<()> {
    let Lrn { size, alpha, beta, .. } = &op.lrn;
    let (shape, dx, len) =
        (Channels::from(op.images(&job.inputs)?).record(), job.output(0), job.len(0));
    let ([x, y, dy], bases) = (job.read([0, 1, 2])?, job.scratch(len)?);
    respond(op, job, None, Some(bases))?;
    Ok(job.for_each(
        &NORMALIZE,
        "response_gradient",
        len,
        &[&dx, &x, &y, &dy, &bases, &shape, size, alpha, beta],
    )?)
}
