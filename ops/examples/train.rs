//! Trains a small classifier with a compiled net, while plain pushes prepare the next batch and
//! read the loss. Nothing in the loop waits: the engine orders all three by the blobs they touch.
//!
//!     cargo run --release --example train

use std::error::Error;
use std::mem;

use fastrand::Rng;
use varflow_ops::array::{Array, ArrayError, Blob};
use varflow_ops::net::{CompileOptions, NetDef, Workspace};

const BATCH: usize = 128;
const HIDDEN: i64 = 32;
const STEPS: usize = 600;

fn init_net() -> NetDef {
    let mut net = NetDef::new("init");
    for (layer, inputs, outputs) in [("hidden", 2, HIDDEN), ("scores", HIDDEN, 2)] {
        let (w, b) = (format!("{layer}_w"), format!("{layer}_b"));
        net.add("XavierFill", &[], &[&w]).set("shape", [outputs, inputs]);
        net.add("ConstantFill", &[], &[&b]).set("shape", [outputs]);
        for param in [w, b] {
            net.add("ConstantFill", &[&param], &[&format!("{param}_momentum")]);
        }
    }
    net.add("ConstantFill", &[], &["rate"]).set("shape", [1]).set("value", 0.1);
    net
}

fn training_net() -> NetDef {
    let mut net = NetDef::new("train");
    net.add("FC", &["points", "hidden_w", "hidden_b"], &["hidden"]);
    net.add("Relu", &["hidden"], &["hidden"]);
    net.add("FC", &["hidden", "scores_w", "scores_b"], &["scores"]);
    net.add("SoftmaxWithLoss", &["scores", "labels"], &["chances", "loss"]);
    net.add("Accuracy", &["chances", "labels"], &["accuracy"]);

    net.add("ConstantFill", &["loss"], &["loss_grad"]).set("value", 1.0);
    net.add(
        "SoftmaxWithLossGradient",
        &["scores", "labels", "chances", "loss_grad"],
        &["scores_grad"],
    );
    net.add(
        "FCGradient",
        &["hidden", "scores_w", "scores_grad"],
        &["scores_w_grad", "scores_b_grad", "hidden_grad"],
    );
    net.add("ReluGradient", &["hidden", "hidden_grad"], &["hidden_grad"]);
    net.add(
        "FCGradient",
        &["points", "hidden_w", "hidden_grad"],
        &["hidden_w_grad", "hidden_b_grad"],
    );
    for param in ["hidden_w", "hidden_b", "scores_w", "scores_b"] {
        let (grad, momentum) = (format!("{param}_grad"), format!("{param}_momentum"));
        net.add(
            "MomentumSGDUpdate",
            &[&grad, &momentum, "rate", param],
            &[&grad, &momentum, param],
        )
        .set("momentum", 0.9);
    }
    net
}

/// Points in a square, labelled by whether they lie within a circle.
fn make_batch(rng: &mut Rng) -> Result<[Blob; 2], ArrayError> {
    let points: Vec<f32> = (0..2 * BATCH).map(|_| 2.0 * rng.f32() - 1.0).collect();
    let labels: Vec<i32> =
        points.chunks(2).map(|point| (point[0].hypot(point[1]) < 0.8).into()).collect();
    Ok([
        Array::from_slice([BATCH, 2], &points)?.into(),
        Array::from_slice([BATCH], &labels)?.into(),
    ])
}

/// Returns the accuracy on the last batch.
fn train() -> Result<f32, Box<dyn Error>> {
    let engine = varflow::default_engine()?;
    let workspace = Workspace::new(&engine);
    workspace.run_once(init_net())?;
    let net =
        workspace.compile_with(training_net(), &CompileOptions::wanting(["loss", "accuracy"]))?;

    let [points, labels, loss] = ["points", "labels", "loss"].map(|name| workspace.var(name));
    let (rng, next) = (engine.var(Rng::with_seed(1)), engine.var(<[Blob; 2]>::default()));
    for step in 1..=STEPS {
        // This touches none of the net's blobs, so it runs beside the step before.
        engine.op("prepare").push_fallible((rng.write(), next.write()), |(rng, next)| {
            *next = make_batch(rng)?;
            Ok(())
        });
        let blobs = (next.write(), points.write(), labels.write());
        engine.op("hand over").push(blobs, |([next_points, next_labels], points, labels)| {
            mem::swap(next_points, points);
            mem::swap(next_labels, labels);
        });
        net.start();
        if step % 100 == 0 {
            engine.op("report").push_fallible(loss.read(), move |loss| {
                let loss = loss.as_array().ok_or("there is no loss")?.as_slice::<f32>()?[0];
                println!("step {step}: loss {loss:.4}");
                Ok(())
            });
        }
    }
    engine.wait_all()?;
    Ok(workspace.fetch("accuracy")?.as_slice()?[0])
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("accuracy {:.1}%", 100.0 * train()?);
    Ok(())
}

#[test]
fn it_learns() {
    assert!(train().unwrap() > 0.95);
}
