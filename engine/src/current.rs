//! Calls about the operation whose body is running on this thread.

use crate::error::Cause;
use crate::raw::context::Context;
use crate::raw::op::OpRef;
use crate::runtime::Runtime;
use crate::{BoxError, Error, outcome};

pub(crate) fn with_op<R>(look: impl FnOnce(Option<(&Runtime, OpRef<'_>)>) -> R) -> R {
    Context::with(|context| match context {
        Some(context) => context.with_op(|op| look(op.map(|op| (context.runtime, op)))),
        None => look(None),
    })
}

/// Whether this thread is inside a body, where a blocking wait returns an error.
pub fn is_in_body() -> bool {
    Context::is_active()
}

/// Whether the running operation's group was cancelled, or its engine is shutting down. A long
/// body polls this and returns early. False outside a body.
pub fn is_cancelled() -> bool {
    with_op(|current| {
        current.is_some_and(|(runtime, op)| outcome::interruption(runtime, op).is_some())
    })
}

/// Reports a failure of the running operation without failing what it writes. `wait_all`, and the
/// operation's group and scope, will return it. Give the result to
/// [`Output::fail`](crate::access::Output::fail) to fail single variables.
///
/// Outside a body there is no operation to blame, and the error is handed back.
pub fn report(error: impl Into<BoxError>) -> Result<Error, BoxError> {
    let error = error.into();
    with_op(|current| match current {
        Some((runtime, op)) => Ok(outcome::report(runtime, op, Cause::Returned(error))),
        None => Err(error),
    })
}

/// Blames the running operation if it is `runtime`'s, as a child of `op` would be, or else `op`.
pub(crate) fn report_for(runtime: &Runtime, op: OpRef<'_>, error: BoxError) -> Error {
    let cause = Cause::Returned(error);
    with_op(|current| match current {
        Some((running_on, current)) if running_on.id == runtime.id => {
            outcome::report(runtime, current, cause)
        }
        _ => outcome::report(runtime, op, cause),
    })
}
