//! Fully connected layers on a GPU.

use super::{Fc, FcGradient};
use crate::kernels::cuda::{Matrices, Product};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["FC", "FCTransposed"], Kernel::of(forward));
    registry.add_kernel(&["FCGradient", "FCTransposedGradient"], Kernel::of(gradient));
}

fn forward(op: &Fc, job: &mut Job) -> Result<()> {
    let (x, weights) = op.factors(&job.inputs)?;
    x.enqueue_times(&weights, job)?;
    let (bias, y, shape) = (job.input(2)?, job.output(0), [x.rows(), weights.cols()]);
    Ok(job.zip("zip_add", (y, &shape), (y, &shape), (bias, &shape[1..]))?)
}

fn gradient(FcGradient(op): &FcGradient, job: &mut Job) -> Result<()> {
    let (x, weights) = op.factors(&job.inputs)?;
    let (rows, depth, width) = (x.rows(), x.cols(), weights.cols());
    let ([x_values, w, dy], dw, db) = (job.read([0, 1, 2])?, job.output(0), job.output(1));
    job.sum((db, &[width]), (dy, &[rows, width]), 1)?;
    let (dw, dy) = (weights.on_device(dw), Matrices::single(dy, width));
    job.multiply(Product::single(depth, rows, width), dw, x.on_device(x_values).flipped(), dy)?;
    if let Some(dx) = job.optional(2) {
        let product = Product::single(rows, width, depth);
        job.multiply(product, x.on_device(dx), dy, weights.on_device(w).flipped())?;
    }
    Ok(())
}
