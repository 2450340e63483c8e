//! Softmax, alone and with its loss.

#[path = "cuda/softmax.rs"]
mod cuda;

use super::{
    Args, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result, ensure,
    resolve_axis,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::layout::Order;
use crate::kernels::map::{TRANSCENDENTAL, map, map_vectors, zip_here};
use crate::kernels::reduce::{Reduction, sum_pairs};
use crate::kernels::softmax::{softmax, softmax_gradient};
use crate::kernels::split::for_rows;

/// Probabilities are raised to this before their logarithm is taken.
const LEAST_PROBABILITY: f32 = 1e-20;

pub(super) fn declare(registry: &mut Registry) {
    let with_axis = |declaration: Declaration| {
        declaration
            .argument("axis", 1, "The first of the axes that are normalised together.")
            .pure()
    };
    registry.add(
        with_axis(Declaration::new("Softmax", Softmax::new))
            .doc("Exponentiates, and normalises each row of `X` seen as a matrix."),
    );
    registry.add(
        with_axis(Declaration::new("SoftmaxGradient", |args| {
            Softmax::new(args).map(SoftmaxGradient)
        }))
        .signature("Y, dY -> dX"),
    );
    for declaration in [
        Declaration::new("SoftmaxWithLoss", Loss::new)
            .doc("`Softmax`, and the weighted mean of its rows' cross entropies with the labels.")
            .signature("X, labels, weights? -> P, loss"),
        Declaration::new("SoftmaxWithLossGradient", |args| Loss::new(args).map(LossGradient))
            .signature("X, labels, weights?, P, dloss -> dX"),
    ] {
        registry.add(
            with_axis(declaration)
                .argument("scale", 1.0, "A factor for the loss.")
                .argument(
                    "label_prob",
                    false,
                    "Whether the labels are rows of probabilities, not `int32` classes.",
                )
                .argument(
                    "average_by_batch_size",
                    false,
                    "Whether to divide by the number of rows, not by the sum of the weights.",
                )
                .argument("order", "NCHW", "Only `NCHW` is supported."),
        );
    }
    cuda::declare(registry);
}

struct Softmax {
    axis: i64,
}

impl Softmax {
    fn new(args: &mut Args) -> Result<Self> {
        Ok(Self { axis: args.get("axis")? })
    }

    /// The rows and columns of the first input.
    fn matrix(&self, inputs: &Inputs) -> Result<(usize, usize)> {
        let shape = inputs.shape_of(0, DType::F32)?;
        Ok(shape.matrix(resolve_axis(self.axis, shape.len())?))
    }
}

impl Operator for Softmax {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, inputs.ty(0)?);
        self.matrix(inputs).map(drop)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        softmax(outputs.slice(0)?, inputs.slice(0)?, self.matrix(inputs)?.1);
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        Ok((2 * TRANSCENDENTAL * inputs.shape(0)?.elements()) as u64)
    }
}

struct SoftmaxGradient(Softmax);

impl Operator for SoftmaxGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        self.0.infer(inputs, outputs)?;
        inputs.expect_len(1, DType::F32, inputs.shape(0)?.elements())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        softmax_gradient(
            outputs.slice(0)?,
            inputs.slice(0)?,
            inputs.slice(1)?,
            self.0.matrix(inputs)?.1,
        );
        Ok(())
    }
}

struct Loss {
    softmax: Softmax,
    scale: f32,
    soft_labels: bool,
    by_batch_size: bool,
}

impl Loss {
    fn new(args: &mut Args) -> Result<Self> {
        let scale = args.get("scale")?;
        if scale < 0.0 {
            return Err(OpError::argument("scale", "must not be negative"));
        }
        if args.get::<Order>("order")? != Order::ChannelsFirst {
            return Err(OpError::argument("order", "must be NCHW"));
        }
        Ok(Self {
            softmax: Softmax::new(args)?,
            scale,
            soft_labels: args.get("label_prob")?,
            by_batch_size: args.get("average_by_batch_size")?,
        })
    }

    fn check(&self, inputs: &Inputs, weighted: bool) -> Result<()> {
        let (rows, classes) = self.softmax.matrix(inputs)?;
        ensure!(classes > 0, "there are no classes in {}", inputs.shape(0)?);
        if weighted {
            inputs.expect_len(2, DType::F32, rows)?;
        }
        if self.soft_labels {
            return inputs.expect_len(1, DType::F32, rows * classes);
        }
        inputs.expect_len(1, DType::I32, rows)?;
        inputs.check_indices(1, classes)
    }

    /// What the weighted sum of the rows' losses is multiplied by.
    fn factor(&self, rows: usize, weights: Option<&[f32]>) -> Result<f32> {
        let total = weights.map_or(Ok(rows as f32), |weights| Reduction::Sum.of(weights))?;
        let divisor = if self.by_batch_size { rows as f32 } else { total };
        Ok(if total == 0.0 { 0.0 } else { self.scale / divisor })
    }
}

/// The gradient is right only for labels that are probabilities.
fn check_probabilities(labels: &[f32], classes: usize) -> Result<()> {
    const TOLERANCE: f32 = 1e-4;
    ensure!(Reduction::Min.of(labels)? >= 0.0, "a label's probability is negative or NaN");
    for row in labels.chunks(classes) {
        let total = Reduction::Sum.of(row)?;
        ensure!((total - 1.0).abs() < TOLERANCE, "a row of labels adds up to {total}, not 1");
    }
    Ok(())
}

