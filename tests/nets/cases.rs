//! The conformance cases, on every engine and partition.

use varflow::Queue;
use varflow_ops::net::CompileOptions;

use crate::case::{Case, test_each_group};
use crate::support::{PARTITIONS, engines, threaded};

fn check_group(group: &str) {
    let (engines, pair) = (engines(), threaded(2));
    for case in Case::all(group) {
        let wanted = CompileOptions::wanting(case.expected.iter().map(|(name, _)| name));
        let unoptimized = CompileOptions { optimize: false, ..wanted.clone() };
        for options in [CompileOptions::default(), unoptimized, wanted] {
            let reference = case.check(&engines[0], &options);
            let assert_same = |engine: &Queue<'static>, options: &CompileOptions| {
                let (same, partition) =
                    (case.check(engine, options) == reference, options.partition);
                assert!(same, "{} differs on {engine:?} with {partition:?}", case.folder.display());
            };
            engines[1..].iter().for_each(|engine| assert_same(engine, &options));
            for partition in PARTITIONS[1..].iter().copied().map(Some) {
                assert_same(&pair, &CompileOptions { partition, ..options.clone() });
            }
        }
    }
}

test_each_group!(check_group);
