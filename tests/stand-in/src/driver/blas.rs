//! Single-precision matrix products, in cuBLAS's column-major convention.
#![allow(unsafe_code)]

use std::slice;

use super::memory::Use;
use super::stream::Work;
use super::{Driver, Handle, Result, Status, require};

#[derive(Clone, Copy)]
pub struct Blas {
    device: usize,
    stream: Handle,
    /// Its address and size. Every product writes it, so sharing one between streams is a race.
    workspace: Option<(usize, usize)>,
}

/// An operand, as the caller describes it.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: usize,
    pub transposed: bool,
    pub leading: i32,
    /// Elements from one matrix of a batch to the next.
    pub stride: i64,
}

/// `c = alpha * a * b + beta * c`, `batch` times, where `a` is `m` by `k` and `b` is `k` by `n`.
pub struct Product {
    pub sizes: [i32; 3],
    pub batch: i32,
    pub alpha: f32,
    pub beta: f32,
    pub operands: [Matrix; 3],
}

/// An operand whose sizes are known to be legal.
#[derive(Clone, Copy)]
struct Operand {
    address: usize,
    /// Elements to the next row, column and matrix.
    steps: [usize; 3],
    /// Elements from the first to just past the last.
    span: usize,
}

impl Operand {
    fn new(matrix: Matrix, sizes: [usize; 3]) -> Result<Self> {
        let (leading, stride) = (size(matrix.leading.into())?, size(matrix.stride)?);
        require(leading >= sizes[usize::from(matrix.transposed)].max(1), Status::INVALID_VALUE)?;
        let steps = if matrix.transposed { [leading, 1, stride] } else { [1, leading, stride] };
        let last = || sizes.iter().zip(steps).map(|(size, step)| (size - 1) * step).sum::<usize>();
        let span = if sizes.contains(&0) { 0 } else { last() + 1 };
        Ok(Self { address: matrix.address, steps, span })
    }

    /// # Safety
    /// The operand must lie in a live allocation.
    unsafe fn to_vec(self) -> Vec<f32> {
        if self.span == 0 {
            return Vec::new();
        }
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.address as *const f32, self.span) }.to_vec()
    }
}

fn size(value: i64) -> Result<usize> {
    value.try_into().map_err(|_| Status::INVALID_VALUE)
}

impl Driver {
    pub fn create_blas(&mut self) -> Result<Handle> {
        let device = self.current_device()?;
        self.forbid_during_capture()?;
        let handle = self.new_owned_handle("a cuBLAS handle", device);
        self.blas.insert(handle, Blas { device, stream: 0, workspace: None });
        Ok(handle)
    }

    pub fn destroy_blas(&mut self, handle: Handle) -> Result {
        let blas = self.blas(handle)?;
        self.blas.remove(&handle);
        self.destroyed(handle, blas.device)
    }

    pub fn blas(&mut self, handle: Handle) -> Result<Blas> {
        self.blas.get(&handle).copied().ok_or_else(|| self.dead("cuBLAS handle", handle))
    }

    /// Sets a handle's stream, which also resets its workspace.
    pub fn set_blas_stream(&mut self, handle: Handle, stream: Handle) -> Result {
        let blas = self.blas(handle)?;
        self.blas.insert(handle, Blas { stream, workspace: None, ..blas });
        Ok(())
    }

    pub fn set_blas_workspace(&mut self, handle: Handle, address: usize, bytes: usize) -> Result {
        require(address.is_multiple_of(256), Status::INVALID_VALUE)?;
        let workspace = (bytes > 0).then_some((address, bytes));
        let blas = self.blas(handle)?;
        self.blas.insert(handle, Blas { workspace, ..blas });
        Ok(())
    }

    pub fn multiply(&mut self, handle: Handle, product: Product) -> Result {
        let Blas { device, stream, workspace } = self.blas(handle)?;
        require(self.current_device()? == device, Status::INVALID_CONTEXT)?;
        let Product { sizes, batch, alpha, beta, operands: [a, b, c] } = product;
        let [m, n, k] = sizes.map(|value| size(value.into()));
        let (m, n, k, batch) = (m?, n?, k?, size(batch.into())?);
        let a = Operand::new(a, [m, k, batch])?;
        let b = Operand::new(b, [k, n, batch])?;
        let c = Operand::new(c, [m, n, batch])?;
        if c.span == 0 {
            return Ok(());
        }
        if batch > 1 && c.steps[2] == 0 {
            self.report("race: the products of a batch write one matrix".into());
        }
        let ranges = [(a, false), (b, false), (c, true)]
            .map(|(operand, writes)| ((operand.address, operand.span * size_of::<f32>()), writes));
        let uses = (ranges.into_iter().chain(workspace.map(|range| (range, true))))
            .filter(|((_, bytes), _)| *bytes > 0)
            .map(|((address, bytes), writes)| Use {
                address,
                bytes: Some(bytes),
                writes,
                device: Some(device),
            });
        let work = Work::new("a cuBLAS product", uses.collect(), move |_| {
            // SAFETY: work only runs on ranges that were checked, and the inputs are copied
            // before the output is borrowed.
            let (left, right, out) = unsafe {
                (a.to_vec(), b.to_vec(), slice::from_raw_parts_mut(c.address as *mut f32, c.span))
            };
            let at = |operand: Operand, [row, column, item]: [usize; 3]| {
                row * operand.steps[0] + column * operand.steps[1] + item * operand.steps[2]
            };
            let mut sums = vec![0.0; m];
            for item in 0..batch {
                let packed: Vec<f32> =
                    (0..m * k).map(|i| left[at(a, [i % m, i / m, item])]).collect();
                for column in 0..n {
                    sums.fill(0.0);
                    for (inner, values) in packed.chunks(m).enumerate() {
                        let factor = right[at(b, [inner, column, item])];
                        for (sum, value) in sums.iter_mut().zip(values) {
                            *sum += value * factor;
                        }
                    }
                    for (out, sum) in out[at(c, [0, column, item])..].iter_mut().zip(&sums) {
                        // With a zero `beta` the output is not read, so it may hold NaN.
                        *out = alpha * sum + if beta == 0.0 { 0.0 } else { beta * *out };
                    }
                }
            }
            Ok(())
        });
        self.submit(stream, work)
    }
}
