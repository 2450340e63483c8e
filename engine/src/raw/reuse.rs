//! Bodies that are built once and pushed often.
//!
//! A template lives in a hidden variable, its *keeper*, which each push reads. That defers its
//! deletion, and ties it to a scope, with no reference count per push.

use std::panic::Location;
use std::ptr::NonNull;

use super::grant::Run;
use super::handle::{Claims, Handle};
use super::lane::{AtLimit, Lane};
use super::op::{Reused, SharedBody, Template};
use super::order::Spec;
use super::ticket::Mode;
use crate::sched::device::Placement;
use crate::sync::{Arc, Weak};
use crate::{BodyResult, Result};

pub(super) type Claim = (Arc<Handle>, Mode);

/// A body with its variables.
pub(crate) struct Reusable {
    /// The declared accesses, and last a read of the keeper.
    pub(super) claims: Vec<Claim>,
    pub(super) template: Weak<Template>,
    pub(super) body: Reused,
    pub(super) site: &'static Location<'static>,
    /// Whether the body is asynchronous or nested.
    pub(super) may_defer: bool,
    pub(super) placement: Option<Placement>,
}

impl Reusable {
    /// # Safety
    /// `body` views the tickets of `claims` as the types and in the modes that they have. What it
    /// borrows is valid until the lane's frame finishes, or for ever if it has none.
    #[track_caller]
    pub(crate) unsafe fn new(
        lane: &Lane,
        Spec { name, placement, .. }: Spec<'_>,
        claims: &impl Claims,
        may_defer: bool,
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
        Ok(Self {
            claims: all,
            template: weak,
            body,
            site: Location::caller(),
            may_defer,
            placement,
        })
    }

    #[inline]
    pub(crate) fn push(&self, lane: &Lane, spec: Spec<'_>, at_limit: AtLimit) -> Result<()> {
        let locked = lane.admit(&spec, &self.claims[..], at_limit)?;
        let spec = Spec { placement: self.placement.map(|own| own.moved(spec.placement)), ..spec };
        // SAFETY: promised to `new`.
        unsafe { locked.push(spec, &self.claims[..], self.body) };
        Ok(())
    }
}
