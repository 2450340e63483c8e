//! Finding the best elements along an axis. Ties go to the lower index.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::number::{Number, vectorized_for};
use super::reduce::fold;
use super::split::for_rows;

/// Elements are screened this many at a time, in a vector loop, before any is looked at alone.
const GROUP: usize = 16;

/// The index of the best element along the middle axis of `x`, whose last two are `count` and
/// `inner`. Nothing beats a NaN, and a NaN beats nothing.
pub fn arg_best<T: Number>(
    y: &mut [i64],
    x: &[T],
    (count, inner): (usize, usize),
    beats: impl Fn(T, T) -> bool + Sync,
) {
    let better = |best: T, x: T| if beats(x, best) { x } else { best };
    for_rows(y, inner, count * inner, |first, y| {
        vectorized_for::<T, _>(
            #[inline(always)]
            || {
                for (y, x) in
                    y.chunks_mut(inner).zip(x[first * count * inner..].chunks(count * inner))
                {
                    if inner == 1 {
                        y[0] = position(x, fold(x, x[0], better)).unwrap_or(0) as i64;
                    } else {
                        arg_best_of_columns(y, x, &beats);
                    }
                }
            },
        )
    });
}

#[inline(always)]
fn position<T: Number>(x: &[T], wanted: T) -> Option<usize> {
    let lacks = |group: &&[T; GROUP]| !group.iter().fold(false, |any, &x| any | (x == wanted));
    let skipped = GROUP * x.as_chunks().0.iter().take_while(lacks).count();
    Some(skipped + x[skipped..].iter().position(|&x| x == wanted)?)
}

#[inline(always)]
fn arg_best_of_columns<T: Number>(y: &mut [i64], x: &[T], beats: impl Fn(T, T) -> bool) {
    const COLUMNS: usize = 256;
    let width = y.len();
    for (first, y) in (0..).step_by(COLUMNS).zip(y.chunks_mut(COLUMNS)) {
        let mut best = SmallVec::<[T; COLUMNS]>::from_slice(&x[first..first + y.len()]);
        y.fill(0);
        for (row, x) in (0..).zip(x.chunks(width)).skip(1) {
            for ((y, best), &x) in y.iter_mut().zip(&mut best).zip(&x[first..]) {
                let wins = beats(x, *best);
                (*y, *best) = (if wins { row } else { *y }, if wins { x } else { *best });
            }
        }
    }
}

/// A value and its index.
pub type Ranked = (f32, usize);

/// Room for the candidates of [`top_k`].
pub type Candidates = SmallVec<[Ranked; 128]>;

/// Leaves in `top` the `k` largest of `row`, largest first. NaN counts as larger than any number.
pub fn top_k(top: &mut Candidates, row: &[f32], k: usize) {
    let order = |a: &Ranked, b: &Ranked| {
        let by_value = b.0.partial_cmp(&a.0).unwrap_or_else(|| b.0.is_nan().cmp(&a.0.is_nan()));
        by_value.then(a.1.cmp(&b.1))
    };
    // Candidates pile up, and are cut back to `k` now and then, which raises the bar for the rest.
    let mut bar = f32::NAN;
    let passes =
        |x: f32, bar: f32| !matches!(x.partial_cmp(&bar), Some(Ordering::Less | Ordering::Equal));
    top.clear();
    for (first, group) in (0..).step_by(GROUP).zip(row.chunks(GROUP)) {
        if group.iter().fold(false, |any, &x| any | passes(x, bar)) {
            top.extend(group.iter().copied().zip(first..).filter(|&(x, _)| passes(x, bar)));
            if top.len() >= 2 * k + GROUP {
                bar = top.select_nth_unstable_by(k - 1, order).1.0;
                top.truncate(k);
            }
        }
    }
    top.sort_unstable_by(order);
    top.truncate(k);
}
