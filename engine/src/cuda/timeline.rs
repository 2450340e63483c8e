//! A device's streams, and how far each is known to have got.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use super::driver::{Context, Stream};
use super::planner::{Clock, MOST_STREAMS};
use super::{Error, Result};
use crate::sched::device::marks::Point;

/// Shared by the submitting thread, the poller, and every block of memory that the streams use.
pub(super) struct Timeline {
    pub(super) streams: Box<[Stream]>,
    /// Raising one publishes what that work wrote to host memory.
    retired: [AtomicU64; MOST_STREAMS],
    fault: OnceLock<Error>,
}

/// A timeline equals only itself.
impl PartialEq for Timeline {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Timeline {
    pub(super) fn new(context: &Arc<Context>, count: usize, urgent: Option<usize>) -> Result<Self> {
        let streams = (0..count).map(|index| Stream::new(context, Some(index) == urgent));
        let streams = streams.collect::<Result<_>>()?;
        Ok(Self { streams, retired: Default::default(), fault: OnceLock::new() })
    }

    pub(super) fn last_retired(&self, stream: usize) -> Point {
        Point { stream, sequence: self.retired[stream].load(Acquire) }
    }

    pub(super) fn has_retired(&self, point: Point) -> bool {
        point.sequence <= self.last_retired(point.stream).sequence
    }

    /// Notes that an operation has finished, and so all that its clock covers.
    pub(super) fn retire(&self, clock: &Clock) {
        for (retired, &sequence) in self.retired.iter().zip(clock) {
            if retired.load(Acquire) < sequence {
                retired.fetch_max(sequence, Release);
            }
        }
    }

    /// Blocks until the work at `point` has finished, or the device is lost.
    pub(super) fn wait_for(&self, point: Point) {
        if !self.has_retired(point) {
            _ = self.vital(self.streams[point.stream].synchronize());
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Passes on the result of a call without which the order of the streams is unknown. Such a
    /// call fails when the device has had a fault, so a failure counts as one.
    pub(super) fn vital<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            // In case the device is alive after all: its memory is about to be reused.
            self.streams.iter().for_each(|stream| _ = stream.synchronize());
            self.fault.get_or_init(|| error).clone()
        })
    }
}
