//! Nets that are refused, and runs that fail.

use fastrand::Rng;
use varflow_ops::array::Array;
use varflow_ops::net::proto::DeviceOption;
use varflow_ops::net::{CompileOptions, Device, NetDef, NetError, RunOptions, Workspace};

use crate::support::*;

/// Looks up a step in `table`, applies it to the weight, and reports the new weight.
fn training_step() -> NetDef {
    let mut def = NetDef::new("step");
    def.add("Gather", &["table", "index"], &["step"]);
    def.add("Add", &["w", "step"], &["w"]);
    def.add("Copy", &["w"], &["report"]);
    def.add("Negative", &["table"], &["unrelated"]);
    def
}

fn feed_training_step(workspace: &Workspace, index: i32) {
    workspace.feed("table", vector(&[1.0f32, 2.0]));
    workspace.feed("w", vector(&[10.0f32]));
    workspace.feed("index", vector(&[index]));
}

#[test]
fn a_failed_step_leaves_the_weights_usable_and_no_stale_result() {
    everywhere(|workspace, options| {
        feed_training_step(workspace, 0);
        let net = workspace.compile_with(training_step(), options).unwrap();
        net.run().unwrap();

        workspace.feed("index", vector(&[7]));
        workspace.feed("table", vector(&[3.0f32, 4.0]));
        let error = net.run().unwrap_err();
        assert_eq!(error.operator().unwrap().operator.index, 0);
        assert_mentions(&error, &["operator 0", "Gather", "table, index -> step"]);
        assert_eq!(floats(workspace, "w"), [11.0]);
        assert_eq!(workspace.fetch("report").unwrap_err().to_string(), error.to_string());
        assert_eq!(floats(workspace, "unrelated"), [-3.0, -4.0]);

        let failing = net.start();
        workspace.feed("index", vector(&[1]));
        net.start().wait().unwrap();
        failing.wait().unwrap_err();
        assert_eq!(floats(workspace, "report"), [15.0]);
    });
}

#[test]
fn runs_in_one_group_each_return_their_own_result() {
    everywhere(|workspace, options| {
        feed_training_step(workspace, 0);
        let net = workspace.compile_with(training_step(), options).unwrap();
        let group = workspace.engine().group();
        let runs = [7, 0, 8].map(|index| {
            workspace.feed("index", vector(&[index]));
            net.start_with(RunOptions { group: Some(&group), priority: 0 })
        });
        let [first, second, third] = runs.map(|run| run.wait());
        assert_mentions(first.unwrap_err(), &["index 7"]);
        second.unwrap();
        assert_mentions(third.unwrap_err(), &["index 8"]);
        assert_eq!(floats(workspace, "w"), [11.0]);
    });
}

#[test]
fn a_simple_net_stops_at_its_first_failure() {
    everywhere(|workspace, options| {
        feed_training_step(workspace, 7);
        let net = workspace.compile_with(training_step().with_type("simple"), options).unwrap();
        net.run().unwrap_err();
        assert_mentions(workspace.fetch("unrelated").unwrap_err(), &["Gather"]);
        workspace.feed("index", vector(&[0]));
        net.run().unwrap();
        assert_eq!(floats(workspace, "report"), [11.0]);
    });
}

#[test]
fn a_failure_from_outside_the_net_is_returned_and_stays() {
    everywhere(|workspace, options| {
        feed_training_step(workspace, 0);
        let net = workspace.compile_with(training_step(), options).unwrap();
        workspace
            .engine()
            .push_fallible(workspace.var("w").write(), |_| Err("bad checkpoint".into()));
        for _ in 0..2 {
            assert_mentions(net.run().unwrap_err(), &["bad checkpoint"]);
            assert_mentions(workspace.fetch("w").unwrap_err(), &["bad checkpoint"]);
        }
        workspace.feed("w", vector(&[0.0f32]));
        net.run().unwrap();
    });
}

#[test]
fn a_run_that_nobody_waits_for_loses_no_error() {
    for engine in engines() {
        let workspace = Workspace::new(&engine);
        feed_training_step(&workspace, 7);
        workspace.compile(training_step()).unwrap().start();
        assert_mentions(engine.wait_all().unwrap_err(), &["Gather"]);
    }
}

#[test]
fn a_panicking_operator_fails_like_any_other() {
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    workspace.feed("x", vector(&[1.0f32]));
    let mut def = NetDef::new("panic");
    def.add("Probe", &["x"], &["y"]);
    def.add("Negative", &["x"], &["z"]);
    let net = workspace.compile_with(def, &with_probe(|_, _| panic!("on purpose"))).unwrap();
    assert_mentions(net.run().unwrap_err(), &["Probe", "on purpose"]);
    assert_eq!(floats(&workspace, "z"), [-1.0]);
}

