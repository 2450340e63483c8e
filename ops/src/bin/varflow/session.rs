//! What `run` and `bench` share: their options, and a compiled net with its results.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use varflow::{Builder, Engine, EngineKind};
use varflow_ops::array::Array;
use varflow_ops::files;
use varflow_ops::net::{CompileOptions, Net, NetDef, NetError, Workspace};

use crate::sources::{Sources, is_placeholder, missing_inputs};
use crate::{Result, about};

#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    sources: Sources,
    /// A blob to print or write [default: the external outputs, or else the last operator's]
    #[arg(long, value_name = "BLOB")]
    fetch: Vec<String>,
    /// Writes the fetched blobs to an .npz or .safetensors file instead of printing them
    #[arg(long, value_name = "OUT.npz")]
    pub output: Option<PathBuf>,
    /// Writes the whole workspace to an .npz or .safetensors file, for --load
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// The engine [default: VARFLOW_ENGINE, or else threaded]
    #[arg(long, value_name = "naive|threaded")]
    engine: Option<EngineKind>,
    /// How many threads to use [default: VARFLOW_THREADS, or else every core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Writes a trace of the runs for ui.perfetto.dev, and its summary to standard error
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Runs the operators as they are written, without fusing or folding them
    #[arg(long)]
    no_optimize: bool,
}

pub struct Session<'a> {
    setup: &'a Setup,
    pub net: Net,
    workspace: Workspace,
    fed: BTreeSet<String>,
    wanted: Vec<String>,
    // Last, so that the workers outlive what they delete.
    engine: Box<dyn Engine>,
}

impl<'a> Session<'a> {
    /// Does everything that comes before the first run, and refuses early what would fail late.
    pub fn open(setup: &'a Setup) -> Result<Self> {
        setup.check_destinations()?;
        let sources = &setup.sources;
        let def = NetDef::load(&sources.net)?;
        let mut wanted = if setup.fetch.is_empty() { def.results() } else { &setup.fetch }.to_vec();
        let mut seen = HashSet::new();
        wanted.retain(|name| seen.insert(name.clone()));
        if def.op.is_empty() && wanted.is_empty() && setup.save.is_none() {
            return Err(about(&sources.net, "the net is empty"));
        }

        let engine = setup.build_engine()?;
        let workspace = Workspace::new(&engine);
        let mut options = CompileOptions { device: sources.device, ..CompileOptions::default() };
        let fed = sources.fill(&workspace, (sources.load_init()?, &def), &options)?;

        let made = setup.save.iter().flat_map(|_| made_from_nothing(&def));
        options.wanted = Some(wanted.iter().chain(made).cloned().collect());
        options.optimize = !setup.no_optimize;
        let net =
            workspace.compile_with(def, &options).map_err(|error| about(&sources.net, error))?;
        let session = Self { setup, net, workspace, fed, wanted, engine };
        session.check_blobs()?;
        Ok(session)
    }

    fn check_blobs(&self) -> Result {
        let Self { setup: Setup { sources, .. }, net, workspace, .. } = self;
        let inputs: HashSet<_> = net.inputs().collect();
        for (name, _) in &sources.input {
            if !inputs.contains(name.as_str()) && !self.wanted.contains(name) {
                eprintln!("warning: the net does not read the input `{name}`");
            }
        }
        if let Some(missing) = missing_inputs(net, workspace) {
            let weights =
                if sources.init.is_none() { ", and weights with --init INIT" } else { "" };
            let cure =
                format!("give data with --input NAME=FILE.npy or --inputs FILE.npz{weights}");
            return Err(about(&sources.net, format!("missing input {missing}; {cure}")));
        }
        let outputs: HashSet<_> = net.outputs().collect();
        match self
            .wanted
            .iter()
            .find(|name| !outputs.contains(name.as_str()) && !workspace.contains(name))
        {
            Some(name) => Err(about(
                &sources.net,
                format!("cannot fetch `{name}`: nothing feeds or writes it"),
            )),
            None => Ok(()),
        }
    }

