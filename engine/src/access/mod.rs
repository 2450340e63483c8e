//! Access sets, and the views of values that they give a body.
//!
//! | Access | Kind | The body gets |
//! | --- | --- | --- |
//! | [`x.read()`](crate::ReadVar::read) | [`Read<T>`] | `&T` |
//! | [`x.write()`](crate::Var::write) | [`Write<T>`] | `&mut T` |
//! | [`x.overwrite()`](crate::Var::overwrite) | [`Overwrite<T>`] | `&mut T`, even if it is failed |
//! | [`x.try_read()`](crate::ReadVar::try_read) | [`TryRead<T>`] | [`Input<T>`] |
//! | [`x.try_write()`](crate::Var::try_write) | [`TryWrite<T>`] | [`Output<T>`] |
//! | any of those, [`.versioned()`](Use::versioned) | [`Versioned<K>`] | a pair of that and the version |
//! | a [`List`] or `Vec` of one kind, [`reads_at`] or [`writes_at`] | [`Many<K>`] | [`Values<K>`] |
//! | a tuple of access sets, or `()` | the tuple of kinds | the tuple of views |
//! | an `Option` of an access set | `Option<K>` | an `Option` of its view |
#![allow(unsafe_code)]

mod compound;
mod list;
mod picked;
mod single;
mod tolerant;

pub use list::{List, Many, Values, ValuesIter, merge, reads, writes};
pub use picked::{Picked, Position, reads_at, writes_at};
pub use single::{Overwrite, Read, Single, Use, Versioned, Write};
pub use tolerant::{Input, Output, TryRead, TryWrite};

use crate::raw::grant::Run;
use crate::raw::handle::Claims;
use crate::raw::op::OpRef;
use crate::raw::ticket::Ticket;
use crate::runtime::Runtime;

/// What an operation reads and writes. Only this crate implements it.
pub trait Access: Claims {
    /// Says what the body gets. Unlike the access set, it borrows no handle.
    type Kind: Kind;

    #[doc(hidden)]
    fn shape(&self) -> <Self::Kind as Shaped>::Shape;
}

/// The type of an access set. Only this crate implements it.
pub trait Kind: for<'a> View<'a> {}

impl<K: for<'a> View<'a>> Kind for K {}

/// Names the view of a [`Kind`] for one lifetime. The second parameter keeps that lifetime within
/// the values' own, which a generic associated type would force to be `'static`.
pub trait View<'a, Bound = &'a Self>: Shaped {
    /// The view.
    type Item;

    /// # Safety
    /// The next tickets are those of an access set of this kind and shape. They are granted for
    /// `'a` (rule 1), and no other view of them is in use.
    #[doc(hidden)]
    unsafe fn view(shape: Self::Shape, cursor: &mut Cursor<'a>) -> Self::Item;
}

/// What a body gets for an access set of kind `K`.
pub type Item<'a, K> = <K as View<'a>>::Item;

pub(crate) use sealed::{Cursor, Shaped};

mod sealed {
    use super::{OpRef, Runtime, Ticket};

    pub trait Shaped {
        /// What only the value of an access set knows, such as the length of a list.
        type Shape: Copy + Send + Sync + 'static;
    }

    /// An operation's tickets that have no view yet.
    #[derive(Clone, Copy)]
    pub struct Cursor<'a> {
        pub(super) runtime: &'a Runtime,
        pub(super) op: OpRef<'a>,
        pub(super) tickets: &'a [Ticket],
    }

    impl Cursor<'_> {
        /// # Safety
        /// That many tickets are left.
        #[inline(always)]
        pub(super) unsafe fn take(&mut self, count: usize) -> Self {
            // SAFETY: promised above.
            let (taken, rest) = unsafe { self.tickets.split_at_unchecked(count) };
            self.tickets = rest;
            Self { tickets: taken, ..*self }
        }
    }
}

/// # Safety
/// `op` was pushed with an access set of this kind and shape, its grants last for `'a`, and no
/// other view of them is in use.
#[inline(always)]
pub(crate) unsafe fn view<'a, K: Kind>(
    shape: K::Shape,
    runtime: &'a Runtime,
    op: OpRef<'a>,
) -> Item<'a, K> {
    // SAFETY: promised above.
    unsafe { K::view(shape, &mut Cursor { runtime, op, tickets: op.tickets() }) }
}

/// # Safety
/// As for [`view`].
#[inline(always)]
pub(crate) unsafe fn view_of_run<'a, K: Kind>(shape: K::Shape, run: &Run<'a>) -> Item<'a, K> {
    // SAFETY: promised above.
    unsafe { view::<K>(shape, run.runtime, run.op) }
}
