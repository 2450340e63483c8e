//! The loops that many operators share: broadcasts, sums and copies.

use varflow::cuda::Result;

use super::launcher::{BLOCK, WARP};
use super::{ELEMENTWISE, Launcher, Region};
use crate::kernels::walk::{Axis, Walk};

/// The most axes that a kernel walks over, as in common.cuh.
pub const MAX_AXES: usize = 6;
/// Sums of up to this many terms are not worth a block each.
const SHORT_SUM: usize = 32;
/// This many sums side by side keep a device busy with a thread each.
const MANY_SUMS: usize = 2048;
/// With this many terms in all, cutting the sums into parts for more threads pays for a second launch.
const MANY_TERMS: usize = 1 << 18;

/// A walk as the struct `Walk` of common.cuh.
///
/// # Panics
/// If it has more than [`MAX_AXES`].
pub fn record(walk: &Walk<2>) -> [usize; 1 + 3 * MAX_AXES] {
    let mut record = [0; _];
    for (index, Axis { size, strides }) in
        walk.axes().iter().filter(|axis| axis.size != 1).enumerate()
    {
        record[0] = index + 1;
        record[1 + 3 * index..][..3].copy_from_slice(&[*size, strides[0], strides[1]]);
    }
    record
}

impl Launcher<'_, '_> {
    /// Runs one of the `zip_` kernels on two arrays that broadcast to `shape`.
    pub fn zip(
        &mut self,
        kernel: &str,
        (out, shape): (Region, &[usize]),
        (a, a_shape): (Region, &[usize]),
        (b, b_shape): (Region, &[usize]),
    ) -> Result<()> {
        let walk = record(&Walk::broadcast(shape, [a_shape, b_shape]));
        self.for_each(&ELEMENTWISE, kernel, shape.iter().product(), &[&out, &a, &b, &walk])
    }

    /// [`zip`](Self::zip) on arrays of `len` floats.
    pub fn zip_flat(&mut self, kernel: &str, len: usize, [out, a, b]: [Region; 3]) -> Result<()> {
        self.zip(kernel, (out, &[len]), (a, &[len]), (b, &[len]))
    }

    /// Sums `values` along the axes at which `reduced` broadcasts to `shape`, and divides.
    pub fn sum(
        &mut self,
        (out, reduced): (Region, &[usize]),
        (values, shape): (Region, &[usize]),
        divisor: usize,
    ) -> Result<()> {
        let count = reduced.iter().product();
        if shape.contains(&0) {
            return self.fill(out, count, 0.0, None);
        }
        let whole = Walk::broadcast(shape, [shape, reduced]);
        let part = |kept| {
            Walk::new(whole.axes().iter().copied().filter(|axis| (axis.strides[1] != 0) == kept))
        };
        let (outputs, within) = (record(&part(true)), record(&part(false)));
        let terms = shape.iter().product::<usize>() / count;
        let (is_large, side_by_side) = (count * terms >= MANY_TERMS, whole.cols().strides[1] != 0);
        let by_threads =
            terms <= SHORT_SUM || side_by_side && count >= if is_large { WARP } else { MANY_SUMS };
        let threads = if by_threads { 1 } else { BLOCK };
        let wanted = if is_large { (MANY_TERMS / 2).div_ceil(count * threads) } else { 1 };
        let share = terms.div_ceil(wanted).max(SHORT_SUM * threads).min(terms);
        let parts = terms.div_ceil(share);

        let (target, by) =
            if parts > 1 { (self.scratch(parts * count)?, 1) } else { (out, divisor) };
        let (sums, by) = ([count, terms, share], by as f32);
        let rest = [&target as _, &values as _, &sums as _, &outputs as _, &within as _, &by as _];
        match by_threads {
            true => self.for_each(&ELEMENTWISE, "sum_by_threads", parts * count, &rest),
            false => {
                self.for_each_row(&ELEMENTWISE, "sum_by_blocks", (parts * count, share), &rest)
            }
        }?;
        if parts > 1 {
            self.sum((out, &[count]), (target, &[parts, count]), divisor)
        } else {
            Ok(())
        }
    }

    /// Sets `len` floats to `value`, times the float at `factor` if that is given.
    pub fn fill(
        &mut self,
        out: Region,
        len: usize,
        value: f32,
        factor: Option<Region>,
    ) -> Result<()> {
        self.for_each(&ELEMENTWISE, "fill", len, &[&out, &value, &factor])
    }

    /// Copies between two buffers.
    pub fn copy(&mut self, to: Region, from: Region, bytes: usize) -> Result<()> {
        self.with_slices(to, [from], |gpu, to, [from]| {
            gpu.copy(from.slice(0..bytes), to.slice(0..bytes))
        })
    }

    /// Copies elements of `size` bytes. The axes, innermost first, have the source's stride and then
    /// the target's.
    pub fn copy_strided(
        &mut self,
        to: Region,
        from: Region,
        size: usize,
        axes: impl IntoIterator<Item = (usize, [usize; 2])>,
    ) -> Result<()> {
        let walk = Walk::new(axes.into_iter().map(|(size, strides)| Axis { size, strides }));
        let count = walk.axes().iter().map(|axis| axis.size).product();
        let kernel = match size {
            1 => "copy_1",
            4 => "copy_4",
            _ => "copy_8",
        };
        self.for_each(&ELEMENTWISE, kernel, count, &[&to, &from, &record(&walk)])
    }

    /// Writes `from`, an array of `shape`, with its axes in `order`.
    pub fn transpose(
        &mut self,
        to: Region,
        from: Region,
        size: usize,
        shape: &[usize],
        order: &[usize],
    ) -> Result<()> {
        let mut span = 1;
        let axes = order.iter().rev().map(|&axis| {
            let strides = [shape[axis + 1..].iter().product(), span];
            span *= shape[axis];
            (shape[axis], strides)
        });
        self.copy_strided(to, from, size, axes)
    }
}
