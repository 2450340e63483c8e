//! Kernels against the CPU's, at sizes and in forms that the conformance cases do not reach.

use varflow_ops::array::{Array, Device};
use varflow_ops::net::{NetDef, OperatorDef, Statistics, Workspace};
use varflow_ops::operators::Registry;

use crate::support::{difference, random, threaded};
use crate::{FIRST, on};

/// An input: random floats of a shape, or that many `int32` below a bound.
enum Given<'a> {
    Floats(&'a [usize]),
    Below(i32, usize),
}
use Given::{Below, Floats};

#[track_caller]
fn agree(op_type: &str, inputs: &[Given], outputs: usize, set: impl FnOnce(&mut OperatorDef)) {
    let _gpu = driver_with!(1);
    let (engine, mut rng) = (threaded(2), fastrand::Rng::with_seed(3));
    let workspace = Workspace::new(&engine);
    let mut def = NetDef::new("one");
    let op = def.add(op_type, &[], &[]);
    op.output = (0..outputs).map(|at| format!("out{at}")).collect();
    for (at, input) in inputs.iter().enumerate() {
        op.input.push(format!("in{at}"));
        let array = match *input {
            Floats(shape) => random(&mut rng, shape),
            Below(bound, len) => {
                Array::from_slice([len], &Vec::from_iter((0..len).map(|_| rng.i32(0..bound))))
                    .unwrap()
            }
        };
        workspace.feed(&op.input[at], array);
    }
    set(op);
    let [expected, got] = [Device::Cpu, FIRST].map(|device| {
        let (child, statistics) = (workspace.child(), std::sync::Arc::new(Statistics::default()));
        let net = child.compile_with(def.clone(), &on(device)).unwrap();
        net.observe(statistics.clone());
        net.run().unwrap();
        assert_eq!(statistics.devices_of(&net.nodes()[0]), [device].into(), "{op_type}");
        def.op[0].output.iter().map(|name| child.fetch(name).unwrap()).collect::<Vec<_>>()
    });
    for (got, expected) in got.iter().zip(&expected) {
        assert_eq!(difference(got, expected, 1e-4, 2e-5), None, "{op_type}");
    }
}

#[test]
fn rows_that_take_several_warps() {
    for width in [1, 31, 200, 5000] {
        let shape = [9, width];
        let labels = || Below(width as i32, 9);
        agree("Softmax", &[Floats(&shape)], 1, |_| ());
        agree("SoftmaxGradient", &[Floats(&shape), Floats(&shape)], 1, |_| ());
        agree("SoftmaxWithLoss", &[Floats(&shape), labels()], 2, |_| ());
        agree("Accuracy", &[Floats(&shape), labels()], 1, |op| _ = op.set("top_k", 100));
        agree("InstanceNorm", &[Floats(&[2, 3, 2, width]), Floats(&[3]), Floats(&[3])], 3, |_| ());
    }
}

#[test]
fn sums_along_any_axes() {
    // The last two are large enough to be summed in parts.
    for shape in [[40, 3, 2100], [2111, 3, 43], [3, 5, 20_011]] {
        for axes in [&[0][..], &[1], &[2], &[0, 2], &[0, 1, 2]] {
            agree("ReduceMean", &[Floats(&shape)], 1, |op| _ = op.set("axes", axes.to_vec()));
        }
    }
}

#[test]
fn more_elements_than_a_grid_has_threads() {
    let long = || Floats(&[(9 << 20) + 5]);
    agree("Tanh", &[long()], 1, |_| ());
    agree("Sub", &[long(), Floats(&[1])], 1, |_| ());
}

#[test]
fn a_filter_too_large_to_have_a_gradient_for_each_image() {
    let inputs =
        [Floats(&[17, 1024, 1, 1]), Floats(&[1024, 1024, 1, 1]), Floats(&[17, 1024, 1, 1])];
    agree("ConvGradient", &inputs, 2, |op| _ = op.set("kernel", 1));
}

#[test]
fn grouped_convolutions_in_both_layouts() {
    // Fewer images than groups, and more, decide along which of the two the products are batched.
    for (images, order, kernel) in [(2, "NCHW", 3), (5, "NCHW", 1), (2, "NHWC", 1), (5, "NHWC", 3)]
    {
        let shape = |outer, channels, side| match order {
            "NCHW" => [outer, channels, side, side],
            _ => [outer, side, side, channels],
        };
        let (x, w, y) = (shape(images, 6, 7), shape(12, 2, kernel), shape(images, 12, 8 - kernel));
        let set = |op: &mut OperatorDef| {
            _ = op.set("kernel", kernel as i64).set("group", 3).set("order", order)
        };
        agree("Conv", &[Floats(&x), Floats(&w), Floats(&[12])], 1, set);
        agree("ConvGradient", &[Floats(&x), Floats(&w), Floats(&y)], 3, set);
        agree("ConvTranspose", &[Floats(&y), Floats(&w), Floats(&[6])], 1, set);
        agree("ConvTransposeGradient", &[Floats(&y), Floats(&w), Floats(&x)], 3, set);
    }
}

#[test]
fn pooling_does_not_visit_its_padding() {
    let set = |op: &mut OperatorDef| _ = op.set("kernel", 2_000_001).set("pad", 1_000_000);
    agree("AveragePool", &[Floats(&[1, 2, 3, 3])], 1, set);
}

#[test]
fn repeated_indices() {
    let inputs = [Floats(&[4, 5, 3]), Below(5, 300), Floats(&[4, 300, 3])];
    agree("BatchGatherGradient", &inputs, 1, |_| ());
}

#[test]
fn dropout_drops_what_the_cpu_does() {
    agree("Dropout", &[Floats(&[3000])], 2, |op| _ = op.set("ratio", 0.3).seed(5));
}

#[test]
fn the_guide_lists_the_operators_with_kernels() {
    let guide = include_str!("../../docs/gpu-nets.md");
    let table = guide.split("## ").find(|section| section.starts_with("Operators with")).unwrap();
    let cells = table.lines().filter_map(|line| line.split('|').nth(2));
    let mut listed: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    listed.sort_unstable();
    let declarations = Registry::builtin().declarations().into_iter();
    let names =
        declarations.filter(|declared| declared.has_kernel()).map(|declared| declared.name());
    assert_eq!(listed, Vec::from_iter(names));
}
