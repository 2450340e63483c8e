//! Lets a loom model bring a device of its own.

pub use super::marks::Point;
pub use super::{Backend, DeviceLost, Receipt, Request};
use super::{Placement, Stream};
pub use crate::raw::ticket::Ticket;
use crate::{Push, Queue};

impl Queue<'_> {
    /// Makes `backend` the engine's device 0.
    pub fn attach_device(&self, backend: impl Backend) {
        _ = self.lane.runtime.devices.get_or_open((0, 1), || Ok(Box::new(backend)));
    }
}

impl Push<'_, '_> {
    /// Runs the body on device 0.
    pub fn on_device(mut self) -> Self {
        let stream = Stream::Compute;
        self.spec.placement = Some(Placement { device: 0, stream, leads_batch: false });
        self
    }
}
