//! `RecurrentNetwork` and its gradient.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use varflow_ops::array::{Array, DType};
use varflow_ops::net::{CompileOptions, NetDef, OperatorDef, Workspace};
use varflow_ops::operators::Inputs;

use crate::observers::Log;
use crate::support::*;

const BATCH: usize = 2;
const SIZE: usize = 3;
const PARAMS: [&str; 2] = ["w", "b"];

/// A recurrent operator with one state. Its step reads `x_t` and `h_prev`, and writes `h`.
fn recurrent(step: NetDef) -> NetDef {
    let mut def = NetDef::new("rnn");
    def.add("RecurrentNetwork", &["x", "h0", "w", "b"], &["all", "last", "scratch"])
        .set("step_net", step)
        .set("recurrent_states", ["states"])
        .set("initial_recurrent_state_ids", [1])
        .set("link_internal", ["x_t", "h_prev", "h"])
        .set("link_external", ["x", "states", "states"])
        .set("link_offset", [0, 0, 1])
        .set("alias_src", ["states", "states"])
        .set("alias_dst", ["all", "last"])
        .set("alias_offset", [1, -1]);
    def
}

fn with_gradient(mut def: NetDef, backward: NetDef) -> NetDef {
    let forward = def.op[0]
        .set("backward_step_net", backward)
        .set("backward_link_internal", ["x_t_grad", "h_prev_grad", "h_grad"])
        .set("backward_link_external", ["x_grad", "states_grad", "states_grad"])
        .set("backward_link_offset", [0, 0, 1])
        .set("param", [2, 3])
        .set("outputs_with_grads", [0, 1]);
    let inputs = ["all_grad", "last_grad", "x", "h0", "w", "b", "all", "last", "scratch"];
    let gradient = OperatorDef::new(
        "RecurrentNetworkGradient",
        &inputs,
        &["x_grad", "w_grad", "b_grad", "h0_grad"],
    );
    let arg = forward.arg.clone();
    def.op.push(OperatorDef { arg, ..gradient });
    def
}

fn feed(workspace: &Workspace, rng: &mut Rng, steps: usize) {
    let shapes: [(_, &[_]); 6] = [
        ("x", &[steps, BATCH, SIZE]),
        ("all_grad", &[steps, BATCH, SIZE]),
        ("h0", &[1, BATCH, SIZE]),
        ("last_grad", &[1, BATCH, SIZE]),
        ("w", &[SIZE, SIZE]),
        ("b", &[SIZE]),
    ];
    shapes.into_iter().for_each(|(name, shape)| workspace.feed(name, random(rng, shape)));
}

/// Appends random operators that work in place wherever they may, and leave their result in `output`.
fn append_random(def: &mut NetDef, rng: &mut Rng, sources: &[&str], output: &str) {
    let locals = [0, 1, 2].map(|number| format!("{output}_{number}"));
    let mut readable: Vec<&str> = sources.to_vec();
    for _ in 0..rng.usize(1..8) {
        let [x, y] = [(); 2].map(|()| readable[rng.usize(..readable.len())]);
        let z = locals[rng.usize(..locals.len())].as_str();
        match rng.u8(..4) {
            0 if x != z => {
                def.add("FC", &[x, "w", "b"], &[z]).set("axis", 2);
                def.add("Reshape", &[z], &[z, "old_shape"]).set("shape", [-1]);
                def.add("Reshape", &[z, "old_shape"], &[z, "flat_shape"])
            }
            1 => def.add("Add", &[x, y], &[z]),
            2 => def.add("Mul", &[x, y], &[z]),
            _ => def.add("Tanh", &[x], &[z]),
        };
        readable.push(z);
    }
    def.add("Add", &[readable[readable.len() - 1], sources[0]], &[output]);
    def.add("Tanh", &[output], &[output]);
}

/// A step, and a backward step that is no true gradient but reads and writes what one does.
fn random_steps(rng: &mut Rng) -> (NetDef, NetDef) {
    let (mut step, mut backward) = (NetDef::new("step"), NetDef::new("backward"));
    step.add("FC", &["x_t", "w", "b"], &["fed"]).set("axis", 2);
    append_random(&mut step, rng, &["fed", "x_t"], "early");
    append_random(&mut step, rng, &["h_prev", "early", "fed"], "h");
    append_random(&mut step, rng, &["h", "early"], "late");
    append_random(&mut backward, rng, &["h_grad", "h", "early", "late"], "h_prev_grad");
    backward.add("Copy", &["h_prev_grad"], &["fed_grad"]);
    backward
        .add("FCGradient", &["fed", "w", "fed_grad"], &["w_grad", "b_grad", "through"])
        .set("axis", 2);
    if rng.bool() {
        backward.add(
            "Add",
            &["h_prev_grad", "through"],
            &[["h_prev_grad", "fed_grad"][rng.usize(..2)]],
        );
    }
    append_random(&mut backward, rng, &["through", "x_t", "h_prev"], "x_t_grad");
    (step, backward)
}

