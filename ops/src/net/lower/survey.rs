//! A first look at a whole net, subnets included.

use std::collections::{BTreeSet, HashSet};

use super::NET_OPERATORS;
use crate::net::{NetDef, NetError};
use crate::operators::Registry;

/// Compiling recurses into subnets. Real nets go three or four deep.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub(super) struct Survey {
    pub has_alias: bool,
    /// The scope blobs that a gradient `Do` returns to.
    pub revisited_scopes: HashSet<String>,
    /// The outputs of recurrent operators that no operator, argument or subnet mentions again.
    pub unread_outputs: HashSet<String>,
    unsupported: BTreeSet<String>,
}

impl Survey {
    /// Also parses the step nets that `net` holds as strings. Fails with every unsupported type.
    pub fn of(net: &mut NetDef, registry: &Registry) -> Result<Self, NetError> {
        let mut survey = Self::default();
        survey.visit(net, registry, 0)?;
        if !survey.unsupported.is_empty() {
            return Err(NetError::Unsupported(survey.unsupported.into_iter().collect()));
        }
        if !survey.unread_outputs.is_empty() {
            survey.strike_reads(net);
        }
        Ok(survey)
    }

    fn visit(
        &mut self,
        net: &mut NetDef,
        registry: &Registry,
        depth: usize,
    ) -> Result<(), NetError> {
        if depth > MAX_DEPTH {
            return Err(NetError::Invalid(format!(
                "subnets are nested more than {MAX_DEPTH} deep"
            )));
        }
        for (index, op) in net.op.iter_mut().enumerate() {
            let op_type = op.r#type.as_deref().unwrap_or("(no type)");
            match op_type {
                "Alias" => self.has_alias = true,
                "Do" if op.is_gradient_op() => {
                    self.revisited_scopes.extend(op.input.last().cloned())
                }
                "RecurrentNetwork" if depth == 0 => self.unread_outputs.extend(op.output.clone()),
                _ if NET_OPERATORS.contains(&op_type) || registry.get(op_type).is_some() => {}
                _ => _ = self.unsupported.insert(op_type.to_owned()),
            }
            for argument in &mut op.arg {
                argument.parse_step_net().map_err(|problem| {
                    let name = argument.name();
                    NetError::Invalid(format!(
                        "operator {index} ({op_type}): in argument `{name}`, {problem}"
                    ))
                })?;
                if let Some(subnet) = &mut argument.n {
                    self.visit(subnet, registry, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn strike_reads(&mut self, net: &NetDef) {
        for op in &net.op {
            for name in op.input.iter().chain(&op.control_input) {
                self.unread_outputs.remove(name);
            }
            for argument in op.arg.iter().filter(|argument| argument.name() != "alias_dst") {
                for name in &argument.strings {
                    self.unread_outputs.remove(&*String::from_utf8_lossy(name));
                }
                argument.n.iter().for_each(|subnet| self.strike_reads(subnet));
            }
        }
    }
}
