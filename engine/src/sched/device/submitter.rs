//! Getting an operation to its device, and issuing it there.

use std::collections::VecDeque;

use smallvec::{SmallVec, smallvec};

use super::marks::{Mark, Point};
use super::poller::Flight;
use super::{Device, Memo, Request};
use crate::error::{Cause, contain};
use crate::gauge::Gauge;
use crate::raw::grant::{Granted, Spent};
use crate::raw::op::{Op, OpRef};
use crate::runtime::Runtime;
use crate::sched::executor::Executor;
use crate::sync::{Mutex, SeqCst, fence, now};
use crate::{Error, outcome};

/// The operations that are ready for a device's submitting thread.
#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<InboxState>,
    /// Rises after each change to the state.
    changes: Gauge,
}

#[derive(Default)]
struct InboxState {
    /// Priorities above zero, zero, and below zero.
    ready: [VecDeque<Granted>; 3],
    /// Whether a thread will issue what is added.
    served: bool,
}

impl Inbox {
    /// Waits for an operation. Returns none once the inbox is empty and no longer served.
    fn next(&self) -> Option<Granted> {
        loop {
            let seen = self.changes.level();
            let mut state = self.state.lock();
            let next = state.ready.iter_mut().find_map(VecDeque::pop_front);
            if next.is_some() || !state.served {
                return next;
            }
            drop(state);
            self.changes.wait(seen + 1, None);
        }
    }
}

impl Runtime {
    /// Gives the operation to the device's thread, or back if the engine has no threads.
    fn hand_over(&self, device: &Device, granted: Granted) -> Option<Granted> {
        if self.naive {
            return Some(granted);
        }
        let mut inbox = device.inbox.state.lock();
        inbox.served = inbox.served || self.start_submitter(device.number);
        if !inbox.served {
            return Some(granted);
        }
        inbox.ready[(1 - granted.get().priority().signum()) as usize].push_back(granted);
        drop(inbox);
        device.inbox.changes.add(1);
        None
    }

    #[cold]
    fn start_submitter(&self, number: u16) -> bool {
        // Pairs with the fence in `join_workers`: it sees this device, or we see the dismissal.
        fence(SeqCst);
        let mut threads = self.devices.threads.lock();
        let spawn = || self.spawn_for_device(number, "gpu", Runtime::serve_inbox);
        let thread = (!self.crew.is_dismissed()).then(spawn).flatten();
        thread.map(|thread| threads.push((number, thread))).is_some()
    }

    fn serve_inbox(&self, device: &Device) {
        let poller = self.start_poller(device);
        while let Some(granted) = device.inbox.next() {
            Executor::unseated(self, |executor| executor.issue(device, granted, poller.is_some()));
        }
        poller.into_iter().for_each(|poller| device.join_poller(poller));
    }

    /// Follows the workers' dismissal. What the devices' threads have been given retires first.
    pub(crate) fn join_devices(&self) {
        if self.devices.slots.get().is_none() {
            return;
        }
        let threads = std::mem::take(&mut *self.devices.threads.lock());
        for (number, thread) in threads {
            let inbox = &self.devices.get(number).expect("it has a thread").inbox;
            inbox.state.lock().served = false;
            inbox.changes.add(1);
            // A thread that panics aborts the process, so there is no result to look at.
            _ = thread.join();
        }
    }
}

impl Device {
    fn reason_to_skip(&self, runtime: &Runtime, op: OpRef<'_>) -> Option<Error> {
        outcome::reason_to_skip(runtime, op).or_else(|| {
            let lost = self.lost.lock().clone()?;
            Some(outcome::report(runtime, op, Cause::Returned(lost.into())))
        })
    }

    /// The marks that the operation conflicts with. All are this device's, or it would be parked.
    fn predecessors(op: OpRef<'_>) -> SmallVec<[Point; 8]> {
        let mut points = SmallVec::new();
        for ticket in op.tickets().iter().filter(|ticket| ticket.node().done().needs_attention()) {
            ticket.node().with_rare(|rare| {
                let conflicts = rare.marks.conflicts(ticket.mode().is_exclusive());
                points.extend(conflicts.map(|mark| mark.point));
            });
        }
        points
    }

    fn begin(&self, op: OpRef<'_>, after: &[Point], memo: Option<Memo>) -> Point {
        let stream = op.placement().map(|placement| placement.stream).unwrap_or_default();
        self.backend.begin(Request { stream, urgent: op.priority() > 0, after, memo })
    }
}

