//! Tiled LU factorisation with partial pivoting, on one borrowed matrix that some operations use
//! as a whole and others by panels of columns.

use varflow::{BodyResult, BoxError, Sequence};

const SIZE: usize = 384;
const PANEL: usize = 32;

/// Columns of the matrix, which is stored column by column.
type Columns = [[f64; SIZE]];

/// Factors the panel whose first column is `first`, and records the row that each pivot came from.
fn factor(panel: &mut Columns, first: usize, pivots: &mut [usize]) -> BodyResult {
    for (offset, k) in (first..first + PANEL).enumerate() {
        let by_size =
            |&a: &usize, &b: &usize| panel[offset][a].abs().total_cmp(&panel[offset][b].abs());
        pivots[offset] = (k..SIZE)
            .max_by(by_size)
            .filter(|&row| panel[offset][row] != 0.0)
            .ok_or("the matrix is singular")?;
        panel.iter_mut().for_each(|column| column.swap(k, pivots[offset]));
        let (column, later) = panel[offset..].split_first_mut().expect("the panel has this column");
        let pivot = column[k];
        column[k + 1..].iter_mut().for_each(|value| *value /= pivot);
        later.iter_mut().for_each(|other| eliminate(column, k, other));
    }
    Ok(())
}

fn eliminate(multipliers: &[f64; SIZE], k: usize, column: &mut [f64; SIZE]) {
    let scale = column[k];
    column[k + 1..]
        .iter_mut()
        .zip(&multipliers[k + 1..])
        .for_each(|(value, multiplier)| *value -= scale * multiplier);
}

fn swap_rows(column: &mut [f64], first: usize, pivots: &[usize]) {
    pivots.iter().zip(first..).for_each(|(&pivot, k)| column.swap(k, pivot));
}

/// The next panel is factored while later ones are still being updated; the engine finds that.
fn factor_by_panels<'n>(
    matrix: &'n mut Columns,
    pivots: &'n mut [usize],
    children: &Sequence<'n, '_>,
) {
    let panels: Vec<_> = matrix.chunks_mut(PANEL).map(|panel| children.var(panel)).collect();
    for (step, pivots) in pivots.chunks_mut(PANEL).enumerate() {
        let (first, pivots) = (step * PANEL, children.var(pivots));
        let access = (panels[step].write(), pivots.write());
        children
            .op("factor")
            .priority(1)
            .push_fallible(access, move |(panel, pivots)| factor(panel, first, pivots));
        for (_, panel) in panels.iter().enumerate().filter(|&(index, _)| index != step) {
            children.push((pivots.read(), panel.write()), move |(pivots, panel)| {
                panel.iter_mut().for_each(|column| swap_rows(column, first, pivots));
            });
        }
        for panel in &panels[step + 1..] {
            children.push((panels[step].read(), panel.write()), move |(factored, panel)| {
                for column in panel.iter_mut() {
                    factored
                        .iter()
                        .zip(first..)
                        .for_each(|(multipliers, k)| eliminate(multipliers, k, column));
                }
            });
        }
    }
}

fn solve(factors: &Columns, pivots: &[usize], x: &mut [f64; SIZE]) {
    swap_rows(x, 0, pivots);
    factors.iter().enumerate().for_each(|(k, column)| eliminate(column, k, x));
    for (k, column) in factors.iter().enumerate().rev() {
        x[k] /= column[k];
        (0..k).for_each(|row| x[row] -= x[k] * column[row]);
    }
}

fn main() -> Result<(), BoxError> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut matrix: Vec<[f64; SIZE]> =
        (0..SIZE).map(|_| std::array::from_fn(|_| rng.f64() - 0.5)).collect();
    let (mut pivots, mut x) = ([0; SIZE], [0.0; SIZE]);

    varflow::default_engine()?.scope(|scope| {
        let (matrix, pivots, x) =
            (scope.var(&mut matrix[..]), scope.var(&mut pivots), scope.var(&mut x));
        // The right-hand side whose solution is all ones.
        scope.push((matrix.read(), x.write()), |(matrix, x)| {
            **x = std::array::from_fn(|row| matrix.iter().map(|column| column[row]).sum());
        });
        scope.push_nested((matrix.write(), pivots.write()), |(matrix, pivots), children| {
            factor_by_panels(matrix, &mut pivots[..], &children);
        });
        scope.push((matrix.read(), pivots.read(), x.write()), |(matrix, pivots, x)| {
            solve(matrix, &pivots[..], x)
        });
    })?;

    let error = x.iter().map(|value| (value - 1.0).abs()).fold(0.0, f64::max);
    println!("solved {SIZE} equations; the largest error is {error:.1e}");
    assert!(error < 1e-9);
    Ok(())
}

#[test]
fn the_solution_is_right() {
    main().unwrap();
}
