//! Random programs of kernels, copies and CPU operations, against running them one at a time.

use fastrand::Rng;
use varflow::cuda::{self, Gpu, PinnedBuffer};
use varflow::{BodyResult, Operator, Pending, Queue, Var, reads};

use crate::support::*;

const BUFFERS: usize = 8;
const HOSTS: usize = 2;

/// How a kernel step gets its result into its variable.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Manner {
    InPlace,
    ThroughScratch,
    /// In a new buffer, dropping the old one.
    Replacing,
    OnAuxiliaryStream,
    /// In place, and then it fails.
    Failing,
}

#[derive(Clone, Debug)]
struct Kernel {
    inputs: Vec<usize>,
    output: usize,
    salt: u32,
    manner: Manner,
}

#[derive(Clone, Debug)]
enum Step {
    Kernel {
        kernel: Kernel,
        priority: i32,
    },
    Replay {
        kernels: Vec<Kernel>,
        times: usize,
    },
    Nested {
        input: usize,
        output: usize,
    },
    Upload {
        host: usize,
        buffer: usize,
    },
    Download {
        buffer: usize,
        host: usize,
    },
    Copy {
        from: usize,
        to: usize,
    },
    OnCpu {
        host: usize,
        salt: u32,
    },
    ClearFailure(usize),
    /// Drops a variable, and makes another in its place.
    Renew {
        buffer: usize,
        value: u32,
    },
    Observe(usize),
}

/// Buffer `i` lives on device `i % devices`.
#[derive(Debug)]
pub struct Program {
    devices: usize,
    steps: Vec<Step>,
}

impl Kernel {
    fn random(rng: &mut Rng, devices: usize, manners: &[Manner]) -> Self {
        let mut local: Vec<_> = (rng.usize(..devices)..BUFFERS).step_by(devices).collect();
        rng.shuffle(&mut local);
        let (inputs, manner) = (local[1..rng.usize(2..=4)].to_vec(), *rng.choice(manners).unwrap());
        Self { inputs, output: local[0], salt: rng.u32(..), manner }
    }

    fn run(&self, gpu: &mut Gpu<'_>, inputs: &[&Buffer], output: &mut Buffer) -> BodyResult {
        let mix_all = |gpu: &mut Gpu<'_>, output: &mut Buffer| {
            inputs.iter().try_for_each(|input| mix(gpu, input, output, self.salt))
        };
        match self.manner {
            Manner::InPlace => mix_all(gpu, output)?,
            Manner::OnAuxiliaryStream => gpu.auxiliary(|gpu| mix_all(gpu, output))?,
            Manner::Failing => mix_all(gpu, output).map(|()| Err("as planned"))??,
            Manner::ThroughScratch | Manner::Replacing => {
                let mut scratch = gpu.alloc(LEN)?;
                gpu.copy(&*output, &mut scratch)?;
                mix_all(gpu, &mut scratch)?;
                match self.manner {
                    Manner::Replacing => *output = scratch,
                    _ => gpu.copy(&scratch, output)?,
                }
            }
        }
        Ok(())
    }
}

impl Program {
    fn random(seed: u64, devices: usize) -> Self {
        use Manner::*;
        let rng = &mut Rng::with_seed(seed);
        let mut manners =
            [InPlace, InPlace, ThroughScratch, Replacing, OnAuxiliaryStream].repeat(5);
        manners.extend(rng.bool().then_some(Failing));
        let step = |_| {
            let (buffer, host, salt) = (rng.usize(..BUFFERS), rng.usize(..HOSTS), rng.u32(..));
            let kernel = Kernel::random(rng, devices, &manners);
            match rng.u8(..24) {
                0..10 => Step::Kernel { kernel, priority: rng.i32(-5..=5) / 5 },
                10..12 => {
                    let kernels =
                        (0..rng.usize(..6)).map(|_| Kernel::random(rng, devices, &manners));
                    Step::Replay { kernels: kernels.collect(), times: rng.usize(1..5) }
                }
                12 => Step::Nested { input: kernel.inputs[0], output: kernel.output },
                13..15 => Step::Upload { host, buffer },
                15..17 => Step::Download { buffer, host },
                17..19 => {
                    Step::Copy { from: buffer, to: (buffer + rng.usize(1..BUFFERS)) % BUFFERS }
                }
                19 => Step::OnCpu { host, salt },
                20 => Step::ClearFailure(buffer),
                21 => Step::Renew { buffer, value: salt },
                _ => Step::Observe(host),
            }
        };
        let mut steps: Vec<_> = (0..60).map(step).collect();
        for buffer in 0..BUFFERS {
            steps.extend([Step::Download { buffer, host: 0 }, Step::Observe(0)]);
        }
        Self { devices, steps }
    }

