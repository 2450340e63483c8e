//! A slice that threads take disjoint parts of.

use std::ops::Range;

use crate::parallel::for_ranges;

struct Shared<T>(*mut T);

// SAFETY: threads get disjoint parts only, and the items are `Send`.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn part(&self, range: Range<usize>) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.0.wrapping_add(range.start), range.len())
    }
}

/// Calls `body` on disjoint parts that cover `items`, each with the index of its first item. The
/// parts are chosen as by [`for_ranges`], so items can be as cheap as a single addition.
///
/// ```
/// let engine = varflow::ThreadedEngine::new()?;
/// let x = engine.var(vec![0; 100_000]);
/// engine.push(x.write(), |x| {
///     varflow::parallel::for_parts(x, |first, part| {
///         part.iter_mut().zip(first..).for_each(|(value, index)| *value = 2 * index);
///     });
/// });
/// assert!(x.with(|x| x.iter().zip(0..).all(|(&value, index)| value == 2 * index))?);
/// # Ok::<(), varflow::Error>(())
/// ```
pub fn for_parts<T: Send>(items: &mut [T], body: impl Fn(usize, &mut [T]) + Sync) {
    let shared = Shared(items.as_mut_ptr());
    // SAFETY: the ranges are disjoint and within the slice, which is borrowed until all have ended.
    for_ranges(items.len(), |range| body(range.start, unsafe { &mut *shared.part(range) }));
}
