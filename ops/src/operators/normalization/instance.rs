//! Instance normalisation.

#[path = "../cuda/instance.rs"]
mod cuda;

use super::{EPSILON_DOC, invert_deviations, read_epsilon};
use crate::array::DType;
use crate::kernels::layout::{Images, Order};
use crate::kernels::normalize::{Affine, Channels};
use crate::kernels::scratch::Scratch;
use crate::operators::window::{ImageShape, with_order};
use crate::operators::{
    ChannelsLast, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result,
    ensure,
};

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        with_order(Declaration::new("InstanceNorm", |args| {
            Ok(InstanceNorm { order: args.get("order")?, epsilon: read_epsilon(args)? })
        }))
        .doc("Normalises each channel of each image, then scales and shifts it.")
        .signature("X, scale, bias -> Y, mean?, inverse_deviation?")
        .argument("epsilon", 1e-5, EPSILON_DOC)
        .in_place(0, 0, InPlace::Allowed)
        .pure(),
    );
    cuda::declare(registry);
}

#[derive(Clone)]
struct InstanceNorm {
    order: Order,
    epsilon: f32,
}

impl Operator for InstanceNorm {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = ImageShape::of(inputs, 0, self.order, 0)?;
        ensure!(x.images().each() > 0, "the images in {} are empty", x.shape());
        inputs.expect_len(1, DType::F32, x.channels)?;
        inputs.expect_len(2, DType::F32, x.channels)?;
        outputs.set_like(0, inputs.ty(0)?);
        (1..3).for_each(|output| outputs.set(output, DType::F32, [x.batch, x.channels]));
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let images = ImageShape::of(inputs, 0, self.order, 0)?.images();
        let channels = Channels::from(Images { batch: 1, ..images });
        let [x, scale, bias] = inputs.slices([0, 1, 2])?;
        let [y, means, inverses] = outputs.slices::<f32, 3>()?;
        let (mut means, mut inverses) =
            (means.chunks_mut(images.channels), inverses.chunks_mut(images.channels));
        let mut unwanted = Scratch::new(2 * images.channels)?;
        for (x, y) in x.chunks(images.each()).zip(y.chunks_mut(images.each())) {
            let (mean, variance) = unwanted.split_at_mut(images.channels);
            let (mean, variance) =
                (means.next().unwrap_or(mean), inverses.next().unwrap_or(variance));
            channels.moments(x, mean, variance)?;
            channels.affine(
                x,
                &Affine::normalizing([scale, bias, mean, variance], self.epsilon)?,
                y,
            )?;
            invert_deviations(variance, self.epsilon);
        }
        Ok(())
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.order.stand_in(rank, |order| Self { order, ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn normalises_each_plane() {
        let norm = |x| {
            case("InstanceNorm").arg("epsilon", 0.0).inputs([
                x,
                f32s([2], [1, 2]),
                f32s([2], [0, 5]),
            ])
        };
        let x = || f32s([1, 2, 2], [1, 3, 9, 1]);
        let planes =
            [f32s([1, 2, 2], [-1, 1, 7, 3]), f32s([1, 2], [2, 5]), f32s([1, 2], [1.0, 0.25])];
        norm(x()).gives(&planes);
        norm(x()).gives(&planes[..1]);
        norm(x()).arg("order", "NHWC").gives([f32s([1, 2, 2], [-1, 7, 1, 3])]);
        norm(zeros([1, 3, 2])).fails("must have 3 element");
        norm(zeros([1, 2, 0])).fails("empty");
    }
}
