//! Streams: the order that work must keep, and its execution at the last legal moment.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::memory::Use;
use super::{Driver, Handle, Result, Status, require};

/// A vector clock: how many pieces of each stream's work come before some point.
#[derive(Clone, Default)]
pub struct Clock(pub BTreeMap<Handle, u64>);

impl Clock {
    pub fn get(&self, stream: Handle) -> u64 {
        self.0.get(&stream).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Clock) {
        for (&stream, &count) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = count.max(*own);
        }
    }

    pub fn covers(&self, other: &Clock) -> bool {
        other.0.iter().all(|(&stream, &count)| self.get(stream) >= count)
    }

    pub fn tick(&mut self, stream: Handle) -> u64 {
        let count = self.0.entry(stream).or_default();
        *count += 1;
        *count
    }
}

/// Does a piece of work; an error is a fault of the device.
type Action = dyn Fn(&mut Driver) -> Result + Send + Sync;

/// A kernel, copy or product.
#[derive(Clone)]
pub struct Work {
    pub name: Arc<str>,
    pub uses: Vec<Use>,
    pub action: Arc<Action>,
}

impl Work {
    pub fn new(
        name: &str,
        uses: Vec<Use>,
        action: impl Fn(&mut Driver) -> Result + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), uses, action: Arc::new(action) }
    }
}

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    /// What the stream's next work comes after.
    pub clock: Clock,
    /// The capture that the stream is part of.
    pub capture: Option<Handle>,
    /// A destroyed stream stays until the host has seen its work finish.
    pub destroyed: bool,
    /// Work that has not run, each with what it comes after.
    queue: VecDeque<(Clock, Work)>,
    issued: u64,
    /// How much of the work the host knows to have finished.
    observed: u64,
}

impl Stream {
    pub fn new(device: usize) -> Self {
        Self { device, ..Self::default() }
    }

    fn executed(&self) -> u64 {
        self.issued - self.queue.len() as u64
    }
}

