//! What `run` and `bench` share: the options, and the way from files to a compiled net and back.

use std::collections::HashSet;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use varflow::{Builder, Engine, EngineKind};
use varflow_ops::array::Array;
use varflow_ops::files;
use varflow_ops::net::{CompileOptions, Device, Net, NetDef, NetError, Workspace};

use crate::Result;

#[derive(clap::Args)]
pub struct Setup {
    /// The net, as binary or text protobuf
    net: PathBuf,
    /// A net that is run once first, usually to make the weights
    #[arg(long)]
    init: Option<PathBuf>,
    /// A saved workspace to continue from; it is read after the init net and before the inputs
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,
    /// Feeds the named arrays of an .npz or .safetensors file
    #[arg(long, value_name = "FILE.npz")]
    inputs: Vec<PathBuf>,
    /// Feeds one array, overriding --inputs
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = parse_input)]
    input: Vec<(String, PathBuf)>,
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
    /// Overrides the net's device options [default: VARFLOW_DEVICE]
    #[arg(long, value_name = "cpu|cuda[:N]")]
    device: Option<Device>,
    /// Runs the operators as they are written, without fusing or folding them
    #[arg(long)]
    no_optimize: bool,
}

fn parse_input(text: &str) -> std::result::Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected NAME=FILE.npy")?;
    Ok((name.to_owned(), path.into()))
}

pub struct Session<'a> {
    setup: &'a Setup,
    pub net: Net,
    workspace: Workspace,
    fed: Vec<String>,
    wanted: Vec<String>,
    // Last, so that the workers outlive what they delete.
    engine: Box<dyn Engine>,
}

impl<'a> Session<'a> {
    /// Does everything that comes before the first run, and refuses early what would fail late.
    pub fn open(setup: &'a Setup) -> Result<Self> {
        setup.check_destinations()?;
        let def = NetDef::load(&setup.net)?;
        let mut wanted = if setup.fetch.is_empty() { def.results() } else { &setup.fetch }.to_vec();
        let mut seen = HashSet::new();
        wanted.retain(|name| seen.insert(name.clone()));
        if def.op.is_empty() && wanted.is_empty() && setup.save.is_none() {
            return Err(about(&setup.net, "the net is empty"));
        }

        let engine = setup.build_engine()?;
        let workspace = Workspace::new(&engine);
        let mut options = CompileOptions { device: setup.device, ..CompileOptions::default() };
        if let Some(path) = &setup.init {
            run_init(path, &def, &workspace, &options)?;
        }
        if let Some(path) = &setup.load {
            workspace.load(path)?;
        }
        let fed = setup.feed(&workspace)?;

        (options.wanted, options.optimize) = (Some(wanted.clone()), !setup.no_optimize);
        let net =
            workspace.compile_with(def, &options).map_err(|error| about(&setup.net, error))?;
        let session = Self { setup, net, workspace, fed, wanted, engine };
        session.check_blobs()?;
        Ok(session)
    }

    fn check_blobs(&self) -> Result {
        let Self { setup, net, workspace, .. } = self;
        let inputs: HashSet<_> = net.inputs().collect();
        for (name, _) in &setup.input {
            if !inputs.contains(name.as_str()) && !self.wanted.contains(name) {
                eprintln!("warning: the net does not read the input `{name}`");
            }
        }
        if let Some(missing) = missing_inputs(net, workspace) {
            let weights = if setup.init.is_none() { ", and weights with --init INIT" } else { "" };
            let cure =
                format!("give data with --input NAME=FILE.npy or --inputs FILE.npz{weights}");
            return Err(about(&setup.net, format!("missing input {missing}; {cure}")));
        }
        let outputs: HashSet<_> = net.outputs().collect();
        match self
            .wanted
            .iter()
            .find(|name| !outputs.contains(name.as_str()) && !workspace.contains(name))
        {
            Some(name) => {
                Err(about(&setup.net, format!("cannot fetch `{name}`: nothing feeds or writes it")))
            }
            None => Ok(()),
        }
    }

