//! Carries out the planner's decisions on a device's streams.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::blas::Blas;
use super::command::{Command, Target};
use super::driver::{self, Event};
use super::graph::{Line, Resource, Script, Studio};
use super::memory::{Block, Use, is_over};
use super::module::Kernels;
use super::planner::{Clock, MOST_STREAMS, Planner};
use super::timeline::Timeline;
use super::{Device, Result};
use crate::raw::ticket::Ticket;
use crate::sched::device::marks::{Mark, Point};
use crate::sched::device::{Backend, Memo, Receipt, Request, Stream};

/// The streams that follow the compute streams.
#[derive(Clone, Copy)]
enum Special {
    Upload,
    Download,
    Peer,
    Urgent,
    Graph,
}

const SPECIAL_STREAMS: usize = Special::Graph as usize + 1;
pub(super) const MOST_COMPUTE_STREAMS: usize = MOST_STREAMS - SPECIAL_STREAMS;

/// The lock is never contended: the scheduler lets one thread at a time issue.
pub(super) struct Cuda {
    pub(super) issuer: Mutex<Issuer>,
    pub(super) device: Device,
}

pub(super) struct Issuer {
    pub(super) device: Device,
    pub(super) kernels: Kernels,
    /// By stream.
    blas: Vec<Option<Blas>>,
    studio: Studio,
    pub(super) timeline: Arc<Timeline>,
    /// An event is missing only on a lost device.
    planner: Planner<Option<Arc<Event>>>,
    spare_events: Vec<Arc<Event>>,
    /// Bytes taken from the driver since the device was last found idle.
    pub(super) growth: usize,

    /// The stream of the operation that is being issued.
    stream: usize,
    /// The ends of its work on auxiliary streams.
    forks: Vec<Point>,
    /// What it needs until it retires.
    pub(super) kept: Vec<Box<dyn Any + Send>>,
    /// If it is a batch that can still become a graph, its script and where that is kept.
    batch: Option<(Box<Script>, Memo)>,
    in_batch: bool,
}

impl Cuda {
    pub(super) fn new(device: Device, naive: bool) -> Result<Self> {
        let compute = device.settings().compute_streams;
        let count = if naive { 1 } else { compute + SPECIAL_STREAMS };
        let urgent = compute + Special::Urgent as usize;
        let issuer = Issuer {
            timeline: Arc::new(Timeline::new(device.context(), count, Some(urgent))?),
            device: device.clone(),
            kernels: Kernels::default(),
            blas: (0..count).map(|_| None).collect(),
            studio: Studio::default(),
            planner: Planner::new(count, compute.min(count)),
            spare_events: Vec::new(),
            growth: 0,
            stream: 0,
            forks: Vec::new(),
            kept: Vec::new(),
            batch: None,
            in_batch: false,
        };
        Ok(Self { issuer: Mutex::new(issuer), device })
    }
}

impl Backend for Cuda {
    /// Spares each call the binding. The engine joins these threads before it releases the context.
    fn adopt_thread(&self) {
        std::mem::forget(self.device.context().bind());
    }

    fn begin(&self, request: Request<'_>) -> Point {
        let issuer = &mut *self.issuer.lock();
        issuer.collect_events();
        let special = match request.stream {
            _ if request.memo.is_some() => Some(Special::Graph),
            Stream::Upload => Some(Special::Upload),
            Stream::Download => Some(Special::Download),
            Stream::Peer => Some(Special::Peer),
            Stream::Compute => request.urgent.then_some(Special::Urgent),
        };
        let special =
            special.map(|special| self.device.settings().compute_streams + special as usize);
        let special = special.filter(|stream| *stream < issuer.timeline.streams.len());
        issuer.stream = special.unwrap_or_else(|| issuer.planner.choose(request.after));
        // The body and the receipt both find a failure in the timeline.
        _ = issuer.order(request.after);
        issuer.in_batch = request.memo.is_some();
        issuer.batch = request.memo.map(|memo| {
            let script = memo.lock().take().and_then(|script| script.downcast().ok());
            let mut script: Box<Script> = script.unwrap_or_default();
            script.rewind();
            (script, memo)
        });
        issuer.planner.next(issuer.stream)
    }

