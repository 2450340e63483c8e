//! Rearranging images on a GPU.

use super::{ChannelShuffle, ImageShape, Order, PadImage, SwitchOrder, planes};
use crate::kernels::cuda::WINDOW;
use crate::kernels::layout::Images;
use crate::kernels::normalize::Channels;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

const FLOAT: usize = size_of::<f32>();

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["NCHW2NHWC", "NHWC2NCHW"], Kernel::of(switch_order));
    registry.add_kernel(&["ChannelShuffle"], Kernel::of(shuffle));
    registry.add_kernel(&["PadImage"], Kernel::of(pad));
}

fn switch_order(op: &SwitchOrder, job: &mut Job) -> Result<()> {
    let Images { batch, channels, pixels, order } =
        ImageShape::of(&job.inputs, 0, op.from, 0)?.images();
    let shape = if order == Order::ChannelsFirst {
        [batch, channels, pixels]
    } else {
        [batch, pixels, channels]
    };
    let (x, y) = (job.input(0)?, job.output(0));
    Ok(job.transpose(y, x, FLOAT, &shape, &[0, 2, 1])?)
}

fn shuffle(op: &ChannelShuffle, job: &mut Job) -> Result<()> {
    let Channels { outer, count, inner } =
        ImageShape::of(&job.inputs, 0, op.order, 0)?.images().into();
    let (x, y) = (job.input(0)?, job.output(0));
    Ok(job.transpose(y, x, FLOAT, &[outer, op.groups, count / op.groups, inner], &[0, 2, 1, 3])?)
}

fn pad(op: &PadImage, job: &mut Job) -> Result<()> {
    let input = planes(&job.inputs, op.order)?;
    let sizes = &job.shape(0)[1 + usize::from(op.order == Order::ChannelsFirst)..][..2];
    let source = |dim, position| op.source(input.sizes, dim, position).map_or(-1, |at| at as i64);
    let sources = (0..2).flat_map(|dim| (0..sizes[dim]).map(move |position| source(dim, position)));
    let sources = job.upload(&sources.collect::<Vec<_>>())?;
    let [from, to] = [input, ImageShape { sizes, ..input }].map(|shape| shape.images().record());
    let (x, y, len) = (job.input(0)?, job.output(0), job.len(0));
    Ok(job.for_each(
        &WINDOW,
        "remap",
        len,
        &[&y, &x, &from, &to, &input.sizes[1], &sizes[1], &sources, &op.value],
    )?)
}
