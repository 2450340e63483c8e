//! The gradients of a convolution, or of its transpose.

use super::{Conv, convolve, flops};
use crate::array::DType;
use crate::kernels::layout::Order;
use crate::kernels::normalize::Channels;
use crate::operators::{
    Args, ChannelsLast, Inputs, OpError, Operator, OutputTypes, Outputs, Positions, Result,
};

#[derive(Clone, Debug)]
pub(super) struct ConvGradient {
    pub forward: Conv,
    pub has_bias: bool,
}

impl ConvGradient {
    pub fn read(args: &Args, transposed: bool) -> Result<Self> {
        let has_bias = !args.get::<bool>("no_bias")?;
        let (least, given) = (1 + usize::from(has_bias), args.outputs());
        if !(least..=least + 1).contains(&given) {
            let problem =
                format!("as given asks for {least} or {} outputs, not {given}", least + 1);
            return Err(OpError::argument("no_bias", problem));
        }
        Ok(Self { forward: Conv::read(args, transposed)?, has_bias })
    }

    /// The position of dX among the outputs.
    pub fn input_gradient(&self) -> usize {
        1 + usize::from(self.has_bias)
    }
}

impl Operator for ConvGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (conv, y_shape) = self.forward.plan(inputs)?;
        inputs.expect(2, DType::F32, &y_shape)?;
        outputs.set_like(0, inputs.ty(1)?);
        outputs.set(1, DType::F32, [self.forward.output_channels(&conv)]);
        outputs.set_like(self.input_gradient(), inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (conv, (x_order, y_order)) = (self.forward.plan(inputs)?.0, self.forward.orders);
        let (x, weights, dy) = (inputs.slice(0)?, inputs.array(1)?, inputs.slice(2)?);
        let [dw, second, third] = outputs.slices::<f32, 3>()?;
        let (db, dx) = if self.has_bias { (second, third) } else { (third, second) };

        if self.forward.adjustment.is_some() {
            conv.filter_gradient(dy, y_order, &conv.output(x_order).read(x)?, dw)?;
            if self.has_bias {
                Channels::from(conv.input(y_order)).sum(dy, db)?;
            }
            return if dx.is_empty() {
                Ok(())
            } else {
                convolve(
                    &conv,
                    (dy, &*self.forward.filter(&conv, weights)?, None),
                    (y_order, x_order),
                    dx,
                )
            };
        }
        let dy = conv.output(y_order).read(dy)?;
        conv.filter_gradient(x, x_order, &dy, dw)?;
        if self.has_bias {
            Channels::from(conv.output(Order::ChannelsLast)).sum(&dy, db)?;
        }
        if !dx.is_empty() {
            self.forward.transpose(&conv, (&dy, weights, None), (dx, x_order))?;
        }
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        let products = 1 + u64::from(outputs.len() > self.input_gradient());
        Ok(flops(&self.forward.plan(inputs)?.0).saturating_mul(products))
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let gradient = Self { forward: self.forward.channels_last_for(rank), ..*self };
        let (inputs, outputs): (&[usize], &[usize]) = match (rank, self.has_bias) {
            _ if gradient.forward.orders == self.forward.orders => (&[], &[]),
            (None, _) => (&[2], &[]),
            (Some(_), true) => (&[0, 2], &[2]),
            (Some(_), false) => (&[0, 2], &[1]),
        };
        let stand_in = ChannelsLast::new(gradient, self.forward.window.kernel.len() + 2);
        Some(stand_in.with_images(Positions::Only(inputs), Positions::Only(outputs)))
    }
}
