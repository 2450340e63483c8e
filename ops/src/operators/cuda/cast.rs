//! Conversion to `float32` on a GPU.

use super::Cast;
use crate::array::DType;
use crate::kernels::cuda::ELEMENTWISE;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let kernel = Kernel::plain(to_float).only_if(|cast: &Cast| cast.0 == DType::F32);
    registry.add_kernel(&["Cast"], kernel.unchecked(Positions::All));
}

fn to_float(job: &mut Job) -> Result<()> {
    let kernel = format!("to_float_{}", job.inputs.dtype(0)?);
    let (x, y, len) = (job.input(0)?, job.output(0), job.len(0));
    Ok(job.for_each(&ELEMENTWISE, &kernel, len, &[&y, &x])?)
}
