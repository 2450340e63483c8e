use varflow::{NaiveEngine, Queue, ThreadedEngine};

use crate::array::Array;
use crate::net::{CompileOptions, Net, NetDef, Workspace};
use crate::operators::testing::{array, close, f32s, random, zeros};

/// A net compiled with and without optimising, each in its own workspace.
struct Pair {
    sides: [(Workspace, Net); 2],
    wanted: &'static [&'static str],
}

impl Pair {
    fn new(net: &NetDef, wanted: &'static [&'static str], inputs: &[(&str, &[usize])]) -> Self {
        let sides = [true, false].map(|optimize| {
            let workspace = Workspace::new(&NaiveEngine::new());
            for (seed, (name, shape)) in inputs.iter().enumerate() {
                workspace.feed(name, random(*shape, seed as u64));
            }
            let options = CompileOptions { optimize, ..CompileOptions::wanting(wanted.to_vec()) };
            let net = workspace.compile_with(net.clone(), &options).unwrap();
            (workspace, net)
        });
        Self { sides, wanted }
    }

    fn feed(&self, name: &str, value: Array) {
        self.sides.iter().for_each(|(workspace, _)| workspace.feed(name, value.clone()));
    }

    /// The position in the net of each optimised instruction's first operator.
    fn origins(&self) -> Vec<usize> {
        self.sides[0].1.nodes().iter().map(|node| node.index).collect()
    }

    #[track_caller]
    fn assert_same(&self) {
        self.sides.iter().for_each(|(_, net)| net.run().unwrap());
        for name in self.wanted {
            let [optimised, plain] = self.sides.each_ref().map(|side| side.0.fetch(name).unwrap());
            assert!(close(&optimised, &plain), "`{name}` is {optimised:?} instead of {plain:?}");
        }
    }
}

fn add_conv(net: &mut NetDef, inputs: &[&str], output: &str) {
    net.add("Conv", inputs, &[output]).set("kernel", 3).set("pad", 1);
}

const IMAGES: (&str, &[usize]) = ("x", &[2, 3, 5, 4]);
const FILTERS: [(&str, &[usize]); 2] = [("w1", &[4, 3, 3, 3]), ("w2", &[4, 4, 3, 3])];

fn residual_block() -> Pair {
    let mut net = NetDef::new("block");
    add_conv(&mut net, &["x", "w1"], "a");
    add_conv(&mut net, &["a", "w2", "v"], "b");
    net.add("SpatialBN", &["b", "v", "shift", "v", "variance"], &["c"])
        .set("is_test", 1)
        .set("epsilon", 2.0);
    net.add("Mul", &["c", "gain"], &["c"]).set("broadcast", 1).set("axis", 1);
    net.add("Sum", &["a", "c"], &["a"]);
    net.add("Relu", &["a"], &["a"]);
    net.add("MaxPool", &["a"], &["y"]).set("kernel", 2);
    let vectors = ["v", "shift", "variance", "gain"].map(|name| (name, &[4][..]));
    Pair::new(&net, &["y"], &[&[IMAGES][..], &FILTERS, &vectors].concat())
}

#[test]
fn a_block_becomes_one_pass_and_follows_its_inputs() {
    let pair = residual_block();
    assert_eq!(pair.origins(), [0, 1, 6, 6]);
    pair.assert_same();
    let changes: [(_, &[_]); 4] =
        [("w2", &[4, 4, 3, 3]), ("variance", &[4]), ("x", &[1, 3, 7, 2]), ("gain", &[4, 7])];
    for (name, shape) in changes {
        pair.feed(name, random(shape, 99));
        pair.assert_same();
    }
    assert!(pair.sides[0].0.fetch("c").unwrap_err().to_string().contains("not kept"));
}

#[test]
fn a_convolution_is_pooled_band_by_band() {
    // The kernel, stride and padding of each, and how the pooling rounds its size.
    let windows = [[3, 2, 0, 3, 2, 0, 3], [7, 2, 3, 3, 2, 1, 0], [3, 1, 1, 2, 3, 0, 3]];
    for (pooling, sizes) in
        ["MaxPool", "AveragePool"].into_iter().flat_map(|op| windows.map(|w| (op, w)))
    {
        let mut net = NetDef::new("stem");
        net.add("Conv", &["x", "w", "b"], &["a"])
            .set("kernel", sizes[0])
            .set("stride", sizes[1])
            .set("pad", sizes[2]);
        net.add("Relu", &["a"], &["a"]);
        net.add(pooling, &["a"], &["y"])
            .set("kernel", sizes[3])
            .set("stride", sizes[4])
            .set("pad", sizes[5])
            .set("legacy_pad", sizes[6]);
        let filter = [70, 3, sizes[0] as usize, sizes[0] as usize];
        let pair =
            Pair::new(&net, &["y"], &[("x", &[2, 3, 75, 190]), ("w", &filter), ("b", &[70])]);
        assert_eq!(pair.origins(), [0, 2]);
        pair.assert_same();
        for shape in [[1, 3, 9, 8], [3, 3, 48, 301], [0, 3, 75, 190]] {
            pair.feed("x", random(shape, 3));
            pair.assert_same();
        }
    }
}

