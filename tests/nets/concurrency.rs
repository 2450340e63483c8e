//! What overlaps, and what keeps its order.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use varflow::{Builder, ErrorKind};
use varflow_ops::net::{CompileOptions, NetDef, NetError, Partition, RunOptions, Workspace};

use crate::support::*;

fn branches() -> NetDef {
    let mut def = NetDef::new("branches");
    def.add("Relu", &["x"], &["t"]);
    def.add("Probe", &["t"], &["left"]).set("id", 0);
    def.add("Probe", &["t"], &["right"]).set("id", 1);
    def.add("Add", &["left", "right"], &["y"]);
    def
}

fn is_engine(error: &NetError, kind: ErrorKind) -> bool {
    matches!(error, NetError::Engine(error) if error.kind() == kind)
}

#[test]
fn two_branches_run_at_once() {
    for wanted in [None, Some(vec!["y".to_owned()])] {
        let engine = threaded(2);
        let workspace = Workspace::new(&engine);
        workspace.feed("x", vector(&[1.0f32, -1.0]));
        let meeting = Counter::default();
        let options = CompileOptions { wanted, ..with_probe(move |_, _| meeting.meet(2)) };
        workspace.compile_with(branches(), &options).unwrap().run().unwrap();
        assert_eq!(floats(&workspace, "y"), [2.0, 0.0]);
    }
}

#[test]
fn the_graph_and_parts_can_be_inspected() {
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    workspace.feed("x", vector(&[1.0f32]));
    let options = with_probe(|_, _| {});
    let net = workspace.compile_with(branches(), &options).unwrap();
    assert_eq!(net.graph().edges().collect::<Vec<_>>(), [(0, 1), (0, 2), (1, 3), (2, 3)]);
    assert_eq!(net.parts(), [[0], [1], [2], [3]]);
    assert_eq!(net.nodes()[3].op_type, "Add");
    assert_eq!(net.inputs().collect::<Vec<_>>(), ["x"]);

    let parts =
        |def, options: &CompileOptions| workspace.compile_with(def, options).unwrap().parts();
    let one_chain = [[0, 1, 2, 3]];
    assert_eq!(parts(branches().with_type("async_simple"), &options), one_chain);
    assert_eq!(parts(NetDef { num_workers: Some(1), ..branches() }, &options), one_chain);
    let mut overridden = options.clone();
    overridden.net_types.override_with("dag,simple").unwrap();
    assert_eq!(parts(branches().with_type("dag"), &overridden), one_chain);
    assert_eq!(parts(branches().with_type("async_dag"), &overridden).len(), 4);

    assert_mentions(overridden.net_types.override_with("dag").unwrap_err(), &["pairs"]);
    assert_mentions(overridden.net_types.override_with("dag,fast").unwrap_err(), &["fast"]);
    let idle = NetDef { num_workers: Some(0), ..branches() };
    assert_mentions(workspace.compile_with(idle, &options).unwrap_err(), &["num_workers"]);
}

#[test]
fn tiny_operators_are_merged_and_a_long_net_needs_no_stack() {
    let check = || {
        let engine = threaded(2);
        let workspace = Workspace::new(&engine);
        workspace.feed("b0", vector(&[3.0f32]));
        let mut def = NetDef::new("long");
        for index in 0..100_000 {
            def.add("Negative", &[&format!("b{index}")], &[&format!("b{}", index + 1)]);
        }
        let net = workspace.compile_with(def, &CompileOptions::wanting(["b100000"])).unwrap();
        assert!((2..1000).contains(&net.parts().len()));
        net.run().unwrap();
        assert_eq!(floats(&workspace, "b100000"), [3.0]);
    };
    thread::Builder::new().stack_size(256 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn successive_runs_overlap() {
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    workspace.feed("x", vector(&[1.0f32]));
    let mut def = NetDef::new("pipeline");
    def.add("Probe", &["x"], &["a"]).set("id", 0);
    def.add("Probe", &["a"], &["b"]).set("id", 1);
    def.add("Probe", &["b"], &["c"]).set("id", 2);
    // The first run cannot end before the second has begun.
    let begun = Counter::default();
    let options = with_probe(move |id, _| match id {
        0 => begun.raise(),
        2 => begun.wait_for(2),
        _ => {}
    });
    let net = workspace.compile_with(def, &options).unwrap();
    let runs = [net.start(), net.start()];
    runs.into_iter().for_each(|run| run.wait().unwrap());
}

#[test]
fn runs_from_many_threads_each_take_one_place() {
    let mut def = NetDef::new("count");
    def.add("Copy", &["total"], &["before"]);
    def.add("Add", &["before", "one"], &["after"]);
    def.add("Copy", &["after"], &["total"]);
    everywhere(|workspace, options| {
        workspace.feed("total", vector(&[0.0f32]));
        workspace.feed("one", vector(&[1.0f32]));
        let net = workspace.compile_with(def.clone(), options).unwrap();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..25).for_each(|_| _ = net.start()));
            }
        });
        assert_eq!(floats(workspace, "total"), [100.0]);
    });
}

