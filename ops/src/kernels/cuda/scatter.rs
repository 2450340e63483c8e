//! Updates of the rows that indices choose, in an order that repeats do not disturb.

use varflow::cuda::Result;

use super::{INDEXED, Launcher, Parameter, Region};
use crate::kernels::indices::Selection;

/// The elements that a kernel built on `for_each_mention` visits.
#[derive(Clone, Copy)]
pub struct Scatter {
    count: usize,
    list: Option<Region>,
    /// The struct `Scatter` of indexed.cu.
    sizes: [usize; 4],
}

impl Scatter {
    /// Each of `len` elements, once.
    pub fn dense(len: usize) -> Self {
        Self { count: len, list: None, sizes: [0; 4] }
    }
}

impl Launcher<'_, '_> {
    /// Groups by row the mentions of a `selection` from `tables`, whose rows have `width` floats.
    pub fn group(&mut self, selection: Selection, tables: usize, width: usize) -> Result<Scatter> {
        let (chosen, rows) = (selection.indices.len(), selection.rows);
        // Tables with indices of their own are as one long table.
        let tables = if chosen > selection.chosen { 1 } else { tables };
        let mention = |(at, index): (usize, i64)| {
            ((at / selection.chosen * rows) as i64 + index.rem_euclid(rows as i64), at as i64)
        };
        let mut mentions: Vec<_> = selection.indices.iter().enumerate().map(mention).collect();
        mentions.sort_unstable();
        let groups = || mentions.chunk_by(|a, b| a.0 == b.0);
        let mut list: Vec<_> = groups().map(|group| group[0].0).collect();
        let distinct = list.len();
        list.push(0);
        groups().for_each(|group| list.push(list[list.len() - 1] + group.len() as i64));
        list.extend(mentions.iter().map(|mention| mention.1));
        let (count, sizes) = (tables * distinct * width, [distinct, rows, chosen, width]);
        Ok(Scatter { count, list: Some(self.upload(&list)?), sizes })
    }

    /// Launches a kernel whose parameters start with those of `for_each_mention`.
    pub fn for_each_mention(
        &mut self,
        kernel: &str,
        scatter: Scatter,
        rest: &[&dyn Parameter],
    ) -> Result<()> {
        let parameters = [&[&scatter.list as _, &scatter.sizes as _], rest].concat();
        self.for_each(&INDEXED, kernel, scatter.count, &parameters)
    }
}
