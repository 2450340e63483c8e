//! The two layouts of images. Kernels work with the channels last; the other is converted.

use std::ops::{Deref, Range};

use super::block::Block;
use super::cuts::{Cuts, parts_for, saturate};
use super::matmul::{Axis, Matrix, copy};
use super::scratch::{Allocated, Scratch};

/// The floats of the images that go through all the steps of a kernel together: what the
/// second-level cache holds.
const CHUNK: usize = 64 << 10;

/// Where an image's channels are among its dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// NCHW.
    ChannelsFirst,
    /// NHWC.
    ChannelsLast,
}

impl Order {
    /// The layout that this is not.
    pub fn other(self) -> Self {
        if self == Self::ChannelsFirst { Self::ChannelsLast } else { Self::ChannelsFirst }
    }
}

/// The shape of a batch of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Images {
    /// Their number.
    pub batch: usize,
    /// The channels of each.
    pub channels: usize,
    /// The pixels of each.
    pub pixels: usize,
    /// Their layout.
    pub order: Order,
}

impl Images {
    /// The floats in an image.
    pub fn each(&self) -> usize {
        self.channels * self.pixels
    }

    /// The same images in another layout.
    pub fn in_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Some of the images, and their values.
    pub fn part<'a>(&self, images: &Range<usize>, values: &'a [f32]) -> (Self, &'a [f32]) {
        let values = &values[images.start * self.each()..images.end * self.each()];
        (Self { batch: images.len(), ..*self }, values)
    }

    /// Whether the values lie as they do with the channels last.
    pub fn lie_channels_last(&self) -> bool {
        self.order == Order::ChannelsLast || self.channels == 1 || self.pixels == 1
    }

    /// Copies the images to the other layout.
    pub fn switch(&self, values: &[f32], out: &mut [f32]) -> Allocated {
        let (outer, inner) = match self.order {
            Order::ChannelsFirst => (self.channels, self.pixels),
            Order::ChannelsLast => (self.pixels, self.channels),
        };
        let rows = Axis::new([(self.batch, self.each()), (inner, 1)]);
        copy(Matrix { values, rows, cols: Axis::new([(outer, inner)]) }, Block::new(out, outer))
    }

    /// The values with the channels last.
    pub fn read<'a>(&self, values: &'a [f32]) -> Allocated<Staged<'a>> {
        if self.lie_channels_last() {
            return Ok(Staged::AsGiven(values));
        }
        let mut switched = Scratch::new(values.len())?;
        self.switch(values, &mut switched)?;
        Ok(Staged::Copied(switched))
    }

    /// The values of some of the images, with the channels last.
    pub fn read_part<'a>(&self, images: &Range<usize>, values: &'a [f32]) -> Allocated<Staged<'a>> {
        let (part, values) = self.part(images, values);
        part.read(values)
    }

    /// Fills `out` with what `fill` writes with the channels last.
    pub fn write(&self, out: &mut [f32], fill: impl FnOnce(&mut [f32]) -> Allocated) -> Allocated {
        if self.lie_channels_last() {
            return fill(out);
        }
        let mut values = Scratch::new(out.len())?;
        fill(&mut values)?;
        self.in_order(Order::ChannelsLast).switch(&values, out)
    }

    /// Like [`Self::write`], for a few images at a time, so that they stay in the cache. `input` is
    /// the shape of what they are made from.
    pub fn write_chunks(
        &self,
        input: &Self,
        out: &mut [f32],
        fill: &(dyn Fn(Range<usize>, &mut [f32]) -> Allocated + Sync),
    ) -> Allocated {
        let each = self.each().max(input.each());
        for_chunks(Block::new(out, self.each()), 1, (each, 1), &|images, mut out| {
            Self { batch: images.len(), ..*self }.write(out.contiguous(), |out| fill(images, out))
        })
    }
}

/// Calls `body` on a few images of `out` at a time: as many as the cache holds, if each takes
/// `floats` of it, but if possible `least`. Each has `rows` rows.
pub fn for_chunks(
    mut out: Block<'_>,
    rows: usize,
    (floats, least): (usize, usize),
    body: &(dyn Fn(Range<usize>, Block<'_>) -> Allocated + Sync),
) -> Allocated {
    let batch = out.rows().checked_div(rows).unwrap_or(0);
    let most = (CHUNK / floats.max(1)).max(least);
    // A few images cannot be shared out evenly. They go in turn, and the loops inside are split.
    let parts = Some(parts_for(batch.saturating_mul(floats)).min(batch / least));
    let parts = parts.filter(|parts| saturate(*parts)).unwrap_or(1);
    out.for_rows(Cuts::new(out.rows(), rows, parts), |band, mut out| {
        for chunk in Cuts::at_most(band.len(), rows, most.saturating_mul(rows)).iter() {
            let images = (band.start + chunk.start) / rows..(band.start + chunk.end) / rows;
            body(images, out.part(chunk, 0..out.cols()))?;
        }
        Ok(())
    })
}

/// An input in the form that a kernel needs.
pub enum Staged<'a> {
    /// It already was.
    AsGiven(&'a [f32]),
    /// It had to be copied.
    Copied(Scratch),
}

impl Deref for Staged<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match self {
            Self::AsGiven(values) => values,
            Self::Copied(values) => values,
        }
    }
}
