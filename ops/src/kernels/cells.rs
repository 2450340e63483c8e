//! The gates of LSTM and GRU cells, for one sequence of a batch at one step.

use std::f32::consts::{LN_2, LOG2_E};

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

use super::simd::{self, load, store, with_isa};

/// e^(`factor` · x), for a gate. Gates saturate long before it would overflow, so it clamps its
/// exponent, and takes half the instructions of a function that must be right everywhere.
#[inline(always)]
fn exp_of_multiple<I: Isa>(isa: I, factor: f32, x: I::F32) -> I::F32 {
    const LIMIT: f32 = 80.0;
    /// Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    const TAYLOR: [f32; 7] = [1. / 720., 1. / 120., 1. / 24., 1. / 6., 1. / 2., 1., 1.];
    let ops = isa.f32();
    let x = simd::max(isa, ops.splat(-LIMIT), ops.mul(x, ops.splat(factor)));
    let x = simd::min(isa, ops.splat(LIMIT), x);
    let rounded = ops.mul_add(x, ops.splat(LOG2_E), ops.splat(ROUNDER));
    let rest = ops.mul_sub_from(ops.sub(rounded, ops.splat(ROUNDER)), ops.splat(LN_2), x);
    let mut series = ops.splat(TAYLOR[0]);
    for coefficient in &TAYLOR[1..] {
        series = ops.mul_add(series, rest, ops.splat(*coefficient));
    }
    let power_of_two = isa.i32().shift_left::<23>(rounded.reinterpret_cast());
    ops.mul(series, power_of_two.reinterpret_cast())
}

#[inline(always)]
fn sigmoid<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.div(ops.one(), ops.add(ops.one(), exp_of_multiple(isa, -1.0, x)))
}

#[inline(always)]
fn tanh<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let (ops, power) = (isa.f32(), exp_of_multiple(isa, -2.0, x));
    ops.div(ops.sub(ops.one(), power), ops.add(ops.one(), power))
}

/// The input, forget and output gates and the candidate, for the units from `at` on.
#[inline(always)]
fn lstm_gates<I: Isa>(isa: I, gates: &[f32], at: usize, forget_bias: f32) -> [I::F32; 4] {
    let (ops, units) = (isa.f32(), gates.len() / 4);
    [
        sigmoid(isa, load(isa, &gates[at..])),
        sigmoid(isa, ops.add(load(isa, &gates[units + at..]), ops.splat(forget_bias))),
        sigmoid(isa, load(isa, &gates[2 * units + at..])),
        tanh(isa, load(isa, &gates[3 * units + at..])),
    ]
}

/// The update gate and the candidate. The reset gate has been applied already.
#[inline(always)]
fn gru_gates<I: Isa>(isa: I, gates: &[f32], at: usize) -> [I::F32; 2] {
    let units = gates.len() / 3;
    [sigmoid(isa, load(isa, &gates[units + at..])), tanh(isa, load(isa, &gates[2 * units + at..]))]
}

/// `gradient` times the slope of the sigmoid where it has the value `y`.
#[inline(always)]
fn through_sigmoid<I: Isa>(isa: I, gradient: I::F32, y: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.mul(ops.mul(gradient, y), ops.sub(ops.one(), y))
}

/// `gradient` times the slope of tanh where it has the value `y`.
#[inline(always)]
fn through_tanh<I: Isa>(isa: I, gradient: I::F32, y: I::F32) -> I::F32 {
    let ops = isa.f32();
    ops.mul(gradient, ops.sub(ops.one(), ops.mul(y, y)))
}

/// Computes the next hidden and cell states.
pub fn lstm(
    forget_bias: f32,
    last_cell: &[f32],
    gates: &[f32],
    hidden: &mut [f32],
    cell: &mut [f32],
) {
    with_isa!(|isa| {
        let ops = isa.f32();
        // Two passes, so that the processor can overlap the long chains of several vectors.
        for at in (0..cell.len()).step_by(ops.len()) {
            let [input, forget, output, candidate] = lstm_gates(isa, gates, at, forget_bias);
            let kept = ops.mul(forget, load(isa, &last_cell[at..]));
            store(isa, ops.mul_add(input, candidate, kept), &mut cell[at..]);
            store(isa, output, &mut hidden[at..]);
        }
        for (hidden, cell) in hidden.chunks_mut(ops.len()).zip(cell.chunks(ops.len())) {
            store(isa, ops.mul(load(isa, hidden), tanh(isa, load(isa, cell))), hidden);
        }
    });
}

