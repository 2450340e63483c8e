//! The push side of a variable, shared by all its handles. Workers never touch it.

use std::hint::cold_path;
use std::panic::Location;

use super::frame::Stake;
use super::grant::Run;
use super::lane::Lane;
use super::node::Node;
use super::op::{Op, flag};
use super::order::{Locked, Spec};
use super::ticket::{Mode, Ticket};
use crate::ErrorKind;
use crate::sync::{Arc, UnsafeCell};

/// Dropping it pushes the variable's deletion.
#[repr(C)]
pub struct Handle {
    /// Identifies the order that the variable belongs to.
    home: usize,
    node: &'static Node,
    counts: UnsafeCell<Counts>,
    pub(crate) lane: Lane,
    site: &'static Location<'static>,
    drop_value: unsafe fn(&Node),
    has_destructor: bool,
}

// SAFETY: rule 5.
unsafe impl Sync for Handle {}
// SAFETY: the value is `Send`.
unsafe impl Send for Handle {}

struct Counts {
    /// Accesses so far. A write needs all of them to have ended.
    pushed: u64,
    /// `pushed` just after the last write. A read needs that many to have ended.
    after_write: u64,
    writes: u64,
    /// The last access set to name the variable, plus one if that wrote it; or `DELETED`.
    stamp: u64,
    /// The variable's key among the members of its frame.
    member: usize,
}

const DELETED: u64 = u64::MAX;

/// What a run of accesses does to a variable's counts.
#[derive(Default)]
pub(super) struct Span {
    pub(super) accesses: u64,
    /// `accesses` just after its last write, if it has one.
    pub(super) after_write: Option<u64>,
    writes: u64,
}

impl Span {
    pub(super) fn add(&mut self, mode: Mode) {
        self.accesses += 1;
        if mode.is_exclusive() {
            self.after_write = Some(self.accesses);
            self.writes += u64::from(mode.writes());
        }
    }
}

/// The variables that an operation declares. Walking them runs no user code.
pub trait Claims {
    /// How many there are.
    fn count(&self) -> usize;

    /// Visits each, in the order in which the body sees them.
    fn each(&self, visit: &mut impl FnMut(&Arc<Handle>, Mode));
}

impl<H: std::borrow::Borrow<Arc<Handle>>> Claims for [(H, Mode)] {
    #[inline]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn each(&self, visit: &mut impl FnMut(&Arc<Handle>, Mode)) {
        self.iter().for_each(|(handle, mode)| visit(handle.borrow(), *mode));
    }
}

impl Handle {
    /// # Safety
    /// What `value` borrows is valid until the lane's frame finishes, or for ever if it has none.
    #[track_caller]
    pub(crate) unsafe fn new<T: Send>(lane: &Lane, value: T) -> Result<Arc<Self>, ErrorKind> {
        lane.runtime.check_process()?;
        let node = lane.runtime.nodes.allocate(value);
        let done = node.done().count();
        let counts = Counts { pushed: done, after_write: done, writes: 0, stamp: 0, member: 0 };
        let handle = Arc::new(Self {
            home: lane.home(),
            node,
            counts: UnsafeCell::new(counts),
            lane: lane.clone(),
            site: Location::caller(),
            // SAFETY: the node was allocated for a `T`; the caller promises the rest.
            drop_value: |node| drop(unsafe { node.take_value::<T>() }),
            has_destructor: std::mem::needs_drop::<T>(),
        });
        if let Some(frame) = &lane.frame {
            let mut locked = lane.lock();
            if frame.is_closed() {
                handle.counts(&mut locked, |counts| counts.stamp = DELETED);
                drop(locked);
                // SAFETY: the variable has had no access, and will have none.
                crate::error::contain(|| unsafe { (handle.drop_value)(node) });
                lane.runtime.nodes.recycle(&[node]);
                return Err(ErrorKind::Ended);
            }
            handle.counts(&mut locked, |counts| counts.member = frame.add_member(&handle));
        }
        Ok(handle)
    }

    #[inline(always)]
    fn counts<R>(&self, locked: &mut Locked<'_>, access: impl FnOnce(&mut Counts) -> R) -> R {
        debug_assert!(self.home == locked.home());
        // SAFETY: we hold its order's lock (rule 5): it is our lane's, or `check` has compared them.
        self.counts.with_mut(|counts| access(unsafe { &mut *counts }))
    }

