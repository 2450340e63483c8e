//! A leaky ReLU whose slopes are learnt.

#[path = "cuda/prelu.rs"]
mod cuda;

use super::window::with_order;
use super::{
    Args, ChannelsLast, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry,
    Result, ensure,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::broadcast::zip_or_update;
use crate::kernels::layout::Order;
use crate::kernels::map::zip;
use crate::kernels::reduce::Reduction;
use crate::kernels::walk::Walk;

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        with_order(Declaration::new("PRelu", PRelu::new))
            .doc("`X` where it is positive, and `slope * X` elsewhere, with one slope for each channel or one for all.")
            .signature("X, slope -> Y")
            .in_place(0, 0, InPlace::Direct).pure(),
    );
    registry.add(
        with_order(Declaration::new("PReluGradient", |args| PRelu::new(args).map(PReluGradient)))
            .signature("Y, dY, X, slope -> dX, dslope")
            .pure(),
    );
    cuda::declare(registry);
}

struct PRelu {
    order: Order,
}

impl PRelu {
    fn new(args: &mut Args) -> Result<Self> {
        Ok(Self { order: args.get("order")? })
    }

    /// The shapes with which the input at `x` and the slopes that follow it broadcast.
    fn shapes(&self, inputs: &Inputs, x: usize) -> Result<(Shape, Shape)> {
        let (x, slopes) = (inputs.shape_of(x, DType::F32)?, inputs.shape_of(x + 1, DType::F32)?);
        if slopes.elements() == 1 {
            return Ok((x.clone(), Shape::scalar()));
        }
        let axis = if self.order == Order::ChannelsLast { x.len().saturating_sub(1) } else { 1 };
        ensure!(
            x.get(axis) == Some(&slopes.elements()),
            "the slopes {slopes} do not match the channels of {x}"
        );
        let (outer, channels, inner) = x.around(axis);
        Ok(([outer, channels, inner].into(), [channels, 1].into()))
    }
}

impl Operator for PRelu {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        self.shapes(inputs, 0)?;
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (x, slopes) = self.shapes(inputs, 0)?;
        let (operands, walk) =
            ((inputs.separate(0)?, inputs.slice(1)?), Walk::broadcast(&x, [&x, &slopes]));
        zip_or_update(outputs.slice(0)?, operands, &walk, |x: f32, slope| {
            x * (if x > 0.0 { 1.0 } else { slope })
        });
        Ok(())
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.order.stand_in(Some(rank?), |order| Self { order })
    }
}

struct PReluGradient(PRelu);

impl Operator for PReluGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        inputs.expect_len(1, DType::F32, self.0.shapes(inputs, 2)?.0.elements())?;
        outputs.set_like(0, inputs.ty(2)?);
        outputs.set_like(1, inputs.ty(3)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (shape, slopes) = self.0.shapes(inputs, 2)?;
        let (dy, x) = (inputs.slice::<f32>(1)?, inputs.slice::<f32>(2)?);
        let [dx, dslopes] = outputs.slices::<f32, 2>()?;
        let walk = Walk::broadcast(&shape, [&shape, &slopes]);
        zip_or_update(
            dx,
            (Some(x), inputs.slice(3)?),
            &walk,
            |x, slope| if x > 0.0 { 1.0 } else { slope },
        );
        zip(dx, None, dy, |slope, dy| slope * dy);
        let mut terms = Array::unfilled(DType::F32, &shape)?;
        zip(terms.as_mut_slice()?, Some(x), dy, |x, dy| if x > 0.0 { 0.0 } else { x * dy });
        Ok(Reduction::Sum.apply_to_slices(dslopes, terms.as_slice()?, &shape, &slopes)?)
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn slopes_follow_the_channels() {
        let inputs = || [f32s([1, 2, 2], [-1, 2, -3, -4]), f32s([2], [10, 100])];
        case("PRelu").inputs(inputs()).gives([f32s([1, 2, 2], [-10, 2, -300, -400])]);
        case("PRelu")
            .arg("order", "NHWC")
            .inputs(inputs())
            .gives([f32s([1, 2, 2], [-10, 2, -30, -400])]);
        case("PRelu").inputs([zeros([1, 3]), zeros([2])]).fails("do not match");
        let gradient = case("PReluGradient")
            .inputs([zeros([1, 2, 2]), f32s([1, 2, 2], [1; 4])])
            .inputs(inputs());
        gradient.gives([f32s([1, 2, 2], [10, 1, 100, 100]), f32s([2], [-1, -7])]);
    }
}
