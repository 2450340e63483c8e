//! Where a loop is cut into parts for threads.

use std::cell::Cell;
use std::ops::Range;

use varflow::parallel;

/// The least work worth handing to another thread, in cycles: about two microseconds.
const LEAST_CYCLES: usize = 6000;
/// The least work worth cutting up for a thread that is busy now, in case it ends soon.
const LEAST_CYCLES_WHEN_BUSY: usize = 20 * LEAST_CYCLES;
/// Enough parts that a thread which falls behind holds the others up only briefly.
const PARTS_PER_THREAD: usize = 16;

thread_local! {
    /// Whether this thread is in a part of a loop that keeps all threads busy.
    static SATURATED: Cell<bool> = const { Cell::new(false) };
}

/// How many parts a loop of about `cycles` should have.
pub fn parts_for(cycles: usize) -> usize {
    if cycles < 2 * LEAST_CYCLES || SATURATED.get() {
        return 1;
    }
    match parallel::threads() {
        1 => 1,
        _ if cycles < LEAST_CYCLES_WHEN_BUSY && !parallel::has_spare_thread() => 1,
        threads => (cycles / LEAST_CYCLES).min(threads * PARTS_PER_THREAD),
    }
}

/// Whether so many equal parts keep all threads busy nearly to the end.
pub fn saturate(parts: usize) -> bool {
    parts >= 4 * parallel::threads()
}

/// Calls `body` on ranges of the parts of a loop, in parallel. If they [`saturate`] the threads, the
/// loops inside are left whole, since nobody would come to help.
pub fn for_parts(parts: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            SATURATED.set(self.0);
        }
    }
    let saturated = SATURATED.get() || saturate(parts);
    parallel::for_ranges(parts, |range| {
        let _restore = Restore(SATURATED.replace(saturated));
        body(range);
    });
}

/// `0..len` in parts of nearly equal size that start at multiples of a unit.
#[derive(Clone, Copy, Debug)]
pub struct Cuts {
    len: usize,
    unit: usize,
    units: usize,
    parts: usize,
}

impl Cuts {
    /// `parts` parts, or one for each unit if that is fewer.
    pub fn new(len: usize, unit: usize, parts: usize) -> Self {
        let unit = unit.max(1);
        let units = len.div_ceil(unit);
        Self { len, unit, units, parts: parts.min(units).max(1) }
    }

    /// One part.
    pub fn whole(len: usize) -> Self {
        Self { len, unit: len, units: 1, parts: 1 }
    }

    /// Parts for the threads at hand, where the whole loop takes about `cycles`.
    pub fn for_work(len: usize, unit: usize, cycles: usize) -> Self {
        Self::new(len, unit, parts_for(cycles))
    }

    /// As few parts as keep each within `most`, rounded up to a unit.
    pub fn at_most(len: usize, unit: usize, most: usize) -> Self {
        if len <= most { Self::whole(len) } else { Self::new(len, unit, len.div_ceil(most.max(1))) }
    }

    /// The number of parts, at least one.
    pub fn parts(&self) -> usize {
        self.parts
    }

    /// Some parts together.
    #[inline]
    pub fn span(&self, parts: Range<usize>) -> Range<usize> {
        let start = |part: usize| match part {
            0 => 0,
            _ if part >= self.parts => self.len,
            _ => (part * self.units / self.parts * self.unit).min(self.len),
        };
        start(parts.start)..start(parts.end)
    }

    /// The parts in order.
    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.parts).map(move |index| self.span(index..index + 1))
    }
}

/// `range`, moved up by `by`.
pub fn shifted(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
