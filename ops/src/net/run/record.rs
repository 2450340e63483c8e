//! A net's own parts, as a recording that each run replays.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use varflow::{ErrorKind, List, Operator, Push, Queue, Recording, Var};

use super::context::Watch;
use super::{Context, accesses, nested, run_plain};
use crate::array::{Blob, Device};
use crate::net::compiler::Plan;
use crate::net::observer::Audience;
use crate::net::plan::Part;
use crate::net::program::Slot;

/// The variable of each slot that a net uses.
pub(crate) type Variables = HashMap<Slot, Var<Blob>>;

/// A net's parts, as reusable operators on certain variables.
pub(crate) struct Recorded {
    engine: Queue<'static>,
    plan: Arc<Plan>,
    pub vars: Variables,
    /// An ordinary run. Its group collects its failures.
    pub plain: Recording<'static>,
    /// For tracked runs: operators that find the run's context in this variable.
    gated: OnceLock<(Var<Context>, Vec<Operator<'static>>)>,
}

impl Recorded {
    pub fn new(
        engine: &Queue<'static>,
        plan: &Arc<Plan>,
        vars: Variables,
    ) -> varflow::Result<Self> {
        let plain = engine.record(&operators(engine, plan, &vars, None))?;
        Ok(Self {
            engine: engine.clone(),
            plan: Arc::clone(plan),
            vars,
            plain,
            gated: OnceLock::new(),
        })
    }

    /// One run with a beginning and an end of its own, which `audience` hears of. The end writes
    /// the variable that is returned, and fails it if the run has failed.
    ///
    /// An observed run begins only when all its blobs are free, so that its parts wait for nothing
    /// but each other.
    pub fn tracked(&self, audience: Audience) -> varflow::Result<(Recording<'static>, Var<()>)> {
        let Self { engine, plan, vars, .. } = self;
        let (gate, parts) = self.gated.get_or_init(|| {
            let gate = engine.var(Context::of_net(plan.serial));
            let parts = operators(engine, plan, vars, Some(&gate));
            (gate, parts)
        });
        let blobs = (!audience.is_empty()).then(|| {
            let written =
                plan.block.parts.iter().flat_map(|part| &part.slots[part.first_written..]);
            let written = written.map(|slot| vars[slot].try_write()).collect();
            varflow::merge(vars.values().map(|var| var.try_read()).collect(), written)
        });
        let (watch, ended, plan) = (engine.var(None::<Watch>), engine.var(()), Arc::clone(plan));

        let access = (gate.overwrite(), watch.write(), blobs);
        let begin = engine.op("begin run").operator(access, move |(context, watch, _)| {
            *context = Context::tracked(plan.serial, audience.clone(), &plan.block);
            *watch = Some(context.watch_net(Arc::clone(&plan.name)));
        });
        let access = (gate.write(), watch.write(), ended.try_write());
        let end = engine.op("end run").operator(access, |(context, watch, mut ended)| {
            watch.take().into_iter().for_each(|watch| watch.stop(context.failure()));
            context.failure().into_iter().for_each(|error| _ = ended.fail(error));
        });
        Ok((engine.record([&begin].into_iter().chain(parts).chain([&end]))?, ended))
    }

    /// The engine fails all that a cancelled part writes. This makes state usable again.
    pub fn revive_cancelled(&self, push: Push<'_, 'static>) {
        let state = self.plan.state.iter().filter_map(|slot| self.vars.get(slot));
        push.despite_cancellation().push(state.map(Var::try_write).collect::<List<_>>(), |state| {
            for blob in state {
                if blob
                    .as_input()
                    .failure()
                    .is_some_and(|error| error.kind() == ErrorKind::Cancelled)
                {
                    blob.into_mut();
                }
            }
        });
    }
}

fn operators(
    engine: &Queue<'static>,
    plan: &Plan,
    vars: &Variables,
    gate: Option<&Var<Context>>,
) -> Vec<Operator<'static>> {
    let untracked = Context::of_net(plan.serial);
    let mut operators = Vec::with_capacity(plan.block.parts.len());
    for part in &plan.block.parts {
        let access = (accesses(part, |slot| &vars[&slot]), gate.map(|gate| gate.read()));
        let (push, owned, untracked) =
            (engine.op(part.name.clone()), Arc::clone(part), untracked.clone());
        if part.is_nested() {
            operators.push(push.operator_nested(access, move |(views, context), sequence| {
                nested::open(&owned, context.unwrap_or(&untracked), views, sequence);
            }));
            operators.extend(spare_state(engine, part, vars));
        } else if let Device::Cuda(ordinal) = part.device() {
            let push = push.cuda(ordinal).stream(plan.block.stream_of(part));
            operators.push(push.operator(access, move |(views, context), gpu| {
                run_plain(&owned, context.unwrap_or(&untracked), views, Some(gpu));
                Ok(())
            }));
        } else {
            operators.push(push.operator(access, move |(views, context)| {
                run_plain(&owned, context.unwrap_or(&untracked), views, None);
            }));
        }
    }
    operators
}

/// A nested operation that fails takes all that it writes with it. This follows it, and leaves the
/// failure of state in the shadows alone.
fn spare_state(
    engine: &Queue<'static>,
    part: &Part,
    vars: &Variables,
) -> Option<Operator<'static>> {
    let var = |cell: Slot| &vars[&part.slots[cell.index()]];
    let written = part.carries.iter().filter(|carry| carry.writes);
    let (shadows, state): (Vec<_>, Vec<_>) = written
        .filter_map(|carry| Some((var(carry.shadow?).try_read(), var(carry.state).try_write())))
        .unzip();
    (!state.is_empty()).then(|| {
        engine.op("spare state").operator((shadows, state), |(shadows, state)| {
            let failed =
                shadows.into_iter().zip(state).filter(|(shadow, _)| shadow.failure().is_some());
            failed.for_each(|(_, state)| _ = state.into_mut());
        })
    })
}
