//! `RecurrentNetworkGradient`.
//!
//! Its inputs are the gradients of `outputs_with_grads`, then the forward operator's inputs and
//! outputs. Its outputs are the gradients of the sequence, of each `param`, and of each state.

use std::collections::HashMap;

use super::{buffers, links};
use crate::net::NetError;
use crate::net::lower::{Lowerer, Site};
use crate::net::plan::Direction;
use crate::net::program::{Instruction, Slot};

impl Lowerer<'_> {
    pub(in crate::net::lower) fn recurrent_gradient(
        &mut self,
        mut site: Site,
    ) -> Result<Vec<Instruction>, NetError> {
        let given: Vec<usize> = site.or_default("outputs_with_grads")?;
        let params: Vec<usize> = site.or_default("param")?;
        let sequence = site.input_at("outputs_with_grads", given.len())?;
        let mut cell = self.cell(&site, site.inputs[site.inputs.len() - 1])?;
        let expected = 1 + params.len() + cell.states.len();
        if site.outputs.len() != expected {
            return Err(site.refuse(format!("the number of outputs must be {expected}")));
        }
        let forward = self.step_net(&mut site, "step_net", &cell)?;
        let mut step = self.step_net(&mut site, "backward_step_net", &cell)?;
        let stashed = cell.carried_to_gradient(&forward, &step);
        let (site, info) = (&site, &site.info);

        // The backward links know the sequence's gradient by this name, whatever the output's is.
        let conventional = site.renamed(&format!("{}_grad", info.inputs[given.len()]));
        let conventional = self.names.in_scope(&conventional, site.scope);
        for mut link in self.links(site, links::BACKWARD)? {
            if link.buffer == conventional {
                link.buffer = site.outputs[0];
            }
            cell.links.push(link);
        }
        let mut before = vec![buffers::zeros_like(info, sequence, site.outputs[0])];
        before[0].after.push(cell.scratch);

        let mut sums = HashMap::<usize, Vec<Instruction>>::new();
        for (index, part) in
            self.parts_of_params(site, params.len(), &mut step)?.into_iter().enumerate()
        {
            let param = site.input_at("param", given.len().saturating_add(params[index]))?;
            let total = site.outputs[1 + index];
            before.push(buffers::zeros_like(info, param, total));
            let last_write = step.iter().rposition(|step| step.writes().any(|slot| slot == part));
            let sum = buffers::add_part(info, part, total);
            sums.entry(last_write.unwrap_or(step.len().saturating_sub(1))).or_default().push(sum);
        }

        let (mut preludes, mut after) = (Vec::new(), Vec::new());
        for ((state, initial), &output) in cell.states.iter().zip(&site.outputs[1 + params.len()..])
        {
            let buffer = self.names.in_scope(state, site.scope);
            let gradient = self.names.in_scope(&site.renamed(&format!("{state}_grad")), site.scope);
            before.push(buffers::zeros_like(info, buffer, gradient));
            for (&alias, &incoming) in given.iter().zip(&site.inputs) {
                match cell.aliases.get(alias) {
                    Some((source, _)) if source != state => {}
                    Some((_, 1)) => preludes.push(buffers::add_step_row(info, incoming, gradient)),
                    Some((_, -1)) => before.push(buffers::add_last_row(info, incoming, gradient)),
                    _ => {
                        let problem = "must name outputs whose alias_offset is 1 or -1";
                        return Err(site.refuse_argument("outputs_with_grads", problem));
                    }
                }
            }
            let position = given.len().saturating_add(*initial);
            let initial = site.input_at("initial_recurrent_state_ids", position)?;
            after.push(buffers::initial_gradient(info, gradient, initial, output));
        }

        let unstash = |&local: &Slot| buffers::unstash(info, self.stash(&cell, local), local);
        let mut whole: Vec<_> = stashed.iter().map(unstash).collect();
        for (position, instruction) in step.into_iter().enumerate() {
            whole.push(instruction);
            whole.extend(sums.remove(&position).into_iter().flatten());
        }
        let whole = links::apply(whole, &cell.links, preludes, info);
        before.push(self.steps(site, whole, &cell, sequence, Direction::Backward));
        before.extend(after);
        Ok(before)
    }

    /// Gives one timestep's part of each parameter's gradient a slot of its own in `step`, which
    /// usually knows it by the name of the total.
    fn parts_of_params(
        &mut self,
        site: &Site,
        count: usize,
        step: &mut [Instruction],
    ) -> Result<Vec<Slot>, NetError> {
        let totals = &site.outputs[1..=count];
        let mut parts = totals.to_vec();
        if !site.or_default::<Vec<String>>("param_grads")?.is_empty() {
            let names: Vec<String> = site.parallel("param_grads", "param", count)?;
            parts = names
                .iter()
                .map(|name| self.names.in_scope(&site.renamed(name), site.scope))
                .collect();
        }
        let fresh: HashMap<_, _> =
            totals.iter().map(|&total| (total, self.names.temporary())).collect();
        let rename = |slot| fresh.get(&slot).copied().unwrap_or(slot);
        step.iter_mut().for_each(|instruction| instruction.rename(rename));
        Ok(parts.into_iter().map(rename).collect())
    }
}