    /// A program on one device, in which every dependency is one between kernels' arguments.
    pub fn of_kernels(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let kernel =
            |_| Step::Kernel { kernel: Kernel::random(rng, 1, &[Manner::InPlace]), priority: 0 };
        Self { devices: 1, steps: (0..20).map(kernel).collect() }
    }

    /// Returns once the whole program has been issued.
    pub fn issue(&self, queue: &Queue<'static>) {
        Machine::run(self, queue).buffers.iter().for_each(issued);
    }
}

/// A variable's value unless it is failed, and its version.
type Seen = (Option<u32>, u64);

/// A variable, as running one operation at a time leaves it.
#[derive(Clone, Copy, Default)]
struct Cell {
    value: u32,
    failed: bool,
    version: u64,
}

impl Cell {
    fn write(&mut self, inputs: &[Cell], salt: u32) {
        self.version += 1;
        self.failed |= inputs.iter().any(|input| input.failed);
        if !self.failed {
            self.value = inputs.iter().fold(self.value, |y, x| mixed(x.value, y, salt));
        }
    }

    fn overwrite(&mut self, from: Cell) {
        let value = if from.failed { self.value } else { from.value };
        *self = Self { value, failed: from.failed, version: self.version + 1 };
    }
}

fn oracle(program: &Program) -> (Vec<Seen>, Vec<u64>) {
    let fresh = |value| Cell { value, failed: false, version: 1 };
    let mut buffers: [Cell; BUFFERS] = std::array::from_fn(|index| fresh(index as u32));
    let (mut hosts, mut seen) = ([Cell::default(); HOSTS], Vec::new());
    let run = |buffers: &mut [Cell; BUFFERS], kernel: &Kernel| {
        let inputs: Vec<_> = kernel.inputs.iter().map(|&input| buffers[input]).collect();
        buffers[kernel.output].write(&inputs, kernel.salt);
        buffers[kernel.output].failed |= kernel.manner == Manner::Failing;
    };
    for step in &program.steps {
        let (before, b) = (buffers, &mut buffers);
        match *step {
            Step::Kernel { ref kernel, .. } => run(b, kernel),
            Step::Replay { ref kernels, times } => {
                (0..times).flat_map(|_| kernels).for_each(|kernel| run(b, kernel));
            }
            Step::Nested { input, output } => b[output].write(&[before[input]; 2], 0),
            Step::Upload { host, buffer } => b[buffer].overwrite(hosts[host]),
            Step::Download { buffer, host } => hosts[host].overwrite(before[buffer]),
            Step::Copy { from, to } => b[to].overwrite(before[from]),
            Step::OnCpu { host, salt } => hosts[host].write(&[Cell::default()], salt),
            Step::ClearFailure(buffer) => b[buffer].overwrite(fresh(before[buffer].value)),
            Step::Renew { buffer, value } => b[buffer] = fresh(value),
            Step::Observe(host) => {
                let Cell { value, failed, version } = hosts[host];
                seen.push(((!failed).then_some(value), version));
            }
        }
    }
    (seen, buffers.map(|buffer| buffer.version).into())
}

struct Machine<'a> {
    queue: &'a Queue<'static>,
    devices: usize,
    buffers: Vec<Var<Buffer>>,
    hosts: Vec<Var<PinnedBuffer<u32>>>,
    observed: Vec<(Pending<u32>, u64)>,
}

impl<'a> Machine<'a> {
    fn run(program: &Program, queue: &'a Queue<'static>) -> Self {
        let (devices, device) = (program.devices, queue.cuda_device(0).unwrap());
        let buffers =
            (0..BUFFERS).map(|at| filled(queue, (at % devices) as u32, at as u32)).collect();
        let hosts = (0..HOSTS).map(|_| queue.var(device.pinned(LEN).unwrap())).collect();
        let mut machine = Self { queue, devices, buffers, hosts, observed: Vec::new() };
        program.steps.iter().for_each(|step| machine.push(step));
        machine
    }

