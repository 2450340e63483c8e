//! The thread that sees a device's work finish, and retires its operations.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::SmallVec;

use super::marks::Mark;
use super::{Device, DeviceLost, Receipt};
use crate::error::{Cause, contain};
use crate::gauge::Gauge;
use crate::outcome;
use crate::raw::op::{Op, OpRef, flag};
use crate::runtime::Runtime;
use crate::sched::executor::Executor;
use crate::sync::{Acquire, AtomicBool, Mutex, Release, give_way, now, thread};

/// For how many nanoseconds the poller spins after hearing that somebody waits.
const HASTE: u64 = 200_000;
/// Its shortest and longest pause otherwise. Each query competes with launches for the driver.
const PAUSE: std::ops::Range<u64> = 50_000..2_000_000;
/// A pause adds at most this fraction to the time that the work has taken.
const PAUSES_PER_WAIT: u64 = 32;

/// Work that has been issued and has not retired: one operation, or a batch.
pub(super) struct Flight {
    pub(super) ops: SmallVec<[Op; 1]>,
    pub(super) mark: Mark,
    pub(super) receipt: Box<dyn Receipt>,
    pub(super) since: u64,
}

#[derive(Default)]
pub(super) struct Flights {
    /// Apart from `by_stream`, so that the submitting thread never waits for a query.
    fresh: Mutex<Vec<Flight>>,
    /// Oldest first. Locked before `fresh`.
    by_stream: Mutex<Vec<VecDeque<Flight>>>,
    /// Counts flights, and dismissals of the poller.
    added: Gauge,
    /// Counts the same, once dealt with.
    retired: Gauge,
    hurried: Gauge,
    /// Publishes that no flight will be added.
    dismissed: AtomicBool,
}

impl Flights {
    pub(super) fn add(&self, flight: Flight) {
        self.fresh.lock().push(flight);
        self.added.add(1);
    }

    pub(super) fn hurry(&self) {
        self.hurried.add(1);
    }
}

/// What one look at the streams found.
#[derive(Default)]
struct Found {
    finished: Vec<Flight>,
    /// If the device is lost, all the other flights.
    lost: Option<(DeviceLost, Vec<Flight>)>,
    any_left: bool,
}

impl Device {
    /// For a body on this device: returns once all that was issued before it has retired, and the
    /// variables that waited for that to be deleted are gone.
    pub(crate) fn wait_for_retirement(&self) {
        self.flights.hurry();
        self.flights.retired.wait(self.flights.added.level(), None);
    }

    pub(super) fn join_poller(&self, poller: thread::JoinHandle<()>) {
        self.flights.dismissed.store(true, Release);
        self.flights.added.add(1);
        // A thread that panics aborts the process, so there is no result to look at.
        _ = poller.join();
        self.flights.retired.add(1);
    }

    fn look(&self) -> Found {
        let mut streams = self.flights.by_stream.lock();
        for flight in self.flights.fresh.lock().drain(..) {
            let stream = flight.mark.point.stream;
            let count = streams.len().max(stream + 1);
            streams.resize_with(count, VecDeque::new);
            streams[stream].push_back(flight);
        }
        let mut found = Found::default();
        let polled = streams.iter_mut().try_for_each(|flights| {
            let finished = count_finished(flights)?;
            found.finished.extend(flights.drain(..finished));
            Ok(())
        });
        if let Err(cause) = polled {
            let mut rest: Vec<_> = streams.drain(..).flatten().collect();
            rest.sort_by_key(|flight| flight.since);
            let suspects = rest.iter().flat_map(|flight| &flight.ops).map(Op::get);
            found.lost = Some((self.lose(cause, suspects), rest));
        }
        found.any_left = streams.iter().any(|flights| !flights.is_empty());
        found
    }

