//! Subnets and aliases.

use varflow_ops::net::{CompileOptions, NetDef, Workspace};

use crate::support::*;

fn net(operators: &[(&str, &[&str], &[&str])]) -> NetDef {
    let mut def = NetDef::new("net");
    operators.iter().for_each(|(op_type, inputs, outputs)| _ = def.add(op_type, inputs, outputs));
    def
}

fn counted_loop(mut body: NetDef) -> NetDef {
    body.add("Iter", &["i"], &["i"]);
    let mut def = NetDef::new("loop");
    let test = net(&[("LT", &["i", "limit"], &["go"])]);
    def.add("While", &["go"], &[]).set("loop_net", body).set("cond_net", test);
    def
}

#[test]
fn what_a_branch_touches_orders_the_operators_around_it() {
    let mut def = net(&[("Negative", &["x"], &["hidden_in"])]);
    def.add("If", &["c"], &[])
        .set("then_net", net(&[("Add", &["hidden_in", "x2"], &["hidden_out"])]));
    def.add("Abs", &["x"], &["hidden_in"]);
    def.add("Copy", &["hidden_out"], &["y"]);
    everywhere(|workspace, options| {
        workspace.feed("x", vector(&[1.0f32]));
        workspace.feed("x2", vector(&[10.0f32]));
        workspace.feed("c", vector(&[true]));
        let options = CompileOptions { wanted: Some(vec!["y".into()]), ..options.clone() };
        let net = workspace.compile_with(def.clone(), &options).unwrap();
        net.run().unwrap();
        assert_eq!(floats(workspace, "y"), [9.0]);
        // A branch that is not taken leaves the last run's value.
        workspace.feed("c", vector(&[false]));
        workspace.feed("x", vector(&[5.0f32]));
        net.run().unwrap();
        assert_eq!(floats(workspace, "y"), [9.0]);
    });
}

#[test]
fn a_branch_runs_its_operators_at_once() {
    let engine = threaded(2);
    let (workspace, meeting) = (Workspace::new(&engine), Counter::default());
    workspace.feed("c", vector(&[true]));
    let mut def = NetDef::new("if");
    def.add("If", &["c"], &[])
        .set("then_net", net(&[("Probe", &["c"], &["a"]), ("Probe", &["c"], &["b"])]));
    workspace.compile_with(def, &with_probe(move |_, _| meeting.meet(2))).unwrap().run().unwrap();
    assert_eq!(workspace.fetch("b").unwrap(), vector(&[true]));
}

#[test]
fn a_long_loop_needs_no_stack() {
    for engine in engines() {
        let workspace = Workspace::new(&engine);
        workspace.feed("i", vector(&[0i64]));
        workspace.feed("limit", vector(&[50_000i64]));
        workspace.run_once(counted_loop(NetDef::new("body"))).unwrap();
        assert_eq!(workspace.fetch("i").unwrap(), vector(&[50_000i64]));
    }
}

#[test]
fn a_failure_ends_the_loop_and_the_net_runs_again() {
    let def = counted_loop(net(&[("Gather", &["table", "i"], &["row"])]));
    everywhere(|workspace, options| {
        workspace.feed("table", vector(&[1.0f32, 2.0, 3.0]));
        workspace.feed("i", vector(&[0i64]));
        workspace.feed("limit", vector(&[i64::MAX]));
        let net = workspace.compile_with(def.clone(), options).unwrap();
        assert_mentions(
            net.run().unwrap_err(),
            &["Gather", "in the loop_net of operator 0 (While)"],
        );
        workspace.fetch("row").unwrap_err();
        assert_eq!(workspace.fetch("i").unwrap(), vector(&[4i64]));
        workspace.feed("i", vector(&[0i64]));
        workspace.feed("limit", vector(&[3i64]));
        net.run().unwrap();
        assert_eq!(floats(workspace, "row"), [3.0]);
    });
}

#[test]
fn bad_control_flow_is_an_error_and_no_hang() {
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    workspace.feed("yes", vector(&[true]));
    workspace.feed("x", vector(&[1.0f32]));
    let holding = |op_type, condition, argument, subnet: NetDef| {
        let mut def = NetDef::new("outer");
        def.add(op_type, &[condition], &[]).set(argument, subnet);
        def
    };
    let relu = || net(&[("Relu", &["x"], &["y"])]);
    let deep = (0..40).fold(relu(), |inner, _| holding("If", "yes", "then_net", inner));
    let cases = [
        (holding("While", "yes", "loop_net", relu()), "never end"),
        (holding("If", "x", "then_net", relu()), "one bool"),
        (holding("If", "yes", "else_net", relu()), "`then_net` is required"),
        (holding("Do", "x", "net", relu()), "same scope"),
        (deep, "nested more than 32"),
    ];
    for (def, expected) in cases {
        assert_mentions(workspace.run_once(def).unwrap_err(), &[expected]);
    }
}

#[test]
fn a_scope_keeps_its_blobs_private_and_lends_them_to_its_gradient() {
    let mut def = net(&[("CreateScope", &[], &["scope"])]);
    def.add("Do", &["x", "scope"], &["y", "scope"])
        .set("net", net(&[("Add", &["in", "in"], &["local"]), ("Negative", &["local"], &["out"])]))
        .set("inner_blobs", ["in", "out"])
        .set("outer_blobs_idx", [0, 1])
        .set("copy_external_blobs", true);
    def.add("Negative", &["x"], &["x"]);
    def.add("Do", &["x", "scope"], &["z", "scope"])
        .set("net", net(&[("Add", &["in", "local"], &["result"])]))
        .set("inner_blobs", ["in", "result"])
        .set("outer_blobs_idx", [0, 1])
        .is_gradient_op = Some(true);
    everywhere(|workspace, options| {
        workspace.feed("x", vector(&[1.0f32]));
        workspace.feed("local", vector(&[7.0f32]));
        workspace.compile_with(def.clone(), options).unwrap().run().unwrap();
        assert_eq!(["y", "z", "local"].map(|name| floats(workspace, name)), [[-2.0], [3.0], [7.0]]);
    });
}

#[test]
fn an_alias_follows_its_latest_target() {
    let mut def = net(&[("Alias", &["a"], &["view"])]);
    def.add("If", &["c"], &[]).set("then_net", net(&[("Alias", &["b"], &["view"])]));
    def.add("Negative", &["view"], &["view"]);
    def.add("Sub", &["a", "b"], &["difference"]);
    everywhere(|workspace, options| {
        workspace.feed("a", vector(&[1.0f32]));
        workspace.feed("b", vector(&[10.0f32]));
        let net = workspace.compile_with(def.clone(), options).unwrap();
        for (rebinds, expected) in [(false, -11.0), (true, 9.0), (false, 11.0)] {
            workspace.feed("c", vector(&[rebinds]));
            net.run().unwrap();
            assert_eq!(floats(workspace, "difference"), [expected]);
        }
    });
}

#[test]
fn an_alias_outlives_its_net_until_the_size_changes() {
    everywhere(|workspace, _| {
        workspace.feed("x", vector(&[1.0f32]));
        workspace.run_once(net(&[("Alias", &["x"], &["view"])])).unwrap();
        workspace.run_once(net(&[("Negative", &["view"], &["view"])])).unwrap();
        assert_eq!(floats(workspace, "x"), [-1.0]);
        workspace.feed("x", vector(&[5.0f32]));
        assert_eq!(floats(workspace, "view"), [5.0]);
        workspace.feed("x", vector(&[1.0f32, 2.0]));
        workspace.feed("x", vector(&[3.0f32]));
        assert_eq!(floats(workspace, "view"), [5.0]);
    });
}
