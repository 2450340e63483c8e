//! A snapshot of what is running and what waits for it.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::error::write_operation;
use crate::raw::op::{OpRef, flag};
use crate::runtime::Runtime;
use crate::sync::now;

/// What an engine was doing at one moment. Print it, or look at its fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StallReport {
    /// Operations pushed whose end has not been counted yet, children and waits apart.
    pub pending: u64,
    /// The operations that have started and not ended, oldest first.
    pub active: Vec<ActiveOperation>,
}

/// An operation that has started and not ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ActiveOperation {
    /// Which one it is.
    pub operation: OperationLabel,
    /// What it is doing.
    pub activity: Activity,
    /// For how long. Workers read the clock once per batch of operations, so this counts from the
    /// start of its batch; a body on a caller's thread may count from the first timed wait or
    /// report that saw it.
    pub elapsed: Duration,
    /// Its variables that other operations are known to wait for. Those that no thread has been
    /// free to look at yet are not listed.
    pub holds: Vec<HeldVariable>,
}

/// Identifies an operation for people.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperationLabel {
    /// The name given to [`Queue::op`](crate::Queue::op); `wait` or `drop` for the engine's own.
    pub name: Option<String>,
    /// Where it was pushed.
    pub location: &'static Location<'static>,
}

/// Why an operation has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// Its body is running.
    Running,
    /// Its [`Completion`](crate::Completion) is outstanding.
    AwaitingCompletion,
    /// Its children have not all ended.
    AwaitingChildren,
    /// Its work is enqueued on a device, and has not finished. Of these, a report lists only each
    /// stream's oldest and those that hold others up.
    AwaitingDevice,
}

/// A variable that an active operation keeps others from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeldVariable {
    /// The name given to [`set_name`](crate::ReadVar::set_name).
    pub name: Option<String>,
    /// Its index in the operation's access set.
    pub access: usize,
    /// How many operations wait for it.
    pub waiting: usize,
    /// The first few of them.
    pub waiters: Vec<OperationLabel>,
}

impl OperationLabel {
    pub(crate) fn of(op: OpRef<'_>) -> Self {
        Self { name: op.name().map(Cow::to_string), location: op.site() }
    }
}

impl ActiveOperation {
    const LISTED_WAITERS: usize = 3;

    fn of(op: OpRef<'_>, activity: Activity, elapsed: Duration) -> Self {
        let holds = op.tickets().iter().enumerate().filter_map(|(access, ticket)| {
            ticket.node().with_rare(|rare| {
                let waiting = rare.waiters().count();
                let first = rare.waiters().take(Self::LISTED_WAITERS);
                let waiters = first.map(|op| OperationLabel::of(op.get())).collect();
                (waiting > 0).then(|| HeldVariable {
                    name: rare.name.clone(),
                    access,
                    waiting,
                    waiters,
                })
            })
        });
        Self { operation: OperationLabel::of(op), activity, elapsed, holds: holds.collect() }
    }
}

impl StallReport {
    pub(crate) fn of(runtime: &Runtime) -> Self {
        if runtime.check_process().is_err() {
            return Self::default();
        }
        // Threads that share a loop run the same operation, and a deferred one may still be running.
        let mut active = std::collections::BTreeMap::new();
        // One reading for all, so that a pause between two of them cannot change their order.
        let now = now();
        let mut note = |op: OpRef<'_>, activity, since| {
            let elapsed = Duration::from_nanos(now.saturating_sub(since));
            let key = (op.tickets().as_ptr().addr(), op.position());
            active.entry(key).or_insert_with(|| ActiveOperation::of(op, activity, elapsed));
        };
        for seat in &runtime.seats {
            seat.inspect(|op| note(op, Activity::Running, seat.public.pace.since()));
        }
        runtime.unfinished.inspect(|op, frame, since| match frame.is_nested() {
            true => note(op, Activity::AwaitingChildren, since),
            false if op.has(flag::REPLAY) => {}
            false => note(op, Activity::AwaitingCompletion, since),
        });
        runtime.devices.inspect(note);
        let mut active: Vec<_> = active.into_values().collect();
        active.sort_by_key(|operation| std::cmp::Reverse(operation.elapsed));
        let ended = runtime.ledger.ended.level();
        Self { pending: runtime.order.lock().position - ended, active }
    }
}

impl fmt::Display for OperationLabel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_operation(out, self.name.as_deref(), self.location)
    }
}

impl fmt::Display for StallReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 32;
        write!(out, "{} pending, {} started", self.pending, self.active.len())?;
        for ActiveOperation { operation, activity, elapsed, holds } in
            self.active.iter().take(LISTED)
        {
            let activity = match activity {
                Activity::Running => "has been running",
                Activity::AwaitingCompletion => "has awaited its completion",
                Activity::AwaitingChildren => "has awaited its children",
                Activity::AwaitingDevice => "has awaited its device",
            };
            write!(out, "\n  {operation} {activity} for {elapsed:.1?}")?;
            for HeldVariable { name, access, waiting, waiters } in holds {
                match name {
                    Some(name) => write!(out, "\n    it holds `{name}`")?,
                    None => write!(out, "\n    it holds the variable of its access {access}")?,
                }
                write!(out, ", with {waiting} waiting")?;
                waiters.iter().try_for_each(|waiter| write!(out, "\n      {waiter}"))?;
            }
        }
        match self.active.len().saturating_sub(LISTED) {
            0 => Ok(()),
            more => write!(out, "\n  and {more} more"),
        }
    }
}
