//! Variables: handles, and the waits on them.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::time::Duration;

use crate::access::{Overwrite, Read, TryRead, TryWrite, Use, Write};
use crate::gauge::Gauge;
use crate::pending::Awaited;
use crate::raw::grant::Run;
use crate::raw::handle::Handle;
use crate::raw::lane::{AtLimit, Lane};
use crate::raw::node::Node;
use crate::raw::op::flag;
use crate::raw::order::Spec;
use crate::raw::ticket::Mode;
use crate::runtime::Runtime;
use crate::sync::{Arc, Mutex};
use crate::{BodyResult, Error, ErrorKind, Pending, Queue, Result, outcome};

/// A handle on a variable, which owns a value of type `T`. Make one with [`Queue::var`].
///
/// Clones name the same variable, and any thread may use them. The value is dropped after the last
/// handle is gone and the last operation on it has ended; dropping a handle never blocks. All that
/// a [`ReadVar`] offers is available here too. `Var<()>` is a bare tag that only orders.
pub struct Var<T>(ReadVar<T>);

/// A handle that can only read its variable. Make one with [`Var::read_only`].
///
/// A *wait* is a read that is pushed at the call: it sees exactly the writes pushed before it, and
/// returns the variable's failure if it has one. A blocking wait may run the variable's last writer
/// and no other body. Inside a body it returns [`InsideBody`](ErrorKind::InsideBody) at once.
pub struct ReadVar<T> {
    handle: Arc<Handle>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Var<T> {
    /// # Safety
    /// The variable holds a `T`.
    pub(crate) unsafe fn new(handle: Arc<Handle>) -> Self {
        Self(ReadVar { handle, value: PhantomData })
    }

    /// Declares that an operation changes the value. It runs alone, after every earlier access.
    #[inline]
    pub fn write(&self) -> Use<'_, Write<T>> {
        // SAFETY: the variable holds a `T`.
        unsafe { Use::new(&self.handle) }
    }

    /// Declares a write that replaces the value, and so ignores and clears an earlier failure.
    #[inline]
    pub fn overwrite(&self) -> Use<'_, Overwrite<T>> {
        // SAFETY: as for `write`.
        unsafe { Use::new(&self.handle) }
    }

    /// Declares a write that runs despite a failure, and decides itself whether to clear it.
    #[inline]
    pub fn try_write(&self) -> Use<'_, TryWrite<T>> {
        // SAFETY: as for `write`.
        unsafe { Use::new(&self.handle) }
    }

    /// Another handle, which cannot write.
    pub fn read_only(&self) -> ReadVar<T> {
        self.0.clone()
    }

    /// Pushes a write that clears any failure and keeps the value.
    ///
    /// # Panics
    /// As [`Queue::push`] does.
    #[track_caller]
    pub fn clear_failure(&self) {
        Queue::<'static>::new(self.handle.lane.clone()).push(self.overwrite(), |_| {});
    }

    fn check_last(&self) -> Result<(), ErrorKind> {
        if Arc::strong_count(&self.handle) == 1 { Ok(()) } else { Err(ErrorKind::Shared) }
    }

    /// Deletes the variable: after its last use has ended, failed or not, `finish` gets the value.
    /// It never waits, and runs even after a shutdown.
    ///
    /// # Errors
    /// [`Shared`](ErrorKind::Shared) unless this is the last handle.
    #[track_caller]
    pub fn delete_with(self, finish: impl FnOnce(T) + Send + 'static) -> Result<()> {
        self.delete_as(Spec::internal(Location::caller(), 0), |value, _| {
            finish(value);
            Ok(())
        })
    }

    pub(crate) fn delete_as(
        self,
        spec: Spec<'_>,
        finish: impl FnOnce(T, &Run<'_>) -> BodyResult + Send + 'static,
    ) -> Result<()> {
        self.check_last()?;
        let spec = Spec { flags: flag::UNSKIPPABLE, ..spec };
        let claims = &[(&self.handle, Mode::LOCK)][..];
        let locked = self.handle.lane.admit(&spec, claims, AtLimit::Pass)?;
        let body = move |run: &Run<'_>| {
            // SAFETY: the grant is exclusive, and this was the last handle.
            finish(unsafe { Self::take(run.op.tickets()[0].node()) }, run)
        };
        // SAFETY: the body takes a `T`, and the variable's deletion comes after it.
        unsafe { locked.push(spec, claims, body) };
        Ok(())
    }

    /// # Safety
    /// The node holds a `T`, the grant is exclusive, and only deletion follows.
    unsafe fn take(node: &Node) -> T {
        // SAFETY: promised above.
        unsafe { node.take_value() }.expect("only the last handle takes the value")
    }

    /// Waits for every access pushed so far, and takes the value out.
    ///
    /// # Errors
    /// The variable's failure, or [`Shared`](ErrorKind::Shared) unless this is the last handle.
    #[track_caller]
    pub fn into_inner(self) -> Result<T>
    where
        T: Send,
    {
        self.check_last()?;
        // SAFETY: the mode is exclusive, and this is the last handle.
        unsafe { self.block_on(Mode::LOCK, |node| Self::take(node)) }
    }

    /// [`into_inner`](Self::into_inner) as a future or a timed wait.
    #[track_caller]
    pub fn into_inner_async(self) -> Pending<T>
    where
        T: Send + 'static,
    {
        let site = Location::caller();
        Pending::new(&self.handle.lane.runtime, || {
            self.check_last()?;
            // SAFETY: as in `into_inner`; the closure borrows nothing.
            Ok((unsafe { self.start_wait(site, Mode::LOCK, false, |node| Self::take(node)) }?, 1))
        })
    }
}

