//! Serves one model from eight threads. Each has a child workspace with its own activations, and
//! all use the parent's single copy of the weights.
//!
//!     cargo run --release --example serve

use std::error::Error;
use std::thread;
use std::time::Instant;

use varflow_ops::array::Array;
use varflow_ops::net::{CompileOptions, Net, NetDef, NetError, Workspace};

const THREADS: usize = 8;
const REQUESTS_PER_THREAD: usize = 50;
const WIDTH: usize = 512;

/// The init net and the predict net of a three-layer perceptron.
fn model() -> (NetDef, NetDef) {
    let (mut init, mut predict) = (NetDef::new("init"), NetDef::new("predict"));
    for layer in 0..3 {
        let [w, b, x] = ["w", "b", "x"].map(|name| format!("{name}{layer}"));
        let y = format!("x{}", layer + 1);
        init.add("MSRAFill", &[], &[&w]).set("shape", [WIDTH as i64; 2]);
        init.add("ConstantFill", &[], &[&b]).set("shape", [WIDTH as i64]);
        predict.add("FC", &[&x, &w, &b], &[&y]);
        predict.add("Relu", &[&y], &[&y]);
    }
    predict.add("Softmax", &["x3"], &["answer"]);
    (init, predict)
}

fn answer(workspace: &Workspace, net: &Net, request: usize) -> Result<Array, NetError> {
    let features: Vec<f32> = (0..WIDTH).map(|index| ((request * index) as f32).sin()).collect();
    workspace.feed("x0", Array::from_slice([1, WIDTH], &features)?);
    net.run()?;
    workspace.fetch("answer")
}

fn main() -> Result<(), Box<dyn Error>> {
    let engine = varflow::default_engine()?;
    let (shared, (init, predict)) = (Workspace::new(&engine), model());
    shared.run_once(init)?;
    let net = shared.compile_with(predict, &CompileOptions::wanting(["answer"]))?;

    let serve = |thread: usize| -> Result<Vec<Array>, NetError> {
        let own = shared.child();
        let net = net.for_workspace(&own);
        assert_eq!(own.var("w0"), shared.var("w0"));
        let requests = thread * REQUESTS_PER_THREAD..(thread + 1) * REQUESTS_PER_THREAD;
        requests.map(|request| answer(&own, &net, request)).collect()
    };
    let started = Instant::now();
    let served = thread::scope(|scope| {
        let threads: [_; THREADS] =
            std::array::from_fn(|thread| scope.spawn(move || serve(thread)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>, _>>()
    })?;
    let took = started.elapsed();

    for (request, served) in served.iter().flatten().enumerate() {
        assert_eq!(*served, answer(&shared, &net, request)?);
    }
    let count = THREADS * REQUESTS_PER_THREAD;
    println!("{count} requests from {THREADS} threads in {took:.1?}, each answered as if alone");
    Ok(())
}

#[test]
fn every_answer_is_right() {
    main().unwrap();
}
