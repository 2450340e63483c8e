//! Fully connected layers and their gradients.

#[path = "cuda/fc.rs"]
mod cuda;

use super::fused::Product;
use super::matmul::Factor;
use super::{
    Args, Declaration, Inputs, Operator, OutputTypes, Outputs, Registry, Result, resolve_axis,
};
use crate::array::{DType, Shape};
use crate::kernels::block::Block;
use crate::kernels::matmul::{Matrix, Right, multiply};
use crate::kernels::normalize::Channels;

pub(super) fn declare(registry: &mut Registry) {
    for (name, gradient_name, outputs_first, doc) in [
        ("FC", "FCGradient", true, "X Wᵀ + b, where W is outputs × inputs."),
        ("FCTransposed", "FCTransposedGradient", false, "X W + b, where W is inputs × outputs."),
    ] {
        let with_axes = |declaration: Declaration| {
            declaration
                .argument("axis", 1, "The first dimension of X that makes up its columns.")
                .argument("axis_w", 1, "The first dimension of W that makes up its columns.")
                .pure()
        };
        let read = move |args: &mut Args| {
            Ok(Fc { axis: args.get("axis")?, weights_axis: args.get("axis_w")?, outputs_first })
        };
        registry.add(with_axes(Declaration::new(name, read)).doc(doc).signature("X, W, b -> Y"));
        registry.add(
            with_axes(Declaration::new(gradient_name, move |args| read(args).map(FcGradient)))
                .doc("The gradients of a fully connected layer.")
                .signature("X, W, dY -> dW, db, dX?"),
        );
    }
    cuda::declare(registry);
}

#[derive(Clone, Copy)]
pub(super) struct Fc {
    axis: i64,
    weights_axis: i64,
    outputs_first: bool,
}

impl Fc {
    /// Checks X and W, and returns them as the factors of Y.
    fn factors(&self, inputs: &Inputs) -> Result<(Factor, Factor)> {
        let x = Factor::of(inputs, 0, self.axis, false)?;
        let weights = Factor::of(inputs, 1, self.weights_axis, self.outputs_first)?;
        x.times(&weights)?;
        Ok((x, weights))
    }

    /// Computes dX from the gradient's inputs.
    fn propagate(&self, inputs: &Inputs, dx: &mut [f32]) -> Result<()> {
        let (x, weights) = self.factors(inputs)?;
        let dy = Matrix::new(inputs.slice(2)?, x.rows(), weights.cols());
        weights.flipped().multiply(dy, inputs.array(1)?, Block::new(dx, x.cols()))
    }
}

impl Product for Fc {
    fn compute(&self, inputs: &Inputs, out: Block<'_>) -> Result<()> {
        let (x, weights) = self.factors(inputs)?;
        weights.multiply(x.view(inputs.slice(0)?), inputs.array(1)?, out)
    }
}

impl Operator for Fc {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (width, x_shape) = (self.factors(inputs)?.1.cols(), inputs.shape(0)?);
        inputs.expect(2, DType::F32, &[width])?;
        let mut shape = Shape::from(&x_shape[..resolve_axis(self.axis, x_shape.len())?]);
        shape.push(width);
        outputs.set(0, DType::F32, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        self.compute_biased(inputs, Block::new(outputs.slice(0)?, inputs.shape(2)?[0]))
    }

    fn is_rowwise(&self) -> bool {
        self.axis >= 1
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        let (x, weights) = self.factors(inputs)?;
        x.times(&weights)
    }
}

struct FcGradient(Fc);

