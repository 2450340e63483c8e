//! Local response normalisation and its gradient.

#[path = "../cuda/response.rs"]
mod cuda;

use crate::array::DType;
use crate::kernels::block::Block;
use crate::kernels::layout::{Images, Order};
use crate::kernels::lrn::Lrn;
use crate::operators::window::{ImageShape, with_order};
use crate::operators::{
    Args, ChannelsLast, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Positions,
    Registry, Result,
};

pub(super) fn declare(registry: &mut Registry) {
    let with_arguments = |declaration| {
        with_order(declaration)
            .bare_argument("size", "The number of neighbouring channels in a sum.")
            .argument("alpha", 0.0, "The weight of their mean square.")
            .argument("beta", 0.0, "The exponent.")
            .argument("bias", 1.0, "The constant in the base.")
            .pure()
    };
    registry.add(
        with_arguments(Declaration::new("LRN", Response::read))
            .doc("X · scale^-beta, where scale = bias + alpha / size · Σ X² over neighbouring channels.")
            .signature("X -> Y, scale?"),
    );
    registry.add(
        with_arguments(Declaration::new("LRNGradient", |args| {
            Response::read(args).map(ResponseGradient)
        }))
        .doc("The gradient of `LRN`.")
        .signature("X, Y, dY -> dX"),
    );
    cuda::declare(registry);
}

#[derive(Clone)]
struct Response {
    lrn: Lrn,
    order: Order,
}

impl Response {
    fn read(args: &mut Args) -> Result<Self> {
        let (size, alpha, beta) = (args.get("size")?, args.get("alpha")?, args.get("beta")?);
        if size == 0 {
            return Err(OpError::argument("size", "must be positive"));
        }
        Ok(Self {
            lrn: Lrn { size, alpha, beta, bias: args.get("bias")? },
            order: args.get("order")?,
        })
    }

    fn images(&self, inputs: &Inputs) -> Result<Images> {
        Ok(ImageShape::of(inputs, 0, self.order, 0)?.images())
    }
}

impl Operator for Response {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        self.images(inputs)?;
        outputs.set_like(0, inputs.ty(0)?);
        outputs.set_like(1, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (images, x) = (self.images(inputs)?, inputs.slice(0)?);
        for output in 0..outputs.len() {
            images.write_chunks(&images, outputs.slice(output)?, &|chunk, out| {
                self.lrn.forward(
                    &images.read_part(&chunk, x)?,
                    output == 1,
                    Block::new(out, images.channels),
                )
            })?;
        }
        Ok(())
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let stand_in = self.order.stand_in(rank, |order| Self { order, ..self.clone() })?;
        Some(stand_in.with_images(Positions::All, Positions::All))
    }
}

struct ResponseGradient(Response);

impl Operator for ResponseGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        inputs.expect(1, DType::F32, inputs.shape(0)?)?;
        inputs.expect(2, DType::F32, inputs.shape(0)?)?;
        self.0.infer(inputs, outputs)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (images, [x, y, dy]) = (self.0.images(inputs)?, inputs.slices([0, 1, 2])?);
        Ok(images.write_chunks(&images, outputs.slice(0)?, &|chunk, out| {
            let read = |values| images.read_part(&chunk, values);
            self.0
                .lrn
                .backward([&read(x)?, &read(y)?, &read(dy)?], Block::new(out, images.channels))
        })?)
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let stand_in =
            self.0.order.stand_in(rank, |order| Self(Response { order, ..self.0.clone() }))?;
        Some(stand_in.with_images(Positions::All, Positions::All))
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn divides_by_neighbours() {
        let lrn = |name| case(name).arg("size", 3).arg("alpha", 3.0).arg("beta", 1.0);
        let (x, y) =
            (|| f32s([1, 3, 1], [1, 2, 0]), || f32s([1, 3, 1], [1.0 / 6.0, 1.0 / 3.0, 0.0]));
        lrn("LRN").input(x()).gives([y(), f32s([1, 3, 1], [6, 6, 5])]);
        lrn("LRN").arg("order", "NHWC").input(x()).gives([f32s([1, 3, 1], [0.5, 0.4, 0.0])]);
        let dx = f32s([1, 3, 1], [1.0 / 6.0 - 1.0 / 18.0, -1.0 / 9.0, 0.0]);
        lrn("LRNGradient").inputs([x(), y(), f32s([1, 3, 1], [1, 0, 0])]).gives([dx]);
        lrn("LRN").arg("size", 0).input(x()).fails("must be positive");
        lrn("LRNGradient").inputs([x(), y(), zeros([3])]).fails("must have the shape");
    }
}
