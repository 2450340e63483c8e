//! Trains one model on two GPUs, each with half of every batch, and checks that the weights match
//! those that one GPU reaches with the whole batches.
//!
//! The net only says what is copied where. A layer's gradients cross to the other device as soon as
//! they exist, while the layers before it are still in their backward pass, because nothing in that
//! pass depends on the copies.
//!
//!     cargo run --release --example data_parallel

use std::error::Error;

use fastrand::Rng;
use varflow::Queue;
use varflow_ops::array::{Array, Device};
use varflow_ops::net::{NetDef, OperatorDef, Workspace};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BATCH: usize = 64;
const STEPS: usize = 40;
/// The sizes of the input and of each layer's output.
const WIDTHS: [usize; 4] = [16, 32, 32, 2];
const LAYERS: usize = WIDTHS.len() - 1;

/// Writes the operators of one GPU, whose blobs are called `GPU/NAME`.
struct Replica<'a> {
    net: &'a mut NetDef,
    gpu: u32,
}

impl Replica<'_> {
    /// `wiring` is like `"x w b -> y"`. A name with a slash is left as it is.
    fn add(&mut self, op_type: &str, wiring: &str) -> &mut OperatorDef {
        let qualify = |name: &str| {
            if name.contains('/') { name.into() } else { format!("{}/{name}", self.gpu) }
        };
        let names = |list: &str| list.split_whitespace().map(qualify).collect();
        let (inputs, outputs) = wiring.split_once("->").expect("the wiring has an arrow");
        let op = OperatorDef {
            input: names(inputs),
            output: names(outputs),
            ..OperatorDef::new(op_type, &[], &[])
        };
        self.net.op.push_mut(op).on(Device::Cuda(self.gpu))
    }

    /// Seeds make every replica start from the same weights.
    fn initialize(&mut self) {
        for layer in 0..LAYERS {
            let (inputs, outputs) = (WIDTHS[layer] as i64, WIDTHS[layer + 1] as i64);
            self.add("XavierFill", &format!("-> w{layer}"))
                .set("shape", [outputs, inputs])
                .seed(layer as u32);
            self.add("ConstantFill", &format!("-> b{layer}")).set("shape", [outputs]);
        }
        self.add("ConstantFill", "-> one").set("value", 1.0);
        self.add("ConstantFill", "-> rate").set("value", -0.2);
    }

    /// `share` is this replica's part of the batch.
    fn compute_gradients(&mut self, share: f32) {
        self.add("CopyCPUToGPU", "points -> x0");
        self.add("CopyCPUToGPU", "classes -> labels");
        for (layer, next) in (0..LAYERS).zip(1..) {
            self.add("FC", &format!("x{layer} w{layer} b{layer} -> x{next}"));
            if next < LAYERS {
                self.add("Relu", &format!("x{next} -> x{next}"));
            }
        }
        self.add("SoftmaxWithLoss", &format!("x{LAYERS} labels -> chances loss"))
            .set("scale", share);
        self.add("SoftmaxWithLossGradient", &format!("x{LAYERS} labels chances one -> dx{LAYERS}"))
            .set("scale", share);
        for layer in (0..LAYERS).rev() {
            let next = layer + 1;
            self.add(
                "FCGradient",
                &format!("x{layer} w{layer} dx{next} -> dw{layer} db{layer} dx{layer}"),
            );
            if layer > 0 {
                self.add("ReluGradient", &format!("x{layer} dx{layer} -> dx{layer}"));
            }
        }
    }

    /// Every replica adds the gradients in the same order, so their weights stay identical.
    fn update(&mut self, gpus: u32) {
        for param in params().rev() {
            let mut parts = String::new();
            for source in 0..gpus {
                let mut part = format!("d{param}");
                if source != self.gpu {
                    part = format!("d{param}_of_{source}");
                    self.add("Copy", &format!("{source}/d{param} -> {part}"));
                }
                parts += &format!("{part} ");
            }
            self.add("Sum", &format!("{parts} -> {param}_total"));
            self.add("WeightedSum", &format!("{param} one {param}_total rate -> {param}"));
        }
    }
}

