//! Lists of indices, and the loops that follow them.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::copy::{BYTES_PER_WORK, copy_run};
use super::simd::{self, with_isa};
use super::split::for_rows;

/// Integers of either width. Telling them apart costs a predictable branch for each row.
#[derive(Clone, Copy)]
pub enum Indices<'a> {
    I32(&'a [i32]),
    I64(&'a [i64]),
}

impl Indices<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::I32(values) => values.len(),
            Self::I64(values) => values.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, position: usize) -> i64 {
        match self {
            Self::I32(values) => values[position].into(),
            Self::I64(values) => values[position],
        }
    }

    /// The index at `position` into `size` things, counted from the end if it is negative.
    #[inline(always)]
    pub fn resolve(self, position: usize, size: usize) -> usize {
        let index = self.get(position);
        (if index < 0 { index + size as i64 } else { index }) as usize
    }

    pub fn iter(self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(move |position| self.get(position))
    }

    /// The first value that is not in `least..end`.
    pub fn first_outside(self, least: i64, end: i64) -> Option<i64> {
        let outside = |index: i64| (index < least) | (index >= end);
        // With no early exit the usual case, where all is well, is a vector loop.
        let any = with_isa!(|_isa| match self {
            Self::I32(values) => values.iter().fold(false, |any, &i| any | outside(i.into())),
            Self::I64(values) => values.iter().fold(false, |any, &i| any | outside(i)),
        });
        if any { self.iter().find(|&index| outside(index)) } else { None }
    }
}

/// A choice of rows from each of several tables that follow each other.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub indices: Indices<'a>,
    /// The rows in a table.
    pub rows: usize,
    /// How many are chosen from each. If there are more indices than this, each table has its own.
    pub chosen: usize,
}

impl Selection<'_> {
    /// The chosen rows from the `first` on, numbered through all tables.
    #[inline(always)]
    pub fn starting_at(self, first: usize) -> impl Iterator<Item = usize> {
        let step = if self.indices.len() > self.chosen { self.chosen } else { 0 };
        let (mut table, mut position) = (first / self.chosen, first % self.chosen);
        std::iter::repeat_with(move || {
            if position == self.chosen {
                (table, position) = (table + 1, 0);
            }
            position += 1;
            table * self.rows + self.indices.resolve(table * step + position - 1, self.rows)
        })
    }

    /// Copies the chosen rows, of `width` bytes, to `target`.
    pub fn gather(self, target: &mut [u8], tables: &[u8], width: usize) {
        for_rows(target, width, width / BYTES_PER_WORK + 8, |first, target| {
            for (target, row) in target.chunks_mut(width).zip(self.starting_at(first)) {
                copy_run(target, &tables[row * width..]);
            }
        });
    }
}

/// Consecutive groups of rows of a table.
pub struct Bags<'a> {
    /// The rows in each bag. None is negative, and they add up to the number of entries.
    pub lengths: &'a [i32],
    /// The row of each entry, if that is not its position.
    pub indices: Option<Indices<'a>>,
    /// A factor for each entry.
    pub weights: Option<&'a [f32]>,
    /// Whether to divide by the bag's length.
    pub mean: bool,
}

/// Rows are requested this many entries early: about the latency of memory.
const LOOK_AHEAD: usize = 16;
const FLOATS_PER_LINE: usize = 16;

impl Bags<'_> {
    /// Sums each bag's rows, of `width` floats, into a row of `y`.
    pub fn sum(&self, y: &mut [f32], table: &[f32], width: usize) {
        let entries = self.indices.map_or(table.len() / width, Indices::len);
        let work = (entries / self.lengths.len() + 1) * (width + FLOATS_PER_LINE);
        for_rows(y, width, work, |first, y| {
            let mut entry: usize = self.lengths[..first].iter().map(|&len| len as usize).sum();
            with_isa!(|isa| for (y, &len) in y.chunks_mut(width).zip(&self.lengths[first..]) {
                let bag = Bag { bags: self, table, width, entries: entry..entry + len as usize };
                let done = bag.sum_columns::<_, 8>(isa, y, 0);
                let done = bag.sum_columns::<_, 4>(isa, y, done);
                let done = bag.sum_columns::<_, 2>(isa, y, done);
                bag.sum_columns::<_, 1>(isa, y, done);
                entry += len as usize;
            });
        });
    }

    /// The reverse of [`sum`](Self::sum): gives each entry its bag's row of `gradient`, scaled.
    pub fn spread(&self, y: &mut [f32], gradient: &[f32], width: usize) {
        for_rows(y, width, width, |first, y| {
            let bags = gradient.chunks(width).zip(self.lengths);
            let entries =
                bags.flat_map(|(row, &len)| std::iter::repeat_n((row, len), len as usize));
            with_isa!(|_isa| {
                for (y, (entry, (row, len))) in
                    y.chunks_mut(width).zip(entries.enumerate().skip(first))
                {
                    let factor = self.weight(entry) * self.scale(len as usize);
                    y.iter_mut().zip(row).for_each(|(y, gradient)| *y = factor * gradient);
                }
            });
        });
    }

    #[inline(always)]
    fn weight(&self, entry: usize) -> f32 {
        self.weights.map_or(1.0, |weights| weights[entry])
    }

    #[inline(always)]
    fn scale(&self, len: usize) -> f32 {
        if self.mean && len > 0 { 1.0 / len as f32 } else { 1.0 }
    }
}

struct Bag<'a> {
    bags: &'a Bags<'a>,
    table: &'a [f32],
    width: usize,
    entries: std::ops::Range<usize>,
}

impl Bag<'_> {
    /// Sums columns from `col` on, `V` vectors at a time in registers, and returns the first that is
    /// left. With `V = 1` none is.
    #[inline(always)]
    fn sum_columns<I: Isa, const V: usize>(&self, isa: I, y: &mut [f32], mut col: usize) -> usize {
        let ops = isa.f32();
        let span = V * ops.len();
        while col + span <= self.width || (V == 1 && col < self.width) {
            let span = if V == 1 { span.min(self.width - col) } else { span };
            let mut sums = [ops.zero(); V];
            for entry in self.entries.clone() {
                let row = &self.table[self.row(isa, entry, col == 0) * self.width + col..][..span];
                let weight = ops.splat(self.bags.weight(entry));
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = ops.mul_add(weight, simd::load(isa, &row[index * ops.len()..]), *sum);
                }
            }
            let scale = ops.splat(self.bags.scale(self.entries.len()));
            for (index, sum) in sums.into_iter().enumerate() {
                simd::store(isa, ops.mul(sum, scale), &mut y[col + index * ops.len()..]);
            }
            col += span;
        }
        col
    }

    #[inline(always)]
    fn row<I: Isa>(&self, isa: I, entry: usize, look_ahead: bool) -> usize {
        let Some(indices) = self.bags.indices else { return entry };
        if look_ahead && entry + LOOK_AHEAD < indices.len() {
            let start = indices.get(entry + LOOK_AHEAD) as usize * self.width;
            for col in (0..self.width).step_by(FLOATS_PER_LINE) {
                isa.f32().prefetch(self.table.as_ptr().wrapping_add(start + col));
            }
        }
        indices.get(entry) as usize
    }
}
