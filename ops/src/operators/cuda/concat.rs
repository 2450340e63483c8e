//! Joining and cutting on a GPU.

use super::{Concat, Split, resolve_axis, write_sizes};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let concat = Kernel::of(concat).any_type().unchecked(Positions::All);
    registry.add_kernel(&["Concat"], concat.host_outputs(Positions::Only(&[1])));
    registry.add_kernel(&["Split"], Kernel::of(split).any_type().unchecked(Positions::FIRST));
}

fn concat(op: &Concat, job: &mut Job) -> Result<()> {
    let (inputs, size) = (job.inputs, job.ty(0).dtype.size());
    let axis = op.axis(&inputs)?;
    let ((rows, stride), mut whole) = (job.shape(0).matrix(axis), job.output(0));
    let shapes = (0..inputs.len()).map(|input| inputs.shape(input)).collect::<Result<Vec<_>>>()?;
    for (input, shape) in shapes.iter().enumerate() {
        let (part, width) = (job.input(input)?, shape.matrix(axis).1);
        job.copy_strided(whole, part, size, [(width, [1, 1]), (rows, [width, stride])])?;
        whole = whole.skip_bytes(width * size);
    }
    let sizes = shapes.iter().map(|shape| if op.0.stacked { 1 } else { shape[axis] });
    write_sizes(job.host_output(1), sizes)
}

fn split(op: &Split, job: &mut Job) -> Result<()> {
    let (ty, mut whole) = (job.inputs.ty(0)?, job.input(0)?);
    let (rows, stride) = ty.shape.matrix(resolve_axis(op.seam.axis, ty.shape.len())?);
    for output in 0..job.outputs() {
        let (part, width, size) = (job.output(output), job.len(output) / rows, ty.dtype.size());
        job.copy_strided(part, whole, size, [(width, [1, 1]), (rows, [stride, width])])?;
        whole = whole.skip_bytes(width * size);
    }
    Ok(())
}