    pub fn threads(&self) -> usize {
        self.engine.threads()
    }

    /// Calls `runs`, and writes their trace if one was asked for, even if they fail.
    pub fn traced<T>(&self, runs: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(path) = &self.setup.trace else { return runs() };
        self.engine.start_tracing();
        let result = runs();
        let trace = self.engine.stop_tracing();
        let written = files::write_atomically(path, |file| Ok(trace.write_json(file)?));
        _ = writeln!(io::stderr(), "{}\n", trace.summary());
        result.and_then(|value| Ok(written.map(|()| value)?))
    }

    pub fn run(&self) -> Result {
        self.net.run().map_err(|error| {
            let hint = self.placeholder_hint(&error).unwrap_or_default();
            about(&self.setup.sources.net, format!("{error}{hint}"))
        })
    }

    fn placeholder_hint(&self, error: &NetError) -> Option<String> {
        let name = error.operator()?.operator.inputs.first()?;
        let unfed = self.net.inputs().any(|input| input == name) && !self.fed.contains(name);
        (unfed && is_placeholder(&self.workspace, name)).then(|| {
            format!("\n  `{name}` is only a placeholder; give it with --input {name}=FILE.npy")
        })
    }

    /// Makes the inputs count as new, so that nothing derived from them is reused.
    pub fn renew_inputs(&self) -> Result {
        let vars: Vec<_> = self.fed.iter().map(|name| self.workspace.var(name)).collect();
        self.engine.op("renew inputs").push(varflow::writes(&vars), |blobs| {
            for array in blobs.into_iter().filter_map(|blob| blob.as_array_mut()) {
                varflow_ops::with_element!(array.dtype(), T => _ = array.as_mut_slice::<T>());
            }
        });
        Ok(self.engine.wait_all()?)
    }

    /// Writes the files that were asked for, and returns the fetched blobs.
    pub fn finish(self) -> Result<Vec<(String, Array)>> {
        let mut results = Vec::new();
        for name in self.wanted {
            match self.workspace.fetch(&name) {
                Ok(array) => results.push((name, array)),
                // Scopes, and outputs that an operator leaves unset, were not asked for by name.
                Err(NetError::NotAnArray(_) | NetError::NoSuchBlob(_))
                    if self.setup.fetch.is_empty() => {}
                Err(error) => return Err(about(&self.setup.sources.net, error)),
            }
        }
        if let Some(path) = &self.setup.save {
            self.workspace.save(path)?;
        }
        if let Some(path) = &self.setup.output {
            files::save_arrays(path, results.iter().map(|(name, array)| (name.as_str(), array)))?;
        }
        Ok(results)
    }
}

/// The blobs that depend on no input, as all those of an init net do. They are for other nets to
/// read, so a saved workspace needs them although this net does not.
fn made_from_nothing(net: &NetDef) -> BTreeSet<&String> {
    let mut made = BTreeSet::new();
    for operator in &net.op {
        if operator.input.iter().all(|input| made.contains(input)) {
            made.extend(&operator.output);
        }
    }
    made
}

impl Setup {
    fn build_engine(&self) -> Result<Box<dyn Engine>> {
        let builder = self.engine.into_iter().fold(Builder::new(), Builder::kind);
        Ok(self.threads.map(usize::from).into_iter().fold(builder, Builder::threads).build()?)
    }

    /// Only `--save` may replace a file that is read, and only the one that it continues from.
    fn check_destinations(&self) -> Result {
        let Self { sources, output, save, trace, .. } = self;
        let load = &sources.load;
        [(output, &[load, save, trace][..]), (trace, &[load, save]), (save, &[])]
            .into_iter()
            .filter_map(|(path, others)| Some(sources.check_destination(path.as_ref()?, others)))
            .collect()
    }
}
