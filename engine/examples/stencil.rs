//! Heat spreading along a rod: two time steps are recorded once and replayed.

use varflow::{BoxError, Operator, Queue, Var};

const BLOCKS: usize = 16;
const CELLS: usize = 2_048;
const STEPS: usize = 500;

/// One step for a run of cells, given the temperatures just outside it.
fn diffuse(before: f64, old: &[f64], after: f64, new: &mut [f64]) {
    let left = [before].into_iter().chain(old.iter().copied());
    let right = old[1..].iter().copied().chain([after]);
    for (((new, old), left), right) in new.iter_mut().zip(old).zip(left).zip(right) {
        *new = old + 0.25 * (left - 2.0 * old + right);
    }
}

/// A block needs only its neighbours, so one end of the rod can run steps ahead of the other.
fn time_step(
    engine: &Queue<'static>,
    old: &[Var<Vec<f64>>],
    new: &[Var<Vec<f64>>],
) -> Vec<Operator<'static>> {
    let block = |index: usize| {
        let left = index.checked_sub(1).map(|left| old[left].read());
        let right = old.get(index + 1).map(|right| right.read());
        engine.operator(
            (left, old[index].read(), right, new[index].write()),
            |(left, old, right, new)| {
                diffuse(
                    left.map_or(0.0, |left| left[CELLS - 1]),
                    old,
                    right.map_or(0.0, |right| right[0]),
                    new,
                );
            },
        )
    };
    (0..BLOCKS).map(block).collect()
}

fn main() -> Result<(), BoxError> {
    let mut rod: Vec<_> = (0..BLOCKS * CELLS).map(|cell| (cell % 1_000) as f64).collect();
    let engine = varflow::default_engine()?;
    let [even, odd] =
        [(); 2].map(|()| Vec::from_iter(rod.chunks(CELLS).map(|block| engine.var(block.to_vec()))));

    let operators = [time_step(&engine, &even, &odd), time_step(&engine, &odd, &even)].concat();
    let two_steps = engine.record(&operators)?;
    for _ in 0..STEPS / 2 {
        engine.replay(&two_steps);
    }

    let mut scratch = rod.clone();
    for _ in 0..STEPS {
        diffuse(0.0, &rod, 0.0, &mut scratch);
        std::mem::swap(&mut rod, &mut scratch);
    }
    for (block, expected) in even.iter().zip(rod.chunks(CELLS)) {
        assert!(block.with(|block| block == expected)?);
    }
    println!("{STEPS} steps on {} cells match a plain loop bit for bit", rod.len());
    Ok(())
}

#[test]
fn it_matches_a_plain_loop() {
    main().unwrap();
}
