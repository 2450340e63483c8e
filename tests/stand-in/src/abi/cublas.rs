//! The part of cuBLAS that varflow uses.

use super::{Out, put};
use crate::driver::{Handle, Matrix, Product, Status};

/// The `cublasStatus_t` for a failure.
fn convert(status: Status) -> u32 {
    match status {
        Status::INVALID_CONTEXT | Status::INVALID_HANDLE => 1,
        Status::OUT_OF_MEMORY => 3,
        Status::INVALID_VALUE => 7,
        _ => 13,
    }
}

fn matrix(address: usize, operation: u32, leading: i32, stride: i64) -> Matrix {
    Matrix { address, transposed: operation != 0, leading, stride }
}

entry_points! {
    convert;

    fn cublasCreate_v2(driver, out: Out<Handle>) { put(out, driver.create_blas()?) }
    fn cublasDestroy_v2(driver, blas: Handle) { driver.destroy_blas(blas) }
    fn cublasSetStream_v2(driver, blas: Handle, stream: Handle) {
        driver.set_blas_stream(blas, stream)
    }
    fn cublasSetWorkspace_v2(driver, blas: Handle, address: usize, bytes: usize) {
        driver.set_blas_workspace(blas, address, bytes)
    }
    fn cublasSetMathMode(driver, blas: Handle, _: u32) { driver.blas(blas).map(drop) }
    fn cublasSgemm_v2(
        driver, blas: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: &f32,
        a: usize, lda: i32, b: usize, ldb: i32, beta: &f32, c: usize, ldc: i32,
    ) {
        let operands = [matrix(a, op_a, lda, 0), matrix(b, op_b, ldb, 0), matrix(c, 0, ldc, 0)];
        let (alpha, beta) = (*alpha, *beta);
        driver.multiply(blas, Product { sizes: [m, n, k], batch: 1, alpha, beta, operands })
    }
    fn cublasSgemmStridedBatched(
        driver, blas: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: &f32,
        a: usize, lda: i32, stride_a: i64, b: usize, ldb: i32, stride_b: i64, beta: &f32,
        c: usize, ldc: i32, stride_c: i64, batch: i32,
    ) {
        let operands = [
            matrix(a, op_a, lda, stride_a),
            matrix(b, op_b, ldb, stride_b),
            matrix(c, 0, ldc, stride_c),
        ];
        let (alpha, beta) = (*alpha, *beta);
        driver.multiply(blas, Product { sizes: [m, n, k], batch, alpha, beta, operands })
    }
}
