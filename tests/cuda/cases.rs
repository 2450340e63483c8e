//! The conformance cases, with the whole net moved to a GPU.

use std::collections::BTreeSet;
use std::sync::Arc;

use varflow::{NaiveEngine, Queue};
use varflow_ops::files::load_arrays;
use varflow_ops::net::{CompileOptions, Device, NetDef, Partition, Statistics};

use crate::case::{Case, test_each_group};
use crate::support::threaded;
use crate::{FIRST, on, uses_installed_driver};

fn check_group(group: &str) {
    let stand_in = (!uses_installed_driver()).then(varflow_stand_in::exclusive);
    {
        let (naive, pair) = (NaiveEngine::new(), threaded(2));
        for case in Case::all(group) {
            let reference = case.check(&naive, &on(FIRST));
            let wanted = Some(case.expected.iter().map(|(name, _)| name.clone()).collect());
            let singles = CompileOptions { partition: Some(Partition::Singles), ..on(FIRST) };
            for options in [CompileOptions { wanted, ..on(FIRST) }, singles] {
                assert!(
                    case.check(&pair, &options) == reference,
                    "{} differs",
                    case.folder.display()
                );
            }
        }
    }
    if let Some(gpu) = stand_in {
        assert_eq!((gpu.rejections(), gpu.leaks()), (vec![], vec![]));
    }
}

test_each_group!(check_group);

#[test]
fn models_and_recurrent_nets_compute_on_the_device() {
    // The step counter and the rate that follows from it, and the operators that hold step nets.
    let bookkeeping =
        ["AtomicIter", "Iter", "LearningRate", "RecurrentNetwork", "RecurrentNetworkGradient"];
    let gpu = stand_in!();
    let (engine, mut on_cpu) = (threaded(2), BTreeSet::new());
    for case in Case::all("models").into_iter().chain(Case::all("recurrent")) {
        let workspace = case.prepare(&engine).unwrap();
        let net =
            workspace.compile_with(NetDef::load(case.net_file()).unwrap(), &on(FIRST)).unwrap();
        let statistics = Arc::new(Statistics::default());
        net.observe(statistics.clone());
        net.run().unwrap();
        for (operator, _) in statistics.operators() {
            if statistics.devices_of(&operator).contains(&Device::Cpu) {
                on_cpu.insert(operator.op_type.clone());
            }
        }
        assert_eq!(gpu.calls("cuMemcpyDtoHAsync_v2"), 0, "{}", case.folder.display());
    }
    assert_eq!(Vec::from_iter(on_cpu), bookkeeping);
}

#[test]
fn steady_runs_of_the_models_are_graphs_and_match_the_naive_engine() {
    let gpu = stand_in!();
    let (naive, pair) = (NaiveEngine::new(), threaded(2));
    for case in Case::all("models") {
        let inputs = load_arrays(case.folder.join("inputs.npz")).unwrap();
        let run = |engine: &Queue<'static>| {
            let workspace = case.prepare(engine).unwrap();
            let net =
                workspace.compile_with(NetDef::load(case.net_file()).unwrap(), &on(FIRST)).unwrap();
            for _ in 0..5 {
                gpu.reset_counts();
                inputs.iter().for_each(|(name, array)| workspace.feed(name, array.clone()));
                net.run().unwrap();
            }
            Vec::from_iter(case.expected.iter().map(|(name, _)| workspace.fetch(name).unwrap()))
        };
        let agrees = run(&naive) == run(&pair);
        let is_graph = gpu.calls("cuGraphLaunch") > 0 && gpu.calls("cuLaunchKernel") == 0;
        assert_eq!((agrees, is_graph), (true, true), "{}", case.folder.display());
    }
}
