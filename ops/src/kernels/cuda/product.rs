//! Matrix products, on cuBLAS.

use varflow::cuda::{Gemm, Result};

use super::{Launcher, Region};

/// Row-major matrices of floats, laid out along two batch axes.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub first: Region,
    /// From one stored row to the next.
    pub leading: usize,
    /// Whether each stands for the transpose of what is stored.
    pub transposed: bool,
    /// From one matrix to the next, along each batch axis.
    pub strides: [usize; 2],
}

impl Matrices {
    /// One dense matrix, which all the products of a batch share.
    pub fn single(first: Region, cols: usize) -> Self {
        Self { first, leading: cols, transposed: false, strides: [0; 2] }
    }

    pub fn flipped(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// Those from `index` on along a batch axis.
    pub fn starting_at(self, axis: usize, index: usize) -> Self {
        Self { first: self.first.skip_floats(index * self.strides[axis]), ..self }
    }
}

/// The sizes of a batch of products.
#[derive(Clone, Copy)]
pub struct Product {
    pub rows: usize,
    pub depth: usize,
    pub cols: usize,
    pub batch: [usize; 2],
    /// Whether to add to the output rather than replace it.
    pub accumulates: bool,
}

impl Product {
    pub fn single(rows: usize, depth: usize, cols: usize) -> Self {
        Self { rows, depth, cols, batch: [1; 2], accumulates: false }
    }
}

impl Launcher<'_, '_> {
    /// Computes `out = a b` for each member of the batch.
    pub fn multiply(
        &mut self,
        product: Product,
        out: Matrices,
        a: Matrices,
        b: Matrices,
    ) -> Result<()> {
        let Product { rows, depth, cols, batch, accumulates } = product;
        if out.transposed {
            let product = Product { rows: cols, cols: rows, ..product };
            return self.multiply(product, out.flipped(), b.flipped(), a.flipped());
        }
        if rows == 0 || cols == 0 || batch.contains(&0) {
            return Ok(());
        }
        // cuBLAS takes one batch axis, along which the outputs must not interleave.
        let is_apart = |axis: usize| out.strides[axis] >= (rows - 1) * out.leading + cols;
        let batched = (0..2).filter(|&axis| is_apart(axis)).max_by_key(|&axis| batch[axis]);
        let calls = |axis| if batched == Some(axis) { 1 } else { batch[axis] };
        let gemm = Gemm {
            transpose_a: a.transposed,
            transpose_b: b.transposed,
            beta: accumulates.into(),
            leading: Some([a, b, out].map(|operand| operand.leading.max(1))),
            batch: batched.map_or(1, |axis| batch[axis]),
            batch_strides: batched.map(|axis| [a, b, out].map(|operand| operand.strides[axis])),
            ..Gemm::new(rows, cols, depth)
        };
        for call in 0..calls(0) * calls(1) {
            let [out, a, b] = [out, a, b].map(|operand| {
                operand.starting_at(0, call / calls(1)).starting_at(1, call % calls(1)).first
            });
            self.with_slices(out, [a, b], |gpu, out, [a, b]| {
                gpu.gemm(&gemm, a.cast(), b.cast(), out.cast())
            })?;
        }
        Ok(())
    }
}
