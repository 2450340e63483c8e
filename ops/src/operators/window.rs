//! The arguments that operators on images share: the layout, and the geometry of a window.

use smallvec::SmallVec;

use super::{
    Args, ChannelsLast, Declaration, FromValue, Inputs, OpError, Operator, Result, Value, ensure,
};
use crate::array::{DType, Shape};
use crate::kernels::layout::{Images, Order};
use crate::kernels::window::{Span, Window};

impl FromValue for Order {
    fn from_value(value: Value) -> Result<Self, String> {
        match &*String::from_value(value)? {
            "NCHW" | "nchw" => Ok(Self::ChannelsFirst),
            "NHWC" | "nhwc" => Ok(Self::ChannelsLast),
            other => Err(format!("must be NCHW or NHWC, but is {other:?}")),
        }
    }
}

impl Order {
    /// The stand-in for an operator in this order that only follows its input's layout. `change`
    /// gives the operator for another order.
    pub(super) fn stand_in<O: Operator>(
        self,
        rank: Option<usize>,
        change: impl FnOnce(Self) -> O,
    ) -> Option<ChannelsLast> {
        rank.filter(|_| self == Self::ChannelsFirst)
            .map(|rank| ChannelsLast::new(change(Self::ChannelsLast), rank))
    }
}

/// Declares `order`.
pub(super) fn with_order(declaration: Declaration) -> Declaration {
    declaration.argument("order", "NCHW", "The layout of images: `NCHW` or `NHWC`.")
}

/// The shape of a batch of images or of a filter, with the channels set apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ImageShape<'a> {
    pub batch: usize,
    pub channels: usize,
    pub sizes: &'a [usize],
    pub order: Order,
}

impl<'a> ImageShape<'a> {
    /// The shape of an input that must be `float32` with at least `least` dimensions of pixels.
    pub fn of(inputs: &Inputs<'a>, input: usize, order: Order, least: usize) -> Result<Self> {
        let shape = inputs.shape_of(input, DType::F32)?;
        let rank = least + 2;
        ensure!(
            shape.len() >= rank,
            "input {input} must have rank {rank} or more, but has the shape {shape}"
        );
        let (channels, sizes) = match order {
            Order::ChannelsFirst => (shape[1], &shape[2..]),
            Order::ChannelsLast => (shape[shape.len() - 1], &shape[1..shape.len() - 1]),
        };
        Ok(Self { batch: shape[0], channels, sizes, order })
    }

    pub fn images(&self) -> Images {
        let Self { batch, channels, order, .. } = *self;
        Images { batch, channels, pixels: self.sizes.iter().product(), order }
    }

    pub fn shape(&self) -> Shape {
        let mut shape = Shape::from(self.sizes);
        shape.insert(0, self.batch);
        shape.insert(
            if self.order == Order::ChannelsFirst { 1 } else { shape.len() },
            self.channels,
        );
        shape
    }
}

/// How the padding is chosen: Caffe2's `legacy_pad`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Padding {
    Explicit,
    None,
    Same,
    Caffe,
}

impl FromValue for Padding {
    fn from_value(value: Value) -> Result<Self, String> {
        let code = usize::from_value(value)?;
        let rule = [Self::Explicit, Self::None, Self::Same, Self::Caffe].get(code).copied();
        rule.ok_or_else(|| format!("must be 0 to 3, but is {code}"))
    }
}

/// A value for each dimension of a window.
pub(super) type Sizes = SmallVec<[usize; 3]>;

/// The three ways to give a list for a window.
pub(super) struct Spelling {
    list: &'static str,
    all: &'static str,
    each: &'static [&'static str],
    doc: &'static str,
}