impl Executor<'_> {
    /// Parks the operation behind a device's work, or hands it to its own device's thread. Returns
    /// it if it is for this side to run.
    #[inline(always)]
    pub(in crate::sched) fn divert(runtime: &Runtime, granted: Granted) -> Option<Granted> {
        if granted.attention || granted.get().placement().is_some() {
            return Self::divert_doubtful(runtime, granted);
        }
        Some(granted)
    }

    #[inline(never)]
    fn divert_doubtful(runtime: &Runtime, mut granted: Granted) -> Option<Granted> {
        let device = runtime.devices.of(granted.get());
        let own = device.map(|device| device.number);
        for index in 0..granted.get().tickets().len() {
            let ticket = granted.get().tickets()[index];
            match ticket.node().park_on_marks(granted, ticket.mode().is_exclusive(), own) {
                Ok(unhindered) => granted = unhindered,
                Err(awaited) => {
                    runtime.devices.get(awaited).iter().for_each(|other| other.flights.hurry());
                    return None;
                }
            }
        }
        match device {
            Some(device) => runtime.hand_over(device, granted),
            None => Some(granted),
        }
    }

    /// Runs a device's operation here. Unless the device is `polled`, also waits for its work.
    #[inline(never)]
    pub(in crate::sched) fn issue(&mut self, device: &Device, granted: Granted, polled: bool) {
        self.ending.prepare_for(granted.get());
        let op = granted.get();
        if op.placement().is_some_and(|placement| placement.leads_batch) {
            self.issue_batch(device, granted, polled);
        } else if let Some(error) = device.reason_to_skip(self.runtime, op) {
            self.execute(granted, Some(error));
        } else {
            self.issue_one(device, granted, polled);
        }
        if polled { self.dispatch_and_delete() } else { self.dispatch_released() }
    }

    fn issue_one(&mut self, device: &Device, granted: Granted, polled: bool) {
        let (turn, since) = (device.turn.lock(), now());
        device.begin(granted.get(), &Device::predecessors(granted.get()), None);
        let (spent, failure) = self.run_device_body(device, granted, since);
        let (point, receipt) = device.backend.finish();
        if polled {
            let mark = Mark { device: device.number, point };
            let ops = smallvec![self.release_at_issue(spent, failure, mark)];
            return device.flights.add(Flight { ops, mark, receipt, since });
        }
        let op = spent.0.get();
        let lost = receipt.wait().err().map(|cause| device.lose(cause, [op].into_iter()));
        self.runtime.recorder.note_retirement(op, device.number, point.stream, since);
        drop(turn);
        contain(|| drop(receipt));
        let fault =
            lost.map(|lost| outcome::report(self.runtime, op, Cause::Returned(lost.into())));
        self.ending.end(spent, true, failure.or(fault));
    }

    /// Issues a batch's steps as one piece of work. Its leader has waited for all that they need.
    fn issue_batch(&mut self, device: &Device, leader: Granted, polled: bool) {
        let (turn, since) = (device.turn.lock(), now());
        let after = Device::predecessors(leader.get());
        self.execute(leader, None);
        let batch = device.batch.lock().take().expect("a leader is never skipped");
        if !polled {
            drop(turn);
            return self.ending.released.extend(batch.steps);
        }
        let point = device.begin(batch.steps[0].get(), &after, Some(batch.memo));
        let mark = Mark { device: device.number, point };
        let mut ops = SmallVec::with_capacity(batch.steps.len());
        for step in batch.steps {
            let Ok(granted) = step.grant() else { unreachable!("its leader came first") };
            self.ending.prepare_for(granted.get());
            if let Some(error) = device.reason_to_skip(self.runtime, granted.get()) {
                self.execute(granted, Some(error));
                continue;
            }
            device.backend.begin_step(granted.get().tickets());
            let (spent, failure) = self.run_device_body(device, granted, since);
            ops.push(self.release_at_issue(spent, failure, mark));
        }
        device.flights.add(Flight { ops, mark, receipt: device.backend.finish().1, since });
    }

    fn run_device_body(
        &mut self,
        device: &Device,
        granted: Granted,
        since: u64,
    ) -> (Spent, Option<Error>) {
        let (spent, cause) = match device.running.consume(granted, self.context, since) {
            Ok(spent) => (spent, None),
            Err(aftermath) => aftermath.into_plain(),
        };
        let failure = cause.map(|cause| outcome::report(self.runtime, spent.0.get(), cause));
        (spent, failure)
    }

    /// Lets the operation's dependants go. The record stays, to be counted at retirement.
    fn release_at_issue(&mut self, Spent(op): Spent, failure: Option<Error>, mark: Mark) -> Op {
        outcome::settle(op.get(), failure);
        for ticket in op.get().tickets() {
            ticket.node().add_mark(mark, ticket.mode().is_exclusive());
        }
        self.ending.advance_variables(op.get());
        op
    }
}
