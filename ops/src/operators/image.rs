//! Operators that rearrange images: layouts, channel shuffles, padding and resizing.

#[path = "cuda/image.rs"]
mod cuda;

use super::window::{ImageShape, PAD, with_order};
use super::{
    Args, Arguments, ChannelsLast, Declaration, FromValue, Inputs, Op, OpError, Operator,
    OutputTypes, Outputs, Registry, Result, Role, Value, ensure,
};
use crate::array::{ArrayError, DType};
use crate::kernels::image::{Sources, remap, shuffle_channels};
use crate::kernels::layout::Order;

pub(super) fn declare(registry: &mut Registry) {
    for (name, from, doc) in [
        (
            "NCHW2NHWC",
            Order::ChannelsFirst,
            "Moves the channels from the second dimension to the last.",
        ),
        (
            "NHWC2NCHW",
            Order::ChannelsLast,
            "Moves the channels from the last dimension to the second.",
        ),
    ] {
        registry.add(Declaration::new(name, move |_| Ok(SwitchOrder { from })).doc(doc).pure());
    }
    registry.add(
        with_order(Declaration::new("ChannelShuffle", |args| {
            Ok(ChannelShuffle { groups: args.get("group")?, order: args.get("order")? })
        }))
        .doc("Cuts the channels into groups, and takes one from each in turn.")
        .argument("group", 1, "The number of groups.")
        .pure(),
    );
    registry.add(
        PAD.declare(with_order(Declaration::new("PadImage", PadImage::read)))
            .doc("Pads the rows and columns of images. A negative pad crops.")
            .argument(
                "mode",
                "constant",
                "`constant`, `reflect` (without repeating the edge) or `edge`.",
            )
            .argument("value", 0.0, "The constant.")
            .unsupported("legacy_pad", Some(0.into()))
            .pure(),
    );
    registry.add(
        with_order(Declaration::new("ResizeNearest", |args| {
            let scales = [args.get("height_scale")?, args.get("width_scale")?];
            Ok(ResizeNearest { scales, order: args.get("order")? })
        }))
        .doc("Resizes images, taking each pixel from ⌊position / scale⌋. `scales` overrides the arguments.")
        .signature("X, scales? -> Y")
        .argument("height_scale", 1.0, "The factor for the height.")
        .argument("width_scale", 1.0, "The factor for the width.")
        .pure(),
    );
    cuda::declare(registry);
}

/// The operator that takes images out of the layout `from`.
pub(crate) fn switch_order(from: Order) -> Op {
    let name = if from == Order::ChannelsFirst { "NCHW2NHWC" } else { "NHWC2NCHW" };
    Registry::builtin().build(name, Arguments::new(), 1, 1).expect("it takes no arguments")
}

struct SwitchOrder {
    from: Order,
}

impl Operator for SwitchOrder {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = ImageShape::of(inputs, 0, self.from, 0)?;
        outputs.set(0, DType::F32, ImageShape { order: self.from.other(), ..x }.shape());
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let images = ImageShape::of(inputs, 0, self.from, 0)?.images();
        Ok(images.switch(inputs.slice(0)?, outputs.slice(0)?)?)
    }
}

#[derive(Clone)]
struct ChannelShuffle {
    groups: usize,
    order: Order,
}

impl Operator for ChannelShuffle {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (channels, groups) = (ImageShape::of(inputs, 0, self.order, 0)?.channels, self.groups);
        ensure!(
            channels.checked_rem(groups) == Some(0),
            "{channels} channels do not make {groups} groups"
        );
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let images = ImageShape::of(inputs, 0, self.order, 0)?.images();
        Ok(shuffle_channels(images, self.groups, inputs.slice(0)?, outputs.slice(0)?)?)
    }

    fn role(&self) -> Role {
        if self.order == Order::ChannelsLast { Role::Shuffle(self.groups) } else { Role::Opaque }
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.order.stand_in(rank, |order| Self { order, ..self.clone() })
    }
}

/// The shape of X, which must be images of two dimensions.
fn planes<'a>(inputs: &Inputs<'a>, order: Order) -> Result<ImageShape<'a>> {
    inputs.dims::<4>(0, DType::F32)?;
    ImageShape::of(inputs, 0, order, 2)
}

