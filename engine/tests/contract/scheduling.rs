//! Who runs bodies, within which budget, and in what order of preference.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use varflow::{Builder, parallel};

use crate::harness::*;

#[test]
fn every_worker_runs_though_nobody_waits_and_no_push_runs_a_body() {
    on_threaded(|engine| {
        let (gate, pusher) = (Gate::default(), thread::current().id());
        for _ in 0..engine.threads() {
            let meet = gate.meet(engine.threads());
            engine.push((), move |()| {
                assert_ne!(thread::current().id(), pusher);
                meet();
            });
        }
        gate.wait_for(engine.threads());
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_long_body_among_tiny_ones_keeps_nothing_from_other_workers() {
    on_parallel(|engine| {
        let x = engine.var(0);
        for _ in 0..5 {
            let gate = Gate::default();
            (0..20_000).for_each(|_| engine.push(x.write(), |x| *x += 1));
            for meet in [gate.meet(2), gate.meet(2)] {
                engine.push((), move |()| meet());
            }
            gate.wait_for(2);
        }
    });
}

#[test]
fn a_wait_on_a_variable_runs_nothing_but_its_writers() {
    on_threaded(|engine| {
        let (x, waiter) = (engine.var(0), thread::current().id());
        for round in 1..=2_000 {
            let unrelated = move |()| assert_ne!(thread::current().id(), waiter);
            if round % 2 == 0 {
                engine.push((), unrelated);
            }
            engine.push(x.write(), |x| *x += 1);
            if round % 3 == 0 {
                engine.push(x.read(), move |_| unrelated(()));
            }
            assert_eq!(x.get().unwrap(), round);
        }
        engine.push(x.write(), move |_| assert_ne!(thread::current().id(), waiter));
        x.get_timeout(Duration::MAX).unwrap();
        engine.wait_all_timeout(Duration::MAX).unwrap();
    });
}

#[test]
fn helping_threads_stay_within_the_budget() {
    on(&[0, 1, 2, 3], &Builder::new(), |engine| {
        let (running, budget) = (AtomicUsize::new(0), engine.threads());
        let body = || {
            assert!(running.fetch_add(1, SeqCst) < budget);
            thread::yield_now();
            running.fetch_sub(1, SeqCst);
        };
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| {
                    for _ in 0..100 {
                        let scope = engine.scope(|scope| {
                            scope.push((), |()| body());
                            scope.push((), |()| parallel::for_each(0..4, |_| body()));
                        });
                        scope.unwrap();
                    }
                });
            }
        });
    });
}

#[test]
fn a_split_loop_uses_the_workers_and_runs_no_other_body_inside_it() {
    on_parallel(|engine| {
        let (gate, threads) = (Gate::default(), engine.threads());
        let (meet, other) = (gate.meet(threads), engine.var(None));
        let (queue, written) = (other.engine(), other.clone());
        engine.push((), move |()| {
            let used = Mutex::new(HashSet::new());
            parallel::for_each(0..parallel::threads(), |_| {
                used.lock().unwrap().insert(thread::current().id());
                meet();
            });
            assert_eq!(used.into_inner().unwrap().len(), threads);
            queue.push(written.write(), |id| *id = Some(thread::current().id()));
            let own = thread::current().id();
            parallel::for_each(0..threads, |_| thread::sleep(MOMENT));
            queue.push(written.read(), move |id| assert_ne!(*id, Some(own)));
            while written.version_reached() == 0 {
                parallel::for_ranges(100, |_| thread::yield_now());
            }
        });
        engine.wait_all().unwrap();
        engine.wait_all().unwrap();
    });
}

#[test]
fn split_loops_cover_every_index_once_and_nest() {
    on_every_engine(|engine| {
        engine.push((), |()| {
            for length in [0, 1, 2, 31, 32, 33, 4_097, 100_000] {
                let visits: Vec<_> = (0..length).map(|_| AtomicUsize::new(0)).collect();
                parallel::for_each(0..3, |_| {
                    parallel::for_ranges(length, |range| {
                        visits[range].iter().for_each(|n| _ = n.fetch_add(1, SeqCst))
                    });
                });
                assert!(visits.iter().all(|count| count.load(SeqCst) == 3));
            }
            let covered = Mutex::new(0_u128);
            parallel::for_ranges(usize::MAX, |range| {
                *covered.lock().unwrap() += range.len() as u128
            });
            assert_eq!(covered.into_inner().unwrap(), usize::MAX as u128);
        });
        engine.wait_all().unwrap();
    });
    assert_eq!(parallel::threads(), 1);
}

#[test]
fn a_panic_in_a_split_loop_fails_its_operation() {
    on_every_engine(|engine| {
        let endless = || {
            parallel::for_each(0_u64.., |index| {
                if index == 1_000 {
                    panic_quietly("part")
                }
            })
        };
        engine.op("loop").push((), move |()| endless());
        assert!(engine.wait_all().unwrap_err().to_string().ends_with("panicked: part"));
        assert!(catch_unwind(AssertUnwindSafe(endless)).is_err());
    });
}

#[test]
fn larger_priorities_overtake_a_backlog_but_no_dependency() {
    on(&[1], &Builder::new(), |engine| {
        let (log, x) = (Arc::new(Mutex::new(Vec::new())), engine.var(()));
        let release = occupy_workers(&engine);
        let push = |priority, entry: i32, writes: bool| {
            let access = writes.then(|| x.write());
            let log = log.clone();
            engine.op("").priority(priority).push(access, move |_| log.lock().unwrap().push(entry));
        };
        push(0, 100, true);
        (0..10_000).for_each(|_| push(0, 0, false));
        push(1, 1, false);
        push(9, 9, true);
        push(2, 2, false);
        push(-1, -1, false);
        release.open();
        engine.wait_all_timeout(Duration::MAX).unwrap();
        let log = log.lock().unwrap();
        assert_eq!(log[..4], [2, 1, 100, 9]);
        assert!(log.iter().position(|&entry| entry == -1) > Some(4));
    });
}