    /// Shows each stream's oldest operation, and those that keep others parked.
    pub(super) fn inspect_flights(&self, mut look: impl FnMut(OpRef<'_>, u64)) {
        let (streams, fresh) = (self.flights.by_stream.lock(), self.flights.fresh.lock());
        let mut seen_streams = SmallVec::<[usize; 16]>::new();
        for Flight { ops, mark, since, .. } in streams.iter().flatten().chain(&*fresh) {
            for op in ops.iter().map(Op::get) {
                let oldest = !seen_streams.contains(&mark.point.stream);
                seen_streams.extend(oldest.then_some(mark.point.stream));
                if oldest || op.tickets().iter().any(|ticket| ticket.node().is_awaited(mark)) {
                    look(op, *since);
                }
            }
        }
    }
}

/// A stream finishes its work in order, so a few queries serve any number of flights.
fn count_finished(flights: &VecDeque<Flight>) -> Result<usize, String> {
    let (mut finished, mut unfinished, mut probe) = (0, flights.len(), 0);
    while finished < unfinished {
        match flights[probe].receipt.poll()? {
            true => finished = probe + 1,
            false => unfinished = probe,
        }
        probe = finished.midpoint(unfinished);
    }
    Ok(finished)
}

impl Runtime {
    pub(super) fn start_poller(&self, device: &Device) -> Option<thread::JoinHandle<()>> {
        device.flights.dismissed.store(false, Release);
        self.spawn_for_device(device.number, "poll", Runtime::poll)
    }

    fn poll(&self, device: &Device) {
        let flights = &device.flights;
        let (mut hurried, mut hurried_at, mut progress_at) = (0, 0, now());
        loop {
            // In this order: a dismissal that is counted is seen, and one seen follows all flights.
            let (added, dismissed) = (flights.added.level(), flights.dismissed.load(Acquire));
            let Found { finished, lost, any_left } = device.look();
            if !finished.is_empty() || lost.is_some() {
                let count = finished.len() + lost.as_ref().map_or(0, |(_, rest)| rest.len());
                Executor::unseated(self, |executor| executor.retire_all(finished, lost));
                flights.retired.add(count as u64);
                progress_at = now();
            }
            if !any_left {
                if dismissed {
                    return;
                }
                flights.added.wait(added + 1, None);
                progress_at = now();
            }
            if std::mem::replace(&mut hurried, flights.hurried.level()) != hurried {
                hurried_at = now();
            }
            // Time stands still in a model, where a pause would never end.
            if cfg!(loom) || now() < hurried_at + HASTE {
                give_way();
            } else {
                let pause = ((now() - progress_at) / PAUSES_PER_WAIT).clamp(PAUSE.start, PAUSE.end);
                flights.hurried.sleep(hurried + 1, Some(Duration::from_nanos(pause)));
            }
        }
    }
}

impl Executor<'_> {
    fn retire_all(&mut self, finished: Vec<Flight>, lost: Option<(DeviceLost, Vec<Flight>)>) {
        finished.into_iter().for_each(|flight| self.retire(flight, None));
        if let Some((lost, rest)) = lost {
            rest.into_iter().for_each(|flight| self.retire(flight, Some(&lost)));
        }
        self.dispatch_and_delete();
    }

    /// For a device's threads. They run the deletions that they release, so that a device that is
    /// short of memory need not wait for a worker.
    pub(super) fn dispatch_and_delete(&mut self) {
        let is_deletion = |op: &mut Op| op.get().has(flag::DELETES);
        let deletions: Vec<_> = self.ending.released.extract_if(.., is_deletion).collect();
        self.publish();
        for granted in deletions.into_iter().filter_map(Self::park_or_grant) {
            self.prepare_for(&granted);
            self.run(granted);
        }
    }

    fn retire(&mut self, Flight { ops, mark, receipt, since }: Flight, lost: Option<&DeviceLost>) {
        for op in &ops {
            self.runtime.recorder.note_retirement(op.get(), mark.device, mark.point.stream, since);
        }
        contain(|| drop(receipt));
        let report = |op: &Op| {
            let error =
                outcome::report(self.runtime, op.get(), Cause::Returned(lost?.clone().into()));
            outcome::tell_owners(op.get(), &error);
            Some(error)
        };
        // All before any mark goes, since that may let an operator's name be deleted.
        let failures: SmallVec<[_; 1]> = ops.iter().map(report).collect();
        for (op, failure) in ops.iter().zip(&failures) {
            // Writes first: a batch's steps share their mark, and only one of them finds it.
            for ticket in op.get().tickets().iter().filter(|_| failure.is_some()) {
                if ticket.mode().writes() {
                    ticket.node().remove_mark(&mark, failure.as_ref(), &mut self.ending.released);
                }
            }
        }
        for op in ops {
            for ticket in op.get().tickets() {
                ticket.node().remove_mark(&mark, None, &mut self.ending.released);
            }
            self.ending.prepare_for(op.get());
            self.ending.count_end::<false>(op);
        }
    }
}
