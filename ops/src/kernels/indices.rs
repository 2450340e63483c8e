//! Lists of indices, and the loops that follow them.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};
use varflow::parallel;

use super::block::CACHE_LINE;
use super::copy::BYTES_PER_WORK;
use super::cuts::parts_for;
use super::simd::{self, with_isa};
use super::split::{for_chunks_of, for_elements, for_rows};

/// The bytes of a row that takes much longer to update than to skip.
const WIDE_ROW: usize = 128;
/// How many entries a thread looks through at a time, for those in its share of a table.
const SIFTED: usize = 256;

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
    fn starting_at(self, first: usize) -> impl Iterator<Item = usize> {
        let step = self.step();
        let (mut table, mut position) = (first / self.chosen, first % self.chosen);
        std::iter::repeat_with(move || {
            if position == self.chosen {
                (table, position) = (table + 1, 0);
            }
            position += 1;
            table * self.rows + wrapped(self.indices.get(table * step + position - 1), self.rows)
        })
    }

    /// Copies the chosen rows, of `width` bytes, to `target`.
    pub fn gather(self, target: &mut [u8], tables: &[u8], width: usize) {
        match width {
            4 => self.gather_words::<u32>(cast_slice_mut(target), cast_slice(tables)),
            8 => self.gather_words::<u64>(cast_slice_mut(target), cast_slice(tables)),
            _ => for_rows(target, width, width / BYTES_PER_WORK + 8, |first, target| {
                for (target, row) in target.chunks_mut(width).zip(self.starting_at(first)) {
                    target.copy_from_slice(&tables[row * width..][..width]);
                }
            }),
        }
    }

    fn gather_words<W: Copy + Send + Sync>(self, target: &mut [W], tables: &[W]) {
        for_elements(target, 4, |first, mut target| {
            let (mut table, mut position) = (first / self.chosen, first % self.chosen);
            while let Some(run) = target.split_off_mut(..target.len().min(self.chosen - position))
                && !run.is_empty()
            {
                let words = &tables[table * self.rows..][..self.rows];
                let start = table * self.step() + position;
                match self.indices {
                    Indices::I32(indices) => pick(run, words, &indices[start..]),
                    Indices::I64(indices) => pick(run, words, &indices[start..]),
                }
                (table, position) = (table + 1, 0);
            }
        });
    }

    /// How far apart the indices of successive tables are.
    fn step(self) -> usize {
        if self.indices.len() > self.chosen { self.chosen } else { 0 }
    }

    /// Calls `body` on each row of `values` with its chosen row of each of `tables`, which is empty
    /// if the table is. Threads share out the tables' rows, so each gets its values in order.
    pub fn for_each_row<T: Send + Sync, const N: usize>(
        self,
        (values, width): (&[T], usize),
        tables: [&mut [T]; N],
        body: impl Fn(&[T], [&mut [T]; N]) + Sync,
    ) {
        let (entries, rows) = (values.len() / width, tables[0].len() / width);
        let update_share = |first: usize, mut tables: [&mut [T]; N]| {
            let len = tables[0].len();
            let (mut chosen, mut own) = (self.starting_at(0), [(0, 0); SIFTED]);
            for batch in (0..entries).step_by(SIFTED) {
                // Without a branch, which would be a guess for every entry.
                let mut count = 0;
                for (entry, row) in (batch..entries.min(batch + SIFTED)).zip(&mut chosen) {
                    own[count] = (entry * width, (row * width).wrapping_sub(first));
                    count += usize::from(own[count].1 < len);
                }
                let own = &own[..count];
                for (index, &(from, start)) in own.iter().enumerate() {
                    if let Some(&(from, start)) = own.get(index + LOOK_AHEAD / 2) {
                        let rows =
                            tables.iter().filter_map(|table| table.get(start..start + width));
                        prefetch(rows.chain([&values[from..from + width]]));
                    }
                    let rows = tables.each_mut().map(|table| table.get_mut(start..start + width));
                    body(&values[from..from + width], rows.map(Option::unwrap_or_default));
                }
            }
        };
        // Each share of the rows goes through all the indices, which pays only for wide rows.
        let work = if width * size_of::<T>() >= WIDE_ROW { entries * width * N } else { 0 };
        match parts_for(work / 4).min(parallel::threads()) {
            1 => update_share(0, tables),
            shares => for_chunks_of(tables, rows.div_ceil(shares) * width, &update_share),
        }
    }
}

fn pick<W: Copy>(target: &mut [W], words: &[W], indices: &[impl Copy + Into<i64>]) {
    for (to, &index) in target.iter_mut().zip(indices) {
        *to = words[wrapped(index.into(), words.len())];
    }
}

/// An index into `size` things, counted from the end if it is negative.
#[inline(always)]
fn wrapped(index: i64, size: usize) -> usize {
    (if index < 0 { index + size as i64 } else { index }) as usize
}

