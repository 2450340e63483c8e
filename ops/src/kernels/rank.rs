//! Finding the best elements along an axis. Ties go to the lower index.

use smallvec::SmallVec;

use super::number::{Number, vectorized_for};
use super::reduce::fold;
use super::simd::vectorized;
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

/// Room for the candidates of [`top_k`]: each is a key that sorts best first, and an index.
pub type Candidates = SmallVec<[(u32, usize); 128]>;

/// Leaves in `top` the `k` largest of `row`, largest first. NaN counts as larger than any number.
pub fn top_k(top: &mut Candidates, row: &[f32], k: usize) {
    // Candidates pile up, and are cut back to `k` now and then, which raises the bar for the rest.
    let mut bar = u32::MAX;
    top.clear();
    vectorized(
        #[inline(always)]
        || {
            let (groups, rest) = row.as_chunks::<GROUP>();
            for (first, group) in (0..).step_by(GROUP).zip(groups) {
                if group.iter().fold(false, |any, &x| any | (key(x) < bar)) {
                    let keys = group.iter().map(|&x| key(x)).zip(first..);
                    keys.filter(|&(key, _)| key < bar).for_each(|candidate| top.push(candidate));
                    if top.len() >= 2 * k {
                        bar = top.select_nth_unstable(k - 1).1.0;
                        top.truncate(k);
                    }
                }
            }
            top.extend(rest.iter().map(|&x| key(x)).zip(groups.len() * GROUP..));
        },
    );
    top.sort_unstable();
    top.truncate(k);
}

/// An integer below `u32::MAX` that falls as `x` rises, and is the same for both zeros.
#[inline(always)]
fn key(x: f32) -> u32 {
    let bits = (x + 0.0).to_bits();
    let descending = if x < 0.0 { bits } else { bits ^ (u32::MAX >> 1) };
    if x.is_nan() { 0 } else { descending }
}

/// Whether fewer than `top` of `scores` rank above the one at `index`.
pub fn is_among_best(scores: &[f32], index: usize, top: usize) -> bool {
    let (own, mut ahead) = (scores[index], 0);
    let before = scores[..index].chunks(4 * GROUP).map(|group| (group, true));
    for (group, wins_ties) in
        before.chain(scores[index..].chunks(4 * GROUP).map(|group| (group, false)))
    {
        let beats = |&score: &f32| u32::from((score > own) | (wins_ties & (score == own)));
        ahead += group.iter().map(beats).sum::<u32>() as usize;
        if ahead >= top {
            return false;
        }
    }
    true
}
