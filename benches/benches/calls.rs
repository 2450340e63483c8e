//! The cost of single calls, on both engines.

use std::time::Instant;

use criterion::{Bencher, Criterion, criterion_group, criterion_main};
use varflow::{Builder, EngineKind, Queue};

/// Times `call` and the work that it leaves behind.
fn with_backlog(bencher: &mut Bencher<'_>, engine: &Queue<'static>, call: impl Fn()) {
    bencher.iter_custom(|calls| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        engine.wait_all().unwrap();
        start.elapsed()
    });
}

fn calls(criterion: &mut Criterion) {
    for kind in [EngineKind::Naive, EngineKind::Threaded] {
        let engine = Builder::new().kind(kind).build().unwrap();
        let engine: &Queue<'static> = &engine;
        let (x, y) = (engine.var(0_u64), engine.var(0_u64));
        let push = || engine.push(x.write(), |x| *x += 1);
        let mut group = criterion.benchmark_group(kind.to_string());
        group.bench_function("push", |bencher| with_backlog(bencher, engine, push));
        group.bench_function("push, two variables", |bencher| {
            with_backlog(bencher, engine, || engine.push((x.read(), y.write()), |(x, y)| *y ^= x));
        });
        group.bench_function("push, named", |bencher| {
            with_backlog(bencher, engine, || engine.op("add").push(x.write(), |x| *x += 1));
        });
        group.bench_function("wait on an idle variable", |bencher| bencher.iter(|| x.get()));
        group.bench_function("push and wait on the variable", |bencher| {
            bencher.iter(|| (push(), x.get()))
        });
        group.bench_function("push and wait for all", |bencher| {
            bencher.iter(|| (push(), engine.wait_all()))
        });
        group.bench_function("make and drop a variable", |bencher| {
            with_backlog(bencher, engine, || drop(engine.var(0_u64)));
        });
        group.bench_function("make and drop a variable with a destructor", |bencher| {
            with_backlog(bencher, engine, || drop(engine.var(String::new())));
        });
    }
}

criterion_group!(benches, calls);
criterion_main!(benches);