fn row(array: &Array, index: usize) -> Array {
    Array::from_slice(
        [1, BATCH, SIZE],
        &array.as_slice::<f32>().unwrap()[index * BATCH * SIZE..][..BATCH * SIZE],
    )
    .unwrap()
}

fn sum(a: &Array, b: &Array) -> Array {
    let pairs = a.as_slice::<f32>().unwrap().iter().zip(b.as_slice::<f32>().unwrap());
    Array::from_slice(a.shape(), &pairs.map(|(a, b)| a + b).collect::<Vec<_>>()).unwrap()
}

fn stacked(rows: &[Array]) -> Array {
    let values: Vec<f32> = rows.iter().flat_map(|row| row.as_slice().unwrap()).copied().collect();
    Array::from_slice([rows.len(), BATCH, SIZE], &values).unwrap()
}

/// Runs each timestep as an ordinary net, in a workspace of its own.
fn unrolled(outer: &Workspace, step: &NetDef, backward: &NetDef) -> [(&'static str, Array); 6] {
    let [x, all_grad, mut h, mut h_grad] =
        ["x", "all_grad", "h0", "last_grad"].map(|name| outer.fetch(name).unwrap());
    let (mut timesteps, mut all) = (Vec::new(), Vec::new());
    for t in 0..x.shape()[0] {
        let inner = outer.child();
        inner.feed("x_t", row(&x, t));
        inner.feed("h_prev", h);
        inner.run_once(step.clone().with_type("simple")).unwrap();
        h = inner.fetch("h").unwrap();
        all.push(h.clone());
        timesteps.push(inner);
    }
    let mut totals =
        PARAMS.map(|name| Array::zeros(DType::F32, outer.fetch(name).unwrap().shape()).unwrap());
    let mut x_grad = Vec::new();
    for (t, inner) in timesteps.iter().enumerate().rev() {
        inner.feed("h_grad", sum(&h_grad, &row(&all_grad, t)));
        inner.run_once(backward.clone().with_type("simple")).unwrap();
        h_grad = inner.fetch("h_prev_grad").unwrap();
        x_grad.insert(0, inner.fetch("x_t_grad").unwrap());
        for (total, name) in totals.iter_mut().zip(PARAMS) {
            *total = sum(total, &inner.fetch(&format!("{name}_grad")).unwrap());
        }
    }
    let [w_grad, b_grad] = totals;
    [
        ("all", stacked(&all)),
        ("last", h),
        ("x_grad", stacked(&x_grad)),
        ("h0_grad", h_grad),
        ("w_grad", w_grad),
        ("b_grad", b_grad),
    ]
}

#[test]
fn random_step_nets_match_plain_unrolling_at_any_length() {
    let engines = engines();
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let (step, backward) = random_steps(&mut rng);
        let workspace = Workspace::new(&engines[seed as usize % engines.len()]);
        let timesteps_in_flight = NonZeroUsize::new([1, 2, 16, 64, 64][seed as usize % 5]).unwrap();
        let options = CompileOptions { timesteps_in_flight, ..CompileOptions::default() };
        let def = with_gradient(recurrent(step.clone()), backward.clone());
        let net = workspace.compile_with(def, &options).unwrap();
        for steps in [0, 1, 2, 3, 0, 1, 19, 77] {
            feed(&workspace, &mut rng, steps);
            net.run().unwrap();
            for (name, expected) in unrolled(&workspace, &step, &backward) {
                let difference = difference(&workspace.fetch(name).unwrap(), &expected, 1e-5, 1e-5);
                assert_eq!(difference, None, "seed {seed}, {steps} steps, {name}");
            }
        }
    }
}

/// `h = h_prev + x_t`, with probe 0 before the sum and probe 1 after it.
fn probed_step() -> NetDef {
    let mut step = NetDef::new("step");
    step.add("Probe", &["x_t", "timestep"], &["early"]).set("id", 0);
    step.add("Add", &["h_prev", "early"], &["h"]);
    step.add("Probe", &["h", "timestep"], &["late"]).set("id", 1);
    step
}

fn timestep(inputs: &Inputs) -> usize {
    inputs.scalar::<i32>(1).unwrap() as usize
}

#[test]
fn different_timesteps_run_at_once_up_to_the_cap() {
    const CAP: usize = 3;
    let engine = threaded(8);
    let workspace = Workspace::new(&engine);
    feed(&workspace, &mut Rng::with_seed(0), 10);
    let started = Counter::default();
    // The first timestep cannot end before the next two have begun, and no other may begin.
    let probe = with_probe(move |id, inputs| match (id, timestep(inputs)) {
        (0, t) if t % CAP == 0 && t > 0 => {
            assert!(started.get() > CAP, "timestep {t} began too early")
        }
        (0, t) if t < CAP => started.raise(),
        (1, 0) => {
            started.wait_for(CAP);
            std::thread::sleep(Duration::from_millis(50));
            started.raise();
        }
        _ => {}
    });
    let options = CompileOptions { timesteps_in_flight: NonZeroUsize::new(CAP).unwrap(), ..probe };
    workspace.compile_with(recurrent(probed_step()), &options).unwrap().run().unwrap();
    assert_eq!(*workspace.fetch("all").unwrap().shape(), [10, BATCH, SIZE]);
}