#[test]
fn a_long_run_of_steps_is_cut_into_short_chains() {
    let mut net = NetDef::new("steps");
    net.add("Add", &["x", "v"], &["y"]).set("broadcast", 1);
    for _ in 1..40 {
        net.add("Add", &["y", "v"], &["y"]).set("broadcast", 1);
    }
    let pair = Pair::new(&net, &["y"], &[("x", &[3, 4]), ("v", &[4])]);
    assert_eq!(pair.origins(), [0, 16, 32]);
    pair.assert_same();
}

#[test]
fn an_error_names_the_operator_inside_a_fused_one() {
    let pair = residual_block();
    pair.feed("shift", zeros([5]));
    let error = pair.sides[0].1.run().unwrap_err().to_string();
    assert!(error.contains("operator 2 (SpatialBN") && error.contains("4 element"), "{error}");
    pair.feed("shift", zeros([4]));
    pair.assert_same();
}

#[test]
fn values_that_others_need_are_not_fused_away() {
    let mut net = NetDef::new("shared");
    add_conv(&mut net, &["x", "w1"], "wanted");
    net.add("Relu", &["wanted"], &["a"]);
    add_conv(&mut net, &["a", "w2"], "twice");
    net.add("Relu", &["twice"], &["b"]);
    net.add("Transpose", &["twice"], &["t"]);
    add_conv(&mut net, &["b", "w2"], "early");
    net.add("Scale", &["w2"], &["w2"]).set("scale", 0.5);
    net.add("Relu", &["early"], &["y"]);
    let pair = Pair::new(&net, &["wanted", "t", "y"], &[IMAGES, FILTERS[0], FILTERS[1]]);
    pair.assert_same();
    pair.assert_same();
}

#[test]
fn parts_are_written_in_place() {
    let mut net = NetDef::new("branches");
    add_conv(&mut net, &["x", "w1"], "a");
    add_conv(&mut net, &["a", "w2"], "b");
    net.add("Relu", &["b"], &["b"]);
    add_conv(&mut net, &["x", "w1"], "c");
    net.add("Concat", &["b", "x", "a", "c"], &["y", "sizes"]);
    let pair = Pair::new(&net, &["y", "sizes"], &[IMAGES, FILTERS[0], FILTERS[1]]);
    assert_eq!(pair.origins(), [0, 4, 1, 4]);
    pair.assert_same();
}

#[test]
fn a_shuffle_absorbs_its_neighbours() {
    let mut net = NetDef::new("shuffle");
    add_conv(&mut net, &["x", "w1"], "a");
    add_conv(&mut net, &["x", "w3"], "b");
    net.add("Concat", &["a", "b"], &["c", "sizes"]);
    net.add("ChannelShuffle", &["c"], &["d"]).set("group", 2);
    net.add("Split", &["d"], &["left", "right"]);
    let pair = Pair::new(&net, &["left", "right"], &[IMAGES, FILTERS[0], ("w3", &[4, 3, 3, 3])]);
    assert_eq!(pair.origins(), [0, 1, 2, 4, 4]);
    for channels in [[4, 4], [22, 22], [3, 3], [2, 6]] {
        pair.feed("w1", random([channels[0], 3, 3, 3], 7));
        pair.feed("w3", random([channels[1], 3, 3, 3], 8));
        pair.assert_same();
    }
}

#[test]
fn a_sum_that_broadcasts_is_still_right() {
    let mut net = NetDef::new("layer");
    net.add("FC", &["x", "w", "b"], &["a"]);
    net.add("Add", &["term", "a"], &["c"]);
    net.add("Clip", &["c"], &["y"]).set("min", -0.5).set("max", 0.5);
    let pair =
        Pair::new(&net, &["y"], &[("x", &[3, 5]), ("w", &[4, 5]), ("b", &[4]), ("term", &[3, 4])]);
    assert_eq!(pair.origins(), [0]);
    pair.assert_same();
    for term in [random([2, 1, 4], 9), f32s([3, 4], [f64::NAN; 12])] {
        pair.feed("term", term);
        pair.assert_same();
    }
}

