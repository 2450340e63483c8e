//! The `varflow` command, as a user runs it.

mod seeing;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use varflow_ops::array::Array;
use varflow_ops::files::{load_arrays, save_array, save_arrays};
use varflow_ops::net::NetDef;

/// A folder with `init.pb`, which makes `w` and a placeholder `x`; `net.txt`, which adds a dropout
/// of `x` to `w` and negates that into `y`; and `x` as `x.npy` and `inputs.npz`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let mut init = NetDef::new("init");
        init.add("ConstantFill", &[], &["w"]).set("shape", [32]).set("value", 1.0);
        init.add("ConstantFill", &[], &["x"]).set("shape", [1]);
        init.save_binary(folder.path("init.pb")).unwrap();
        let mut net = NetDef::new("step").with_outputs(["y"]);
        net.add("Reshape", &["x"], &["flat", "old_shape"]).set("shape", [32]);
        net.add("Dropout", &["flat"], &["dropped", "mask"]).set("is_test", false);
        net.add("Add", &["w", "dropped"], &["w"]);
        net.add("Negative", &["w"], &["y"]);
        net.save_text(folder.path("net.txt")).unwrap();
        let x = Array::full([32], 0.5f32).unwrap();
        save_array(folder.path("x.npy"), &x).unwrap();
        save_arrays(folder.path("inputs.npz"), [("x", &x)]).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Runs a command line, which may start with `NAME=value`, and checks its exit status. Returns
    /// its standard output and its standard error.
    #[track_caller]
    fn execute(&self, line: &str, status: i32) -> (String, String) {
        let mut words = line.split(' ').peekable();
        let setting =
            words.next_if(|word| word.contains('=')).and_then(|word| word.split_once('='));
        let mut command = Command::new(env!("CARGO_BIN_EXE_varflow"));
        command.current_dir(&self.0).env_remove("VARFLOW_DEVICE").envs(setting).args(words);
        let output = command.output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {errors}");
        (String::from_utf8(output.stdout).unwrap(), errors)
    }

    /// Returns the standard output of a quiet success, or the standard error of a failure.
    #[track_caller]
    fn varflow(&self, line: &str, status: i32) -> String {
        let (printed, errors) = self.execute(line, status);
        assert!(status != 0 || errors.is_empty(), "{line}: {errors}");
        if status == 0 { printed } else { errors }
    }
}

const RUN: &str = "run net.txt --init init.pb --input x=x.npy";

#[test]
fn the_example_net_prints_its_outputs() {
    let folder = Folder::new();
    folder.write("xor", include_str!("../../examples/xor.pbtxt"));
    for options in ["--engine naive", "--threads 2", "--no-optimize"] {
        let printed = folder.varflow(&format!("run xor {options}"), 0);
        assert!(
            printed.ends_with("xor: float32 [4, 1]\n[[0],\n [1],\n [1],\n [0]]\n"),
            "{printed}"
        );
    }
}

#[test]
fn fetched_blobs_are_written_once_each() {
    let folder = Folder::new();
    let line = "run net.txt --init init.pb --inputs inputs.npz --fetch flat --fetch x --fetch flat";
    assert_eq!(folder.varflow(&format!("{line} --output out.npz"), 0), "");
    let half = Array::full([32], 0.5f32).unwrap();
    assert_eq!(
        load_arrays(folder.path("out.npz")).unwrap(),
        [("flat".into(), half.clone()), ("x".into(), half)]
    );
}

#[test]
fn training_stops_and_resumes_as_one_long_run() {
    let folder = Folder::new();
    let long = folder.varflow(&format!("{RUN} --iters 9"), 0);
    for state in ["state.npz", "state.safetensors"] {
        assert_ne!(folder.varflow(&format!("{RUN} --iters 4 --save {state}"), 0), long);
        folder.varflow(&format!("{RUN} --iters 2 --load {state} --save {state}"), 0);
        assert_eq!(
            folder.varflow(&format!("run net.txt --init init.pb --iters 3 --load {state}"), 0),
            long
        );
    }
}

#[test]
fn saving_after_an_init_net_keeps_every_weight() {
    let folder = Folder::new();
    folder.varflow("run init.pb --save weights.npz", 0);
    assert_eq!(
        folder.varflow("run net.txt --load weights.npz --input x=x.npy", 0),
        folder.varflow(RUN, 0)
    );
}

