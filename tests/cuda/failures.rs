//! Bad input, exhausted memory and faults, in nets on a GPU.

use varflow_ops::array::Array;
use varflow_ops::net::{NetDef, Workspace};

use crate::support::{assert_mentions, floats, threaded, vector};
use crate::{FIRST, on};

#[test]
fn an_index_from_the_device_is_checked_before_it_is_followed() {
    let _gpu = driver_with!(1);
    let mut def = NetDef::new("lookup");
    def.add("Gather", &["ids", "positions"], &["chosen"]);
    def.add("Gather", &["table", "chosen"], &["rows"]);
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    workspace.feed("table", vector(&[10.0f32, 20.0]));
    workspace.feed("ids", vector(&[1, 1_000_000]));
    let net = workspace.compile_with(def, &on(FIRST)).unwrap();
    workspace.feed("positions", vector(&[1]));
    assert_mentions(net.run().unwrap_err(), &["operator 1", "1000000", "out of range"]);
    workspace.feed("positions", vector(&[0]));
    net.run().unwrap();
    assert_eq!(floats(&workspace, "rows"), [20.0]);
}

#[test]
fn running_out_of_memory_fails_the_run_and_spares_the_weights() {
    let gpu = stand_in!();
    gpu.limit_memory(1 << 20);
    let mut def = NetDef::new("accumulate");
    def.add("Sqr", &["x"], &["squares"]);
    def.add("SumElements", &["squares"], &["total"]);
    def.add("Add", &["w", "total"], &["w"]);
    {
        let engine = threaded(2);
        let workspace = Workspace::new(&engine);
        workspace.feed("w", vector(&[1.0f32]));
        let net = workspace.compile_with(def, &on(FIRST)).unwrap();
        for len in [4, 1 << 20, 5] {
            workspace.feed("x", Array::full([len], 1.0f32).unwrap());
            match net.run() {
                Ok(()) => assert!(len < 10),
                Err(error) => assert_mentions(error, &["Sqr", "out of memory"]),
            }
        }
        assert_eq!(floats(&workspace, "w"), [10.0]);
    }
    assert_eq!(gpu.leaks(), [""; 0]);
}

#[test]
fn a_lost_device_fails_runs_and_every_reader_of_its_arrays() {
    let gpu = stand_in!();
    let square = |input, output| {
        let mut def = NetDef::new("square");
        def.add("Mul", &[input, input], &[output]);
        def
    };
    {
        let (engine, folder) = (threaded(2), tempfile::tempdir().unwrap());
        let workspace = Workspace::new(&engine);
        workspace.feed("x", vector(&[2.0f32]));
        let run_on_gpu = |def| workspace.compile_with(def, &on(FIRST)).unwrap().run();
        run_on_gpu(square("x", "y")).unwrap();
        gpu.fault_at_launch(0);
        assert_mentions(run_on_gpu(square("x", "z")).unwrap_err(), &["CUDA", "ILLEGAL_ADDRESS"]);
        assert_mentions(workspace.fetch("y").unwrap_err(), &["ILLEGAL_ADDRESS"]);
        assert_mentions(workspace.run_once(square("y", "w")).unwrap_err(), &["ILLEGAL_ADDRESS"]);
        assert!(workspace.save(folder.path().join("partial.npz")).is_err());
    }
    assert_eq!(gpu.leaks(), [""; 0]);
}
