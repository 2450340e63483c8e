//! A compiled net, and its runs.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use varflow::{Group, Pending};

use super::compiler::{NamedBlob, Plan};
use super::observer::Observers;
use super::run::{Recorded, Variables};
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
    /// With the generation of the workspace that it holds for.
    recorded: Mutex<Option<(u64, Arc<Recorded>)>>,
    observers: Observers,
}

/// Settings for one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions<'a> {
    /// Among ready operations, those with larger priorities run first.
    pub priority: i32,
    /// A group through which the run can be cancelled or waited for. A net's runs in such groups do
    /// not overlap each other. If several operators fail, the group returns the later failures.
    pub group: Option<&'a Group>,
}

/// A run that has been pushed. Wait for it, or await it on any runtime.
///
/// If it is dropped the run goes on, and a failure is left for the engine's `wait_all`.
#[derive(Debug)]
pub struct Run(Result<Pending<()>, NetError>);

impl Run {
    /// Blocks until the run has ended, and returns the error of its earliest failed operator, or
    /// [`Cancelled`](varflow::ErrorKind::Cancelled) if it was.
    pub fn wait(self) -> Result<(), NetError> {
        Ok(self.0?.wait()?)
    }

    /// Like [`wait`](Self::wait), for at most `timeout`. After a time-out it can be called again.
    ///
    /// # Panics
    /// If the run's result has been returned before.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<(), NetError> {
        Ok(self.0.as_mut().map_err(|error| error.clone())?.wait_timeout(timeout)?)
    }

    /// Whether a wait would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().map_or(true, Pending::is_ready)
    }
}

impl Future for Run {
    type Output = Result<(), NetError>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context) -> Poll<Self::Output> {
        let pending = self.get_mut().0.as_mut().map_err(|error| error.clone())?;
        Pin::new(pending).poll(context).map_err(NetError::from)
    }
}

impl Net {
    pub(super) fn new(plan: Arc<Plan>, workspace: &Workspace) -> Self {
        let observers = workspace.audience().into();
        Self { plan, workspace: workspace.clone(), recorded: Mutex::default(), observers }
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
    /// [`Full`](varflow::ErrorKind::Full) as [`NetError::Engine`].
    pub fn try_start(&self, options: RunOptions) -> Result<Run, NetError> {
        self.push(options, false).map(|pending| Run(Ok(pending)))
    }

    fn push(&self, options: RunOptions, may_wait: bool) -> Result<Pending<()>, NetError> {
        let engine = self.workspace.engine();
        let (recorded, audience) = (self.recorded()?, self.observers.audience());
        let is_tracked = options.group.is_some() || !audience.is_empty();
        let tracked = is_tracked.then(|| recorded.tracked(audience)).transpose()?;
        let recording = tracked.as_ref().map_or(&recorded.plain, |(recording, _)| recording);

        let group = options.group.cloned().unwrap_or_else(|| engine.group());
        let push = engine.unnamed().priority(options.priority).group(&group);
        if may_wait {
            push.clone().replay(recording);
        } else {
            push.clone().try_replay(recording)?;
        }
        let Some((_, ended)) = tracked.filter(|_| options.group.is_some()) else {
            return Ok(group.wait_async());
        };
        // Urgent, so that a `try_start` that was let in does not wait here.
        recorded.revive_cancelled(push.priority(options.priority.max(1)));
        Ok(ended.wait_async())
    }

    /// Looks the net's blobs up again if the workspace's names have changed. That pushes, and so
    /// holds no lock; threads that race here get recordings that are equally good.
    fn recorded(&self) -> Result<Arc<Recorded>, NetError> {
        let previous = match self.recorded.lock().clone() {
            Some((generation, current)) if generation == self.workspace.generation() => {
                return Ok(current);
            }
            outdated => outdated.map(|(_, previous)| previous),
        };
        let engine = self.workspace.engine();
        let (generation, mut vars) = self.workspace.bind_blobs(&self.plan.blobs);
        self.check_distinct(&vars)?;
        for &slot in self.plan.block.parts.iter().flat_map(|part| &part.slots) {
            let old = || previous.as_ref().map(|old| old.vars[&slot].clone());
            vars.entry(slot).or_insert_with(|| old().unwrap_or_else(|| engine.var(Blob::Unset)));
        }
        let current = match previous {
            Some(previous) if previous.vars == vars => previous,
            _ => Arc::new(Recorded::new(engine, &self.plan, vars)?),
        };
        let _dropped_after_unlocking =
            self.recorded.lock().replace((generation, Arc::clone(&current)));
        Ok(current)
    }

    /// The graph takes different names for different blobs.
    #[allow(clippy::mutable_key_type, reason = "variables hash by identity")]
    fn check_distinct(&self, vars: &Variables) -> Result<(), NetError> {
        let mut seen = HashSet::new();
        let repeated: HashSet<_> = vars.values().filter(|&var| !seen.insert(var)).collect();
        let mut written = self.plan.blobs.iter().filter(|blob| blob.is_written && blob.is_kept);
        match written.find(|blob| repeated.contains(&vars[&blob.slot])) {
            Some(NamedBlob { name, .. }) => Err(NetError::Invalid(format!(
                "the net writes `{name}`, whose variable has another name too"
            ))),
            None => Ok(()),
        }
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