/// `-ln(p[label])`, where `p` is the softmax of `x`, even if that has underflowed.
fn surprise(x: &[f32], p: &[f32], label: usize) -> Result<f32> {
    if p[label] >= LEAST_PROBABILITY {
        return Ok(-p[label].ln());
    }
    Ok(Reduction::Max.of(x)? - x[label] - Reduction::Max.of(p)?.ln())
}

impl Operator for Loss {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        self.check(inputs, inputs.len() > 2)?;
        if self.soft_labels
            && let Some(labels) = inputs.separate(1)?
        {
            check_probabilities(labels, self.softmax.matrix(inputs)?.1)?;
        }
        outputs.set_like(0, inputs.ty(0)?);
        outputs.set(1, DType::F32, Shape::scalar());
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (x, (rows, classes)) = (inputs.slice::<f32>(0)?, self.softmax.matrix(inputs)?);
        let [p, loss] = outputs.slices::<f32, 2>()?;
        softmax(p, x, classes);

        let mut losses = Array::unfilled(DType::F32, [rows])?;
        let losses = losses.as_mut_slice::<f32>()?;
        if self.soft_labels {
            let mut logs = Array::unfilled(DType::F32, [p.len()])?;
            let logs = logs.as_mut_slice()?;
            map(logs, Some(p), floored);
            map_vectors(logs, None, &rten_vecmath::Ln {});
            sum_pairs(losses, (logs, inputs.slice(1)?), |log, label| -log * label);
        } else {
            let rows = x.chunks(classes).zip(p.chunks(classes));
            for ((loss, (x, p)), &label) in losses.iter_mut().zip(rows).zip(inputs.slice::<i32>(1)?)
            {
                *loss = surprise(x, p, label as usize)?;
            }
        }
        let weights = inputs.separate(2)?;
        if let Some(weights) = weights {
            zip_here(losses, None, weights, |loss, weight| loss * weight);
        }
        loss[0] = Reduction::Sum.of(losses)? * self.factor(rows, weights)?;
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        self.softmax.flops(inputs, outputs)
    }
}

/// `p`, or [`LEAST_PROBABILITY`] if that is more. NaN stays.
#[inline(always)]
pub(super) fn floored(p: f32) -> f32 {
    if p < LEAST_PROBABILITY { LEAST_PROBABILITY } else { p }
}

struct LossGradient(Loss);

impl Operator for LossGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        self.0.check(inputs, inputs.len() > 4)?;
        inputs.expect_len(inputs.len() - 2, DType::F32, inputs.shape(0)?.elements())?;
        outputs.set_like(0, inputs.ty(0)?);
        inputs.expect_len(inputs.len() - 1, DType::F32, 1)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (p, (rows, classes)) =
            (inputs.slice::<f32>(inputs.len() - 2)?, self.0.softmax.matrix(inputs)?);
        let weights = (inputs.len() > 4).then(|| inputs.slice(2)).transpose()?;
        let factor = self.0.factor(rows, weights)? * inputs.scalar::<f32>(inputs.len() - 1)?;
        let (soft, hard): (&[f32], &[i32]) =
            if self.0.soft_labels { (inputs.slice(1)?, &[]) } else { (&[], inputs.slice(1)?) };
        for_rows(outputs.slice::<f32>(0)?, classes, classes, |first, dx| {
            for (row, dx) in (first..).zip(dx.chunks_mut(classes)) {
                let factor = weights.map_or(factor, |weights| factor * weights[row]);
                let p = &p[row * classes..];
                if self.0.soft_labels {
                    zip_here(dx, Some(p), &soft[row * classes..], move |p, label| {
                        (p - label) * factor
                    });
                } else {
                    let label = hard[row] as usize;
                    dx.iter_mut().zip(p).for_each(|(dx, p)| *dx = p * factor);
                    dx[label] = (p[label] - 1.0) * factor;
                }
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn softmax() {
        let x = f32s([2, 2, 1], [1e4, 1e4, f32::NEG_INFINITY, -5.0]);
        case("Softmax").input(x).gives([f32s([2, 2, 1], [0.5, 0.5, 0.0, 1.0])]);
        case("Softmax")
            .arg("axis", 0)
            .input(zeros([50, 100]))
            .gives([f32s([50, 100], [2e-4; 5000])]);
        case("Softmax").input(zeros([3])).fails("out of range");
        case("SoftmaxGradient")
            .inputs([f32s([1, 2], [0.25, 0.75]), f32s([1, 2], [4, 0])])
            .gives([f32s([1, 2], [0.75, -0.75])]);
    }

    #[test]
    fn losses() {
        let (x, p) = (|| f32s([2, 2], [0, 0, 0, 200]), || f32s([2, 2], [0.5, 0.5, 0.0, 1.0]));
        let (labels, weights, ln2) = (|| array([2], [1, 0]), || f32s([2], [3, 1]), 2f32.ln());
        let loss = || case("SoftmaxWithLoss").input(x());
        loss().input(labels()).gives([p(), f32s([], [(ln2 + 200.0) / 2.0])]);
        loss().inputs([labels(), weights()]).gives([p(), f32s([], [(3.0 * ln2 + 200.0) / 4.0])]);
        loss().arg("label_prob", 1).input(p()).gives([p(), f32s([], [ln2 / 2.0])]);
        loss().arg("label_prob", 1).input(x()).fails("not 1");
        loss().input(array([2], [2, 0])).fails("index 2");
        case("SoftmaxWithLossGradient")
            .inputs([x(), labels(), weights(), p(), f32s([], [8])])
            .gives([f32s([2, 2], [3, -3, -2, 2])]);
    }
}
