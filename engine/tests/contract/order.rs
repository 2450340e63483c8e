//! Sequential meaning, order, versions and misuse.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use varflow::{ErrorKind, List, NaiveEngine, merge, reads, reads_at, writes, writes_at};

use crate::harness::*;

#[test]
fn reads_see_exactly_the_writes_pushed_before_them() {
    on_every_engine(|engine| {
        let x = engine.var(0_u32);
        let seen: Vec<_> = (0..5_000).map(|_| engine.var(0)).collect();
        for copy in &seen {
            engine.push(x.write(), |x| *x += 1);
            engine.push((x.read(), copy.write()), |(x, copy)| *copy = *x);
        }
        assert!(seen.iter().zip(1..).all(|(copy, expected)| copy.get().unwrap() == expected));
    });
}

#[test]
fn adjacent_reads_overlap() {
    on_parallel(|engine| {
        let (x, gate) = (engine.var(()), Gate::default());
        for _ in 0..engine.threads() {
            let meet = gate.meet(engine.threads());
            engine.push(x.read(), move |()| meet());
        }
        engine.wait_all().unwrap();
    });
}

#[test]
fn a_push_joins_all_its_variables_at_once() {
    on_every_engine(|engine| {
        let (a, b) = (engine.var(Vec::new()), engine.var(Vec::new()));
        thread::scope(|threads| {
            for (pusher, (first, second)) in
                [(&a, &b), (&b, &a), (&a, &b), (&b, &a)].into_iter().enumerate()
            {
                let engine = &engine;
                threads.spawn(move || {
                    for step in 0..2_000 {
                        engine.push((first.write(), second.write()), move |(first, second)| {
                            first.push((pusher, step));
                            second.push((pusher, step));
                        });
                    }
                });
            }
        });
        assert_eq!(a.with(Vec::len).unwrap(), 8_000);
        assert_eq!(a.get().unwrap(), b.get().unwrap());
    });
}

#[test]
fn the_naive_engine_runs_everything_in_push_order_on_the_caller() {
    let (engine, log) = (NaiveEngine::new(), std::sync::Mutex::new(Vec::new()));
    let note = |step| log.lock().unwrap().push((step, thread::current().id()));
    let scope = engine.scope(|scope| {
        let held = hold(scope, &scope.var(()));
        scope.op("low").priority(-1).push((), |()| note(1));
        scope.push_nested((), |(), children| {
            children.push_nested((), |(), children| children.push((), |()| note(2)));
            children.push((), |()| note(3));
        });
        scope.op("urgent").priority(9).push((), |()| note(4));
        note(0);
        held.complete(Ok(()));
        note(5);
    });
    scope.unwrap();
    assert_eq!(
        *log.lock().unwrap(),
        Vec::from_iter((0..6).map(|step| (step, thread::current().id())))
    );
}

#[test]
fn versions_count_writes_failed_and_skipped_ones_too() {
    on_every_engine(|engine| {
        let (x, seen) = (engine.var(0), engine.var(Vec::new()));
        let held = hold(&engine, &x);
        engine
            .push((x.read().versioned(), seen.write()), |((_, version), seen)| seen.push(version));
        fail(&engine, "fails", &x);
        engine.push(x.write(), |_| unreachable!());
        engine.push((x.overwrite().versioned(), seen.write()), |((_, version), seen)| {
            seen.push(version)
        });
        assert_eq!((x.version(), x.version_reached()), (4, 0));
        held.complete(Ok(()));
        assert_eq!(seen.get().unwrap(), [1, 3]);
        assert_eq!(blamed(engine.wait_all()), ["fails"]);
        assert_eq!((x.version(), x.version_reached()), (4, 4));
    });
}

#[test]
fn misuse_is_refused_before_anything_changes() {
    on_every_engine(|engine| {
        let (x, y, foreign) = (engine.var(1), engine.var(2), NaiveEngine::new().var(3));
        let refusals = [
            engine.try_push((y.write(), x.write(), x.read()), |_| {}).unwrap_err().error,
            engine.try_push((x.read(), x.clone().write()), |_| {}).unwrap_err().error,
            engine.try_push(writes([&x, &y, &x]), |_| {}).unwrap_err().error,
            engine.try_push((y.write(), foreign.read()), |_| {}).unwrap_err().error,
            engine
                .op("")
                .group(&NaiveEngine::new().group())
                .try_push(y.write(), |_| {})
                .unwrap_err()
                .error,
        ];
        let (aliased, foreign) = (ErrorKind::Aliased, ErrorKind::Foreign);
        assert_eq!(
            refusals.map(|error| error.kind()),
            [aliased, aliased, aliased, foreign, foreign]
        );
        assert!(
            catch_unwind(AssertUnwindSafe(|| engine.push((x.write(), x.write()), |_| {}))).is_err()
        );
        assert!(
            catch_unwind(AssertUnwindSafe(|| _ = reads_at(std::slice::from_ref(&x), &[1_usize])))
                .is_err()
        );
        assert_eq!((x.version(), y.version()), (0, 0));

        engine.push((x.read(), x.read(), y.write()), |(a, b, y)| *y += a + b);
        assert_eq!(y.get().unwrap(), 4);
    });
}

#[test]
fn every_form_of_access_set_gives_the_right_values() {
    on_every_engine(|engine| {
        let v: Vec<_> = (0..400).map(|value| engine.var(value)).collect();
        let (read, written) = merge(reads([&v[1], &v[2], &v[1], &v[3]]), writes([&v[3], &v[3]]));
        engine.push((read, written), |(read, mut written)| {
            assert_eq!((read.len(), written.len()), (2, 1));
            written[0] += read[0] * 100 + read[1] * 10;
        });
        engine.push(
            (reads_at(&v, &[3_u32, 3]), writes_at(&v, &[5_usize, 4])),
            |(read, written)| {
                written.into_iter().for_each(|value| *value += read.iter().sum::<i32>());
            },
        );
        let optional = (Some(v[6].write()), None::<List<varflow::access::Read<i32>>>);
        engine.push(optional, |(six, nothing)| *six.unwrap() *= i32::from(nothing.is_none()) * 2);
        engine.push((reads(&v[1..]), vec![v[0].write()]), |(all, mut sum)| {
            *sum.get_mut(0).unwrap() = all.iter().sum()
        });
        let first = [3, 4, 5, 6].map(|index| v[index].get().unwrap());
        assert_eq!(first, [123, 250, 251, 12]);
        assert_eq!(v[0].get().unwrap(), (0..400).sum::<i32>() + 120 + 246 + 246 + 6);
    });
}

#[test]
fn values_and_closures_of_any_size_and_alignment_arrive_whole() {
    #[derive(Clone, Copy)]
    #[repr(align(256))]
    struct Aligned(u8);

    on_every_engine(|engine| {
        let (large, aligned) = (engine.var([1_u64; 1000]), engine.var(Aligned(1)));
        let (table, step) = ([2_u64; 1000], Aligned(3));
        for _ in 0..100 {
            engine.push(large.write(), move |large| {
                large.iter_mut().zip(table).for_each(|(a, b)| *a += b)
            });
            engine.push(aligned.write(), move |aligned| {
                assert!((&raw const *aligned).is_aligned() && (&raw const step).is_aligned());
                aligned.0 = aligned.0.wrapping_add(step.0);
            });
        }
        assert_eq!(large.into_inner().unwrap(), [201; 1000]);
        assert_eq!(aligned.into_inner().unwrap().0, 45);
    });
}
