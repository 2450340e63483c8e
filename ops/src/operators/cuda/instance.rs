//! Instance normalisation on a GPU.

use super::{Channels, ImageShape, Images, InstanceNorm};
use crate::kernels::cuda::{NORMALIZE, Region};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["InstanceNorm"], Kernel::of(normalize));
}

fn normalize(InstanceNorm { order, epsilon }: &InstanceNorm, job: &mut Job) -> Result<()> {
    let images = ImageShape::of(&job.inputs, 0, *order, 0)?.images();
    let (shape, sets) =
        (Channels::from(Images { batch: 1, ..images }).record(), images.batch * images.channels);
    let ([x, scale, bias], y, len) = (job.read([0, 1, 2])?, job.output(0), job.len(0));
    let mut statistic = |output| job.optional(output).map_or_else(|| job.scratch(sets), Ok);
    let (mean, variance) = (statistic(1)?, statistic(2)?);
    job.for_each_row(
        &NORMALIZE,
        "moments",
        (sets, images.pixels),
        &[&mean, &variance, &x, &shape],
    )?;
    job.for_each(
        &NORMALIZE,
        "normalize",
        len,
        &[&y, &x, &scale, &bias, &mean, &variance, &shape, epsilon],
    )?;
    if job.outputs() > 2 {
        let (absent, unused) = (None::<Region>, 0f32);
        job.for_each(
            &NORMALIZE,
            "conclude_statistics",
            sets,
            &[&absent, &absent, &mean, &variance, &unused, &unused, epsilon],
        )?;
    }
    Ok(())
}
