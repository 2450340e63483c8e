//! Unmodified cudarc runs on the stand-in, and each of the stand-in's checks can fail.
#![allow(unsafe_code)]

use std::sync::Arc;

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaGraph, CudaModule, CudaSlice, CudaStream, DriverError, LaunchConfig,
    PushKernelArg, result,
};
use cudarc::nvrtc::compile_ptx;
use varflow_stand_in::exclusive;

const N: usize = 64;
const KERNELS: &str = r#"
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(64) name(const float* x, float* y)
KERNEL(increment) { y[threadIdx.x] = x[threadIdx.x] + 1; }
KERNEL(overrun) { y[threadIdx.x + 1] = 0; }
KERNEL(trap) { if (threadIdx.x == 7) __trap(); }
template <bool barrier> __device__ void total(const float* x, float* y) {
    __shared__ float partial[2];
    float sum = x[threadIdx.x];
    for (int by = 16; by > 0; by /= 2) sum += __shfl_down_sync(~0u, sum, by);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    if (barrier) __syncthreads();
    if (threadIdx.x == 0) y[0] = partial[0] + partial[1];
}
KERNEL(sum) { total<true>(x, y); }
KERNEL(careless_sum) { total<false>(x, y); }
"#;

type Buffer = CudaSlice<f32>;

struct Rig {
    context: Arc<CudaContext>,
    streams: [Arc<CudaStream>; 2],
    module: Arc<CudaModule>,
}

impl Rig {
    fn new(device: usize) -> Self {
        let context = CudaContext::new(device).unwrap();
        // SAFETY: the tests order their streams themselves, or mean not to.
        unsafe { context.disable_event_tracking() };
        Self {
            streams: [(); 2].map(|()| context.new_stream().unwrap()),
            module: context.load_module(compile_ptx(KERNELS).unwrap()).unwrap(),
            context,
        }
    }

    fn filled(&self, value: f32) -> Buffer {
        let buffer = self.streams[0].clone_htod(&[value; N]).unwrap();
        self.streams[0].synchronize().unwrap();
        buffer
    }

    fn try_launch(
        &self,
        name: &str,
        stream: usize,
        threads: u32,
        x: &Buffer,
        y: &Buffer,
    ) -> Result<(), DriverError> {
        let function = self.module.load_function(name)?;
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: every kernel takes two buffers.
        unsafe { self.streams[stream].launch_builder(&function).arg(x).arg(y).launch(config) }
            .map(drop)
    }

    fn launch(&self, name: &str, stream: usize, x: &Buffer, y: &Buffer) {
        self.try_launch(name, stream, N as u32, x, y).unwrap();
    }

    fn join(&self, waiter: usize) {
        self.streams[waiter].join(&self.streams[1 - waiter]).unwrap();
    }

    fn first(&self, buffer: &Buffer) -> f32 {
        self.context.synchronize().unwrap();
        self.streams[0].clone_dtoh(buffer).unwrap()[0]
    }

    /// Adds three to `x` on alternating streams, with two waits.
    fn zigzag(&self, x: &Buffer) {
        self.launch("increment", 0, x, x);
        self.join(1);
        self.launch("increment", 1, x, x);
        self.join(0);
        self.launch("increment", 0, x, x);
    }

    fn capture(&self, issue: impl FnOnce()) -> Result<Option<CudaGraph>, DriverError> {
        self.streams[0].begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        issue();
        self.streams[0].end_capture(
            sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
        )
    }
}

fn status<T>(result: Result<T, DriverError>) -> CUresult {
    result.map_or_else(|error| error.0, |_| CUresult::CUDA_SUCCESS)
}

#[track_caller]
fn assert_reported(reports: Vec<String>, words: &str) {
    assert!(reports.iter().any(|report| report.contains(words)), "{reports:?}");
}

#[test]
fn ordered_work_is_right_and_leaks_nothing() {
    let gpu = exclusive();
    for device in 0..2 {
        let rig = Rig::new(device);
        let x = rig.filled(1.0);
        rig.zigzag(&x);
        assert_eq!(rig.first(&x), 4.0);
        assert_eq!(gpu.leaks().len(), 4);
    }
    assert_eq!(gpu.leaks(), [""; 0]);
    assert_eq!(gpu.rejections(), [""; 0]);
    assert_eq!((gpu.calls("cuLaunchKernel"), gpu.needless_waits()), (6, 0));
    assert_eq!(status(CudaContext::new(2)), CUresult::CUDA_ERROR_INVALID_DEVICE);
}

