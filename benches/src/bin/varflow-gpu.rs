//! The CUDA back end's side of `benches/gpu-check`.
#![allow(unsafe_code)]

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use varflow::cuda::{self, DeviceBuffer, Gemm, Gpu, Launch, Module, Settings};
use varflow::{BodyResult, BoxError, Queue, ThreadedEngine, Var};

type Buffer = DeviceBuffer<f32>;
type Result<T = ()> = std::result::Result<T, BoxError>;

static KERNELS: Module =
    Module::from_static("kernels.cu", include_str!("../../peers/gpu/kernels.cu"));
const WARP: usize = 32;
const ONE_WARP: Launch = Launch { grid: [1; 3], block: [WARP as u32, 1, 1], shared_bytes: 0 };

/// Times workloads on CUDA device 0, and prints each one's median in microseconds
#[derive(Parser)]
struct Options {
    /// Only say which libraries and devices there are
    #[arg(long)]
    libraries: bool,
    /// Use tiny sizes, for a rehearsal
    #[arg(long)]
    small: bool,
}

fn increment(y: &mut Buffer, gpu: &mut Gpu) -> BodyResult {
    // SAFETY: it takes one element for each thread.
    Ok(unsafe { gpu.launch(&KERNELS, "increment", ONE_WARP, &[&y.as_mut_slice().slice(..WARP)]) }?)
}

fn push_spin(engine: &Queue, y: &Var<Buffer>, cycles: i64) {
    engine.unnamed().cuda(0).push(y.write(), move |y, gpu| {
        let y = y.as_mut_slice().slice(..WARP);
        // SAFETY: it takes one element for each thread, and the cycles.
        Ok(unsafe { gpu.launch(&KERNELS, "spin", ONE_WARP, &[&y, &cycles]) }?)
    });
}

fn zeros(engine: &Queue, len: usize) -> Var<Buffer> {
    let variable = engine.var(Buffer::default());
    engine.op("zeros").cuda(0).push(variable.write(), move |buffer, gpu| {
        *buffer = gpu.zeros(len)?;
        Ok(())
    });
    variable
}

/// A GPU runs faster on zeros, which take less power.
fn random(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

/// Times `parts` calls of `push` and the wait for them all.
fn report(name: &str, engine: &Queue, parts: usize, push: impl Fn()) -> Result {
    const WARM_UP: usize = 2;
    const TIMED: usize = 7;
    let time = |_| {
        let start = Instant::now();
        (0..parts).for_each(|_| push());
        engine.wait_all().map(|()| start.elapsed())
    };
    let mut times = (0..WARM_UP + TIMED).map(time).collect::<varflow::Result<Vec<_>>>()?;
    times[WARM_UP..].sort();
    println!("{name} {:.3}", times[WARM_UP + TIMED / 2].as_secs_f64() * 1e6 / parts as f64);
    Ok(())
}

impl Options {
    fn size(&self, full: usize, small: usize) -> usize {
        if self.small { small } else { full }
    }

    fn launches(&self, engine: &Queue) -> Result {
        let y = zeros(engine, WARP);
        let push = || engine.unnamed().cuda(0).push(y.write(), increment);
        report("chain", engine, self.size(10_000, 200), push)?;
        report("latency", engine, 200, || {
            push();
            // A failure stays on the variable, and is returned below.
            _ = y.wait();
        })?;
        y.wait()?;
        let step = engine.unnamed().cuda(0).operator(y.write(), increment);
        for nodes in [100, 1000] {
            let recording = engine.record(vec![&step; nodes])?;
            report(&format!("graph_{nodes}"), engine, self.size(50, 2), || {
                engine.replay(&recording)
            })?;
        }
        Ok(())
    }

    fn pipeline(&self, engine: &Queue) -> Result {
        let (len, device) = (self.size(1 << 22, 1 << 10), engine.cuda_device(0)?);
        let chunk = |_| Ok((engine.var(device.pinned(len)?), zeros(engine, len)));
        let chunks = (0..16).map(chunk).collect::<cuda::Result<Vec<_>>>()?;
        report("pipeline", engine, 1, || {
            for (host, chunk) in &chunks {
                engine.upload(0, host, chunk);
                push_spin(engine, chunk, 600_000);
                engine.download(0, chunk, host);
            }
        })
    }

    fn large_product(&self, engine: &Queue) -> Result {
        let (size, device) = (self.size(4096, 64), engine.cuda_device(0)?);
        let [a, b, c] = [(); 3].map(|()| engine.var(Buffer::default()));
        for factor in [&a, &b] {
            engine.upload(0, &engine.var(device.pinned_from(&random(size * size))?), factor);
        }
        report("gemm", engine, 10, || {
            engine.unnamed().cuda(0).push(
                (a.read(), b.read(), c.write()),
                move |(a, b, c), gpu| {
                    gpu.resize(c, size * size)?;
                    Ok(gpu.gemm(&Gemm::new(size, size, size), a, b, c)?)
                },
            );
        })
    }

    fn run(&self) -> Result {
        let engine = ThreadedEngine::new()?;
        if self.libraries {
            println!("{}", cuda::libraries());
            for ordinal in 0..cuda::device_count()? {
                let device = engine.cuda_device(ordinal)?;
                let ((major, minor), mib) =
                    (device.compute_capability(), device.total_memory() >> 20);
                println!("device {ordinal}: {}, sm_{major}{minor}, {mib} MiB", device.name());
            }
            return Ok(());
        }
        branches("branches_one_stream", Settings { compute_streams: 1, ..Settings::default() })?;
        branches("branches", Settings::default())?;
        self.launches(&engine)?;
        self.pipeline(&engine)?;
        self.large_product(&engine)
    }
}

fn branches(name: &str, settings: Settings) -> Result {
    let engine = ThreadedEngine::new()?;
    engine.cuda_device_with(0, settings)?;
    let branches = [(); 4].map(|()| zeros(&engine, WARP));
    let push = || branches.iter().cycle().take(100).for_each(|y| push_spin(&engine, y, 200_000));
    report(name, &engine, 1, push)
}

fn main() -> ExitCode {
    let Err(error) = Options::parse().run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
