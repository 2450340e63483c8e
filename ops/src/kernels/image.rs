//! Kernels that move the pixels or the channels of images without changing them.

use super::block::Block;
use super::cuts::Cuts;
use super::layout::{Images, Order};
use super::matmul::{Axis, Matrix, copy};
use super::scratch::Allocated;
use super::shuffles::interleave;

/// Shorter runs are copied one element at a time.
const SHORT_RUN: usize = 8;

/// Where each row, or each column, of an output comes from.
pub struct Sources {
    /// The size of the input.
    pub input: usize,
    /// The input position for each output position, or `None` for a constant.
    pub positions: Vec<Option<usize>>,
}

/// Builds each of the `images` from its own rows and columns, and from `constant`.
pub fn remap(
    images: Images,
    [rows, cols]: &[Sources; 2],
    constant: f32,
    input: &[f32],
    out: &mut [f32],
) -> Allocated {
    let pixel = if images.order == Order::ChannelsLast { images.channels } else { 1 };
    let follows = |a: &Option<usize>, b: &Option<usize>| a.map(|a| a + 1) == *b;
    let runs: Vec<_> =
        cols.positions.chunk_by(follows).map(|run| (run[0], run.len() * pixel)).collect();
    let (line_in, line_out) = (cols.input * pixel, cols.positions.len() * pixel);
    // Enlarging a plane gives runs that are not worth a call each.
    let one_by_one = pixel == 1 && line_out < SHORT_RUN * runs.len();
    let doubles =
        pixel == 1 && cols.positions.iter().copied().eq((0..2 * line_in).map(|col| Some(col / 2)));
    let cuts = Cuts::for_work(out.len() / line_out, 1, out.len() / 2);
    Block::new(out, line_out).for_rows(cuts, |lines, mut out| {
        let mut last: Option<(usize, &[f32])> = None;
        for (line, out) in lines.zip(out.contiguous().chunks_mut(line_out)) {
            let (plane, row) = (line / rows.positions.len(), line % rows.positions.len());
            let Some(source) = rows.positions[row].map(|row| plane * rows.input + row) else {
                out.fill(constant);
                continue;
            };
            let input = &input[source * line_in..][..line_in];
            if let Some((_, same)) = last.filter(|last| last.0 == source) {
                out.copy_from_slice(same);
            } else if one_by_one {
                if !(doubles && interleave(input, input, out)) {
                    let values =
                        cols.positions.iter().map(|at| at.map_or(constant, |at| input[at]));
                    out.iter_mut().zip(values).for_each(|(place, value)| *place = value);
                }
            } else {
                let mut rest = &mut *out;
                for &(start, len) in &runs {
                    let run = rest.split_off_mut(..len).expect("the runs make up a line");
                    match start {
                        Some(start) => run.copy_from_slice(&input[start * pixel..][..len]),
                        None => run.fill(constant),
                    }
                }
            }
            last = Some((source, out));
        }
        Ok(())
    })
}

/// Deals the channels out as cards from `groups` piles: one from each in turn.
pub fn shuffle_channels(
    images: Images,
    groups: usize,
    input: &[f32],
    out: &mut [f32],
) -> Allocated {
    let Images { batch, channels, pixels, .. } = images;
    let size = channels / groups;
    if !images.lie_channels_last() {
        let rows = Axis::new([(batch, images.each()), (size, pixels), (groups, size * pixels)]);
        let planes = Matrix { values: input, rows, cols: Axis::new([(pixels, 1)]) };
        return copy(planes, Block::new(out, pixels));
    }
    let pile = |group| Pile { values: &input[group * size..], stride: channels };
    deal(&(0..groups).map(pile).collect::<Vec<_>>(), Block::new(out, channels))
}

/// Some channels of each pixel.
pub struct Pile<'a> {
    /// Everything from the first pixel's first channel on.
    pub values: &'a [f32],
    /// The distance between pixels.
    pub stride: usize,
}

/// Fills each row of `out` with a channel from each of the `piles` in turn.
pub fn deal(piles: &[Pile<'_>], mut out: Block<'_>) -> Allocated {
    out.for_rows(Cuts::for_work(out.rows(), 1, out.rows() * out.cols() / 2), |pixels, mut out| {
        for (row, pixel) in pixels.enumerate() {
            let (out, channels) =
                (out.row(row), |pile: usize| &piles[pile].values[pixel * piles[pile].stride..]);
            if piles.len() == 2 && interleave(channels(0), channels(1), out) {
                continue;
            }
            for pile in 0..piles.len() {
                let places = out[pile..].iter_mut().step_by(piles.len());
                places.zip(channels(pile)).for_each(|(place, value)| *place = *value);
            }
        }
        Ok(())
    })
}