/// Fills Y from X, given the position in X for each dimension and position in Y.
fn remap_planes(
    inputs: &Inputs,
    outputs: &mut Outputs,
    (order, constant): (Order, f32),
    source: impl Fn(usize, usize) -> Option<usize>,
) -> Result<()> {
    let (x, y) = (planes(inputs, order)?, outputs.array(0)?);
    let sources = |dim: usize| {
        let len = y.shape()[dim + 1 + usize::from(order == Order::ChannelsFirst)];
        let mut positions = Vec::new();
        let bytes = len * size_of::<Option<usize>>();
        positions.try_reserve_exact(len).map_err(|_| ArrayError::OutOfMemory { bytes })?;
        positions.extend((0..len).map(|position| source(dim, position)));
        Result::<_>::Ok(Sources { input: x.sizes[dim], positions })
    };
    let sources = [sources(0)?, sources(1)?];
    Ok(remap(x.images(), &sources, constant, inputs.slice(0)?, y.as_mut_slice()?)?)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PadMode {
    Constant,
    Reflect,
    Edge,
}

impl FromValue for PadMode {
    fn from_value(value: Value) -> Result<Self, String> {
        match &*String::from_value(value)? {
            "constant" => Ok(Self::Constant),
            "reflect" => Ok(Self::Reflect),
            "edge" => Ok(Self::Edge),
            other => Err(format!("must be constant, reflect or edge, but is {other:?}")),
        }
    }
}

#[derive(Clone)]
struct PadImage {
    /// Top, left, bottom and right.
    pads: [i64; 4],
    mode: PadMode,
    value: f32,
    order: Order,
}

impl PadImage {
    /// Where in images of `sizes` a position along `dim` comes from, unless it is the constant.
    fn source(&self, sizes: &[usize], dim: usize, position: usize) -> Option<usize> {
        let (at, last) = (position as i64 - self.pads[dim], sizes[dim] as i64 - 1);
        let source = match self.mode {
            PadMode::Constant => (0..=last).contains(&at).then_some(at)?,
            PadMode::Reflect => last - (last - at.abs()).abs(),
            PadMode::Edge => at.clamp(0, last),
        };
        Some(source as usize)
    }

    fn read(args: &mut Args) -> Result<Self> {
        let pads = match PAD.read(args, i32::MIN)?[..] {
            [] => [0; 4],
            [top, left, bottom, right] => [top, left, bottom, right],
            _ => return Err(OpError::argument("pads", "must have 4 values")),
        };
        Ok(Self {
            pads,
            mode: args.get("mode")?,
            value: args.get("value")?,
            order: args.get("order")?,
        })
    }
}

impl Operator for PadImage {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (x, mut sizes) = (planes(inputs, self.order)?, [0; 2]);
        for (dim, padded) in sizes.iter_mut().enumerate() {
            let (size, before, after) = (x.sizes[dim] as i64, self.pads[dim], self.pads[dim + 2]);
            let reflects = self.mode != PadMode::Reflect || before.max(after) < size;
            ensure!(
                size > 0 && size + before + after > 0 && reflects,
                "the pads {:?} do not fit images of {:?} in the mode {:?}",
                self.pads,
                x.sizes,
                self.mode
            );
            *padded = (size + before + after) as usize;
        }
        outputs.set(0, DType::F32, ImageShape { sizes: &sizes, ..x }.shape());
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let sizes = planes(inputs, self.order)?.sizes;
        remap_planes(inputs, outputs, (self.order, self.value), |dim, position| {
            self.source(sizes, dim, position)
        })
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.order.stand_in(rank, |order| Self { order, ..self.clone() })
    }
}

#[derive(Clone)]
struct ResizeNearest {
    scales: [f32; 2],
    order: Order,
}

impl ResizeNearest {
    /// The scales, unless they are an input whose value is not known yet.
    fn scales(&self, inputs: &Inputs) -> Result<Option<[f32; 2]>> {
        if inputs.len() == 1 {
            return Ok(Some(self.scales));
        }
        inputs.expect(1, DType::F32, &[2])?;
        Ok(inputs.separate(1)?.map(|scales| [scales[0], scales[1]]))
    }
}

