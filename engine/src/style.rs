//! The four kinds of body, and how each is called.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::access::{Item, Kind, view_of_run};
use crate::raw::grant::Run;
use crate::{BodyResult, Completion, Sequence};

pub(crate) trait Style<K: Kind, F> {
    /// Whether the operation can outlast its body.
    const DEFERS: bool = false;

    /// # Safety
    /// The running operation was pushed with an access set of this kind and shape, and this is its
    /// only body.
    unsafe fn call(body: F, shape: K::Shape, run: &Run<'_>) -> BodyResult;
}

pub(crate) struct Plain;
pub(crate) struct Fallible;
pub(crate) struct Async;
pub(crate) struct Nested<'s>(PhantomData<&'s ()>);

impl<K: Kind, F: for<'a> FnOnce(Item<'a, K>)> Style<K, F> for Plain {
    #[inline(always)]
    unsafe fn call(body: F, shape: K::Shape, run: &Run<'_>) -> BodyResult {
        // SAFETY: promised by the caller; the view cannot leave the body.
        body(unsafe { view_of_run::<K>(shape, run) });
        Ok(())
    }
}

impl<K: Kind, F: for<'a> FnOnce(Item<'a, K>) -> BodyResult> Style<K, F> for Fallible {
    #[inline(always)]
    unsafe fn call(body: F, shape: K::Shape, run: &Run<'_>) -> BodyResult {
        // SAFETY: as for `Plain`.
        body(unsafe { view_of_run::<K>(shape, run) })
    }
}

impl<K: Kind, F: FnOnce(Completion<K>)> Style<K, F> for Async {
    const DEFERS: bool = true;

    unsafe fn call(body: F, shape: K::Shape, run: &Run<'_>) -> BodyResult {
        // SAFETY: promised by the caller.
        body(unsafe { Completion::new(run, shape) });
        Ok(())
    }
}

impl<'s, K: Kind, F: for<'n> FnOnce(Item<'n, K>, Sequence<'n, 's>)> Style<K, F> for Nested<'s> {
    const DEFERS: bool = true;

    unsafe fn call(body: F, shape: K::Shape, run: &Run<'_>) -> BodyResult {
        let sequence = Sequence::open(run);
        // SAFETY: promised by the caller. The body works for any `'n`, so the view can go only into
        // the sequence's children and variables, and those are gone before the operation ends.
        body(unsafe { view_of_run::<K>(shape, run) }, sequence);
        Ok(())
    }
}
