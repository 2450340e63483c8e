//! Having a build script gives the crate an `OUT_DIR`, where it keeps compiled kernels.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