const KERNEL: Spelling = Spelling {
    list: "kernels",
    all: "kernel",
    each: &["kernel_h", "kernel_w"],
    doc: "The window's size in each of 1 to 3 dimensions.",
};
const STRIDE: Spelling = Spelling {
    list: "strides",
    all: "stride",
    each: &["stride_h", "stride_w"],
    doc: "The window's step in each dimension; 1 by default.",
};
pub(super) const DILATION: Spelling = Spelling {
    list: "dilations",
    all: "dilation",
    each: &["dilation_h", "dilation_w"],
    doc: "The distance between the window's taps in each dimension; 1 by default.",
};
pub(super) const PAD: Spelling = Spelling {
    list: "pads",
    all: "pad",
    each: &["pad_t", "pad_l", "pad_b", "pad_r"],
    doc: "The padding before each dimension, then after each; 0 by default.",
};
pub(super) const ADJUSTMENT: Spelling = Spelling {
    list: "adjs",
    all: "adj",
    each: &["adj_h", "adj_w"],
    doc: "How much is added to the end of each dimension of the output; 0 by default.",
};

impl Spelling {
    pub fn declare(&self, declaration: Declaration) -> Declaration {
        let declaration = declaration
            .bare_argument(self.list, self.doc)
            .bare_argument(self.all, "The same, as one value for a plane.");
        let doc = "The same, for one side of a plane; it counts only if all sides are given.";
        self.each.iter().fold(declaration, |declaration, name| declaration.bare_argument(name, doc))
    }

    /// The list, which is empty if it is not given. Its values fit 32 bits, as in Caffe2.
    pub fn read(&self, args: &Args, least: i32) -> Result<Vec<i64>> {
        let mut values: Vec<i64> = args.optional(self.list)?.unwrap_or_default();
        if let Some(value) = args.optional(self.all)? {
            values.resize(self.each.len(), value);
        } else if self.each.iter().all(|name| args.has(name)) {
            for name in self.each {
                values.push(args.get(name)?);
            }
        }
        let allowed = i64::from(least)..=i64::from(i32::MAX);
        if let Some(value) = values.iter().find(|value| !allowed.contains(value)) {
            let problem = format!("must lie between {least} and {}, but has {value}", i32::MAX);
            return Err(OpError::argument(self.all, problem));
        }
        Ok(values)
    }

    /// The list, which must have `len` values of at least `default`.
    pub fn read_sizes(&self, args: &Args, len: usize, default: u8) -> Result<Sizes> {
        let values = self.read(args, default.into())?;
        if !values.is_empty() && values.len() != len {
            let problem = format!("must have {len} values for this kernel, but has {values:?}");
            return Err(OpError::argument(self.list, problem));
        }
        Ok((0..len)
            .map(|at| values.get(at).map_or(default.into(), |value| *value as usize))
            .collect())
    }
}

/// A window, before it meets an input.
#[derive(Clone, Debug)]
pub(super) struct WindowArgs {
    pub kernel: Sizes,
    pub stride: Sizes,
    pub dilation: Sizes,
    pub pads: Sizes,
    padding: Padding,
}

impl WindowArgs {
    /// Declares what [`Self::read`] reads, but for the dilation.
    pub fn declare(declaration: Declaration) -> Declaration {
        let declaration =
            [KERNEL, STRIDE, PAD].iter().fold(declaration, |all, one| one.declare(all));
        with_order(declaration).argument(
            "legacy_pad",
            0,
            "0 pads as given; 1 not at all; 2 so that a size becomes ⌈size / stride⌉; 3 rounds \
             the output's size up, as Caffe's pooling does.",
        )
    }

    /// Reads the arguments. The kernel may be missing only if the window is `global`.
    pub fn read(args: &Args, dilated: bool, global: bool) -> Result<Self> {
        let mut kernel: Sizes =
            KERNEL.read(args, i32::from(!global))?.iter().map(|size| *size as usize).collect();
        if kernel.is_empty() && global {
            kernel.resize(2, 0);
        }
        let rank = kernel.len();
        if !(1..=3).contains(&rank) {
            return Err(OpError::argument("kernel", "is required, with 1 to 3 dimensions"));
        }
        let padding = args.get("legacy_pad")?;
        let padded = !PAD.read(args, 0)?.is_empty();
        if padded && matches!(padding, Padding::None | Padding::Same) {
            return Err(OpError::argument("legacy_pad", "of 1 or 2 excludes explicit pads"));
        }
        let dilation =
            if dilated { DILATION.read_sizes(args, rank, 1)? } else { Sizes::from_elem(1, rank) };
        if padding == Padding::Same && dilation.iter().any(|dilation| *dilation != 1) {
            return Err(OpError::argument("legacy_pad", "of 2 excludes dilation"));
        }
        let (stride, pads) =
            (STRIDE.read_sizes(args, rank, 1)?, PAD.read_sizes(args, 2 * rank, 0)?);
        Ok(Self { kernel, stride, dilation, pads, padding })
    }