#[test]
fn a_long_forward_run_holds_no_more_step_workspaces() {
    let engine = threaded(2);
    let (workspace, clocks) = (Workspace::new(&engine), Arc::new(Mutex::new(HashSet::new())));
    // Each step workspace has a timestep blob of its own.
    let seen = Arc::clone(&clocks);
    let options = with_probe(move |_, inputs| {
        _ = seen.lock().insert(std::ptr::from_ref(inputs.blob(1).unwrap()).addr())
    });
    let net = workspace.compile_with(recurrent(probed_step()), &options).unwrap();
    let [short, long] = [100, 10_000].map(|steps| {
        feed(&workspace, &mut Rng::with_seed(0), steps);
        net.run().unwrap();
        clocks.lock().drain().count()
    });
    assert!(1 < long && long <= short, "{long} workspaces against {short}");
}

#[test]
fn a_failure_names_its_timestep_and_the_net_runs_again() {
    let mut step = NetDef::new("step");
    step.add("Add", &["h_prev", "x_t"], &["sum"]);
    step.add("Gather", &["factors", "timestep"], &["factor"]);
    step.add("Mul", &["sum", "factor"], &["h"]);
    everywhere(|workspace, options| {
        feed(workspace, &mut Rng::with_seed(0), 300);
        workspace.feed("factors", vector(&[0.0f32; 37]));
        let net = workspace.compile_with(recurrent(step.clone()), options).unwrap();
        let error = net.run().unwrap_err();
        assert_eq!(error.operator().unwrap().timestep, Some(37));
        assert_mentions(error, &["operator 1 (Gather", "step_net of operator 0", "timestep 37"]);
        workspace.fetch("all").unwrap_err();
        workspace.feed("factors", vector(&[0.0f32; 300]));
        net.run().unwrap();
        assert_eq!(floats(workspace, "last"), [0.0; BATCH * SIZE]);
    });
}

#[test]
fn a_step_net_may_be_text_and_hold_windows_branches_and_dependencies() {
    let mut flip = NetDef::new("flip");
    flip.add("Negative", &["total"], &["total"]);
    let mut step = NetDef::new("step");
    step.add("ReduceSum", &["h_prev"], &["total"]).set("axes", [0]).set("rnn_dependency.x", "x_t");
    step.add("Gather", &["flips", "timestep"], &["flip"]);
    step.add("If", &["flip"], &[]).set("then_net", flip);
    step.add("Add", &["total", "x_t"], &["h"]);
    let mut def = recurrent(NetDef::default());
    def.op[0]
        .set("step_net", &*step.to_text())
        .set("link_window", [1, 2, 1])
        .set("link_offset", [0, 0, 2]);
    everywhere(|workspace, options| {
        workspace.feed("x", Array::zeros(DType::F32, [20, 1, 1]).unwrap());
        workspace.feed("h0", Array::full([2, 1, 1], 1.0f32).unwrap());
        workspace.feed("flips", vector(&std::array::from_fn::<_, 20, _>(|t| t == 19)));
        workspace.compile_with(def.clone(), options).unwrap().run().unwrap();
        assert_eq!(floats(workspace, "all")[..6], [1.0, 2.0, 3.0, 5.0, 8.0, 13.0]);
        assert_eq!(floats(workspace, "last"), [-17_711.0]);
    });
}

#[test]
fn a_step_may_not_write_its_timestep() {
    let mut step = NetDef::new("step");
    step.add("Copy", &["x_t"], &["timestep"]);
    let error = Workspace::new(&threaded(1)).compile(recurrent(step)).unwrap_err();
    assert_mentions(error, &["Copy", "timestep blob"]);
}

#[test]
fn observers_see_the_step_operators_at_every_timestep() {
    let mut step = NetDef::new("step");
    step.add("FC", &["x_t", "w", "b"], &["fed"]).set("axis", 2);
    step.add("Add", &["fed", "h_prev"], &["h"]);
    let engine = threaded(2);
    let (workspace, log) = (Workspace::new(&engine), Arc::new(Log::default()));
    feed(&workspace, &mut Rng::with_seed(0), 70);
    let net = workspace.compile(recurrent(step)).unwrap();
    net.observe_operator(0, log.clone());
    net.run().unwrap();

    let steps =
        (0..70).flat_map(|t| ["+FC", "-FC", "+Add", "-Add"].map(|event| format!("{event}@{t}")));
    let mut expected: Vec<_> =
        steps.chain(["+RecurrentNetwork".into(), "-RecurrentNetwork".into()]).collect();
    let mut events = log.take();
    events.sort();
    expected.sort();
    assert_eq!(events, expected);
}
