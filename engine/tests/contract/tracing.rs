//! What a trace says of a program.

use std::collections::BTreeSet;
use std::thread;

use serde_json::Value;
use varflow::trace::{self, Outcome, SliceKind, Trace};
use varflow::{Queue, parallel};

use crate::harness::{Gate, MOMENT, fail, hold, on, on_every_engine, on_parallel};

fn traced(engine: &Queue<'static>, program: impl FnOnce()) -> Trace {
    engine.start_tracing();
    program();
    _ = engine.wait_all();
    engine.stop_tracing()
}

fn named<'a>(trace: &'a Trace, name: &str) -> &'a trace::Operation {
    trace.operations.iter().find(|operation| &*operation.name == name).expect(name)
}

/// Each dependency among the program's own operations, as `earlier>later`.
fn edges(trace: &Trace) -> String {
    let own = trace.operations.iter().filter(|operation| !operation.is_internal);
    let edges = own.flat_map(|later| {
        later.after.iter().map(|&index| format!("{}>{}", trace.operations[index].name, later.name))
    });
    Vec::from_iter(edges.collect::<BTreeSet<_>>()).join(" ")
}

#[test]
fn dependencies_are_those_that_the_accesses_imply() {
    on_every_engine(|engine| {
        let (x, y) = (engine.var(0), engine.var(0));
        engine.op("before").push(x.write(), |_| {});
        let trace = traced(&engine, || {
            engine.op("a").push(x.write(), |_| {});
            engine.op("b").push(x.read(), |_| {});
            engine.op("c").push((x.read(), y.write()), |_| {});
            engine.op("d").push(x.write(), |_| {});
            engine.op("e").push((x.write(), y.read()), |_| {});
            engine.op("apart").push((), |()| {});
        });
        engine.op("after").push(x.write(), |_| {});
        assert_eq!(edges(&trace), "a>b a>c b>d c>d c>e d>e");
        assert_eq!(trace.operations.len(), 6);
        for operation in &trace.operations {
            assert!(operation.ready <= operation.started && operation.started <= operation.ended);
            let mut earlier = operation.after.iter().map(|&index| &trace.operations[index]);
            assert!(earlier.all(|earlier| earlier.ended <= operation.ready));
        }
        assert!(engine.stop_tracing().operations.is_empty());
    });
}

#[test]
fn variables_that_reuse_memory_are_not_linked() {
    on_every_engine(|engine| {
        let trace = traced(&engine, || {
            for _ in 0..200 {
                let x = engine.var(0);
                engine.push(x.write(), |_| {});
                engine.wait_all().unwrap();
            }
        });
        assert_eq!(edges(&trace), "");
        assert!(trace.operations[0].name.contains("tracing.rs:"));
    });
}

#[test]
fn replayed_steps_are_traced_one_by_one() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        let step = engine.op("step").operator(x.write(), |x| *x += 1);
        let recording = engine.record([&step; 100]).unwrap();
        let trace = traced(&engine, || (0..3).for_each(|_| engine.replay(&recording)));
        assert_eq!(trace.summary().critical_path, Vec::from_iter(0..300));
    });
}

#[test]
fn failed_and_skipped_bodies_are_marked() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        let trace = traced(&engine, || {
            fail(&engine, "bad", &x);
            engine.op("victim").push(x.read(), |_| {});
        });
        assert_eq!(named(&trace, "bad").outcome, Outcome::Failed);
        assert_eq!(named(&trace, "victim").outcome, Outcome::Skipped);
    });
}

#[test]
fn the_critical_path_passes_through_children_and_completions() {
    on_every_engine(|engine| {
        let x = engine.var(0);
        let trace = traced(&engine, || {
            let completion = hold(&engine, &x);
            engine.op("parent").push_nested(x.write(), |_, children| {
                children.op("child").push((), |()| thread::sleep(MOMENT));
            });
            engine.op("last").push(x.read(), |_| {});
            thread::sleep(MOMENT);
            completion.complete(Ok(()));
        });
        let summary = trace.summary();
        let path = summary.critical_path.iter().map(|&index| &*trace.operations[index].name);
        assert_eq!(Vec::from_iter(path), ["hold", "parent", "child", "last"]);
        assert!((2 * MOMENT..=summary.elapsed).contains(&summary.critical_time));
        assert!(named(&trace, "parent").ended >= named(&trace, "child").ended);
        assert!(named(&trace, "last").ready >= named(&trace, "child").ended);
    });
}

