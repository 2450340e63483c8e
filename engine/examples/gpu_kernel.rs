//! Runs a kernel of your own on two independent vectors, which the engine puts on two streams.
//!
//! ```sh
//! cargo run -p varflow --features cuda --example gpu_kernel
//! ```
#![allow(unsafe_code)]

use varflow::cuda::{self, DeviceBuffer, Gpu, Launch, Module, PinnedBuffer};

static KERNELS: Module = Module::from_static(
    "axpy.cu",
    r#"
extern "C" __global__ void axpy(float a, const float* x, float* y, unsigned long long count) {
    unsigned long long i = blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x;
    if (i < count) y[i] += a * x[i];
}
"#,
);

/// `y += a * x`, as a safe function.
fn axpy(
    gpu: &mut Gpu,
    a: f32,
    x: &DeviceBuffer<f32>,
    y: &mut DeviceBuffer<f32>,
) -> cuda::Result<()> {
    let count = x.len().min(y.len());
    let arguments: [&dyn cuda::Argument; 4] =
        [&a, &x.as_slice(), &y.as_mut_slice(), &(count as u64)];
    // SAFETY: these are the kernel's arguments, and it stays within `count` elements.
    unsafe { gpu.launch(&KERNELS, "axpy", Launch::for_elements(count), &arguments) }
}

fn main() -> std::process::ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            1.into()
        },
        |()| 0.into(),
    )
}

fn run() -> Result<(), varflow::BoxError> {
    let engine = varflow::default_engine()?;
    let device = engine.cuda_device(0)?;
    println!("{device:?}");

    let values: Vec<f32> = (0..1000_u16).map(f32::from).collect();
    let (host, x) = (engine.var(device.pinned_from(&values)?), engine.var(DeviceBuffer::default()));
    engine.upload(0, &host, &x);

    let results = [2.0, -0.5].map(|a| {
        let (y, result) =
            (engine.var(DeviceBuffer::default()), engine.var(PinnedBuffer::default()));
        engine.copy_to_device(0, &x, &y);
        for _ in 0..10 {
            let access = (x.read(), y.write());
            engine.op("axpy").cuda(0).push(access, move |(x, y), gpu| Ok(axpy(gpu, a, x, y)?));
        }
        engine.download(0, &y, &result);
        (a, result)
    });

    // Only here does the host wait.
    for (a, result) in results {
        let last = result.with(|y| y.as_slice()[999])?;
        println!("999 + 10 * {a} * 999 = {last}");
        assert_eq!(last, 999.0 + 10.0 * a * 999.0);
    }
    Ok(())
}
