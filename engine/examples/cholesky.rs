//! Tiled Cholesky factorisation, written as a sequential loop and run on both engines.
//!
//! `cargo run --release --example cholesky -- [TILES]`

use std::time::{Duration, Instant};

use varflow::{BoxError, Engine, NaiveEngine, ThreadedEngine, Var};

const TILE: usize = 96;

/// Row by row.
type Tile = Vec<[f64; TILE]>;

/// A symmetric matrix whose diagonal dominates, so that it is positive definite.
fn entry(row: usize, column: usize) -> f64 {
    1.0 / (1 + row.abs_diff(column)) as f64 + if row == column { 20.0 } else { 0.0 }
}

/// Four running sums, so that the additions need not wait for each other.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let sums = a
        .iter()
        .zip(b)
        .fold([0.0; 4], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

/// Overwrites a diagonal tile with its lower factor.
fn factor(tile: &mut Tile) -> Result<(), BoxError> {
    for i in 0..TILE {
        for j in 0..=i {
            let rest = tile[i][j] - dot(&tile[i][..j], &tile[j][..j]);
            if i == j && rest <= 0.0 {
                return Err("the matrix is not positive definite".into());
            }
            tile[i][j] = if i == j { rest.sqrt() } else { rest / tile[j][j] };
        }
        tile[i][i + 1..].fill(0.0);
    }
    Ok(())
}

/// `tile = tile × diagonal⁻ᵀ`
fn solve(diagonal: &Tile, tile: &mut Tile) {
    for row in tile {
        for j in 0..TILE {
            row[j] = (row[j] - dot(&row[..j], &diagonal[j][..j])) / diagonal[j][j];
        }
    }
}

/// `tile -= a × bᵀ`
fn update(a: &Tile, b: &Tile, tile: &mut Tile) {
    for (row, a) in tile.iter_mut().zip(a) {
        row.iter_mut().zip(b).for_each(|(value, b)| *value -= dot(a, b));
    }
}

fn cholesky(engine: &dyn Engine, tiles: &[Vec<Var<Tile>>]) -> varflow::Result<()> {
    for k in 0..tiles.len() {
        engine.op("factor").push_fallible(tiles[k][k].write(), factor);
        for row in &tiles[k + 1..] {
            engine.op("solve").push((tiles[k][k].read(), row[k].write()), |(diagonal, tile)| {
                solve(diagonal, tile)
            });
        }
        for i in k + 1..tiles.len() {
            for j in k + 1..=i {
                let access = (tiles[i][k].read(), tiles[j][k].read(), tiles[i][j].write());
                engine.op("update").push(access, |(a, b, tile)| update(a, b, tile));
            }
        }
    }
    engine.wait_all()
}

/// Returns the rows of the factor, and the time that it took.
fn run(engine: &dyn Engine, count: usize) -> varflow::Result<(Vec<Vec<f64>>, Duration)> {
    let tile = |i, j| {
        (0..TILE)
            .map(|row| std::array::from_fn(|column| entry(i * TILE + row, j * TILE + column)))
            .collect()
    };
    let tiles: Vec<Vec<_>> =
        (0..count).map(|i| (0..=i).map(|j| engine.var(tile(i, j))).collect()).collect();
    let start = Instant::now();
    cholesky(engine, &tiles)?;
    let elapsed = start.elapsed();

    let mut rows = vec![Vec::new(); count * TILE];
    for (rows, tiles) in rows.chunks_mut(TILE).zip(tiles) {
        for tile in tiles {
            rows.iter_mut().zip(tile.into_inner()?).for_each(|(row, part)| row.extend(part));
        }
    }
    Ok((rows, elapsed))
}

fn compare(count: usize) -> Result<(), BoxError> {
    let threaded = ThreadedEngine::new()?;
    let (expected, naive_time) = run(&NaiveEngine::new(), count)?;
    let (factor, threaded_time) = run(&threaded, count)?;
    assert!(factor == expected, "the engines agree bit for bit");

    let size = count * TILE;
    let sample = (0..size).flat_map(|i| (0..=i).rev().step_by(37).map(move |j| (i, j)));
    let error = sample
        .map(|(i, j)| (dot(&factor[i][..=j], &factor[j][..=j]) - entry(i, j)).abs())
        .fold(0.0, f64::max);
    assert!(error < 1e-12, "the factor reproduces the matrix");

    println!("{size} x {size} matrix: the engines agree, and the largest error is {error:.1e}");
    println!("naive:    {naive_time:.1?}");
    let speed_up = naive_time.as_secs_f64() / threaded_time.as_secs_f64();
    println!(
        "threaded: {threaded_time:.1?} on {} threads, a speed-up of {speed_up:.2}",
        threaded.threads()
    );
    Ok(())
}

fn main() -> Result<(), BoxError> {
    compare(std::env::args().nth(1).map_or(Ok(24), |count| count.parse())?)
}

#[test]
fn the_factor_is_right() {
    compare(4).unwrap();
}