/// Computes the gradients of the last cell state and of the gates.
pub fn lstm_gradient(
    forget_bias: f32,
    [last_cell, gates, cell]: [&[f32]; 3],
    [hidden_gradient, cell_gradient]: [&[f32]; 2],
    last_cell_gradient: &mut [f32],
    gates_gradient: &mut [f32],
) {
    let units = cell.len();
    with_isa!(|isa| for at in (0..units).step_by(isa.f32().len()) {
        let ops = isa.f32();
        let [input, forget, output, candidate] = lstm_gates(isa, gates, at, forget_bias);
        let (squashed, from_hidden) =
            (tanh(isa, load(isa, &cell[at..])), load(isa, &hidden_gradient[at..]));
        let through_output = through_tanh(isa, ops.mul(from_hidden, output), squashed);
        let total = ops.add(load(isa, &cell_gradient[at..]), through_output);
        store(isa, ops.mul(total, forget), &mut last_cell_gradient[at..]);
        let gradients = [
            through_sigmoid(isa, ops.mul(total, candidate), input),
            through_sigmoid(isa, ops.mul(total, load(isa, &last_cell[at..])), forget),
            through_sigmoid(isa, ops.mul(from_hidden, squashed), output),
            through_tanh(isa, ops.mul(total, input), candidate),
        ];
        for (gate, gradient) in gradients.into_iter().enumerate() {
            store(isa, gradient, &mut gates_gradient[gate * units..][at..units]);
        }
    });
}

/// Computes the next hidden state.
pub fn gru(last_hidden: &[f32], gates: &[f32], hidden: &mut [f32]) {
    with_isa!(|isa| for at in (0..hidden.len()).step_by(isa.f32().len()) {
        let ops = isa.f32();
        let [update, candidate] = gru_gates(isa, gates, at);
        let fresh = ops.mul(candidate, ops.sub(ops.one(), update));
        store(isa, ops.mul_add(load(isa, &last_hidden[at..]), update, fresh), &mut hidden[at..]);
    });
}

/// Computes the gradients of the last hidden state and of the gates.
pub fn gru_gradient(
    [last_hidden, gates, hidden_gradient]: [&[f32]; 3],
    last_hidden_gradient: &mut [f32],
    gates_gradient: &mut [f32],
) {
    let units = last_hidden.len();
    gates_gradient[..units].fill(0.0);
    with_isa!(|isa| for at in (0..units).step_by(isa.f32().len()) {
        let ops = isa.f32();
        let [update, candidate] = gru_gates(isa, gates, at);
        let gradient = load(isa, &hidden_gradient[at..]);
        store(isa, ops.mul(gradient, update), &mut last_hidden_gradient[at..]);
        let change = ops.mul(gradient, ops.sub(load(isa, &last_hidden[at..]), candidate));
        store(isa, through_sigmoid(isa, change, update), &mut gates_gradient[units..][at..units]);
        let fresh = ops.mul(gradient, ops.sub(ops.one(), update));
        store(isa, through_tanh(isa, fresh, candidate), &mut gates_gradient[2 * units + at..]);
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::simd::on_each_instruction_set;
    use crate::kernels::testing::assert_near;

    #[test]
    fn gates_are_accurate_everywhere() {
        let mut x: Vec<_> = (-12_000..12_001).map(|step| step as f32 / 100.0).collect();
        x.extend([f32::NEG_INFINITY, f32::INFINITY, f32::MAX]);
        let (zeros, ones) = (vec![0.0; x.len()], vec![1.0; x.len()]);
        let exact = |function: fn(f64) -> f64| {
            Vec::from_iter(x.iter().map(|x| function(f64::from(*x)) as f32))
        };
        on_each_instruction_set(|| {
            let mut found = zeros.clone();
            gru(&ones, &[&zeros[..], &x, &zeros].concat(), &mut found);
            assert_near(&found, &exact(|x| 1.0 / (1.0 + (-x).exp())), 2e-7, "sigmoid");
            gru(&zeros, &[&zeros[..], &zeros, &x].concat(), &mut found);
            assert_near(&found, &exact(|x| x.tanh() / 2.0), 2e-7, "tanh");
            gru(&[1.0], &[0.0, f32::NAN, 0.0], &mut found[..1]);
            assert!(found[0].is_nan());
        });
    }
}
