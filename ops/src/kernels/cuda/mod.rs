//! CUDA kernels: their source, which NVRTC compiles at first use, and the loops that launch them.

mod conv;
mod launcher;
mod loops;
mod product;
mod scatter;

pub use conv::Columns;
pub use launcher::{Launcher, Parameter, Region};
pub use loops::{MAX_AXES, record};
pub use product::{Matrices, Product};
pub use scatter::Scatter;
use varflow::cuda::Module;

macro_rules! modules {
    ($($name:ident = $file:literal,)*) => {
        $(pub static $name: Module =
            Module::from_static($file, concat!(include_str!("common.cuh"), include_str!($file)));)*

        #[cfg(test)]
        static ALL: &[&Module] = &[$(&$name),*];
    };
}

modules! {
    CELLS = "cells.cu",
    ELEMENTWISE = "elementwise.cu",
    INDEXED = "indexed.cu",
    LOSS = "loss.cu",
    NORMALIZE = "normalize.cu",
    WINDOW = "window.cu",
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Needs NVIDIA's NVRTC on the loader's path, but no driver.
    #[test]
    fn every_kernel_compiles_without_spills() {
        static PROBE: Module =
            Module::from_static("probe.cu", "extern \"C\" __global__ void f() {}");
        let compile =
            |module: &Module, capability| module.compile(capability, &["--ptxas-options=-v"]);
        let obstacle = match compile(&PROBE, (8, 0)) {
            Ok(cubin) if cubin.image.starts_with(b"\x7fELF") => None,
            Ok(_) => Some("the NVRTC that was found is the stand-in".to_owned()),
            Err(error) => Some(error.to_string()),
        };
        if let Some(obstacle) = obstacle {
            assert!(std::env::var_os("VARFLOW_REQUIRE_NVRTC").is_none(), "{obstacle}");
            // Unlike `eprintln!`, this is not captured.
            writeln!(std::io::stderr(), "SKIPPED compiling the CUDA kernels: {obstacle}").unwrap();
            return;
        }
        for (module, capability) in
            ALL.iter().flat_map(|module| [(module, (8, 0)), (module, (9, 0))])
        {
            let log = compile(module, capability).unwrap_or_else(|error| panic!("{error}")).log;
            let frames: Vec<_> = log.lines().filter(|line| line.contains("spill")).collect();
            let is_clean =
                |line: &&str| line.contains(" 0 bytes spill stores, 0 bytes spill loads");
            assert!(
                !frames.is_empty() && frames.iter().all(is_clean),
                "for {capability:?}:\n{log}"
            );
            assert!(!log.contains("warning"), "{log}");
        }
    }
}
