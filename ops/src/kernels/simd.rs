//! Run-time choice of the instruction set, and vectors that may be partly filled.

#![allow(unsafe_code)]

use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
use rten_simd::isa::ArmNeonIsa;
use rten_simd::isa::GenericIsa;
#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd};

/// Proof that this processor has an instruction set.
#[derive(Clone, Copy)]
pub enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(ArmNeonIsa),
    Portable(GenericIsa),
}

#[cfg(test)]
thread_local!(static FORCED: std::cell::Cell<Option<InstructionSet>> = const { std::cell::Cell::new(None) });

impl InstructionSet {
    /// Every set that this processor has, the best first.
    fn available() -> impl Iterator<Item = Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            Avx512Isa::new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2Isa::new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            ArmNeonIsa::new().map(Self::Neon),
            Some(Self::Portable(GenericIsa::new())),
        ];
        sets.into_iter().flatten()
    }

    /// The set that kernels run on.
    #[inline]
    pub fn current() -> Self {
        static BEST: LazyLock<InstructionSet> = LazyLock::new(|| {
            InstructionSet::available().next().expect("the portable set is always there")
        });
        #[cfg(test)]
        if let Some(forced) = FORCED.get() {
            return forced;
        }
        *BEST
    }
}

/// Runs `test` once on each instruction set that this processor has.
#[cfg(test)]
pub fn on_each_instruction_set(test: impl Fn()) {
    for set in InstructionSet::available() {
        FORCED.set(Some(set));
        test();
    }
    FORCED.set(None);
}

/// Evaluates an expression with `isa` bound to the current instruction set, and compiles it once
/// for each. Whatever it calls must be `#[inline(always)]` to be compiled for that set too.
macro_rules! with_isa {
    (|$isa:ident| $body:expr) => {{
        use $crate::kernels::simd::{self, InstructionSet};
        match InstructionSet::current() {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(isa) => simd::run_avx512(
                isa,
                #[inline(always)]
                |$isa| $body,
            ),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(isa) => simd::run_avx2(
                isa,
                #[inline(always)]
                |$isa| $body,
            ),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(isa) => simd::run_baseline(isa, |$isa| $body),
            InstructionSet::Portable(isa) => simd::run_baseline(isa, |$isa| $body),
        }
    }};
}
pub(crate) use with_isa;

/// Runs `body`, compiled for AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn run_avx512<R>(isa: Avx512Isa, body: impl FnOnce(Avx512Isa) -> R) -> R {
    #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
    fn run<R>(isa: Avx512Isa, body: impl FnOnce(Avx512Isa) -> R) -> R {
        body(isa)
    }
    // SAFETY: `isa` exists only if the processor has these features.
    unsafe { run(isa, body) }
}

/// Runs `body`, compiled for AVX2.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn run_avx2<R>(isa: Avx2Isa, body: impl FnOnce(Avx2Isa) -> R) -> R {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn run<R>(isa: Avx2Isa, body: impl FnOnce(Avx2Isa) -> R) -> R {
        body(isa)
    }
    // SAFETY: `isa` exists only if the processor has these features.
    unsafe { run(isa, body) }
}

/// Runs `body` out of line, so that its frame does not weigh on the other sets' callers.
#[inline(never)]
pub fn run_baseline<I: Isa, R>(isa: I, body: impl FnOnce(I) -> R) -> R {
    body(isa)
}

/// Runs plain loops, compiled for the current instruction set. `body` and whatever it calls must
/// be `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    with_isa!(|_isa| body())
}

/// Combines `term` of each pair of elements, in an order that vectorises.
#[inline(always)]
pub fn fold_lanes<T: Copy, S: Copy>(
    a: &[T],
    b: &[T],
    start: S,
    term: impl Fn(T, T) -> S,
    combine: impl Fn(S, S) -> S,
) -> S {
    /// The running totals. Their number is the same on every processor, and so is the order.
    const LANES: usize = 32;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut totals = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            totals[lane] = combine(totals[lane], term(a[lane], b[lane]));
        }
    }
    // Having to store the totals side by side is what leads the compiler to vectorise the loop.
    let mut totals = std::hint::black_box(totals);
    for ((total, a), b) in totals.iter_mut().zip(a_rest).zip(b_rest) {
        *total = combine(*total, term(*a, *b));
    }
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            totals[lane] = combine(totals[lane], totals[lane + half]);
        }
    }
    totals[0]
}

