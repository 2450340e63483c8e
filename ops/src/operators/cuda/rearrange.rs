//! Transposing, slicing and reversing on a GPU.

use super::{Slice, Transpose, Window};
use crate::kernels::cuda::INDEXED;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let moving = |kernel: Kernel| kernel.any_type().unchecked(Positions::FIRST);
    registry.add_kernel(&["Transpose"], moving(Kernel::of(transpose)));
    registry.add_kernel(&["Slice"], moving(Kernel::of(slice)));
    registry.add_kernel(&["ReversePackedSegs"], moving(Kernel::plain(reverse)));
}

fn transpose(op: &Transpose, job: &mut Job) -> Result<()> {
    let (ty, x, y) = (job.inputs.ty(0)?, job.input(0)?, job.output(0));
    let order: Vec<_> = op.order(ty.shape.len()).collect();
    Ok(job.transpose(y, x, ty.dtype.size(), &ty.shape, &order)?)
}

fn slice(op: &Slice, job: &mut Job) -> Result<()> {
    let Window { offset, width, stride, .. } =
        op.window(&job.inputs)?.expect("bounds are on the host");
    let (x, y, size) = (job.input(0)?.skip_bytes(offset), job.output(0), job.ty(0).dtype.size());
    let (width, stride) = (width / size, stride / size);
    let axes = [(width, [1, 1]), (job.len(0) / width, [stride, width])];
    Ok(job.copy_strided(y, x, size, axes)?)
}

/// A gather of rows, whose order the host works out.
fn reverse(job: &mut Job) -> Result<()> {
    let (ty, lengths) = (job.ty(0), job.inputs.integers(1)?);
    let (rows, width) = ty.shape.matrix(2);
    let batch = lengths.len() as i64;
    let source = |row: i64| {
        let (step, length) = (row / batch, lengths.get((row % batch) as usize));
        (if step < length { length - 1 - step } else { step }) * batch + row % batch
    };
    let sources = job.upload(&(0..rows as i64).map(source).collect::<Vec<_>>())?;
    let (x, y, kernel) = (job.input(0)?, job.output(0), format!("gather_{}", ty.dtype.size()));
    let rest = [
        &y as _,
        &x as _,
        &sources as _,
        &true as _,
        &rows as _,
        &rows as _,
        &0usize as _,
        &width as _,
    ];
    Ok(job.for_each(&INDEXED, &kernel, rows * width, &rest)?)
}
