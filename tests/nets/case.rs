//! A conformance case, and checking a run against Caffe2's answers.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use varflow::Queue;
use varflow_ops::array::Array;
use varflow_ops::files::load_arrays;
use varflow_ops::net::{CompileOptions, NetDef, Workspace};

use crate::support::{assert_mentions, difference};

/// Makes a test for each group of cases, which calls `check` with the group's name.
macro_rules! test_each_group {
    ($check:ident) => {
        test_each_group!($check: operators nets models recurrent);
    };
    ($check:ident: $($group:ident)*) => {
        $(#[test]
        fn $group() {
            $check(stringify!($group));
        })*
    };
}
pub(crate) use test_each_group;

pub struct Case {
    pub folder: PathBuf,
    settings: Value,
    pub expected: Vec<(String, Array)>,
}

impl Case {
    pub fn all(group: &str) -> Vec<Self> {
        // Read when it runs, so that a prebuilt binary can be taken to another machine.
        let package =
            std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
        let group = Path::new(&package).join("cases").join(group);
        let mut folders: Vec<_> =
            group.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        folders.sort();
        assert!(!folders.is_empty());
        folders.into_iter().map(Self::open).collect()
    }

    fn open(folder: PathBuf) -> Self {
        let settings = fs::read(folder.join("case.json")).unwrap_or_else(|_| b"{}".into());
        let settings: Value = serde_json::from_slice(&settings).unwrap();
        let is_error = settings["error"].is_array();
        let expected =
            if is_error { vec![] } else { load_arrays(folder.join("expected.npz")).unwrap() };
        Self { folder, settings, expected }
    }

    pub fn net_file(&self) -> PathBuf {
        ["net.pb", "net.pbtxt"]
            .map(|name| self.folder.join(name))
            .into_iter()
            .find(|path| path.exists())
            .unwrap()
    }

    /// A workspace after the init net and the inputs.
    pub fn prepare(&self, engine: &Queue<'static>) -> Result<Workspace, Box<dyn Error>> {
        let (workspace, init) = (Workspace::new(engine), self.folder.join("init.pb"));
        if init.exists() {
            workspace.run_once(NetDef::load(init)?)?;
        }
        for (name, array) in load_arrays(self.folder.join("inputs.npz"))? {
            workspace.feed(&name, array);
        }
        Ok(workspace)
    }

    fn run(
        &self,
        engine: &Queue<'static>,
        options: &CompileOptions,
    ) -> Result<Vec<Array>, Box<dyn Error>> {
        let workspace = self.prepare(engine)?;
        let net = workspace.compile_with(NetDef::load(self.net_file())?, options)?;
        let runs: Vec<_> =
            (0..self.settings["iters"].as_u64().unwrap_or(1)).map(|_| net.start()).collect();
        runs.into_iter().try_for_each(|run| run.wait())?;
        Ok(self.expected.iter().map(|(name, _)| workspace.fetch(name)).collect::<Result<_, _>>()?)
    }

    /// Checks one run, and returns the bytes of its results or of its error.
    pub fn check(&self, engine: &Queue<'static>, options: &CompileOptions) -> Vec<u8> {
        let (outcome, case) = (self.run(engine, options), self.folder.display());
        if let Some(words) = self.settings["error"].as_array() {
            let message = outcome.expect_err(&format!("{case} was accepted")).to_string();
            assert_mentions(&message, &words.iter().filter_map(Value::as_str).collect::<Vec<_>>());
            return message.into();
        }
        let results = outcome.unwrap_or_else(|error| panic!("{case}: {error}"));
        let tolerance = |name, default| self.settings[name].as_f64().unwrap_or(default);
        for (got, (name, expected)) in results.iter().zip(&self.expected) {
            let difference =
                difference(got, expected, tolerance("rtol", 1e-4), tolerance("atol", 2e-5));
            assert_eq!(difference, None, "{case}: {name}");
        }
        results.iter().flat_map(Array::as_bytes).copied().collect()
    }
}
