//! `PRelu` on a GPU.

use super::PRelu;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["PRelu"], Kernel::of(prelu));
}

fn prelu(op: &PRelu, job: &mut Job) -> Result<()> {
    let (shape, slopes_shape) = op.shapes(&job.inputs, 0)?;
    let ([x, slopes], y) = (job.read([0, 1])?, job.output(0));
    Ok(job.zip("zip_prelu", (y, &shape), (x, &shape), (slopes, &slopes_shape))?)
}
