//! A set of operations that is waited for as a whole: a group, a scope, or what keeps an
//! asynchronous, nested or replayed operation from ending.

use std::ops::Deref;
use std::ptr::NonNull;

use slab::Slab;

use super::grant::Spent;
use super::handle::Handle;
use super::lane::Lane;
use super::op::{Header, Op, OpRef};
use super::order::Order;
use crate::Error;
use crate::failures::FailureList;
use crate::gauge::Gauge;
use crate::runtime::Runtime;
use crate::sync::{
    AcqRel, Acquire, Arc, AtomicBool, AtomicU64, AtomicUsize, Mutex, Relaxed, SpinLock, Weak,
};

// The field order keeps `cancelled`, which workers read, off the line that pushers write.
#[repr(C)]
pub(crate) struct Frame {
    /// While positive, it holds one reference to the frame. Reaching zero acquires what every
    /// stake's operation did.
    stakes: AtomicUsize,
    /// How many operations have joined a group.
    entered: AtomicU64,
    /// For a group, `entered` when it was last empty. For a scope, one once it has ended.
    pub(crate) finished: Gauge,
    pub(crate) failures: FailureList,
    role: Role,
    pub(crate) engine: u64,
    /// Guarded, like `closed`, by the lock of the order that the frame's operations join.
    members: Mutex<Members>,
    closed: AtomicBool,
    /// Best effort, so it publishes nothing.
    cancelled: AtomicBool,
    /// Set and read by the thread that runs the parent's body.
    abandoned: AtomicBool,
    /// A nested sequence has an order of its own.
    pub(super) order: Option<Box<SpinLock<Order>>>,
}

enum Role {
    Group,
    Scope,
    Parent(NonNull<Header>),
}

#[derive(Default)]
struct Members {
    variables: Slab<Weak<Handle>>,
    finished: bool,
}

// SAFETY: the parent's record is viewed under rule 6, and `Op` is `Send`.
unsafe impl Send for Frame {}
// SAFETY: as above.
unsafe impl Sync for Frame {}

impl Frame {
    fn new(runtime: &Runtime, role: Role, order: Option<Order>) -> Arc<Self> {
        Arc::new(Self {
            stakes: AtomicUsize::new(0),
            entered: AtomicU64::new(0),
            finished: Gauge::default(),
            failures: FailureList::default(),
            role,
            engine: runtime.id,
            members: Mutex::default(),
            closed: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            order: order.map(|order| Box::new(SpinLock::new(order))),
        })
    }

    pub(crate) fn group(runtime: &Runtime) -> Arc<Self> {
        Self::new(runtime, Role::Group, None)
    }

    pub(crate) fn scope(runtime: &Runtime) -> (Arc<Self>, Stake) {
        let frame = Self::new(runtime, Role::Scope, None);
        let stake = Stake::new(&frame);
        (frame, stake)
    }

    /// # Safety
    /// The frame becomes the owner of `op`, whose needs hold, when the stake is released.
    pub(super) unsafe fn parent(
        runtime: &Runtime,
        op: OpRef<'_>,
        nested: bool,
    ) -> (Arc<Self>, Stake) {
        let order = nested.then(|| Order::nested(runtime, op));
        let frame = Self::new(runtime, Role::Parent(op.0), order);
        let stake = Stake::new(&frame);
        runtime.unfinished.insert(&frame);
        (frame, stake)
    }

    pub(crate) fn is_scope(&self) -> bool {
        matches!(self.role, Role::Scope)
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.order.is_some()
    }

    pub(crate) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub(crate) fn entered(&self) -> u64 {
        self.entered.load(Acquire)
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// # Safety
    /// The frame does not finish while the view is used.
    pub(super) unsafe fn parent_op(&self) -> Option<OpRef<'_>> {
        // SAFETY: the frame retires its parent only on finishing.
        if let Role::Parent(op) = self.role { Some(unsafe { OpRef::from_raw(op) }) } else { None }
    }

    pub(super) fn add_member(&self, handle: &Arc<Handle>) -> usize {
        self.members.lock().variables.insert(Arc::downgrade(handle))
    }

    pub(super) fn remove_member(&self, key: usize) {
        self.members.lock().variables.remove(key);
    }

    /// Acts on the stakes having reached zero. Returns the parent, with its failure, if that ends.
    fn emptied(self: Arc<Self>, runtime: &Runtime) -> Option<(Spent, Option<Error>)> {
        match self.role {
            Role::Group => {
                // An operation takes its stake before it counts as entered.
                let entered = self.entered();
                if self.stakes.load(Acquire) == 0 {
                    self.finished.raise(entered);
                }
                None
            }
            Role::Scope => {
                self.close(runtime).then(|| self.finished.raise(1));
                None
            }
            Role::Parent(op) => (!self.is_nested() || self.close(runtime)).then(|| {
                runtime.unfinished.remove(&self);
                let op = Op(op);
                runtime.recorder.note_end(op.get());
                (Spent(op), self.failures.take_all().earliest())
            }),
        }
    }

