//! The simulated driver: devices, their contexts and the objects that live in them.

mod blas;
mod capture;
mod event;
mod kernel;
mod memory;
mod settings;
mod status;
mod stream;

use std::cell::Cell;
use std::collections::BTreeMap;

pub use blas::{Matrix, Product};
pub use kernel::{IMAGE_PREFIX, Launch};
pub use memory::Place;
pub use settings::{Counts, Settings, variable};
pub use status::{Result, Status, require};

/// Names an object. No handle is given out twice, so a dead one is always recognised.
pub type Handle = usize;

/// Contexts take the handles below this one: device `n` has `n + 1`.
const FIRST_HANDLE: Handle = 0x1000;

thread_local! {
    static CURRENT_CONTEXT: Cell<Handle> = const { Cell::new(0) };
}

#[derive(Clone, Default)]
struct Device {
    retained: usize,
    allocated: usize,
    fault: Option<Status>,
}

pub struct Driver {
    pub settings: Settings,
    pub counts: Counts,
    pub reports: Vec<String>,
    devices: Vec<Device>,
    next_handle: Handle,
    /// The kind of each object that counts as a leak if it is never destroyed.
    live: BTreeMap<Handle, String>,
    allocations: BTreeMap<usize, memory::Allocation>,
    streams: BTreeMap<Handle, stream::Stream>,
    events: BTreeMap<Handle, event::Event>,
    modules: BTreeMap<Handle, kernel::Module>,
    functions: BTreeMap<Handle, kernel::Function>,
    captures: BTreeMap<Handle, capture::Capture>,
    graphs: BTreeMap<Handle, capture::Graph>,
    blas: BTreeMap<Handle, blas::Blas>,
}

impl Driver {
    pub fn new() -> Self {
        Self {
            settings: Settings::from_environment(),
            counts: Counts::default(),
            reports: Vec::new(),
            devices: vec![Device::default(); variable("DEVICES").unwrap_or(2) as usize],
            next_handle: FIRST_HANDLE,
            live: BTreeMap::new(),
            allocations: BTreeMap::new(),
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            captures: BTreeMap::new(),
            graphs: BTreeMap::new(),
            blas: BTreeMap::new(),
        }
    }

    pub fn device_count(&self) -> usize {
        self.devices.len()
    }

    pub fn device(&self, ordinal: i32) -> Result<usize> {
        let device = usize::try_from(ordinal).ok();
        device.filter(|&device| device < self.devices.len()).ok_or(Status::INVALID_DEVICE)
    }

    pub fn retain_context(&mut self, device: usize) -> Handle {
        self.devices[device].retained += 1;
        device + 1
    }

    pub fn release_context(&mut self, device: usize) -> Result {
        let retained = &mut self.devices[device].retained;
        *retained = retained.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        Ok(())
    }

    pub fn current_context(&self) -> Handle {
        CURRENT_CONTEXT.get()
    }

    pub fn set_current_context(&self, context: Handle) -> Result {
        if context != 0 {
            self.device_of_context(context)?;
        }
        CURRENT_CONTEXT.set(context);
        Ok(())
    }

    pub fn device_of_context(&self, context: Handle) -> Result<usize> {
        let device = context.wrapping_sub(1);
        let alive = self.devices.get(device).is_some_and(|device| device.retained > 0);
        require(alive, Status::INVALID_CONTEXT).map(|()| device)
    }

    /// The device of this thread's context, unless it has faulted.
    pub fn current_device(&self) -> Result<usize> {
        let device = self.device_of_context(self.current_context())?;
        self.health(device).map(|()| device)
    }

    fn health(&self, device: usize) -> Result {
        self.devices[device].fault.map_or(Ok(()), Err)
    }

    /// Fails all later calls on `device`, and discards its unfinished work.
    pub fn fault(&mut self, device: usize, status: Status) {
        self.devices[device].fault.get_or_insert(status);
        self.abandon_work(device);
    }

    pub fn clear_faults(&mut self) {
        for device in &mut self.devices {
            device.fault = None;
        }
    }

    pub fn allocated(&self, device: usize) -> usize {
        self.devices[device].allocated
    }

    pub fn leaks(&self) -> Vec<String> {
        self.live.values().cloned().collect()
    }

    pub fn ignore_live_objects(&mut self) {
        self.live.clear();
    }

    fn report(&mut self, report: String) {
        eprintln!("stand-in driver: {report}");
        self.reports.push(report);
    }

    /// Reports the use of a dead handle, which a real driver need not survive.
    fn dead(&mut self, kind: &str, handle: Handle) -> Status {
        self.report(format!("{handle:#x} is not a live {kind}"));
        Status::INVALID_HANDLE
    }

    fn new_handle(&mut self) -> Handle {
        self.next_handle += 1;
        self.next_handle
    }

    /// A handle that its owner must destroy.
    fn new_owned_handle(&mut self, kind: &str, device: usize) -> Handle {
        let handle = self.new_handle();
        self.live.insert(handle, format!("{kind} on device {device}"));
        handle
    }

    /// Ends the destruction of an object. After a fault the object still goes, but the call fails.
    fn destroyed(&mut self, handle: Handle, device: usize) -> Result {
        self.live.remove(&handle);
        self.device_of_context(self.current_context())?;
        self.health(device)
    }
}
