//! The engine's side of tracing.
//!
//! An operation is traced if its record has the time of its push. That is among the extras, which
//! keep it off the usual path, so the usual path has no test for tracing.

use std::num::NonZero;
// Not part of any protocol, so models need not explore them.
use std::sync::atomic::{AtomicBool, AtomicU32};

use crossbeam_utils::CachePadded;

use super::log::{Archive, Body, Chunk, Event, OperationId, Use, What};
use super::{Outcome, SliceKind, Trace, Track};
use crate::raw::context::Context;
use crate::raw::grant::{Aftermath, End, Granted, Spent};
use crate::raw::op::{OpRef, flag};
use crate::raw::ticket::Ticket;
use crate::runtime::Runtime;
use crate::sync::{Mutex, Relaxed, SpinLock, now};

pub(crate) struct Recorder {
    /// Best effort: an event that slips in late is from before the next trace, which ignores it.
    is_on: AtomicBool,
    /// One for each seat, and the last for all other threads.
    chunks: Box<[CachePadded<SpinLock<Chunk>>]>,
    /// Locked after a chunk.
    archive: CachePadded<Mutex<Archive>>,
}

impl Recorder {
    pub(crate) fn new(seats: usize) -> Self {
        let chunks = (0..=seats).map(|_| CachePadded::default()).collect();
        Self { is_on: AtomicBool::new(false), chunks, archive: CachePadded::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    #[inline]
    fn add(&self, event: Event, texts: [&str; 2], uses: impl Iterator<Item = Use>) {
        if !self.is_on() {
            return;
        }
        let index = match event.track {
            Track::Worker(seat) => seat.into(),
            _ => self.chunks.len() - 1,
        };
        let mut chunk = self.chunks[index].lock();
        chunk.add(event, texts, uses);
        if chunk.is_full() {
            self.archive.lock().take_over(&mut chunk);
        }
    }

    fn add_until_now(&self, op: OpRef<'_>, track: Track, since: u64, what: What, texts: [&str; 2]) {
        let event = Event { operation: id_of(op), track, started: since, ended: now(), what };
        self.add(event, texts, std::iter::empty());
    }

    /// For an operation that outlasted its body, before it advances its variables.
    pub(crate) fn note_end(&self, op: OpRef<'_>) {
        if op.is_traced() {
            self.add_until_now(op, other_thread(), now(), What::End, ["", ""]);
        }
    }

    /// For an operation whose work on a device has just been seen to finish.
    pub(crate) fn note_retirement(&self, op: OpRef<'_>, device: u16, stream: usize, since: u64) {
        if op.is_traced() {
            let track = Track::Stream(device, stream as u16);
            self.add_until_now(op, track, since, What::Slice(SliceKind::Device), ["", ""]);
        }
    }
}

impl Runtime {
    pub(crate) fn start_tracing(&self) {
        if self.check_process().is_err() {
            return;
        }
        let mut order = self.order.lock();
        if !std::mem::replace(&mut order.is_traced, true) {
            *self.recorder.archive.lock() = Archive::starting_at(now());
            self.recorder.is_on.store(true, Relaxed);
        }
    }

    pub(crate) fn stop_tracing(&self) -> Trace {
        if self.check_process().is_err() {
            return Trace::default();
        }
        let Recorder { is_on, chunks, archive } = &self.recorder;
        let mut order = self.order.lock();
        let was_on = std::mem::take(&mut order.is_traced);
        is_on.store(false, Relaxed);
        let last: Vec<_> = chunks.iter().map(|chunk| std::mem::take(&mut *chunk.lock())).collect();
        let mut archive = std::mem::take(&mut *archive.lock());
        drop(order);
        archive.chunks.extend(last);
        Trace::assemble(&if was_on { archive } else { Archive::default() }, self.seats.len())
    }
}

impl Granted {
    /// [`consume`](Self::consume), for an operation that may be traced.
    #[inline]
    pub(crate) fn consume_traceably(
        self,
        context: &Context<'_>,
        skip: bool,
    ) -> Result<Spent, Box<Aftermath>> {
        let started = self.get().is_traced().then(now);
        let result = self.consume(context, skip);
        if let Some(started) = started {
            note_body(context, started, skip, &result);
        }
        result
    }
}

#[inline(never)]
fn note_body(context: &Context, started: u64, skip: bool, result: &Result<Spent, Box<Aftermath>>) {
    let ended = now();
    let (op, failed) = match result.as_ref().map_err(|aftermath| &**aftermath) {
        Ok(Spent(op)) => (op.get(), false),
        Err(Aftermath { end: End::Walk(..), .. }) => return,
        Err(Aftermath { end, cause }) => (end.op(), cause.is_some()),
    };
    if op.placement().is_some_and(|placement| placement.leads_batch) {
        return;
    }
    let mut ancestors = std::iter::successors(op.parent(), |ancestor| ancestor.parent());
    let parent = ancestors.find(|ancestor| !ancestor.has(flag::REPLAY));
    let body = Body {
        pushed: op.pushed_at().map_or(started, NonZero::get),
        parent: parent.map(id_of).and_then(NonZero::new),
        site: op.site(),
        outcome: match (skip, failed) {
            (true, _) => Outcome::Skipped,
            (false, true) => Outcome::Failed,
            (false, false) => Outcome::Ran,
        },
        is_internal: op.has(flag::WAIT | flag::DELETES),
    };
    let (operation, track) = (id_of(op), track_of(context, op));
    // The naive engine's baton would hide what could run in parallel.
    let uses = op.tickets().iter().filter(|ticket| body.is_internal || !ticket.mode().is_hidden());
    context.runtime.recorder.add(
        Event { operation, track, started, ended, what: What::Body(body) },
        [op.name().map_or("", |name| name), ""],
        uses.copied().map(use_of),
    );
}

/// Runs this thread's share of a loop that `op` has split.
pub(crate) fn help(context: &Context<'_>, op: OpRef<'_>, work: impl FnOnce()) {
    let started = op.is_traced().then(now);
    work();
    if let Some(started) = started {
        let (track, what) = (track_of(context, op), What::Slice(SliceKind::Help));
        context.runtime.recorder.add_until_now(op, track, started, what, ["", ""]);
    }
}

pub(super) fn span(context: &Context<'_>, started: u64, name: &str, detail: &str) {
    context.with_op(|op| {
        let Some(op) = op else { return };
        let (track, what) = (track_of(context, op), What::Slice(SliceKind::Span));
        context.runtime.recorder.add_until_now(op, track, started, what, [name, detail]);
    });
}

fn id_of(op: OpRef<'_>) -> OperationId {
    const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
    let address = op.tickets().as_ptr().addr() as u64;
    op.pushed_at().map_or(0, NonZero::get).wrapping_mul(SCATTER).wrapping_add(address)
}

fn use_of(ticket: Ticket) -> Use {
    let rank = 2 * ticket.need + u64::from(ticket.mode().is_exclusive());
    Use { variable: ticket.node().variable_id(), rank }
}

fn track_of(context: &Context<'_>, op: OpRef<'_>) -> Track {
    match (context.seat, op.placement()) {
        (Some(seated), _) => Track::Worker(seated.seat.index as u16),
        (None, Some(placement)) => Track::Issuer(placement.device),
        (None, None) => other_thread(),
    }
}

fn other_thread() -> Track {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: u32 = THREADS.fetch_add(1, Relaxed));
    Track::Thread(NUMBER.with(|&number| number))
}