    /// The window's way over an input of these sizes, and the sizes of the output.
    pub fn over(&self, sizes: &[usize]) -> Result<(Window, Sizes)> {
        let window = self.spans(sizes, |span, pads| {
            let (input, stride) = (span.input as i64, span.stride as i64);
            let reach = span.dilation as i64 * (span.kernel as i64 - 1) + 1;
            let (pad, output) = match self.padding {
                // Caffe2 rounds towards zero, so a window may hang over the end of a small input.
                Padding::None => (0, (input - reach) / stride + 1),
                Padding::Explicit => {
                    (pads[0], (input + pads[0] + pads[1] - reach).div_euclid(stride) + 1)
                }
                Padding::Same => {
                    let output = (input + stride - 1) / stride;
                    (((output - 1) * stride + reach - input) / 2, output)
                }
                Padding::Caffe => {
                    let room = input + 2 * pads[0] - span.kernel as i64;
                    let output = (room + stride - 1).div_euclid(stride) + 1;
                    let beyond = pads[0] > 0 && (output - 1) * stride >= input + pads[0];
                    (pads[0], output - i64::from(beyond))
                }
            };
            (output > 0).then_some(Span { output: output as usize, pad: pad as isize, ..span })
        })?;
        Ok((window, window.0[3 - sizes.len()..].iter().map(|span| span.output).collect()))
    }

    /// The way of a window whose *output* has these sizes, over the largest input that the
    /// `adjustment` makes, and the sizes of that input.
    pub fn behind(&self, sizes: &[usize], adjustment: &[usize]) -> Result<(Window, Sizes)> {
        ensure!(self.padding != Padding::Caffe, "`legacy_pad` 3 is only for forward windows");
        let mut adjustment = adjustment.iter();
        let window = self.spans(sizes, |span, pads| {
            let whole = (span.input - 1)
                .checked_mul(span.stride)?
                .checked_add(span.kernel + adjustment.next()?)?;
            let input = whole.checked_sub((pads[0] + pads[1]) as usize).filter(|size| *size > 0)?;
            Some(Span { input, output: span.input, pad: pads[0] as isize, ..span })
        })?;
        Ok((window, window.0[3 - sizes.len()..].iter().map(|span| span.input).collect()))
    }

    /// Lets `complete` finish a span for each of `sizes`, given its two pads.
    fn spans(
        &self,
        sizes: &[usize],
        mut complete: impl FnMut(Span, [i64; 2]) -> Option<Span>,
    ) -> Result<Window> {
        let (rank, kernel) = (sizes.len(), &self.kernel);
        ensure!(
            rank <= kernel.len(),
            "the kernel {kernel:?} has too few dimensions for images of {sizes:?}"
        );
        ensure!(!sizes.contains(&0), "images of {sizes:?} have no pixels");
        let mut spans = [Span::UNIT; 3];
        for (dim, span) in spans[3 - rank..].iter_mut().enumerate() {
            let (stride, dilation) = (self.stride[dim], self.dilation[dim]);
            let given = Span { input: sizes[dim], kernel: kernel[dim], stride, dilation, ..*span };
            let pads = [self.pads[dim] as i64, self.pads[rank + dim] as i64];
            *span = complete(given, pads).ok_or_else(|| {
                let pads = &self.pads;
                OpError::Invalid(format!(
                    "the kernel {kernel:?} with pads {pads:?} does not fit images of {sizes:?}"
                ))
            })?;
        }
        Ok(Window(spans))
    }
}
