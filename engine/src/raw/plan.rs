//! A recorded sequence, and the two ways to replay it.
//!
//! Usually a replay pushes one record per step. Steps that have proved tiny, or form one chain,
//! are instead *walked*: the push only notes where each variable's counts stand, and one thread runs the steps in order
//! from records built once, advancing variables after each. At the first step that is not simply
//! ready, or when steps turn slow, the rest become ordinary operations.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::Location;

use super::arena::Bump;
use super::batch::Placed;
use super::frame::{Frame, Stake};
use super::grant::{Granted, Run};
use super::handle::{Handle, Span};
use super::lane::{AtLimit, Lane};
use super::node::Node;
use super::op::{Draft, Label, Op, OpRef, Reused, Template, flag};
use super::order::{Locked, Spec};
use super::reuse::{Claim, Reusable};
use super::ticket::{Mode, Ticket};
use crate::runtime::Runtime;
use crate::sched::executor::Executor;
use crate::sched::pace::WalkPace;
use crate::sync::Arc;
use crate::tuning::{BATCH, SHORTEST_WALK};
use crate::{ErrorKind, Result};

/// How far ahead a step fetches a later one's closure.
const PREFETCH_STEPS: usize = 12;

/// A sequence of reusable bodies, checked once and laid out flat.
pub(crate) struct Plan {
    claims: Vec<Claim>,
    /// Each variable once, with what the steps do to its counts.
    variables: Vec<(Arc<Handle>, Span)>,
    /// What a replay must check: first the keeper, then variables that a frame may have deleted.
    perishable: Vec<Claim>,
    /// Also held by the keeper, and so alive for as long as a replay runs.
    script: Arc<Script>,
    /// A hidden variable that walks take turns on, if the steps can be walked.
    turn: Option<Arc<Handle>>,
    /// If any step runs on a device.
    placed: Option<Placed>,
}

/// The part of a plan that running steps need. It holds no handles.
struct Script {
    steps: Vec<Step>,
    /// Each step's tickets. In place of a need, each has the index of a base and an offset from it.
    tickets: Vec<Ticket>,
    /// A record for each step, patched by whoever has the turn.
    records: Records,
    pace: WalkPace,
}

struct Step {
    body: Reused,
    site: &'static Location<'static>,
    claims: Range<usize>,
}

/// A variable has two bases: `pushed` when the replay began, and `after_write` then.
fn relative_need(variable: usize, span: &Span, mode: Mode) -> u64 {
    let (base, offset) = match (mode.is_exclusive(), span.after_write) {
        (true, _) => (2 * variable, span.accesses),
        (false, Some(after_write)) => (2 * variable, after_write),
        (false, None) => (2 * variable + 1, 0),
    };
    (base as u64) << 32 | offset
}

/// Whether two steps can never run at once. Long lists are not worth comparing.
fn conflict(first: &[Ticket], second: &[Ticket]) -> bool {
    let clash = |a: &Ticket, b: &Ticket| {
        std::ptr::eq(a.node(), b.node()) && (a.mode().is_exclusive() || b.mode().is_exclusive())
    };
    first.len() * second.len() <= 256 && first.iter().any(|a| second.iter().any(|b| clash(a, b)))
}

