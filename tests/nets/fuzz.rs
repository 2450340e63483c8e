//! Damaged files and arguments give an error or a result: never a panic or a hang.

use std::fs;

use fastrand::Rng;
use varflow::ErrorKind;
use varflow_ops::files::load_arrays;
use varflow_ops::net::{CompileOptions, NetDef, NetError, RunOptions};

use crate::case::Case;
use crate::support::{PATIENCE, threaded};

/// Raise it with `VARFLOW_FUZZ_ROUNDS` for a longer search, which can time out on a net that has
/// merely become huge.
fn rounds() -> u64 {
    std::env::var("VARFLOW_FUZZ_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap())
}

fn cases() -> impl Iterator<Item = Case> {
    let all = ["operators", "nets", "models", "recurrent"].into_iter().flat_map(Case::all);
    all.filter(|case| !case.expected.is_empty())
}

fn damage_bytes(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    // Headers are at either end.
    let (len, near) = (bytes.len(), rng.usize(..bytes.len().min(200)));
    let at = [rng.usize(..len), near, len - 1 - near][rng.usize(..3)];
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, rng.u8(..)),
        _ => bytes[at] = rng.u8(..),
    }
    bytes
}

/// Changes one thing about one operator, which may be in a subnet.
fn damage_net(rng: &mut Rng, def: &mut NetDef) {
    const EXTREMES: [i64; 9] = [0, 1, 2, 3, -1, -2, 1 << 40, i64::MAX, i64::MIN];
    let names: Vec<_> =
        def.op.iter().flat_map(|op| op.input.iter().chain(&op.output)).cloned().collect();
    let Some(op) = rng.choice(&mut def.op) else { return };
    let (number, name) =
        (EXTREMES[rng.usize(..EXTREMES.len())], rng.choice(names).unwrap_or_default());
    match (rng.u8(..10), rng.choice(&mut op.arg)) {
        (0, _) => _ = op.input.pop(),
        (1, _) => _ = op.output.pop(),
        (2, _) => {
            rng.choice(&mut op.output).into_iter().for_each(|output| output.clone_from(&name))
        }
        (3 | 4, _) | (_, None) => {
            rng.choice(&mut op.input).into_iter().for_each(|input| input.clone_from(&name))
        }
        (5, Some(argument)) => {
            _ = (argument.ints.pop(), argument.strings.pop(), argument.name.take_if(|_| rng.bool()))
        }
        (_, Some(argument)) => {
            argument
                .i
                .iter_mut()
                .chain(rng.choice(&mut argument.ints))
                .for_each(|value| *value = number);
            argument
                .f
                .iter_mut()
                .for_each(|value| *value = [f32::NAN, number as f32][rng.usize(..2)]);
            rng.choice(&mut argument.strings)
                .into_iter()
                .for_each(|text| *text = name.clone().into());
            argument.n.iter_mut().for_each(|subnet| damage_net(rng, subnet));
        }
    }
}

#[test]
fn damaged_files_are_read_or_refused() {
    let (scratch, mut refused) = (tempfile::NamedTempFile::new().unwrap(), 0);
    for case in cases() {
        let [net, inputs] =
            [case.net_file(), case.folder.join("inputs.npz")].map(|path| fs::read(path).unwrap());
        for mut rng in (0..rounds()).map(Rng::with_seed) {
            refused += u64::from(NetDef::read(&*damage_bytes(&mut rng, &net)).is_err());
            fs::write(&scratch, damage_bytes(&mut rng, &inputs)).unwrap();
            refused += u64::from(load_arrays(&scratch).is_err());
        }
    }
    assert!(refused > 100 * rounds());
}

#[test]
fn damaged_nets_run_or_fail_cleanly() {
    let (engine, mut problems, mut failed) = (threaded(2), Vec::new(), 0);
    for (number, case) in (0..).zip(cases()) {
        let original = NetDef::load(case.net_file()).unwrap();
        let wanted = CompileOptions::wanting(case.expected.iter().map(|(name, _)| name));
        // A loop may be made endless, which is the net's right.
        let may_loop = original.op.iter().any(|op| op.r#type() == "While");
        for seed in 0..rounds() {
            let (mut rng, mut def) = (Rng::with_seed(seed << 16 | number), original.clone());
            (0..rng.usize(1..=1 + def.op.len().min(30) / 6))
                .for_each(|_| damage_net(&mut rng, &mut def));
            let options = if rng.bool() { wanted.clone() } else { CompileOptions::default() };
            let Ok(net) = case.prepare(&engine).unwrap().compile_with(def, &options) else {
                continue;
            };
            let group = engine.group();
            let mut run = net.start_with(RunOptions { group: Some(&group), priority: 0 });
            let problem = match run.wait_timeout(if may_loop { PATIENCE / 600 } else { PATIENCE }) {
                Err(NetError::Engine(error)) if may_loop && error.kind() == ErrorKind::TimedOut => {
                    None
                }
                Err(error @ NetError::Engine(_)) => Some(error),
                Err(error) => {
                    failed += 1;
                    error.to_string().contains("panicked").then_some(error)
                }
                Ok(()) => None,
            };
            problems.extend(
                problem.map(|error| format!("{} seed {seed}: {error}", case.folder.display())),
            );
            group.cancel();
            _ = group.wait();
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert!(failed > 10 * rounds());
}