fn params() -> impl DoubleEndedIterator<Item = String> {
    (0..LAYERS).flat_map(|layer| [format!("w{layer}"), format!("b{layer}")])
}

/// The init net and the training net.
fn nets(gpus: u32) -> (NetDef, NetDef) {
    let (mut init, mut train) = (NetDef::new("init"), NetDef::new("train"));
    for gpu in 0..gpus {
        Replica { net: &mut init, gpu }.initialize();
        Replica { net: &mut train, gpu }.compute_gradients(1.0 / gpus as f32);
    }
    (0..gpus).for_each(|gpu| Replica { net: &mut train, gpu }.update(gpus));
    (init, train)
}

/// Trains on `gpus` devices, and returns each one's weights.
fn train(engine: &Queue<'static>, gpus: u32) -> Result<Vec<Vec<f32>>> {
    let (workspace, (init, train)) = (Workspace::new(engine), nets(gpus));
    workspace.run_once(init)?;
    let (net, mut rng, rows) =
        (workspace.compile(train)?, Rng::with_seed(1), BATCH / gpus as usize);
    for step in 0..STEPS {
        for gpu in 0..gpus {
            let points: Vec<f32> = (0..rows * WIDTHS[0]).map(|_| 2.0 * rng.f32() - 1.0).collect();
            let classes: Vec<i32> =
                points.chunks(WIDTHS[0]).map(|point| (point[0] > point[1]).into()).collect();
            workspace
                .feed(&format!("{gpu}/points"), Array::from_slice([rows, WIDTHS[0]], &points)?);
            workspace.feed(&format!("{gpu}/classes"), Array::from_slice([rows], &classes)?);
        }
        net.start();
        if step == 0 || step == STEPS - 1 {
            let share = |gpu| Ok(workspace.fetch(&format!("{gpu}/loss"))?.as_slice::<f32>()?[0]);
            println!(
                "{gpus} GPU(s), step {step}: loss {:.4}",
                (0..gpus).map(share).sum::<Result<f32>>()?
            );
        }
    }
    engine.wait_all()?;
    let weights = |gpu| {
        let mut all = Vec::new();
        for param in params() {
            all.extend(workspace.fetch(&format!("{gpu}/{param}"))?.as_slice::<f32>()?);
        }
        Ok(all)
    };
    (0..gpus).map(weights).collect()
}

fn main() -> Result<()> {
    let engine = varflow::default_engine()?;
    println!("on {} and {}", engine.cuda_device(0)?.name(), engine.cuda_device(1)?.name());
    let (alone, together) = (train(&engine, 1)?, train(&engine, 2)?);
    assert_eq!(together[0], together[1], "the replicas have drifted apart");
    let differences = || alone[0].iter().zip(&together[0]).map(|(a, b)| (a - b).abs());
    println!("the weights differ by at most {:.1e}", differences().fold(0.0, f32::max));
    assert!(differences().all(|difference| difference < 1e-5));
    Ok(())
}

#[test]
fn two_devices_match_one() -> Result<()> {
    let _gpu = varflow_stand_in::shared();
    main()
}

#[test]
fn copies_and_the_backward_pass_do_not_wait_for_each_other() -> Result<()> {
    let _gpu = varflow_stand_in::shared();
    let engine = varflow::default_engine()?;
    let net = Workspace::new(&engine).compile(nets(2).1)?;
    let (parts, graph) = (net.parts(), net.part_graph());
    let writer = |blob: &str| {
        let writes = |&node: &usize| net.nodes()[node].outputs.iter().any(|name| name == blob);
        parts.iter().position(|part| part.iter().any(writes)).expect("the net writes it")
    };
    let waits_for = |later, earlier| {
        let mut pending = vec![later];
        std::iter::from_fn(|| pending.pop().inspect(|&part| pending.extend(graph.parents(part))))
            .any(|part| part == earlier)
    };
    let copy = writer("0/dw2_of_1");
    assert!(waits_for(copy, writer("1/dw2")));
    for backward in ["0/dw1", "0/dw0", "1/dw1", "1/dw0"].map(writer) {
        assert!(!waits_for(copy, backward) && !waits_for(backward, copy));
    }
    Ok(())
}
