//! Situations that the peer comparison leaves out. Arguments pick rows by a part of their name.

use std::hint::black_box;
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use varflow::{NaiveEngine, Queue, ThreadedEngine, Var, parallel, reads};
use varflow_benches::quantile;
use varflow_benches::workload::mix;

const OPERATIONS: usize = 200_000;

type Measure = fn() -> String;

fn engine() -> ThreadedEngine {
    ThreadedEngine::new().unwrap()
}

/// The median time per operation of `push`, which pushes `count` of them, and the wait after it.
fn per_operation(engine: &Queue<'static>, count: usize, mut push: impl FnMut()) -> String {
    let time = |_| {
        let start = Instant::now();
        push();
        engine.wait_all().unwrap();
        start.elapsed().as_nanos() as f64 / count as f64
    };
    format!("{:.0} ns per operation", quantile(&mut Vec::from_iter((0..7).map(time)), 0.5))
}

fn variables(engine: &Queue<'static>, count: usize) -> Vec<Var<u64>> {
    (0..count).map(|_| engine.var(1)).collect()
}

fn round_robin(engine: &Queue<'_>, variables: &[Var<u64>], count: usize) {
    variables.iter().cycle().take(count).for_each(|x| engine.push(x.write(), |x| *x += 1));
}

fn plain(engine: &Queue<'static>, width: usize, count: usize) -> String {
    let variables = variables(engine, width);
    per_operation(engine, count, || round_robin(engine, &variables, count))
}

fn traced(engine: &Queue<'static>) -> String {
    engine.start_tracing();
    plain(engine, 16, OPERATIONS)
}

fn pushers(count: usize) -> String {
    let engine = engine();
    let variables = variables(&engine, 16 * count);
    per_operation(&engine, OPERATIONS, || {
        thread::scope(|threads| {
            for own in variables.chunks(16) {
                threads.spawn(|| round_robin(&engine, own, OPERATIONS / count));
            }
        });
    })
}

/// `push` is called for each operation, with sixteen variables in turn.
fn each(push: impl Fn(&Queue<'static>, &Var<u64>)) -> String {
    let engine = engine();
    let variables = variables(&engine, 16);
    per_operation(&engine, OPERATIONS, || {
        variables.iter().cycle().take(OPERATIONS).for_each(|x| push(&engine, x))
    })
}

fn fifty_variables() -> String {
    let engine = engine();
    let (inputs, sum) = (variables(&engine, 49), engine.var(0));
    per_operation(&engine, OPERATIONS / 10, || {
        for _ in 0..OPERATIONS / 10 {
            engine.push((reads(&inputs), sum.write()), |(inputs, sum)| {
                *sum += inputs.iter().sum::<u64>()
            });
        }
    })
}

fn new_variable_each<T: Default + Send + Sync + 'static>() -> String {
    let engine = engine();
    per_operation(&engine, OPERATIONS, || {
        (0..OPERATIONS).fold(engine.var(T::default()), |last, _| {
            let next = engine.var(T::default());
            engine.push((last.read(), next.write()), |values| _ = black_box(values));
            next
        });
    })
}

fn in_scope() -> String {
    let engine = engine();
    let variables = variables(&engine, 16);
    per_operation(&engine, OPERATIONS, || {
        engine.scope(|scope| round_robin(scope, &variables, OPERATIONS)).unwrap()
    })
}

fn children() -> String {
    let engine = engine();
    per_operation(&engine, OPERATIONS, || {
        for _ in 0..OPERATIONS / 100 {
            engine.push_nested((), |(), children| {
                round_robin(&children, &[0; 4].map(|x| children.var(x)), 100)
            });
        }
    })
}

fn work(rounds: usize, seed: u64) -> u64 {
    (0..rounds).fold(seed, |value, _| mix(value))
}

/// From the push of an urgent operation to the start of its body.
fn urgent_latency(behind_backlog: bool) -> String {
    let (engine, (sender, receiver)) = (engine(), channel());
    let backlog = variables(&engine, 64);
    let sample = |_| {
        if behind_backlog {
            let mut room =
                backlog.iter().cycle().map(|x| engine.try_push(x.write(), |x| *x = work(500, *x)));
            room.find(Result::is_err);
        } else {
            thread::sleep(Duration::from_millis(1));
        }
        let (sender, start) = (sender.clone(), Instant::now());
        engine.op("urgent").priority(1).push((), move |()| sender.send(start.elapsed()).unwrap());
        receiver.recv().unwrap().as_secs_f64() * 1e6
    };
    let mut samples = Vec::from_iter((0..500).map(sample));
    format!(
        "median {:.1} us, 99th percentile {:.1} us",
        quantile(&mut samples, 0.5),
        quantile(&mut samples, 0.99)
    )
}

