//! Losses with one value for each row, on a GPU.

use super::{Logistic, LogisticGradient, labelled_rows, paired_rows};
use crate::kernels::cuda::{ELEMENTWISE, LOSS};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    for (name, kernel) in [
        ("LabelCrossEntropy", Kernel::plain(label_entropy)),
        ("LabelCrossEntropyGradient", Kernel::plain(label_entropy_gradient)),
        ("SigmoidCrossEntropyWithLogits", Kernel::of(logistic)),
        ("SigmoidCrossEntropyWithLogitsGradient", Kernel::of(logistic_gradient)),
        ("SquaredL2Distance", Kernel::plain(distance)),
        ("SquaredL2DistanceGradient", Kernel::plain(distance_gradient)),
    ] {
        registry.add_kernel(&[name], kernel);
    }
}

fn label_entropy(job: &mut Job) -> Result<()> {
    let ((rows, width), [p, labels], y) =
        (labelled_rows(&job.inputs)?, job.read([0, 1])?, job.output(0));
    Ok(job.for_each(&LOSS, "label_entropy", rows, &[&y, &p, &width, &labels])?)
}

fn label_entropy_gradient(job: &mut Job) -> Result<()> {
    let (rows, width) = labelled_rows(&job.inputs)?;
    let ([p, labels, dy], dp) = (job.read([0, 1, 2])?, job.output(0));
    Ok(job.for_each(
        &LOSS,
        "label_entropy_gradient",
        rows * width,
        &[&dp, &p, &width, &labels, &dy],
    )?)
}

/// The struct `Logistic` of loss.cu.
fn affine_coefficients(op: &Logistic) -> [f32; 4] {
    let ((a, b), (a_at_one, b_at_one)) = (op.coefficients(0.0), op.coefficients(1.0));
    [a, a_at_one - a, b, b_at_one - b]
}

fn logistic(op: &Logistic, job: &mut Job) -> Result<()> {
    let (len, rows, y) = (job.inputs.shape(0)?.elements(), job.len(0), job.output(0));
    let ([logits, targets], terms) = (job.read([0, 1])?, job.scratch(len)?);
    job.for_each(
        &LOSS,
        "logistic_terms",
        len,
        &[&terms, &logits, &targets, &affine_coefficients(op)],
    )?;
    Ok(job.sum((y, &[rows, 1]), (terms, &[rows, len / rows]), len / rows)?)
}

fn logistic_gradient(LogisticGradient(op): &LogisticGradient, job: &mut Job) -> Result<()> {
    let ([dy, logits, targets], dx, len) = (job.read([0, 1, 2])?, job.output(0), job.len(0));
    let (loss, width) = (affine_coefficients(op), len / job.inputs.shape(0)?.elements());
    Ok(job.for_each(
        &LOSS,
        "logistic_gradient",
        len,
        &[&dx, &logits, &targets, &loss, &dy, &width],
    )?)
}

fn distance(job: &mut Job) -> Result<()> {
    let (len, rows, y) = (job.inputs.shape(0)?.elements(), job.len(0), job.output(0));
    let ([a, b], terms) = (job.read([0, 1])?, job.scratch(len)?);
    job.zip_flat("zip_half_squared_difference", len, [terms, a, b])?;
    Ok(job.sum((y, &[rows, 1]), (terms, &[rows, len / rows]), 1)?)
}

fn distance_gradient(job: &mut Job) -> Result<()> {
    let (rows, len) = (paired_rows(&job.inputs)?, job.len(0));
    let ([a, b, dy], da, db) = (job.read([0, 1, 2])?, job.output(0), job.output(1));
    let matrix = [rows, len / rows];
    job.zip_flat("zip_sub", len, [da, a, b])?;
    job.zip("zip_mul", (da, &matrix), (da, &matrix), (dy, &[rows, 1]))?;
    Ok(job.for_each(&ELEMENTWISE, "map_negative", len, &[&db, &da])?)
}
