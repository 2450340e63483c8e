//! Accesses to one variable.

use std::marker::PhantomData;

use super::{Access, Cursor, Kind, Shaped, View};
use crate::raw::handle::{Claims, Handle};
use crate::raw::ticket::Mode;
use crate::sync::Arc;

/// The kind of an access to one variable.
pub trait Single: Kind<Shape = ()> {
    #[doc(hidden)]
    const MODE: Mode;
}

/// An access to one variable, which borrows its handle.
#[must_use = "an access does nothing until it is pushed"]
pub struct Use<'h, K> {
    pub(super) handle: &'h Arc<Handle>,
    kind: PhantomData<fn(K) -> K>,
}

impl<'h, K> Use<'h, K> {
    /// # Safety
    /// The variable holds the type that `K` views, which is `Sync` if `K` only reads.
    #[inline(always)]
    pub(crate) unsafe fn new(handle: &'h Arc<Handle>) -> Self {
        Self { handle, kind: PhantomData }
    }

    /// Also gives the body the version at its place in the order: the number of earlier writes.
    pub fn versioned(self) -> Use<'h, Versioned<K>> {
        Use { handle: self.handle, kind: PhantomData }
    }
}

impl<K> Clone for Use<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Use<'_, K> {}

impl<K: Single> Claims for Use<'_, K> {
    #[inline(always)]
    fn count(&self) -> usize {
        1
    }

    #[inline(always)]
    fn each(&self, visit: &mut impl FnMut(&Arc<Handle>, Mode)) {
        visit(self.handle, K::MODE);
    }
}

impl<K: Single> Access for Use<'_, K> {
    type Kind = K;

    fn shape(&self) {}
}

/// Declares a kind, with the view that it makes from a cursor over its one ticket.
macro_rules! single_kind {
    ($(#[$doc:meta])* $name:ident, $mode:ident, $item:ty, $view:expr) => {
        $(#[$doc])*
        pub struct $name<T>(std::marker::PhantomData<fn(T) -> T>);

        impl<T> $crate::access::Shaped for $name<T> {
            type Shape = ();
        }

        impl<T> $crate::access::Single for $name<T> {
            const MODE: $crate::raw::ticket::Mode = $crate::raw::ticket::Mode::$mode;
        }

        impl<'a, T> $crate::access::View<'a> for $name<T> {
            type Item = $item;

            #[inline(always)]
            unsafe fn view(_: (), cursor: &mut Cursor<'a>) -> $item {
                // SAFETY: the next ticket is granted in this mode, on a variable that holds a `T`.
                unsafe {
                    let cursor = cursor.take(1);
                    $view(cursor, cursor.tickets[0].node().value::<T>())
                }
            }
        }
    };
}
pub(super) use single_kind;

single_kind! {
    /// The kind of [`ReadVar::read`](crate::ReadVar::read).
    Read, READ, &'a T, |_, value: *mut T| &*value
}

single_kind! {
    /// The kind of [`Var::write`](crate::Var::write).
    Write, WRITE, &'a mut T, |_, value: *mut T| &mut *value
}

single_kind! {
    /// The kind of [`Var::overwrite`](crate::Var::overwrite).
    Overwrite, OVERWRITE, &'a mut T, |_, value: *mut T| &mut *value
}

/// The kind of [`Use::versioned`].
pub struct Versioned<K>(PhantomData<K>);

impl<K: Single> Shaped for Versioned<K> {
    type Shape = ();
}

impl<K: Single> Single for Versioned<K> {
    const MODE: Mode = K::MODE;
}

impl<'a, K: Single> View<'a> for Versioned<K> {
    type Item = (super::Item<'a, K>, u64);

    #[inline]
    unsafe fn view(_: Self::Shape, cursor: &mut Cursor<'a>) -> Self::Item {
        let version = cursor.tickets[0].node().version();
        // SAFETY: the same promise.
        (unsafe { K::view((), cursor) }, version)
    }
}
