//! Generates the Rust types for Caffe2's schema, and the descriptor that the text format needs.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto/caffe2.proto");
    let descriptors = protox::compile(["caffe2.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("caffe2.descriptor"), descriptors.encode_to_vec())?;
    // Few operators have one, and inline it would triple the size of every argument.
    prost_build::Config::new()
        .boxed(".caffe2.Argument.n")
        .boxed(".caffe2.Argument.t")
        .compile_fds(descriptors)?;
    Ok(())
}