impl Operator for ResizeNearest {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = planes(inputs, self.order)?;
        if let Some(scales) = self.scales(inputs)? {
            ensure!(
                scales.iter().all(|scale| *scale > 0.0),
                "the scales {scales:?} must be positive"
            );
            let sizes = [0, 1].map(|dim| (x.sizes[dim] as f32 * scales[dim]) as usize);
            outputs.set(0, DType::F32, ImageShape { sizes: &sizes, ..x }.shape());
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (sizes, scales) =
            (planes(inputs, self.order)?.sizes, self.scales(inputs)?.unwrap_or(self.scales));
        remap_planes(inputs, outputs, (self.order, 0.0), |dim, position| {
            Some(((position as f32 / scales[dim]) as usize).min(sizes[dim] - 1))
        })
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        self.order.stand_in(rank, |order| Self { order, ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn layouts() {
        let (first, last) = (|| f32s([1, 2, 3], 1..=6), || f32s([1, 3, 2], [1, 4, 2, 5, 3, 6]));
        case("NCHW2NHWC").input(first()).gives([last()]);
        case("NHWC2NCHW").input(last()).gives([first()]);
        case("NCHW2NHWC").input(zeros([4])).fails("rank 2 or more");
    }

    #[test]
    fn shuffles() {
        let shuffle = |groups| case("ChannelShuffle").arg("group", groups);
        shuffle(2).input(f32s([1, 4, 2], 0..8)).gives([f32s([1, 4, 2], [0, 1, 4, 5, 2, 3, 6, 7])]);
        let pixel = |groups| shuffle(groups).arg("order", "NHWC").input(f32s([1, 1, 6], 0..6));
        pixel(2).gives([f32s([1, 1, 6], [0, 3, 1, 4, 2, 5])]);
        pixel(3).gives([f32s([1, 1, 6], [0, 2, 4, 1, 3, 5])]);
        pixel(4).fails("6 channels do not make 4 groups");
        pixel(0).fails("do not make 0 groups");
    }

    #[test]
    fn padding() {
        let pad = |mode| {
            case("PadImage")
                .arg("mode", mode)
                .arg("pads", [0, 2, 0, 1])
                .input(f32s([1, 1, 1, 3], 1..=3))
        };
        pad("constant").arg("value", 9.0).gives([f32s([1, 1, 1, 6], [9, 9, 1, 2, 3, 9])]);
        pad("reflect").gives([f32s([1, 1, 1, 6], [3, 2, 1, 2, 3, 2])]);
        pad("edge").arg("pads", [1, -1, 0, 0]).gives([f32s([1, 1, 2, 2], [2, 3, 2, 3])]);
        pad("edge")
            .arg("order", "NHWC")
            .arg("pads", [0, 0, 0, 1])
            .gives([f32s([1, 1, 2, 3], [1, 2, 3, 1, 2, 3])]);
        pad("reflect").arg("pads", [0, 3, 0, 0]).fails("do not fit");
        pad("constant").arg("pads", [0, -2, 0, -1]).fails("do not fit");
        pad("wrap").fails("constant, reflect or edge");
    }

    #[test]
    fn resizing() {
        let resize = || case("ResizeNearest").input(f32s([1, 1, 1, 3], 1..=3));
        resize().arg("width_scale", 1.5).gives([f32s([1, 1, 1, 4], [1, 1, 2, 3])]);
        resize().input(f32s([2], [2.0, 0.7])).gives([f32s([1, 1, 2, 2], [1, 2, 1, 2])]);
        let doubled = f32s([1, 1, 1, 22], (0..22).map(|col| col / 2));
        let wide = case("ResizeNearest").input(f32s([1, 1, 1, 11], 0..11));
        wide.arg("width_scale", 2.0).gives([doubled]);
        resize().arg("height_scale", 0.0).fails("must be positive");
        resize().arg("height_scale", 1e30).fails("beyond the limit");
    }
}
