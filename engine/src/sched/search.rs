//! Where a seated thread looks for its next task, and in what order.

use smallvec::SmallVec;

use super::executor::Executor;
use super::pace::Pacer;
use crate::raw::board::Share;
use crate::raw::grant::Granted;
use crate::raw::op::{Op, OpRef};
use crate::raw::seat::{KnownTail, Seated};
use crate::raw::ticket::Ticket;
use crate::runtime::Runtime;
use crate::sync::{now, spin_until};
use crate::tuning::{BATCH, PROBE};

/// Every so many searches, the places that come last come first, so that nothing starves.
const FAIRNESS: u32 = 32;
/// A worker that claims this many at once leaves a shorter backlog to grow for a moment.
const PATIENT_BATCH: usize = 16;

pub(crate) enum Task {
    Op(Op),
    Loop(Share),
}

/// A seated thread's run of tasks.
pub(crate) struct Shift<'a, 'e> {
    executor: &'a mut Executor<'e>,
    runtime: &'a Runtime,
    seat: &'a Seated<'a>,
    pacer: Pacer<'a>,
    main_ring: KnownTail<'a>,
    searches: u32,
    parked_in_a_row: usize,
    patient: bool,
}

impl Shift<'_, '_> {
    #[inline(always)]
    pub(crate) fn with<R>(
        runtime: &Runtime,
        seat: Seated<'_>,
        work: impl FnOnce(&mut Shift<'_, '_>) -> R,
    ) -> R {
        Executor::with(runtime, Some(&seat), |executor| {
            let pacer = Pacer::new(&runtime.tiny, &seat.seat.public.pace);
            let main_ring = KnownTail::new(&runtime.ring);
            let mut shift = Shift {
                executor,
                runtime,
                seat: &seat,
                pacer,
                main_ring,
                searches: 0,
                parked_in_a_row: 0,
                patient: false,
            };
            let result = work(&mut shift);
            runtime.set_tiny(shift.pacer.finish());
            result
        })
    }

    /// For a worker, which has time to read the clock and can watch the ring again later.
    pub(crate) fn settle_in(&mut self) {
        self.patient = true;
        self.pacer.start_round();
    }

