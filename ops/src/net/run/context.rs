//! What a running part knows of its surroundings: where failures go, who watches, which timestep.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use varflow::{BoxError, Error, ErrorKind};

use crate::array::ArrayType;
use crate::net::error::earlier;
use crate::net::observer::Audience;
use crate::net::plan::{Block, Direction, Part, Task};
use crate::net::program::Action;
use crate::net::{Device, NetError, OperatorError, OperatorEvent, OperatorInfo, PartEvent};
use crate::operators::OpError;

#[derive(Clone)]
pub(super) struct Context {
    scope: Arc<Scope>,
    /// Within a step net, the first timestep of the block and where the others lie.
    steps: Option<(usize, Direction)>,
    /// What the block's ranks are counted from.
    first_rank: usize,
}

/// A net's ordinary runs, one tracked run, or one execution of an instruction with subnets.
struct Scope {
    /// The start of its operators' [`OperatorError::place`].
    place: Vec<usize>,
    audience: Audience,
    /// Its earliest failure. Absent for ordinary runs, whose groups collect theirs.
    failure: Option<Mutex<Option<Error>>>,
    /// For an observed run, its parts and when each could first have started.
    ready: Option<(Arc<Block>, Mutex<Vec<Instant>>)>,
}

impl Context {
    fn of(scope: Scope) -> Self {
        Self { scope: Arc::new(scope), steps: None, first_rank: 0 }
    }

    /// For the ordinary runs of the net with this serial number.
    pub fn of_net(serial: usize) -> Self {
        Self::of(Scope {
            place: vec![serial],
            audience: Audience::default(),
            failure: None,
            ready: None,
        })
    }

    /// For one tracked run of the net with this serial number.
    pub fn tracked(serial: usize, audience: Audience, block: &Arc<Block>) -> Self {
        let ready = (!audience.is_empty()).then(|| (Arc::clone(block), Mutex::default()));
        Self::of(Scope { place: vec![serial], audience, failure: Some(Mutex::default()), ready })
    }

    /// For the subnets of `task`.
    pub fn inside(&self, task: &Task) -> Self {
        let scope = Scope {
            place: self.place_of(task),
            audience: self.scope.audience.clone(),
            failure: Some(Mutex::default()),
            ready: None,
        };
        let steps = self.timestep(task.steps.start).map(|step| (step, Direction::Forward));
        Self { steps, ..Self::of(scope) }
    }

    /// For a block of timesteps that starts with `first`.
    pub fn at_steps(&self, first: usize, direction: Direction, first_rank: usize) -> Self {
        Self { scope: Arc::clone(&self.scope), steps: Some((first, direction)), first_rank }
    }

    /// The timestep at `offset` in the block.
    #[inline]
    pub fn timestep(&self, offset: usize) -> Option<usize> {
        self.steps.map(|(first, direction)| match direction {
            Direction::Forward => first + offset,
            Direction::Backward => first - offset,
        })
    }

    fn place_of(&self, task: &Task) -> Vec<usize> {
        [&self.scope.place[..], &[self.first_rank + task.rank]].concat()
    }

    /// Reports that `task` has failed.
    pub fn fail(
        &self,
        task: &Task,
        problem: OpError,
        input_types: Vec<Option<ArrayType>>,
    ) -> Error {
        let operator = Arc::clone(&task.instruction.origin);
        let (timestep, place) = (self.timestep(task.steps.start), self.place_of(task));
        let error = OperatorError { operator, timestep, problem, input_types, place };
        self.report(NetError::from(error).into())
    }

    /// Makes the run answer for a new failure, or for one that an input brought along.
    pub fn report(&self, error: BoxError) -> Error {
        let error = varflow::current::report(error).expect("parts run inside bodies");
        self.note(error.clone());
        error
    }

    pub fn note(&self, error: Error) {
        if let Some(mut earliest) = self.scope.failure.as_ref().map(Mutex::lock) {
            *earliest = earliest.take().into_iter().chain([error]).reduce(earlier);
        }
    }

