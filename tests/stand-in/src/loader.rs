//! Makes the dynamic loader find the stand-in under the names of NVIDIA's libraries.
//!
//! Each name is an empty library that depends on this crate's `cdylib`. They are kept out of
//! cargo's output folders, which are on the loader's path and would shadow a real driver.
#![allow(unsafe_code)]

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use libloading::Library;

use crate::compiler;
use crate::driver::Driver;

const NAMES: [&str; 3] = ["libcuda.so", "libnvrtc.so", "libcublas.so"];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let out = Path::new(env!("OUT_DIR"));
    let profile = out.ancestors().nth(3).expect("OUT_DIR is three deep");
    let stand_in = profile.join("deps/libvarflow_stand_in.so");
    let folder = compiler::cache_path("names", &stand_in);
    for name in NAMES {
        compiler::build_library(&folder.join(name), |compiler| {
            compiler.arg(format!("-Wl,--no-as-needed,-soname,{name}"));
            compiler.arg(&stand_in).args(["-xc++", "/dev/null"]);
            Ok(())
        })
        .unwrap_or_else(|log| panic!("cannot build the stand-in's {name}: {log}"));
    }
    folder
});

/// A command that runs `program` on a stand-in driver of its own.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut folders = vec![FOLDER.clone()];
    folders.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    let path = env::join_paths(folders).expect("the build folder's name has no colon");
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", path);
    command
}

type Visit = fn(&mut dyn FnMut(&mut Driver));

static VISIT: LazyLock<Visit> = LazyLock::new(|| {
    let open = |path: &Path| -> &'static Library {
        // SAFETY: these libraries run nothing when they load, and are never unloaded.
        let library = unsafe { Library::new(path) };
        Box::leak(Box::new(library.expect("the stand-in loads")))
    };
    for name in NAMES {
        open(&FOLDER.join(name));
    }
    // SAFETY: one compilation produced both this code and the `cdylib`, so they agree on the
    // function's type and on the layout of `Driver`.
    let visit = unsafe { open(Path::new(NAMES[0])).get::<Visit>("varflow_stand_in_visit") };
    *visit.expect("the stand-in must be loaded before the process's first CUDA call")
});

/// Calls `visitor` on the state of the loaded stand-in, loading it first if need be.
pub fn with_driver<T>(visitor: impl FnOnce(&mut Driver) -> T) -> T {
    let (mut visitor, mut result) = (Some(visitor), None);
    VISIT(&mut |driver| result = visitor.take().map(|visitor| visitor(driver)));
    result.expect("the visitor is called once")
}
