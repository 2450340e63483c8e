//! Sums of several arrays on a GPU.

use crate::kernels::cuda::ELEMENTWISE;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["Sum"], Kernel::plain(sum));
    registry.add_kernel(&["WeightedSum"], Kernel::plain(weighted_sum));
}

fn sum(job: &mut Job) -> Result<()> {
    if job.inputs.len() == 1 {
        return job.transfer(0, 0);
    }
    let (mut so_far, y, len) = (job.input(0)?, job.output(0), job.len(0));
    for input in 1..job.inputs.len() {
        let x = job.input(input)?;
        job.zip_flat("zip_add", len, [y, so_far, x])?;
        so_far = y;
    }
    Ok(())
}

fn weighted_sum(job: &mut Job) -> Result<()> {
    let (y, len, count) = (job.output(0), job.len(0), job.inputs.len());
    let (mut so_far, mut factor) = (job.input(0)?, Some(job.input(1)?));
    for input in (2..count.max(3)).step_by(2) {
        let (x, weight) = (job.input_if(count > 2, input)?, job.input_if(count > 2, input + 1)?);
        job.for_each(&ELEMENTWISE, "weighted_sum", len, &[&y, &so_far, &factor, &x, &weight])?;
        (so_far, factor) = (y, None);
    }
    Ok(())
}
