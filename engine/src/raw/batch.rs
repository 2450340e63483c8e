//! Consecutive steps of a replay that one device issues together, so that they can be a graph.
//!
//! A *leader* is pushed before them with their combined accesses. Once it has ended, each step needs
//! only earlier steps, so the device's thread can run them all without a pause.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::Location;

use super::frame::Stake;
use super::grant::Run;
use super::op::{Op, Reused, flag};
use super::order::{Locked, Spec};
use super::reuse::Claim;
use super::ticket::Mode;
use crate::sched::device::{Memo, Placement, Stream};
use crate::sync::{Arc, Mutex};

/// What a leader brings to its device.
pub(crate) struct Batch {
    pub(crate) steps: Vec<Op>,
    pub(crate) memo: Memo,
}

/// Where the steps of a recording run.
pub(super) struct Placed {
    placements: Vec<Option<Placement>>,
    stretches: Vec<Stretch>,
}

/// A run of steps on the compute streams of one device.
struct Stretch {
    steps: Range<usize>,
    placement: Placement,
    /// Each variable once. The modes leave versions and failures alone.
    claims: Vec<Claim>,
    memo: Memo,
}

impl Placed {
    /// Nothing if every step runs on the host.
    pub(super) fn new<'a>(
        placements: Vec<Option<Placement>>,
        claims: impl Fn(usize) -> &'a [Claim],
    ) -> Option<Self> {
        let (mut stretches, mut start) = (Vec::new(), 0);
        for alike in placements.chunk_by(PartialEq::eq) {
            let steps = start..start + alike.len();
            start = steps.end;
            if let Some(placement) = alike[0].filter(|on| on.stream == Stream::Compute) {
                let claims = combine(steps.clone().flat_map(&claims));
                stretches.push(Stretch { steps, placement, claims, memo: Memo::default() });
            }
        }
        placements.iter().any(Option::is_some).then_some(Self { placements, stretches })
    }

    /// Gives every step its place. Returns the operations that have yet to be submitted.
    ///
    /// # Safety
    /// As for [`Locked::join`], with each step's claims and body. `stake` is in the replay.
    pub(super) unsafe fn push<'a>(
        &self,
        locked: &mut Locked<'_>,
        settings: Spec<'_>,
        stake: &Stake,
        step: impl Fn(usize) -> (&'static Location<'static>, &'a [Claim], Reused),
    ) -> Vec<Op> {
        let join = |locked: &mut Locked<'_>, index: usize| {
            let (site, claims, body) = step(index);
            let placement = self.placements[index].map(|own| own.moved(settings.placement));
            let spec = Spec { site, placement, ..settings.clone() };
            // SAFETY: promised by the caller.
            unsafe { locked.join(spec, Some(stake.clone()), claims, body) }
        };
        let (runtime, mut stretches) = (&*locked.lane.runtime, self.stretches.iter().peekable());
        let (mut not_enqueued, mut index) = (Vec::new(), 0);
        while index < self.placements.len() {
            let stretch =
                stretches.next_if(|stretch| stretch.steps.start == index).filter(|stretch| {
                    let device = stretch.placement.moved(settings.placement).device;
                    !runtime.naive && runtime.devices.get(device).is_some()
                });
            let op = match stretch {
                Some(stretch) => {
                    // SAFETY: its claims are those of its steps.
                    let (leader, brought) = unsafe { stretch.lead(locked, &settings, stake) };
                    let steps = stretch.steps.clone().map(|index| join(locked, index)).collect();
                    *brought.lock() = Some(Batch { steps, memo: stretch.memo.clone() });
                    leader
                }
                None => join(locked, index),
            };
            not_enqueued.extend(locked.enqueue(op, settings.priority.unwrap_or(0)));
            index += stretch.map_or(1, |stretch| stretch.steps.len());
        }
        not_enqueued
    }
}

fn combine<'a>(claims: impl Iterator<Item = &'a Claim>) -> Vec<Claim> {
    let (mut combined, mut indices) = (Vec::new(), HashMap::new());
    for (handle, mode) in claims {
        let index = *indices.entry(Arc::as_ptr(handle)).or_insert_with(|| {
            combined.push((handle.clone(), Mode::TRY_READ));
            combined.len() - 1
        });
        if mode.is_exclusive() {
            combined[index].1 = Mode::LOCK;
        }
    }
    combined
}

impl Stretch {
    /// Gives the leader its place. The steps come after it, and are put in what this also returns.
    ///
    /// # Safety
    /// The claims have been checked under this lock. `stake` is in the replay.
    unsafe fn lead(
        &self,
        locked: &mut Locked<'_>,
        settings: &Spec<'_>,
        stake: &Stake,
    ) -> (Op, Arc<Mutex<Option<Batch>>>) {
        let placement =
            Some(Placement { leads_batch: true, ..self.placement.moved(settings.placement) });
        let spec = Spec { placement, flags: flag::UNSKIPPABLE, ..settings.clone() };
        let batch = Arc::new(Mutex::new(None));
        let brought = batch.clone();
        let body = move |run: &Run<'_>| {
            let device = run.runtime.devices.of(run.op).expect("only an open device has batches");
            *device.batch.lock() = brought.lock().take();
            Ok(())
        };
        // SAFETY: promised by the caller; the body borrows and views nothing.
        (unsafe { locked.join(spec, Some(stake.clone()), &self.claims[..], body) }, batch)
    }
}