impl Operator for FcGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (x, weights) = self.0.factors(inputs)?;
        inputs.expect_len(2, DType::F32, x.rows().saturating_mul(weights.cols()))?;
        outputs.set_like(0, inputs.ty(1)?);
        outputs.set(1, DType::F32, [weights.cols()]);
        outputs.set_like(2, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (x, weights) = self.0.factors(inputs)?;
        let (rows, width) = (x.rows(), weights.cols());
        let (x, dy) = (x.view(inputs.slice(0)?), Matrix::new(inputs.slice(2)?, rows, width));
        let [dw, db, dx] = outputs.slices::<f32, 3>()?;
        let (left, right) = if self.0.outputs_first { (dy, x) } else { (x, dy) };
        multiply(left.transposed(), Right::Plain(right), Block::new(dw, right.cols.len()))?;
        Channels { outer: rows, count: width, inner: 1 }.sum(dy.values, db)?;
        if dx.is_empty() { Ok(()) } else { self.0.propagate(inputs, dx) }
    }

    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        Ok(self.0.flops(inputs, outputs)?.saturating_mul(outputs.len() as u64 - 1))
    }

    fn split_gradient(&self) -> Option<[Declaration; 2]> {
        let fc = Some(self.0).filter(Fc::is_rowwise)?;
        let weights = Declaration::new("FCGradient", move |_| Ok(FcGradient(fc)));
        let input = Declaration::new("FCGradient", move |_| Ok(FcInputGradient(fc)));
        Some([weights.signature("X, W, dY -> dW, db"), input.signature("X, W, dY -> dX")])
    }
}

struct FcInputGradient(Fc);

impl Operator for FcInputGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        FcGradient(self.0).infer(inputs, &mut OutputTypes::default())?;
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        self.0.propagate(inputs, outputs.slice(0)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::array::Blob;
    use crate::operators::testing::*;
    use crate::operators::{Arguments, Input, Registry};

    #[test]
    fn layers() {
        let inputs =
            || [f32s([2, 1, 2], [1, 2, 3, 4]), f32s([2, 2], [1, 0, 1, 1]), f32s([2], [10, 20])];
        case("FC").inputs(inputs()).gives([f32s([2, 2], [11, 23, 13, 27])]);
        case("FC").arg("axis", -1).inputs(inputs()).gives([f32s([2, 1, 2], [11, 23, 13, 27])]);
        case("FCTransposed").inputs(inputs()).gives([f32s([2, 2], [13, 22, 17, 24])]);
        case("FC").inputs([zeros([0, 3]), zeros([2, 3]), zeros([2])]).gives([zeros([0, 2])]);
        case("FC").inputs([zeros([1, 3]), zeros([2, 4]), zeros([2])]).fails("dimension mismatch");
        case("FC").inputs([zeros([1, 3]), zeros([2, 3]), zeros([1, 2])]).fails("shape [2]");
    }

    #[test]
    fn gradients() {
        let inputs = || [f32s([1, 2], [1, 2]), f32s([2, 2], [1, 0, 1, 1]), f32s([1, 2], [3, 4])];
        let expected = [f32s([2, 2], [3, 6, 4, 8]), f32s([2], [3, 4]), f32s([1, 2], [7, 4])];
        case("FCGradient").inputs(inputs()).gives(&expected);
        case("FCGradient").inputs(inputs()).gives(&expected[..2]);
        let expected = [f32s([2, 2], [3, 4, 6, 8]), f32s([2], [3, 4]), f32s([1, 2], [3, 7])];
        case("FCTransposedGradient").inputs(inputs()).gives(expected);
        let empty = case("FCGradient").inputs([zeros([0, 3]), zeros([2, 3]), zeros([0, 2])]);
        empty.gives([zeros([2, 3]), zeros([2]), zeros([0, 3])]);
        case("FCGradient").inputs([zeros([1, 3]), zeros([2, 3]), zeros([3])]).fails("2 element");
    }

    #[test]
    fn packing_changes_no_bit_and_follows_the_weights() {
        let fc = Registry::builtin().build("FC", Arguments::new(), 3, 1).unwrap();
        let mut blobs = [random([20, 500], 1), random([70, 500], 2), zeros([70])].map(Blob::from);
        let run = |blobs: &[Blob; 3]| {
            let mut y = Blob::Unset;
            fc.run(&blobs.each_ref().map(Input::Blob), &mut [&mut y], None).unwrap();
            y.as_array().unwrap().clone()
        };
        let unpacked = run(&blobs);
        assert_eq!([run(&blobs), run(&blobs)], [unpacked.clone(), unpacked]);
        blobs[1].as_array_mut().unwrap().fill_zeros();
        assert_eq!([run(&blobs), run(&blobs)], [zeros([20, 70]), zeros([20, 70])]);
    }
}
