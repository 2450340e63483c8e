//! The children of a nested operation.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::access::{Access, Item};
use crate::raw::grant::Run;
use crate::raw::lane::Lane;
use crate::{BoxError, Queue};

/// The order of a nested operation's children, which dereferences to a [`Queue`].
///
/// Children take their parent's place in the order. They reach its data by borrowing: a view that
/// is only read is captured as it is, and one that is written, or disjoint parts of it, is put in
/// variables of the sequence. They can name no other variables. The parent ends when they all
/// have, holds no worker meanwhile, and fails if one of them does.
///
/// ```
/// let engine = varflow::ThreadedEngine::new()?;
/// let (scale, rows) = (engine.var(3), engine.var(vec![1; 8]));
/// engine.push_nested((scale.read(), rows.write()), |(scale, rows), children| {
///     for half in rows.chunks_mut(4) {
///         let half = children.var(half);
///         children.push(half.write(), move |half| half.iter_mut().for_each(|x| *x *= scale));
///         children.push(half.write(), |half| half[0] += 1);
///     }
/// });
/// assert_eq!(rows.get()?, [4, 3, 3, 3, 4, 3, 3, 3]);
/// # Ok::<(), varflow::Error>(())
/// ```
pub struct Sequence<'n, 's: 'n> {
    queue: Queue<'n>,
    /// Not `Send`: one body at a time pushes, which is what fixes the children's order.
    outer: PhantomData<(&'n &'s (), *const ())>,
}

impl<'n, 's> Sequence<'n, 's> {
    pub(crate) fn open(run: &Run<'_>) -> Self {
        let lane = Lane::new(run.runtime.shared(), Some(run.defer(true)));
        Self { queue: Queue::new(lane), outer: PhantomData }
    }

    /// Pushes a last child, which gets the sequence to go on with. This is how a loop decides,
    /// from a value, whether to run again. If that child is skipped, the sequence ends.
    ///
    /// # Panics
    /// As [`Queue::push`] does.
    #[track_caller]
    pub fn then<A: Access, F>(self, access: A, body: F)
    where
        F: for<'a> FnOnce(Item<'a, A::Kind>, Sequence<'n, 's>) + Send + 'n,
    {
        let queue = Queue::new(self.queue.lane.clone());
        self.queue.push(access, move |views| body(views, Sequence { queue, outer: PhantomData }));
    }

    /// Ends the sequence with a failure. The children pushed so far still run.
    #[track_caller]
    pub fn fail(self, error: impl Into<BoxError>) {
        let error = error.into();
        let name =
            crate::current::with_op(|current| current.and_then(|(_, op)| op.name().cloned()));
        crate::Push::new(&self.queue, name).push_fallible((), |()| Err(error));
    }
}

impl<'n> Deref for Sequence<'n, '_> {
    type Target = Queue<'n>;

    fn deref(&self) -> &Queue<'n> {
        &self.queue
    }
}
