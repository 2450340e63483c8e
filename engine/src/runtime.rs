//! The state that an engine, its handles and its workers share.

use std::io::Write;

use crossbeam_utils::CachePadded;

use crate::failures::FailureList;
use crate::raw::arena::Arena;
use crate::raw::board::Board;
use crate::raw::context::Context;
use crate::raw::node::NodePool;
use crate::raw::order::Order;
use crate::raw::platform::Process;
use crate::raw::ring::Ring;
use crate::raw::seat::Seat;
use crate::raw::unfinished::Unfinished;
use crate::sched::backlog::{Backlog, ByPriority, OldestFirst};
use crate::sched::crew::Crew;
use crate::sched::device::Devices;
use crate::sched::help::Relief;
use crate::sched::idle::Idle;
use crate::sched::ledger::Ledger;
use crate::sched::pace::Tiny;
use crate::sync::{Arc, AtomicBool, AtomicU64, Relaxed, SpinLock, Weak};
use crate::trace::recorder::Recorder;
use crate::tuning::{BATCH, MAIN_RING};
use crate::{Error, ErrorKind};

/// What different threads write is padded apart; the rest is only read on the usual path.
pub(crate) struct Runtime {
    pub(crate) id: u64,
    /// Whether operations run strictly in push order, and on callers' threads.
    pub(crate) naive: bool,
    pub(crate) limit: u64,
    /// Small enough that ends held back by all threads together hardly narrow the limit.
    pub(crate) ends_per_batch: u64,
    process: Process,
    this: Weak<Runtime>,
    /// Best effort, so it publishes nothing.
    shut_down: AtomicBool,

    pub(crate) recorder: Recorder,
    pub(crate) crew: Crew,
    pub(crate) seats: Box<[Seat]>,

    pub(crate) order: CachePadded<SpinLock<Order>>,
    /// Operations of the engine's own order, not yet looked at.
    pub(crate) ring: Ring,
    pub(crate) urgent: CachePadded<Backlog<ByPriority>>,
    /// Operations with a negative priority.
    pub(crate) lazy: CachePadded<Backlog<ByPriority>>,
    /// Operations that found a ring full, or came from a thread that has none.
    pub(crate) spilled: CachePadded<Backlog<OldestFirst>>,
    pub(crate) board: CachePadded<Board>,
    pub(crate) idle: Idle,
    pub(crate) relief: Relief,
    pub(crate) tiny: CachePadded<Tiny>,
    pub(crate) ledger: CachePadded<Ledger>,

    pub(crate) unreported: CachePadded<FailureList>,
    pub(crate) failures_made: CachePadded<AtomicU64>,
    pub(crate) unfinished: Unfinished,
    pub(crate) devices: Devices,
    pub(crate) arena: CachePadded<Arena>,
    pub(crate) nodes: CachePadded<NodePool>,
}

impl Runtime {
    /// With no `threads`, the naive engine. Workers start with [`start`](Self::start).
    pub(crate) fn new(threads: Option<usize>, limit: usize, stack_size: usize) -> Arc<Self> {
        // Not part of any protocol, and loom's atomics cannot be static.
        static ENGINES: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let (naive, seats) = (threads.is_none(), threads.unwrap_or(1));
        let nodes = NodePool::default();
        Arc::new_cyclic(|this| Self {
            id: ENGINES.fetch_add(1, Relaxed),
            naive,
            limit: limit as u64,
            ends_per_batch: (limit / 8 / seats).clamp(1, 2 * BATCH) as u64,
            process: Process::current(),
            this: this.clone(),
            shut_down: AtomicBool::new(false),
            tiny: CachePadded::default(),
            recorder: Recorder::new(seats),
            crew: Crew::new(naive, stack_size),
            seats: (0..seats).map(Seat::new).collect(),
            order: SpinLock::new(Order::main(&nodes, naive)).into(),
            ring: Ring::new(if naive { 1 } else { MAIN_RING }),
            urgent: CachePadded::default(),
            lazy: CachePadded::default(),
            spilled: CachePadded::default(),
            board: CachePadded::default(),
            idle: Idle::new(),
            relief: Relief::default(),
            ledger: CachePadded::default(),
            unreported: CachePadded::default(),
            failures_made: CachePadded::default(),
            unfinished: Unfinished::new(2 * seats - 1),
            devices: Devices::default(),
            arena: CachePadded::default(),
            nodes: nodes.into(),
        })
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("whoever lent us the runtime keeps it alive")
    }

    /// Whether `error` is the failure of one of this engine's operations.
    pub(crate) fn owns(&self, error: &Error) -> bool {
        error.origin().is_some_and(|origin| origin.engine == self.id)
    }

    #[inline(always)]
    pub(crate) fn check_process(&self) -> Result<(), ErrorKind> {
        if self.process.has_forked() { Err(ErrorKind::Forked) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn check_may_block(&self) -> Result<(), ErrorKind> {
        self.check_process()?;
        if Context::is_active() { Err(ErrorKind::InsideBody) } else { Ok(()) }
    }

    #[inline(always)]
    pub(crate) fn is_shut_down(&self) -> bool {
        self.shut_down.load(Relaxed)
    }

    pub(crate) fn refuse_more(&self) {
        let mut order = self.order.lock();
        self.shut_down.store(true, Relaxed);
        order.allowance = 0;
    }

    /// Marks everything pushed so far. Returns the level that `ledger.settled` reaches when all of
    /// that has ended, and the first epoch after it.
    #[inline]
    pub(crate) fn close_epoch(&self) -> (u64, u32) {
        let mut order = self.order.lock();
        let position = order.position;
        let settled = self.ledger.close(&mut order.epoch, position);
        let next_epoch = order.epoch;
        drop(order);
        settled.into_iter().for_each(|position| self.ledger.settled.raise(position));
        (position, next_epoch)
    }

    /// Waits, helping, for the operations pushed so far. Returns their number.
    pub(crate) fn settle(&self) -> u64 {
        let oldest = self.ring.oldest();
        let (position, next_epoch) = self.close_epoch();
        if let Some(index) = oldest.filter(|_| self.ledger.ended.level() + 1 == position) {
            self.run_if_oldest(index);
        }
        if self.ledger.settled.level() >= position {
            return position;
        }
        self.help_until(&self.ledger.settled, position, |op| {
            op.epoch().wrapping_sub(next_epoch) as i32 >= 0
        });
        position
    }

    pub(crate) fn print_unreported(&self) {
        if let Err(error) = self.unreported.take_all().into_result() {
            // With stderr closed there is nowhere left to tell.
            crate::error::contain(|| {
                _ = writeln!(std::io::stderr(), "varflow: no wait returned this: {error}")
            });
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            self.print_unreported();
        }
    }
}
