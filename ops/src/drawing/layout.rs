//! Where boxes and arrows go: in rows, from the top down.

use rust_sugiyama::configure::Config;

use super::Arrow;
use crate::files::Problem;

/// Boxes, and rows that arrows cross. More would take too long, and nobody could read them.
const MOST_PLACES: usize = 10_000;
const MARGIN: f64 = 16.0;
const ROW_GAP: f64 = 26.0;
const COLUMN_GAP: f64 = 14.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Point {
    pub x: f64,
    pub y: f64,
}

pub(super) struct Layout {
    pub size: Point,
    /// The middle of each box's upper edge.
    pub tops: Vec<Point>,
    /// Each arrow's way, as vertical stretches. It changes sides only in the gaps between them.
    pub routes: Vec<Vec<(Point, f64)>>,
}

impl Layout {
    pub fn of(sizes: &[Point], arrows: &[Arrow]) -> Result<Self, Problem> {
        // A long arrow takes a place of its own in each row that it crosses.
        let mut rows = rows_of(sizes.len(), arrows);
        let crossings: usize = arrows.iter().map(|it| rows[it.to] - rows[it.from] - 1).sum();
        if sizes.len() + crossings > MOST_PLACES {
            return Err(Problem::Malformed(format!(
                "a graph of {} boxes and {} arrows is too large for SVG; write a .dot file",
                sizes.len(),
                arrows.len()
            )));
        }
        let way = |arrow: &Arrow| {
            let (first, crossed) = (rows.len(), rows[arrow.from] + 1..rows[arrow.to]);
            rows.extend(crossed);
            Vec::from_iter([arrow.from].into_iter().chain(first..rows.len()).chain([arrow.to]))
        };
        let ways: Vec<_> = arrows.iter().map(way).collect();
        let size_of = |place: usize| sizes.get(place).copied().unwrap_or_default();
        let widths: Vec<_> = (0..rows.len()).map(|place| size_of(place).x).collect();
        let (middles, width) = spread(&widths, &ways);

        let mut heights = vec![0.0_f64; rows.iter().max().map_or(0, |last| last + 1)];
        sizes.iter().zip(&rows).for_each(|(size, &row)| heights[row] = heights[row].max(size.y));
        let mut starts = vec![MARGIN];
        heights.iter().for_each(|height| starts.push(starts[starts.len() - 1] + height + ROW_GAP));

        let top = |place: usize| Point { x: middles[place], y: starts[rows[place]] };
        let row_end = |place: usize| starts[rows[place] + 1] - ROW_GAP;
        let route = |way: &Vec<usize>| {
            let (&last, before) = way.split_last().expect("an arrow has two ends");
            let below = |place| Point { y: top(place).y + size_of(place).y, ..top(place) };
            let stretches = before.iter().map(|&place| (below(place), row_end(place)));
            stretches.chain([(top(last), top(last).y)]).collect()
        };
        Ok(Self {
            size: Point { x: width, y: (starts[heights.len()] - ROW_GAP).max(0.0) + MARGIN },
            tops: (0..sizes.len()).map(top).collect(),
            routes: ways.iter().map(route).collect(),
        })
    }
}

/// A box goes as high as it can, and then down to its successors if that shortens its arrows.
fn rows_of(count: usize, arrows: &[Arrow]) -> Vec<usize> {
    let (mut successors, mut entering) = (vec![vec![]; count], vec![0; count]);
    for arrow in arrows {
        successors[arrow.from].push(arrow.to);
        entering[arrow.to] += 1;
    }
    let mut rows = vec![0; count];
    for from in 0..count {
        successors[from].iter().for_each(|&to| rows[to] = rows[to].max(rows[from] + 1));
    }
    for from in (0..count).rev().filter(|&from| successors[from].len() > entering[from]) {
        rows[from] = successors[from].iter().map(|&to| rows[to] - 1).min().unwrap_or(rows[from]);
    }
    rows
}

/// The middle of each place, and the whole width. Every link joins two neighbouring rows, so the
/// library finds the same rows.
fn spread(widths: &[f64], ways: &[Vec<usize>]) -> (Vec<f64>, f64) {
    let places: Vec<_> = (0..).zip(widths.iter().map(|&width| (width, 1.0))).collect();
    let links = ways.iter().flat_map(|way| way.windows(2));
    let links: Vec<_> = links.map(|pair| (pair[0] as u32, pair[1] as u32)).collect();
    let config = Config { vertex_spacing: COLUMN_GAP, ..Config::default() };
    let mut components = rust_sugiyama::from_vertices_and_edges(&places, &links, &config);
    components.sort_by_key(|(members, ..)| members.iter().map(|&(place, _)| place).min());

    let (mut middles, mut left) = (vec![0.0; widths.len()], MARGIN);
    for (members, ..) in components {
        let edges =
            |side: f64| members.iter().map(move |&(place, (x, _))| x + side * widths[place]);
        let shift = left - edges(-0.5).fold(f64::INFINITY, f64::min);
        members.iter().for_each(|&(place, (x, _))| middles[place] = x + shift);
        left = edges(0.5).fold(f64::NEG_INFINITY, f64::max) + shift + MARGIN;
    }
    (middles, left)
}
