#![doc = include_str!("README.md")]
#![cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only a back end opens a device"))]

pub(crate) mod marks;
#[cfg(loom)]
pub mod model;
mod poller;
mod submitter;

use std::any::Any;
use std::fmt;
use std::sync::OnceLock;

use self::marks::Point;
use self::poller::Flights;
use self::submitter::Inbox;
use crate::raw::batch::Batch;
use crate::raw::op::OpRef;
use crate::raw::shown::Shown;
use crate::raw::ticket::Ticket;
use crate::runtime::Runtime;
use crate::sync::{Arc, Mutex, thread};
use crate::{Activity, OperationLabel};

/// Which of a device's streams an operation's work goes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stream {
    /// One of the compute streams, or with a priority above zero the high-priority stream.
    #[default]
    Compute,
    /// The stream for copies from the host.
    Upload,
    /// The stream for copies to the host.
    Download,
    /// The stream for copies between devices.
    Peer,
}

/// Where an operation runs. Small enough for the padding of a record's extras.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Placement {
    pub(crate) device: u16,
    pub(crate) stream: Stream,
    /// The operation does nothing but bring a [`Batch`].
    pub(crate) leads_batch: bool,
}

impl Placement {
    /// An operator's own placement, on the device that its push names if it names one.
    pub(crate) fn moved(self, push: Option<Self>) -> Self {
        Self { device: push.unwrap_or(self).device, ..self }
    }
}

/// What a back end remembers of a batch from one replay to the next.
pub(crate) type Memo = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

/// What is about to be issued.
pub struct Request<'a> {
    /// The kind of stream that it asks for.
    pub stream: Stream,
    /// Whether its priority is above zero.
    pub urgent: bool,
    /// This device's unretired work that it must come after.
    pub after: &'a [Point],
    /// Present for a batch.
    pub(crate) memo: Option<Memo>,
}

/// A device's driver. One thread at a time calls `begin`, runs bodies, and calls `finish`.
pub trait Backend: Any + Send + Sync {
    /// Called on the submitting thread and on the poller when they start.
    fn adopt_thread(&self) {}

    /// Picks a stream and orders it. Returns the point that a batch will finish at.
    fn begin(&self, request: Request<'_>) -> Point;

    /// Comes before the body of each step of a batch.
    fn begin_step(&self, tickets: &[Ticket]);

    /// Returns the point after all that the bodies enqueued.
    fn finish(&self) -> (Point, Box<dyn Receipt>);
}

/// Stands for issued work, and owns what that work needs. An error means that the device is lost.
pub trait Receipt: Send {
    /// Whether the work has finished, and with it all before it on its stream.
    fn poll(&self) -> Result<bool, String>;

    /// Blocks until it has.
    fn wait(&self) -> Result<(), String>;
}

/// A device had a fault, such as an illegal address, from which it does not recover.
///
/// It is the [`source`](std::error::Error::source) of the failure of every operation that had not
/// retired then, and of every later one on that device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceLost {
    /// The device's number.
    pub device: u32,
    /// What the driver said.
    pub cause: String,
    /// The operations that had not retired, oldest first. The naive engine names only the culprit.
    pub suspects: Arc<[OperationLabel]>,
}

impl fmt::Display for DeviceLost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 4;
        write!(out, "CUDA device {} is lost: {}; suspected:", self.device, self.cause)?;
        for (index, suspect) in self.suspects.iter().take(LISTED).enumerate() {
            write!(out, "{} {suspect}", if index > 0 { "," } else { "" })?;
        }
        match self.suspects.len().saturating_sub(LISTED) {
            0 => Ok(()),
            more => write!(out, " and {more} more; the naive engine would name the culprit"),
        }
    }
}

impl std::error::Error for DeviceLost {}

/// The scheduler's side of one device.
pub(crate) struct Device {
    number: u16,
    pub(crate) backend: Box<dyn Backend>,
    /// Held from `begin` to `finish`.
    turn: Mutex<()>,
    /// Where a batch's leader leaves it, during its turn.
    pub(crate) batch: Mutex<Option<Batch>>,
    /// The operation whose body the submitting thread is running.
    running: Shown,
    inbox: Inbox,
    flights: Flights,
    lost: Mutex<Option<DeviceLost>>,
}

impl Device {
    /// Marks the device as lost, unless it is already.
    fn lose<'a>(&self, cause: String, suspects: impl Iterator<Item = OpRef<'a>>) -> DeviceLost {
        let mut lost = self.lost.lock();
        let lost = lost.get_or_insert_with(|| DeviceLost {
            device: self.number.into(),
            cause,
            suspects: suspects.map(OperationLabel::of).collect(),
        });
        lost.clone()
    }
}

/// A device, or why it could not be opened. Neither changes, so a body finds what its push found.
type Slot = OnceLock<Result<Device, String>>;

/// An engine's devices, each opened at its first use.
#[derive(Default)]
pub(crate) struct Devices {
    slots: OnceLock<Box<[Slot]>>,
    /// The submitting threads, by device. Taken inside an inbox's lock.
    threads: Mutex<Vec<(u16, thread::JoinHandle<()>)>>,
}

impl Devices {
    /// Device `number` of `count`.
    pub(crate) fn get_or_open(
        &self,
        (number, count): (u16, u16),
        open: impl FnOnce() -> Result<Box<dyn Backend>, String>,
    ) -> Result<&Device, &String> {
        let slots = self.slots.get_or_init(|| (0..count).map(|_| Slot::new()).collect());
        let open = || {
            Ok(Device {
                number,
                backend: open()?,
                turn: Mutex::default(),
                batch: Mutex::default(),
                running: Shown::default(),
                inbox: Inbox::default(),
                flights: Flights::default(),
                lost: Mutex::default(),
            })
        };
        slots[usize::from(number)].get_or_init(open).as_ref()
    }

    pub(crate) fn get(&self, number: u16) -> Option<&Device> {
        self.slots.get()?.get(usize::from(number))?.get()?.as_ref().ok()
    }

    /// An operation whose device could not be opened runs on the host, where its body says so.
    #[inline]
    pub(crate) fn of(&self, op: OpRef<'_>) -> Option<&Device> {
        self.get(op.placement()?.device)
    }

    fn iter(&self) -> impl Iterator<Item = &Device> {
        self.slots.get().into_iter().flatten().filter_map(|slot| slot.get()?.as_ref().ok())
    }

    /// Tells the pollers that a thread is about to wait.
    #[inline]
    pub(crate) fn hurry(&self) {
        self.iter().for_each(|device| device.flights.hurry());
    }

    /// Shows the operations that a stall report lists. `look` must run no user code.
    pub(crate) fn inspect(&self, mut look: impl FnMut(OpRef<'_>, Activity, u64)) {
        for device in self.iter() {
            device.running.inspect(|op, since| look(op, Activity::Running, since));
            device.inspect_flights(|op, since| look(op, Activity::AwaitingDevice, since));
        }
    }
}

impl Runtime {
    /// Starts a thread that serves device `number`, which is open.
    fn spawn_for_device(
        &self,
        number: u16,
        role: &str,
        serve: fn(&Runtime, &Device),
    ) -> Option<thread::JoinHandle<()>> {
        let runtime = self.shared();
        let builder = thread::Builder::new().name(format!("varflow-{role}{number}"));
        let serve = move || {
            let device = runtime.devices.get(number).expect("it is open");
            device.backend.adopt_thread();
            serve(&runtime, device);
        };
        builder.stack_size(self.crew.stack_size).spawn(serve).ok()
    }
}
