//! A compiled net, and its runs.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use varflow::{ErrorKind, Group, Pending, Recording};

use super::compiler::Plan;
use super::observer::Observers;
use super::run::{self, Context, Variables};
use super::{Attachment, Graph, NetError, Observer, OperatorInfo, Workspace};
use crate::array::Blob;

/// A net compiled for a [`Workspace`]. Running it pushes its parts to the engine, so runs order
/// themselves against each other, and against any other push on the same blobs.
///
/// Any thread may run it. Each run takes one place in the order of pushes.
///
/// # Failure
/// An operator that fails, fails its outputs. Operators that depend on those are skipped and the
/// rest still run, except in a `simple` net. Blobs that the net reads before writing, such as
/// weights, keep their values and stay usable. The next run succeeds if its inputs are good.
pub struct Net {
    plan: Arc<Plan>,
    workspace: Workspace,
    binding: Mutex<Option<(u64, Arc<Binding>)>>,
    observers: Observers,
}

/// The variables that the net's slots stand for, as of some generation of the workspace.
struct Binding {
    vars: Variables,
    recording: Recording<'static>,
}

/// Settings for one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions<'a> {
    /// Among ready operations, those with larger priorities run first.
    pub priority: i32,
    /// A group through which the run can be cancelled. [`Run::wait`] then waits for the whole group.
    pub group: Option<&'a Group>,
}

/// A run that has been pushed. Wait for it, or await it on any runtime.
///
/// If it is dropped the run goes on, and a failure is left for the engine's `wait_all`.
#[derive(Debug)]
pub struct Run(Result<(Pending<()>, Group), NetError>);

impl Run {
    /// Blocks until the run has ended, and returns the error of its earliest failed operator, or
    /// [`Cancelled`](ErrorKind::Cancelled) if its group was.
    pub fn wait(self) -> Result<(), NetError> {
        let (pending, group) = self.0?;
        outcome(pending.wait(), &group)
    }

    /// Like [`wait`](Self::wait), for at most `timeout`. After a time-out it can be called again.
    ///
    /// # Panics
    /// If the run's result has been returned before.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<(), NetError> {
        let (pending, group) = self.0.as_mut().map_err(|error| error.clone())?;
        outcome(pending.wait_timeout(timeout), group)
    }

    /// Whether a wait would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().map_or(true, |(pending, _)| pending.is_ready())
    }
}

impl Future for Run {
    type Output = Result<(), NetError>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context) -> Poll<Self::Output> {
        let (pending, group) = self.get_mut().0.as_mut().map_err(|error| error.clone())?;
        Pin::new(pending).poll(context).map(|waited| outcome(waited, group))
    }
}

/// A group does not count its own cancellation as a failure, but the run's results are missing.
fn outcome(waited: varflow::Result<()>, group: &Group) -> Result<(), NetError> {
    waited?;
    if group.is_cancelled() { Err(NetError::Engine(ErrorKind::Cancelled.into())) } else { Ok(()) }
}

impl Net {
    pub(super) fn new(plan: Arc<Plan>, workspace: &Workspace) -> Self {
        let observers = workspace.audience().into();
        Self { plan, workspace: workspace.clone(), binding: Mutex::default(), observers }
    }

    /// The same net for another workspace, usually a [child](Workspace::child), without compiling
    /// it again.
    pub fn for_workspace(&self, workspace: &Workspace) -> Self {
        workspace.add_aliases(&self.plan.aliases);
        Self::new(Arc::clone(&self.plan), workspace)
    }

    /// Runs the net and waits for it.
    pub fn run(&self) -> Result<(), NetError> {
        self.start().wait()
    }

    /// Pushes a run. It waits only if the engine's limit on pending operations is reached.
    pub fn start(&self) -> Run {
        self.start_with(RunOptions::default())
    }

    /// [`start`](Self::start) with a priority or a group.
    pub fn start_with(&self, options: RunOptions) -> Run {
        Run(self.push(options, true))
    }

    /// Like [`start_with`](Self::start_with), but at the limit it pushes nothing, and returns
    /// [`ErrorKind::Full`] as [`NetError::Engine`].
    pub fn try_start(&self, options: RunOptions) -> Result<Run, NetError> {
        self.push(options, false).map(|pushed| Run(Ok(pushed)))
    }

