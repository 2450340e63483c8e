//! Replays a batch as a CUDA graph.
//!
//! The bodies of a batch run at every replay, so whatever they do on the host is done, and what they
//! ask of the device is compared with last time's *script*. While it is the same, it is held back.
//! If it is the same to the end, one graph launch stands for all of it. At the first difference what
//! was held back is enqueued after all, and the rest becomes the new script. So a changed shape,
//! address or scalar can never meet a stale graph.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use super::blas::Blas;
use super::command::{Command, Target};
use super::driver::{Event, Graph, Stream};
use super::planner::Planner;
use super::{Device, DeviceBuffer, Result};
use crate::sched::device::marks::{Mark, Marks};

/// What orders the steps of a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    Variable(usize),
    Block(u64),
}

#[derive(PartialEq)]
pub(super) enum Line {
    /// Starts a step.
    Step,
    Access {
        resource: Resource,
        exclusive: bool,
    },
    /// The block that an allocation got. It is asked for again, so that addresses stay the same.
    Allocated(u64),
    Command(Command),
}

#[derive(Default)]
pub(super) struct Script {
    lines: Vec<Line>,
    identity: Arc<()>,
    /// Once tried; `Some(None)` if there is to be no graph of these lines.
    graph: Option<Option<Arc<Graph>>>,
    /// How many lines this replay has repeated, unless it has departed from them.
    repeated: Option<usize>,
    /// A graph cannot upload, as the host would have to keep its staging memory still. So each
    /// upload goes to its inlet before the launch, and the graph copies from there.
    inlets: VecDeque<DeviceBuffer>,
    /// Those that this replay has used.
    used_inlets: VecDeque<DeviceBuffer>,
}

impl Script {
    /// Tells this script from others for as long as it lives.
    pub(super) fn identity(&self) -> Weak<()> {
        Arc::downgrade(&self.identity)
    }

    pub(super) fn rewind(&mut self) {
        self.repeated = Some(0);
        self.inlets = std::mem::take(&mut self.used_inlets);
    }

    /// The inlet that the next upload had last time, or an empty one.
    pub(super) fn take_inlet(&mut self) -> DeviceBuffer {
        self.inlets.pop_front().unwrap_or_default()
    }

    pub(super) fn return_inlet(&mut self, inlet: DeviceBuffer) {
        self.used_inlets.push_back(inlet);
    }

    fn upcoming(&self) -> Option<&Line> {
        self.lines.get(self.repeated?)
    }

    /// The block that the next allocation got last time.
    pub(super) fn next_block(&self) -> Option<u64> {
        if let Line::Allocated(id) = self.upcoming()? { Some(*id) } else { None }
    }

    /// Moves on and returns true if `line` is the upcoming one. A command is then held back.
    pub(super) fn repeats(&mut self, line: &Line) -> bool {
        let repeats = self.upcoming() == Some(line);
        self.repeated = self.repeated.map(|count| count + usize::from(repeats));
        repeats
    }

    /// Adds a line after a departure. A command must have been enqueued without an error.
    pub(super) fn append(&mut self, line: Line) {
        self.lines.push(line);
    }

    /// Enqueues what was held back, and forgets the rest of the script.
    ///
    /// # Safety
    /// The repeated commands were ordered for the target's stream.
    pub(super) unsafe fn depart(&mut self, target: &mut Target<'_>) -> Result<()> {
        let Some(repeated) = self.repeated.take() else { return Ok(()) };
        if repeated < self.lines.len() || !matches!(self.graph, Some(None)) {
            self.graph = None;
        }
        self.lines.truncate(repeated);
        // SAFETY: promised above.
        commands(&self.lines).try_for_each(|command| unsafe { command.enqueue(target) })
    }

