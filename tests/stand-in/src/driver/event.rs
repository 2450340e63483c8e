//! Events: points in a stream that other streams and the host can wait for.

use std::time::Instant;

use super::stream::Clock;
use super::{Driver, Handle, Result, Status, require};

#[derive(Clone)]
pub struct Event {
    device: usize,
    timed: bool,
    recorded: Option<Instant>,
    clock: Clock,
    /// The capture in which the event was last recorded, and whose work `clock` then counts.
    capture: Option<Handle>,
}

impl Driver {
    pub fn create_event(&mut self, timed: bool) -> Result<Handle> {
        let device = self.current_device()?;
        let handle = self.new_owned_handle("an event", device);
        let event = Event { device, timed, recorded: None, clock: Clock::default(), capture: None };
        self.events.insert(handle, event);
        Ok(handle)
    }

    pub fn destroy_event(&mut self, handle: Handle) -> Result {
        let event = self.events.remove(&handle).ok_or_else(|| self.dead("event", handle))?;
        self.destroyed(handle, event.device)
    }

    fn event(&mut self, handle: Handle) -> Result<Event> {
        self.events.get(&handle).cloned().ok_or_else(|| self.dead("event", handle))
    }

    pub fn record_event(&mut self, handle: Handle, stream_handle: Handle) -> Result {
        let mut event = self.event(handle)?;
        let stream = self.own_stream(stream_handle)?;
        require(stream.device == event.device, Status::INVALID_HANDLE)?;
        event.recorded = Some(Instant::now());
        event.capture = stream.capture;
        event.clock = match event.capture {
            Some(capture) => self.captured_clock(capture, stream_handle)?.clone(),
            None => stream.clock.clone(),
        };
        self.events.insert(handle, event);
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle) -> Result {
        let event = self.event(event)?;
        let captures = (self.own_stream(stream)?.capture, event.capture);
        let dropped = self.settings.dropped_wait.fires();
        let clock = match captures {
            (None, None) => &mut self.stream(stream)?.clock,
            (Some(own), None) => {
                return Err(self.invalidate(own, Status::STREAM_CAPTURE_ISOLATION));
            }
            (Some(own), Some(other)) if own != other => {
                return Err(self.invalidate(own, Status::STREAM_CAPTURE_MERGE));
            }
            (_, Some(capture)) => self.captured_clock(capture, stream)?,
        };
        // A stream's first wait in a capture is what makes it part of the capture.
        let needless = captures.0 == captures.1 && clock.covers(&event.clock);
        if !dropped {
            clock.merge(&event.clock);
        }
        self.counts.needless_waits += u64::from(needless);
        Ok(())
    }

    /// An event that the host may wait for.
    fn host_event(&mut self, handle: Handle) -> Result<Event> {
        self.current_device()?;
        self.forbid_during_capture()?;
        let event = self.event(handle)?;
        match event.capture {
            Some(capture) => Err(self.invalidate(capture, Status::CAPTURED_EVENT)),
            None => Ok(event),
        }
    }

    pub fn query_event(&mut self, handle: Handle) -> Result {
        let event = self.host_event(handle)?;
        self.query(&event.clock, event.device)
    }

    pub fn synchronize_event(&mut self, handle: Handle) -> Result {
        let event = self.host_event(handle)?;
        self.synchronize(&event.clock, event.device)
    }

    /// The milliseconds between the calls that recorded two events: host time, not a measurement.
    pub fn elapsed_time(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let mut time_of = |handle| {
            let event = self.host_event(handle)?;
            require(self.has_run(&event.clock), Status::NOT_READY)?;
            event.recorded.filter(|_| event.timed).ok_or(Status::INVALID_HANDLE)
        };
        let start = time_of(start)?;
        Ok(time_of(end)?.duration_since(start).as_secs_f32() * 1e3)
    }
}
