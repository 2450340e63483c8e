//! Stream capture and graphs.
//!
//! A graph keeps each piece of work with the stream that it was captured on and a clock of what
//! it came after. A launch replays it on temporary streams, so it is checked like any other work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::stream::{Clock, Stream, Work};
use super::{Driver, Handle, Result, Status, require};

const GLOBAL_MODE: u32 = 0;
const RELAXED_MODE: u32 = 2;

struct Node {
    stream: Handle,
    after: Clock,
    work: Work,
}

pub struct Capture {
    origin: Handle,
    thread: ThreadId,
    mode: u32,
    valid: bool,
    clocks: BTreeMap<Handle, Clock>,
    nodes: Vec<Node>,
}

#[derive(Clone)]
pub struct Graph {
    device: usize,
    nodes: Arc<[Node]>,
    executable: bool,
    /// The end of the last launch; launches of one graph never overlap.
    last_launch: Clock,
}

impl Driver {
    pub fn begin_capture(&mut self, origin: Handle, mode: u32) -> Result {
        require(self.own_stream(origin)?.capture.is_none(), Status::ILLEGAL_STATE)?;
        let handle = self.new_handle();
        let capture = Capture {
            origin,
            thread: thread::current().id(),
            mode,
            valid: true,
            clocks: BTreeMap::new(),
            nodes: Vec::new(),
        };
        self.captures.insert(handle, capture);
        self.captured_clock(handle, origin).map(drop)
    }

    /// The `CUstreamCaptureStatus` of a stream.
    pub fn capture_status(&mut self, stream: Handle) -> Result<u32> {
        let capture = self.stream(stream)?.capture;
        Ok(capture.map_or(0, |capture| if self.captures[&capture].valid { 1 } else { 2 }))
    }

    /// The clock of `stream` within a capture, which it joins if it has not yet.
    pub(super) fn captured_clock(&mut self, handle: Handle, stream: Handle) -> Result<&mut Clock> {
        let capture = self.captures.get_mut(&handle).ok_or(Status::INVALID_VALUE)?;
        require(capture.valid, Status::STREAM_CAPTURE_INVALIDATED)?;
        self.streams.get_mut(&stream).ok_or(Status::INVALID_HANDLE)?.capture = Some(handle);
        Ok(capture.clocks.entry(stream).or_default())
    }

    pub(super) fn capture_work(&mut self, capture: Handle, stream: Handle, work: Work) -> Result {
        let clock = self.captured_clock(capture, stream)?;
        let after = clock.clone();
        clock.tick(stream);
        let capture = self.captures.get_mut(&capture).expect("it has a clock");
        capture.nodes.push(Node { stream, after, work });
        Ok(())
    }

    /// Spoils a capture, and passes on the `status` of the call that did so.
    pub(super) fn invalidate(&mut self, capture: Handle, status: Status) -> Status {
        if let Some(capture) = self.captures.get_mut(&capture) {
            capture.valid = false;
        }
        status
    }

    /// Refuses an allocation, query or synchronisation if a capture's mode forbids it here.
    pub(super) fn forbid_during_capture(&mut self) -> Result {
        let forbidding = self.captures.iter().find(|(_, capture)| {
            capture.mode == GLOBAL_MODE
                || (capture.mode != RELAXED_MODE && capture.thread == thread::current().id())
        });
        match forbidding {
            Some((&capture, _)) => {
                Err(self.invalidate(capture, Status::STREAM_CAPTURE_UNSUPPORTED))
            }
            None => Ok(()),
        }
    }

    pub fn end_capture(&mut self, origin: Handle) -> Result<Handle> {
        let handle = self.stream(origin)?.capture.ok_or(Status::ILLEGAL_STATE)?;
        let capture = &self.captures[&handle];
        require(capture.origin == origin, Status::STREAM_CAPTURE_UNMATCHED)?;
        let right_thread = capture.mode == RELAXED_MODE || capture.thread == thread::current().id();
        require(right_thread, Status::STREAM_CAPTURE_WRONG_THREAD)?;

        let capture = self.captures.remove(&handle).expect("it was there above");
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|capture| *capture == handle);
        }
        let device = self.current_device()?;
        require(capture.valid, Status::STREAM_CAPTURE_INVALIDATED)?;
        let joined = capture.clocks.values().all(|clock| capture.clocks[&origin].covers(clock));
        require(joined, Status::STREAM_CAPTURE_UNJOINED)?;
        Ok(self.add_graph(device, capture.nodes.into(), false))
    }

    fn add_graph(&mut self, device: usize, nodes: Arc<[Node]>, executable: bool) -> Handle {
        let handle = self.new_owned_handle("a graph", device);
        let last_launch = Clock::default();
        self.graphs.insert(handle, Graph { device, nodes, executable, last_launch });
        handle
    }

    fn graph(&mut self, handle: Handle, executable: bool) -> Result<Graph> {
        let graph = self.graphs.get(&handle).filter(|graph| graph.executable == executable);
        graph.cloned().ok_or_else(|| self.dead("graph of that kind", handle))
    }

    pub fn instantiate_graph(&mut self, handle: Handle) -> Result<Handle> {
        self.current_device()?;
        let graph = self.graph(handle, false)?;
        Ok(self.add_graph(graph.device, graph.nodes, true))
    }

    pub fn destroy_graph(&mut self, handle: Handle, executable: bool) -> Result {
        let device = self.graph(handle, executable)?.device;
        self.graphs.remove(&handle);
        self.destroyed(handle, device)
    }

    pub fn upload_graph(&mut self, handle: Handle, stream: Handle) -> Result {
        let device = self.graph(handle, true)?.device;
        let stream = self.own_stream(stream)?;
        require(stream.device == device, Status::INVALID_VALUE)?;
        require(stream.capture.is_none(), Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    pub fn launch_graph(&mut self, handle: Handle, stream: Handle) -> Result {
        self.upload_graph(handle, stream)?;
        let mut graph = self.graph(handle, true)?;
        let mut start = self.stream(stream)?.clock.clone();
        start.merge(&graph.last_launch);

        let mut lanes = BTreeMap::new();
        let outcome = graph.nodes.iter().try_for_each(|node| {
            let lane = *lanes.entry(node.stream).or_insert_with(|| self.new_handle());
            let after = node.after.0.iter().map(|(stream, &count)| (lanes[stream], count));
            let after = Clock(after.collect());
            let state = self.streams.entry(lane).or_insert_with(|| Stream::new(graph.device));
            state.clock.merge(&start);
            state.clock.merge(&after);
            self.enqueue(lane, node.work.clone())
        });

        let mut end = start;
        for lane in lanes.values() {
            let lane = self.stream(*lane)?;
            lane.destroyed = true;
            end.merge(&lane.clock);
        }
        end.0.retain(|&stream, &mut count| !self.is_observed(stream, count));
        self.stream(stream)?.clock = end.clone();
        graph.last_launch = end;
        self.graphs.insert(handle, graph);
        outcome
    }
}
