//! The run side of a variable: its `done` counter, its value, and the operations parked on it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::op::Op;
use super::platform::prefetch_for_write;
use crate::Error;
use crate::sched::device::marks::Marks;
use crate::sched::parked::Parked;
use crate::sync::{AcqRel, Acquire, AtomicBool, AtomicU64, Relaxed, Release, SpinLock};
use crate::tuning::NODE_CHUNK;

/// Sends operations that touch the variable to the slow path, where they look into [`Rare`].
const ATTENTION: u64 = 1;
const ONE_ACCESS: u64 = 2;

/// Alone in its pair of cache lines, which it shares with a small value.
#[repr(C, align(128))]
pub(crate) struct Node {
    /// Accesses that have ended, and `ATTENTION`. Advancing publishes the value, the version and
    /// the failure to whoever then finds its need met.
    done: AtomicU64,
    /// The smallest need among parked operations. Ordered by the read-modify-writes on `done`.
    earliest: AtomicU64,
    version: AtomicU64,
    rare: SpinLock<Option<Box<Rare>>>,
    /// Ordered by `done`, like the value.
    holds_value: AtomicBool,
    /// How many variables have had this node. Only traces read it, so models need not explore it.
    tenants: std::sync::atomic::AtomicU32,
    storage: UnsafeCell<Storage>,
}

/// The value if it fits, and otherwise a pointer to it.
#[repr(C, align(16))]
struct Storage(MaybeUninit<[u8; 80]>);

/// A value on the heap, far enough from its neighbours that writing it disturbs none of them.
/// Margins are used since allocators are several times slower at aligning.
#[repr(C)]
struct Apart<T>(Margin, T, Margin);
type Margin = MaybeUninit<[u8; 64]>;

#[derive(Default)]
pub(crate) struct Rare {
    pub(crate) parked: Parked,
    pub(crate) name: Option<String>,
    pub(crate) failure: Option<Error>,
    /// Device work on the variable that has not retired.
    pub(crate) marks: Marks,
    /// Granted operations that wait for one of those to go.
    pub(crate) behind_marks: Vec<Op>,
}

impl Rare {
    /// The operations that are known to wait for the variable.
    pub(crate) fn waiters(&self) -> impl Iterator<Item = &Op> {
        self.behind_marks.iter().chain(self.parked.iter())
    }
}

// SAFETY: the storage is reached only under rule 1, and holds values that are `Send`.
unsafe impl Sync for Node {}

/// A reading of `done`.
#[derive(Clone, Copy)]
pub(crate) struct Done(u64);

impl Done {
    #[inline]
    pub(crate) fn count(self) -> u64 {
        self.0 / ONE_ACCESS
    }

    #[inline]
    pub(crate) fn needs_attention(self) -> bool {
        self.0 & ATTENTION != 0
    }
}

impl Node {
    fn new() -> Self {
        Self {
            done: AtomicU64::new(0),
            earliest: AtomicU64::new(u64::MAX),
            version: AtomicU64::new(0),
            rare: SpinLock::default(),
            holds_value: AtomicBool::new(false),
            tenants: 0.into(),
            storage: UnsafeCell::new(Storage(MaybeUninit::uninit())),
        }
    }

