//! Observers and statistics.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use varflow_ops::net::{Device, NetDef, NetError, Observer, OperatorEvent, Statistics, Workspace};

use crate::support::*;

/// Notes `+Type` for a start, and `-Type` or `!Type` for a stop; `@t` follows in a step net.
#[derive(Default)]
pub struct Log(Mutex<Vec<String>>);

impl Log {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    fn operator(&self, mark: char, event: &OperatorEvent) {
        let timestep = event.timestep.map(|timestep| format!("@{timestep}")).unwrap_or_default();
        self.0.lock().push(format!("{mark}{}{timestep}", event.operator.op_type));
    }
}

fn stop_mark(error: Option<&NetError>) -> char {
    if error.is_some() { '!' } else { '-' }
}

impl Observer for Log {
    fn net_started(&self, net: &str) {
        self.0.lock().push(format!("+{net}"));
    }

    fn net_stopped(&self, net: &str, error: Option<&NetError>) {
        self.0.lock().push(format!("{}{net}", stop_mark(error)));
    }

    fn operator_started(&self, event: &OperatorEvent) {
        self.operator('+', event);
    }

    fn operator_stopped(&self, event: &OperatorEvent, _: Duration, error: Option<&NetError>) {
        self.operator(stop_mark(error), event);
    }
}

fn chain() -> NetDef {
    let mut branch = NetDef::new("branch");
    branch.add("Gather", &["a", "index"], &["b"]);
    let mut def = NetDef::new("net");
    def.add("Relu", &["x"], &["a"]);
    def.add("If", &["c"], &[]).set("then_net", branch);
    def.add("Abs", &["b"], &["y"]);
    def
}

fn feed_chain(workspace: &Workspace, index: i32) {
    workspace.feed("x", vector(&[1.0f32]));
    workspace.feed("c", vector(&[true]));
    workspace.feed("index", vector(&[index]));
}

#[test]
fn each_start_has_its_stop_on_failure_too() {
    everywhere(|workspace, options| {
        let (net, log) =
            (workspace.compile_with(chain(), options).unwrap(), Arc::new(Log::default()));
        net.observe(log.clone());
        feed_chain(workspace, 0);
        net.run().unwrap();
        assert_eq!(log.take().join(" "), "+net +Relu -Relu +If +Gather -Gather -If +Abs -Abs -net");
        feed_chain(workspace, 5);
        net.run().unwrap_err();
        assert_eq!(log.take().join(" "), "+net +Relu -Relu +If +Gather !Gather !If !net");
    });
}

#[test]
fn observers_attach_to_one_operator_or_to_new_nets_and_detach() {
    let engine = threaded(2);
    let workspace = Workspace::new(&engine);
    feed_chain(&workspace, 0);
    let (old, log) = (workspace.compile(chain()).unwrap(), Arc::new(Log::default()));
    let attachment = old.observe_operator(1, log.clone());
    old.run().unwrap();
    assert_eq!(log.take().join(" "), "+If +Gather -Gather -If");
    attachment.detach();

    let attachment = workspace.observe_new_nets(log.clone());
    let new = workspace.child().compile(chain()).unwrap();
    old.run().unwrap();
    assert!(log.take().is_empty());
    new.run().unwrap();
    assert_eq!(log.take().len(), 10);
    attachment.detach();
    new.run().unwrap();
    assert!(log.take().is_empty());
}

#[test]
fn statistics_tell_waiting_from_running() {
    const NAP: Duration = Duration::from_millis(20);
    let engine = threaded(1);
    let workspace = Workspace::new(&engine);
    workspace.feed("x", vector(&[1.0f32]));
    let mut def = NetDef::new("two for one worker");
    def.add("Probe", &["x"], &["a"]);
    def.add("Probe", &["x"], &["b"]);
    let net = workspace.compile_with(def, &with_probe(|_, _| std::thread::sleep(NAP))).unwrap();
    let statistics = Arc::new(Statistics::default());
    net.observe(statistics.clone());
    (0..2).for_each(|_| net.run().unwrap());

    let cpu = statistics.devices()[&Device::Cpu];
    assert_eq!((cpu.count, statistics.parts().len()), (4, 2));
    assert!(cpu.took >= 4 * NAP && cpu.waited >= 2 * NAP);
    let operators = statistics.operators();
    assert_eq!(
        operators.iter().map(|(info, times)| (info.index, times.count)).collect::<Vec<_>>(),
        [(0, 2), (1, 2)]
    );
}