    /// If the whole script was repeated, the graph that stands for it.
    pub(super) fn graph(&mut self, studio: &mut Studio, device: &Device) -> Option<Arc<Graph>> {
        if self.repeated != Some(self.lines.len()) {
            return None;
        }
        let capture = || {
            // A single launch costs no more than a graph's. After a failure the commands still run.
            commands(&self.lines).nth(1)?;
            studio.capture(device, &self.lines).ok().map(Arc::new)
        };
        self.graph.get_or_insert_with(capture).clone()
    }
}

fn commands(lines: &[Line]) -> impl Iterator<Item = &Command> {
    lines
        .iter()
        .filter_map(|line| if let Line::Command(command) = line { Some(command) } else { None })
}

/// The streams that are kept for capturing. All graphs share their cuBLAS workspaces, so all are
/// launched on one stream.
#[derive(Default)]
pub(super) struct Studio(Vec<(Option<Blas>, Stream)>);

impl Studio {
    fn target<'a>(&'a mut self, device: &'a Device, index: usize) -> Target<'a> {
        let (blas, stream) = &mut self.0[index];
        Target { device, stream, blas }
    }

    fn capture(&mut self, device: &Device, lines: &[Line]) -> Result<Graph> {
        let (context, count) = (device.context(), device.settings().compute_streams);
        while self.0.len() < count {
            self.0.push((None, Stream::new(context, false)?));
        }
        let steps: Vec<_> = lines.split(|line| *line == Line::Step).collect();
        let (placed, joins) = place(&steps, count);
        // Nothing may be allocated during a capture.
        for (step, (stream, _)) in steps.iter().zip(&placed) {
            if commands(step).any(|command| matches!(command, Command::Multiply { .. })) {
                self.target(device, *stream).blas()?;
            }
        }
        let events = steps.iter().map(|_| Event::new(context)).collect::<Result<Vec<_>>>()?;
        let (mut handles, streams): (Vec<_>, Vec<_>) =
            self.0.iter_mut().map(|(blas, stream)| (blas, &*stream)).unzip();
        streams[0].capture(|| {
            for ((step, (index, waits)), event) in steps.iter().zip(&placed).zip(&events) {
                let mut target = Target { device, stream: streams[*index], blas: handles[*index] };
                waits.iter().try_for_each(|&wait| target.stream.wait_for(&events[wait]))?;
                // SAFETY: nothing runs; launching the graph is `unsafe` in its turn.
                commands(step).try_for_each(|command| unsafe { command.enqueue(&mut target) })?;
                target.stream.record(event)?;
            }
            joins.iter().try_for_each(|&wait| streams[0].wait_for(&events[wait]))
        })
    }
}

/// Each step's stream and the steps that it waits for, and those that stream 0 waits for at the end.
/// The first step is empty, and every stream forks from it.
fn place(steps: &[&[Line]], streams: usize) -> (Vec<(usize, Vec<usize>)>, Vec<usize>) {
    let mut planner = Planner::new(streams, streams);
    let mut marks = HashMap::<Resource, Marks<()>>::new();
    let (origin, _) = planner.close(0, 0);
    let mut placed = vec![(0, Vec::new())];
    for (index, step) in steps.iter().enumerate().skip(1) {
        let accesses = step.iter().filter_map(|line| match *line {
            Line::Access { resource, exclusive } => Some((resource, exclusive)),
            _ => None,
        });
        let mut after = vec![origin];
        for (resource, exclusive) in accesses.clone() {
            let conflicts = marks.entry(resource).or_default().conflicts(exclusive);
            after.extend(conflicts.map(|mark| mark.point));
        }
        let stream = planner.choose(&after);
        placed.push((stream, planner.order(stream, &after).into_iter().copied().collect()));
        let (point, _) = planner.close(stream, index);
        for (resource, exclusive) in accesses {
            marks.entry(resource).or_default().add(Mark { device: (), point }, exclusive);
        }
    }
    let ends: Vec<_> = (0..streams).map(|stream| planner.last(stream)).collect();
    (placed, planner.order(0, &ends).into_iter().copied().collect())
}