const BLOBS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// Operators on `BLOBS`, of which those that gather by `index` can be made to fail.
fn random_net(rng: &mut Rng, len: usize, depth: usize) -> NetDef {
    let mut def = NetDef::new("random");
    for _ in 0..len {
        let [x, y, z] = [(); 3].map(|()| BLOBS[rng.usize(..BLOBS.len())]);
        match rng.u8(..10) {
            0 if x != z => def.add("Gather", &[x, "index"], &[z]),
            1 if depth > 0 => def
                .add("If", &[if rng.bool() { "yes" } else { "no" }], &[])
                .set("then_net", random_net(rng, 3, depth - 1))
                .set("else_net", random_net(rng, 1, depth - 1)),
            2 | 3 => def.add("Tanh", &["seed"], &[z]),
            4..7 => def.add("Tanh", &[x], &[z]),
            _ => def.add("Add", &[x, y], &[z]),
        };
    }
    def
}

#[test]
fn values_and_errors_are_the_same_for_every_partition_and_engine() {
    let engines = engines();
    let mut failed_runs = 0;
    for seed in 0..60 {
        let def = random_net(&mut Rng::with_seed(seed), 14, 2)
            .with_type(["dag", "simple"][seed as usize % 4 / 3]);
        let history = |workspace: Workspace, partition| {
            let mut rng = Rng::with_seed(seed);
            BLOBS
                .iter()
                .chain(&["seed"])
                .for_each(|name| workspace.feed(name, random(&mut rng, &[2])));
            workspace.feed("yes", vector(&[true]));
            workspace.feed("no", vector(&[false]));
            let options =
                CompileOptions { partition: Some(partition), ..CompileOptions::default() };
            let net = workspace.compile_with(def.clone(), &options).unwrap();
            [1, 9, 9, 1].map(|index| {
                workspace.feed("index", vector(&[index, 0]));
                let outcome = net.run().map_err(|error| error.to_string());
                assert!(index == 9 || outcome.is_ok(), "seed {seed}: {outcome:?}");
                (outcome, BLOBS.map(|name| workspace.fetch(name).ok()))
            })
        };
        let reference = history(Workspace::new(&engines[0]), PARTITIONS[0]);
        failed_runs += reference.iter().filter(|(outcome, _)| outcome.is_err()).count();
        for engine in &engines {
            for partition in PARTITIONS {
                assert_eq!(
                    history(Workspace::new(engine), partition),
                    reference,
                    "seed {seed}, {partition:?}"
                );
            }
            engine.wait_all().unwrap();
        }
    }
    assert!(failed_runs > 40);
}

#[test]
fn every_unsupported_operator_is_listed_at_once() {
    let mut branch = NetDef::new("branch");
    branch.add("RoIAlign", &["x"], &["y"]);
    let mut def = NetDef::new("detector");
    for op_type in ["GenerateProposals", "Relu", "BBoxTransform", "GenerateProposals"] {
        def.add(op_type, &["x"], &["y"]);
    }
    def.add("If", &["c"], &[]).set("then_net", branch);
    let error = Workspace::new(&threaded(1)).compile(def).unwrap_err();
    assert_eq!(
        error.to_string(),
        "unsupported operator types: BBoxTransform, GenerateProposals, RoIAlign"
    );
}

#[test]
fn a_net_saved_for_a_missing_gpu_needs_the_device_overridden() {
    let engine = threaded(1);
    let workspace = Workspace::new(&engine);
    workspace.feed("x", vector(&[-1.0f32]));
    let mut def = NetDef::new("gpu");
    def.device_option =
        Some(DeviceOption { device_type: Some(1), device_id: Some(99), ..DeviceOption::default() });
    def.add("CopyCPUToGPU", &["x"], &["on_gpu"]);
    def.add("Abs", &["on_gpu"], &["on_gpu_abs"]);
    def.add("CopyGPUToCPU", &["on_gpu_abs"], &["y"]);
    assert_mentions(workspace.compile(def.clone()).unwrap_err(), &["CUDA", "--device cpu"]);
    let on_cpu = CompileOptions { device: Some(Device::Cpu), ..CompileOptions::default() };
    workspace.compile_with(def, &on_cpu).unwrap().run().unwrap();
    assert_eq!(floats(&workspace, "y"), [1.0]);
}

#[test]
fn inputs_that_are_missing_or_float64_are_explained() {
    let engine = threaded(1);
    let workspace = Workspace::new(&engine);
    let mut def = NetDef::new("sum");
    def.add("Add", &["x", "w"], &["y"]);
    let net = workspace.compile(def).unwrap();
    workspace.feed("w", vector(&[1.0f32]));
    assert_mentions(net.run().unwrap_err(), &["`x` was never fed"]);
    workspace.feed("x", Array::from_slice([1], &[1.0f64]).unwrap());
    assert_mentions(net.run().unwrap_err(), &["`x` is float64", "astype(numpy.float32)"]);
    assert!(matches!(workspace.fetch("z"), Err(NetError::NoSuchBlob(_))));
}