#[test]
fn dropping_any_wait_is_a_race() {
    for wait in 0..2 {
        let gpu = exclusive();
        let rig = Rig::new(0);
        let x = rig.filled(1.0);
        gpu.drop_wait(wait);
        rig.zigzag(&x);
        assert_reported(gpu.take_reports(), "race: increment");
        rig.first(&x);
    }
}

#[test]
fn a_writer_must_wait_for_every_reader() {
    let gpu = exclusive();
    let rig = Rig::new(0);
    let [x, y, z] = [0.0; 3].map(|value| rig.filled(value));
    rig.launch("increment", 1, &x, &y);
    rig.launch("increment", 0, &x, &z);
    assert_eq!(gpu.take_reports(), [""; 0]);
    rig.launch("increment", 0, &z, &x);
    assert_reported(gpu.take_reports(), "race");
    rig.first(&x);
}

#[test]
fn freeing_memory_in_use_is_a_race() {
    let gpu = exclusive();
    let rig = Rig::new(0);
    let x = rig.filled(0.0);
    rig.launch("increment", 1, &x, &x);
    drop(x);
    assert_reported(gpu.take_reports(), "is freed while increment");
}

#[test]
fn work_runs_only_when_the_host_waits() {
    let gpu = exclusive();
    let rig = Rig::new(0);
    let x = rig.filled(5.0);
    // SAFETY: the memory is only read as floats, which any bytes are.
    let mut host = unsafe { rig.context.alloc_pinned::<f32>(N) }.unwrap();
    rig.streams[0].memcpy_dtoh(&x, &mut host).unwrap();
    let event = rig.streams[0].record_event(None).unwrap();
    gpu.hold(true);
    assert!((0..20).all(|_| !event.is_complete()));
    assert!(host.as_slice().unwrap()[0].is_nan());
    gpu.hold(false);
    while !event.is_complete() {}
    assert_eq!(host.as_slice().unwrap()[0], 5.0);
}

#[test]
fn a_missing_barrier_gives_wrong_sums() {
    let _gpu = exclusive();
    let rig = Rig::new(0);
    let is_right = |name, value: u8| {
        let (x, y) = (rig.filled(value.into()), rig.filled(0.0));
        rig.launch(name, 0, &x, &y);
        rig.first(&y) == f32::from(value) * N as f32
    };
    assert!((1..20).all(|value| is_right("sum", value)));
    assert!(!(1..20).all(|value| is_right("careless_sum", value)));
}

#[test]
fn overruns_and_foreign_memory_are_reported() {
    let gpu = exclusive();
    let (other, rig) = (Rig::new(1), Rig::new(0));
    let (foreign, x) = (other.filled(0.0), rig.filled(0.0));
    rig.launch("overrun", 0, &x, &x);
    rig.first(&x);
    assert_reported(gpu.take_reports(), "overrun wrote outside");
    assert!(rig.try_launch("increment", 0, 1, &foreign, &x).is_err());
    assert_reported(gpu.take_reports(), "outside its device's");
}

#[test]
fn misuse_is_rejected() {
    let gpu = exclusive();
    let rig = Rig::new(0);
    let x = rig.filled(0.0);
    for threads in [0, 1025] {
        let launched = rig.try_launch("increment", 0, threads, &x, &x);
        assert_eq!(status(launched), CUresult::CUDA_ERROR_INVALID_VALUE);
    }
    assert_eq!(status(rig.module.load_function("absent")), CUresult::CUDA_ERROR_NOT_FOUND);
    assert!(format!("{:?}", compile_ptx("nonsense").unwrap_err()).contains("nonsense"));
    let unbound = std::thread::spawn(result::ctx::synchronize).join().unwrap();
    assert_eq!(status(unbound), CUresult::CUDA_ERROR_INVALID_CONTEXT);
    let dead = rig.context.new_stream().unwrap().cu_stream();
    // SAFETY: the stand-in never follows a handle.
    assert!(unsafe { result::stream::synchronize(dead) }.is_err());
    assert_reported(gpu.take_reports(), "not a live stream");
}