/// Starts fetching the beginning of each row; the processor follows a long one by itself.
#[inline(always)]
fn prefetch<'a, T: 'a>(rows: impl Iterator<Item = &'a [T]>) {
    with_isa!(|isa| for row in rows {
        for line in 0..size_of_val(row).div_ceil(CACHE_LINE * size_of::<f32>()).min(8) {
            isa.f32().prefetch(row.as_ptr().cast::<f32>().wrapping_add(line * CACHE_LINE));
        }
    });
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

impl Bags<'_> {
    /// Sums each bag's rows, of `width` floats, into a row of `y`.
    pub fn sum(&self, y: &mut [f32], table: &[f32], width: usize) {
        match self.indices {
            Some(Indices::I32(rows)) => {
                self.sum_rows(y, table, width, rows.len(), |at| rows[at] as _)
            }
            Some(Indices::I64(rows)) => {
                self.sum_rows(y, table, width, rows.len(), |at| rows[at] as _)
            }
            None => self.sum_rows(y, table, width, table.len() / width, |at| at),
        }
    }

    /// `row_of` gives the row of each of the `entries`.
    fn sum_rows(
        &self,
        y: &mut [f32],
        table: &[f32],
        width: usize,
        entries: usize,
        row_of: impl Fn(usize) -> usize + Copy + Sync,
    ) {
        let work = (entries / self.lengths.len() + 1) * (width + CACHE_LINE);
        for_rows(y, width, work, |first, y| {
            let mut entry: usize = self.lengths[..first].iter().map(|&len| len as usize).sum();
            let start_of = move |entry: usize| row_of(entry.min(entries - 1)) * width;
            with_isa!(|isa| for (y, &len) in y.chunks_mut(width).zip(&self.lengths[first..]) {
                let (own, scale) = (entry..entry + len as usize, self.scale(len as usize));
                let bag = Bag { table, start_of, weights: self.weights, entries: own, scale };
                let done = bag.sum_vectors::<_, 8>(isa, y, 0);
                let done = bag.sum_vectors::<_, 4>(isa, y, done);
                let done = bag.sum_vectors::<_, 2>(isa, y, done);
                let done = bag.sum_vectors::<_, 1>(isa, y, done);
                if done < width {
                    bag.sum_columns::<_, 1>(isa, &mut y[done..], done);
                }
                entry += len as usize;
            });
        });
    }

    /// The reverse of [`sum`](Self::sum): gives each entry its bag's row of `gradient`, scaled.
    pub fn spread(&self, y: &mut [f32], gradient: &[f32], width: usize) {
        for_rows(y, width, width, |first, y| {
            let (mut bag, mut end) = (0, 0);
            with_isa!(|_isa| for (entry, y) in (first..).zip(y.chunks_mut(width)) {
                while end <= entry {
                    (bag, end) = (bag + 1, end + self.lengths[bag] as usize);
                }
                let weight = self.weights.map_or(1.0, |weights| weights[entry]);
                let factor = weight * self.scale(self.lengths[bag - 1] as usize);
                let row = &gradient[(bag - 1) * width..];
                y.iter_mut().zip(row).for_each(|(y, gradient)| *y = factor * gradient);
            });
        });
    }

    #[inline(always)]
    fn scale(&self, len: usize) -> f32 {
        if self.mean && len > 0 { 1.0 / len as f32 } else { 1.0 }
    }
}

struct Bag<'a, F> {
    table: &'a [f32],
    /// Where an entry's row starts. It may be asked past the last entry.
    start_of: F,
    weights: Option<&'a [f32]>,
    entries: Range<usize>,
    scale: f32,
}

impl<F: Fn(usize) -> usize> Bag<'_, F> {
    /// Sums columns from `col` on while `V` whole vectors are left, and returns where it stopped.
    #[inline(always)]
    fn sum_vectors<I: Isa, const V: usize>(&self, isa: I, y: &mut [f32], mut col: usize) -> usize {
        let span = V * isa.f32().len();
        while let Some(y) = y.get_mut(col..col + span) {
            self.sum_columns::<I, V>(isa, &mut y[..span], col);
            col += span;
        }
        col
    }

    /// Fills `y`, which takes up `V` vectors, with the sums of the columns from `col` on.
    #[inline(always)]
    fn sum_columns<I: Isa, const V: usize>(&self, isa: I, y: &mut [f32], col: usize) {
        let (ops, columns) = (isa.f32(), &self.table[col.min(self.table.len())..]);
        let mut sums = [ops.zero(); V];
        for entry in self.entries.clone() {
            let next = columns.as_ptr().wrapping_add((self.start_of)(entry + LOOK_AHEAD));
            for line in 0..(V * ops.len()).div_ceil(CACHE_LINE) {
                ops.prefetch(next.wrapping_add(line * CACHE_LINE));
            }
            let row = &columns[(self.start_of)(entry)..][..y.len()];
            let weight = ops.splat(self.weights.map_or(1.0, |weights| weights[entry]));
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = ops.mul_add(weight, simd::load(isa, &row[index * ops.len()..]), *sum);
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            simd::store(isa, ops.mul(sum, ops.splat(self.scale)), &mut y[index * ops.len()..]);
        }
    }
}
