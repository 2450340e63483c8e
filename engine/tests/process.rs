//! Rules that concern a whole process. Each test runs again as a child, to be watched from outside.

use std::process::{Command, Output};

use varflow::{EngineKind, ErrorKind, NaiveEngine, ThreadedEngine, default_engine};

/// In the test's own process, returns the output of a child in which `scenario` has run.
fn in_child(environment: &[(&str, &str)], scenario: impl FnOnce()) -> Output {
    if std::env::var_os("VARFLOW_TEST_CHILD").is_some() {
        scenario();
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &test, "--nocapture"]).env("VARFLOW_TEST_CHILD", "1");
    let output = child
        .env_remove("VARFLOW_ENGINE")
        .env_remove("VARFLOW_THREADS")
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output
}

fn stderr(output: Output) -> String {
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_environment_chooses_the_default_engine() {
    let describe = |environment| {
        stderr(in_child(environment, || match default_engine() {
            Ok(engine) => eprint!("{} {}", engine.kind(), engine.threads()),
            Err(error) => eprint!("{error}"),
        }))
    };
    assert_eq!(
        describe(&[]),
        format!("threaded {}", std::thread::available_parallelism().unwrap())
    );
    assert_eq!(describe(&[("VARFLOW_ENGINE", "naive")]), format!("{} 1", EngineKind::Naive));
    assert_eq!(describe(&[("VARFLOW_ENGINE", "threaded"), ("VARFLOW_THREADS", "5")]), "threaded 5");
    assert!(
        describe(&[("VARFLOW_ENGINE", "fast")])
            .ends_with("VARFLOW_ENGINE is `fast`: expected `naive` or `threaded`")
    );
    assert!(
        describe(&[("VARFLOW_THREADS", "0")]).ends_with("VARFLOW_THREADS is 0: expected 1 to 4096")
    );
    assert!(describe(&[("VARFLOW_THREADS", "many")]).contains("VARFLOW_THREADS is `many`"));
}

#[test]
fn failures_that_no_wait_returned_go_to_stderr() {
    for kind in ["naive", "threaded"] {
        let text = stderr(in_child(&[("VARFLOW_ENGINE", kind)], || {
            let engine = default_engine().unwrap();
            let seen = engine.var(());
            engine.op("seen").push_fallible(seen.write(), |()| Err("no".into()));
            engine.op("unseen").push_fallible((), |()| Err("no".into()));
            assert!(seen.wait().is_err());
            drop(engine);
            seen.engine().op("after the end").push_fallible((), |()| Err("no".into()));
        }));
        assert!(
            text.contains("`unseen`")
                && text.contains("`after the end`")
                && !text.contains("`seen`"),
            "{text}"
        );
    }
}

#[cfg(unix)]
#[test]
#[expect(unsafe_code, reason = "forking")]
fn in_a_forked_child_the_old_engine_gives_errors_and_a_new_one_works() {
    in_child(&[], || {
        let (threaded, naive) = (ThreadedEngine::with_threads(4).unwrap(), NaiveEngine::new());
        let variables = [threaded.var(0), naive.var(0)];
        (0..10_000).for_each(|_| threaded.push(variables[0].write(), |x| *x += 1));
        // SAFETY: the child uses only the allocator, which the C library keeps usable, and engines.
        let child = unsafe { libc::fork() };
        if child == 0 {
            for x in variables {
                let refused = x.engine().try_push(x.write(), |_| {}).unwrap_err().error;
                let errors = [refused, x.get().unwrap_err(), x.engine().wait_all().unwrap_err()];
                assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Forked; 3]);
            }
            drop((threaded, naive));
            let engine = ThreadedEngine::with_threads(4).unwrap();
            let x = engine.var(1);
            (0..10_000).for_each(|_| engine.push(x.write(), |x| *x += 1));
            std::process::exit(if x.get_async().wait().unwrap() == 10_001 { 42 } else { 1 });
        }
        let mut status = 0;
        // SAFETY: the pointer is to a local.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        assert_eq!(libc::WEXITSTATUS(status), 42);
        assert_eq!(variables[0].get().unwrap(), 10_000);
    });
}

/// Counts wake-ups rather than time, so a busy machine cannot fail it.
#[cfg(target_os = "linux")]
#[test]
fn idle_workers_stay_asleep_even_while_a_body_sleeps() {
    use std::time::Duration;

    fn switches() -> u64 {
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let statuses =
            threads.map(|thread| std::fs::read_to_string(thread.path().join("status")).unwrap());
        let count = |status: String| -> u64 {
            assert!(
                status.contains("State:\tS") || !status.contains("Name:\tvarflow-"),
                "a worker is awake"
            );
            let counts =
                status.lines().filter_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            counts.map(|count| count.trim().parse::<u64>().unwrap()).sum()
        };
        statuses.map(count).sum()
    }

    in_child(&[], || {
        for threads in [1, 2, 32] {
            let (engine, (wake, asleep)) =
                (ThreadedEngine::with_threads(threads).unwrap(), std::sync::mpsc::channel());
            let x = engine.var(0);
            (0..50_000).for_each(|_| engine.push(x.write(), |x| *x += 1));
            x.wait().unwrap();
            engine.push(x.write(), move |_| asleep.recv().unwrap());
            std::thread::sleep(Duration::from_secs(1));
            let before = switches();
            std::thread::sleep(Duration::from_millis(200));
            assert!(switches() - before < 5);
            wake.send(()).unwrap();
        }
    });
}

#[test]
fn the_environment_traces_every_engine_dropped_or_not() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("trace.json");
    let text = stderr(in_child(&[("VARFLOW_TRACE", file.to_str().unwrap())], || {
        NaiveEngine::new().op("dropped").push((), |()| {});
        let engine = ThreadedEngine::new().unwrap();
        engine.op("forgotten").push((), |()| {});
        engine.wait_all().unwrap();
        std::mem::forget(engine);
    }));
    for (file, name) in [("trace.json", "dropped"), ("trace.2.json", "forgotten")] {
        let json = std::fs::read(folder.path().join(file)).unwrap();
        let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
        assert!(json["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == name));
        assert!(text.contains(file) && text.contains(name), "{text}");
    }
}
