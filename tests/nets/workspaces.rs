//! Names, children, kept blobs and saved state.

use varflow::ErrorKind;
use varflow_ops::array::{Array, Blob};
use varflow_ops::net::{CompileOptions, NetDef, NetError, Workspace};
use varflow_ops::tensor::Tensor;

use crate::support::*;

fn model() -> NetDef {
    let mut def = NetDef::new("model");
    def.add("Mul", &["x", "w"], &["hidden"]);
    def.add("Negative", &["hidden"], &["y"]);
    def
}

#[test]
fn children_share_weights_and_keep_their_own_activations() {
    everywhere(|parent, options| {
        parent.feed("w", vector(&[2.0f32]));
        parent.feed("x", vector(&[0.0f32]));
        let net = parent.compile_with(model(), options).unwrap();
        net.run().unwrap();
        let children = [parent.child(), parent.child()];
        let nets = children.each_ref().map(|child| net.for_workspace(child));
        // The first run sees the parent's `x`; feeding the child must take over from it.
        nets[0].run().unwrap();
        children[0].feed("x", vector(&[1.0f32]));
        children[1].feed("x", vector(&[5.0f32]));
        for (weight, expected) in [(2.0f32, [-2.0, -10.0, 0.0]), (3.0, [-3.0, -15.0, 0.0])] {
            parent.feed("w", vector(&[weight]));
            nets.iter().for_each(|net| _ = net.start());
            assert_eq!(
                [&children[0], &children[1], parent].map(|each| floats(each, "y")[0]),
                expected
            );
        }
        assert_eq!(children[0].var("w"), parent.var("w"));
    });
}

#[test]
fn requests_in_children_run_side_by_side() {
    let engine = threaded(2);
    let (parent, meeting) = (Workspace::new(&engine), Counter::default());
    parent.feed("w", vector(&[2.0f32]));
    let mut def = NetDef::new("model");
    def.add("Probe", &["w"], &["y"]);
    let net = parent.compile_with(def, &with_probe(move |_, _| meeting.meet(2))).unwrap();
    let runs = [(); 2].map(|()| net.for_workspace(&parent.child()).start());
    runs.into_iter().for_each(|run| run.wait().unwrap());
    assert!(!parent.contains("y"));
}

#[test]
fn a_blob_that_was_not_wanted_is_never_stale() {
    everywhere(|workspace, options| {
        workspace.feed("w", vector(&[2.0f32]));
        workspace.feed("x", vector(&[1.0f32]));
        let keeping = workspace.compile_with(model(), options).unwrap();
        let frugal = workspace.compile_with(model(), &CompileOptions::wanting(["y"])).unwrap();
        for x in [3.0f32, 4.0] {
            keeping.run().unwrap();
            assert_eq!(floats(workspace, "hidden"), [-floats(workspace, "y")[0]]);
            workspace.feed("x", vector(&[x]));
            frugal.run().unwrap();
            assert_eq!(floats(workspace, "y"), [-2.0 * x]);
            assert_mentions(workspace.fetch("hidden").unwrap_err(), &["`hidden`", "wanted"]);
        }
        assert!(workspace.var("hidden").with(|blob| blob.as_array().is_none()).unwrap());
    });
}

#[test]
fn variables_are_bound_without_a_copy() {
    let (engine, other) = (threaded(2), threaded(1));
    let workspace = Workspace::new(&engine);
    let net = workspace.compile(model()).unwrap();
    for value in [3.0f32, 4.0] {
        let var = engine.var(Blob::from(vector(&[value])));
        workspace.bind("x", var.clone()).unwrap();
        workspace.bind("w", var).unwrap();
        net.run().unwrap();
        assert_eq!(floats(&workspace, "y"), [-value * value]);
    }
    workspace.bind("y", workspace.var("x")).unwrap();
    assert_mentions(net.run().unwrap_err(), &["`y`", "another name"]);
    let foreign = workspace.bind("x", other.var(Blob::Unset)).unwrap_err();
    assert!(matches!(foreign, NetError::Engine(error) if error.kind() == ErrorKind::Foreign));
}

