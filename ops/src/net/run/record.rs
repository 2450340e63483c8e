//! A net's own parts, as a recording that each run replays.

use std::collections::HashMap;
use std::sync::Arc;

use varflow::{ErrorKind, List, Operator, Push, Queue, Recording, Var};

use super::context::Watch;
use super::{Context, accesses, nested, run_plain};
use crate::array::Blob;
use crate::net::plan::{Block, Part};
use crate::net::program::Slot;

/// The variable of each slot that a block uses.
pub(crate) type Variables = HashMap<Slot, Var<Blob>>;

pub(crate) fn record(
    engine: &Queue<'static>,
    block: &Block,
    vars: &Variables,
    context: &Context,
) -> varflow::Result<Recording<'static>> {
    engine.record(&operators(engine, block, vars, context, None))
}

/// A recording for one run, which tells the context's observers when it starts and stops. The run
/// starts only when all its blobs are free, so that its parts wait for nothing but each other.
pub(crate) fn record_observed(
    engine: &Queue<'static>,
    block: &Block,
    vars: &Variables,
    context: &Context,
    name: &Arc<str>,
) -> varflow::Result<Recording<'static>> {
    let (watch, running) = (engine.var(None::<Watch>), engine.var(()));
    let written = block.parts.iter().flat_map(|part| &part.slots[part.first_written..]);
    let all = varflow::merge(
        vars.values().map(|var| var.try_read()).collect(),
        written.map(|slot| vars[slot].try_write()).collect(),
    );
    let (name, starting, stopping) = (Arc::clone(name), context.clone(), context.clone());
    let start = engine.op("net started").operator(
        (watch.write(), running.write(), all),
        move |(watch, ..)| {
            *watch = Some(starting.watch_net(Arc::clone(&name)));
        },
    );
    let stop = engine.op("net stopped").operator(
        (watch.write(), running.overwrite()),
        move |(watch, _)| {
            watch.take().into_iter().for_each(|watch| watch.stop(stopping.failure()));
        },
    );
    let parts = operators(engine, block, vars, context, Some(&running));
    engine.record([&start].into_iter().chain(&parts).chain([&stop]))
}

/// Each operator also reads `gate`.
fn operators(
    engine: &Queue<'static>,
    block: &Block,
    vars: &Variables,
    context: &Context,
    gate: Option<&Var<()>>,
) -> Vec<Operator<'static>> {
    let mut operators = Vec::with_capacity(block.parts.len());
    for part in &block.parts {
        let access = (accesses(part, |slot| &vars[&slot]), gate.map(|gate| gate.read()));
        let (push, owned, context) =
            (engine.op(part.name.clone()), Arc::clone(part), context.clone());
        if part.is_nested() {
            let open = push.operator_nested(access, move |(views, _), sequence| {
                nested::open(&owned, &context, views, sequence);
            });
            operators.extend([open].into_iter().chain(spare_state(engine, part, vars)));
        } else {
            operators
                .push(push.operator(access, move |(views, _)| run_plain(&owned, &context, views)));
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

/// The engine fails all that a cancelled part writes. This pushes what makes state usable again.
pub(crate) fn revive_cancelled<'v>(
    push: Push<'_, 'static>,
    state: impl Iterator<Item = &'v Var<Blob>>,
) {
    let state: List<_> = state.map(Var::try_write).collect();
    push.despite_cancellation().push(state, |state| {
        for blob in state {
            if blob.as_input().failure().is_some_and(|error| error.kind() == ErrorKind::Cancelled) {
                blob.into_mut();
            }
        }
    });
}