impl Plan {
    /// # Safety
    /// What the bodies borrow is valid until the lane's frame finishes, or for ever if it has none.
    #[track_caller]
    pub(crate) unsafe fn new<'a>(
        lane: &Lane,
        bodies: impl Iterator<Item = &'a Reusable>,
    ) -> Result<Self> {
        let (mut steps, mut claims) = (Vec::<Step>::new(), Vec::<Claim>::new());
        let (mut templates, mut may_defer) = (Vec::<Arc<Template>>::new(), false);
        let mut placements = Vec::new();
        for reusable in bodies {
            placements.push(reusable.placement);
            let ((keeper, _), declared) = reusable.claims.split_last().expect("there is a keeper");
            if keeper.lane.home() != lane.home() {
                return Err(ErrorKind::Foreign.into());
            }
            templates.push(reusable.template.upgrade().ok_or(ErrorKind::Ended)?);
            may_defer |= reusable.may_defer;
            let range = claims.len()..claims.len() + declared.len();
            steps.push(Step { body: reusable.body, site: reusable.site, claims: range });
            claims.extend_from_slice(declared);
        }
        for index in PREFETCH_STEPS..steps.len() {
            steps[index - PREFETCH_STEPS].body =
                steps[index - PREFETCH_STEPS].body.followed_by(steps[index].body);
        }

        let (mut variables, mut indices) = (Vec::new(), HashMap::new());
        let mut ticket = |(handle, mode): &Claim| {
            let index = *indices.entry(Arc::as_ptr(handle)).or_insert_with(|| {
                variables.push((handle.clone(), Span::default()));
                variables.len() - 1
            });
            let need = relative_need(index, &variables[index].1, *mode);
            variables[index].1.add(*mode);
            Ticket::new(handle.node(), *mode, need)
        };
        let tickets: Vec<_> = claims.iter().map(&mut ticket).collect();

        let placed = Placed::new(placements, |step| &claims[steps[step].claims.clone()]);
        let walkable = !may_defer
            && placed.is_none()
            && steps.len() >= SHORTEST_WALK
            && claims.len() < 1 << 31
            && lane.uses_ring();
        let is_chain = steps.windows(2).all(|pair| {
            conflict(&tickets[pair[0].claims.clone()], &tickets[pair[1].claims.clone()])
        });
        let records = Records::new(if walkable { &steps } else { &[] }, &tickets);
        let script = Arc::new(Script { steps, tickets, records, pace: WalkPace::new(is_chain) });
        // SAFETY: promised by the caller.
        let (keeper, turn) = unsafe {
            (
                Handle::new(lane, (templates, script.clone()))?,
                walkable.then(|| Handle::new(lane, ())).transpose()?,
            )
        };
        let scoped =
            variables.iter().map(|(handle, _)| handle).filter(|handle| handle.lane.frame.is_some());
        let perishable = [&keeper]
            .into_iter()
            .chain(scoped)
            .map(|handle| (handle.clone(), Mode::READ))
            .collect();
        Ok(Self { claims, variables, perishable, script, turn, placed })
    }

    pub(crate) fn len(&self) -> usize {
        self.script.steps.len()
    }

    /// Gives every step its place under one lock. They are owned by an operation that stands for
    /// the whole replay, starts at once, and reads the keeper until they have ended.
    pub(crate) fn replay(&self, lane: &Lane, spec: Spec<'_>, at_limit: AtLimit) -> Result<()> {
        let runtime = &*lane.runtime;
        // A walk's steps have no room for settings, or for what tracing needs.
        let is_plain = spec.priority.is_none()
            && spec.group.is_none()
            && spec.flags == 0
            && !runtime.recorder.is_on();
        let turn = self
            .turn
            .as_ref()
            .filter(|_| is_plain && self.script.pace.should_walk(runtime.tiny.are_short()));
        let mut locked = lane.admit(&spec, &self.perishable[..], at_limit)?;
        let settings = Spec { name: None, ..spec.clone() };
        let owner = locked.stake();
        let whole = Spec { flags: spec.flags | flag::REPLAY, placement: None, ..spec };
        // SAFETY: the body borrows and views nothing.
        let mut draft = unsafe { locked.draft(whole, owner, 1, |_: &Run<'_>| Ok(())) };
        draft.add(self.perishable[0].0.ticket(&mut locked, Mode::READ));
        // SAFETY: we give up the operation. Its need holds, since a keeper is never written.
        let (_, stake) = unsafe { Frame::parent(runtime, draft.finish().get(), false) };
        let not_enqueued = match (turn, &self.placed) {
            (Some(turn), _) => Vec::from_iter(self.push_walk(&mut locked, settings, &stake, turn)),
            (None, None) => self.push_steps(&mut locked, settings, &stake),
            // SAFETY: as in `push_steps`.
            (None, Some(placed)) => unsafe {
                placed.push(&mut locked, settings, &stake, |index| {
                    let step = &self.script.steps[index];
                    (step.site, &self.claims[step.claims.clone()], step.body)
                })
            },
        };
        locked.unlock(not_enqueued);
        Executor::unseated(runtime, |executor| executor.release(stake));
        Ok(())
    }

    fn push_steps(&self, locked: &mut Locked<'_>, settings: Spec<'_>, stake: &Stake) -> Vec<Op> {
        if self.len() > BATCH {
            // Workers can begin while the rest goes in.
            locked.lane.runtime.rouse();
        }
        let mut not_enqueued = Vec::new();
        let Spec { priority, group, flags, .. } = settings;
        for (step, owner) in self.script.steps.iter().zip(stake.multiply(self.len())) {
            let spec =
                Spec { site: step.site, name: None, priority, group, placement: None, flags };
            // SAFETY: promised to `Reusable::new`, which also checked the claims; `replay` has
            // checked those that can go stale.
            let op = unsafe {
                locked.join(spec, Some(owner), &self.claims[step.claims.clone()], step.body)
            };
            if let Some(op) = locked.enqueue(op, priority.unwrap_or(0)) {
                not_enqueued.push(op);
            }
        }
        not_enqueued
    }

    fn push_walk(
        &self,
        locked: &mut Locked<'_>,
        settings: Spec<'_>,
        stake: &Stake,
        turn: &Handle,
    ) -> Option<Op> {
        let mut bases = Vec::with_capacity(2 * self.variables.len());
        bases.extend(self.variables.iter().flat_map(|(handle, span)| handle.reserve(locked, span)));
        let (script, first_position, epoch) =
            (self.script.clone(), locked.order.position + 1, locked.order.epoch);
        let owner = stake.clone();
        let hand_over = move |run: &Run<'_>| {
            run.continue_as(Walk { script, bases, first_position, epoch, next: 0 });
            Ok(())
        };
        let spec = Spec { flags: flag::UNSKIPPABLE, placement: None, ..settings };
        // SAFETY: the body borrows and views nothing. The turn lives as long as the keeper.
        let mut draft = unsafe { locked.draft(spec, Some(owner), 1, hand_over) };
        draft.add(turn.ticket(locked, Mode::LOCK));
        locked.order.position += self.len() as u64;
        locked.enqueue(draft.finish(), 0)
    }
}