#[test]
fn pushes_and_runs_order_themselves() {
    let mut def = NetDef::new("double");
    def.add("Add", &["x", "x"], &["y"]);
    everywhere(|workspace, options| {
        let (engine, net) =
            (workspace.engine(), workspace.compile_with(def.clone(), options).unwrap());
        workspace.feed("x", vector(&[1.0f32]));
        let (x, y) = (workspace.var("x"), workspace.var("y"));
        for _ in 0..10 {
            net.start();
            engine.push((x.write(), y.write()), |(x, y)| std::mem::swap(x, y));
        }
        assert_eq!(floats(workspace, "x"), [1024.0]);
    });
}

/// A net `w += Probe(x)` whose probe signals `entered`, and then waits for `release`.
fn held_update(
    workspace: &Workspace,
    entered: &Counter,
    release: &Counter,
) -> varflow_ops::net::Net {
    workspace.feed("x", vector(&[1.0f32]));
    workspace.feed("w", vector(&[10.0f32]));
    let mut def = NetDef::new("update");
    def.add("Probe", &["x"], &["step"]);
    def.add("Add", &["w", "step"], &["w"]);
    let (entered, release) = (entered.clone(), release.clone());
    let probe = with_probe(move |_, _| {
        entered.raise();
        release.wait_for(1);
    });
    workspace
        .compile_with(def, &CompileOptions { partition: Some(Partition::Singles), ..probe })
        .unwrap()
}

#[test]
fn a_cancelled_run_leaves_the_weights_usable() {
    let (engine, entered, release) = (threaded(2), Counter::default(), Counter::default());
    let workspace = Workspace::new(&engine);
    let (net, group) = (held_update(&workspace, &entered, &release), engine.group());
    let mut run = net.start_with(RunOptions { group: Some(&group), ..RunOptions::default() });
    entered.wait_for(1);
    assert!(is_engine(
        &run.wait_timeout(Duration::from_millis(1)).unwrap_err(),
        ErrorKind::TimedOut
    ));
    group.cancel();
    release.raise();
    assert!(is_engine(&run.wait().unwrap_err(), ErrorKind::Cancelled));
    assert_eq!(floats(&workspace, "w"), [10.0]);
    net.run().unwrap();
    assert_eq!(floats(&workspace, "w"), [11.0]);
    engine.wait_all().unwrap();
}

#[test]
fn try_start_refuses_at_the_limit() {
    let engine = Builder::new().threads(2).pending_limit(8).threaded().unwrap();
    let (workspace, release) = (Workspace::new(&engine), Counter::default());
    let net = held_update(&workspace, &Counter::default(), &release);
    let attempts: Vec<_> = (0..20).map(|_| net.try_start(RunOptions::default())).collect();
    release.raise();
    // Which are let in depends on when their unblocked parts end, but each keeps a place.
    let (started, refused): (Vec<_>, Vec<_>) = attempts.into_iter().partition(Result::is_ok);
    assert!((1..=8).contains(&started.len()));
    assert!(refused.into_iter().all(|run| is_engine(&run.unwrap_err(), ErrorKind::Full)));
    assert_eq!(floats(&workspace, "w"), [10.0 + started.len() as f32]);
}

#[test]
fn an_urgent_run_overtakes_others() {
    let engine = threaded(1);
    let (model, order) = (Workspace::new(&engine), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&order);
    let options = with_probe(move |_, inputs| log.lock().push(inputs.scalar::<i32>(0).unwrap()));
    let mut def = NetDef::new("request");
    def.add("Probe", &["x"], &["y"]);
    let net = model.compile_with(def, &options).unwrap();
    let request = |number: i32| {
        let child = model.child();
        child.feed("x", vector(&[number]));
        net.for_workspace(&child)
    };
    let requests: Vec<_> = (0..200).map(request).collect();
    engine.wait_all().unwrap();

    let release = Counter::default();
    let held = release.clone();
    engine.push((), move |()| held.wait_for(1));
    let start = |(number, net): (usize, &varflow_ops::net::Net)| {
        net.start_with(RunOptions { priority: (number == 199).into(), group: None })
    };
    let runs: Vec<_> = requests.iter().enumerate().map(start).collect();
    release.raise();
    runs.into_iter().for_each(|run| run.wait().unwrap());
    assert!(order.lock()[..100].contains(&199));
}
