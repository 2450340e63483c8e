//! Reading and updating chosen rows on a GPU.

use super::{Gather, GatherGradient, rows};
use crate::kernels::cuda::{INDEXED, Region};
use crate::kernels::indices::Selection;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let gather = Kernel::of(gather).any_type().unchecked(Positions::FIRST);
    registry.add_kernel(&["Gather", "BatchGather"], gather);
    registry.add_kernel(&["BatchGatherGradient"], Kernel::of(gather_gradient));
    registry.add_kernel(&["SparseToDense"], Kernel::plain(sparse_to_dense));
    registry.add_kernel(&["ScatterWeightedSum"], Kernel::plain(scatter_weighted_sum));
}

fn gather(op: &Gather, job: &mut Job) -> Result<()> {
    let (Selection { indices, rows, chosen }, width) = op.selection(&job.inputs)?;
    let step = if indices.len() > chosen { chosen } else { 0 };
    let (data, (indices, wide), y) = (job.input(0)?, job.indices(1)?, job.output(0));
    let (kernel, len) = (format!("gather_{}", job.ty(0).dtype.size()), job.len(0));
    Ok(job.for_each(
        &INDEXED,
        &kernel,
        len,
        &[&y, &data, &indices, &wide, &rows, &chosen, &step, &width],
    )?)
}

/// Makes the output the sum of the rows of the input `values`, each put where `selection` says.
fn scatter_into_zeros(
    job: &mut Job,
    values: usize,
    (selection, width): (Selection, usize),
) -> Result<()> {
    let (table, len) = (job.output(0), job.len(0));
    job.fill(table, len, 0.0, None)?;
    if selection.indices.len() == 0 {
        return Ok(());
    }
    let scatter = job.group(selection, len / (selection.rows * width), width)?;
    let values = job.input(values)?;
    Ok(job.for_each_mention("scatter_add", scatter, &[&table, &values, &None::<Region>])?)
}

fn gather_gradient(GatherGradient(op): &GatherGradient, job: &mut Job) -> Result<()> {
    scatter_into_zeros(job, 2, op.selection(&job.inputs)?)
}

fn sparse_to_dense(job: &mut Job) -> Result<()> {
    scatter_into_zeros(job, 1, rows(&job.inputs, 0, job.shape(0))?)
}

fn scatter_weighted_sum(job: &mut Job) -> Result<()> {
    let (selection, width) = rows(&job.inputs, 2, job.shape(0))?;
    let (scatter, table, own) = (job.group(selection, 1, width)?, job.output(0), job.input(1)?);
    job.for_each_mention("scatter_scale", scatter, &[&table, &own])?;
    for input in (3..job.inputs.len()).step_by(2) {
        let [values, weight] = job.read([input, input + 1])?;
        job.for_each_mention("scatter_add", scatter, &[&table, &values, &weight])?;
    }
    Ok(())
}
