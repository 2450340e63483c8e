//! Matrix products, by cuBLAS.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use cudarc::cublas::sys::{self, cublasMath_t, cublasOperation_t};

use super::driver::{Allocation, Raw, Space, Stream, call};
use super::error::checked;
use super::{Device, Error, Result, libraries};

/// `c = alpha * a * b + beta * c` on row-major `f32` matrices, for [`Gpu::gemm`](super::Gpu::gemm).
///
/// ```
/// # use varflow::cuda::Gemm;
/// let (rows, outputs, inputs) = (32, 10, 784);
/// let fully_connected = Gemm { transpose_b: true, ..Gemm::new(rows, outputs, inputs) };
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    /// The rows of `c`.
    pub m: usize,
    /// The columns of `c`.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
    /// Whether `a` is stored as `k` by `m`.
    pub transpose_a: bool,
    /// Whether `b` is stored as `n` by `k`.
    pub transpose_b: bool,
    /// Scales the product.
    pub alpha: f32,
    /// Scales what `c` held. If it is zero, `c` is not read.
    pub beta: f32,
    /// The elements from one stored row to the next in `a`, `b` and `c`, unless they are dense.
    pub leading: Option<[usize; 3]>,
    /// How many products to compute.
    pub batch: usize,
    /// The elements from one matrix to the next in `a`, `b` and `c`, unless they follow each other.
    /// Zero repeats `a` or `b`.
    pub batch_strides: Option<[usize; 3]>,
}

/// A [`Gemm`] that fits its operands, in cuBLAS's types.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Product {
    /// `m`, `n`, `k` and the batch.
    sizes: [i32; 4],
    transposed: [bool; 2],
    /// As bits, so that equal products give equal results.
    scales: [u32; 2],
    leading: [i32; 3],
    strides: [i64; 3],
}

impl Gemm {
    /// One plain product of dense matrices.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        let (transpose_a, transpose_b, alpha, beta) = (false, false, 1.0, 0.0);
        let (leading, batch, batch_strides) = (None, 1, None);
        Self { m, n, k, transpose_a, transpose_b, alpha, beta, leading, batch, batch_strides }
    }

    pub(super) fn check(&self, lengths: [usize; 3]) -> Result<Product> {
        let invalid = |problem: &str| Error::Invalid(format!("{problem} in {self:?}"));
        let narrow = |size: usize| i32::try_from(size).map_err(|_| invalid("a size is too large"));
        let Self { m, n, k, batch, .. } = *self;
        let sizes = [narrow(m)?, narrow(n)?, narrow(k)?, narrow(batch)?];
        let stored = |transposed, rows, columns| match transposed {
            true => (columns, rows),
            false => (rows, columns),
        };
        let shapes = [stored(self.transpose_a, m, k), stored(self.transpose_b, k, n), (m, n)];
        let (mut leading, mut strides) = ([0; 3], [0; 3]);
        for (index, ((rows, columns), name)) in shapes.into_iter().zip(["a", "b", "c"]).enumerate()
        {
            let step = self.leading.map_or(columns, |leading| leading[index]);
            leading[index] = narrow(step.max(1))?;
            let stride = self.batch_strides.map_or(rows * step, |strides| strides[index]);
            strides[index] = i64::try_from(stride).map_err(|_| invalid("a stride is too large"))?;
            if step < columns || name == "c" && batch > 1 && stride < columns {
                return Err(invalid(&format!("the rows of {name} overlap")));
            }
            let extent =
                || (batch as u128 - 1) * stride as u128 + ((rows - 1) * step + columns) as u128;
            if rows > 0 && columns > 0 && batch > 0 && extent() > lengths[index] as u128 {
                let (has, needs) = (lengths[index], extent());
                return Err(invalid(&format!("{name} has {has} elements and needs {needs}")));
            }
        }
        let transposed = [self.transpose_a, self.transpose_b];
        let scales = [self.alpha.to_bits(), self.beta.to_bits()];
        Ok(Product { sizes, transposed, scales, leading, strides })
    }
}

/// A cuBLAS handle and its workspace, for one stream: sharing either would cost reproducibility.
pub(super) struct Blas {
    raw: Raw<sys::cublasContext>,
    workspace: Allocation,
}

impl Blas {
    pub(super) fn new(device: &Device, stream: &Stream) -> Result<Self> {
        libraries::cublas()?;
        // The sizes that NVIDIA recommends from Hopper on, and before it.
        let bytes = if device.compute_capability().0 >= 9 { 32 << 20 } else { 4 << 20 };
        let math = match device.settings().tf32 {
            true => cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH,
            false => cublasMath_t::CUBLAS_DEFAULT_MATH,
        };
        let context = stream.context();
        let (workspace, mut raw) = (Allocation::new(context, Space::Device, bytes)?, null_mut());
        // SAFETY: the workspace lives as long as the handle, and callers keep the stream alive.
        unsafe {
            call!(context, cublasCreate_v2(&mut raw))?;
            let blas = Self { raw: Raw(raw), workspace };
            // In this order, since setting the stream resets the workspace.
            call!(context, cublasSetStream_v2(raw, stream.raw().cast()))?;
            call!(context, cublasSetWorkspace_v2(raw, blas.workspace.address as _, bytes))?;
            call!(context, cublasSetMathMode(raw, math)).map(|()| blas)
        }
    }

    /// # Safety
    /// The addresses are those of the operands that the product was checked against, and nothing
    /// conflicts until it is done.
    pub(super) unsafe fn multiply(&self, product: &Product, [a, b, c]: [u64; 3]) -> Result<()> {
        let Product { sizes: [m, n, k, batch], leading: [lda, ldb, ldc], .. } = *product;
        let [ta, tb] = product.transposed.map(|transposed| match transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        });
        let ([alpha, beta], [sa, sb, sc]) = (&product.scales.map(f32::from_bits), product.strides);
        let (a, b, c) = (a as *const f32, b as *const f32, c as *mut f32);
        let (context, blas) = (&self.workspace.context, self.raw.0);
        // cuBLAS is column-major and so sees each matrix transposed: it computes c' = b' a'.
        // SAFETY: promised above.
        unsafe {
            if batch == 1 {
                call!(
                    context,
                    cublasSgemm_v2(blas, tb, ta, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc)
                )
            } else {
                call!(
                    context,
                    cublasSgemmStridedBatched(
                        blas, tb, ta, n, m, k, alpha, b, ldb, sb, a, lda, sa, beta, c, ldc, sc,
                        batch
                    )
                )
            }
        }
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: we own the handle. Only a lost device refuses, and that has nothing left.
        _ = unsafe { call!(self.workspace.context, cublasDestroy_v2(self.raw.0)) };
    }
}