/// The floats in a vector of the current instruction set.
#[inline]
pub fn lanes() -> usize {
    match InstructionSet::current() {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512(_) => lanes_of::<Avx512Isa>(),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2(_) => lanes_of::<Avx2Isa>(),
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Neon(_) => lanes_of::<ArmNeonIsa>(),
        InstructionSet::Portable(_) => lanes_of::<GenericIsa>(),
    }
}

/// The vectors that `floats` take up.
#[inline]
pub fn vectors(floats: usize) -> usize {
    let lanes = lanes();
    floats.saturating_add(lanes - 1) >> lanes.trailing_zeros()
}

/// The floats in a vector of `I`.
pub const fn lanes_of<I: Isa>() -> usize {
    size_of::<I::F32>() / size_of::<f32>()
}

/// Loads a vector from the start of `values`, with zeros where they run out.
#[inline(always)]
pub fn load<I: Isa>(isa: I, values: &[f32]) -> I::F32 {
    let ops = isa.f32();
    if values.len() >= ops.len() { ops.load(values) } else { ops.load_pad(values).0 }
}

/// Stores as much of `vector` as fits at the start of `values`.
#[inline(always)]
pub fn store<I: Isa>(isa: I, vector: I::F32, values: &mut [f32]) {
    // SAFETY: no more lanes are stored than `values` has.
    unsafe { Lanes::first(isa, values.len()).store(vector, values.as_mut_ptr()) }
}

/// The larger of each pair of lanes, or `b`'s if either is NaN.
#[inline(always)]
pub fn max<I: Isa>(isa: I, a: I::F32, b: I::F32) -> I::F32 {
    let ops = isa.f32();
    // The wide sets are x86's, whose instruction does just this.
    if ops.len() > 4 { ops.max(a, b) } else { ops.select(a, b, ops.gt(a, b)) }
}

/// The smaller of each pair of lanes, or `b`'s if either is NaN.
#[inline(always)]
pub fn min<I: Isa>(isa: I, a: I::F32, b: I::F32) -> I::F32 {
    let ops = isa.f32();
    if ops.len() > 4 { ops.min(a, b) } else { ops.select(a, b, ops.lt(a, b)) }
}

/// The leading lanes of a vector: those that lie inside a row at its end.
#[derive(Clone, Copy)]
pub struct Lanes<I: Isa> {
    isa: I,
    count: usize,
    /// `None` for all lanes. It is made once, which for AVX-512 takes a loop.
    mask: Option<<I::F32 as Simd>::Mask>,
}

impl<I: Isa> Lanes<I> {
    /// The first `count` lanes, or all if there are no more.
    #[inline(always)]
    pub fn first(isa: I, count: usize) -> Self {
        let ops = isa.f32();
        Self {
            isa,
            count,
            mask: if count < ops.len() { Some(ops.first_n_mask(count)) } else { None },
        }
    }

    /// Every lane.
    #[inline(always)]
    pub fn all(isa: I) -> Self {
        Self { isa, count: usize::MAX, mask: None }
    }

    /// The lanes of vector `index` in a row of `count` vectors that ends with `self`.
    #[inline(always)]
    pub fn of_vector(self, index: usize, count: usize) -> Self {
        if index + 1 == count { self } else { Self::all(self.isa) }
    }

    /// Loads these lanes, and zeros the others.
    ///
    /// # Safety
    /// `source` must be readable for as many floats as there are lanes in `self`.
    #[inline(always)]
    pub unsafe fn load(self, source: *const f32) -> I::F32 {
        let ops = self.isa.f32();
        // SAFETY: the caller's promise.
        unsafe {
            match self.mask {
                Some(mask) => ops.load_ptr_mask(source, mask),
                None => ops.load_ptr(source),
            }
        }
    }

    /// Stores these lanes.
    ///
    /// # Safety
    /// `target` must be writable for as many floats as there are lanes in `self`.
    #[inline(always)]
    pub unsafe fn store(self, vector: I::F32, target: *mut f32) {
        let ops = self.isa.f32();
        // SAFETY: the caller's promise; the pieces add up to `count`.
        unsafe {
            let Some(mask) = self.mask else { return ops.store_ptr(vector, target) };
            if ops.len() > 8 {
                ops.store_ptr_mask(vector, target, mask);
            } else {
                // AMD's masked stores are slow before AVX-512, and NEON has none.
                let values = vector.to_array();
                for piece in [4, 2, 1] {
                    if self.count & piece != 0 {
                        let start = self.count & !(2 * piece - 1);
                        target
                            .add(start)
                            .copy_from_nonoverlapping(values.as_ref().as_ptr().add(start), piece);
                    }
                }
            }
        }
    }
}
