//! Sums over bags of rows on a GPU.

use super::{Pool, PoolGradient, Pooling};
use crate::kernels::cuda::{INDEXED, Region};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let pools = [
        "LengthsSum",
        "LengthsMean",
        "LengthsWeightedSum",
        "SparseLengthsSum",
        "SparseLengthsMean",
        "SparseLengthsWeightedSum",
    ];
    registry.add_kernel(&pools, Kernel::of(pool));
    let gradients = [
        "LengthsIndicesInGradientSumGradient",
        "LengthsIndicesInGradientMeanGradient",
        "SparseLengthsIndicesInGradientSumGradient",
        "SparseLengthsIndicesInGradientMeanGradient",
        "SparseLengthsIndicesInGradientWeightedSumGradient",
    ];
    registry.add_kernel(&gradients, Kernel::of(gradient));
}

/// Where each bag starts, and where the last one ends.
fn starts(job: &mut Job, lengths: usize) -> Result<Region> {
    let ends = job.inputs.slice::<i32>(lengths)?.iter().scan(0, |end, &length| {
        *end += i64::from(length);
        Some(*end)
    });
    Ok(job.upload(&[0].into_iter().chain(ends).collect::<Vec<i64>>())?)
}

fn pool(op: &Pool, job: &mut Job) -> Result<()> {
    let (last, y, len, width) =
        (job.inputs.len() - 1, job.output(0), job.len(0), job.shape(0).matrix(1).1);
    let (table, starts) = (job.input(0)?, starts(job, last)?);
    let (weights, mean) =
        (job.input_if(op.pooling == Pooling::Weighted, 1)?, op.pooling == Pooling::Mean);
    let (indices, wide) = op.sparse.then(|| job.indices(last - 1)).transpose()?.unzip();
    let wide = wide.unwrap_or(false);
    Ok(job.for_each(
        &INDEXED,
        "sum_bags",
        len,
        &[&y, &table, &width, &starts, &weights, &mean, &indices, &wide],
    )?)
}

fn gradient(&PoolGradient(pooling): &PoolGradient, job: &mut Job) -> Result<()> {
    let position = job.inputs.len() - 3;
    let ((bags, width), out) = (job.inputs.shape(position)?.matrix(1), job.output(0));
    let (dy, starts) = (job.input(position)?, starts(job, position + 1)?);
    let (weights, mean) =
        (job.input_if(pooling == Pooling::Weighted, 0)?, pooling == Pooling::Mean);
    Ok(job.for_each(
        &INDEXED,
        "spread_bags",
        bags * width,
        &[&out, &dy, &width, &starts, &weights, &mean],
    )?)
}
