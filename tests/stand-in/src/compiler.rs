//! Compiles kernel source for the host with g++, keeping the results by content.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::{Mutex, PoisonError};

/// What CUDA C++ has and C++ lacks, and the code that runs a grid.
const RUNTIME: &str = concat!(include_str!("grid.hpp"), include_str!("builtins.hpp"));
const FLAGS: [&str; 6] = [
    "-std=c++17",
    "-O2",
    "-w",
    "-fno-strict-aliasing",
    // The checked `longjmp` refuses to change stacks.
    "-U_FORTIFY_SOURCE",
    "-D__CUDA_ARCH__=900",
];

/// A translation unit, as NVRTC receives it.
#[derive(Clone, Hash)]
pub struct Source {
    pub text: String,
    /// The name and text of each header that it may include.
    pub headers: Vec<(String, String)>,
    /// `-D` options.
    pub definitions: Vec<String>,
}

impl Source {
    /// The path of a library that exports `stand_in_NAME` for each kernel, or the compiler's log.
    pub fn compile(&self) -> Result<PathBuf, String> {
        let folder = cache_path("kernels", &(self, RUNTIME, FLAGS));
        let library = folder.join("kernels.so");
        build_library(&library, |compiler| {
            let source = folder.join("kernels.cu");
            write(&source, &self.text)?;
            for (name, text) in &self.headers {
                write(&folder.join(name), text)?;
            }
            let mut preprocessor = Command::new("g++");
            preprocessor.args(FLAGS).args(&self.definitions);
            let expanded = run(preprocessor.args(["-E", "-P", "-xc++"]).arg(&source))?;
            let mut unit = format!("{RUNTIME}\n#include \"kernels.cu\"\n");
            for name in kernel_names(&expanded) {
                unit += &format!("STAND_IN_EXPORT({name})\n");
            }
            let path = folder.join("unit.cpp");
            write(&path, &unit)?;
            compiler.args(FLAGS).args(&self.definitions).arg(path);
            Ok(())
        })?;
        Ok(library)
    }
}

/// The kernels that preprocessed `source` declares, templates aside.
fn kernel_names(source: &str) -> std::collections::BTreeSet<&str> {
    source
        .split([';', '{', '}'])
        .filter(|declaration| !declaration.trim_start().starts_with("template"))
        .filter_map(|declaration| declaration.split_once("__global__"))
        .filter_map(|(_, rest)| {
            rest.split('(')
                .filter_map(|head| head.trim_end().rsplit([' ', '\n', ')']).next())
                .find(|name| *name != "__launch_bounds__")
        })
        .collect()
}

/// The folder for what is built from `content`.
pub fn cache_path(kind: &str, content: &impl Hash) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    Path::new(env!("OUT_DIR")).join(format!("{kind}-{:016x}", hasher.finish()))
}

/// Builds `library` from the inputs that `prepare` adds to the command, unless it exists.
pub fn build_library(
    library: &Path,
    prepare: impl FnOnce(&mut Command) -> Result<(), String>,
) -> Result<(), String> {
    // Threads that want the same library wait for one compiler rather than each start their own.
    static BUILDING: Mutex<()> = Mutex::new(());
    let _turn = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    if library.exists() {
        return Ok(());
    }
    let mut compiler = Command::new("g++");
    prepare(compiler.args(["-shared", "-fPIC", "-fvisibility=hidden"]))?;
    publish(library, |draft| run(compiler.arg("-o").arg(draft)).map(drop))
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    publish(path, |draft| fs::write(draft, text).map_err(|error| error.to_string()))
}

/// Creates `path` by renaming, since other processes share the cache.
fn publish(path: &Path, create: impl FnOnce(&Path) -> Result<(), String>) -> Result<(), String> {
    let describe = |error| format!("{}: {error}", path.display());
    fs::create_dir_all(path.parent().expect("it is in the cache")).map_err(describe)?;
    let draft = path.with_added_extension(process::id().to_string());
    create(&draft)?;
    fs::rename(draft, path).map_err(describe)
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot run g++: {error}"))?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}
