//! Instructions with subnets, as nested sequences.

use std::sync::Arc;

use varflow::{Error, Sequence, Var};

use super::context::{PartTimer, Watch};
use super::{Context, Holder, Views, accesses, run_plain, with_frame};
use crate::array::{Blob, Device};
use crate::net::plan::{Block, Direction, Flow, Part, Steps, Types};
use crate::net::program::{Action, Slot};
use crate::operators::OpError;

/// The value of a sequence's variable.
enum Lent<'n> {
    Read(&'n Blob),
    Written(&'n mut Blob),
    Own(Blob),
}

impl Holder for Lent<'_> {
    #[inline]
    fn blob(&self) -> &Blob {
        match self {
            Self::Read(blob) => blob,
            Self::Written(blob) => blob,
            Self::Own(blob) => blob,
        }
    }

    #[inline]
    fn blob_mut(&mut self) -> &mut Blob {
        match self {
            Self::Read(_) => unreachable!("an instruction writes all that its subnets do"),
            Self::Written(blob) => blob,
            Self::Own(blob) => blob,
        }
    }
}

/// One execution of an instruction with subnets. It fails as a whole if any of theirs does.
struct Nest<'n> {
    part: Arc<Part>,
    /// The instruction's own context, and that of its subnets.
    outside: Context,
    inside: Context,
    /// The variables of the subnets' slots.
    vars: Vec<Var<Lent<'n>>>,
    /// Every child reads this, so one that writes it comes after them all.
    children: Var<()>,
    watch: Option<Watch>,
    _timer: Option<PartTimer>,
}

/// The body of a part with subnets.
pub(super) fn open<'n, T: Holder>(
    part: &Arc<Part>,
    context: &Context,
    mut views: Views<'n, T>,
    sequence: Sequence<'n, '_>,
) {
    let timer = context.time_part(part);
    let task = &part.tasks[0];
    if with_frame(part, &mut views, |frame| frame.admit(&task.instruction, context)) {
        let reads = views.0.into_iter().map(|input| Lent::Read(input.value().blob()));
        let writes = views.1.into_iter().map(|output| Lent::Written(output.into_mut().blob_mut()));
        let nest = Nest {
            part: Arc::clone(part),
            outside: context.clone(),
            inside: context.inside(task),
            vars: Vec::new(),
            children: sequence.var(()),
            watch: context.watch(task),
            _timer: timer,
        };
        nest.begin(reads.chain(writes).map(Some).collect(), sequence);
    }
}

fn flow_of(part: &Part) -> (&Flow, &[Slot]) {
    match &part.tasks[0].instruction.action {
        Action::Nested { flow, binding } => (flow, binding),
        _ => unreachable!("only a part with subnets is opened"),
    }
}

fn truth(condition: &Blob) -> Result<bool, OpError> {
    match condition.try_array()?.map(|array| (array.as_slice(), array.ty())) {
        Some((Ok(&[holds]), _)) => Ok(holds),
        Some((_, ty)) => {
            Err(OpError::Invalid(format!("the condition must be one bool, but is {ty}")))
        }
        None => Err(OpError::Invalid("the condition was never fed or written".into())),
    }
}

impl<'n> Nest<'n> {
    fn begin(mut self, mut cells: Vec<Option<Lent<'n>>>, sequence: Sequence<'n, '_>) {
        let part = Arc::clone(&self.part);
        let (flow, binding) = flow_of(&part);
        let bound = |cell: &Slot| cells[cell.index()].take().expect("a slot is bound once");
        let blobs: Vec<_> = binding.iter().map(bound).collect();
        let types = || Types::of(blobs.iter().map(Holder::blob));

        let first = match flow {
            Flow::Do(body) => body.block(types),
            Flow::If { condition, then, otherwise } => match truth(blobs[condition.index()].blob())
            {
                Ok(holds) => if holds { then } else { otherwise }.block(types),
                Err(problem) => return self.refuse(problem, sequence),
            },
            Flow::While { test, round, .. } => {
                round.block(types);
                test.block(types)
            }
            Flow::Steps(steps) => {
                let shape = blobs[steps.sequence.index()].blob().ty().map(|ty| &ty.shape);
                let Some(&count) = shape.and_then(|shape| shape.first()) else {
                    let problem = "the sequence must be an array of rank 1 or more";
                    return self.refuse(OpError::Invalid(problem.into()), sequence);
                };
                self.vars = blobs.into_iter().map(|blob| sequence.var(blob)).collect();
                return Spans { nest: self, count, pushed: 0, workspaces: Vec::new() }
                    .begin(sequence);
            }
        };
        self.vars = blobs.into_iter().map(|blob| sequence.var(blob)).collect();
        self.push(first, &self.inside, |slot| &self.vars[slot.index()], &sequence);
        match *flow {
            Flow::While { condition, .. } => self.repeat(condition, sequence),
            _ => self.end(sequence),
        }
    }

