//! The input of a convolution as a matrix with a row for each stop of the window.
//!
//! The matrix is never built: its offsets point into the input, or into a padded copy.

use super::Convolution;
use crate::kernels::block::Block;
use crate::kernels::cuts::Cuts;
use crate::kernels::layout::{Order, Staged};
use crate::kernels::matmul::{Axis, Matrix};
use crate::kernels::scratch::{Allocated, Scratch, count};
use crate::kernels::window::{Span, Window};

/// With up to this many channels in a group, a tile can follow each in its own plane, so an input
/// that has its channels first is left that way.
const FEW_CHANNELS: usize = 8;

impl Convolution {
    /// Whether an input in `order` is read from its planes.
    pub(super) fn reads_planes(&self, order: Order) -> bool {
        order == Order::ChannelsFirst && self.inputs <= FEW_CHANNELS
    }
}

/// The patches of a batch.
pub struct Patches<'a> {
    values: Staged<'a>,
    rows: Axis,
    cols: Axis,
    group_stride: usize,
}

impl<'a> Patches<'a> {
    /// Views `input`, having copied it if it must be padded or have its channels moved last.
    pub fn new(conv: &Convolution, input: &'a [f32], order: Order) -> Allocated<Self> {
        let shape = conv.input(order);
        let planar = conv.reads_planes(order);
        let mut values = if planar { Staged::AsGiven(input) } else { shape.read(input)? };
        let (planes, pixel) = if planar { (shape.channels, 1) } else { (1, shape.channels) };

        let spans = conv.window.0;
        let mut sizes = spans.map(|span| span.input);
        if spans.iter().any(|span| span.pad != 0 || span.reach() > span.input) {
            sizes = spans.map(|span| span.reach());
            values = Staged::Copied(pad(&conv.window, &values, conv.batch * planes, pixel)?);
        }
        let steps = [sizes[1] * sizes[2] * pixel, sizes[2] * pixel, pixel];
        let plane = sizes[0] * steps[0];
        let channel = if planar { plane } else { 1 };
        // A step that is never taken may be any size.
        let stops = |dim: usize| (spans[dim].output, spans[dim].stride.saturating_mul(steps[dim]));
        let taps = |dim: usize| (spans[dim].kernel, spans[dim].dilation.saturating_mul(steps[dim]));
        Ok(Self {
            values,
            rows: Axis::new([(conv.batch, planes * plane), stops(0), stops(1), stops(2)]),
            cols: Axis::new([taps(0), taps(1), taps(2), (conv.inputs, channel)]),
            group_stride: conv.inputs * channel,
        })
    }

    /// The patches of one group's channels, with a column for each tap and channel.
    pub fn of_group(&self, group: usize) -> Matrix<'_> {
        Matrix { values: &self.values, rows: self.rows, cols: self.cols }
            .shifted(group * self.group_stride)
    }
}

/// Copies all that the window reaches of each image, with zeros where that is outside.
fn pad(window: &Window, input: &[f32], images: usize, pixel: usize) -> Allocated<Scratch> {
    let [deep, down, across] = window.0;
    let mut padded =
        Scratch::new(count([images, deep.reach(), down.reach(), across.reach(), pixel]))?;
    let source =
        |span: &Span, at: usize| at.checked_add_signed(-span.pad).filter(|at| *at < span.input);
    let start = across.pad.clamp(0, across.reach() as isize) as usize;
    let end = across.input.saturating_add_signed(across.pad).clamp(start, across.reach());

    let cycles = padded.len() / 4;
    let mut lines = Block::new(&mut padded, across.reach() * pixel);
    lines.for_rows(Cuts::for_work(lines.rows(), 1, cycles), |band, mut lines| {
        for (row, line) in band.enumerate() {
            let (plane, y) = (line / down.reach(), line % down.reach());
            let (image, z) = (plane / deep.reach(), plane % deep.reach());
            let target = lines.row(row);
            let (Some(z), Some(y), Some(x)) =
                (source(&deep, z), source(&down, y), source(&across, start))
            else {
                target.fill(0.0);
                continue;
            };
            let first = ((image * deep.input + z) * down.input + y) * across.input + x;
            let inside = &input[first * pixel..][..(end - start) * pixel];
            target[..start * pixel].fill(0.0);
            target[start * pixel..end * pixel].copy_from_slice(inside);
            target[end * pixel..].fill(0.0);
        }
        Ok(())
    })?;
    Ok(padded)
}