    fn home(&self, buffer: usize) -> u32 {
        (buffer % self.devices) as u32
    }

    fn operator(&self, kernel: &Kernel) -> Operator<'static> {
        let inputs = reads(kernel.inputs.iter().map(|&input| &self.buffers[input]));
        let (access, kernel) = ((inputs, self.buffers[kernel.output].write()), kernel.clone());
        self.queue
            .unnamed()
            .cuda(self.home(kernel.output))
            .operator(access, move |(inputs, output), gpu| {
                kernel.run(gpu, &Vec::from_iter(inputs), output)
            })
    }

    fn push(&mut self, step: &Step) {
        let Self { queue, ref buffers, ref hosts, .. } = *self;
        match *step {
            Step::Kernel { ref kernel, priority } => {
                queue.unnamed().priority(priority).push_operator(&self.operator(kernel));
            }
            Step::Replay { ref kernels, times } => {
                let operators: Vec<_> =
                    kernels.iter().map(|kernel| self.operator(kernel)).collect();
                let recording = queue.record(&operators).unwrap();
                (0..times).for_each(|_| queue.replay(&recording));
            }
            Step::Nested { input, output } => {
                let (access, home) =
                    ((buffers[input].read(), buffers[output].write()), self.home(output));
                queue.push_nested(access, move |(x, y), children| {
                    let y = children.var(y);
                    for _ in 0..2 {
                        let child = children.unnamed().cuda(home);
                        child.push(y.write(), move |y, gpu| Ok(mix(gpu, x, y, 0)?));
                    }
                });
            }
            Step::Upload { host, buffer } => {
                queue.upload(self.home(buffer), &hosts[host], &buffers[buffer])
            }
            Step::Download { buffer, host } => {
                queue.download(self.home(buffer), &buffers[buffer], &hosts[host]);
            }
            Step::Copy { from, to } => {
                queue.copy_to_device(self.home(to), &buffers[from], &buffers[to])
            }
            Step::OnCpu { host, salt } => queue.push(hosts[host].write(), move |host| {
                host.as_mut_slice().iter_mut().for_each(|value| *value = mixed(0, *value, salt));
            }),
            Step::ClearFailure(buffer) => buffers[buffer].clear_failure(),
            Step::Renew { buffer, value } => {
                self.buffers[buffer] = filled(queue, self.home(buffer), value)
            }
            Step::Observe(host) => {
                let value = hosts[host].with_async(|host| uniform(host.as_slice()));
                self.observed.push((value, hosts[host].version()));
            }
        }
    }
}

fn check(seed: u64) {
    let devices = 1 + seed as usize % cuda::device_count().unwrap().min(2) as usize;
    let program = Program::random(seed, devices);
    for engine in engines() {
        let Machine { buffers, observed, .. } = Machine::run(&program, &engine);
        let seen = observed.into_iter().map(|(value, version)| (value.wait().ok(), version));
        let seen: Vec<_> = seen.collect();
        for failure in engine.wait_all().err().iter().flat_map(varflow::Error::failures) {
            assert!(failure.to_string().ends_with("as planned"), "seed {seed}: {failure}");
        }
        let versions = buffers.iter().map(|buffer| buffer.version_reached()).collect();
        assert_eq!(
            (seen, versions),
            oracle(&program),
            "seed {seed}, {}: {program:#?}",
            engine.kind()
        );
    }
}

#[test]
fn programs_compute_what_the_oracle_does() {
    let _driver = any_driver();
    (0..40).for_each(check);
}

#[test]
fn programs_race_nowhere_and_leak_nothing() {
    let stand_in = stand_in!();
    for seed in 100..400 {
        stand_in.seed(seed);
        check(seed);
        let complaints = [stand_in.take_reports(), stand_in.rejections(), stand_in.leaks()];
        assert_eq!(complaints.concat(), [""; 0], "seed {seed}");
    }
    assert!(stand_in.calls("cuGraphLaunch") > 100 && stand_in.calls("cuMemcpyPeerAsync") > 100);
}