    fn begin_step(&self, tickets: &[Ticket]) {
        let mut issuer = self.issuer.lock();
        let accesses = tickets.iter().map(|ticket| Line::Access {
            resource: Resource::Variable(std::ptr::from_ref(ticket.node()).addr()),
            exclusive: ticket.mode().is_exclusive(),
        });
        // As in `begin`.
        _ = [Line::Step].into_iter().chain(accesses).try_for_each(|line| issuer.note(line));
    }

    fn finish(&self) -> (Point, Box<dyn Receipt>) {
        let issuer = &mut *self.issuer.lock();
        let forks = std::mem::take(&mut issuer.forks);
        // As in `begin`.
        _ = issuer.end_batch().and_then(|()| issuer.order(&forks));
        let (point, clock, event) = issuer.close();
        self.device.counters().operations.fetch_add(1, Relaxed);
        let (timeline, _kept) = (issuer.timeline.clone(), std::mem::take(&mut issuer.kept));
        (point, Box::new(Issued { timeline, point, clock, event, _kept }))
    }
}

impl Issuer {
    pub(super) fn stream(&self) -> &driver::Stream {
        &self.timeline.streams[self.stream]
    }

    /// Takes back the events of what has retired.
    fn collect_events(&mut self) {
        let mut idle = true;
        for stream in 0..self.timeline.streams.len() {
            let retired = self.timeline.last_retired(stream);
            self.spare_events.extend(self.planner.retire(retired).flatten());
            idle &= retired == self.planner.last(stream);
        }
        if idle {
            self.growth = 0;
        }
    }

    fn order(&mut self, after: &[Point]) -> Result<()> {
        let stream = &self.timeline.streams[self.stream];
        for event in self.planner.order(self.stream, after).into_iter().flatten() {
            self.device.counters().stream_waits.fetch_add(1, Relaxed);
            self.timeline.vital(stream.wait_for(event))?;
        }
        Ok(())
    }

    /// Ends a piece of work on the current stream with an event.
    fn close(&mut self) -> (Point, Clock, Option<Arc<Event>>) {
        let event = self.spare_events.pop().map(Ok);
        let event = event.unwrap_or_else(|| Event::new(self.device.context()).map(Arc::new));
        let event = event.and_then(|event| self.stream().record(&event).map(|()| event));
        let event = self.timeline.vital(event).ok();
        let (point, clock) = self.planner.close(self.stream, event.clone());
        (point, clock, event)
    }

    /// Whether the current stream is past `mark` without a further wait.
    pub(super) fn follows(&self, mark: &Use) -> bool {
        mark.device == self.timeline && self.planner.is_after(self.stream, mark.point)
    }

    /// Like [`claim`](Self::claim), for a use that may be held back.
    pub(super) fn touch(&mut self, block: &Block, exclusive: bool) -> Result<()> {
        if !block.is_from(self.device.pool()) {
            // The host, or another device, may wait for this use by synchronising the stream.
            self.leave_script()?;
        }
        self.claim(block, exclusive)?;
        self.note(Line::Access { resource: Resource::Block(block.id), exclusive })
    }

    /// Orders the current stream for a use of the block, and marks the block with that use.
    pub(super) fn claim(&mut self, block: &Block, exclusive: bool) -> Result<()> {
        let (mut own, mut foreign) = (SmallVec::<[Point; 4]>::new(), Vec::new());
        let mut marks = block.marks.lock();
        for mark in marks.conflicts(exclusive) {
            match mark.device == self.timeline {
                true => own.push(mark.point),
                false => foreign.extend((!is_over(mark)).then(|| mark.clone())),
            }
        }
        let point = self.planner.next(self.stream);
        marks.add(Mark { device: self.timeline.clone(), point }, exclusive);
        drop(marks);
        // Only for a buffer that has left its variable: the scheduler waits for other devices.
        foreign.iter().for_each(|mark| mark.device.wait_for(mark.point));
        self.order(&own)
    }

    /// # Safety
    /// As for [`Command::enqueue`]: every block that it uses has been [touched](Self::touch).
    pub(super) unsafe fn enqueue(&mut self, command: Command) -> Result<()> {
        self.note(Line::Command(command))
    }

