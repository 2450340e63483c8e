//! `RecurrentNetworkGradient`.
//!
//! Its inputs are the gradients of `outputs_with_grads`, then the forward operator's inputs and
//! outputs. Its outputs are the gradients of the sequence, of each `param`, and of each state.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::buffers;
use super::links::{self, Link};
use crate::net::lower::{Lowerer, Site};
use crate::net::plan::Direction;
use crate::net::program::{Action, Instruction, Slot, Usage};
use crate::net::{Device, NetError};
use crate::operators::{Arguments, Op};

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

        let parts = self.parts_of_params(site, params.len(), &mut step)?;
        let summed = defer_sums(&mut step, &parts, &cell.links, &stashed);
        for ((&param, part), &total) in params.iter().zip(parts).zip(&site.outputs[1..]) {
            let param = site.input_at("param", given.len().saturating_add(param))?;
            before.push(buffers::zeros_like(info, param, total));
            let last_write = step.iter().rposition(|step| step.writes().any(|slot| slot == part));
            let position = last_write.map_or(step.len(), |position| position + 1);
            step.insert(position, buffers::add_part(info, part, total));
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
        let whole = stashed.iter().map(unstash).chain(step).collect();
        let whole = links::apply(whole, &cell.links, preludes, info);
        before.push(self.steps(site, whole, &cell, sequence, Direction::Backward, &summed));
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

/// Takes the weights' gradients out of the recurrence, which needs only the inputs'. They move to
/// the end of `step`, where one product can serve many timesteps. Returns the `parts` that may then
/// hold a sum over those timesteps.
fn defer_sums(
    step: &mut Vec<Instruction>,
    parts: &[Slot],
    links: &[Link],
    stashed: &[Slot],
) -> BTreeSet<Slot> {
    let Usage { live_in, written, .. } = Usage::of(&*step);
    let linked: BTreeSet<_> = links.iter().map(|link| link.internal).collect();
    let varying: BTreeSet<_> = written.difference(&live_in).chain(stashed).chain(&linked).collect();
    let mut uses = HashMap::<Slot, usize>::new();
    step.iter().flat_map(Instruction::slots).for_each(|slot| *uses.entry(slot).or_default() += 1);
    let is_only_summed =
        |slot: &Slot| parts.contains(slot) && uses[slot] == 1 && !linked.contains(slot);

    let (mut deferred, mut written_later) = (Vec::new(), BTreeSet::new());
    for index in (0..step.len()).rev() {
        let instruction = &step[index];
        for slot in instruction.writes() {
            written_later.extend(
                links::disturbed_by(links, slot).map(|index| links[index].internal).chain([slot]),
            );
        }
        if let (&[x, w, dy], Some((sums, dx))) =
            (&*instruction.inputs, instruction.outputs.split_at_checked(2))
            && let Some([weights, input]) =
                instruction.op().and_then(|op| op.operator().split_gradient())
            && [x, dy].iter().all(|slot| varying.contains(slot) && !written_later.contains(slot))
            && !(varying.contains(&w) || written.contains(&w))
            && sums.iter().all(is_only_summed)
            && (instruction.after.is_empty() && instruction.device == Device::Cpu)
        {
            let half = |declaration, outputs: &[Slot]| {
                let op = Op::new(Arc::new(declaration), Arguments::new(), 3, outputs.len()).ok()?;
                Some(Instruction {
                    action: Action::Op(op),
                    outputs: outputs.into(),
                    ..instruction.clone()
                })
            };
            // Without a `dX` the second half is refused, and nothing stays.
            let (weights, input) = (half(weights, sums), half(input, dx));
            deferred.extend(weights);
            step.splice(index..=index, input);
        }
    }
    let summed = deferred.iter().flat_map(Instruction::writes).collect();
    step.extend(deferred.into_iter().rev());
    summed
}
