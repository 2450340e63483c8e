//! The hand-over between workers, a device's submitting thread and its poller.
//!
//! The model's device has one stream, and does its work only when a receipt is asked. So loom sees
//! a race wherever the host touches a value before the operation on it has retired.

use std::collections::VecDeque;

use varflow_loom::model::{Backend, DeviceLost, Point, Receipt, Request, Ticket};
use varflow_loom::{Engine, Error};

use crate::*;

/// What the device is to do to some memory: append a digit, or have a fault.
type Work = (Memory, Option<u32>);

/// Loom does not see this lock, so it orders nothing.
#[derive(Clone, Default)]
struct Device(Arc<std::sync::Mutex<Stream>>);

#[derive(Default)]
struct Stream {
    issued: u64,
    enqueued: VecDeque<(u64, Work)>,
    has_faulted: bool,
}

/// Points into a variable's value, as a kernel's argument does.
struct Memory(*mut Checked);

#[expect(unsafe_code, reason = "that the engine makes this sound is what the models check")]
// SAFETY: as the reason says.
unsafe impl Send for Memory {}

impl Device {
    fn of(engine: &Queue<'_>) -> Self {
        let device = Self::default();
        engine.attach_device(device.clone());
        device
    }

    fn enqueue(&self, value: &mut Checked, digit: Option<u32>) {
        let mut stream = self.0.lock().unwrap();
        let sequence = stream.issued + 1;
        stream.enqueued.push_back((sequence, (Memory(value), digit)));
    }

    fn push(&self, engine: &Queue<'_>, variable: &Var<Checked>, digit: Option<u32>) {
        let device = self.clone();
        engine.unnamed().on_device().push(variable.write(), move |x| device.enqueue(x, digit));
    }
}

impl Backend for Device {
    fn begin(&self, _: Request<'_>) -> Point {
        Point { stream: 0, sequence: self.0.lock().unwrap().issued + 1 }
    }

    fn begin_step(&self, _: &[Ticket]) {}

    fn finish(&self) -> (Point, Box<dyn Receipt>) {
        let mut stream = self.0.lock().unwrap();
        stream.issued += 1;
        let sequence = stream.issued;
        (Point { stream: 0, sequence }, Box::new(Issued(self.clone(), sequence)))
    }
}

struct Issued(Device, u64);

impl Receipt for Issued {
    fn poll(&self) -> Result<bool, String> {
        self.wait().map(|()| true)
    }

    #[expect(unsafe_code, reason = "loom's cell is what detects a broken promise")]
    fn wait(&self) -> Result<(), String> {
        loop {
            let mut stream = self.0.0.lock().unwrap();
            if stream.has_faulted {
                return Err("as planned".into());
            }
            match stream.enqueued.pop_front_if(|(sequence, _)| *sequence <= self.1) {
                None => return Ok(()),
                Some((_, (_, None))) => stream.has_faulted = true,
                Some((_, (memory, Some(digit)))) => {
                    drop(stream);
                    // SAFETY: the value lives until its operation has retired, or the model fails.
                    unsafe { &mut *memory.0 }.append(digit);
                }
            }
        }
    }
}

#[test]
fn a_host_consumer_against_retirement() {
    model(1, || {
        let (engine, device, x) = explored(started());
        let (sender, receiver) = Mailbox::new();
        device.push(&engine, &x, Some(2));
        engine.push(x.read(), move |x| sender.send(x.get()));
        assert_eq!(receiver.receive(), 12);
        finish(engine);
    });
}

/// An engine whose device's threads have started. The search has not begun.
fn started() -> (ThreadedEngine, Device, Var<Checked>) {
    let engine = builder(1).threaded().unwrap();
    let (device, x) = (Device::of(&engine), engine.var(Checked::new(0)));
    device.push(&engine, &x, Some(1));
    engine.wait_all().unwrap();
    (engine, device, x)
}

/// Begins the search with two operations parked, so that the worker has no further part in it.
fn release_two(engine: &Queue<'_>, device: &Device, x: Var<Checked>, digits: [Option<u32>; 2]) {
    let (gate, (sender, receiver)) = (hold(engine, &x), Mailbox::new());
    digits.into_iter().for_each(|digit| device.push(engine, &x, digit));
    drop(x);
    engine.push((), move |()| sender.send(()));
    receiver.receive();
    loom::explore();
    gate.complete(Ok(()));
}

#[test]
fn a_replaced_mark_against_a_wait() {
    model(1, || {
        let (engine, device, x) = started();
        release_two(&engine, &device, x.clone(), [Some(2), Some(3)]);
        assert_eq!(x.with(Checked::get).unwrap(), 123);
        finish(engine);
    });
}

#[test]
fn deletion_and_wait_all_against_retirement() {
    model(1, || {
        let (engine, device, _) = started();
        let (value, drops) = Checked::counted(1);
        release_two(&engine, &device, engine.var(value), [Some(2), Some(3)]);
        engine.wait_all_async().wait().unwrap();
        assert_eq!(drops(), 1);
        finish(engine);
    });
}

#[test]
fn a_fault_against_a_later_operation_and_a_wait() {
    model(1, || {
        let (engine, device, x) = started();
        let is_lost = |error: Error| error.downcast_ref::<DeviceLost>().is_some();
        release_two(&engine, &device, x.clone(), [None, Some(2)]);
        assert!(x.wait().is_err_and(is_lost));
        loom::skip_branch();
        assert!(engine.wait_all().err().is_none_or(is_lost));
    });
}

#[test]
fn a_batch_against_a_wait() {
    model(1, || {
        let (engine, device, x) = explored(started());
        let step = move |x: &mut Checked| device.enqueue(x, Some(2));
        let step = engine.unnamed().on_device().operator(x.write(), step);
        let recording = engine.record([&step, &step]).unwrap();
        engine.replay(&recording);
        assert_eq!(x.with(Checked::get).unwrap(), 122);
        finish(engine);
    });
}

#[test]
fn a_stop_against_a_hand_over() {
    model(1, || {
        let engine = threaded(1);
        let (device, x) = (Device::of(&engine), engine.var(Checked::new(1)));
        // Pushed from a body, so that the stop need not wait for it.
        let inner = x.clone();
        engine.push((), move |()| device.push(&inner.engine(), &inner, Some(2)));
        engine.stop().unwrap();
        assert_eq!(x.with(Checked::get).unwrap(), 12);
        finish(engine);
    });
}
