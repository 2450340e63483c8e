//! Seeded random programs, compared with an oracle that uses no engine.
//!
//! `VARFLOW_TEST_SEEDS` sets how many programs each engine runs, and `VARFLOW_STRESS_OPERATIONS`
//! how long the stress test is.

mod interpreter;
mod oracle;
mod program;

use std::collections::HashMap;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use varflow::{Builder, Engine, EngineKind, Var};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Runs one program, and returns how many operations it had.
fn check(
    engine: &dyn Engine,
    seed: u64,
    exclusive: bool,
    alive: &Arc<AtomicIsize>,
    between_steps: impl FnMut(),
) -> u64 {
    let program = program::generate(seed, if exclusive { 400 } else { 2_000 }, exclusive);
    let (observed, ran) = interpreter::run(engine, &program, alive, between_steps);
    let (expected, operations) = oracle::predict(&program, &ran);
    assert_eq!(observed.len(), expected.len());
    for (index, (observed, expected)) in observed.iter().zip(&expected).enumerate() {
        assert_eq!(observed, expected, "observation {index} of seed {seed} on {engine:?}");
    }
    operations
}

#[test]
fn both_engines_give_the_sequential_values_versions_and_errors() {
    let naive = Builder::new().kind(EngineKind::Naive);
    let threaded = |threads| Builder::new().kind(EngineKind::Threaded).threads(threads);
    let engines = [
        naive.clone(),
        naive.pending_limit(3),
        threaded(1),
        threaded(2),
        threaded(3).pending_limit(8),
        threaded(32),
    ];
    for builder in engines {
        let (engine, alive) = (builder.build().unwrap(), Arc::default());
        for seed in 0..setting("VARFLOW_TEST_SEEDS", 200) {
            check(&*engine, seed, true, &alive, || {});
        }
        drop(engine);
        assert_eq!(alive.load(Relaxed), 0, "values or closures were not dropped");
    }
}

/// Two variables, each with the version that a write saw.
type Versions = [(usize, u64); 2];

/// Variables that all pushers write. Each write logs the versions that it saw, which gives the
/// order that the engine chose.
struct Shared {
    variables: [Var<u64>; 4],
    log: Arc<Mutex<HashMap<Versions, usize>>>,
}

impl Shared {
    fn push(&self, rng: &mut fastrand::Rng) {
        let (a, id, log) = (rng.usize(0..4), rng.usize(..), self.log.clone());
        let b = (a + rng.usize(1..4)) % 4;
        let access = (self.variables[a].write().versioned(), self.variables[b].write().versioned());
        self.variables[a].engine().push(access, move |((x, x_version), (y, y_version))| {
            program::compute(id, [(*x, *y)].into_iter(), [x, y].into_iter());
            log.lock().unwrap().insert([(a, x_version), (b, y_version)], id);
        });
    }

    /// Replays the log in that order, and returns its length.
    fn check(self) -> u64 {
        let results = self.variables.map(|variable| (variable.get().unwrap(), variable.version()));
        let (mut log, mut state) = (self.log.lock().unwrap(), [(0, 0); 4]);
        let length = log.len() as u64;
        while !log.is_empty() {
            let mut pairs = (0..16).map(|pair| (pair / 4, pair % 4));
            let next = pairs
                .find_map(|(a, b)| Some((a, b, log.remove(&[(a, state[a].1), (b, state[b].1)])?)));
            let (a, b, id) = next.expect("the versions that were seen form one order");
            let [x, y] = state.get_disjoint_mut([a, b]).unwrap();
            program::compute(id, [(x.0, y.0)].into_iter(), [&mut x.0, &mut y.0].into_iter());
            (x.1, y.1) = (x.1 + 1, y.1 + 1);
        }
        assert_eq!(results, state);
        length
    }
}

#[test]
fn eight_pushing_threads_match_the_oracle_and_drop_everything() {
    const PUSHERS: u64 = 8;
    let engine = Builder::new().threads(4).pending_limit(4_096).threaded().unwrap();
    let (alive, goal) = (Arc::default(), setting("VARFLOW_STRESS_OPERATIONS", 500_000));
    let (mut operations, mut round) = (0, 0);
    while operations < goal {
        let shared =
            Shared { variables: [0; 4].map(|value| engine.var(value)), log: Arc::default() };
        let pusher = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            check(&engine, seed, false, &alive, || {
                if rng.u8(0..8) == 0 {
                    shared.push(&mut rng)
                }
            })
        };
        operations += thread::scope(|threads| {
            let seeds = round * PUSHERS..(round + 1) * PUSHERS;
            let pushers: Vec<_> = seeds.map(|seed| threads.spawn(move || pusher(seed))).collect();
            pushers.into_iter().map(|pusher| pusher.join().unwrap()).sum::<u64>()
        });
        operations += shared.check();
        round += 1;
    }
    drop(engine);
    assert_eq!(alive.load(Relaxed), 0, "values or closures were not dropped");
    println!("{operations} operations");
}
