//! The choice of driver, a few kernels, and short ways to push them.

use std::process::{Command, Output};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cudarc::driver::CudaContext;
use varflow::cuda::{self, DeviceBuffer, Gpu, Launch, Module, PinnedBuffer};
use varflow::{Builder, Engine, EngineKind, Operator, Queue, Var};
use varflow_stand_in::{Exclusive, Shared};

pub type Buffer = DeviceBuffer<u32>;
pub const LEN: usize = 8;
const HANG: Duration = Duration::from_secs(120);

pub const SOURCE: &str = r#"
extern "C" __global__ void mix(const unsigned* x, unsigned* y, unsigned salt) {
    y[threadIdx.x] = y[threadIdx.x] * 31 + x[threadIdx.x] + salt;
}
extern "C" __global__ void increment(unsigned* y) { y[threadIdx.x] += 1; }
extern "C" __global__ void crash() { __trap(); }
"#;
pub static KERNELS: Module = Module::from_static("tests.cu", SOURCE);
pub const ONE_BLOCK: Launch = Launch { grid: [1; 3], block: [LEN as u32, 1, 1], shared_bytes: 0 };

pub fn uses_installed_driver() -> bool {
    std::env::var_os("VARFLOW_TEST_DRIVER").is_some_and(|driver| driver == "installed")
}

/// Ends the process if a test hangs, which would otherwise keep every other from the driver.
pub struct Turn<G>(G, #[expect(dead_code, reason = "dropping it is the signal")] Sender<()>);

impl<G> Turn<G> {
    pub fn new(guard: G) -> Self {
        let (running, ended) = channel();
        let test = std::thread::current();
        std::thread::spawn(move || {
            if ended.recv_timeout(HANG) == Err(RecvTimeoutError::Timeout) {
                // Past the harness, which would keep it back.
                let message = format!("{} hangs\n", test.name().unwrap_or("a test"));
                _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
                std::process::abort();
            }
        });
        Self(guard, running)
    }
}

impl std::ops::Deref for Turn<Exclusive> {
    type Target = Exclusive;

    fn deref(&self) -> &Exclusive {
        &self.0
    }
}

/// For a test that runs on any driver.
pub fn any_driver() -> Turn<Option<Shared>> {
    // A real driver would spend most of the tests' time making a context for each engine.
    static CONTEXT: OnceLock<Arc<CudaContext>> = OnceLock::new();
    if uses_installed_driver() {
        CONTEXT.get_or_init(|| CudaContext::new(0).unwrap());
    }
    Turn::new((!uses_installed_driver()).then(varflow_stand_in::shared))
}

/// Sole use of the stand-in, or else the end of the test.
macro_rules! stand_in {
    () => {{
        if $crate::support::uses_installed_driver() {
            return eprintln!("skipped: it needs the stand-in driver's controls");
        }
        $crate::support::Turn::new(varflow_stand_in::exclusive())
    }};
}

/// Runs the calling test again in a process of its own, with `VARFLOW_TEST_CHILD` set.
pub fn rerun_alone(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Option<Output> {
    if std::env::var_os("VARFLOW_TEST_CHILD").is_some() {
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    let output = prepare(command.env("VARFLOW_TEST_CHILD", "1")).output().unwrap();
    let (out, errors) = (output.stdout.escape_ascii(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.to_string().contains("1 passed"), "{out}\n{errors}");
    eprint!("{errors}");
    Some(output)
}

pub fn threaded() -> varflow::ThreadedEngine {
    varflow::ThreadedEngine::with_threads(2).unwrap()
}

/// The naive engine, and threaded ones.
pub fn engines() -> impl Iterator<Item = Box<dyn Engine>> {
    let kinds = [(EngineKind::Naive, 1), (EngineKind::Threaded, 1), (EngineKind::Threaded, 4)];
    kinds
        .into_iter()
        .map(|(kind, threads)| Builder::new().kind(kind).threads(threads).build().unwrap())
}

/// What the kernel `mix` computes.
pub fn mixed(x: u32, y: u32, salt: u32) -> u32 {
    y.wrapping_mul(31).wrapping_add(x).wrapping_add(salt)
}

pub fn mix(gpu: &mut Gpu<'_>, x: &Buffer, y: &mut Buffer, salt: u32) -> cuda::Result<()> {
    assert!(x.len() >= LEN && y.len() >= LEN);
    // SAFETY: these are its arguments, and it has a thread for each of `LEN` elements.
    unsafe { gpu.launch(&KERNELS, "mix", ONE_BLOCK, &[&x.as_slice(), &y.as_mut_slice(), &salt]) }
}

pub fn increment(gpu: &mut Gpu<'_>, y: &mut Buffer) -> cuda::Result<()> {
    assert!(y.len() >= LEN);
    // SAFETY: as in `mix`.
    unsafe { gpu.launch(&KERNELS, "increment", ONE_BLOCK, &[&y.as_mut_slice()]) }
}

/// `LEN` copies of `value` on a device.
pub fn filled(queue: &Queue<'_>, device: u32, value: u32) -> Var<Buffer> {
    let variable = queue.var(Buffer::default());
    queue.op("fill").cuda(device).push(variable.write(), move |buffer, gpu| {
        gpu.resize(buffer, LEN)?;
        Ok(gpu.upload(&[value; LEN], buffer)?)
    });
    variable
}

pub fn push_increment(queue: &Queue<'_>, y: &Var<Buffer>) {
    queue.op("increment").cuda(0).push(y.write(), |y, gpu| Ok(increment(gpu, y)?));
}

pub fn push_mix(queue: &Queue<'_>, x: &Var<Buffer>, y: &Var<Buffer>) {
    queue.op("mix").cuda(0).push((x.read(), y.write()), |(x, y), gpu| Ok(mix(gpu, x, y, 0)?));
}

pub fn mixer<'s>(queue: &Queue<'s>, x: &Var<Buffer>, y: &Var<Buffer>) -> Operator<'s> {
    queue.op("mix").cuda(0).operator((x.read(), y.write()), |(x, y), gpu| Ok(mix(gpu, x, y, 0)?))
}

/// The one value that every element has.
pub fn uniform(values: &[u32]) -> u32 {
    assert_eq!(values, [values[0]; LEN]);
    values[0]
}

pub fn fetch(queue: &Queue<'_>, device: u32, variable: &Var<Buffer>) -> varflow::Result<u32> {
    let host = queue.var(PinnedBuffer::default());
    queue.download(device, variable, &host);
    host.with(|host| uniform(host.as_slice()))
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HANG / 2, "it never happened");
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Returns once every write of the variable that has been pushed is issued.
#[track_caller]
pub fn issued<T>(variable: &Var<T>) {
    eventually(|| variable.version_reached() == variable.version());
}

/// Keeps the stand-in's work from retiring, also if the test fails meanwhile.
pub struct Held<'a>(&'a Exclusive);

impl<'a> Held<'a> {
    pub fn new(stand_in: &'a Exclusive) -> Self {
        stand_in.hold(true);
        Self(stand_in)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.hold(false);
    }
}