impl Driver {
    pub fn create_stream(&mut self) -> Result<Handle> {
        let device = self.current_device()?;
        let handle = self.new_owned_handle("a stream", device);
        self.streams.insert(handle, Stream::new(device));
        Ok(handle)
    }

    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        let stream = self.stream(handle)?;
        stream.destroyed = true;
        let device = stream.device;
        self.forget_finished_streams();
        self.destroyed(handle, device)
    }

    pub(super) fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        if self.streams.get(&handle).is_none_or(|stream| stream.destroyed) {
            return Err(self.dead("stream (the default stream is not offered)", handle));
        }
        self.streams.get_mut(&handle).ok_or(Status::INVALID_HANDLE)
    }

    /// A stream of the current context.
    pub(super) fn own_stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        let device = self.current_device()?;
        let stream = self.stream(handle)?;
        require(stream.device == device, Status::INVALID_HANDLE).map(|()| stream)
    }

    pub(super) fn submit(&mut self, stream: Handle, work: Work) -> Result {
        match self.own_stream(stream)?.capture {
            Some(capture) => self.capture_work(capture, stream, work),
            None => self.enqueue(stream, work),
        }
    }

    pub(super) fn enqueue(&mut self, handle: Handle, work: Work) -> Result {
        let mut after = self.streams[&handle].clock.clone();
        // What the host has seen finish precedes everything from now on.
        after.0.retain(|&stream, &mut count| !self.is_observed(stream, count));
        let count = self.streams[&handle].issued + 1;
        self.check_uses(&work, handle, count, &after)?;
        let stream = self.streams.get_mut(&handle).expect("it was there above");
        stream.issued = count;
        stream.clock = after.clone();
        stream.clock.0.insert(handle, count);
        stream.queue.push_back((after, work));
        Ok(())
    }

    pub(super) fn is_observed(&self, stream: Handle, count: u64) -> bool {
        self.streams.get(&stream).is_none_or(|stream| stream.observed >= count)
    }

    pub(super) fn has_run(&self, clock: &Clock) -> bool {
        clock.0.iter().all(|(&stream, &count)| self.has_executed(stream, count))
    }

    fn has_executed(&self, stream: Handle, count: u64) -> bool {
        self.streams.get(&stream).is_none_or(|stream| stream.executed() >= count)
    }

    /// Runs the work before `goal` and no other, and lets the host know that it has finished.
    pub(super) fn finish(&mut self, goal: &Clock) {
        while let Some(handle) = self.choose_runnable(goal) {
            let stream = self.streams.get_mut(&handle).expect("it was just chosen");
            let (_, work) = stream.queue.pop_front().expect("it has work");
            let device = stream.device;
            let outcome = (work.action)(self);
            self.check_margins(&work);
            if let Err(status) = outcome {
                self.fault(device, status);
            }
        }
        for (handle, &count) in &goal.0 {
            if let Some(stream) = self.streams.get_mut(handle) {
                stream.observed = stream.observed.max(count);
            }
        }
        self.forget_finished_streams();
    }

    fn choose_runnable(&mut self, goal: &Clock) -> Option<Handle> {
        let runnable: Vec<Handle> = (goal.0.iter())
            .filter(|&(&stream, &count)| !self.has_executed(stream, count))
            .map(|(&stream, _)| stream)
            .filter(|stream| self.has_run(&self.streams[stream].queue[0].0))
            .collect();
        self.settings.order.choice(runnable)
    }

    fn forget_finished_streams(&mut self) {
        self.streams.retain(|_, stream| !stream.destroyed || stream.observed < stream.issued);
    }

    pub(super) fn abandon_work(&mut self, device: usize) {
        for stream in self.streams.values_mut().filter(|stream| stream.device == device) {
            stream.queue.clear();
            stream.observed = stream.issued;
        }
    }

    /// The point after all work on the streams that `select` accepts.
    pub(super) fn end_of(&self, select: impl Fn(&Stream) -> bool) -> Clock {
        let mut end = Clock::default();
        for stream in self.streams.values().filter(|stream| select(stream)) {
            end.merge(&stream.clock);
        }
        end
    }

    /// Blocks the host until `goal`, then tells whether `device` survived.
    pub(super) fn synchronize(&mut self, goal: &Clock, device: usize) -> Result {
        self.counts.host_synchronisations += 1;
        self.finish(goal);
        self.health(device)
    }

    /// Asks whether `goal` is reached. Unfinished work finishes at some later asking.
    pub(super) fn query(&mut self, goal: &Clock, device: usize) -> Result {
        self.health(device)?;
        let ready = self.has_run(goal) || (!self.settings.held && self.settings.order.u8(..4) > 0);
        require(ready, Status::NOT_READY)?;
        self.finish(goal);
        self.health(device)
    }

    /// What the host waits for when it waits for a stream, and on which device.
    fn stream_goal(&mut self, handle: Handle) -> Result<(Clock, usize)> {
        self.current_device()?;
        self.forbid_during_capture()?;
        let stream = self.stream(handle)?;
        match stream.capture {
            Some(capture) => Err(self.invalidate(capture, Status::STREAM_CAPTURE_UNSUPPORTED)),
            None => Ok((stream.clock.clone(), stream.device)),
        }
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        let (goal, device) = self.stream_goal(handle)?;
        self.synchronize(&goal, device)
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        let (goal, device) = self.stream_goal(handle)?;
        self.query(&goal, device)
    }

    pub fn synchronize_context(&mut self) -> Result {
        let device = self.current_device()?;
        let mut streams = self.streams.values().filter(|stream| stream.device == device);
        if let Some(capture) = streams.find_map(|stream| stream.capture) {
            return Err(self.invalidate(capture, Status::STREAM_CAPTURE_UNSUPPORTED));
        }
        self.synchronize(&self.end_of(|stream| stream.device == device), device)
    }
}
