//! Times a workload on varflow, with the interface of the drivers in `peers/engine/`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use varflow::access::{Access, Many, Read, Write};
use varflow::{BoxError, Builder, Queue, Var, reads_at, writes, writes_at};
use varflow_benches::quantile;
use varflow_benches::workload::{Workload, mix};

/// Times a workload on varflow and prints one line of JSON.
#[derive(Parser)]
struct Arguments {
    /// The workload, as `peers/engine/workload.py` prints it
    file: PathBuf,
    /// How many cores the engine may use
    #[arg(long)]
    threads: usize,
    /// What is timed
    #[arg(long, default_value = "push")]
    mode: Mode,
    /// Timed repetitions, after one warm-up
    #[arg(long, default_value = "5")]
    reps: std::num::NonZeroUsize,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    /// From the first push to the end of the final wait
    Push,
    /// One replay of a recording made beforehand
    Replay,
    /// As `push`, waiting for each operation before pushing the next
    Roundtrip,
}

type Lists = (Many<Read<u64>>, Many<Write<u64>>);

/// The engine keeps each variable's value in a 128-byte-aligned slot of its own.
struct Variables(Vec<Var<u64>>);

impl Variables {
    #[inline]
    fn access<'a>(&'a self, read: &'a [u32], written: &'a [u32]) -> impl Access<Kind = Lists> {
        (reads_at(&self.0, read), writes_at(&self.0, written))
    }

    /// Returns the checksum, and sets every variable back to its id.
    fn reset(&self, engine: &Queue<'static>) -> varflow::Result<u64> {
        let checksum = engine.var(0);
        engine.push((writes(&self.0), checksum.write()), |(values, checksum)| {
            for (value, id) in values.into_iter().zip(0..) {
                *checksum = mix(*checksum ^ std::mem::replace(value, id));
            }
        });
        checksum.get()
    }
}

fn measure(Arguments { file, threads, mode, reps }: Arguments) -> Result<(), BoxError> {
    let name = file.display();
    let text = std::fs::read_to_string(&file).map_err(|error| format!("{name}: {error}"))?;
    let workload = Workload::parse(&text).map_err(|error| format!("{name}:{error}"))?;
    drop(text);
    let engine = Builder::new().threads(threads).build()?;
    let engine: &Queue<'static> = &engine;
    let variables = Variables((0..workload.variables as u64).map(|id| engine.var(id)).collect());

    let recorded = if matches!(mode, Mode::Replay) { usize::MAX } else { 0 };
    let operators: Vec<_> = (workload.operations().take(recorded))
        .map(|(kernel, read, written)| {
            engine.operator(variables.access(read, written), move |(read, written)| {
                kernel.run(read, written)
            })
        })
        .collect();
    let recording = engine.record(&operators)?;

    let run = || {
        if matches!(mode, Mode::Replay) {
            engine.replay(&recording);
            return engine.wait_all();
        }
        for (kernel, read, written) in workload.operations() {
            engine.push(variables.access(read, written), move |(read, written)| {
                kernel.run(read, written)
            });
            if matches!(mode, Mode::Roundtrip) {
                engine.wait_all()?;
            }
        }
        engine.wait_all()
    };

    run()?;
    let checksum = variables.reset(engine)?;
    let mut times = Vec::new();
    for _ in 0..reps.get() {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed().as_nanos() as f64);
        if variables.reset(engine)? != checksum {
            return Err("the checksum changed between repetitions".into());
        }
    }
    let (mode, ops) = (format!("{mode:?}").to_lowercase(), workload.operations().len());
    let time = quantile(&mut times, 0.5) / ops as f64;
    println!(
        r#"{{"engine":"varflow","mode":"{mode}","threads":{threads},"ops":{ops},"ns_per_op":{time:.2},"checksum":"{checksum:016x}"}}"#
    );
    Ok(())
}

fn main() -> ExitCode {
    let result = measure(Arguments::parse());
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