/// Both run their loops from one of their own workers, and take turns.
fn split_loop(length: usize) -> String {
    let engine = engine();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(engine.threads()).build().unwrap();
    let time = |split: fn(&mut [u64])| {
        let (mut data, loops, start) = (vec![1; length], 1 + 2_000_000 / length, Instant::now());
        (0..loops).for_each(|_| split(black_box(&mut data)));
        start.elapsed().as_secs_f64() * 1e6 / loops as f64
    };
    fn step(value: &mut u64) {
        *value = work(4, *value);
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        engine
            .scope(|scope| {
                scope.push((), |()| {
                    ours.push(time(|data| {
                        parallel::for_parts(data, |_, part| part.iter_mut().for_each(step))
                    }))
                })
            })
            .unwrap();
        theirs.push(pool.install(|| time(|data| data.par_iter_mut().for_each(step))));
    }
    format!("{:.1} us, rayon {:.1} us", quantile(&mut ours, 0.5), quantile(&mut theirs, 0.5))
}

/// A field of a file under `/proc`, so only on Linux.
fn process_figure(file: &str, label: &str) -> f64 {
    let text = std::fs::read_to_string(file).expect("this row needs Linux");
    let figure = text
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    figure.expect("the field is there")
}

fn memory_behind_a_slow_operation() -> String {
    let before = process_figure("/proc/self/status", "VmHWM:");
    let engine = engine();
    let x = engine.var(0_u64);
    engine.push(x.write(), |_| thread::sleep(Duration::from_secs(1)));
    round_robin(&engine, std::slice::from_ref(&x), 2_000_000);
    assert_eq!(x.get().unwrap(), 2_000_000);
    format!(
        "{:.1} MiB added at the peak",
        (process_figure("/proc/self/status", "VmHWM:") - before) / 1024.0
    )
}

/// The processor time of every thread while `step` is called once a millisecond.
fn load(step: impl Fn(&Queue<'static>, usize)) -> String {
    let engine = engine();
    let used = || {
        let threads = std::fs::read_dir("/proc/self/task").expect("this row needs Linux").flatten();
        let workers =
            threads.filter(|thread| thread.file_name() != *std::process::id().to_string());
        workers
            .map(|thread| process_figure(&format!("{}/schedstat", thread.path().display()), ""))
            .sum::<f64>()
    };
    let (before, start) = (used(), Instant::now());
    for millisecond in 0..1_000 {
        step(&engine, millisecond);
        thread::sleep(
            (start + Duration::from_millis(millisecond as u64 + 1))
                .saturating_duration_since(Instant::now()),
        );
    }
    format!(
        "workers use {:.2}% of a core",
        100.0 * (used() - before) / start.elapsed().as_nanos() as f64
    )
}

fn main() {
    // Memory comes first, while the peak is still low.
    let rows: &[(&str, Measure)] = &[
        ("2 million behind a slow one", memory_behind_a_slow_operation),
        ("idle", || load(|_, _| {})),
        ("one sleeping body", || {
            load(|engine, time| {
                if time == 0 {
                    engine.push((), |()| thread::sleep(Duration::from_secs(1)))
                }
            })
        }),
        ("one push a millisecond", || load(|engine, _| engine.push((), |()| {}))),
        ("1 pusher", || plain(&engine(), 16, OPERATIONS)),
        ("2 pushers", || pushers(2)),
        ("4 pushers", || pushers(4)),
        ("8 pushers", || pushers(8)),
        ("naive engine", || plain(&NaiveEngine::new(), 16, OPERATIONS)),
        ("1 pusher, traced", || traced(&engine())),
        ("naive engine, traced", || traced(&NaiveEngine::new())),
        ("32 workers", || plain(&ThreadedEngine::with_threads(32).unwrap(), 16, OPERATIONS)),
        ("a million live variables", || plain(&engine(), 1_000_000, 1_000_000)),
        ("50 variables", fifty_variables),
        ("1 KiB closures", || {
            let table = black_box([1_u64; 128]);
            each(|engine, x| engine.push(x.write(), move |x| *x += table[*x as usize % 128]))
        }),
        ("a new variable each", new_variable_each::<u64>),
        ("a new variable each, with a destructor", new_variable_each::<String>),
        ("in a scope", in_scope),
        ("children", children),
        ("asynchronous", || {
            each(|engine, x| engine.push_async(x.write(), |done| done.complete(Ok(()))))
        }),
        ("urgent, idle", || urgent_latency(false)),
        ("urgent, behind a full backlog", || urgent_latency(true)),
        ("split loop, 2 thousand items", || split_loop(2_000)),
        ("split loop, 2 million items", || split_loop(2_000_000)),
    ];
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let filters: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, measure) in rows {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            println!("{name:<40} {}", measure());
        }
    }
}