#[test]
fn the_summary_shows_parallelism_that_one_thread_left_unused() {
    on(&[1], &varflow::Builder::new(), |engine| {
        let trace = traced(&engine, || {
            let gate = Gate::default();
            for _ in 0..4 {
                let gate = gate.clone();
                engine.op("nap").push((), move |()| (gate.wait(), thread::sleep(MOMENT)).1);
            }
            gate.open();
        });
        let summary = trace.summary();
        let nap = &summary.names[0];
        assert_eq!((&*nap.name, nap.count, nap.work), ("nap", 4, summary.work()));
        assert!(nap.work >= 4 * MOMENT && nap.waited >= (1 + 2 + 3) * MOMENT);
        assert_eq!(summary.critical_path.len(), 1);
        assert!(summary.possible_speed_up() > 1.0 && summary.possible_speed_up() <= 4.0);
        assert!(summary.utilisation() > 0.0 && summary.utilisation() <= 1.0);
        assert!(summary.to_string().contains("worker 0"), "{summary}");
    });
}

#[test]
fn spans_and_their_helpers_take_time_from_the_body() {
    on_parallel(|engine| {
        let meet = Gate::default().meet(2);
        let trace = traced(&engine, || {
            engine.op("outer").push((), move |()| {
                assert!(trace::is_on());
                let part = |_| (meet(), thread::sleep(MOMENT)).1;
                trace::span("inner", "why", || parallel::for_each(0..2, part));
            });
        });
        let kinds = Vec::from_iter(trace.slices.iter().map(|slice| (slice.kind, &*slice.detail)));
        assert_eq!(kinds[..2], [(SliceKind::Span, "why"), (SliceKind::Help, "why")]);
        let summary = trace.summary();
        assert_eq!((&*summary.names[0].name, summary.names[0].count), ("inner", 1));
        assert!(summary.names[0].work >= 2 * MOMENT);
        let outer = named(&trace, "outer");
        assert!(summary.names[1].work + MOMENT <= outer.returned - outer.started);
        assert!(!trace::is_on());
    });
}

#[test]
fn names_stay_text_in_json() {
    const NAME: &str = "a \"quoted\\\" name\n\0\u{1b}</script> 名\u{2028}";
    on_every_engine(|engine| {
        let x = engine.var(0);
        let trace = traced(&engine, || {
            engine.op(NAME).push(x.write(), |_| trace::span(NAME, NAME, || {}));
            engine.op(NAME).push_async(x.write(), |completion| completion.complete(Ok(())));
        });
        let mut bytes = Vec::new();
        trace.write_json(&mut bytes).unwrap();
        let json: Value = serde_json::from_slice(&bytes).unwrap();
        let events = json["traceEvents"].as_array().unwrap();
        let phase = |phase: &str| Vec::from_iter(events.iter().filter(|it| it["ph"] == phase));
        assert_eq!(Vec::from_iter(phase("X").iter().map(|event| &event["name"])), [NAME; 3]);
        assert_eq!((phase("s").len(), phase("f").len()), (1, 1));
        assert_eq!(phase("M").len(), 1 + engine.threads());
        assert_eq!(phase("C").last().unwrap()["args"]["operations"], 0);
    });
}

#[test]
fn a_long_trace_keeps_its_end_and_counts_the_rest() {
    const COUNT: usize = 700_000;
    on(&[2], &varflow::Builder::new(), |engine| {
        let x = engine.var(0);
        let trace = traced(&engine, || {
            (1..COUNT).for_each(|_| engine.op("many").push(x.write(), |_| {}));
            engine.op("last").push(x.write(), |_| {});
        });
        assert!(trace.forgotten > 0 && trace.operations.len() > 100_000);
        assert_eq!(trace.forgotten as usize + trace.operations.len(), COUNT);
        assert_eq!(&*trace.operations.last().unwrap().name, "last");
        assert_eq!(trace.summary().critical_path.len(), trace.operations.len());
    });
}
