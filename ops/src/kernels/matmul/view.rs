//! Matrices whose rows and columns each run over several dimensions of an array.
//!
//! Element (i, j) lies at the offset of row i plus that of column j. This covers transposed
//! matrices, filters in any layout, and the patches of a convolution, none of which is ever built.

use std::ops::Range;
use std::sync::LazyLock;

use smallvec::SmallVec;

/// Three window dimensions, and the batch or the channels.
const MOST_DIMS: usize = 4;
/// The offsets that a table holds without allocating.
const INLINE: usize = 512;

/// The offsets of a matrix's rows, or of its columns.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// Lengths and strides, innermost first. Dimensions that continue each other are merged.
    dims: [(usize, usize); MOST_DIMS],
    len: usize,
    last_offset: usize,
}

impl Axis {
    /// Runs over dimensions with these lengths and strides, outermost first.
    #[inline]
    pub fn new<const N: usize>(nested: [(usize, usize); N]) -> Self {
        const { assert!(N <= MOST_DIMS) };
        let mut axis = Self { dims: [(1, 1); MOST_DIMS], len: 1, last_offset: 0 };
        let mut used = 0;
        for (len, stride) in nested.into_iter().rev().filter(|dim| dim.0 != 1) {
            match axis.dims[..used].last_mut() {
                Some(inner) if inner.0.checked_mul(inner.1) == Some(stride) => inner.0 *= len,
                _ => {
                    axis.dims[used] = (len, stride);
                    used += 1;
                }
            }
            axis.len *= len;
            let reach = len.saturating_sub(1).saturating_mul(stride);
            axis.last_offset = axis.last_offset.saturating_add(reach);
        }
        axis
    }

    /// The number of offsets.
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many offsets in a row are consecutive, from each multiple of that number.
    pub fn run(&self) -> usize {
        if self.dims[0].1 == 1 { self.dims[0].0 } else { 1 }
    }
}

/// Part of an [`Axis`], written out. Make each in a `let` of its own: some builds copy the whole
/// table to take it out of a tuple.
#[derive(Default)]
pub struct Offsets {
    values: SmallVec<[usize; INLINE]>,
    /// No value is greater.
    bound: usize,
}

impl Offsets {
    /// Replaces the offsets by those of `range` on `axis`.
    pub fn set(&mut self, axis: &Axis, range: Range<usize>) {
        assert!(range.end <= axis.len);
        self.values.clear();
        self.bound = axis.last_offset;
        let (inner_len, step) = axis.dims[0];
        if inner_len == axis.len {
            return self.extend(range.start * step, step, range.len());
        }
        let mut index = [0; MOST_DIMS];
        let mut rest = range.start;
        for (index, (len, _)) in index.iter_mut().zip(axis.dims) {
            (*index, rest) = (rest % len.max(1), rest / len.max(1));
        }
        while self.values.len() < range.len() {
            let start: usize = index.iter().zip(axis.dims).map(|(index, dim)| index * dim.1).sum();
            let count = (inner_len - index[0]).min(range.len() - self.values.len());
            self.extend(start, step, count);
            index[0] = 0;
            for (index, (len, _)) in index.iter_mut().zip(axis.dims).skip(1) {
                *index += 1;
                if *index < len {
                    break;
                }
                *index = 0;
            }
        }
    }

    /// Copies and then scales, since `SmallVec`'s own `extend` does not vectorise.
    #[inline]
    fn extend(&mut self, mut start: usize, step: usize, mut count: usize) {
        static COUNTING: LazyLock<[usize; INLINE]> = LazyLock::new(|| std::array::from_fn(|at| at));
        while count > 0 {
            let (before, added) = (self.values.len(), count.min(INLINE));
            self.values.extend_from_slice(&COUNTING[..added]);
            let values = self.values[before..].iter_mut();
            match (start, step) {
                (0, 1) => {}
                (_, 1) => values.for_each(|value| *value += start),
                _ => values.for_each(|value| *value = start + *value * step),
            }
            (start, count) = (start.wrapping_add(added.wrapping_mul(step)), count - added);
        }
    }

    /// The offsets.
    pub fn values(&self) -> &[usize] {
        &self.values
    }

    /// Whether each of these offsets plus each of `other`'s is less than `len`.
    pub fn fit_with(&self, other: &Self, len: usize) -> bool {
        self.values.is_empty()
            || other.values.is_empty()
            || self.bound.saturating_add(other.bound) < len
    }
}

/// A read-only matrix inside a slice.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// The slice, from the first element on.
    pub values: &'a [f32],
    /// Where the rows start.
    pub rows: Axis,
    /// Where the elements lie in a row.
    pub cols: Axis,
}

impl<'a> Matrix<'a> {
    /// Contiguous rows, one after another.
    pub fn new(values: &'a [f32], rows: usize, cols: usize) -> Self {
        Self::strided(values, rows, cols, cols)
    }

    /// Contiguous rows that start `stride` apart.
    pub fn strided(values: &'a [f32], rows: usize, cols: usize, stride: usize) -> Self {
        Self { values, rows: Axis::new([(rows, stride)]), cols: Axis::new([(cols, 1)]) }
    }

    /// The distance between rows, if they are contiguous and evenly spaced.
    pub fn row_stride(&self) -> Option<usize> {
        let (len, stride) = self.rows.dims[0];
        (len == self.rows.len && self.cols.run() == self.cols.len).then_some(stride)
    }

    /// The same elements with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self { values: self.values, rows: self.cols, cols: self.rows }
    }

    /// The matrix of the same shape that starts `offset` elements later.
    pub fn shifted(self, offset: usize) -> Self {
        // An empty matrix may start past the end.
        Self { values: self.values.get(offset..).unwrap_or_default(), ..self }
    }
}
