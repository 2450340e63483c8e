//! The driver API.

use std::ffi::c_char;

use super::{Out, put, put_string, string};
use crate::driver::{Handle, Launch, Place, Status, require};

const DEVICE_NAME: &[u8] = b"varflow stand-in";
const DISABLE_TIMING: u32 = 2;

/// A `CUdevice_attribute` of a small device of compute capability 9.0; zero for what it lacks.
fn attribute(attribute: u32) -> i32 {
    match attribute {
        1..=3 => 1024,   // threads in a block; its width and height
        4 => 64,         // its depth
        5 => i32::MAX,   // the grid's width
        6 | 7 => 65535,  // its height and depth
        8 => 48 << 10,   // shared memory in a block
        10 => 32,        // warp size
        13 => 1_000_000, // clock rate in kHz
        16 => 4,         // multiprocessors
        39 => 2048,      // threads on a multiprocessor
        75 => 9,         // major compute capability
        _ => 0,
    }
}

entry_points! {
    |status| status.0;

    fn cuInit(driver, _: u32) { require(driver.device_count() > 0, Status::NO_DEVICE) }
    fn cuDriverGetVersion(_, out: Out<i32>) { put(out, 13000) }
    fn cuGetErrorName(_, code: u32, out: Out<*const c_char>) {
        put(out, Status(code).name().as_ptr())
    }
    fn cuGetErrorString(_, code: u32, out: Out<*const c_char>) {
        put(out, Status(code).description().as_ptr())
    }

    fn cuDeviceGetCount(driver, out: Out<i32>) { put(out, driver.device_count() as i32) }
    fn cuDeviceGet(driver, out: Out<i32>, ordinal: i32) { put(out, driver.device(ordinal)? as i32) }
    fn cuDeviceGetName(driver, out: *mut u8, room: i32, device: i32) {
        driver.device(device)?;
        require(room > 0, Status::INVALID_VALUE)?;
        // SAFETY: the name is cut to the room that the caller has.
        unsafe { put_string(out, &DEVICE_NAME[..DEVICE_NAME.len().min(room as usize - 1)]) };
        Ok(())
    }
    fn cuDeviceGetAttribute(driver, out: Out<i32>, which: u32, device: i32) {
        driver.device(device)?;
        put(out, attribute(which))
    }
    fn cuDeviceTotalMem_v2(driver, out: Out<usize>, device: i32) {
        driver.device(device)?;
        put(out, driver.settings.memory)
    }
    fn cuDeviceCanAccessPeer(_, out: Out<i32>, _: i32, _: i32) { put(out, 0) }

    fn cuDevicePrimaryCtxRetain(driver, out: Out<Handle>, device: i32) {
        put(out, driver.retain_context(driver.device(device)?))
    }
    fn cuDevicePrimaryCtxRelease_v2(driver, device: i32) {
        driver.release_context(driver.device(device)?)
    }
    fn cuCtxGetCurrent(driver, out: Out<Handle>) { put(out, driver.current_context()) }
    fn cuCtxSetCurrent(driver, context: Handle) { driver.set_current_context(context) }
    fn cuCtxSynchronize(driver) { driver.synchronize_context() }
    fn cuCtxGetStreamPriorityRange(driver, least: Out<i32>, greatest: Out<i32>) {
        driver.current_device()?;
        put(least, 0).and(put(greatest, -5))
    }

    fn cuStreamCreate(driver, out: Out<Handle>, _: u32) { put(out, driver.create_stream()?) }
    fn cuStreamCreateWithPriority(driver, out: Out<Handle>, _: u32, _: i32) {
        put(out, driver.create_stream()?)
    }
    fn cuStreamDestroy_v2(driver, stream: Handle) { driver.destroy_stream(stream) }
    fn cuStreamSynchronize(driver, stream: Handle) { driver.synchronize_stream(stream) }
    fn cuStreamQuery(driver, stream: Handle) { driver.query_stream(stream) }
    fn cuStreamWaitEvent(driver, stream: Handle, event: Handle, _: u32) {
        driver.wait_for_event(stream, event)
    }

    fn cuEventCreate(driver, out: Out<Handle>, flags: u32) {
        put(out, driver.create_event(flags & DISABLE_TIMING == 0)?)
    }
    fn cuEventDestroy_v2(driver, event: Handle) { driver.destroy_event(event) }
    fn cuEventRecord(driver, event: Handle, stream: Handle) { driver.record_event(event, stream) }
    fn cuEventQuery(driver, event: Handle) { driver.query_event(event) }
    fn cuEventSynchronize(driver, event: Handle) { driver.synchronize_event(event) }
    fn cuEventElapsedTime_v2(driver, out: Out<f32>, start: Handle, end: Handle) {
        put(out, driver.elapsed_time(start, end)?)
    }

    fn cuMemAlloc_v2(driver, out: Out<usize>, bytes: usize) {
        put(out, driver.allocate(Place::Device(driver.current_device()?), bytes)?)
    }
    fn cuMemFree_v2(driver, address: usize) { driver.free(address, false) }
    fn cuMemHostAlloc(driver, out: Out<usize>, bytes: usize, _: u32) {
        driver.current_device()?;
        put(out, driver.allocate(Place::Pinned, bytes)?)
    }
    fn cuMemFreeHost(driver, address: usize) { driver.free(address, true) }
    fn cuMemGetInfo_v2(driver, free: Out<usize>, total: Out<usize>) {
        put(free, driver.free_memory(driver.current_device()?))?;
        put(total, driver.settings.memory)
    }
    fn cuMemcpyHtoDAsync_v2(driver, to: usize, from: usize, bytes: usize, stream: Handle) {
        // SAFETY: the caller's source holds that many bytes.
        unsafe { driver.upload(to, from, bytes, stream) }
    }
    fn cuMemcpyDtoHAsync_v2(driver, to: usize, from: usize, bytes: usize, stream: Handle) {
        // SAFETY: the caller's destination holds that many bytes.
        unsafe { driver.download(to, from, bytes, stream) }
    }
    fn cuMemcpyDtoDAsync_v2(driver, to: usize, from: usize, bytes: usize, stream: Handle) {
        let device = Some(driver.current_device()?);
        driver.copy((to, device), (from, device), bytes, stream)
    }
    fn cuMemcpyPeerAsync(
        driver, to: usize, to_context: Handle, from: usize, from_context: Handle, bytes: usize,
        stream: Handle,
    ) {
        let to = (to, Some(driver.device_of_context(to_context)?));
        let from = (from, Some(driver.device_of_context(from_context)?));
        driver.copy(to, from, bytes, stream)
    }
    fn cuMemsetD8Async(driver, to: usize, value: u8, bytes: usize, stream: Handle) {
        driver.write("a memset", (to, bytes), stream, move |memory| memory.fill(value))
    }

    fn cuModuleLoadData(driver, out: Out<Handle>, image: *const c_char) {
        // SAFETY: PTX ends in NUL, and so does the identification at the start of a real cubin.
        put(out, driver.load_module(&unsafe { string(image) })?)
    }
    fn cuModuleUnload(driver, module: Handle) { driver.unload_module(module) }
    fn cuModuleGetFunction(driver, out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller's name ends in NUL.
        put(out, driver.find_function(module, &unsafe { string(name) })?)
    }
    fn cuFuncGetParamInfo(
        driver, function: Handle, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        let layout = driver.parameter_layout(function, index)?;
        put(offset, layout.0).and(put(size, layout.1))
    }
    fn cuLaunchKernel(
        driver, function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, arguments: *const *const u8, extra: usize,
    ) {
        require(extra == 0, Status::INVALID_VALUE)?;
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        // SAFETY: the caller's arguments match the kernel's parameters.
        unsafe { driver.launch(function, Launch { grid, block, shared_bytes }, stream, arguments) }
    }

    fn cuStreamBeginCapture_v2(driver, stream: Handle, mode: u32) {
        driver.begin_capture(stream, mode)
    }
    fn cuStreamEndCapture(driver, stream: Handle, out: Out<Handle>) {
        let graph = driver.end_capture(stream);
        put(out, graph.unwrap_or(0)).and(graph.map(drop))
    }
    fn cuStreamIsCapturing(driver, stream: Handle, out: Out<u32>) {
        put(out, driver.capture_status(stream)?)
    }
    fn cuGraphInstantiateWithFlags(driver, out: Out<Handle>, graph: Handle, _: u64) {
        put(out, driver.instantiate_graph(graph)?)
    }
    fn cuGraphUpload(driver, graph: Handle, stream: Handle) { driver.upload_graph(graph, stream) }
    fn cuGraphLaunch(driver, graph: Handle, stream: Handle) { driver.launch_graph(graph, stream) }
    fn cuGraphDestroy(driver, graph: Handle) { driver.destroy_graph(graph, false) }
    fn cuGraphExecDestroy(driver, graph: Handle) { driver.destroy_graph(graph, true) }
}
