//! Max and average pooling, and their gradients.

#[path = "cuda/pool.rs"]
mod cuda;

use super::window::{DILATION, ImageShape, Sizes, WindowArgs};
use super::{
    Args, ChannelsLast, Declaration, Inputs, OpError, Operand, Operator, OutputTypes, Outputs,
    Positions, Registry, Result, ensure,
};
use crate::array::{ArrayType, DType, Shape};
use crate::kernels::block::Finish;
use crate::kernels::conv::Pooled;
use crate::kernels::layout::{Images, Order};
use crate::kernels::pool::Pooling;
use crate::kernels::window::{Span, Window};

const MAX: [(&str, &str); 4] = [
    ("MaxPool", "MaxPoolGradient"),
    ("MaxPool1D", "MaxPool1DGradient"),
    ("MaxPool2D", "MaxPool2DGradient"),
    ("MaxPool3D", "MaxPool3DGradient"),
];
const AVERAGE: [(&str, &str); 4] = [
    ("AveragePool", "AveragePoolGradient"),
    ("AveragePool1D", "AveragePool1DGradient"),
    ("AveragePool2D", "AveragePool2DGradient"),
    ("AveragePool3D", "AveragePool3DGradient"),
];

pub(super) fn declare(registry: &mut Registry) {
    let max_docs = (
        "The greatest value under each stop of a window, over images of 1 to 3 dimensions.",
        "The gradient of max pooling. Every element that ties for a maximum gets all of it.",
    );
    let average_docs = (
        "The mean under each stop of a window, over images of 1 to 3 dimensions.",
        "The gradient of average pooling.",
    );
    for (names, average, docs) in [(MAX, false, max_docs), (AVERAGE, true, average_docs)] {
        let with_arguments = |declaration| {
            let declaration = DILATION
                .declare(WindowArgs::declare(declaration))
                .argument("global_pooling", false, "Whether the window is the whole image.")
                .pure();
            match average {
                true => declaration.argument(
                    "count_include_pad",
                    false,
                    "Whether padding counts as zeros.",
                ),
                false => declaration,
            }
        };
        for (name, gradient_name) in names {
            let forward = Declaration::new(name, move |args| Pool::read(args, average));
            registry.add(with_arguments(forward).doc(docs.0));
            let gradient = Declaration::new(gradient_name, move |args| {
                Pool::read(args, average).map(PoolGradient)
            });
            registry.add(with_arguments(gradient).doc(docs.1).signature("X, Y, dY -> dX"));
        }
    }
    cuda::declare(registry);
}

#[derive(Clone)]
pub(super) struct Pool {
    pooling: Pooling,
    /// `None` for the whole image.
    window: Option<WindowArgs>,
    order: Order,
}

impl Pool {
    fn read(args: &Args, average: bool) -> Result<Self> {
        let global = args.get("global_pooling")?;
        let window = WindowArgs::read(args, true, global)?;
        let all = |sizes: &Sizes, value| sizes.iter().all(|size| *size == value);
        if !all(&window.dilation, 1) {
            return Err(OpError::argument("dilation", "must be 1 for pooling"));
        }
        if global && !(all(&window.stride, 1) && all(&window.pads, 0)) {
            return Err(OpError::argument("global_pooling", "excludes strides and pads"));
        }
        if !global
            && window.pads.iter().zip(window.kernel.iter().cycle()).any(|(pad, size)| pad >= size)
        {
            return Err(OpError::argument("pad", "must be smaller than the kernel"));
        }
        let pooling = match average {
            true => Pooling::Average { count_padding: args.get("count_include_pad")? },
            false => Pooling::Max,
        };
        Ok(Self { pooling, window: (!global).then_some(window), order: args.get("order")? })
    }

    /// Whether it can take a convolution's sums band by band.
    pub(super) fn follows_products(&self) -> bool {
        self.window.is_some() && self.order == Order::ChannelsLast
    }

    /// This pooling of images of type `ty`, after `finish`.
    pub(super) fn after<'a>(&self, ty: &ArrayType, finish: Finish<'a>) -> Result<Pooled<'a>> {
        let window = self.plan(&Inputs::new(&[Operand::Type(ty)]))?.0;
        Ok(Pooled { finish, window, how: self.pooling.reduction() })
    }

    /// Checks X. Returns the window, and the shapes of X and of Y.
    fn plan(&self, inputs: &Inputs) -> Result<(Window, Images, Shape)> {
        let x = ImageShape::of(inputs, 0, self.order, usize::from(self.window.is_some()))?;
        let images = x.images();
        ensure!(images.each() > 0, "the images in {} are empty", x.shape());
        let (window, sizes) = match &self.window {
            Some(window) => window.over(x.sizes)?,
            None => {
                let all = Span { input: images.pixels, kernel: images.pixels, ..Span::UNIT };
                (Window([Span::UNIT, Span::UNIT, all]), Sizes::from_elem(1, x.sizes.len()))
            }
        };
        Ok((window, images, ImageShape { sizes: &sizes, ..x }.shape()))
    }
}

