//! What the back end assumes of the driver, asked of it directly. These run unchanged on a real
//! one; where the two differ, the stand-in is wrong.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaModule, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg,
    result,
};
use cudarc::nvrtc::Ptx;

use crate::support::*;

struct Rig {
    context: Arc<CudaContext>,
    streams: [Arc<CudaStream>; 2],
    module: Arc<CudaModule>,
    x: CudaSlice<u32>,
}

impl Rig {
    fn new() -> Self {
        let context = CudaContext::new(0).unwrap();
        // SAFETY: the tests order their streams themselves.
        unsafe { context.disable_event_tracking() };
        let capability = threaded().cuda_device(0).unwrap().compute_capability();
        let image = KERNELS.compile(capability, &[]).unwrap().image;
        let streams = [(); 2].map(|()| context.new_stream().unwrap());
        let x = streams[0].alloc_zeros(LEN).unwrap();
        streams[0].synchronize().unwrap();
        Self { module: context.load_module(Ptx::from_binary(image)).unwrap(), context, streams, x }
    }

    fn launch(&self, stream: usize, kernel: &str, threads: usize) -> Result<(), DriverError> {
        let function = self.module.load_function(kernel)?;
        let config = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (threads as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the kernels take this one buffer, or nothing.
        unsafe { self.streams[stream].launch_builder(&function).arg(&self.x).launch(config) }
            .map(drop)
    }

    fn increment(&self, stream: usize) {
        self.launch(stream, "increment", LEN).unwrap();
    }

    fn value(&self, stream: usize) -> u32 {
        let values = self.streams[stream].clone_dtoh(&self.x).unwrap();
        self.streams[stream].synchronize().unwrap();
        uniform(&values)
    }

    fn capture(&self, enqueue: impl FnOnce()) -> Result<sys::CUgraph, DriverError> {
        self.streams[0].begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        enqueue();
        // SAFETY: the stream is alive.
        unsafe { result::stream::end_capture(self.streams[0].cu_stream()) }
    }
}

#[test]
fn a_wait_is_for_the_record_that_an_event_had_then() {
    let _driver = any_driver();
    let rig = Rig::new();
    let event = rig.context.new_event(None).unwrap();
    for _ in 0..100 {
        for stream in 0..2 {
            rig.increment(stream);
            event.record(&rig.streams[stream]).unwrap();
            rig.streams[1 - stream].wait(&event).unwrap();
        }
    }
    assert_eq!(rig.value(0), 200);
}

#[test]
fn polling_on_another_thread_sees_work_finish() {
    let _driver = any_driver();
    let rig = Rig::new();
    rig.increment(0);
    let event = rig.streams[0].record_event(None).unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            rig.context.bind_to_thread().unwrap();
            eventually(|| event.try_is_complete().unwrap());
        });
    });
    assert_eq!(rig.value(1), 1);
}

#[test]
fn a_refused_launch_or_allocation_is_not_sticky() {
    let _driver = any_driver();
    let rig = Rig::new();
    assert_eq!(rig.launch(0, "increment", 4096).unwrap_err().0, CUresult::CUDA_ERROR_INVALID_VALUE);
    // SAFETY: the context is current.
    let allocation = unsafe { result::malloc_sync(1 << 50) };
    assert_eq!(allocation.unwrap_err().0, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    rig.increment(0);
    assert_eq!(rig.value(0), 1);
}

#[test]
fn a_capture_runs_nothing_and_its_graph_runs_on_any_stream() {
    let _driver = any_driver();
    let rig = Rig::new();
    let graph = rig.capture(|| {
        for stream in 0..2 {
            rig.increment(stream);
            rig.streams[1 - stream].join(&rig.streams[stream]).unwrap();
        }
    });
    assert_eq!(rig.value(0), 0);
    let mut executable = std::ptr::null_mut();
    // SAFETY: each handle is used before it is destroyed, and the graph's buffer is alive.
    unsafe {
        sys::cuGraphInstantiateWithFlags(&mut executable, graph.unwrap(), 0).result().unwrap();
        result::graph::destroy(graph.unwrap()).unwrap();
        (0..3).for_each(|_| result::graph::launch(executable, rig.streams[1].cu_stream()).unwrap());
        assert_eq!(rig.value(1), 6);
        result::graph::exec_destroy(executable).unwrap();
    }
}

#[test]
fn a_capture_with_an_unjoined_stream_fails_and_ends() {
    let _driver = any_driver();
    let rig = Rig::new();
    let graph = rig.capture(|| {
        rig.streams[1].join(&rig.streams[0]).unwrap();
        rig.increment(1);
    });
    assert_eq!(graph.unwrap_err().0, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    rig.increment(0);
    assert_eq!(rig.value(0), 1);
}

#[test]
fn a_fault_shows_in_queries_and_on_every_stream() {
    if rerun_alone(|child| child).is_some() {
        return;
    }
    let _driver = any_driver();
    let rig = Rig::new();
    let event = rig.context.new_event(None).unwrap();
    rig.launch(0, "crash", 1).unwrap();
    if event.record(&rig.streams[0]).is_ok() {
        eventually(|| event.try_is_complete().is_err());
    }
    // SAFETY: both handles are alive.
    let (recorded, synchronised) = unsafe {
        let stream = rig.streams[1].cu_stream();
        (result::event::record(event.cu_event(), stream), result::stream::synchronize(stream))
    };
    assert!(recorded.is_err() && synchronised.is_err());
}
