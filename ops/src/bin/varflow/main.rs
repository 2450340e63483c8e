//! The `varflow` command: runs, times, describes and draws Caffe2 nets.

mod bench;
mod graph;
mod inspect;
mod outline;
mod run;
mod session;
mod sources;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The error is shown to the user as it is.
type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const EXAMPLES: &str = "\
Examples:
  varflow run predict_net.pb --init init_net.pb --input data=image.npy
  varflow run train.pbtxt --init init.pb --inputs batch.npz --iters 1000 --save state.npz
  varflow bench predict_net.pb --init init_net.pb --inputs batch.npz --threads 2
  varflow run predict_net.pb --init init_net.pb --inputs batch.npz --trace trace.json
  varflow inspect predict_net.pb --init init_net.pb
  varflow graph predict_net.pb --output net.svg

The exit status is 1 for bad input and 2 for bad usage.";

/// Runs Caffe2 nets on the varflow dependency engine.
#[derive(Parser)]
#[command(name = "varflow", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a net, and prints or saves its results
    #[command(after_help = EXAMPLES)]
    Run(run::Run),
    /// Times a net
    #[command(after_help = EXAMPLES)]
    Bench(bench::Bench),
    /// Tells what a net needs and gives, what it is made of, and what is not supported
    #[command(after_help = EXAMPLES)]
    Inspect(inspect::Inspect),
    /// Draws a net with its parts, or the operations of a trace
    #[command(after_help = EXAMPLES)]
    Graph(graph::Graph),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
        Command::Graph(command) => command.execute(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn about(path: &Path, problem: impl Display) -> Box<dyn Error> {
    format!("{}: {problem}", path.display()).into()
}
