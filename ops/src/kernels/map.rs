//! Loops over slices of one length, split over the workers.
//!
//! Where a source is an `Option`, `None` means that its values are in the output.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdUnaryOp};

use super::number::vectorized_for;
use super::simd::{load, store, with_isa};
use super::split::for_elements;
use crate::array::Element;

/// The work in an exponential or a logarithm, against that in an addition.
pub const TRANSCENDENTAL: usize = 4;

/// `y = f(x)`
#[inline]
pub fn map<T: Element>(y: &mut [T], x: Option<&[T]>, f: impl Fn(T) -> T + Copy + Sync) {
    map_costly(y, x, 1, f);
}

/// [`map`] for a function that is `work` times as slow as an addition.
#[inline]
pub fn map_costly<T: Element>(
    y: &mut [T],
    x: Option<&[T]>,
    work: usize,
    f: impl Fn(T) -> T + Copy + Sync,
) {
    for_elements(y, work, |start, y| {
        vectorized_for::<T, _>(
            #[inline(always)]
            move || match x {
                Some(x) => y.iter_mut().zip(&x[start..]).for_each(|(y, &x)| *y = f(x)),
                None => y.iter_mut().for_each(|y| *y = f(*y)),
            },
        )
    });
}

/// `y = f(a, b)`
#[inline]
pub fn zip<T: Element>(y: &mut [T], a: Option<&[T]>, b: &[T], f: impl Fn(T, T) -> T + Copy + Sync) {
    for_elements(y, 1, |start, y| zip_here(y, a.map(|a| &a[start..]), &b[start..], f));
}

/// [`zip`] on the calling thread.
#[inline]
pub fn zip_here<T: Element>(y: &mut [T], a: Option<&[T]>, b: &[T], f: impl Fn(T, T) -> T + Copy) {
    vectorized_for::<T, _>(
        #[inline(always)]
        move || match a {
            Some(a) => y.iter_mut().zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b)),
            None => y.iter_mut().zip(b).for_each(|(y, &b)| *y = f(*y, b)),
        },
    );
}

/// `y = f(x)` for a function of whole vectors.
pub fn map_vectors(y: &mut [f32], x: Option<&[f32]>, f: &(impl SimdUnaryOp<f32> + Sync)) {
    for_elements(y, TRANSCENDENTAL, |start, y| map_vectors_here(y, x.map(|x| &x[start..]), f));
}

/// [`map_vectors`] on the calling thread.
pub fn map_vectors_here(y: &mut [f32], x: Option<&[f32]>, f: &impl SimdUnaryOp<f32>) {
    // These functions are long chains, so several have to be under way to keep the processor busy.
    const CHAINS: usize = 4;
    with_isa!(|isa| {
        let (ops, lanes) = (isa.f32(), isa.f32().len());
        let mut at = 0;
        while at + CHAINS * lanes <= y.len() {
            let mut vectors = ops.load_many::<CHAINS>(&x.unwrap_or(y)[at..]);
            for vector in &mut vectors {
                *vector = f.eval(isa, *vector);
            }
            for (vector, y) in vectors.into_iter().zip(y[at..].chunks_exact_mut(lanes)) {
                ops.store(vector, y);
            }
            at += CHAINS * lanes;
        }
        while at < y.len() {
            let vector = load(isa, &x.unwrap_or(y)[at..y.len()]);
            store(isa, f.eval(isa, vector), &mut y[at..]);
            at += lanes;
        }
    });
}

/// Sets every element to `value`.
pub fn fill<T: Element>(y: &mut [T], value: T) {
    map(y, None, move |_| value);
}