impl Operator for Pool {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, self.plan(inputs)?.2);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (window, images, _) = self.plan(inputs)?;
        Ok(self.pooling.forward(&window, images, inputs.slice(0)?, outputs.slice(0)?)?)
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        let (window, _, shape) = self.plan(inputs)?;
        Ok(shape.elements().saturating_mul(window.taps()) as u64)
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.order.stand_in(rank, |order| Self { order, ..self.clone() })
    }
}

struct PoolGradient(Pool);

impl Operator for PoolGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let y_shape = self.0.plan(inputs)?.2;
        inputs.expect(1, DType::F32, &y_shape)?;
        inputs.expect(2, DType::F32, &y_shape)?;
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (window, images, _) = self.0.plan(inputs)?;
        let values = [inputs.slice(0)?, inputs.slice(1)?, inputs.slice(2)?];
        Ok(self.0.pooling.backward(&window, images, values, outputs.slice(0)?)?)
    }

    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        self.0.flops(inputs, outputs)
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let stand_in =
            self.0.order.stand_in(rank, |order| Self(Pool { order, ..self.0.clone() }))?;
        Some(stand_in.with_images(Positions::All, Positions::All))
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn windows() {
        let line = || f32s([1, 1, 5], [1, 5, 2, 4, 3]);
        let pool = |name| case(name).arg("kernels", [2]).arg("strides", [2]).input(line());
        pool("MaxPool").gives([f32s([1, 1, 2], [5, 4])]);
        pool("MaxPool1D").arg("legacy_pad", 3).gives([f32s([1, 1, 3], [5, 4, 3])]);
        pool("AveragePool").arg("legacy_pad", 2).gives([f32s([1, 1, 3], [3, 3, 3])]);
        let padded = pool("AveragePool").arg("pads", [1, 0]);
        padded.gives([f32s([1, 1, 3], [1.0, 3.5, 3.5])]);
        padded.arg("count_include_pad", true).gives([f32s([1, 1, 3], [0.5, 3.5, 3.5])]);
        // A stride beyond the kernel makes the "same" padding negative.
        let sparse = case("MaxPool").arg("kernels", [1]).arg("strides", [5]).arg("legacy_pad", 2);
        sparse.input(line()).gives([f32s([1, 1, 1], [2])]);
    }

    #[test]
    fn layouts() {
        let global =
            |name| case(name).arg("global_pooling", true).input(f32s([1, 2, 1, 2], [1, 2, 5, 3]));
        global("MaxPool").gives([f32s([1, 2, 1, 1], [2, 5])]);
        global("AveragePool").gives([f32s([1, 2, 1, 1], [1.5, 4.0])]);
        global("AveragePool").arg("order", "NHWC").gives([f32s([1, 1, 1, 2], [3.0, 2.5])]);
        let planes = f32s([1, 2, 2, 3], [1, 2, 3, 4, 5, 6, 6, 5, 4, 3, 2, 1]);
        case("MaxPool").arg("kernel", 2).input(planes).gives([f32s([1, 2, 1, 2], [5, 6, 6, 5])]);
        case("MaxPool").arg("kernel", 2).input(zeros([0, 2, 3, 3])).gives([zeros([0, 2, 2, 2])]);
    }

    #[test]
    fn gradients() {
        let x = f32s([1, 2, 3], [1, 1, 0, 2, 5, 3]);
        let inputs = [x, f32s([1, 2, 2], [1, 1, 5, 5]), f32s([1, 2, 2], [2, 4, 6, 8])];
        let gradient = |name| case(name).arg("kernels", [2]).inputs(inputs.clone());
        gradient("MaxPoolGradient").gives([f32s([1, 2, 3], [2, 6, 0, 0, 14, 0])]);
        gradient("AveragePoolGradient").gives([f32s([1, 2, 3], [1, 3, 2, 3, 7, 4])]);
        let pooled = f32s([1, 2, 1], [3, 6]);
        let global = case("AveragePoolGradient").arg("global_pooling", true);
        let global = global.inputs([zeros([1, 2, 3]), pooled.clone(), pooled]);
        global.gives([f32s([1, 2, 3], [1, 1, 1, 2, 2, 2])]);
        gradient("MaxPoolGradient").arg("kernels", [3]).fails("must have the shape [1, 2, 1]");
    }

    #[test]
    fn bad_windows() {
        let pool = || case("MaxPool").input(zeros([1, 1, 4, 4]));
        pool().fails("`kernel` is required");
        pool().arg("kernel", 5).fails("does not fit");
        pool().arg("kernels", [2]).fails("too few dimensions");
        pool().arg("kernel", 2).arg("stride", 0).fails("`stride` must lie between 1");
        pool().arg("kernel", 2).arg("pad", 2).fails("smaller than the kernel");
        pool().arg("kernel", 2).arg("pads", [1, 1]).fails("must have 4 values");
        pool().arg("kernel", 2).arg("dilation", 2).fails("must be 1");
        pool().arg("kernel", 2).arg("pad", 1).arg("legacy_pad", 2).fails("excludes explicit pads");
        pool().arg("kernel", 2).arg("order", "CHWN").fails("NCHW or NHWC");
        pool().arg("global_pooling", true).arg("stride", 2).fails("excludes strides");
        case("MaxPool").arg("kernel", 1).input(zeros([1, 1, 0, 4])).fails("empty");
    }
}