/// Steps' records, side by side in one allocation.
struct Records {
    ops: Vec<Op>,
    _memory: Vec<u64>,
}

// SAFETY: only the walk that has the turn touches them.
unsafe impl Sync for Records {}

impl Records {
    fn new(steps: &[Step], tickets: &[Ticket]) -> Self {
        let words =
            |step: &Step| Draft::size::<Reused>(false, step.claims.len()) / size_of::<u64>();
        let mut memory = Vec::<u64>::with_capacity(steps.iter().map(words).sum());
        let mut next = std::ptr::NonNull::from(memory.spare_capacity_mut()).cast::<u64>();
        let build = |step: &Step| {
            let label = Label {
                site: step.site,
                position: 0,
                epoch: 0,
                flags: 0,
                owner: None,
                extras: None,
            };
            // SAFETY: the memory has room for each record in turn. Its body is `Copy`, so it can be
            // consumed again and again, and it is never retired.
            let mut draft = unsafe {
                let start = next;
                next = next.add(words(step));
                Draft::at(start.cast(), label, step.claims.len(), step.body)
            };
            tickets[step.claims.clone()].iter().for_each(|&ticket| draft.add(ticket));
            draft.finish()
        };
        Self { ops: steps.iter().map(build).collect(), _memory: memory }
    }
}

/// A replay whose steps have their places and no operations yet. It has the turn, and a stake in
/// the replay, for as long as the operation that made it has not ended.
#[must_use]
pub(crate) struct Walk {
    script: Arc<Script>,
    bases: Vec<u64>,
    first_position: u64,
    epoch: u32,
    next: usize,
}

impl Walk {
    pub(crate) fn pace(&self) -> &WalkPace {
        &self.script.pace
    }

    #[inline(always)]
    fn need(&self, ticket: Ticket) -> u64 {
        self.bases[(ticket.need >> 32) as usize] + u64::from(ticket.need as u32)
    }

    /// The next step, if its needs hold and none of its variables needs attention. `walker` is the
    /// operation that made this walk. The step must be ended, without being retired, before this
    /// is called again.
    #[inline(always)]
    pub(crate) fn next_ready(&mut self, walker: OpRef<'_>) -> Option<Granted> {
        let record = self.script.records.ops.get(self.next)?;
        let is_ready = |node: &Node, need| {
            let done = node.done();
            done.count() >= need && !done.needs_attention()
        };
        if !record.get().tickets().iter().all(|&ticket| is_ready(ticket.node(), self.need(ticket)))
        {
            return None;
        }
        self.next += 1;
        // SAFETY: we have the turn, so nothing else uses the record, and the walker's stake
        // outlasts the step. Its needs hold.
        Some(unsafe {
            Granted::assume(record.lend(walker, self.first_position + self.next as u64 - 1))
        })
    }

    /// Turns the steps that are left into ordinary operations.
    pub(crate) fn finish(self, runtime: &Runtime, walker: OpRef<'_>, mut queue: impl FnMut(Op)) {
        let mut bump = Bump::default();
        for (step, position) in self.script.steps.iter().zip(self.first_position..).skip(self.next)
        {
            let (site, owner) = (step.site, walker.another_stake());
            let label = Label {
                site,
                position,
                epoch: self.epoch,
                flags: flag::COUNTED,
                owner,
                extras: None,
            };
            // SAFETY: promised to `Reusable::new`; the step's tickets follow.
            let mut draft = unsafe {
                Draft::new((&mut bump, &runtime.arena), label, step.claims.len(), step.body)
            };
            for &ticket in &self.script.tickets[step.claims.clone()] {
                draft.add(Ticket::new(ticket.node(), ticket.mode(), self.need(ticket)));
            }
            queue(draft.finish());
        }
        bump.close(&runtime.arena);
    }
}