impl<T> ReadVar<T> {
    /// Declares that an operation reads the value. Adjacent reads may run at the same time.
    #[inline]
    pub fn read(&self) -> Use<'_, Read<T>>
    where
        T: Sync,
    {
        // SAFETY: the variable holds a `T`, which is `Sync`.
        unsafe { Use::new(&self.handle) }
    }

    /// Declares a read that runs despite a failure, and sees it.
    #[inline]
    pub fn try_read(&self) -> Use<'_, TryRead<T>>
    where
        T: Sync,
    {
        // SAFETY: as for `read`.
        unsafe { Use::new(&self.handle) }
    }

    /// Waits for the writes pushed so far.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the closure does not look at the value.
        unsafe { self.block_on(Mode::TRY_READ, |_| ()) }
    }

    /// Waits for the writes pushed so far, and returns a clone of the value.
    #[track_caller]
    pub fn get(&self) -> Result<T>
    where
        T: Clone + Send + Sync,
    {
        self.with(T::clone)
    }

    /// Waits for the writes pushed so far, and lends the value to `look`.
    ///
    /// `look` counts as a body. It runs on the thread that ends the last of those writes, so later
    /// writers wait for nothing but its own work. Its panic continues in the caller.
    #[track_caller]
    pub fn with<R: Send>(&self, look: impl FnOnce(&T) -> R + Send) -> Result<R>
    where
        T: Sync,
    {
        // SAFETY: the node holds a `T`, and the read is granted.
        unsafe { self.block_on(Mode::TRY_READ, |node| look(&*node.value())) }
    }

    /// [`wait`](Self::wait) as a future or a timed wait.
    #[track_caller]
    pub fn wait_async(&self) -> Pending<()> {
        // SAFETY: the closure does not look at the value.
        unsafe { self.read_later(|_| ()) }
    }

    /// [`get`](Self::get) as a future or a timed wait.
    #[track_caller]
    pub fn get_async(&self) -> Pending<T>
    where
        T: Clone + Send + Sync + 'static,
    {
        self.with_async(T::clone)
    }

    /// [`with`](Self::with) as a future or a timed wait. `look` runs whether or not it is polled.
    #[track_caller]
    pub fn with_async<R: Send + 'static>(
        &self,
        look: impl FnOnce(&T) -> R + Send + 'static,
    ) -> Pending<R>
    where
        T: Sync,
    {
        // SAFETY: as in `with`; `look` borrows nothing.
        unsafe { self.read_later(move |node| look(&*node.value())) }
    }

    /// [`get`](Self::get) for at most `timeout`; see [`Pending::wait_timeout`].
    #[track_caller]
    pub fn get_timeout(&self, timeout: Duration) -> Result<T>
    where
        T: Clone + Send + Sync + 'static,
    {
        self.get_async().wait_timeout(timeout)
    }

    /// The failure left by the writes that have ended, without waiting. Looking does not count as
    /// a wait, so `wait_all` still returns it.
    pub fn failure(&self) -> Option<Error> {
        self.handle.inspect(|node, _| node.failure()).unwrap_or_else(|gone| Some(gone.into()))
    }

    /// How many writes have been pushed, without waiting. Failed and skipped writes count.
    ///
    /// # Panics
    /// If the variable's scope has ended, or in a forked child.
    #[track_caller]
    pub fn version(&self) -> u64 {
        crate::push::or_panic(self.handle.inspect(|_, writes| writes))
    }

    /// How many writes have ended, without waiting.
    ///
    /// # Panics
    /// As [`version`](Self::version) does.
    #[track_caller]
    pub fn version_reached(&self) -> u64 {
        crate::push::or_panic(self.handle.inspect(|node, _| node.version()))
    }

    /// Names the variable in [stall reports](crate::StallReport).
    pub fn set_name(&self, name: impl Into<String>) {
        let name = name.into();
        // A variable that is gone appears in no report.
        _ = self.handle.inspect(|node, _| node.with_rare(|rare| rare.name = Some(name)));
    }

    /// The queue of the engine that the variable belongs to.
    pub fn engine(&self) -> Queue<'static> {
        Queue::new(Lane::new(self.handle.lane.runtime.clone(), None))
    }

    /// Pushes a wait whose closure gets the node unless the variable is failed.
    ///
    /// # Safety
    /// `look` uses the node as `mode` allows. What it borrows is valid until the answer is there.
    unsafe fn start_wait<R: Send>(
        &self,
        site: &'static Location<'static>,
        mode: Mode,
        may_help: bool,
        look: impl FnOnce(&Node) -> R + Send,
    ) -> Result<Arc<Answer<R>>> {
        let answer = Arc::new(Answer { result: Mutex::new(None), given: Gauge::default() });
        let reply = answer.clone();
        let look = MayDangle(MaybeUninit::new(look));
        let body = move |run: &Run<'_>| {
            let node = run.op.tickets()[0].node();
            let result = catch_unwind(AssertUnwindSafe(move || {
                let look = look.into_inner();
                node.failure().map_or_else(|| Ok(look(node)), Err)
            }));
            *reply.result.lock() = Some(result);
            reply.given.raise(1);
            Ok(())
        };
        // SAFETY: promised by the caller.
        let placed = unsafe { self.handle.place_wait(site, mode, body) }?;
        self.handle.lane.runtime.start_wait(placed, may_help);
        Ok(answer)
    }

    /// # Safety
    /// `look` uses the node as `mode` allows.
    #[track_caller]
    unsafe fn block_on<R: Send>(
        &self,
        mode: Mode,
        look: impl FnOnce(&Node) -> R + Send,
    ) -> Result<R> {
        let runtime = &*self.handle.lane.runtime;
        runtime.check_may_block()?;
        // SAFETY: we do not return before the answer is there.
        let answer = unsafe { self.start_wait(Location::caller(), mode, true, look) }?;
        if answer.given.level() == 0 {
            runtime.hurry();
            answer.given.wait(1, None);
        }
        answer.collect(runtime)
    }

    /// # Safety
    /// `look` only reads the node, and borrows nothing.
    #[track_caller]
    unsafe fn read_later<R: Send + 'static>(
        &self,
        look: impl FnOnce(&Node) -> R + Send,
    ) -> Pending<R> {
        let site = Location::caller();
        // SAFETY: promised by the caller.
        let start = || Ok((unsafe { self.start_wait(site, Mode::TRY_READ, false, look) }? as _, 1));
        Pending::new(&self.handle.lane.runtime, start)
    }
}

