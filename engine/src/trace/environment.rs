//! `VARFLOW_TRACE`: tracing a program that has no code for it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
// Not part of any protocol, and loom's locks cannot be static.
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::raw::platform::at_exit;
use crate::runtime::Runtime;
use crate::sync::Arc;

/// The engines whose traces have yet to be written, and where each goes.
struct Unwritten {
    traces: Vec<(Arc<Runtime>, PathBuf)>,
    engines_seen: usize,
}

fn unwritten() -> MutexGuard<'static, Unwritten> {
    static LIST: Mutex<Unwritten> = Mutex::new(Unwritten { traces: Vec::new(), engines_seen: 0 });
    LIST.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts tracing a new engine, if the variable is set.
pub(crate) fn adopt(runtime: &Arc<Runtime>) {
    let Some(path) = std::env::var_os("VARFLOW_TRACE").filter(|path| !path.is_empty()) else {
        return;
    };
    // The program may change its folder before it ends.
    let mut path = std::path::absolute(&path).unwrap_or_else(|_| path.into());
    let mut unwritten = unwritten();
    unwritten.engines_seen += 1;
    if unwritten.engines_seen > 1 {
        let extension = path.extension().unwrap_or("json".as_ref()).display();
        path.set_extension(format!("{}.{extension}", unwritten.engines_seen));
    }
    unwritten.traces.push((runtime.clone(), path));
    runtime.start_tracing();

    // An engine in a static is never dropped, nor is any when the program calls `exit`.
    extern "C" fn write_all() {
        let traces = std::mem::take(&mut self::unwritten().traces);
        traces.into_iter().for_each(write);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| at_exit(write_all));
}

/// Writes the trace of an engine that has been dropped, if it was adopted.
pub(crate) fn release(runtime: &Runtime) {
    let own: Vec<_> = unwritten().traces.extract_if(.., |(it, _)| it.id == runtime.id).collect();
    own.into_iter().for_each(write);
}

fn write((runtime, path): (Arc<Runtime>, PathBuf)) {
    if runtime.check_process().is_err() || !runtime.recorder.is_on() {
        return;
    }
    let (trace, shown) = (runtime.stop_tracing(), path.display());
    let message = match File::create(&path).and_then(|file| trace.write_json(file)) {
        Ok(()) => format!("wrote the trace {shown}\n{}", trace.summary()),
        Err(error) => format!("VARFLOW_TRACE: cannot write {shown}: {error}"),
    };
    // With stderr closed there is nowhere left to tell.
    _ = writeln!(std::io::stderr(), "varflow: {message}");
}