    pub fn threads(&self) -> usize {
        self.engine.threads()
    }

    pub fn run(&self) -> Result {
        self.net.run().map_err(|error| {
            let hint = self.placeholder_hint(&error).unwrap_or_default();
            about(&self.setup.net, format!("{error}{hint}"))
        })
    }

    /// Init nets often make a stand-in of shape `[1]` for the data.
    fn placeholder_hint(&self, error: &NetError) -> Option<String> {
        let name = error.operator()?.operator.inputs.first()?;
        let unfed = self.net.inputs().any(|input| input == name) && !self.fed.contains(name);
        (unfed && *self.workspace.fetch(name).ok()?.shape() == [1]).then(|| {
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
                Err(error) => return Err(about(&self.setup.net, error)),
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

impl Setup {
    fn build_engine(&self) -> Result<Box<dyn Engine>> {
        let builder = self.engine.into_iter().fold(Builder::new(), Builder::kind);
        Ok(self.threads.map(usize::from).into_iter().fold(builder, Builder::threads).build()?)
    }

    /// Feeds the inputs, and returns their names.
    fn feed(&self, workspace: &Workspace) -> Result<Vec<String>> {
        let mut arrays = Vec::new();
        for path in &self.inputs {
            arrays.extend(files::load_arrays(path)?);
        }
        for (name, path) in &self.input {
            arrays.push((name.clone(), files::load_array(path)?));
        }
        let mut names = std::collections::BTreeSet::new();
        for (name, array) in arrays {
            workspace.feed(&name, array);
            names.insert(name);
        }
        Ok(names.into_iter().collect())
    }

    /// Only `--save` may replace a file that is read, and only the one that it continues from.
    fn check_destinations(&self) -> Result {
        let single = self.input.iter().map(|(_, path)| path);
        let sources: Vec<_> =
            [&self.net].into_iter().chain(&self.init).chain(&self.inputs).chain(single).collect();
        for (destination, also) in
            [(&self.output, [&self.load, &self.save]), (&self.save, [&None, &None])]
        {
            let Some(path) = destination else { continue };
            let resolved = resolve(path).map_err(|error| about(path, error))?;
            if resolved.is_dir() {
                return Err(about(path, "this is a folder; give the name of a file"));
            }
            let mut others = sources.iter().copied().chain(also.into_iter().flatten());
            if others.any(|other| resolve(other).is_ok_and(|other| other == resolved)) {
                return Err(about(
                    path,
                    "the command also uses this file otherwise; write to another",
                ));
            }
        }
        Ok(())
    }
}

/// The real place of a file that need not exist yet, though its folder must.
fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        Ok(folder.canonicalize()?.join(name))
    })
}

fn run_init(path: &Path, main: &NetDef, workspace: &Workspace, options: &CompileOptions) -> Result {
    let init =
        workspace.compile_with(NetDef::load(path)?, options).map_err(|error| about(path, error))?;
    if let Some(missing) = missing_inputs(&init, workspace) {
        let made: HashSet<_> =
            main.op.iter().flat_map(|op| &op.output).map(String::as_str).collect();
        let cure = if init.inputs().any(|name| made.contains(name)) {
            "the nets seem to be swapped: the one that makes the weights goes after --init"
        } else {
            "it runs before any input is fed"
        };
        return Err(about(path, format!("the init net is missing input {missing}; {cure}")));
    }
    init.run().map_err(|error| about(path, error))
}

/// Lists the first few inputs that the workspace lacks, if there are any.
fn missing_inputs(net: &Net, workspace: &Workspace) -> Option<String> {
    const SHOWN: usize = 8;
    let mut missing = net.inputs().filter(|name| !workspace.contains(name));
    let shown: Vec<_> = missing.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match missing.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        more => Some(format!("{} and {more} more", shown.join(", "))),
    }
}

fn about(path: &Path, problem: impl Display) -> Box<dyn std::error::Error> {
    format!("{}: {problem}", path.display()).into()
}
