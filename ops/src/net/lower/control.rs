//! `If`, `While`, `Do` and `CreateScope`.

use std::collections::HashMap;
use std::sync::Arc;

use super::names::Scope;
use super::{Lowerer, Site};
use crate::array::Blob;
use crate::net::plan::{Body, Flow};
use crate::net::program::{Action, Call, Instruction, Renumbering, Slot, Usage};
use crate::net::{NetDef, NetError};

/// What a scope blob holds. The scope's own blobs are in the workspace, under internal names.
struct ScopeMarker;

pub(super) fn create_scope(site: &Site) -> Result<Instruction, NetError> {
    let ([], &[scope]) = (&*site.inputs, &*site.outputs) else {
        return Err(site.refuse("it takes no inputs and one output"));
    };
    Ok(Instruction::helper(&site.info, [], [scope], mark_scope))
}

/// Makes the first output a scope blob.
pub(super) fn mark_scope(call: Call) -> crate::operators::Result<()> {
    *call.written[0] = Blob::opaque(ScopeMarker);
    Ok(())
}

/// The instruction that runs `flow`, which uses the slots in `binding` as `usage` says.
pub(super) fn enclose(site: &Site, flow: Flow, binding: Vec<Slot>, usage: &Usage) -> Instruction {
    let action = Action::Nested { flow: Arc::new(flow), binding: binding.into() };
    let (needed, defined) = (usage.needed.iter().copied(), usage.defined.iter().copied());
    let mut instruction = Instruction::new(&site.info, action, needed, defined);
    instruction.after.extend(usage.live_in.difference(&usage.needed).copied());
    instruction.touches.extend(usage.written.difference(&usage.defined).copied());
    instruction
}

impl Lowerer<'_> {
    pub(super) fn conditional(&mut self, mut site: Site) -> Result<Instruction, NetError> {
        let condition = condition_of(&site)?;
        let then = site.take_required_net("then_net")?;
        let otherwise = site.take_net("else_net")?.unwrap_or_default();
        let then = self.subnet(then, &site.scope.inside(&site.info, "then_net"))?;
        let otherwise = self.subnet(otherwise, &site.scope.inside(&site.info, "else_net"))?;

        let mut usage = Usage::default();
        usage.need(condition);
        usage.then_either(&Usage::of(&then), &Usage::of(&otherwise));
        let mut numbers = Renumbering::default();
        let flow = Flow::If {
            condition: numbers.get(condition),
            then: self.body(then, &mut numbers),
            otherwise: self.body(otherwise, &mut numbers),
        };
        Ok(enclose(&site, flow, numbers.old, &usage))
    }

    pub(super) fn repeated(&mut self, mut site: Site) -> Result<Instruction, NetError> {
        let condition = condition_of(&site)?;
        let test = site.take_net("cond_net")?.unwrap_or_default();
        let round = site.take_required_net("loop_net")?;
        let test = self.subnet(test, &site.scope.inside(&site.info, "cond_net"))?;
        let mut round = self.subnet(round, &site.scope.inside(&site.info, "loop_net"))?;
        round.extend(test.iter().cloned());

        let mut usage = Usage::of(&test);
        usage.need(condition);
        usage.then_maybe(&Usage::of(&round));
        let mut numbers = Renumbering::default();
        let flow = Flow::While {
            condition: numbers.get(condition),
            can_end: usage.written.contains(&condition),
            test: self.body(test, &mut numbers),
            round: self.body(round, &mut numbers),
        };
        Ok(enclose(&site, flow, numbers.old, &usage))
    }

    pub(super) fn scoped(&mut self, mut site: Site) -> Result<Instruction, NetError> {
        let net = site.take_required_net("net")?;
        let scope = match (site.inputs.last(), site.outputs.last()) {
            (Some(&read), Some(&written)) if read == written => read,
            _ => return Err(site.refuse("its last input and last output must be the same scope")),
        };
        let owner = self.names.name(scope);
        let mut bound = bindings(&site)?;
        let revisited =
            site.info.inputs.last().is_some_and(|name| self.survey.revisited_scopes.contains(name));
        if revisited && site.info.ancestry().any(|holder| holder.op_type == "While") {
            return Err(site.refuse("the gradient of a Do inside a While is not supported"));
        }

        // The gradient sees the bound blobs as the forward pass left them.
        let mut copies = Vec::new();
        if site.def.is_gradient_op() {
            for (name, slot) in &mut bound {
                let copy = self.names.member(&owner, name);
                if self.copied.contains(&copy) {
                    *slot = copy;
                }
            }
        } else if revisited && site.or_default("copy_external_blobs")? {
            let mut in_order: Vec<_> = bound.iter().collect();
            in_order.sort();
            for (name, &slot) in in_order {
                let copy = self.names.member(&owner, name);
                self.copied.insert(copy);
                copies.push(Instruction::helper(&site.info, [slot], [copy], copy_array));
            }
        }

        let parent = Some((Arc::clone(&site.info), "net"));
        let inner = Scope { parent, bound: Arc::new(bound), owner: Some(owner) };
        let mut instructions = self.subnet(net, &inner)?;
        instructions.extend(copies);
        let mut usage = Usage::of(&instructions);
        usage.need(scope);
        let mut numbers = Renumbering::default();
        let flow = Flow::Do(self.body(instructions, &mut numbers));
        Ok(enclose(&site, flow, numbers.old, &usage))
    }

    /// A subnet is compiled in the way of the net that holds it, but its type must still be known.
    fn subnet(&mut self, net: NetDef, scope: &Scope) -> Result<Vec<Instruction>, NetError> {
        self.target.options.net_types.schedule(&net)?;
        self.net(net, scope)
    }

    fn body(&self, mut instructions: Vec<Instruction>, numbers: &mut Renumbering) -> Body {
        instructions
            .iter_mut()
            .for_each(|instruction| instruction.rename(|slot| numbers.get(slot)));
        Body::new(instructions, self.target.schedule.partition)
    }
}

fn condition_of(site: &Site) -> Result<Slot, NetError> {
    site.inputs.first().copied().ok_or_else(|| site.refuse("its first input must be the condition"))
}

/// The outer blob of each inner name of a `Do`.
fn bindings(site: &Site) -> Result<HashMap<String, Slot>, NetError> {
    let outer = [&site.inputs, &site.outputs].map(|slots| &slots[..slots.len() - 1]).concat();
    let inner: Vec<String> = site.or_default("inner_blobs")?;
    let positions: Vec<usize> = site.parallel("outer_blobs_idx", "inner_blobs", inner.len())?;
    let mut bound = HashMap::new();
    for (name, position) in inner.into_iter().zip(positions) {
        let Some(&slot) = outer.get(position) else {
            let problem = format!("has {position}, but there are {} outer blobs", outer.len());
            return Err(site.refuse_argument("outer_blobs_idx", problem));
        };
        if bound.contains_key(&name) {
            return Err(site.refuse_argument("inner_blobs", format!("names `{name}` twice")));
        }
        bound.insert(name, slot);
    }
    Ok(bound)
}

fn copy_array(Call { inputs, written, .. }: Call) -> crate::operators::Result<()> {
    if let Some(array) = inputs[0].try_array()? {
        written[0].resize_to(array.ty())?.copy_from(array)?;
    }
    Ok(())
}
