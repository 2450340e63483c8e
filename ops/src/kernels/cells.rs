//! The gates of LSTM and GRU cells, for one sequence of a batch at one step.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Sigmoid, Tanh};

use super::simd::{load, store, with_isa};

/// The input, forget and output gates and the candidate, for the units from `at` on.
#[inline(always)]
fn lstm_gates<I: Isa>(isa: I, gates: &[f32], at: usize, forget_bias: f32) -> [I::F32; 4] {
    let (ops, units) = (isa.f32(), gates.len() / 4);
    [
        Sigmoid::apply(isa, load(isa, &gates[at..])),
        Sigmoid::apply(isa, ops.add(load(isa, &gates[units + at..]), ops.splat(forget_bias))),
        Sigmoid::apply(isa, load(isa, &gates[2 * units + at..])),
        Tanh::apply(isa, load(isa, &gates[3 * units + at..])),
    ]
}

/// The update gate and the candidate. The reset gate has been applied already.
#[inline(always)]
fn gru_gates<I: Isa>(isa: I, gates: &[f32], at: usize) -> [I::F32; 2] {
    let units = gates.len() / 3;
    [
        Sigmoid::apply(isa, load(isa, &gates[units + at..])),
        Tanh::apply(isa, load(isa, &gates[2 * units + at..])),
    ]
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
            store(isa, ops.mul(load(isa, hidden), Tanh::apply(isa, load(isa, cell))), hidden);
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
            (Tanh::apply(isa, load(isa, &cell[at..])), load(isa, &hidden_gradient[at..]));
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
