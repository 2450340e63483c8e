//! From a `NetDef` to a [`Program`]: validates it, builds its operators, and finds their accesses.

mod alias;
mod arguments;
mod control;
mod names;
mod placement;
mod recurrent;
mod survey;

use std::collections::HashSet;
use std::sync::Arc;

pub(crate) use alias::AliasPair;
pub(crate) use names::is_generator;

use self::alias::Aliases;
use self::names::{Names, Scope};
use self::survey::Survey;
use super::program::{Action, Instruction, Program, Slot, Slots, Usage};
use super::proto::DeviceOption;
use super::{CompileOptions, Device, NetDef, NetError, OperatorDef, OperatorInfo, Schedule};
use crate::operators::OpError;

/// The operator types that the compiler implements itself, since they name blobs or hold nets.
pub const NET_OPERATORS: [&str; 7] =
    ["Alias", "CreateScope", "Do", "If", "RecurrentNetwork", "RecurrentNetworkGradient", "While"];

/// What a net is compiled for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub options: &'a CompileOptions,
    pub schedule: Schedule,
    /// Blobs that earlier nets may have made share storage.
    pub aliases: &'a [AliasPair],
}

/// The program, the pairs of blobs that it may make share storage, and its use of slots.
pub(crate) fn lower(
    mut net: NetDef,
    target: Target,
) -> Result<(Program, Vec<AliasPair>, Usage), NetError> {
    let survey = Survey::of(&mut net, target.options.registry())?;
    // An `Alias` affects the operators before it too, in the next run, so a first pass finds them.
    let mut pairs = Vec::new();
    if survey.has_alias {
        let mut first_pass = Lowerer::new(&net, target, &survey, target.aliases)?;
        first_pass.net(net.clone(), &Scope::default())?;
        pairs = first_pass.aliases.into_pairs();
    }
    let mut lowerer = Lowerer::new(&net, target, &survey, &[target.aliases, &pairs].concat())?;
    let instructions = lowerer.net(net, &Scope::default())?;
    let usage = Usage::of(&instructions);
    usage.live_in.iter().for_each(|&slot| lowerer.names.keep(slot));
    Ok((Program { instructions, slots: lowerer.names.into_slots() }, pairs, usage))
}

struct Lowerer<'a> {
    target: Target<'a>,
    survey: &'a Survey,
    net_name: String,
    device: Option<Device>,
    names: Names,
    aliases: Aliases,
    /// The copies that a `Do` has made for its gradient.
    copied: HashSet<Slot>,
    /// In a net that stops at its first failure, a slot that every instruction updates.
    order: Option<Slot>,
}

/// An operator on its way to instructions.
struct Site<'a> {
    /// Its arguments and options. The names have moved to `info`.
    def: OperatorDef,
    info: Arc<OperatorInfo>,
    inputs: Slots,
    outputs: Slots,
    scope: &'a Scope,
    device: Device,
}

impl Site<'_> {
    fn refuse(&self, reason: impl Into<String>) -> NetError {
        self.info.refuse(OpError::Invalid(reason.into()))
    }
}

impl<'a> Lowerer<'a> {
    fn new(
        net: &NetDef,
        target: Target<'a>,
        survey: &'a Survey,
        aliases: &[AliasPair],
    ) -> Result<Self, NetError> {
        let mut names = Names::new(target.options.wanted.as_deref());
        Ok(Self {
            target,
            survey,
            net_name: net.name().to_owned(),
            device: target.options.device_override()?,
            order: target.schedule.stops_at_failure.then(|| names.temporary()),
            aliases: Aliases::new(aliases),
            copied: HashSet::new(),
            names,
        })
    }

    fn net(&mut self, net: NetDef, scope: &Scope) -> Result<Vec<Instruction>, NetError> {
        let mut known: HashSet<_> =
            self.names.resolve(&net.external_input, scope).into_iter().collect();
        let mut instructions = Vec::with_capacity(net.op.len());
        for (index, def) in net.op.into_iter().enumerate() {
            let site = self.site(index, def, scope);
            let mut inputs = site.inputs.iter().zip(&site.info.inputs);
            if !net.external_input.is_empty()
                && let Some((_, name)) = inputs.find(|(slot, _)| !known.contains(slot))
            {
                return Err(site.refuse(format!(
                    "input `{name}` is neither an external_input nor written by an earlier operator"
                )));
            }
            known.extend(&site.outputs);
            let start = instructions.len();
            self.operator(site, net.device_option.as_ref(), &mut instructions)?;
            known.extend(instructions[start..].iter().flat_map(Instruction::writes));
        }
        let outputs = self.names.resolve(&net.external_output, scope);
        if let Some(missing) = outputs.iter().position(|slot| !known.contains(slot)) {
            let reason = format!(
                "external_output `{}` is neither an external_input nor written by an operator",
                net.external_output[missing]
            );
            return Err(match &scope.parent {
                Some((holder, argument)) => holder.refuse(OpError::argument(argument, reason)),
                None => NetError::Invalid(reason),
            });
        }
        Ok(instructions)
    }

