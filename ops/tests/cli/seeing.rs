//! `inspect`, `graph` and `--trace`.

use std::fs;

use serde_json::Value;
use varflow_ops::net::NetDef;

use crate::{Folder, RUN};

const AWKWARD: &str = "a\"<b>&\\";

/// Writes `odd.pb`, which has two branches, two unsupported types and an awkward name.
fn write_odd_net(folder: &Folder) {
    let mut net = NetDef::new("odd").with_outputs(["z"]);
    net.add("FC", &["x", "w", "b"], &[AWKWARD]);
    net.add("Mystery", &[AWKWARD], &["left"]).set("depth", 3);
    net.add("Riddle", &[AWKWARD], &["right"]);
    net.add("Add", &["left", "right"], &["z"]);
    net.save_binary(folder.path("odd.pb")).unwrap();
}

#[test]
fn inspect_tells_data_from_weights() {
    let printed = Folder::new().varflow("inspect net.txt --init init.pb", 0);
    for section in [
        "Inputs to feed: 1\n  x",
        "Weights and state: 1\n  w: float32 [32]",
        "Outputs: 1\n  y",
        "Operators: 4",
        "Longest path: 4 operators",
        "Unsupported operator types: 0",
    ] {
        assert!(printed.contains(section), "{section}: {printed}");
    }
}

#[test]
fn inspect_lists_every_unsupported_type() {
    let folder = Folder::new();
    write_odd_net(&folder);
    let printed = folder.varflow("inspect odd.pb", 0);
    assert!(printed.contains("Inputs to feed: 1\n  x\n"), "{printed}");
    assert!(printed.contains("Longest path: 3 operators"), "{printed}");
    assert!(printed.ends_with("types: 2\n  Mystery\n  Riddle\n"), "{printed}");
}

#[test]
fn graph_keeps_names_as_text_and_refuses_other_formats() {
    let folder = Folder::new();
    write_odd_net(&folder);
    for (file, name) in [("odd.svg", r#"a"&lt;b&gt;&amp;\"#), ("odd.dot", r#"a"&lt;b&gt;&amp;\\"#)]
    {
        folder.varflow(&format!("graph odd.pb --output {file}"), 0);
        let picture = fs::read_to_string(folder.path(file)).unwrap();
        assert!([name, "Riddle", "part 0"].iter().all(|text| picture.contains(text)), "{picture}");
    }
    assert!(folder.varflow("graph odd.pb --output odd.png", 1).contains(".svg or .dot"));
    assert!(folder.varflow("graph odd.pb --output odd.pb", 1).contains("another"));
}

#[test]
fn a_trace_has_each_operator_and_can_be_drawn() {
    let folder = Folder::new();
    for line in [format!("{RUN} --trace trace.json"), format!("VARFLOW_TRACE=trace.json {RUN}")] {
        let (_, summary) = folder.execute(&format!("{line} --iters 3"), 0);
        assert!(summary.contains("Dropout") && summary.contains("critical path"), "{summary}");
        let trace: Value =
            serde_json::from_slice(&fs::read(folder.path("trace.json")).unwrap()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert_eq!(events.iter().filter(|event| event["name"] == "Negative").count(), 3);

        folder.varflow("graph trace.json --output trace.dot", 0);
        let picture = fs::read_to_string(folder.path("trace.dot")).unwrap();
        assert_eq!(picture.matches("Reshape+Dropout+Add+1 more").count(), 3, "{picture}");
        fs::remove_file(folder.path("trace.json")).unwrap();
    }
}
