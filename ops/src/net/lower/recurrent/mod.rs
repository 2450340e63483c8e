//! `RecurrentNetwork` and its gradient.
//!
//! Each becomes a few instructions: some prepare the buffers, one runs the step net as a nested
//! sequence, and the rest hand out the results. A link is not a view here. Its rows are copied out
//! of the buffer before the step net reads them, and back after it writes them, so that every blob
//! of a timestep can be a variable of its own.

mod buffers;
mod gradient;
mod links;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::links::Link;
use super::control::{enclose, mark_scope};
use super::{Lowerer, Site, placement};
use crate::net::plan::{Direction, Flow, Steps};
use crate::net::program::{Instruction, Slot, Usage};
use crate::net::{NetDef, NetError};

/// What the forward operator and its gradient both take from the forward arguments.
struct Cell {
    links: Vec<Link>,
    timestep: Slot,
    /// The name of each state's buffer, and the position of its initial value among the inputs.
    states: Vec<(String, usize)>,
    /// The buffer that each output shows, and the first row shown.
    aliases: Vec<(String, i64)>,
    /// The blob that carries the timesteps' intermediate values to the gradient.
    scratch: Slot,
}

impl Lowerer<'_> {
    pub(super) fn recurrent(&mut self, mut site: Site) -> Result<Vec<Instruction>, NetError> {
        let (Some(&sequence), Some(&scratch)) = (site.inputs.first(), site.outputs.last()) else {
            return Err(site.refuse("it needs a sequence as first input, and at least one output"));
        };
        let cell = self.cell(&site, scratch)?;
        let mut step = self.step_net(&mut site, "step_net", &cell)?;
        let trains = site.def.argument("backward_step_net").is_some_and(|net| net.n.is_some());
        let info = &site.info.clone();

        let mut instructions = Vec::new();
        for (state, position) in &cell.states {
            let initial = site.input_at("initial_recurrent_state_ids", *position)?;
            let buffer = self.names.in_scope(state, site.scope);
            instructions.push(buffers::start_state(info, sequence, initial, buffer));
            if trains {
                self.names.keep(buffer);
            }
        }
        instructions.push(Instruction::helper(info, [], [scratch], mark_scope));
        if trains {
            let backward = self.step_net(&mut site, "backward_step_net", &cell)?;
            for local in cell.carried_to_gradient(&step, &backward) {
                let stash = self.stash(&cell, local);
                instructions.push(buffers::start_stash(info, stash));
                step.push(buffers::stash(info, local, stash));
            }
        }
        let step = links::apply(step, &cell.links, Vec::new(), info);
        instructions.push(self.steps(
            &site,
            step,
            &cell,
            sequence,
            Direction::Forward,
            &BTreeSet::new(),
        ));

        let targets: Vec<String> = site.parallel("alias_dst", "alias_src", cell.aliases.len())?;
        for ((source, offset), name) in cell.aliases.iter().zip(&targets) {
            let [source, target] = [source, name].map(|name| self.names.in_scope(name, site.scope));
            let mut copy = buffers::copy_rows(info, source, *offset, target);
            if !self.names.is_kept(target) && self.survey.unread_outputs.contains(name) {
                copy = Instruction::helper(info, [source], [target], |_| Ok(()));
            }
            instructions.push(copy);
        }
        Ok(instructions)
    }

    fn cell(&mut self, site: &Site, scratch: Slot) -> Result<Cell, NetError> {
        let timestep = site.optional("timestep")?.unwrap_or_else(|| "timestep".to_owned());
        let states: Vec<String> = site.or_default("recurrent_states")?;
        let initial =
            site.parallel("initial_recurrent_state_ids", "recurrent_states", states.len())?;
        let sources: Vec<String> = site.or_default("alias_src")?;
        let offsets = site.parallel("alias_offset", "alias_src", sources.len())?;
        Ok(Cell {
            links: self.links(site, links::FORWARD)?,
            timestep: self.names.in_scope(&timestep, site.scope),
            states: states.into_iter().zip(initial).collect(),
            aliases: sources.into_iter().zip(offsets).collect(),
            scratch,
        })
    }

    fn step_net(
        &mut self,
        site: &mut Site,
        argument: &'static str,
        cell: &Cell,
    ) -> Result<Vec<Instruction>, NetError> {
        // Step nets leave links out of their declarations, and their type is always `simple`.
        let NetDef { op, device_option, .. } = site.take_required_net(argument)?;
        let net = NetDef { op, device_option, ..NetDef::default() };
        let order = self.order.take();
        let lowered = self.net(net, &site.scope.inside(&site.info, argument));
        self.order = order;
        let lowered = lowered?;
        match lowered.iter().find(|step| step.writes().any(|slot| slot == cell.timestep)) {
            Some(writer) => Err(writer.origin.refuse(crate::operators::OpError::Invalid(
                "a step net may not write its timestep blob".into(),
            ))),
            None => Ok(lowered),
        }
    }

    /// The blob that holds every timestep's value of `local`.
    fn stash(&mut self, cell: &Cell, local: Slot) -> Slot {
        let stash = self.names.member(&self.names.name(cell.scratch), &self.names.name(local));
        self.names.keep(stash);
        stash
    }

    /// The instruction that runs `step` once for each row of `sequence`. What a step writes before
    /// it reads belongs to that step, and everything else to the enclosing net.
    fn steps(
        &self,
        site: &Site,
        mut step: Vec<Instruction>,
        cell: &Cell,
        sequence: Slot,
        direction: Direction,
        summed: &BTreeSet<Slot>,
    ) -> Instruction {
        for own in step.iter_mut().filter(|own| Arc::ptr_eq(&own.origin, &site.info)) {
            placement::place(own, site.device);
        }
        let Usage { mut needed, mut live_in, mut written, .. } = Usage::of(&step);
        needed.remove(&cell.timestep);
        live_in.remove(&cell.timestep);
        written.retain(|slot| live_in.contains(slot));
        let mut usage = Usage { needed, live_in, written, defined: BTreeSet::new() };
        usage.need(sequence);
        let outer: Vec<_> = usage.live_in.iter().copied().collect();
        let in_flight = self.target.options.timesteps_in_flight.get();
        let steps = Steps::new(step, &outer, sequence, cell.timestep, summed, direction, in_flight);
        enclose(site, Flow::Steps(Box::new(steps)), outer, &usage)
    }
}

impl Cell {
    /// The blobs of a forward step that the backward step reads, and that no buffer holds.
    fn carried_to_gradient(&self, forward: &[Instruction], backward: &[Instruction]) -> Vec<Slot> {
        let (forward, backward) = (Usage::of(forward), Usage::of(backward));
        let is_local = |slot: &Slot| {
            !forward.live_in.contains(slot) && self.links.iter().all(|link| link.internal != *slot)
        };
        forward.written.intersection(&backward.live_in).copied().filter(is_local).collect()
    }
}

impl Site<'_> {
    fn input_at(&self, argument: &'static str, position: usize) -> Result<Slot, NetError> {
        let beyond =
            || self.refuse_argument(argument, "refers to an input that the operator lacks");
        self.inputs.get(position).copied().ok_or_else(beyond)
    }
}
