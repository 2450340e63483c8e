//! Loops that a body splits over its engine's workers. Outside a body they run serially.

use std::ops::Range;

/// How many threads a loop started here can use.
pub fn threads() -> usize {
    1
}

/// Calls `body` once for each item. Threads take items one at a time, so each should be worth a
/// few microseconds.
pub fn for_each<I>(items: I, body: impl Fn(I::Item) + Sync)
where
    I: IntoIterator<IntoIter: Send>,
{
    items.into_iter().for_each(body);
}

/// Calls `body` on disjoint ranges that cover `0..len`. Where they are cut depends on timing.
pub fn for_ranges(len: usize, body: impl Fn(Range<usize>) + Sync) {
    body(0..len);
}