    fn push(&self, options: RunOptions, may_wait: bool) -> Result<(Pending<()>, Group), NetError> {
        let (engine, plan) = (self.workspace.engine(), &self.plan);
        let (binding, audience) = (self.bind()?, self.observers.audience());
        let observed;
        let recording = if audience.is_empty() {
            &binding.recording
        } else {
            let context = Context::observed(plan.serial, audience, Arc::clone(&plan.block));
            observed =
                run::record_observed(engine, &plan.block, &binding.vars, &context, &plan.name)?;
            &observed
        };

        let group = options.group.cloned().unwrap_or_else(|| engine.group());
        let push = engine.unnamed().priority(options.priority).group(&group);
        if may_wait {
            push.clone().replay(recording);
        } else {
            push.clone().try_replay(recording)?;
        }
        if options.group.is_some() && !plan.state.is_empty() {
            // Urgent, so that a `try_start` that was let in does not wait here.
            let push = push.priority(options.priority.max(1));
            run::revive_cancelled(
                push,
                plan.state.iter().filter_map(|slot| binding.vars.get(slot)),
            );
        }
        Ok((group.wait_async(), group))
    }

    /// Looks the net's blobs up again if the workspace's names have changed.
    fn bind(&self) -> Result<Arc<Binding>, NetError> {
        let mut cached = self.binding.lock();
        if let Some((generation, binding)) = &*cached
            && *generation == self.workspace.generation()
        {
            return Ok(Arc::clone(binding));
        }
        let (engine, block) = (self.workspace.engine(), &self.plan.block);
        let (generation, mut vars) = self.workspace.bind_blobs(&self.plan.blobs);
        let mut written = self.plan.blobs.iter().filter(|blob| blob.is_written && blob.is_kept);
        let (mut seen, mut repeated) = (HashSet::new(), HashSet::new());
        repeated.extend(vars.values().filter(|&var| !seen.insert(var)));
        if let Some(blob) = written.find(|blob| repeated.contains(&vars[&blob.slot])) {
            let problem =
                format!("the net writes `{}`, whose variable has another name too", blob.name);
            return Err(NetError::Invalid(problem));
        }

        let previous = cached.take().map(|(_, binding)| binding);
        for &slot in block.parts.iter().flat_map(|part| &part.slots) {
            let old = || previous.as_ref().map(|old| old.vars[&slot].clone());
            vars.entry(slot).or_insert_with(|| old().unwrap_or_else(|| engine.var(Blob::Unset)));
        }
        let binding = match previous {
            Some(previous) if previous.vars == vars => previous,
            _ => {
                let recording =
                    run::record(engine, block, &vars, &Context::of_net(self.plan.serial))?;
                Arc::new(Binding { vars, recording })
            }
        };
        *cached = Some((generation, Arc::clone(&binding)));
        Ok(binding)
    }

    /// Attaches an observer of the runs started from now on, and of all their operators.
    pub fn observe(&self, observer: Arc<dyn Observer>) -> Attachment {
        self.observers.attach(observer, None)
    }

    /// Attaches an observer of the operator at `index` in the net, and of those in its subnets.
    pub fn observe_operator(&self, index: usize, observer: Arc<dyn Observer>) -> Attachment {
        self.observers.attach(observer, Some(index))
    }

    /// The net's name.
    pub fn name(&self) -> &str {
        &self.plan.name
    }

    /// The blobs that must hold a value before a run, weights included.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.plan.blobs.iter().filter(|blob| blob.is_needed).map(|blob| &*blob.name)
    }

    /// The blobs that a run writes, and that can be fetched afterwards.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.plan
            .blobs
            .iter()
            .filter(|blob| blob.is_written && blob.is_kept)
            .map(|blob| &*blob.name)
    }

    /// The operator that each node of the [graph](Self::graph) comes from. Mostly there is one node
    /// for each, but fused operators share one, and a recurrent operator or an alias adds some.
    pub fn nodes(&self) -> &[Arc<OperatorInfo>] {
        &self.plan.nodes
    }

    /// The dependencies among the [nodes](Self::nodes).
    pub fn graph(&self) -> &Graph {
        &self.plan.graph
    }

    /// The [nodes](Self::nodes) of each part, in the order in which the parts are pushed.
    pub fn parts(&self) -> Vec<Vec<usize>> {
        let parts = self.plan.block.parts.iter();
        parts.map(|part| part.tasks.iter().map(|task| task.rank).collect()).collect()
    }

    /// The dependencies among the [parts](Self::parts).
    pub fn part_graph(&self) -> &Graph {
        &self.plan.block.graph
    }
}

impl std::fmt::Debug for Net {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Net").field("name", &self.name()).finish_non_exhaustive()
    }
}
