//! Sizes and times that affect speed but never results. Times are in nanoseconds, and were chosen
//! with `varflow-workload` on a two-core Zen 3.

/// Models use the smallest size that still wraps around or overflows.
const fn sized(real: usize, model: usize) -> usize {
    if cfg!(loom) { model } else { real }
}

/// Leaves look-ahead past 10,000 blocked operations, in a few megabytes.
pub(crate) const PENDING_LIMIT: usize = 1 << 15;
/// Slots in the engine's ring. What does not fit takes the slower spill queue.
pub(crate) const MAIN_RING: usize = sized(PENDING_LIMIT, 2);
/// Slots in each seat's ring.
pub(crate) const SEAT_RING: usize = sized(256, 2);
/// Most operations claimed, or ends published, at once.
pub(crate) const BATCH: usize = sized(128, 2);
/// Variables allocated at once.
pub(crate) const NODE_CHUNK: usize = sized(64, 1);
/// Bytes in a block of operation records.
pub(crate) const BLOCK: usize = 16 << 10;
/// One parked operation pins its whole block, so past this many blocks records go to the heap.
pub(crate) const BLOCK_BUDGET: usize = 512;
/// A shorter recording gains too little from being walked; see [`plan`](crate::raw::plan).
pub(crate) const SHORTEST_WALK: usize = sized(64, 2);
/// Failures listed in full; further ones are counted.
pub(crate) const LISTED_FAILURES: usize = 1024;

/// A batch should last about this long: enough to hide the claim, too short to unbalance workers.
pub(crate) const ROUND: u64 = 2_500;
/// Below this cost per operation, a second thread adds more cache misses than it takes work.
pub(crate) const TINY_OPERATION: u64 = 70;
/// Tiny operations can look this slow while two threads contend for their variables.
pub(crate) const SHORT_OPERATION: u64 = 350;
/// Above this cost per operation, another thread never does harm worth a [contest](crate::sched::contest).
pub(crate) const CONTESTED_OPERATION: u64 = 1_500;
/// Up to this cost per step, walking a replay on one thread beats pushing its steps to two.
pub(crate) const WALKED_STEP: u64 = 200;
/// What a round costs besides its operations: the claim, cold lines and the clock.
pub(crate) const ROUND_OVERHEAD: u64 = 200;
/// How long a thread steps aside to learn whether the others are faster without it.
pub(crate) const PROBE: u64 = 4 * ROUND;
/// About what parking and releasing an operation cost, and so worth spinning to avoid.
pub(crate) const SPIN_BEFORE_PARKING: u64 = 600;

/// How often an idle thread looks at the ring. Each look takes a cache line from the pusher.
pub(crate) const POLL: u64 = 1_500;
/// Polls before an idle thread sleeps. At one push a millisecond this keeps well under 10% of a core.
pub(crate) const IDLE_POLLS: u32 = sized(16, 1) as u32;
/// The same while a body runs, since it may soon split a loop or release successors.
pub(crate) const BUSY_POLLS: u32 = sized(128, 1) as u32;
/// Polls without progress after which a thread on tiny operations counts as stuck in a long one.
pub(crate) const STUCK_POLLS: u32 = 12;
/// First and longest sleep of the worker that keeps an eye on a stream of tiny operations.
pub(crate) const NAP: std::ops::Range<u64> = 200_000..800_000;
/// Longest sleep of a thread that expects to be woken, and uses the timer only as a fallback.
pub(crate) const LONG_NAP: u64 = 50_000_000;
