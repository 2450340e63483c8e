//! Shows the stall report the body that a thread without a seat is running.

use std::ptr::NonNull;

use super::context::Context;
use super::grant::{Aftermath, Granted, Spent};
use super::op::{Header, OpRef};
use crate::sync::SpinLock;

/// A running operation, and when it began.
#[derive(Default)]
pub(crate) struct Shown(SpinLock<Option<(NonNull<Header>, u64)>>);

// SAFETY: the pointer stands for an `OpRef`, which is `Send + Sync`.
unsafe impl Send for Shown {}
// SAFETY: as above.
unsafe impl Sync for Shown {}

impl Shown {
    /// [`Granted::consume`], for a body that does not defer its end.
    pub(crate) fn consume(
        &self,
        granted: Granted,
        context: &Context<'_>,
        since: u64,
    ) -> Result<Spent, Box<Aftermath>> {
        *self.0.lock() = Some((granted.get().0, since));
        let result = granted.consume_traceably(context, false);
        *self.0.lock() = None;
        result
    }

    /// `look` must run no user code.
    pub(crate) fn inspect(&self, look: impl FnOnce(OpRef<'_>, u64)) {
        if let Some((header, since)) = *self.0.lock() {
            // SAFETY: `consume` owns the record, and needs this lock before it gives it up.
            look(unsafe { OpRef::from_raw(header) }, since);
        }
    }
}
