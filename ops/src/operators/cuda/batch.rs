//! Batch normalisation on a GPU.

use super::{SpatialBn, SpatialBnGradient};
use crate::kernels::cuda::NORMALIZE;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

/// Statistics over several batches are left to the CPU.
pub(super) fn declare(registry: &mut Registry) {
    let forward = Kernel::of(forward).only_if(|op: &SpatialBn| op.batches.count == 1);
    registry.add_kernel(&["SpatialBN"], forward);
    let gradient = Kernel::of(gradient).only_if(|op: &SpatialBnGradient| op.0.count == 1);
    registry.add_kernel(&["SpatialBNGradient"], gradient);
}

fn forward(op: &SpatialBn, job: &mut Job) -> Result<()> {
    let (channels, y, len) = (op.batches.channels(&job.inputs)?, job.output(0), job.len(0));
    let (shape, [x, scale, bias]) = (channels.record(), job.read([0, 1, 2])?);
    let normalize = |job: &mut Job, [mean, variance]: [_; 2]| {
        job.for_each(
            &NORMALIZE,
            "normalize",
            len,
            &[&y, &x, &scale, &bias, &mean, &variance, &shape, &op.epsilon],
        )
    };
    let Some(momentum) = op.momentum else {
        let statistics = job.read([3, 4])?;
        return Ok(normalize(job, statistics)?);
    };
    let [running_mean, running_variance, mean, variance] =
        [1, 2, 3, 4].map(|output| job.output(output));
    if len == 0 {
        job.fill(mean, channels.count, 0.0, None)?;
        return Ok(job.fill(variance, channels.count, 0.0, None)?);
    }
    job.for_each_row(
        &NORMALIZE,
        "moments",
        (channels.count, channels.each()),
        &[&mean, &variance, &x, &shape],
    )?;
    normalize(job, [mean, variance])?;
    let unbiased = channels.each() as f32 / (channels.each() as f32 - 1.0);
    Ok(job.for_each(
        &NORMALIZE,
        "conclude_statistics",
        channels.count,
        &[&running_mean, &running_variance, &mean, &variance, &momentum, &unbiased, &op.epsilon],
    )?)
}

fn gradient(SpatialBnGradient(batches): &SpatialBnGradient, job: &mut Job) -> Result<()> {
    let (channels, len) = (batches.channels(&job.inputs)?, job.len(0));
    let [x, scale, dy, mean, inverse] = job.read([0, 1, 2, 3, 4])?;
    let ([dx, dscale, dbias], shape) =
        ([0, 1, 2].map(|output| job.output(output)), channels.record());
    job.for_each_row(
        &NORMALIZE,
        "affine_gradients",
        (channels.count, channels.each()),
        &[&dscale, &dbias, &x, &dy, &mean, &inverse, &shape],
    )?;
    Ok(job.for_each(
        &NORMALIZE,
        "normalize_gradient",
        len,
        &[&dx, &x, &dy, &scale, &mean, &inverse, &dscale, &dbias, &shape],
    )?)
}
