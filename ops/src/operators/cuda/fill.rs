//! `ConstantFill` on a GPU.

use super::{Extent, Fill, Source};
use crate::array::DType;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let kernel = Kernel::of(constant).unchecked(Positions::All).only_if(|fill: &Fill| {
        fill.source.dtype() == DType::F32
            && !matches!(fill.extent, Extent::Input { from_values: true, .. })
    });
    registry.add_kernel(&["ConstantFill"], kernel);
}

fn constant(op: &Fill, job: &mut Job) -> Result<()> {
    let Source::Constant(value) = &op.source else { unreachable!("it is a ConstantFill") };
    let (given, y, len) = (job.input_if(job.inputs.len() > 1, 1)?, job.output(0), job.len(0));
    let value = if given.is_some() { 1.0 } else { value.as_slice()?[0] };
    Ok(job.fill(y, len, value, given)?)
}