    /// Refuses further pushes and deletes the variables that are left. True, once only, when
    /// nothing is left. Stakes are taken under the order's lock, so there zero is final.
    fn close(self: &Arc<Self>, runtime: &Runtime) -> bool {
        let lane = Lane::new(runtime.shared(), Some(self.clone()));
        let mut locked = lane.lock();
        let mut members = self.members.lock();
        if members.finished || self.stakes.load(Acquire) > 0 {
            return false;
        }
        self.closed.store(true, Relaxed);
        if members.variables.is_empty() {
            members.finished = true;
            drop(members);
            locked.dismantle_if_nested();
            return true;
        }
        let (mut handles, mut deletions) = (Vec::new(), Vec::new());
        for member in members.variables.drain() {
            let stake = Stake::new(self);
            match member.upgrade() {
                Some(handle) => {
                    deletions.extend(handle.delete(&mut locked, Some(stake)));
                    handles.push(handle);
                }
                // The last handle is being dropped, and will find this stake waiting for it.
                None => _ = stake.into_raw(),
            }
        }
        drop(members);
        locked.unlock(deletions);
        false
    }
}

/// One unit of a frame's count (rule 6). It must be released through [`Stakes`].
#[must_use]
pub(crate) struct Stake(NonNull<Frame>);

// SAFETY: it stands for an `Arc<Frame>`.
unsafe impl Send for Stake {}
// SAFETY: as above.
unsafe impl Sync for Stake {}

impl Stake {
    /// For a scope or a sequence, the caller holds its order's lock and has found it open.
    #[inline]
    pub(super) fn new(frame: &Arc<Frame>) -> Self {
        // Publishes nothing: the operation is not visible yet.
        if frame.stakes.fetch_add(1, Relaxed) == 0 {
            std::mem::forget(frame.clone());
        }
        if matches!(frame.role, Role::Group) {
            frame.entered.fetch_add(1, AcqRel);
        }
        Self(Self::pointer(frame))
    }

    pub(super) fn pointer(frame: &Arc<Frame>) -> NonNull<Frame> {
        NonNull::new(Arc::as_ptr(frame).cast_mut()).expect("an Arc is not null")
    }

    /// `count` further stakes for the price of one. All of them must be taken.
    pub(super) fn multiply(&self, count: usize) -> impl Iterator<Item = Stake> + use<> {
        self.stakes.fetch_add(count, Relaxed);
        std::iter::repeat_n(self.0, count).map(Stake)
    }

    pub(super) fn into_raw(self) -> NonNull<Frame> {
        self.0
    }

    /// # Safety
    /// Undoes one `into_raw`.
    pub(super) unsafe fn from_raw(frame: NonNull<Frame>) -> Self {
        Self(frame)
    }

    /// If the parent's own body is running here, leaves it to that body's end to report that the
    /// completion was dropped, and returns true.
    pub(crate) fn abandon_in_own_body(&self) -> bool {
        let own = crate::current::with_op(|current| {
            current.map(|(_, op)| op.0) == self.parent().map(|op| op.0)
        });
        own.then(|| self.abandoned.store(true, Relaxed)).is_some()
    }

    pub(crate) fn was_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    /// The operation that this stake keeps from ending.
    pub(crate) fn parent(&self) -> Option<OpRef<'_>> {
        // SAFETY: rule 6.
        unsafe { self.parent_op() }
    }
}

impl Clone for Stake {
    #[inline]
    fn clone(&self) -> Self {
        self.stakes.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Deref for Stake {
    type Target = Frame;

    #[inline]
    fn deref(&self) -> &Frame {
        // SAFETY: rule 6.
        unsafe { self.0.as_ref() }
    }
}

impl<'a> OpRef<'a> {
    /// The operation that this one is a child or a replayed step of.
    pub(crate) fn parent(self) -> Option<OpRef<'a>> {
        // SAFETY: this record has a stake in the frame (rule 6).
        unsafe { self.owner()?.parent_op() }
    }
}

/// Stakes in one frame, which a thread collects so as to touch the frame's count once.
#[derive(Default)]
pub(crate) struct Stakes(Option<(Stake, usize)>);

impl Stakes {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether nothing is held back from any frame but this one.
    #[inline]
    pub(crate) fn holds_only(&self, frame: Option<&Frame>) -> bool {
        self.0
            .as_ref()
            .is_none_or(|(held, _)| frame.is_some_and(|frame| std::ptr::eq(&**held, frame)))
    }

    #[inline]
    pub(crate) fn add(&mut self, stake: Stake) {
        assert!(self.holds_only(Some(&stake)), "stakes in another frame are released first");
        self.0.get_or_insert((stake, 0)).1 += 1;
    }

    /// Returns the frame's parent, with its failure, if that ends now.
    pub(crate) fn release(&mut self, runtime: &Runtime) -> Option<(Spent, Option<Error>)> {
        let (stake, count) = self.0.take()?;
        // Through a raw pointer: once the count has dropped, another thread may free the frame.
        let frame = stake.into_raw();
        // SAFETY: rule 6, until the subtraction is done.
        let emptied = unsafe { frame.as_ref() }.stakes.fetch_sub(count, AcqRel) == count;
        // SAFETY: the thread that reaches zero inherits the reference that `Stake::new` leaked.
        emptied.then(|| unsafe { Arc::from_raw(frame.as_ptr()) })?.emptied(runtime)
    }
}