#[test]
fn a_net_for_a_missing_gpu_runs_only_with_the_device_overridden() {
    let folder = Folder::new();
    let op = r#"op { type: "Relu" input: "x" output: "y" }"#;
    folder.write("gpu", &format!("device_option {{ device_type: 1 cuda_gpu_id: 99 }} {op}"));
    assert!(folder.varflow("run gpu --input x=x.npy", 1).contains("--device cpu"));
    let on_cpu = folder.varflow("run gpu --input x=x.npy --device cpu", 0);
    assert_eq!(folder.varflow("VARFLOW_DEVICE=cpu run gpu --input x=x.npy", 0), on_cpu);
}

#[test]
fn bench_reports_its_figures() {
    let folder = Folder::new();
    let line = "bench net.txt --init init.pb --inputs inputs.npz --threads 2 --warmup 1 --iters 5";
    assert!(folder.varflow(line, 0).contains("95th percentile"));
    let printed = folder.varflow(&format!("{line} --json --per-op --no-optimize"), 0);
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let times = ["min_ms", "ms_per_iter", "p95_ms"].map(|name| report[name].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted());
    assert_eq!(report["per_op"][1]["type"], "Dropout");
}

#[test]
fn bad_input_is_explained_and_clobbers_nothing() {
    let folder = Folder::new();
    folder.write("out.npz", "earlier results");
    folder.write("empty.pb", "");
    folder.write("typo.pbtxt", "name: \"n\"\nop { tpye: \"Relu\" }");
    folder.write("pointer.pb", "version https://git-lfs.github.com/spec/v1\n");
    save_array(folder.path("double.npy"), &Array::full([32], 0.5f64).unwrap()).unwrap();
    let cases: [(&str, &[&str]); 14] = [
        ("run absent.pb", &["absent.pb"]),
        ("run empty.pb", &["empty.pb", "is empty"]),
        ("run typo.pbtxt", &["typo.pbtxt", "line 2, column 6", "tpye"]),
        ("run net.txt --init pointer.pb", &["pointer.pb", "git lfs pull"]),
        ("run init.pb --init net.txt", &["swapped"]),
        ("run net.txt", &["`x`, `w`", "--input", "--init"]),
        ("run net.txt --init init.pb", &["Reshape", "placeholder", "--input x="]),
        ("run net.txt --init init.pb --input x=double.npy", &["float64", "astype"]),
        ("run net.txt --init init.pb --inputs x.npy", &["x.npy", "--input NAME=FILE"]),
        ("run net.txt --init init.pb --input x=inputs.npz", &["inputs.npz", "--inputs"]),
        ("run net.txt --init init.pb --fetch z", &["`z`"]),
        ("run net.txt --save absent/state.npz", &["absent/state.npz"]),
        ("run net.txt --inputs inputs.npz --save inputs.npz", &["inputs.npz", "another"]),
        ("VARFLOW_DEVICE=abacus run init.pb", &["VARFLOW_DEVICE", "abacus"]),
    ];
    for (line, words) in cases {
        let message = folder.varflow(&format!("{line} --output out.npz"), 1);
        assert!(words.iter().all(|word| message.contains(word)), "{line}: {message}");
        assert!(!message.contains("pushed at"), "{line}: {message}");
        assert_eq!(fs::read(folder.path("out.npz")).unwrap(), b"earlier results");
    }
}

#[test]
fn bad_usage_exits_with_two() {
    let folder = Folder::new();
    let options = ["--threads 0", "--engine fast", "--device tpu", "--input x.npy", "--iters -1"];
    for option in options {
        folder.varflow(&format!("run net.txt {option}"), 2);
    }
    folder.varflow("bench net.txt --iters 0", 2);
    assert!(folder.varflow("--help", 0).contains("Examples:"));
}

#[test]
fn a_whole_net_moves_to_a_gpu() {
    let folder = Folder::new();
    let on_stand_in = |line: &str| {
        let mut command = varflow_stand_in::command(env!("CARGO_BIN_EXE_varflow"));
        let output = command.current_dir(&folder.0).args(line.split(' ')).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let run = "run net.txt --init init.pb --inputs inputs.npz --iters 3";
    assert_eq!(on_stand_in(&format!("{run} --device cuda")), folder.varflow(run, 0));

    folder.write(
        "mixed",
        r#"op { type: "Relu" input: "x" output: "y" } op { type: "Floor" input: "y" output: "z" }"#,
    );
    let table = on_stand_in("bench mixed --input x=x.npy --device cuda:1 --per-op");
    let device_of =
        |line: usize| table.lines().nth(line).and_then(|line| line.split_whitespace().nth(2));
    assert_eq!([0, 1].map(device_of), [Some("cuda:1"), Some("cpu")], "{table}");
    assert!(folder.varflow(&format!("{run} --device cuda:99"), 1).contains("cuda:99"));
}