    #[inline]
    pub(crate) fn done(&self) -> Done {
        Done(self.done.load(Acquire))
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Tells the variable from others, those that had this node before it included.
    pub(crate) fn variable_id(&self) -> u64 {
        let index = (std::ptr::from_ref(self).addr() / align_of::<Self>()) as u64;
        // Addresses leave the upper bits free.
        index ^ u64::from(self.tenants.load(Relaxed)).reverse_bits()
    }

    /// Only the one granted writer calls this, so it needs no read-modify-write.
    #[inline]
    pub(crate) fn count_write(&self) {
        self.version.store(self.version.load(Relaxed) + 1, Release);
    }

    /// Ends one access, and moves the operations that waited for it to `released`.
    #[inline]
    pub(crate) fn advance(&self, released: &mut Vec<Op>) {
        let count = Done(self.done.fetch_add(ONE_ACCESS, AcqRel)).count() + 1;
        if self.earliest.load(Relaxed) <= count {
            self.release(released);
        }
    }

    /// The variable may be deleted and its node reused by now; releasing what is due is still right.
    #[inline(never)]
    fn release(&self, released: &mut Vec<Op>) {
        self.with_rare(|rare| {
            rare.parked.take_due(self.done().count(), released);
            self.earliest.store(rare.parked.earliest(), Relaxed);
        });
    }

    /// Keeps each operation until the accesses that it needs have ended, or moves it to `due` if
    /// they have. `first_need` is the smallest of those needs.
    #[inline]
    pub(crate) fn park(
        &self,
        first_need: u64,
        ops: impl IntoIterator<Item = (u64, Op)>,
        mut due: impl FnMut(Op),
    ) {
        self.with_rare(|rare| {
            self.earliest.store(rare.parked.earliest().min(first_need), Relaxed);
            // Adding nothing orders us against `advance`: we see its count, or it sees `earliest`.
            let done = Done(self.done.fetch_add(0, AcqRel)).count();
            for (need, op) in ops {
                if need <= done { due(op) } else { rare.parked.insert(need, op) }
            }
            if first_need <= done {
                self.earliest.store(rare.parked.earliest(), Relaxed);
            }
        });
    }

    /// `access` runs under the node's lock, so it must run no user code.
    pub(crate) fn with_rare<R>(&self, access: impl FnOnce(&mut Rare) -> R) -> R {
        access(self.rare.lock().get_or_insert_default())
    }

    #[inline]
    pub(crate) fn failure(&self) -> Option<Error> {
        self.done().needs_attention().then(|| self.with_rare(|rare| rare.failure.clone()))?
    }

    /// For the granted writer, before it advances.
    pub(crate) fn set_failure(&self, failure: Option<Error>) {
        if failure.is_none() && !self.done().needs_attention() {
            return;
        }
        drop(self.change_rare(|rare| std::mem::replace(&mut rare.failure, failure)));
    }

    /// Like [`with_rare`](Self::with_rare), for a change to the failure or the marks.
    pub(crate) fn change_rare<R>(&self, change: impl FnOnce(&mut Rare) -> R) -> R {
        self.with_rare(|rare| {
            let result = change(rare);
            // The bit changes only under this lock.
            match (self.done().needs_attention(), rare.failure.is_some() || !rare.marks.is_empty())
            {
                (false, true) => _ = self.done.fetch_or(ATTENTION, AcqRel),
                (true, false) => _ = self.done.fetch_and(!ATTENTION, AcqRel),
                _ => {}
            }
            result
        })
    }

    const fn fits<T>() -> bool {
        size_of::<T>() <= size_of::<Storage>() && align_of::<T>() <= align_of::<Storage>()
    }

    /// # Safety
    /// The node holds a `T`, and the caller has a grant on it (rules 1 and 3).
    #[inline]
    pub(crate) unsafe fn value<T>(&self) -> *mut T {
        if Self::fits::<T>() {
            return self.storage.get().cast();
        }
        // SAFETY: `NodePool::allocate` stored the box.
        unsafe { &raw mut (*self.storage.get().cast::<*mut Apart<T>>().read()).1 }
    }

    /// Moves the value out, unless that has happened before.
    ///
    /// # Safety
    /// The node was allocated for a `T`, the caller has a write grant, and only deletion follows.
    pub(crate) unsafe fn take_value<T>(&self) -> Option<T> {
        if !self.holds_value.load(Relaxed) {
            return None;
        }
        self.holds_value.store(false, Relaxed);
        let storage = self.storage.get();
        // SAFETY: the storage is laid out as `NodePool::allocate` left it, and is not read again.
        Some(unsafe {
            if Self::fits::<T>() {
                storage.cast::<T>().read()
            } else {
                Box::from_raw(storage.cast::<*mut Apart<T>>().read()).1
            }
        })
    }
}

/// Owns every node of one runtime (rule 2).
#[derive(Default)]
pub(crate) struct NodePool(SpinLock<Nodes>);

#[derive(Default)]
struct Nodes {
    chunks: Vec<NonNull<[Node]>>,
    free: Vec<&'static Node>,
}

// SAFETY: the pointers own their chunks, and `Node` is `Send + Sync`.
unsafe impl Send for Nodes {}

impl NodePool {
    pub(crate) fn allocate<T: Send>(&self, value: T) -> &'static Node {
        let node = self.vacant();
        let storage = node.storage.get();
        // SAFETY: a vacant node's storage is ours alone, and big enough for either form.
        unsafe {
            if Node::fits::<T>() {
                storage.cast::<T>().write(value);
            } else {
                let apart = Box::new(Apart(Margin::uninit(), value, Margin::uninit()));
                storage.cast::<*mut Apart<T>>().write(Box::into_raw(apart));
            }
        }
        node.holds_value.store(true, Relaxed);
        node.version.store(0, Relaxed);
        node.tenants.store(node.tenants.load(Relaxed).wrapping_add(1), Relaxed);
        node
    }

    fn vacant(&self) -> &'static Node {
        let mut nodes = self.0.lock();
        loop {
            if let Some(node) = nodes.free.pop() {
                // A worker has most likely freed it.
                nodes
                    .free
                    .iter()
                    .rev()
                    .nth(3)
                    .into_iter()
                    .for_each(|&later| prefetch_for_write(later));
                return node;
            }
            let chunk: &'static [Node] = Box::leak((0..NODE_CHUNK).map(|_| Node::new()).collect());
            nodes.chunks.push(chunk.into());
            nodes.free.extend(chunk.iter().rev());
        }
    }

    /// Takes back nodes whose last access has ended. Their counters go on from where they stand.
    pub(crate) fn recycle(&self, nodes: &[&'static Node]) {
        for node in nodes {
            node.set_failure(None);
            // The rest is empty by now, and kept for the next variable that anything is parked on.
            node.rare.lock().iter_mut().for_each(|rare| rare.name = None);
        }
        self.0.lock().free.extend(nodes);
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for chunk in &self.chunks {
            // SAFETY: the chunk was leaked from a box, and by rule 2 nothing reaches it any more.
            drop(unsafe { Box::from_raw(chunk.as_ptr()) });
        }
    }
}
