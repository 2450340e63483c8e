//! Bodies that are built once and pushed often.
//!
//! A template lives in a hidden variable, its *keeper*, which each push reads. That defers its
//! deletion, and ties it to a scope, with no reference count per push.

use std::borrow::Cow;
use std::ops::Range;
use std::panic::Location;
use std::ptr::NonNull;

use super::frame::{Frame, Stake};
use super::grant::Run;
use super::handle::{Claims, Handle};
use super::lane::{AtLimit, Lane};
use super::op::{Reused, SharedBody, Template, flag};
use super::order::Spec;
use super::ticket::Mode;
use crate::sched::executor::Executor;
use crate::sync::{Arc, Weak};
use crate::tuning::BATCH;
use crate::{BodyResult, ErrorKind, Result};

/// How far ahead a step fetches a later one's closure.
const PREFETCH_STEPS: usize = 6;

type Claim = (Arc<Handle>, Mode);

/// A body with its variables.
pub(crate) struct Reusable {
    /// The declared accesses, and last a read of the keeper.
    claims: Vec<Claim>,
    template: Weak<Template>,
    body: Reused,
    site: &'static Location<'static>,
}

impl Reusable {
    /// # Safety
    /// `body` views the tickets of `claims` as the types and in the modes that they have. What it
    /// borrows is valid until the lane's frame finishes, or for ever if it has none.
    #[track_caller]
    pub(crate) unsafe fn new(
        lane: &Lane,
        name: Option<Cow<'static, str>>,
        claims: &impl Claims,
        body: impl Fn(&Run<'_>) -> BodyResult + Send + Sync,
    ) -> Result<Self> {
        drop(lane.admit(&Spec::internal(Location::caller(), 0), claims, AtLimit::Pass)?);
        let borrowing: Arc<Template<SharedBody<'_>>> = Arc::new(Template { name, body });
        // SAFETY: this changes only the lifetime, which the keeper's deletion now bounds.
        let template: Arc<Template> = unsafe { std::mem::transmute(borrowing) };
        // SAFETY: every use reads the keeper of this template, or of a `Plan` that shares it.
        let body = unsafe { Reused::new(NonNull::from(&*template)) };
        let mut all = Vec::with_capacity(claims.count() + 1);
        claims.each(&mut |handle, mode| all.push((handle.clone(), mode)));
        let weak = Arc::downgrade(&template);
        // SAFETY: promised by the caller.
        all.push((unsafe { Handle::new(lane, template) }?, Mode::READ));
        Ok(Self { claims: all, template: weak, body, site: Location::caller() })
    }

    #[inline]
    pub(crate) fn push(&self, lane: &Lane, spec: Spec<'_>, at_limit: AtLimit) -> Result<()> {
        let locked = lane.admit(&spec, &self.claims[..], at_limit)?;
        // SAFETY: promised to `new`.
        unsafe { locked.push(spec, &self.claims[..], self.body) };
        Ok(())
    }
}

/// A sequence of reusable bodies, checked once and laid out flat.
pub(crate) struct Plan {
    steps: Vec<Step>,
    claims: Vec<Claim>,
    /// What a replay must check: first the keeper, then variables that a frame may have deleted.
    perishable: Vec<Claim>,
}

struct Step {
    body: Reused,
    site: &'static Location<'static>,
    claims: Range<usize>,
}

impl Plan {
    /// # Safety
    /// What the bodies borrow is valid until the lane's frame finishes, or for ever if it has none.
    #[track_caller]
    pub(crate) unsafe fn new<'a>(
        lane: &Lane,
        bodies: impl Iterator<Item = &'a Reusable>,
    ) -> Result<Self> {
        let (mut steps, mut claims, mut templates) = (Vec::<Step>::new(), Vec::new(), Vec::new());
        for reusable in bodies {
            let ((keeper, _), declared) = reusable.claims.split_last().expect("there is a keeper");
            if keeper.lane.home() != lane.home() {
                return Err(ErrorKind::Foreign.into());
            }
            templates.push(reusable.template.upgrade().ok_or(ErrorKind::Ended)?);
            let range = claims.len()..claims.len() + declared.len();
            steps.push(Step { body: reusable.body, site: reusable.site, claims: range });
            claims.extend_from_slice(declared);
        }
        for index in PREFETCH_STEPS..steps.len() {
            steps[index - PREFETCH_STEPS].body =
                steps[index - PREFETCH_STEPS].body.followed_by(steps[index].body);
        }
        let mut scoped: Vec<_> = claims
            .iter()
            .map(|(handle, _)| handle)
            .filter(|handle| handle.lane.frame.is_some())
            .collect();
        scoped.sort_unstable_by_key(|handle| Arc::as_ptr(handle));
        scoped.dedup_by_key(|handle| Arc::as_ptr(handle));
        // SAFETY: promised by the caller.
        let keeper = unsafe { Handle::new(lane, templates) }?;
        let perishable = [&keeper]
            .into_iter()
            .chain(scoped)
            .map(|handle| (handle.clone(), Mode::READ))
            .collect();
        Ok(Self { steps, claims, perishable })
    }

    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }

    /// Pushes every step under one lock. They are owned by an operation that stands for the whole
    /// replay, starts at once, and reads the keeper until they have ended.
    pub(crate) fn replay(&self, lane: &Lane, spec: Spec<'_>, at_limit: AtLimit) -> Result<()> {
        let runtime = &*lane.runtime;
        let mut locked = lane.admit(&spec, &self.perishable[..], at_limit)?;
        let settings = Spec { name: None, ..spec.clone() };
        let owner = locked.stake();
        let whole = Spec { flags: spec.flags | flag::REPLAY, ..spec };
        // SAFETY: the body borrows and views nothing.
        let mut draft = unsafe { locked.draft(whole, owner, 1, |_: &Run<'_>| Ok(())) };
        draft.add(self.perishable[0].0.ticket(&mut locked, Mode::READ));
        // SAFETY: we give up the operation. Its need holds, since a keeper is never written.
        let (_, stake): (_, Stake) = unsafe { Frame::parent(runtime, draft.finish().get(), false) };

        if self.steps.len() > BATCH {
            // Workers can begin while the rest goes in.
            runtime.rouse();
        }
        let mut not_enqueued = Vec::new();
        let Spec { priority, group, flags, .. } = settings;
        for (step, owner) in self.steps.iter().zip(stake.multiply(self.steps.len())) {
            let spec = Spec { site: step.site, name: None, priority, group, flags };
            // SAFETY: promised to `Reusable::new`, which also checked the claims; those that can
            // go stale were checked above.
            let op = unsafe {
                locked.join(spec, Some(owner), &self.claims[step.claims.clone()], step.body)
            };
            if let Some(op) = locked.enqueue(op, priority.unwrap_or(0)) {
                not_enqueued.push(op);
            }
        }
        locked.unlock(not_enqueued);
        Executor::unseated(runtime, |executor| executor.release(stake));
        Ok(())
    }
}
