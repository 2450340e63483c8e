//! Random programs that use every feature of the engine.

use fastrand::Rng;

pub const VARIABLES: usize = 6;
pub const GROUPS: usize = 3;

/// What a body does after its arithmetic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Succeeds,
    Fails,
    Panics,
    /// Only an asynchronous body can.
    Abandons,
}

#[derive(Clone, Debug)]
pub enum Form {
    Plain,
    Overwrites,
    /// Runs despite failures: passes an input's on to its first output, leaves the second
    /// untouched and writes the rest.
    Tolerant,
    Async,
    /// Its children name its writes by index. Those from `split` on are pushed by a child.
    Nested {
        children: Vec<Op>,
        split: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Op {
    /// Unique in its program; it is also its name.
    pub id: usize,
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    pub form: Form,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub priority: i32,
    pub group: Option<usize>,
}

#[derive(Debug)]
pub enum Step {
    Push(Op, Settings),
    /// Pushes one by one, or replays, the same operators `times` times.
    Reuse {
        ops: Vec<Op>,
        replay: bool,
        times: usize,
        settings: Settings,
    },
    Scope(Vec<Op>),
    ClearFailure(usize),
    /// Drops the variable, and makes another in its place.
    Replace(usize),
    Get {
        variable: usize,
        as_future: bool,
    },
    Cancel(usize),
    /// Waits for the group, and makes another in its place.
    WaitGroup(usize),
    WaitAll,
    Stop,
}

pub struct Program {
    pub steps: Vec<Step>,
    pub ids: usize,
}

/// The arithmetic of every body. It depends on the order of everything that it touches.
pub fn compute<'a>(
    id: usize,
    reads: impl Iterator<Item = (u64, u64)>,
    writes: impl Iterator<Item = &'a mut u64>,
) {
    let mix = |a: u64, b: u64| (a.rotate_left(23) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = reads.fold(id as u64, |hash, (value, version)| mix(mix(hash, value), version));
    writes.for_each(|value| *value = mix(*value, hash));
}

struct Generator {
    rng: Rng,
    ids: usize,
    /// Groups that hold operations whose cancellation the oracle could not replay.
    protected: [bool; GROUPS],
}

impl Generator {
    fn op(&mut self, variables: usize, depth: usize) -> Op {
        let id = self.ids;
        self.ids += 1;
        let rng = &mut self.rng;
        let mut others: Vec<_> = (0..variables).collect();
        rng.shuffle(&mut others);
        let writes = others.split_off(variables - rng.usize(0..=variables.min(3)));
        // With repeats, which are allowed among reads.
        let reads = (0..rng.usize(0..4)).filter_map(|_| rng.choice(&others).copied()).collect();
        let form = match rng.u32(0..20) {
            0..4 => Form::Overwrites,
            4..6 => Form::Tolerant,
            6 => Form::Async,
            7 if depth < 2 => {
                let children: Vec<_> =
                    (0..rng.usize(0..5)).map(|_| self.op(writes.len(), depth + 1)).collect();
                Form::Nested { split: self.rng.usize(0..=children.len()), children }
            }
            _ => Form::Plain,
        };
        let ending = match (self.rng.u32(0..80), &form) {
            (0, _) => Ending::Panics,
            (_, Form::Nested { .. }) => Ending::Succeeds,
            (1, _) => Ending::Fails,
            (2..6, Form::Async) => Ending::Abandons,
            _ => Ending::Succeeds,
        };
        Op { id, reads, writes, form, ending }
    }

    fn ops(&mut self) -> Vec<Op> {
        (0..self.rng.usize(0..8)).map(|_| self.op(VARIABLES, 0)).collect()
    }

    /// Sometimes a chain long enough for a replay to walk it.
    fn recorded_ops(&mut self) -> Vec<Op> {
        let ops = self.ops();
        let repeats = if ops.len() <= 2 { 64 } else { 1 };
        std::iter::repeat_n(ops, repeats).flatten().collect()
    }

    /// Whether a single push ran can be seen afterwards; for children and reused bodies it cannot.
    fn settings(&mut self, single: bool, cancelled: &[bool; GROUPS]) -> Settings {
        let group = Some(self.rng.usize(0..3 * GROUPS)).filter(|&group| group < GROUPS);
        if let Some(group) = group.filter(|&group| !single && !cancelled[group]) {
            self.protected[group] = true;
        }
        Settings { priority: if self.rng.u32(0..8) == 0 { self.rng.i32(-2..3) } else { 0 }, group }
    }
}

/// An `exclusive` program may use calls that affect everyone on the engine.
pub fn generate(seed: u64, length: usize, exclusive: bool) -> Program {
    let mut maker = Generator { rng: Rng::with_seed(seed), ids: 0, protected: [false; GROUPS] };
    let mut cancelled = [false; GROUPS];
    // Programs with few waits build up a backlog.
    let pushes = *maker.rng.choice(&[30, 200, 2_000]).unwrap();
    let mut steps = Vec::new();
    while steps.len() < length {
        let (variable, group) = (maker.rng.usize(0..VARIABLES), maker.rng.usize(0..GROUPS));
        steps.push(match maker.rng.u32(0..pushes) {
            0..3 => Step::Get { variable, as_future: maker.rng.bool() },
            3 => Step::Scope(maker.ops()),
            4 => {
                (cancelled[group], maker.protected[group]) = (false, false);
                Step::WaitGroup(group)
            }
            5 if exclusive => Step::WaitAll,
            6 if exclusive && maker.rng.u32(0..8) == 0 => Step::Stop,
            _ => match maker.rng.u32(0..200) {
                0..16 => Step::ClearFailure(variable),
                16..22 => Step::Replace(variable),
                22..26 => Step::Reuse {
                    ops: maker.recorded_ops(),
                    replay: maker.rng.bool(),
                    times: maker.rng.usize(0..4),
                    settings: maker.settings(false, &cancelled),
                },
                26 if !maker.protected[group] => {
                    cancelled[group] = true;
                    Step::Cancel(group)
                }
                _ => {
                    let op = maker.op(VARIABLES, 0);
                    let settings =
                        maker.settings(!matches!(op.form, Form::Nested { .. }), &cancelled);
                    Step::Push(op, settings)
                }
            },
        });
    }
    steps.extend((0..VARIABLES).map(|variable| Step::Get { variable, as_future: false }));
    steps.extend((0..GROUPS).map(Step::WaitGroup));
    steps.extend(exclusive.then_some(Step::WaitAll));
    Program { steps, ids: maker.ids }
}
