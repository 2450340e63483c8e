//! What `inspect` and `graph` share: a net compiled as it is written, whether or not it can run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use varflow::NaiveEngine;
use varflow_ops::net::{
    CompileOptions, Device, NET_OPERATORS, Net, NetDef, OperatorDef, Workspace,
};
use varflow_ops::operators::{
    self, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry,
};

use crate::sources::{Sources, is_placeholder};
use crate::{Result, about};

/// The names that operators' signatures give to what is learnt.
const LEARNT: [&str; 10] =
    ["W", "b", "beta", "bias", "gamma", "mean", "scale", "slope", "variance", "weights"];

pub struct Outline {
    pub net: Net,
    pub workspace: Workspace,
    /// The operators of each type, subnets included.
    pub counts: BTreeMap<String, usize>,
    /// The types, of the init net too, that are not supported.
    pub unsupported: BTreeSet<String>,
    /// The inputs that users feed.
    pub data: Vec<String>,
    /// The other inputs.
    pub weights: Vec<String>,
    pub results: Vec<String>,
}

impl Outline {
    pub fn of(sources: &Sources) -> Result<Self> {
        let (mut def, mut init) = (NetDef::load(&sources.net)?, sources.load_init()?);
        let mut survey = Survey::default();
        init.iter_mut().for_each(|init| survey.visit(init));
        let made: Option<HashSet<_>> =
            init.as_ref().map(|init| init.op.iter().flat_map(|op| op.output.clone()).collect());
        let init = init.filter(|_| survey.unsupported.is_empty());
        survey = Survey { unsupported: survey.unsupported, ..Survey::default() };
        survey.visit(&mut def);

        let workspace = Workspace::new(&NaiveEngine::new());
        let options = CompileOptions {
            device: sources.device.or(Some(Device::Cpu)),
            operators: Some(Arc::new(survey.registry())),
            ..CompileOptions::default()
        };
        let fed = sources.fill(&workspace, (init, &def), &options)?;
        let results = def.results().to_vec();
        let net =
            workspace.compile_with(def, &options).map_err(|error| about(&sources.net, error))?;

        let written: HashSet<_> = net.outputs().collect();
        let is_data = |name: &String| match &made {
            _ if fed.contains(name) => true,
            Some(made) if !made.contains(name) => !workspace.contains(name),
            Some(_) => {
                survey.leading.contains(name)
                    && !written.contains(name.as_str())
                    && is_placeholder(&workspace, name)
            }
            None => !workspace.contains(name) && !survey.learnt.contains(name),
        };
        let (data, weights) = net.inputs().map(String::from).partition(is_data);
        let unsupported = survey.unsupported.into_keys().collect();
        Ok(Self { net, workspace, counts: survey.counts, unsupported, data, weights, results })
    }
}

#[derive(Default)]
struct Survey {
    counts: BTreeMap<String, usize>,
    /// With the inputs and outputs that share a blob somewhere.
    unsupported: HashMap<String, BTreeSet<(usize, usize)>>,
    /// The blobs that some operator takes as its first input.
    leading: HashSet<String>,
    /// The blobs that some operator takes as something learnt.
    learnt: HashSet<String>,
}

impl Survey {
    /// Also takes the arguments from unsupported operators, so that a stand-in accepts them.
    fn visit(&mut self, net: &mut NetDef) {
        for op in &mut net.op {
            *self.counts.entry(op.r#type().to_owned()).or_default() += 1;
            self.leading.extend(op.input.first().cloned());
            for argument in &mut op.arg {
                // The compiler says what is wrong with a step net that does not parse.
                _ = argument.parse_step_net();
                argument.n.iter_mut().for_each(|subnet| self.visit(subnet));
            }
            match Registry::builtin().get(op.r#type()) {
                Some(declaration) => self.note_learnt(op, declaration),
                None if NET_OPERATORS.contains(&op.r#type()) => {}
                None => self.note_unsupported(op),
            }
        }
    }

    fn note_learnt(&mut self, op: &OperatorDef, declaration: &Declaration) {
        let roles = declaration.signature_text().split([',', '-']);
        let roles = roles.map(|role| role.trim_matches([' ', '?']));
        // A loss's weights come with the data.
        let learnt = roles.zip(&op.input).enumerate().filter(|&(index, (role, _))| {
            LEARNT.contains(&role) && (role != "weights" || index == 0)
        });
        self.learnt.extend(learnt.map(|(_, (_, name))| name.clone()));
        // Nets converted from Caffe scale and shift their channels this way.
        if ["broadcast", "axis"].iter().all(|name| op.arg.iter().any(|it| it.name() == *name)) {
            self.learnt.extend(op.input.get(1).cloned());
        }
    }

    fn note_unsupported(&mut self, op: &mut OperatorDef) {
        op.arg.clear();
        let inputs: HashMap<_, _> = op.input.iter().zip(0..).collect();
        let outputs = op.output.iter().zip(0..);
        let shared =
            outputs.filter(|(name, _)| inputs.contains_key(name)).flat_map(|(name, output)| {
                op.input
                    .iter()
                    .zip(0..)
                    .filter(move |it| it.0 == name)
                    .map(move |it| (it.1, output))
            });
        self.unsupported.entry(op.r#type().to_owned()).or_default().extend(shared);
    }

    fn registry(&self) -> Registry {
        let mut registry = Registry::with_builtins();
        for (name, shared) in &self.unsupported {
            let stand_in = Declaration::new(name.clone().leak(), |_| Ok(StandIn)).pure();
            registry.add(
                shared.iter().fold(stand_in.signature("X* -> Y*"), |it, &(input, output)| {
                    it.in_place(input, output, InPlace::Allowed)
                }),
            );
        }
        registry
    }
}

/// Holds an unsupported operator's place in a net that is never run.
struct StandIn;

impl Operator for StandIn {
    fn infer(&self, _: &Inputs, _: &mut OutputTypes) -> operators::Result<()> {
        Ok(())
    }

    fn run(&self, _: &Inputs, _: &mut Outputs) -> operators::Result<()> {
        Err(operators::OpError::Invalid("its type is not supported".into()))
    }
}
