//! Accesses that let a body run although their variable is failed.

use super::Cursor;
use super::single::single_kind;
use crate::raw::node::Node;
use crate::{BoxError, Error, Result};

single_kind! {
    /// The kind of [`ReadVar::try_read`](crate::ReadVar::try_read).
    TryRead, TRY_READ, Input<'a, T>,
    |cursor: Cursor<'a>, value: *mut T| Input { value: &*value, node: cursor.tickets[0].node() }
}

single_kind! {
    /// The kind of [`Var::try_write`](crate::Var::try_write).
    TryWrite, TRY_WRITE, Output<'a, T>, |cursor, value: *mut T| Output { value: &mut *value, cursor }
}

/// A variable that is read, failed or not.
pub struct Input<'a, T> {
    value: &'a T,
    node: &'a Node,
}

impl<T> Clone for Input<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Input<'_, T> {}

impl<'a, T> Input<'a, T> {
    /// The value, or the variable's failure.
    #[inline]
    pub fn get(&self) -> Result<&'a T> {
        self.failure().map_or(Ok(self.value), Err)
    }

    /// The variable's failure, if it has one.
    #[inline]
    pub fn failure(&self) -> Option<Error> {
        self.node.failure()
    }

    /// The value, which a failed writer may have left half changed.
    #[inline]
    pub fn value(&self) -> &'a T {
        self.value
    }

    /// The number of writes before this operation.
    pub fn version(&self) -> u64 {
        self.node.version()
    }
}

/// A variable that the body may write, fail, or leave untouched, failed or not.
///
/// Its version rises in each case. If the operation as a whole fails or is skipped, the variable
/// fails like any other that it writes.
pub struct Output<'a, T> {
    value: &'a mut T,
    cursor: Cursor<'a>,
}

impl<'a, T> Output<'a, T> {
    #[inline]
    fn node(&self) -> &'a Node {
        self.cursor.tickets[0].node()
    }

    /// The variable as it stands.
    #[inline]
    pub fn as_input(&self) -> Input<'_, T> {
        Input { value: self.value, node: self.node() }
    }

    /// Clears any failure, and gives the value to write.
    #[inline]
    pub fn write(&mut self) -> &mut T {
        self.node().set_failure(None);
        self.value
    }

    /// Like [`write`](Self::write), for the rest of the operation.
    #[inline]
    pub fn into_mut(self) -> &'a mut T {
        self.node().set_failure(None);
        self.value
    }

    /// Fails this variable alone, and returns the failure so that it can be given to others.
    ///
    /// An input's failure is passed on as it is. Any other error becomes a new failure, as with
    /// [`current::report`](crate::current::report).
    pub fn fail(&mut self, error: impl Into<BoxError>) -> Error {
        let error = crate::current::report_for(self.cursor.runtime, self.cursor.op, error.into());
        self.node().set_failure(Some(error.clone()));
        error
    }
}