    /// The earliest failure so far.
    pub fn failure(&self) -> Option<Error> {
        self.scope.failure.as_ref()?.lock().clone()
    }

    /// Tells the observers that `task` starts, if there are any.
    #[inline]
    pub fn watch(&self, task: &Task) -> Option<Watch> {
        if self.scope.audience.is_empty() || matches!(task.instruction.action, Action::Helper(_)) {
            return None;
        }
        let timesteps = task.steps.clone().map(|offset| self.timestep(offset)).collect();
        Some(Watch::start(
            self,
            Subject::Operator(Arc::clone(&task.instruction.origin), timesteps),
            task.instruction.device,
        ))
    }

    /// Tells the observers that a run starts.
    pub fn watch_net(&self, name: Arc<str>) -> Watch {
        let watch = Watch::start(self, Subject::Net(name), Device::Cpu);
        if let Some((block, ready)) = &self.scope.ready {
            *ready.lock() = vec![watch.started; block.parts.len()];
        }
        watch
    }

    /// Times one of an observed run's own parts, until the result is dropped.
    #[inline]
    pub fn time_part(&self, part: &Part) -> Option<PartTimer> {
        self.scope.ready.as_ref()?;
        let scope = Arc::clone(&self.scope);
        Some(PartTimer { scope, part: part.index, device: part.device(), started: Instant::now() })
    }
}

enum Subject {
    Net(Arc<str>),
    /// An operator that runs once for all these timesteps.
    Operator(Arc<OperatorInfo>, Vec<Option<usize>>),
}

/// A start that the observers have heard of. They hear of the stop when this is dropped.
pub(super) struct Watch {
    audience: Audience,
    subject: Subject,
    pub device: Device,
    started: Instant,
    /// Unless it is stopped, whatever was to stop it has been cancelled.
    error: Option<Error>,
}

impl Watch {
    #[cold]
    fn start(context: &Context, subject: Subject, device: Device) -> Self {
        let audience = context.scope.audience.clone();
        match &subject {
            Subject::Net(name) => audience.of_net().for_each(|observer| observer.net_started(name)),
            Subject::Operator(operator, timesteps) => {
                for event in
                    timesteps.iter().map(|&timestep| OperatorEvent { operator, timestep, device })
                {
                    audience
                        .of_operator(operator)
                        .for_each(|observer| observer.operator_started(&event));
                }
            }
        }
        let error = Some(ErrorKind::Cancelled.into());
        Self { audience, subject, device, error, started: Instant::now() }
    }

    pub fn stop(mut self, error: Option<Error>) {
        self.error = error;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (took, device) = (self.started.elapsed(), self.device);
        let error = self.error.take().map(NetError::from);
        match &self.subject {
            Subject::Net(name) => {
                self.audience
                    .of_net()
                    .for_each(|observer| observer.net_stopped(name, error.as_ref()));
            }
            Subject::Operator(operator, timesteps) => {
                let took = took / timesteps.len() as u32;
                for event in
                    timesteps.iter().map(|&timestep| OperatorEvent { operator, timestep, device })
                {
                    let observers = self.audience.of_operator(operator);
                    observers.for_each(|observer| {
                        observer.operator_stopped(&event, took, error.as_ref())
                    });
                }
            }
        }
    }
}

pub(super) struct PartTimer {
    scope: Arc<Scope>,
    part: usize,
    device: Device,
    started: Instant,
}

impl Drop for PartTimer {
    fn drop(&mut self) {
        let Self { ref scope, part, device, started } = *self;
        let Some((block, ready)) = &scope.ready else { return };
        let ended = Instant::now();
        let waited = {
            let mut ready = ready.lock();
            block
                .graph
                .children(part)
                .iter()
                .for_each(|&child| ready[child] = ready[child].max(ended));
            started.saturating_duration_since(ready[part])
        };
        let event = PartEvent { part, device, waited, took: ended - started };
        scope.audience.of_net().for_each(|observer| observer.part_ran(&event));
    }
}
