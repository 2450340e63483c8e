//! Jacobi iteration whose convergence test runs inside the engine: the caller pushes one operation,
//! and waits once.

use varflow::{BoxError, Sequence, Var, reads};

const BLOCKS: usize = 8;
const ROWS: usize = 64;
const SIZE: usize = BLOCKS * ROWS;
const MOST_SWEEPS: usize = 1_000;

struct System {
    matrix: Vec<Vec<f64>>,
    right_side: Vec<f64>,
}

/// A block of the unknowns, and how far the last sweep moved it.
#[derive(Clone)]
struct Block {
    values: [f64; ROWS],
    change: f64,
}

/// Pushes one sweep, and a last child that decides whether another follows.
fn sweep<'n>(
    system: &'n System,
    [old, new]: [Vec<Var<Block>>; 2],
    done: usize,
    x: &'n mut Vec<f64>,
    children: Sequence<'n, '_>,
) {
    for (index, block) in new.iter().enumerate() {
        children.push((reads(&old), block.write()), move |(old, block)| {
            block.change = 0.0;
            for (offset, row) in (index * ROWS..(index + 1) * ROWS).enumerate() {
                let unknowns = old.iter().flat_map(|block| &block.values);
                let product: f64 =
                    system.matrix[row].iter().zip(unknowns).map(|(a, x)| a * x).sum();
                let step = (system.right_side[row] - product) / system.matrix[row][row];
                block.values[offset] = old[index].values[offset] + step;
                block.change = block.change.max(step.abs());
            }
        });
    }
    let swapped = [new.clone(), old];
    children.then(reads(&new), move |blocks, children| {
        if blocks.iter().all(|block| block.change < 1e-12) {
            println!("converged after {} sweeps", done + 1);
            x.extend(blocks.iter().flat_map(|block| block.values));
        } else if done + 1 == MOST_SWEEPS {
            children.fail("it does not converge");
        } else {
            sweep(system, swapped, done + 1, x, children);
        }
    });
}

fn solve(diagonal: f64) -> varflow::Result<Vec<f64>> {
    let entry = |row: usize, column: usize| {
        if row == column { diagonal } else { 1.0 / row.abs_diff(column).pow(2) as f64 }
    };
    let matrix: Vec<Vec<f64>> =
        (0..SIZE).map(|row| (0..SIZE).map(|column| entry(row, column)).collect()).collect();
    // The solution is all ones.
    let right_side = matrix.iter().map(|row| row.iter().sum()).collect();

    let engine = varflow::default_engine()?;
    let (system, x) = (engine.var(System { matrix, right_side }), engine.var(Vec::new()));
    engine.op("solve").push_nested((system.read(), x.write()), |(system, x), children| {
        let zeros = || {
            (0..BLOCKS).map(|_| children.var(Block { values: [0.0; ROWS], change: 0.0 })).collect()
        };
        sweep(system, [zeros(), zeros()], 0, x, children);
    });
    x.into_inner()
}

fn main() -> Result<(), BoxError> {
    let x = solve(5.0)?;
    assert!(x.len() == SIZE && x.iter().all(|value| (value - 1.0).abs() < 1e-10));
    let error = solve(2.5).expect_err("this diagonal is too weak");
    println!("with a weak diagonal: {error}");
    Ok(())
}

#[test]
fn it_converges_or_says_why_not() {
    main().unwrap();
}