#[test]
fn memory_runs_out() {
    let gpu = exclusive();
    let rig = Rig::new(0);
    let allocate = || rig.streams[0].alloc_zeros::<f32>(N);
    gpu.limit_memory(N * 4);
    let x = allocate().unwrap();
    assert_eq!(status(allocate()), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    drop(x);
    gpu.fail_call("cuMemAlloc_v2", 1, 2);
    assert_eq!([(); 3].map(|()| allocate().is_ok()), [true, false, true]);
}

#[test]
fn faults_surface_late_and_stick_to_one_device() {
    for (kernel, expected) in [
        ("trap", CUresult::CUDA_ERROR_LAUNCH_FAILED),
        ("increment", CUresult::CUDA_ERROR_ILLEGAL_ADDRESS),
    ] {
        let gpu = exclusive();
        let (other, rig) = (Rig::new(1), Rig::new(0));
        let x = rig.filled(0.0);
        if kernel != "trap" {
            gpu.fault_at_launch(0);
        }
        rig.launch(kernel, 0, &x, &x);
        assert_eq!(status(rig.streams[0].synchronize()), expected);
        assert_eq!(status(rig.context.new_stream()), expected);
        assert_eq!(other.first(&other.filled(2.0)), 2.0);
    }
}

#[test]
fn graphs_replay_and_are_checked() {
    let gpu = exclusive();
    let rig = Rig::new(0);
    let x = rig.filled(0.0);
    let graph = rig.capture(|| rig.zigzag(&x)).unwrap().unwrap();
    assert_eq!(rig.first(&x), 0.0);
    graph.launch().unwrap();
    graph.launch().unwrap();
    assert_eq!(rig.first(&x), 6.0);

    gpu.drop_wait(0);
    rig.capture(|| rig.zigzag(&x)).unwrap().unwrap().launch().unwrap();
    assert_reported(gpu.take_reports(), "race");
    rig.first(&x);

    gpu.drop_wait(1);
    let unjoined = rig.capture(|| rig.zigzag(&x));
    assert_eq!(status(unjoined), CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    let allocating = rig.capture(|| assert!(rig.streams[0].alloc_zeros::<f32>(1).is_err()));
    assert_eq!(status(allocating), CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

#[test]
fn products_are_column_major_and_check_leading_dimensions() {
    let _gpu = exclusive();
    let rig = Rig::new(0);
    let stream = &rig.streams[0];
    let blas = CudaBlas::new(stream.clone()).unwrap();
    let a = stream.clone_htod(&[1f32, 2., 3., 4., 5., 6.]).unwrap();
    let b = stream.clone_htod(&[1f32, 10., 100.]).unwrap();
    let product = |transa, lda| {
        let config = GemmConfig {
            transa,
            transb: CUBLAS_OP_N,
            m: 2,
            n: 1,
            k: 3,
            alpha: 2.0,
            lda,
            ldb: 3,
            beta: 0.0,
            ldc: 2,
        };
        // SAFETY: the product writes both elements, and the stand-in checks the sizes.
        let (outcome, c) = unsafe {
            let mut c = stream.alloc::<f32>(2).unwrap();
            (blas.gemm(config, &a, &b, &mut c), c)
        };
        outcome.ok().map(|()| stream.clone_dtoh(&c).unwrap())
    };
    assert_eq!(product(CUBLAS_OP_N, 2), Some(vec![1062.0, 1284.0]));
    assert_eq!(product(CUBLAS_OP_T, 3), Some(vec![642.0, 1308.0]));
    assert_eq!(product(CUBLAS_OP_T, 2), None);
}

/// Knows nothing of the stand-in; the next test runs it under the wrapper.
#[test]
#[ignore = "needs a driver from its environment"]
fn unmodified_program() {
    let rig = Rig::new(0);
    let x = rig.filled(0.0);
    rig.zigzag(&x);
    assert!(rig.first(&x) > 0.0);
}

#[test]
fn the_wrapper_fails_a_program_that_races() {
    let run = |dropped_wait| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_with-stand-in"));
        command.arg(std::env::current_exe().unwrap()).args(["--ignored", "unmodified_program"]);
        command.env("VARFLOW_STAND_IN_DROP_WAIT", dropped_wait).output().unwrap().status.code()
    };
    assert_eq!((run("9"), run("0")), (Some(0), Some(86)));
}
