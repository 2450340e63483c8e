//! Convolution, transposed convolution and their gradients.

#[path = "../cuda/conv.rs"]
mod cuda;
mod gradient;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::gradient::ConvGradient;
use super::fused::Product;
use super::window::{ADJUSTMENT, DILATION, ImageShape, Sizes, WindowArgs};
use super::{
    Args, ChannelsLast, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Positions,
    Registry, Result, ensure,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::block::{Block, Finish};
use crate::kernels::conv::{Convolution, Filter, Method, Pooled};
use crate::kernels::layout::Order;
use crate::kernels::scratch::count;

pub(super) fn declare(registry: &mut Registry) {
    let forward = |declaration| DILATION.declare(with_window(declaration));
    let transposed = |declaration| ADJUSTMENT.declare(with_window(declaration));
    let gradient = |declaration: Declaration| {
        declaration
            .doc("The gradients of the filter, of the bias unless `no_bias` is set, and of X.")
            .signature("X, W, dY -> dW, db?, dX?")
            .argument("no_bias", false, "Whether `db` is left out.")
    };
    for (name, gradient_name) in [
        ("Conv", "ConvGradient"),
        ("Conv1D", "Conv1DGradient"),
        ("Conv2D", "Conv2DGradient"),
        ("Conv3D", "Conv3DGradient"),
    ] {
        registry.add(
            forward(Declaration::new(name, |args| Conv::read(args, false)))
                .doc(
                    "Convolves images of 1 to 3 dimensions. W is laid out as a batch with an image \
                     for each output channel, and the input channels of one group.",
                )
                .signature("X, W, b? -> Y"),
        );
        let build = |args: &mut Args| ConvGradient::read(args, false);
        registry.add(gradient(forward(Declaration::new(gradient_name, build))));
    }
    registry.add(
        transposed(Declaration::new("ConvTranspose", |args| Conv::read(args, true)))
            .doc(
                "The transpose of `Conv`, which enlarges images. W has an image for each input \
                 channel, and the output channels of one group.",
            )
            .signature("X, W, b? -> Y"),
    );
    let build = |args: &mut Args| ConvGradient::read(args, true);
    registry.add(gradient(transposed(Declaration::new("ConvTransposeGradient", build))));
    cuda::declare(registry);
}

fn with_window(declaration: Declaration) -> Declaration {
    let doc = "The number of groups of channels, which each see only their own inputs.";
    WindowArgs::declare(declaration).argument("group", 1, doc).pure()
}

/// A convolution, or its transpose.
#[derive(Clone, Debug)]
pub(super) struct Conv {
    window: WindowArgs,
    /// Present if it is transposed.
    adjustment: Option<Sizes>,
    groups: usize,
    filter_order: Order,
    /// The layouts of X and of Y. They are the filter's, unless a compiler changes them.
    orders: (Order, Order),
    /// Whether a compiler has allowed Winograd's method.
    rearrange: bool,
}

impl Conv {
    fn read(args: &Args, transposed: bool) -> Result<Self> {
        let window = WindowArgs::read(args, !transposed, false)?;
        let adjustment =
            transposed.then(|| ADJUSTMENT.read_sizes(args, window.kernel.len(), 0)).transpose()?;
        if adjustment
            .iter()
            .flatten()
            .zip(&window.stride)
            .any(|(adjustment, stride)| adjustment > stride)
        {
            return Err(OpError::argument("adj", "must not exceed the stride"));
        }
        let (groups, order) = (args.get("group")?, args.get("order")?);
        if groups == 0 {
            return Err(OpError::argument("group", "must be positive"));
        }
        Ok(Self {
            window,
            adjustment,
            groups,
            filter_order: order,
            orders: (order, order),
            rearrange: false,
        })
    }

    /// Checks X and W. Returns the forward convolution, which for a transposed operator leads from
    /// Y to X, and the shape of Y.
    fn plan(&self, inputs: &Inputs) -> Result<(Convolution, Shape)> {
        let x = ImageShape::of(inputs, 0, self.orders.0, 1)?;
        let filter = ImageShape::of(inputs, 1, self.filter_order, 1)?;
        let (groups, kernel) = (self.groups, &self.window.kernel);
        ensure!(
            filter.sizes == &kernel[..] && x.sizes.len() == kernel.len(),
            "the kernel {kernel:?} must be the filter's size {:?}, and have as many dimensions as images of {:?}",
            filter.sizes,
            x.sizes
        );
        ensure!(
            filter.batch > 0 && filter.channels > 0 && filter.batch % groups == 0,
            "the filter's shape {} does not make {groups} group(s) of channels",
            filter.shape()
        );
        let grouped = filter.channels.saturating_mul(groups);
        let ((window, sizes), (taken, channels)) = match &self.adjustment {
            None => (self.window.over(x.sizes)?, (grouped, filter.batch)),
            Some(adjustment) => (self.window.behind(x.sizes, adjustment)?, (filter.batch, grouped)),
        };
        ensure!(
            x.channels == taken,
            "the input has {} channels, but the filter of shape {} in {groups} group(s) takes {taken}",
            x.channels,
            filter.shape()
        );
        let conv = Convolution {
            batch: x.batch,
            window,
            groups,
            inputs: filter.channels,
            outputs: filter.batch / groups,
            filter_order: self.filter_order,
        };
        Ok((conv, ImageShape { channels, sizes: &sizes, order: self.orders.1, ..x }.shape()))
    }

    /// The operator that gives Y with the channels last, and takes X so if it has a `rank` there.
    fn channels_last_for(&self, rank: Option<usize>) -> Self {
        let input = if rank.is_some() { Order::ChannelsLast } else { self.orders.0 };
        let changed = self.orders.1 == Order::ChannelsFirst;
        Self {
            rearrange: true,
            orders: if changed { (input, Order::ChannelsLast) } else { self.orders },
            ..self.clone()
        }
    }

    /// Whether [`Product`] applies.
    pub(super) fn is_product(&self) -> bool {
        self.adjustment.is_none() && self.orders.1 == Order::ChannelsLast
    }

    /// Computes the sums of a [`Product`], and pools them.
    pub(super) fn compute_pooled(
        &self,
        inputs: &Inputs,
        pooled: &Pooled,
        out: Block,
    ) -> Result<()> {
        let conv = self.plan(inputs)?.0;
        let filter = self.filter(&conv, inputs.array(1)?)?;
        Ok(conv.forward_pooled((inputs.slice(0)?, self.orders.0), &filter, pooled, out)?)
    }

    /// The filter for the forward direction.
    fn filter(&self, conv: &Convolution, weights: &Array) -> Result<Arc<Filter>> {
        prepared(conv, conv.forward_method(self.rearrange), weights)
    }

    /// Takes `y`, which has its channels last, back through the convolution to `x`.
    fn transpose(
        &self,
        conv: &Convolution,
        (y, weights, bias): (&[f32], &Array, Option<&[f32]>),
        (x, order): (&mut [f32], Order),
    ) -> Result<()> {
        let Some(reversed) = conv.reversed() else {
            let filter = prepared(conv, conv.backward_method(), weights)?;
            return Ok(conv.input_gradient(y, &filter, bias, order, x)?);
        };
        let method = reversed.forward_method(self.rearrange);
        let filter = weights
            .derived(("reversed", method, conv.groups, conv.filter_order), || {
                reversed.prepare(method, &conv.reversed_filter(weights.as_slice()?)?)
            })?;
        convolve(&reversed, (y, &filter, bias), (Order::ChannelsLast, order), x)
    }

    fn output_channels(&self, conv: &Convolution) -> usize {
        conv.groups * if self.adjustment.is_some() { conv.inputs } else { conv.outputs }
    }
}

/// The filter in the form that `method` reads, made once for each version of the weights.
fn prepared(conv: &Convolution, method: Method, weights: &Array) -> Result<Arc<Filter>> {
    let key = (method, conv.groups, conv.filter_order);
    Ok(weights.derived(key, || conv.prepare(method, weights.as_slice()?))?)
}

/// Convolves `x` into `y`, which have the layouts `orders`, and adds the bias.
fn convolve(
    conv: &Convolution,
    (x, filter, bias): (&[f32], &Filter, Option<&[f32]>),
    orders: (Order, Order),
    y: &mut [f32],
) -> Result<()> {
    let (input, output) = (conv.input(orders.0), conv.output(orders.1));
    Ok(output.write_chunks(&input, y, &|images, y| {
        let y = Block::new(y, output.channels).finished_by(Finish { bias, ..Finish::default() });
        Convolution { batch: images.len(), ..*conv }.forward(
            input.part(&images, x).1,
            orders.0,
            filter,
            y,
        )
    })?)
}

fn flops(conv: &Convolution) -> u64 {
    let stops = count([conv.batch, conv.window.output_pixels()]);
    count([2, stops, conv.window.taps(), conv.groups, conv.inputs, conv.outputs]) as u64
}

impl Product for Conv {
    fn compute(&self, inputs: &Inputs, out: Block<'_>) -> Result<()> {
        let conv = self.plan(inputs)?.0;
        let filter = self.filter(&conv, inputs.array(1)?)?;
        Ok(conv.forward(inputs.slice(0)?, self.orders.0, &filter, out)?)
    }
}

impl Operator for Conv {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (conv, shape) = self.plan(inputs)?;
        if inputs.len() > 2 {
            inputs.expect(2, DType::F32, &[self.output_channels(&conv)])?;
        }
        outputs.set(0, DType::F32, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (conv, y) = (self.plan(inputs)?.0, outputs.slice(0)?);
        let (x, weights, bias) = (inputs.slice(0)?, inputs.array(1)?, inputs.separate(2)?);
        if self.is_product() {
            return self.compute_biased(inputs, Block::new(y, self.output_channels(&conv)));
        }
        if self.adjustment.is_none() && self.orders.0 == Order::ChannelsFirst && conv.mixes_planes()
        {
            return Ok(conv.forward_planes(x, weights.as_slice()?, bias, y)?);
        }
        if self.adjustment.is_none() {
            return convolve(&conv, (x, &*self.filter(&conv, weights)?, bias), self.orders, y);
        }
        self.transpose(
            &conv,
            (&conv.output(self.orders.0).read(x)?, weights, bias),
            (y, self.orders.1),
        )
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        Ok(flops(&self.plan(inputs)?.0))
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        // Mixing channels is as fast in either layout, so it is no reason to change.
        if rank.is_none()
            && self.window.kernel.iter().chain(&self.window.stride).all(|size| *size == 1)
        {
            return None;
        }
        let (conv, rank) = (self.channels_last_for(rank), self.window.kernel.len() + 2);
        let images =
            |before, after| if before == after { Positions::Only(&[]) } else { Positions::FIRST };
        let (inputs, outputs) =
            (images(self.orders.0, conv.orders.0), images(self.orders.1, conv.orders.1));
        Some(ChannelsLast::new(conv, rank).with_images(inputs, outputs))
    }
}