    fn site<'s>(&mut self, index: usize, mut def: OperatorDef, scope: &'s Scope) -> Site<'s> {
        let inputs = self.names.resolve(&def.input, scope);
        let mut outputs = self.names.resolve(&def.output, scope);
        // Of outputs that have the same name, the last counts.
        let mut seen = HashSet::new();
        for output in outputs.iter_mut().rev().filter(|output| !seen.insert(**output)) {
            *output = self.names.temporary();
        }
        let info = Arc::new(OperatorInfo {
            index,
            op_type: def.r#type.take().unwrap_or_default(),
            inputs: std::mem::take(&mut def.input),
            outputs: std::mem::take(&mut def.output),
            parent: scope.parent.clone(),
        });
        Site { def, info, inputs, outputs, scope, device: Device::Cpu }
    }

    /// Appends the instructions of one operator.
    fn operator(
        &mut self,
        mut site: Site,
        net_option: Option<&DeviceOption>,
        instructions: &mut Vec<Instruction>,
    ) -> Result<(), NetError> {
        let own = site.def.device_option.take().unwrap_or_default();
        if own.node_name.is_some() {
            return Err(site.refuse("node_name is set, but nets cannot be spread over machines"));
        }
        let option = DeviceOption {
            device_type: own.device_type.or(net_option.and_then(|net| net.device_type)),
            device_id: own.device_id.or(net_option.and_then(|net| net.device_id)),
            random_seed: own.random_seed.or(net_option.and_then(|net| net.random_seed)),
            ..own
        };
        let device =
            placement::device(self.device, &option).map_err(|reason| site.refuse(reason))?;
        site.device = device;
        let control_inputs = self.names.resolve(&site.def.control_input, site.scope);
        let dependencies = self.names.resolve(&site.rnn_dependencies(), site.scope);

        let own = match site.info.op_type.as_str() {
            "Alias" => vec![self.alias(&site)?],
            "CreateScope" => vec![control::create_scope(&site)?],
            "Do" => vec![self.scoped(site)?],
            "If" => vec![self.conditional(site)?],
            "While" => vec![self.repeated(site)?],
            "RecurrentNetwork" => self.recurrent(site)?,
            "RecurrentNetworkGradient" => self.recurrent_gradient(site)?,
            _ => vec![self.registered(site, option.random_seed)?],
        };
        for mut instruction in own {
            placement::place(&mut instruction, device);
            instruction.after.extend(control_inputs.iter().copied());
            let instruction = dependencies.iter().copied().fold(instruction, Instruction::updating);
            let mirrors = self.mirrors_of(&instruction);
            for instruction in [instruction].into_iter().chain(mirrors) {
                instructions.push(self.order.into_iter().fold(instruction, Instruction::updating));
            }
        }
        Ok(())
    }

    /// An operator from the registry.
    fn registered(&mut self, site: Site, seed: Option<u32>) -> Result<Instruction, NetError> {
        let Site { def, info, inputs, outputs, .. } = site;
        let registry = self.target.options.registry();
        let op = registry
            .build(&info.op_type, arguments::convert(def.arg), inputs.len(), outputs.len())
            .and_then(|op| op.check_in_place(&inputs, &outputs).map(|()| op))
            .map_err(|problem| info.refuse(problem))?;
        if !op.is_random() {
            // Without inputs, what an impure operator such as `Iter` depends on is its outputs.
            let reads_outputs = inputs.is_empty() && !op.is_pure();
            let after = if reads_outputs { outputs.clone() } else { Slots::new() };
            return Ok(Instruction {
                after,
                ..Instruction::new(&info, Action::Op(op), inputs, outputs)
            });
        }
        let path: String = info.ancestry().map(|info| format!("{}.", info.index)).collect();
        let output = info.outputs.first().map_or("", String::as_str);
        let name = format!("{}/{path}{output}", self.net_name);
        let seed = seed.map_or(names::fingerprint(&name), u64::from);
        let generator = self.names.internal("generator", &format!("{name}/{seed:x}"));
        Ok(Instruction::new(&info, Action::Random { op, seed }, inputs, outputs)
            .updating(generator))
    }
}