/// Hides a closure's borrows from the compiler, which would take them to be valid until the body
/// that holds them returns. A waiter may free them as soon as it has its answer.
struct MayDangle<F>(MaybeUninit<F>);

impl<F> MayDangle<F> {
    fn into_inner(self) -> F {
        // SAFETY: it is always initialised, and is not dropped afterwards.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<F> Drop for MayDangle<F> {
    fn drop(&mut self) {
        // SAFETY: it is always initialised.
        unsafe { self.0.assume_init_drop() }
    }
}

/// Where a wait's closure leaves its result, its variable's failure or its panic.
struct Answer<R> {
    result: Mutex<Option<std::thread::Result<Result<R>>>>,
    given: Gauge,
}

impl<R: Send> Awaited<R> for Answer<R> {
    fn gauge<'a>(&'a self, _: &'a Runtime) -> &'a Gauge {
        &self.given
    }

    fn collect(&self, runtime: &Runtime) -> Result<R> {
        let result = self.result.lock().take().expect("the answer is collected once it is given");
        result
            .unwrap_or_else(|payload| resume_unwind(payload))
            .inspect_err(|error| outcome::acknowledge(runtime, error))
    }
}

impl<T> Deref for Var<T> {
    type Target = ReadVar<T>;

    #[inline]
    fn deref(&self) -> &ReadVar<T> {
        &self.0
    }
}

impl<T> AsRef<ReadVar<T>> for Var<T> {
    #[inline]
    fn as_ref(&self) -> &ReadVar<T> {
        self
    }
}

impl<T> AsRef<ReadVar<T>> for ReadVar<T> {
    #[inline]
    fn as_ref(&self) -> &ReadVar<T> {
        self
    }
}

impl<T> Clone for Var<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for ReadVar<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), value: PhantomData }
    }
}

/// Handles are equal, and hash alike, when they name the same variable.
macro_rules! identity {
    ($($handle:ident),*) => {$(
        impl<T> PartialEq for $handle<T> {
            fn eq(&self, other: &Self) -> bool {
                Arc::ptr_eq(&self.handle, &other.handle)
            }
        }

        impl<T> Eq for $handle<T> {}

        impl<T> std::hash::Hash for $handle<T> {
            fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
                Arc::as_ptr(&self.handle).hash(hasher);
            }
        }

        impl<T> fmt::Debug for $handle<T> {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_tuple(stringify!($handle)).field(&Arc::as_ptr(&self.handle)).finish()
            }
        }
    )*};
}

identity!(Var, ReadVar);
