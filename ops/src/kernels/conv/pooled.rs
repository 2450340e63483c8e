//! A convolution whose output is pooled while it is still in the cache.

use varflow::parallel;

use super::{Convolution, Filter};
use crate::kernels::block::{Block, Finish};
use crate::kernels::cuts::{Cuts, shifted};
use crate::kernels::layout::Order;
use crate::kernels::scratch::{Allocated, Scratch, count};
use crate::kernels::window::{Reduction, Span, Window, reduce};

/// The floats of the convolution's output that exist at a time.
const BAND: usize = 96 << 10;
/// Bands compute the lines that they share twice, so they are cut for this many pooled lines
/// or more.
const LEAST_LINES: usize = 4;
/// With more terms in a sum, that costs more than the way through memory.
const MOST_DEPTH: usize = 256;

/// What follows a convolution's sums.
pub struct Pooled<'a> {
    /// The steps before the pooling. They have no residual.
    pub finish: Finish<'a>,
    /// The pooling's way over the convolution's output.
    pub window: Window,
    /// What it computes.
    pub how: Reduction<'a>,
}

impl Convolution {
    /// Convolves `input` and pools the result. `out` has a row for each pooled pixel.
    pub fn forward_pooled(
        &self,
        (input, order): (&[f32], Order),
        filter: &Filter,
        pooled: &Pooled<'_>,
        mut out: Block<'_>,
    ) -> Allocated {
        let at_once = |conv: &Self, input, window: &Window, out: Block<'_>| {
            let channels = out.cols();
            let mut sums = Scratch::new(count([conv.batch, window.input_pixels(), channels]))?;
            let block = Block::new(&mut sums, channels).finished_by(pooled.finish);
            conv.forward(input, order, filter, block)?;
            reduce(window, pooled.how, &sums, out)
        };
        let [deep, down, across] = pooled.window.0;
        let most_lines = BAND / count([down.stride, across.input, out.cols()]).max(1);
        let most_lines = most_lines.max(LEAST_LINES);
        let is_banded = matches!(filter, Filter::Groups(_))
            && [self.window.0[0], deep] == [Span::UNIT; 2]
            && self.depth() <= MOST_DEPTH
            && (order == Order::ChannelsLast || self.reads_planes(order))
            && down.output > most_lines;
        if !is_banded {
            return at_once(self, input, &pooled.window, out);
        }

        let parts = (self.batch * down.output / LEAST_LINES).min(4 * parallel::threads());
        out.for_rows(Cuts::new(out.rows(), across.output, parts), |rows, mut out| {
            let (first, end) = (rows.start / across.output, rows.end / across.output);
            for image in first / down.output..end.div_ceil(down.output) {
                let input = self.input(order).part(&(image..image + 1), input).1;
                let top = image * down.output;
                let lines = first.max(top)..end.min(top + down.output);
                for band in Cuts::at_most(lines.len(), 1, most_lines).iter() {
                    let stops = shifted(&band, lines.start - top);
                    let needed = down.covered(&stops);
                    let mut conv = Self { batch: 1, ..*self };
                    conv.window.0[1] = self.window.0[1].only(&needed);
                    let window = Window([deep, down.only(&stops).within(&needed), across]);
                    let band = shifted(&band, lines.start - first);
                    let rows = band.start * across.output..band.end * across.output;
                    at_once(&conv, input, &window, out.part(rows, 0..out.cols()))?;
                }
            }
            Ok(())
        })
    }
}
