//! Visiting an index space in row-major order, a rectangle at a time.
//!
//! Broadcasting, tiling, slicing and transposing all read their sources at some strides while they
//! write their output in order. A walk does that arithmetic once for each rectangle.

use std::ops::Range;

use smallvec::SmallVec;

/// One dimension, with the stride of each of `N` sources along it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis<const N: usize> {
    pub size: usize,
    pub strides: [usize; N],
}

/// At least two axes, innermost first.
pub struct Walk<const N: usize>(SmallVec<[Axis<N>; 6]>);

/// Consecutive positions of a walk: part of a row, or whole rows.
#[derive(Clone, Copy)]
pub struct Tile<const N: usize> {
    pub cols: Axis<N>,
    pub rows: Axis<N>,
    /// Where the first element is in each source.
    pub offsets: [usize; N],
}

impl<const N: usize> Walk<N> {
    /// Takes axes innermost first. It drops those of size 1, and merges those that it can.
    pub fn new(axes: impl IntoIterator<Item = Axis<N>>) -> Self {
        let mut merged = SmallVec::<[Axis<N>; 6]>::new();
        for axis in axes.into_iter().filter(|axis| axis.size != 1) {
            match merged.last_mut() {
                Some(inner) if inner.strides.map(|step| step * inner.size) == axis.strides => {
                    inner.size *= axis.size;
                }
                _ => merged.push(axis),
            }
        }
        while merged.len() < 2 {
            merged.push(Axis { size: 1, strides: [0; N] });
        }
        Self(merged)
    }

    /// The walk over the broadcast of dense sources, whose shapes line up at their last dimensions.
    pub fn broadcast(output: &[usize], sources: [&[usize]; N]) -> Self {
        let mut spans = [1; N];
        Self::new(output.iter().rev().enumerate().map(|(from_end, &size)| {
            let strides = std::array::from_fn(|source| {
                let own = sources[source].iter().rev().nth(from_end).copied().unwrap_or(1);
                let stride = if own == 1 { 0 } else { spans[source] };
                spans[source] *= own;
                stride
            });
            Axis { size, strides }
        }))
    }

    /// The axes, innermost first.
    pub fn axes(&self) -> &[Axis<N>] {
        &self.0
    }

    /// The innermost axis.
    pub fn cols(&self) -> Axis<N> {
        self.0[0]
    }

    /// Covers `output`, which starts at position `start`, with tiles.
    pub fn for_tiles<T>(&self, start: usize, output: &mut [T], body: &dyn Fn(&mut [T], Tile<N>)) {
        let mut done = 0;
        self.visit(start..start + output.len(), &mut |tile| {
            let len = tile.rows.size * tile.cols.size;
            body(&mut output[done..done + len], tile);
            done += len;
        });
    }

    fn visit(&self, positions: Range<usize>, body: &mut dyn FnMut(Tile<N>)) {
        let mut cursor = Cursor { index: SmallVec::from_elem(0, self.0.len()), offsets: [0; N] };
        cursor.advance(&self.0, 0, positions.start);
        let (cols, rows) = (self.0[0], self.0[1]);
        let mut left = positions.len();
        while left > 0 {
            let width = (cols.size - cursor.index[0]).min(left);
            let whole_rows = width == cols.size;
            let height = match rows.size - cursor.index[1] {
                _ if !whole_rows => 1,
                height if height * width <= left => height,
                _ => left / width,
            };
            let (cols, rows) = (Axis { size: width, ..cols }, Axis { size: height, ..rows });
            body(Tile { cols, rows, offsets: cursor.offsets });
            left -= height * width;
            cursor.advance(
                &self.0,
                usize::from(whole_rows),
                if whole_rows { height } else { width },
            );
        }
    }
}

struct Cursor<const N: usize> {
    index: SmallVec<[usize; 6]>,
    offsets: [usize; N],
}

impl<const N: usize> Cursor<N> {
    /// Moves `steps` along the axis `first`, carrying into those outside it.
    #[inline]
    fn advance(&mut self, axes: &[Axis<N>], first: usize, mut steps: usize) {
        for (index, axis) in self.index.iter_mut().zip(axes).skip(first) {
            if steps == 0 {
                return;
            }
            let (old, sum) = (*index, *index + steps);
            (*index, steps) = match sum {
                _ if sum < axis.size => (sum, 0),
                _ if sum == axis.size => (0, 1),
                _ => (sum % axis.size, sum / axis.size),
            };
            for (offset, stride) in self.offsets.iter_mut().zip(axis.strides) {
                *offset = *offset - old * stride + *index * stride;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_visits_the_right_offsets() {
        let walk = Walk::broadcast(&[2, 3, 1, 4, 2], [&[2, 1, 1, 4, 1]]);
        let expected: Vec<_> = (0..48).map(|at| at / 24 * 4 + at / 2 % 4).collect();
        for start in 0..48 {
            for end in start..=48 {
                let mut found = vec![0; end - start];
                walk.for_tiles(start, &mut found, &|found, Tile { cols, rows, offsets }| {
                    for (at, found) in found.iter_mut().enumerate() {
                        let (row, col) = (at / cols.size, at % cols.size);
                        *found = offsets[0] + row * rows.strides[0] + col * cols.strides[0];
                    }
                });
                assert_eq!(found, expected[start..end]);
            }
        }
    }
}
