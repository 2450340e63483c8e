//! The rules of failure: who is skipped, what becomes failed, and who hears of it.

use smallvec::SmallVec;

use crate::error::{Cause, Origin};
use crate::raw::op::{OpRef, flag};
use crate::runtime::Runtime;
use crate::sync::{AtomicU64, Relaxed};
use crate::{Error, ErrorKind};

/// Why a granted operation must not run, if there is a reason.
#[cold]
pub(crate) fn reason_to_skip(runtime: &Runtime, op: OpRef<'_>) -> Option<Error> {
    let strict = op.tickets().iter().filter(|ticket| !ticket.mode().ignores_failure());
    let inherited =
        strict.fold(None, |found, ticket| Error::earliest(found, ticket.node().failure()));
    inherited.or_else(|| {
        let kind = interruption(runtime, op).filter(|_| !op.has(flag::UNSKIPPABLE))?;
        Some(attribute(runtime, op, Cause::Engine(kind)))
    })
}

/// Whether the operation has been asked to stop.
#[inline]
pub(crate) fn interruption(runtime: &Runtime, op: OpRef<'_>) -> Option<ErrorKind> {
    if op.group().is_some_and(|group| group.is_cancelled()) {
        return Some(ErrorKind::Cancelled);
    }
    runtime.is_shut_down().then_some(ErrorKind::ShutDown)
}

/// Makes a failure of `op`, and lists it for the waits that answer for `op`. A failure of this
/// engine that the body only passes on stays the original.
#[cold]
pub(crate) fn report(runtime: &Runtime, op: OpRef<'_>, cause: Cause) -> Error {
    let passed_on = match &cause {
        Cause::Returned(error) => {
            error.downcast_ref::<Error>().filter(|error| runtime.owns(error)).cloned()
        }
        _ => None,
    };
    let error = passed_on.unwrap_or_else(|| {
        let error = attribute(runtime, op, cause);
        runtime.unreported.add(&error, true);
        error
    });
    let outermost = lineage(op).last().and_then(OpRef::owner);
    if let Some(scope) = outermost.filter(|_| error.kind() != ErrorKind::Cancelled) {
        scope.failures.add(&error, false);
    }
    tell_group(op, &error);
    error
}

/// The operation, its parent, and so on.
fn lineage(op: OpRef<'_>) -> impl Iterator<Item = OpRef<'_>> {
    std::iter::successors(Some(op), |op| op.parent())
}

fn attribute(runtime: &Runtime, op: OpRef<'_>, cause: Cause) -> Error {
    // A replay's steps have positions in the same order as the replay itself.
    // A wait has no position of its own, and shares that of the operation before it.
    let position = |op: OpRef<'_>| op.position().saturating_sub(op.has(flag::WAIT).into());
    let placed = lineage(op).filter(|op| !op.has(flag::REPLAY));
    let mut path: SmallVec<_> = placed.map(position).collect();
    path.reverse();
    let origin = Origin {
        engine: runtime.id,
        name: op.name().cloned(),
        site: op.site(),
        place: (path, runtime.failures_made.fetch_add(1, Relaxed)),
        returned: AtomicU64::new(0),
        omitted_in: AtomicU64::new(0),
    };
    Error::of_operation(origin, cause)
}

fn tell_group(op: OpRef<'_>, error: &Error) {
    let requested = |cancelled| cancelled && error.kind() == ErrorKind::Cancelled;
    if let Some(group) = op.group().filter(|group| !requested(group.is_cancelled())) {
        group.failures.add(error, false);
    }
}

/// Marks what an ending operation writes as failed, or as recovered, before it advances.
#[cold]
pub(crate) fn settle(op: OpRef<'_>, failure: Option<Error>) {
    for ticket in op.tickets() {
        let mode = ticket.mode();
        if mode.writes() && (failure.is_some() || mode.clears_failure()) {
            ticket.node().set_failure(failure.clone());
        }
    }
    failure.iter().for_each(|error| tell_owners(op, error));
}

/// Tells the operation's parent or scope, and its group, that it has failed.
pub(crate) fn tell_owners(op: OpRef<'_>, error: &Error) {
    let answers = |is_scope: bool| !is_scope || error.kind() != ErrorKind::Cancelled;
    if let Some(owner) = op.owner().filter(|owner| answers(owner.is_scope())) {
        owner.failures.add(error, false);
    }
    tell_group(op, error);
}

/// Notes that a wait on a variable returns `error`, so that no other wait need.
pub(crate) fn acknowledge(runtime: &Runtime, error: &Error) {
    if let Some(origin) = error.origin() {
        origin.returned.fetch_add(1, Relaxed);
        runtime.unreported.remove(error);
    }
}
