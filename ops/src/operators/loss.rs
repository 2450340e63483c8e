//! Losses with one value for each row.

#[path = "cuda/loss.rs"]
mod cuda;

use rten_simd::ops::FloatOps;
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Exp, Ln1p, Sigmoid};

use super::softmax::floored;
use super::{
    Args, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result, ensure,
};
use crate::array::{Array, DType};
use crate::kernels::broadcast::Arithmetic;
use crate::kernels::map::{fill, map, map_vectors, zip};
use crate::kernels::reduce::{Reduction, sum_pairs};
use crate::kernels::simd::vectorized;
use crate::kernels::split::for_elements;
use crate::kernels::walk::Walk;

pub(super) fn declare(registry: &mut Registry) {
    let logistic = |declaration: Declaration| {
        declaration
            .argument(
                "log_D_trick",
                false,
                "Whether the loss is `(1 - 2 target) ln(sigmoid(logit))`.",
            )
            .argument(
                "unjoined_lr_loss",
                false,
                "Whether the loss is `(1 - target) softplus(logit) - target logit`.",
            )
    };
    [
        Declaration::new("LabelCrossEntropy", |_| Ok(LabelCrossEntropy))
            .doc("`-ln(max(p, 1e-20))` for each row's probability of its `int32` label.")
            .signature("P, labels -> Y"),
        Declaration::new("LabelCrossEntropyGradient", |_| Ok(LabelCrossEntropyGradient))
            .signature("P, labels, dY -> dP"),
        logistic(Declaration::new("SigmoidCrossEntropyWithLogits", Logistic::new))
            .doc("The cross entropy of `sigmoid(logits)` with the targets, averaged over the last axis.")
            .signature("logits, targets -> Y"),
        logistic(Declaration::new("SigmoidCrossEntropyWithLogitsGradient", |args| {
            Logistic::new(args).map(LogisticGradient)
        }))
        .signature("dY, logits, targets -> dlogits"),
        Declaration::new("SquaredL2Distance", |_| Ok(SquaredDistance))
            .doc("Half the squared distance between each row of `A` and that of `B`.")
            .signature("A, B -> Y"),
        Declaration::new("SquaredL2DistanceGradient", |_| Ok(SquaredDistanceGradient))
            .signature("A, B, dY -> dA, dB"),
    ]
    .into_iter()
    .for_each(|declaration| registry.add(declaration.pure()));
    cuda::declare(registry);
}

/// Multiplies each row of `matrix` by its element of `factors`.
fn scale_rows(matrix: &mut [f32], factors: &[f32]) {
    let shape = [factors.len(), matrix.len() / factors.len()];
    let walk = Walk::broadcast(&shape, [&shape, &[factors.len(), 1]]);
    Arithmetic::Mul.apply_to_slices(matrix, (None, factors), Some(&walk));
}

/// The rows and classes of the first input, where a vector is one row.
fn labelled_rows(inputs: &Inputs) -> Result<(usize, usize)> {
    let shape = inputs.shape_of(0, DType::F32)?;
    ensure!(!shape.is_empty(), "the probabilities have rank 0");
    Ok(shape.matrix(usize::from(shape.len() > 1)))
}

fn check_labels(inputs: &Inputs) -> Result<usize> {
    let (rows, classes) = labelled_rows(inputs)?;
    inputs.expect_len(1, DType::I32, rows)?;
    inputs.check_indices(1, classes)?;
    Ok(rows)
}

/// Where each row's label points in the flattened probabilities.
fn label_positions(inputs: &Inputs) -> Result<impl Iterator<Item = usize>> {
    let (labels, classes) = (inputs.slice::<i32>(1)?, labelled_rows(inputs)?.1);
    Ok(labels.iter().enumerate().map(move |(row, &label)| row * classes + label as usize))
}

struct LabelCrossEntropy;

impl Operator for LabelCrossEntropy {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, [check_labels(inputs)?]);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let p = inputs.slice::<f32>(0)?;
        for (y, at) in outputs.slice::<f32>(0)?.iter_mut().zip(label_positions(inputs)?) {
            *y = -floored(p[at]).ln();
        }
        Ok(())
    }
}

struct LabelCrossEntropyGradient;

impl Operator for LabelCrossEntropyGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, inputs.ty(0)?);
        inputs.expect_len(2, DType::F32, check_labels(inputs)?)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (p, dp) = (inputs.slice::<f32>(0)?, outputs.slice::<f32>(0)?);
        fill(dp, 0.0);
        for (dy, at) in inputs.slice::<f32>(2)?.iter().zip(label_positions(inputs)?) {
            dp[at] = -dy / floored(p[at]);
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Logistic {
    Plain,
    LogD,
    Unjoined,
}

/// `softplus(x) - max(x, 0)`, which is small and so loses nothing to cancellation.
struct SoftplusExcess;

impl SimdUnaryOp<f32> for SoftplusExcess {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        Ln1p {}.eval(isa, Exp {}.eval(isa, isa.f32().neg(isa.f32().abs(x))))
    }
}

impl Logistic {
    fn new(args: &mut Args) -> Result<Self> {
        match (args.get("log_D_trick")?, args.get("unjoined_lr_loss")?) {
            (false, false) => Ok(Self::Plain),
            (true, false) => Ok(Self::LogD),
            (false, true) => Ok(Self::Unjoined),
            (true, true) => Err(OpError::argument("log_D_trick", "excludes `unjoined_lr_loss`")),
        }
    }