#[test]
fn gradients_keep_their_channels_last() {
    let mut net = NetDef::new("training");
    add_conv(&mut net, &["x", "w1"], "a");
    net.add("AveragePool", &["a"], &["p"]).set("kernel", 2);
    add_conv(&mut net, &["p", "w2"], "y");
    net.add("ConvGradient", &["p", "w2", "dy"], &["dw2", "db2", "dp"])
        .set("kernel", 3)
        .set("pad", 1);
    net.add("AveragePoolGradient", &["a", "p", "dp"], &["da"]).set("kernel", 2);
    net.add("ConvGradient", &["x", "w1", "da"], &["dw1", "db1", "dx"])
        .set("kernel", 3)
        .set("pad", 1);
    let pair = Pair::new(
        &net,
        &["dw1", "db1", "dw2", "dx"],
        &[IMAGES, FILTERS[0], FILTERS[1], ("dy", &[2, 4, 4, 3])],
    );
    assert_eq!(pair.origins(), [0, 1, 2, 3, 3, 4, 5]);
    pair.assert_same();
}

#[test]
fn a_simple_net_still_stops_at_its_failure() {
    let mut net = NetDef::new("simple").with_type("simple");
    net.add("FC", &["x", "w", "b"], &["a"]);
    net.add("Scale", &["state"], &["state"]).set("scale", 2.0);
    net.add("Relu", &["a"], &["y"]);
    let pair =
        Pair::new(&net, &["y"], &[("x", &[3, 5]), ("w", &[4, 5]), ("b", &[4]), ("state", &[1])]);
    pair.feed("state", f32s([1], [1]));
    pair.feed("x", zeros([3, 6]));
    let (workspace, net) = &pair.sides[0];
    assert!(net.run().is_err());
    assert_eq!(workspace.fetch("state").unwrap(), f32s([1], [1]));
}

/// Large enough for Winograd's method, and for every loop to be split.
#[test]
fn threads_change_no_bit() {
    let mut net = NetDef::new("large");
    add_conv(&mut net, &["x", "w1"], "a");
    net.add("LRN", &["a"], &["b"]).set("size", 5).set("alpha", 0.1).set("beta", 0.75);
    add_conv(&mut net, &["b", "w2"], "c");
    net.add("Conv", &["c", "w3"], &["d"]).set("kernel", 3).set("stride", 2).set("group", 24);
    net.add("MaxPool", &["d"], &["p"]).set("kernel", 3).set("stride", 2);
    net.add("FC", &["p", "w4", "bias"], &["y"]);
    net.add("FCGradient", &["p", "w4", "y"], &["dw4", "db4", "dp"]);
    net.add("MaxPoolGradient", &["d", "p", "dp"], &["dd"]).set("kernel", 3).set("stride", 2);
    let depthwise = net.add("ConvGradient", &["c", "w3", "dd"], &["dw3", "db3", "dc"]);
    depthwise.set("kernel", 3).set("stride", 2).set("group", 24);
    net.add("ConvGradient", &["b", "w2", "dc"], &["dw2", "db2", "db"])
        .set("kernel", 3)
        .set("pad", 1);
    net.add("ConvGradient", &["x", "w1", "db"], &["dw1", "db1", "dx"])
        .set("kernel", 3)
        .set("pad", 1);
    add_conv(&mut net, &["x", "w5"], "wide");
    net.add("MaxPool", &["wide"], &["stem"]).set("kernel", 3).set("stride", 2);
    net.add("SparseAdagrad", &["table", "sums", "rows", "steps", "rate"], &["table", "sums"]);
    let wanted = ["y", "dw4", "dw3", "dw2", "db2", "dw1", "dx", "stem", "table"];

    for (batch, optimize) in [(1, true), (9, true), (9, false)] {
        let run = |engine: &Queue<'static>| {
            let workspace = Workspace::new(engine);
            let shapes: [(_, &[_]); 10] = [
                ("x", &[batch, 3, 35, 47]),
                ("w1", &[20, 3, 3, 3]),
                ("w2", &[24, 20, 3, 3]),
                ("w3", &[24, 1, 3, 3]),
                ("w4", &[70, 24 * 8 * 11]),
                ("bias", &[70]),
                ("w5", &[250, 3, 3, 3]),
                ("table", &[301, 40]),
                ("steps", &[7000, 40]),
                ("rate", &[1]),
            ];
            workspace.feed("sums", zeros([301, 40]));
            workspace
                .feed("rows", array([7000], Vec::from_iter((0..7000).map(|at| at * 11 % 301))));
            shapes.into_iter().for_each(|(name, shape)| workspace.feed(name, random(shape, 1)));
            let options = CompileOptions { optimize, ..CompileOptions::wanting(wanted) };
            workspace.compile_with(net.clone(), &options).unwrap().run().unwrap();
            wanted.map(|name| workspace.fetch(name).unwrap())
        };
        let serial = run(&NaiveEngine::new());
        for threads in [2, 5] {
            let engine = ThreadedEngine::with_threads(threads).unwrap();
            assert!(run(&engine) == serial, "{batch} images on {threads} threads, {optimize}");
        }
    }
}
