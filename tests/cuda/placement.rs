//! Where operators run, and how arrays get there.

use std::sync::Arc;

use varflow_ops::array::{Blob, Device};
use varflow_ops::net::{NetDef, Statistics, Workspace};

use crate::support::{assert_mentions, everywhere, floats, threaded, vector};
use crate::{FIRST, SECOND, on};

fn home(workspace: &Workspace, name: &str) -> Device {
    let device = |blob: &Blob| match blob {
        Blob::Device(array) => Device::Cuda(array.buffer().device().unwrap()),
        _ => Device::Cpu,
    };
    workspace.var(name).with(device).unwrap()
}

#[test]
fn device_options_place_operators_and_copies_cross() {
    let _gpu = driver_with!(2);
    let mut def = NetDef::new("tour");
    def.add("CopyCPUToGPU", &["x"], &["a"]).on(FIRST);
    def.add("Sqr", &["a"], &["b"]).on(FIRST);
    def.add("Copy", &["b"], &["c"]).on(SECOND);
    def.add("Add", &["c", "a"], &["d"]).on(SECOND);
    def.add("CopyGPUToCPU", &["d"], &["e"]).on(SECOND);
    def.add("EnsureCPUOutput", &["b"], &["f"]).on(FIRST);
    def.add("Sub", &["d", "f"], &["g"]);
    everywhere(|workspace, options| {
        let net = workspace.compile_with(def.clone(), options).unwrap();
        for x in [2.0f32, 3.0] {
            workspace.feed("x", vector(&[x]));
            net.run().unwrap();
            let homes = ["a", "b", "c", "d", "e", "f", "g"].map(|name| home(workspace, name));
            assert_eq!(
                homes,
                [FIRST, FIRST, SECOND, SECOND, Device::Cpu, Device::Cpu, Device::Cpu]
            );
            assert_eq!(["e", "g"].map(|name| floats(workspace, name)), [[x * x + x], [x]]);
        }
    });
}

#[test]
fn what_has_no_kernel_runs_on_the_cpu() {
    let _gpu = driver_with!(2);
    let mut def = NetDef::new("mixed");
    def.add("Sqr", &["x"], &["y"]);
    def.add("Floor", &["y"], &["y"]);
    def.add("Negative", &["y"], &["y"]);
    def.add("Copy", &["n"], &["m"]);
    def.add("Add", &["m", "n"], &["m"]);
    let engine = threaded(2);
    let (workspace, statistics) = (Workspace::new(&engine), Arc::new(Statistics::default()));
    workspace.feed("x", vector(&[1.5f32]));
    workspace.feed("n", vector(&[4.0f64]));
    let net = workspace.compile_with(def, &on(SECOND)).unwrap();
    net.observe(statistics.clone());
    net.run().unwrap();
    let ran: Vec<_> = net.nodes().iter().flat_map(|node| statistics.devices_of(node)).collect();
    assert_eq!(ran, [SECOND, Device::Cpu, SECOND, SECOND, Device::Cpu]);
    assert_eq!(floats(&workspace, "y"), [-2.0]);
    assert_eq!(workspace.fetch("m").unwrap(), vector(&[8.0f64]));
}

#[test]
fn state_follows_the_nets_that_update_it_and_is_saved() {
    let _gpu = driver_with!(2);
    let mut def = NetDef::new("double");
    def.add("Add", &["w", "step"], &["w"]);
    let (engine, folder) = (threaded(2), tempfile::tempdir().unwrap());
    let workspace = Workspace::new(&engine);
    workspace.feed("w", vector(&[0.0f32]));
    let nets = [Device::Cpu, FIRST, SECOND]
        .map(|device| workspace.compile_with(def.clone(), &on(device)).unwrap());
    for (step, net) in [1, 1, 2, 0, 2, 1].into_iter().enumerate() {
        workspace.feed("step", vector(&[10f32.powi(step as i32)]));
        nets[net].start();
    }
    workspace.save(folder.path().join("saved.npz")).unwrap();
    let restored = Workspace::new(&engine);
    restored.load(folder.path().join("saved.npz")).unwrap();
    assert_eq!((home(&workspace, "w"), floats(&restored, "w")), (FIRST, vec![111_111.0]));
}

#[test]
fn unchanged_weights_are_uploaded_once_and_steady_runs_become_graphs() {
    let gpu = stand_in!();
    let mut def = NetDef::new("serve");
    def.add("CopyCPUToGPU", &["x"], &["y"]);
    for _ in 0..5 {
        def.add("Mul", &["y", "w"], &["y"]);
    }
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    workspace.feed("w", vector(&[2.0f32]));
    let net = workspace.compile_with(def, &on(FIRST)).unwrap();
    let serve = |requests: std::ops::Range<u8>| {
        for x in requests.map(f32::from) {
            workspace.feed("x", vector(&[x]));
            net.start();
            assert_eq!(floats(&workspace, "y"), [32.0 * x]);
        }
    };
    serve(0..5);
    gpu.reset_counts();
    serve(5..15);
    let calls = ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch", "cuLaunchKernel", "cuMemAlloc_v2"];
    assert_eq!(calls.map(|symbol| gpu.calls(symbol)), [10, 10, 0, 0]);
}

#[test]
fn a_missing_device_is_refused() {
    let _gpu = stand_in!();
    let mut def = NetDef::new("far");
    def.add("Relu", &["x"], &["y"]).on(Device::Cuda(2));
    let engine = threaded(1);
    let error = Workspace::new(&engine).compile(def).unwrap_err();
    assert_mentions(error, &["Relu", "cuda:2", "devices is 2", "--device cpu"]);
}
