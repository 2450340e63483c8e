//! The files that every command starts from, and the way from them to a filled workspace.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use varflow_ops::files;
use varflow_ops::net::{CompileOptions, Device, Net, NetDef, Workspace};

use crate::{Result, about};

#[derive(clap::Args)]
pub struct Sources {
    /// The net, as binary or text protobuf
    pub net: PathBuf,
    /// A net that is run once first, usually to make the weights
    #[arg(long)]
    pub init: Option<PathBuf>,
    /// A saved workspace to continue from; it is read after the init net and before the inputs
    #[arg(long, value_name = "FILE")]
    pub load: Option<PathBuf>,
    /// Feeds the named arrays of an .npz or .safetensors file
    #[arg(long, value_name = "FILE.npz")]
    inputs: Vec<PathBuf>,
    /// Feeds one array, overriding --inputs
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = parse_input)]
    pub input: Vec<(String, PathBuf)>,
    /// Overrides the net's device options [default: VARFLOW_DEVICE]
    #[arg(long, value_name = "cpu|cuda[:N]")]
    pub device: Option<Device>,
}

fn parse_input(text: &str) -> std::result::Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected NAME=FILE.npy")?;
    Ok((name.to_owned(), path.into()))
}

impl Sources {
    pub fn load_init(&self) -> Result<Option<NetDef>> {
        Ok(self.init.as_ref().map(NetDef::load).transpose()?)
    }

    /// Runs the init net of `main`, loads the saved workspace and feeds the inputs. Returns the
    /// inputs' names.
    pub fn fill(
        &self,
        workspace: &Workspace,
        (init, main): (Option<NetDef>, &NetDef),
        options: &CompileOptions,
    ) -> Result<BTreeSet<String>> {
        if let Some((init, path)) = init.zip(self.init.as_ref()) {
            run_init(init, main, workspace, options).map_err(|error| about(path, error))?;
        }
        if let Some(path) = &self.load {
            workspace.load(path)?;
        }
        let mut arrays = Vec::new();
        for path in &self.inputs {
            arrays.extend(files::load_arrays(path)?);
        }
        for (name, path) in &self.input {
            arrays.push((name.clone(), files::load_array(path)?));
        }
        let feed = |(name, array): (String, _)| (workspace.feed(&name, array), name).1;
        Ok(arrays.into_iter().map(feed).collect())
    }

    /// Refuses a destination that cannot be written, that is one of the nets or inputs, or that is
    /// among `others`.
    pub fn check_destination(&self, path: &Path, others: &[&Option<PathBuf>]) -> Result {
        let resolved = resolve(path).map_err(|error| about(path, error))?;
        if resolved.is_dir() {
            return Err(about(path, "this is a folder; give the name of a file"));
        }
        let single = self.input.iter().map(|(_, path)| path);
        let sources = [&self.net].into_iter().chain(&self.init).chain(&self.inputs).chain(single);
        let mut used = sources.chain(others.iter().copied().flatten());
        if used.any(|other| resolve(other).is_ok_and(|other| other == resolved)) {
            return Err(about(path, "the command also uses this file otherwise; write to another"));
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

fn run_init(
    init: NetDef,
    main: &NetDef,
    workspace: &Workspace,
    options: &CompileOptions,
) -> Result {
    let init = workspace.compile_with(init, options)?;
    if let Some(missing) = missing_inputs(&init, workspace) {
        let made: HashSet<_> =
            main.op.iter().flat_map(|op| &op.output).map(String::as_str).collect();
        let cure = if init.inputs().any(|name| made.contains(name)) {
            "the nets seem to be swapped: the one that makes the weights goes after --init"
        } else {
            "it runs before any input is fed"
        };
        return Err(format!("the init net is missing input {missing}; {cure}").into());
    }
    Ok(init.run()?)
}

/// Lists the first few inputs that the workspace lacks, if there are any.
pub fn missing_inputs(net: &Net, workspace: &Workspace) -> Option<String> {
    const SHOWN: usize = 8;
    let mut missing = net.inputs().filter(|name| !workspace.contains(name));
    let shown: Vec<_> = missing.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match missing.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        more => Some(format!("{} and {more} more", shown.join(", "))),
    }
}

/// Init nets often make a stand-in of shape `[1]` for the data.
pub fn is_placeholder(workspace: &Workspace, name: &str) -> bool {
    workspace.fetch(name).is_ok_and(|array| *array.shape() == [1])
}