    fn push<'v>(
        &self,
        block: &Block,
        context: &Context,
        var: impl Fn(Slot) -> &'v Var<Lent<'n>>,
        sequence: &Sequence<'n, '_>,
    ) where
        'n: 'v,
    {
        for part in &block.parts {
            let access = (accesses(part, &var), self.children.read());
            let (push, is_nested) = (sequence.op(part.name.clone()), part.is_nested());
            let (part, context) = (Arc::clone(part), context.clone());
            if is_nested {
                push.push_nested(access, move |(views, _), inner| {
                    open(&part, &context, views, inner)
                });
            } else if let Device::Cuda(ordinal) = part.device() {
                push.cuda(ordinal).push(access, move |(views, _), gpu| {
                    run_plain(&part, &context, views, Some(gpu));
                    Ok(())
                });
            } else {
                push.push(access, move |(views, _)| run_plain(&part, &context, views, None));
            }
        }
    }

    /// Once the children so far have ended, runs another round of a `While` or ends it.
    fn repeat(self, condition: Slot, sequence: Sequence<'n, '_>) {
        let (children, var) = (self.children.clone(), self.vars[condition.index()].clone());
        sequence.then((children.write(), var.try_read()), move |(_, holds), sequence| {
            let Flow::While { can_end, round, .. } = flow_of(&self.part).0 else { unreachable!() };
            if let Some(error) = self.inside.failure() {
                return self.finish(Some(error), sequence);
            }
            match truth(holds.value().blob()) {
                Ok(true) if *can_end => {
                    let round = round.block(Types::default);
                    self.push(round, &self.inside, |slot| &self.vars[slot.index()], &sequence);
                    self.repeat(condition, sequence);
                }
                Ok(true) => {
                    let problem = "it would never end: neither of its nets writes the condition";
                    self.refuse(OpError::Invalid(problem.into()), sequence);
                }
                Ok(false) => self.finish(None, sequence),
                Err(problem) => self.refuse(problem, sequence),
            }
        });
    }

    fn end(self, sequence: Sequence<'n, '_>) {
        let children = self.children.clone();
        sequence.then(children.write(), move |_, sequence| {
            let failure = self.inside.failure();
            self.finish(failure, sequence);
        });
    }

    fn refuse(self, problem: OpError, sequence: Sequence<'n, '_>) {
        let error = self.outside.fail(&self.part.tasks[0], problem, Vec::new());
        self.finish(Some(error), sequence);
    }

    fn finish(self, failure: Option<Error>, sequence: Sequence<'n, '_>) {
        if let Some(watch) = self.watch {
            watch.stop(failure.clone());
        }
        if let Some(error) = failure {
            self.outside.note(error.clone());
            sequence.fail(error);
        }
    }
}

/// A recurrent operator's timesteps, pushed a span at a time.
struct Spans<'n> {
    nest: Nest<'n>,
    count: usize,
    pushed: usize,
    /// For each span in flight, the variables of its own slots. They are reused in turn.
    workspaces: Vec<Vec<Option<Var<Lent<'n>>>>>,
}

fn steps_of(part: &Part) -> &Steps {
    let Flow::Steps(steps) = flow_of(part).0 else { unreachable!("only steps have spans") };
    steps
}

impl<'n> Spans<'n> {
    fn begin(mut self, sequence: Sequence<'n, '_>) {
        let (span, in_flight) = steps_of(&self.nest.part).spans(self.count);
        self.workspaces.resize_with(in_flight.min(self.count.div_ceil(span)), Vec::new);
        (0..self.workspaces.len()).for_each(|_| self.push_next(&sequence));
        self.proceed(sequence);
    }

    /// The length of the next span, and its workspace.
    fn next(&self) -> (usize, usize) {
        let (span, _) = steps_of(&self.nest.part).spans(self.count);
        (span.min(self.count - self.pushed), self.pushed / span % self.workspaces.len())
    }

    fn push_next(&mut self, sequence: &Sequence<'n, '_>) {
        let (span, workspace) = self.next();
        let (steps, own) = (steps_of(&self.nest.part), &mut self.workspaces[workspace]);
        let block = steps.block(span);
        for slot in block.parts.iter().flat_map(|part| &part.slots) {
            if let Some(index) = slot.index().checked_sub(steps.outer) {
                own.resize(own.len().max(index + 1), None);
                own[index].get_or_insert_with(|| sequence.var(Lent::Own(Blob::Unset)));
            }
        }
        let var = |slot: Slot| match slot.index().checked_sub(steps.outer) {
            Some(index) => own[index].as_ref().expect("it was made above"),
            None => &self.nest.vars[slot.index()],
        };
        let first = match steps.direction {
            Direction::Forward => self.pushed,
            Direction::Backward => self.count - 1 - self.pushed,
        };
        let context =
            self.nest.inside.at_steps(first, steps.direction, self.pushed * steps.ranks());
        self.nest.push(block, &context, var, sequence);
        self.pushed += span;
    }

    /// Pushes the next span when its workspace's first timestep has ended, so that neither memory
    /// nor the work done after a failure grows with the length of the sequence.
    fn proceed(mut self, sequence: Sequence<'n, '_>) {
        let unfinished = self.pushed < self.count && self.nest.inside.failure().is_none();
        let clock = unfinished.then(|| self.workspaces[self.next().1].first().cloned()?).flatten();
        let Some(clock) = clock else { return self.nest.end(sequence) };
        sequence.then(clock.try_write(), move |_, sequence| {
            self.push_next(&sequence);
            self.proceed(sequence);
        });
    }
}
