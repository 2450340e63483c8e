//! Chooses streams, and the fewest waits that order them. There is no CUDA in it.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::sched::device::marks::Point;

pub(super) const MOST_STREAMS: usize = 16;

/// For each stream, the last of its operations that is known to come before some place.
pub(super) type Clock = [u64; MOST_STREAMS];

/// The order among a device's streams. Each unretired operation keeps an `E`, its event.
pub(super) struct Planner<E> {
    streams: Vec<Track<E>>,
    /// Streams before this index are the ones to choose from.
    compute: usize,
    operations: u64,
}

struct Track<E> {
    /// Of the stream's end. Its own entry counts the stream's operations.
    clock: Clock,
    retired: u64,
    unretired: VecDeque<(Clock, E)>,
    last_used: u64,
}

impl<E> Planner<E> {
    pub(super) fn new(streams: usize, compute: usize) -> Self {
        let track =
            |_| Track { clock: [0; _], retired: 0, unretired: VecDeque::new(), last_used: 0 };
        Self { streams: (0..streams).map(track).collect(), compute, operations: 0 }
    }

    /// The stream's last operation.
    pub(super) fn last(&self, stream: usize) -> Point {
        Point { stream, sequence: self.streams[stream].clock[stream] }
    }

    /// The operation that [`close`](Self::close) will end.
    pub(super) fn next(&self, stream: usize) -> Point {
        Point { stream, sequence: self.last(stream).sequence + 1 }
    }

    /// Continues a predecessor's stream if nothing has followed it there, so that chains need no
    /// waits. Otherwise takes the least recently used, so that forks spread out.
    pub(super) fn choose(&self, after: &[Point]) -> usize {
        let last_used = |stream: &usize| self.streams[*stream].last_used;
        let ends = after.iter().filter(|point| point.stream < self.compute);
        let ends = ends.filter(|point| **point == self.last(point.stream));
        let continued = ends.map(|point| point.stream).max_by_key(last_used);
        continued.or_else(|| (0..self.compute).min_by_key(last_used)).unwrap_or(0)
    }

    /// The least recently used compute stream but `stream`, if there is another.
    pub(super) fn other_than(&self, stream: usize) -> Option<usize> {
        let others = (0..self.compute).filter(|other| *other != stream);
        others.min_by_key(|other| self.streams[*other].last_used)
    }

    /// Whether what is next put on `stream` comes after `point` without a further wait.
    pub(super) fn is_after(&self, stream: usize, point: Point) -> bool {
        point.stream == stream || point.sequence <= self.streams[stream].clock[point.stream]
    }

    fn entry(&self, point: Point) -> &(Clock, E) {
        let track = &self.streams[point.stream];
        &track.unretired[(point.sequence - track.retired - 1) as usize]
    }

    /// Puts the rest of `stream` after the given points. Returns the events that it must wait for:
    /// none that has retired, that it is after already, or that another of them comes after.
    pub(super) fn order(&mut self, stream: usize, after: &[Point]) -> SmallVec<[&E; 4]> {
        let mut clock = self.streams[stream].clock;
        let mut waits = SmallVec::<[Point; 4]>::new();
        for &point in after {
            let known = clock[point.stream].max(self.streams[point.stream].retired);
            if point.stream == stream || point.sequence <= known {
                continue;
            }
            let (theirs, _) = self.entry(point);
            waits.retain(|wait| theirs[wait.stream] < wait.sequence);
            waits.push(point);
            clock.iter_mut().zip(theirs).for_each(|(own, theirs)| *own = (*own).max(*theirs));
        }
        self.streams[stream].clock = clock;
        waits.into_iter().map(|point| &self.entry(point).1).collect()
    }

    /// Ends an operation, after which `event` has been recorded.
    pub(super) fn close(&mut self, stream: usize, event: E) -> (Point, Clock) {
        self.operations += 1;
        let track = &mut self.streams[stream];
        track.last_used = self.operations;
        track.clock[stream] += 1;
        track.unretired.push_back((track.clock, event));
        (Point { stream, sequence: track.clock[stream] }, track.clock)
    }

    /// Forgets the operations up to `point`, and gives their events back.
    pub(super) fn retire(&mut self, point: Point) -> impl Iterator<Item = E> {
        let track = &mut self.streams[point.stream];
        let count = point.sequence.saturating_sub(track.retired).min(track.unretired.len() as u64);
        track.retired += count;
        track.unretired.drain(..count as usize).map(|(_, event)| event)
    }
}

#[cfg(test)]
mod tests;
