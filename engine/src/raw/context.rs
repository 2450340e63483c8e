//! What the current thread is doing for an engine.

use std::cell::Cell;
use std::ptr::{NonNull, null};

use super::op::{Header, OpRef, flag};
use super::seat::Seated;
use crate::runtime::Runtime;
use crate::sync::thread_local;

thread_local! {
    static CURRENT: Cell<*const ()> = const { Cell::new(null()) };
}

/// Exists while a thread runs bodies, destructors or a wait's closure: all count as "in a body".
pub(crate) struct Context<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) seat: Option<&'a Seated<'a>>,
    op: Cell<Option<NonNull<Header>>>,
    /// What was current before.
    outer: *const (),
}

impl<'a> Context<'a> {
    #[inline]
    pub(crate) fn enter<R>(
        runtime: &'a Runtime,
        seat: Option<&'a Seated<'a>>,
        work: impl FnOnce(&Context<'a>) -> R,
    ) -> R {
        let outer = CURRENT.with(Cell::get);
        let context = Context { runtime, seat, op: Cell::new(None), outer };
        CURRENT.with(|current| current.set((&raw const context).cast()));
        let unwinding = AbortOnUnwind;
        let result = work(&context);
        std::mem::forget(unwinding);
        CURRENT.with(|current| current.set(outer));
        result
    }

    #[inline]
    pub(crate) fn with<R>(look: impl FnOnce(Option<&Context<'_>>) -> R) -> R {
        // SAFETY: `enter` points this at a value further up our own stack, or at nothing.
        look(unsafe { CURRENT.with(Cell::get).cast::<Context<'_>>().as_ref() })
    }

    /// Like [`with`](Self::with), but sees only a context of `runtime`.
    #[inline]
    pub(crate) fn of<R>(runtime: &Runtime, look: impl FnOnce(Option<&Context<'_>>) -> R) -> R {
        Self::with(|context| look(context.filter(|context| std::ptr::eq(context.runtime, runtime))))
    }

    fn outer(&self) -> Option<&Context<'_>> {
        // SAFETY: as in `with`.
        unsafe { self.outer.cast::<Context<'_>>().as_ref() }
    }

    /// Whether this thread is working for `runtime`, perhaps beneath a call to another engine.
    pub(crate) fn is_anywhere_in(runtime: &Runtime) -> bool {
        Self::with(|context| {
            let mut contexts = std::iter::successors(context, |context| context.outer());
            contexts.any(|context| std::ptr::eq(context.runtime, runtime))
        })
    }

    /// Whether this context was entered from a wait's closure.
    pub(crate) fn is_within_wait(&self) -> bool {
        self.outer()
            .is_some_and(|outer| outer.with_op(|op| op.is_some_and(|op| op.has(flag::WAIT))))
    }

    #[inline]
    pub(crate) fn is_active() -> bool {
        Self::with(|context| context.is_some())
    }

    /// Makes `op` the current operation during `body`, which must not unwind.
    #[inline(always)]
    pub(crate) fn running<R>(&self, op: OpRef<'_>, body: impl FnOnce() -> R) -> R {
        self.op.set(Some(op.0));
        let result = match self.seat {
            Some(seat) => seat.show(op, body),
            None => body(),
        };
        self.op.set(None);
        result
    }

    pub(crate) fn with_op<R>(&self, look: impl FnOnce(Option<OpRef<'_>>) -> R) -> R {
        // SAFETY: `running` is further up our own stack, and borrows the record.
        look(self.op.get().map(|header| unsafe { OpRef::from_raw(header) }))
    }
}

/// Users' panics are caught where they arise. Any other leaves the scheduler half updated.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        // Under loom a panic is how a model fails, and the harness must see it.
        if !cfg!(loom) {
            eprintln!("varflow: the engine itself panicked; aborting");
            std::process::abort();
        }
    }
}