#[test]
fn tensors_and_runs_share_blobs() {
    everywhere(|workspace, options| {
        let mut w = Tensor::full(workspace.engine(), [1], 2.0f32).unwrap();
        workspace.bind_tensor("w", &w).unwrap();
        workspace.feed("x", vector(&[1.0f32]));
        let (net, y) = (workspace.compile_with(model(), options).unwrap(), workspace.tensor("y"));
        for _ in 0..3 {
            net.start();
            w -= &y;
        }
        assert_eq!(w.item::<f32>().unwrap(), 16.0);
    });
}

#[test]
fn seeded_and_unseeded_operators_draw_the_same_everywhere() {
    let mut def = NetDef::new("noise");
    def.add("GaussianFill", &[], &["a"]).set("shape", [64]).seed(7);
    def.add("GaussianFill", &[], &["b"]).set("shape", [64]);
    def.add("GaussianFill", &[], &["c"]).set("shape", [64]);
    let mut reference = None;
    everywhere(|workspace, options| {
        let net = workspace.compile_with(def.clone(), options).unwrap();
        let [first, second] = [(); 2].map(|()| {
            net.run().unwrap();
            ["a", "b", "c"].map(|name| floats(workspace, name))
        });
        assert!(first[0] != second[0] && first[1] != first[2]);
        assert_eq!(*reference.get_or_insert_with(|| second.clone()), second);
    });
}

#[test]
fn training_with_dropout_resumes_as_one_long_run() {
    let mut init = NetDef::new("init");
    init.add("XavierFill", &[], &["w"]).set("shape", [4, 16]);
    init.add("ConstantFill", &[], &["iteration"]).set("shape", [1]).set("value", 0);
    init.add("CreateMutex", &[], &["mutex"]);
    let mut step = NetDef::new("step");
    step.add("AtomicIter", &["mutex", "iteration"], &["iteration"]);
    step.add("Dropout", &["x"], &["dropped", "mask"]).set("ratio", 0.5).set("is_test", false);
    step.add("Add", &["w", "dropped"], &["w"]);

    let (engine, folder) = (threaded(2), tempfile::tempdir().unwrap());
    let train = |load: Option<&std::path::Path>, steps| {
        let workspace = Workspace::new(&engine);
        workspace.run_once(init.clone()).unwrap();
        load.into_iter().for_each(|path| workspace.load(path).unwrap());
        workspace.feed("x", Array::full([4, 16], 1.0f32).unwrap());
        let net = workspace.compile_with(step.clone(), &CompileOptions::wanting(["mask"])).unwrap();
        (0..steps).for_each(|_| _ = net.start());
        workspace
    };
    let long = train(None, 7);
    for name in ["state.npz", "state.safetensors"] {
        let path = folder.path().join(name);
        train(None, 3).save(&path).unwrap();
        let resumed = train(Some(&path), 4);
        for blob in ["w", "iteration", "mask"] {
            assert_eq!(resumed.fetch(blob).unwrap(), long.fetch(blob).unwrap());
        }
    }
}

#[test]
fn a_failed_weight_is_not_saved_over_a_good_one() {
    let (engine, folder) = (threaded(2), tempfile::tempdir().unwrap());
    let (workspace, path) = (Workspace::new(&engine), folder.path().join("state.npz"));
    workspace.feed("w", vector(&[2.0f32, 3.0]));
    workspace.feed("x", vector(&[1.0f32; 3]));
    workspace.run_once(model()).unwrap_err();
    workspace.save(&path).unwrap();
    engine.push_fallible(workspace.var("w").write(), |_| Err("diverged".into()));
    assert_mentions(workspace.save(&path).unwrap_err(), &["diverged"]);

    let restored = Workspace::new(&engine);
    restored.load(&path).unwrap();
    assert_eq!(restored.names(), ["w", "x"]);
    assert_eq!(floats(&restored, "w"), [2.0, 3.0]);
}