    /// Checks the input `logits` and the targets after it, and gives the shape of the loss.
    fn loss_shape<'a>(inputs: &Inputs<'a>, logits: usize) -> Result<&'a [usize]> {
        let shape = inputs.shape_of(logits, DType::F32)?;
        inputs.expect(logits + 1, DType::F32, shape)?;
        Ok(&shape[..shape.len().saturating_sub(1)])
    }

    /// Each kind of loss is `a softplus(logit) - b logit`; this gives `a` and `b`.
    #[inline(always)]
    fn coefficients(self, target: f32) -> (f32, f32) {
        match self {
            Self::Plain => (1.0, target),
            Self::LogD => (2.0 * target - 1.0, 2.0 * target - 1.0),
            Self::Unjoined => (1.0 - target, target),
        }
    }
}

impl Operator for Logistic {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, Self::loss_shape(inputs, 0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (logits, targets, y) =
            (inputs.slice::<f32>(0)?, inputs.slice::<f32>(1)?, outputs.slice(0)?);
        let mut terms = Array::unfilled(DType::F32, [logits.len()])?;
        let (terms, kind) = (terms.as_mut_slice()?, *self);
        map_vectors(terms, Some(logits), &SoftplusExcess);
        for_elements(terms, 1, |start, terms| {
            vectorized(
                #[inline(always)]
                || {
                    for ((term, &x), &target) in
                        terms.iter_mut().zip(&logits[start..]).zip(&targets[start..])
                    {
                        let (a, b) = kind.coefficients(target);
                        *term = a * *term + x * (if x >= 0.0 { a - b } else { -b });
                    }
                },
            )
        });
        let rows = y.len();
        Ok(Reduction::Mean.apply_to_slices(y, terms, &[rows, terms.len() / rows], &[rows, 1])?)
    }
}

struct LogisticGradient(Logistic);

impl Operator for LogisticGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, inputs.ty(1)?);
        inputs.expect_len(0, DType::F32, Logistic::loss_shape(inputs, 1)?.iter().product())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (dy, dx, kind) = (inputs.slice::<f32>(0)?, outputs.slice::<f32>(0)?, self.0);
        let share = 1.0 / (dx.len() / dy.len()) as f32;
        map_vectors(dx, Some(inputs.slice(1)?), &Sigmoid {});
        zip(dx, None, inputs.slice(2)?, move |sigmoid, target| {
            let (a, b) = kind.coefficients(target);
            (a * sigmoid - b) * share
        });
        scale_rows(dx, dy);
        Ok(())
    }
}

/// Checks that the first two inputs have one shape, and gives the number of their rows.
fn paired_rows(inputs: &Inputs) -> Result<usize> {
    let shape = inputs.shape_of(0, DType::F32)?;
    inputs.expect(1, DType::F32, shape)?;
    Ok(shape.first().copied().unwrap_or(1))
}

struct SquaredDistance;

impl Operator for SquaredDistance {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, [paired_rows(inputs)?]);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        sum_pairs(outputs.slice(0)?, (inputs.slice(0)?, inputs.slice(1)?), |a, b| {
            0.5 * (a - b) * (a - b)
        });
        Ok(())
    }
}

struct SquaredDistanceGradient;

impl Operator for SquaredDistanceGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, inputs.ty(0)?);
        outputs.set_like(1, inputs.ty(0)?);
        inputs.expect_len(2, DType::F32, paired_rows(inputs)?)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let [da, db] = outputs.slices::<f32, 2>()?;
        Arithmetic::Sub.apply_to_slices(da, (Some(inputs.slice(0)?), inputs.slice(1)?), None);
        scale_rows(da, inputs.slice(2)?);
        map(db, Some(da), |da| -da);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn label_cross_entropy() {
        let inputs = || [f32s([2, 2], [0.5, 0.5, 0.0, 1.0]), array([2], [1, 0])];
        case("LabelCrossEntropy").inputs(inputs()).gives([f32s([2], [2f32.ln(), 1e20f32.ln()])]);
        case("LabelCrossEntropyGradient")
            .inputs(inputs())
            .input(f32s([2], [1, 2]))
            .gives([f32s([2, 2], [0.0, -2.0, -2e20, 0.0])]);
        case("LabelCrossEntropy").inputs([zeros([1, 2]), array([1], [2])]).fails("index 2");
    }

    #[test]
    fn logistic() {
        let (inputs, ln2) = (|| [f32s([2], [0, 100]), f32s([2], [1, 0])], 2f32.ln());
        for (flag, loss, gradient) in [
            ("plain", ln2 + 100.0, [-0.5, 1.0]),
            ("log_D_trick", ln2, [-0.5, 0.0]),
            ("unjoined_lr_loss", 100.0, [-1.0, 1.0]),
        ] {
            case("SigmoidCrossEntropyWithLogits")
                .arg(flag, 1)
                .inputs(inputs())
                .gives([f32s([], [loss / 2.0])]);
            case("SigmoidCrossEntropyWithLogitsGradient")
                .arg(flag, 1)
                .input(f32s([], [2]))
                .inputs(inputs())
                .gives([f32s([2], gradient)]);
        }
    }

    #[test]
    fn squared_distance() {
        let inputs = || [f32s([2, 2], 1..5), f32s([2, 2], [0, 0, 3, 2])];
        case("SquaredL2Distance").inputs(inputs()).gives([f32s([2], [2.5, 2.0])]);
        case("SquaredL2Distance").inputs([zeros([2, 0]), zeros([2, 0])]).gives([zeros([2])]);
        case("SquaredL2DistanceGradient")
            .inputs(inputs())
            .input(f32s([2], [1, 3]))
            .gives([f32s([2, 2], [1, 2, 0, 6]), f32s([2, 2], [-1, -2, 0, -6])]);
    }
}
