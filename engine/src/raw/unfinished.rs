//! The operations whose end was handed to a frame, listed for the stall report.

use std::collections::BTreeMap;

use crossbeam_utils::CachePadded;

use super::frame::Frame;
use super::op::OpRef;
use crate::sync::{Arc, Mutex, now};

/// Sharded, so that workers seldom meet on one lock.
pub(crate) struct Unfinished(Box<[CachePadded<Mutex<Shard>>]>);

/// By address, each frame and when it was made.
type Shard = BTreeMap<usize, (Arc<Frame>, u64)>;

impl Unfinished {
    pub(crate) fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| CachePadded::default()).collect())
    }

    fn shard(&self, frame: &Arc<Frame>) -> (&Mutex<Shard>, usize) {
        let address = Arc::as_ptr(frame).addr();
        (&self.0[address / size_of::<Frame>() % self.0.len()], address)
    }

    pub(super) fn insert(&self, frame: &Arc<Frame>) {
        let (shard, address) = self.shard(frame);
        shard.lock().insert(address, (frame.clone(), now()));
    }

    pub(super) fn remove(&self, frame: &Arc<Frame>) {
        let (shard, address) = self.shard(frame);
        shard.lock().remove(&address);
    }

    /// Shows each operation, its frame and when it began. `look` must run no user code.
    pub(crate) fn inspect(&self, mut look: impl FnMut(OpRef<'_>, &Frame, u64)) {
        for shard in &self.0 {
            for (frame, since) in shard.lock().values() {
                // SAFETY: a frame takes this lock, to leave the list, before it finishes.
                if let Some(op) = unsafe { frame.parent_op() } {
                    look(op, frame, *since);
                }
            }
        }
    }
}