    /// Checks one access of the set that `stamp`, an even number, stands for.
    #[inline(always)]
    pub(super) fn check(
        &self,
        locked: &mut Locked<'_>,
        mode: Mode,
        stamp: u64,
    ) -> Result<(), ErrorKind> {
        if self.home != locked.home() {
            cold_path();
            return Err(ErrorKind::Foreign);
        }
        let marked = stamp + u64::from(mode.is_exclusive());
        self.counts(locked, |counts| {
            if counts.stamp >= stamp && (counts.stamp | marked) != stamp {
                cold_path();
                return Err(if counts.stamp == DELETED {
                    ErrorKind::Ended
                } else {
                    ErrorKind::Aliased
                });
            }
            counts.stamp = marked;
            Ok(())
        })
    }

    /// Whether the access set of `stamp` wrote the variable, and none has named it since.
    pub(super) fn last_written_by(&self, locked: &mut Locked<'_>, stamp: u64) -> bool {
        self.home == locked.home() && self.counts(locked, |counts| counts.stamp == stamp + 1)
    }

    /// Takes the next place in the order of a checked variable.
    #[inline(always)]
    pub(super) fn ticket(&self, locked: &mut Locked<'_>, mode: Mode) -> Ticket {
        let need = self.counts(locked, |counts| {
            counts.pushed += 1;
            if !mode.is_exclusive() {
                return counts.after_write;
            }
            counts.writes += u64::from(mode.writes());
            counts.after_write = counts.pushed;
            counts.pushed - 1
        });
        Ticket::new(self.node, mode, need)
    }

    /// Takes the places of a whole span. Returns `pushed` and `after_write` as they were.
    #[inline]
    pub(super) fn reserve(&self, locked: &mut Locked<'_>, span: &Span) -> [u64; 2] {
        self.counts(locked, |counts| {
            let before = [counts.pushed, counts.after_write];
            counts.after_write =
                span.after_write.map_or(counts.after_write, |offset| counts.pushed + offset);
            counts.pushed += span.accesses;
            counts.writes += span.writes;
            before
        })
    }

    pub(super) fn node(&self) -> &'static Node {
        self.node
    }

    /// Calls `look` with the node and the number of writes pushed, unless the variable is gone and
    /// the node perhaps another's. `look` runs under the order's lock, so it must run no user code.
    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&Node, u64) -> R) -> Result<R, ErrorKind> {
        self.lane.runtime.check_process()?;
        let mut locked = self.lane.lock();
        match self.counts(&mut locked, |counts| (counts.stamp, counts.writes)) {
            (DELETED, _) => Err(ErrorKind::Ended),
            (_, writes) => Ok(look(self.node, writes)),
        }
    }

    /// Pushes the deletion (rule 3). Returns it if it has yet to be submitted.
    pub(super) fn delete(&self, locked: &mut Locked<'_>, owner: Option<Stake>) -> Option<Op> {
        self.counts(locked, |counts| counts.stamp = DELETED);
        let (node, drop_value) = (self.node, self.drop_value);
        let body = move |_: &Run<'_>| {
            // SAFETY: the operation has the variable's last grant.
            unsafe { drop_value(node) };
            Ok(())
        };
        let spec = Spec::internal(self.site, flag::UNSKIPPABLE | flag::DELETES);
        // SAFETY: the body borrows nothing.
        let mut draft = unsafe { locked.draft(spec, owner, 1, body) };
        draft.add(self.ticket(locked, Mode::LOCK));

        locked.enqueue(draft.finish(), 0)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.lane.runtime.check_process().is_err() {
            return;
        }
        let mut locked = self.lane.lock();
        let (stamp, pushed, member) =
            self.counts(&mut locked, |counts| (counts.stamp, counts.pushed, counts.member));
        if stamp == DELETED {
            return;
        }
        let owner = match &self.lane.frame {
            Some(frame) if frame.is_closed() => {
                // SAFETY: closing the frame left us this stake, as it could not reach the handle.
                Some(unsafe { Stake::from_raw(Stake::pointer(frame)) })
            }
            frame => {
                frame.iter().for_each(|frame| frame.remove_member(member));
                let done = self.node.done();
                if !self.has_destructor && done.count() == pushed && !done.needs_attention() {
                    // Under the lock, before a scope can end: it runs no user code.
                    // SAFETY: every access has ended, and this was the last handle.
                    unsafe { (self.drop_value)(self.node) };
                    drop(locked);
                    return self.lane.runtime.nodes.recycle(&[self.node]);
                }
                frame.as_ref().map(Stake::new)
            }
        };
        let deletion = self.delete(&mut locked, owner);
        locked.unlock(deletion);
    }
}