    /// Runs `first` and whatever else can be found, until `stop` refuses an operation.
    #[inline(always)]
    pub(crate) fn run(&mut self, first: Task, stop: impl Fn(OpRef<'_>) -> bool) {
        let Some(mut op) = self.next_op(Some(first)) else { return };
        self.executor.ending.enter_epoch(op.get().epoch());
        while self.attempt(op, &stop) {
            let round_is_full = self.pacer.count();
            let Some(next) = self.find_near().or_else(|| self.search_for_op()) else { return };
            if round_is_full {
                self.end_round();
            }
            op = next;
        }
    }

    #[inline(never)]
    fn end_round(&mut self) {
        self.runtime.set_tiny(self.pacer.end_round());
    }

    #[inline(never)]
    fn search_for_op(&mut self) -> Option<Op> {
        let task = self.search();
        self.next_op(task)
    }

    /// Helps with loops until there is an operation to run, or nothing to do.
    #[inline(always)]
    fn next_op(&mut self, mut task: Option<Task>) -> Option<Op> {
        loop {
            match task? {
                Task::Op(op) => return Some(op),
                Task::Loop(share) => self.help(share),
            }
            task = self.find();
        }
    }

    /// Runs or parks the operation; or, if `stop` says so, queues it again and returns false.
    #[inline(always)]
    fn attempt(&mut self, op: Op, stop: &impl Fn(OpRef<'_>) -> bool) -> bool {
        match op.grant() {
            Ok(granted) if self.executor.is_routine(&granted) && !stop(granted.get()) => {
                self.parked_in_a_row = 0;
                self.executor.run_usual(granted);
                true
            }
            Ok(granted) => self.attempt_granted(granted, stop),
            Err((op, behind)) => self
                .wait_or_park(op, behind)
                .is_none_or(|granted| self.attempt_granted(granted, stop)),
        }
    }

    #[inline(never)]
    fn attempt_granted(&mut self, granted: Granted, stop: &dyn Fn(OpRef<'_>) -> bool) -> bool {
        self.parked_in_a_row = 0;
        self.executor.prepare_for(&granted);
        if stop(granted.get()) {
            self.executor.queue(granted.into_op());
            return false;
        }
        self.executor.run(granted);
        true
    }

    #[inline(never)]
    fn wait_or_park(&mut self, op: Op, behind: Ticket) -> Option<Granted> {
        self.pacer.note_blocked();
        self.executor.share_everything();
        self.parked_in_a_row += 1;
        if self.parked_in_a_row > 2 {
            self.pacer.note_parked();
            self.park_with_followers(op, behind);
            return None;
        }
        if self.parked_in_a_row == 1 && self.runtime.seats.len() > 1 {
            spin_until(self.pacer.patience(), || {
                op.get().tickets().iter().all(|ticket| ticket.is_due())
            });
        }
        let granted = Executor::park_or_grant(op);
        if granted.is_none() {
            self.pacer.note_parked();
        }
        granted
    }

    /// Also parks the claimed operations that queue up behind the same variable. One at a time,
    /// each would take that variable's cache line from the thread that is working through them.
    fn park_with_followers(&mut self, op: Op, behind: Ticket) {
        let mut queue = SmallVec::<[_; 32]>::from_iter([(behind.need, op)]);
        while let Some(op) = self.seat.seat.ring.pop() {
            let follows = |ticket: &&Ticket| {
                std::ptr::eq(ticket.node(), behind.node()) && ticket.need >= behind.need
            };
            let Some(need) = op.get().tickets().iter().find(follows).map(|ticket| ticket.need)
            else {
                self.executor.successor = Some(op);
                break;
            };
            queue.push((need, op));
            self.parked_in_a_row += 1;
        }
        behind.node().park(behind.need, queue, |op| self.executor.ending.released.push(op));
        self.executor.dispatch_released();
    }

    #[inline(never)]
    fn help(&mut self, share: Share) {
        self.executor.publish();
        self.executor.share_everything();
        self.runtime.board.help(share, self.executor.context);
        self.pacer.count();
    }

    #[inline(always)]
    pub(crate) fn find(&mut self) -> Option<Task> {
        match self.find_near() {
            Some(op) => Some(Task::Op(op)),
            None => self.search(),
        }
    }

    #[inline(always)]
    fn find_near(&mut self) -> Option<Op> {
        let urgent = self.runtime.urgent.pop();
        urgent.or_else(|| self.executor.successor.take()).or_else(|| self.seat.seat.ring.pop())
    }

    #[inline(always)]
    fn search(&mut self) -> Option<Task> {
        if self.pacer.take_contest() && self.others_are_faster_alone() {
            return None;
        }
        self.searches += 1;
        let runtime = self.runtime;
        let unlucky = self.searches.is_multiple_of(FAIRNESS);
        // After parking, what others have released is likelier to be ready than the ring is.
        if (unlucky || self.parked_in_a_row > 0 || runtime.spilled.is_occupied())
            && let Some(task) = self.search_before_ring(unlucky)
        {
            return Some(task);
        }
        if let Some(task) = self.claim_batch() {
            return Some(task);
        }
        if runtime.has_work_outside_ring()
            && let Some(task) = self.search_after_ring()
        {
            return Some(task);
        }
        // Ending a parent may release its successors.
        self.executor.publish();
        self.find_near().map(Task::Op)
    }

    #[inline(never)]
    fn search_before_ring(&mut self, unlucky: bool) -> Option<Task> {
        let runtime = self.runtime;
        if unlucky {
            return runtime.lazy.pop().map(Task::Op).or_else(|| self.take_from_others());
        }
        let stolen = (self.parked_in_a_row > 0).then(|| self.take_from_others()).flatten();
        stolen.or_else(|| runtime.spilled.pop().map(Task::Op))
    }

    #[inline(never)]
    fn search_after_ring(&mut self) -> Option<Task> {
        let runtime = self.runtime;
        let lazy = || (runtime.ring.len() == 0).then(|| runtime.lazy.pop())?.map(Task::Op);
        runtime.spilled.pop().map(Task::Op).or_else(|| self.take_from_others()).or_else(lazy)
    }

    #[inline]
    fn claim_batch(&mut self) -> Option<Task> {
        let batch = self.pacer.batch();
        let available = self.main_ring.available(batch);
        if available == 0 || self.patient && available < PATIENT_BATCH && batch >= PATIENT_BATCH {
            return None;
        }
        // The longer everything has been blocked, the further ahead the next ready operation lies.
        self.refill(None, batch.max(BATCH.min(self.parked_in_a_row / 2)))
    }

    fn take_from_others(&mut self) -> Option<Task> {
        let seats = &*self.runtime.seats;
        // Starting after our own seat spreads thieves over their victims.
        let own = self.seat.seat.index;
        let stolen = seats[own + 1..].iter().chain(&seats[..own]).find_map(|victim| {
            let mut ring = KnownTail::new(&victim.ring);
            let half = ring.available(1).div_ceil(2);
            (half > 0).then(|| self.refill(Some(&ring), half.min(BATCH)))?
        });
        stolen.or_else(|| self.runtime.board.join().map(Task::Loop))
    }

    #[inline]
    fn refill(&mut self, victim: Option<&KnownTail<'_>>, most: usize) -> Option<Task> {
        let (first, count) = self.seat.refill(victim.unwrap_or(&self.main_ring), most)?;
        if count > 1 {
            // A watcher may have looked while the others were in neither ring.
            self.runtime.announce(1, false);
        }
        Some(Task::Op(first))
    }

    /// Takes the next step of a [contest](super::contest).
    #[cold]
    fn others_are_faster_alone(&mut self) -> bool {
        let (runtime, own) = (self.runtime, self.seat.seat.index);
        let others = || runtime.seats.iter().filter(|seat| seat.index != own && seat.is_occupied());
        let run = runtime.seats.iter().map(|seat| seat.public.pace.operations_run()).sum();
        let contest = &runtime.tiny.contest;
        let Some(joint_rate) = others().next().and_then(|_| contest.step(now(), run)) else {
            return false;
        };
        self.executor.publish();
        self.executor.share_everything();
        let before = runtime.progress();
        let interrupted = spin_until(PROBE, || runtime.has_pressing_work());
        let rate: f64 = others().map(|seat| 1.0 / seat.public.pace.cost().max(1) as f64).sum();
        let faster = !interrupted && runtime.progress() > before + 1 && rate > joint_rate;
        // With a margin, so that the others' own rounds go on counting as tiny.
        contest.conclude(now(), faster.then(|| (1.5 * others().count() as f64 / rate) as u64 + 1));
        runtime.set_tiny(faster.then_some(true));
        self.pacer.start_round();
        faster
    }
}