    /// Adds a line to the script, if there is one, and enqueues a command unless it is held back.
    pub(super) fn note(&mut self, line: Line) -> Result<()> {
        if self.script().is_some_and(|script| script.repeats(&line)) {
            return Ok(());
        }
        self.depart()?;
        if let Line::Command(command) = &line {
            // SAFETY: commands come only from `enqueue`, whose caller promises this.
            unsafe { command.enqueue(&mut self.parts().0) }?;
        }
        if let Some(script) = self.script() {
            script.append(line);
        }
        Ok(())
    }

    pub(super) fn script(&mut self) -> Option<&mut Script> {
        self.batch.as_mut().map(|(script, _)| &mut **script)
    }

    fn parts(&mut self) -> (Target<'_>, Option<&mut Script>) {
        let (stream, blas) = (&self.timeline.streams[self.stream], &mut self.blas[self.stream]);
        let script = self.batch.as_mut().map(|(script, _)| &mut **script);
        (Target { device: &self.device, stream, blas }, script)
    }

    /// Enqueues the commands that were held back, and holds back no more.
    pub(super) fn depart(&mut self) -> Result<()> {
        let (mut target, Some(script)) = self.parts() else { return Ok(()) };
        // SAFETY: the commands were promised to `enqueue`, on this stream.
        let enqueued = unsafe { script.depart(&mut target) };
        // Their operations have been told of success already.
        self.timeline.vital(enqueued)
    }

    /// Comes before work that a graph cannot hold. The batch goes on without a script.
    pub(super) fn leave_script(&mut self) -> Result<()> {
        let departed = self.depart();
        self.batch = None;
        departed
    }

    fn end_batch(&mut self) -> Result<()> {
        let Some((script, _)) = &mut self.batch else { return Ok(()) };
        let enqueued = match script.graph(&mut self.studio, &self.device) {
            Some(graph) => {
                // SAFETY: the graph holds the very commands that were promised to `enqueue`.
                let launched = unsafe { self.stream().launch_graph(&graph) };
                self.device.counters().graph_launches.fetch_add(1, Relaxed);
                self.kept.push(Box::new(graph));
                self.timeline.vital(launched)
            }
            None => self.depart(),
        };
        self.batch.take().into_iter().for_each(|(script, memo)| *memo.lock() = Some(script));
        enqueued
    }

    /// Moves to another stream, ordered after the work so far. Returns the one to come back to.
    pub(super) fn fork(&mut self) -> Result<Option<usize>> {
        // A batch has promised its mark.
        let other = self.planner.other_than(self.stream).filter(|_| !self.in_batch);
        let Some(other) = other else { return Ok(None) };
        let (point, ..) = self.close();
        self.stream = other;
        self.order(&[point]).map(|()| Some(point.stream))
    }

    pub(super) fn come_back(&mut self, stream: usize) {
        let (point, ..) = self.close();
        self.forks.push(point);
        self.stream = stream;
    }
}

struct Issued {
    timeline: Arc<Timeline>,
    point: Point,
    clock: Clock,
    /// It may be recorded again once the point has retired, so that is looked at first.
    event: Option<Arc<Event>>,
    _kept: Vec<Box<dyn Any + Send>>,
}

impl Issued {
    fn ask(&self, question: impl FnOnce(&Event) -> Result<bool>) -> Result<bool, String> {
        if self.timeline.has_retired(self.point) {
            return Ok(true);
        }
        // Work may have been issued since the fault, so a known one drains the streams too.
        let event = || self.event.as_ref().expect("the device is not lost");
        let answer = self.timeline.vital(self.timeline.check().and_then(|()| question(event())));
        if answer == Ok(true) {
            self.timeline.retire(&self.clock);
        }
        answer.map_err(|error| error.to_string())
    }
}

impl Receipt for Issued {
    fn poll(&self) -> Result<bool, String> {
        self.ask(Event::has_happened)
    }

    fn wait(&self) -> Result<(), String> {
        self.ask(|event| event.synchronize().map(|()| true)).map(drop)
    }
}
