// One step of LSTM and GRU cells, and their gradients. A thread has one unit of one sequence.

struct Step {
    Index units, timestep, drop_states;

    // Whether the sequence of state element `i` has not ended.
    INLINE bool is_running(Index i, const int* lengths) const {
        return !lengths || timestep < lengths[i / units];
    }

    // What an ended sequence makes of a state, or of its gradient.
    INLINE float passed(float value) const { return drop_states ? 0 : value; }

    // Where the first of element `i`'s `count` gates is; the others are `units` apart.
    INLINE Index first_gate(Index i, Index count) const {
        return i / units * units * count + i % units;
    }
};

struct LstmGates {
    float input, forget, output, candidate;

    INLINE LstmGates(const float* gates, Index units, float forget_bias)
        : input(sigmoid(gates[0])),
          forget(sigmoid(gates[units] + forget_bias)),
          output(sigmoid(gates[2 * units])),
          candidate(tanhf(gates[3 * units])) {}
};

KERNEL lstm(Index count, Step step, const int* lengths, float forget_bias, const float* last_hidden,
            const float* last_cell, const float* gates, float* hidden, float* cell) {
    FOR_EACH(i, count) {
        LstmGates gate(gates + step.first_gate(i, 4), step.units, forget_bias);
        float next = gate.input * gate.candidate + gate.forget * last_cell[i];
        bool running = step.is_running(i, lengths);
        cell[i] = running ? next : step.passed(last_cell[i]);
        hidden[i] = running ? gate.output * tanhf(next) : step.passed(last_hidden[i]);
    }
}

KERNEL lstm_gradient(Index count, Step step, const int* lengths, float forget_bias, const float*,
                     const float* last_cell, const float* gates, const float*, const float* cell,
                     const float* dhidden, const float* dcell, float* dlast_hidden,
                     float* dlast_cell, float* dgates) {
    FOR_EACH(i, count) {
        LstmGates gate(gates + step.first_gate(i, 4), step.units, forget_bias);
        float squashed = tanhf(cell[i]);
        float total = dcell[i] + through_tanh(dhidden[i] * gate.output, squashed);
        bool running = step.is_running(i, lengths);
        dlast_hidden[i] = running ? 0 : step.passed(dhidden[i]);
        dlast_cell[i] = running ? total * gate.forget : step.passed(dcell[i]);
        float* out = dgates + step.first_gate(i, 4);
        out[0] = running ? through_sigmoid(total * gate.candidate, gate.input) : 0;
        out[step.units] = running ? through_sigmoid(total * last_cell[i], gate.forget) : 0;
        out[2 * step.units] = running ? through_sigmoid(dhidden[i] * squashed, gate.output) : 0;
        out[3 * step.units] = running ? through_tanh(total * gate.input, gate.candidate) : 0;
    }
}

// The reset gate has been applied already.
struct GruGates {
    float update, candidate;

    INLINE GruGates(const float* gates, Index units)
        : update(sigmoid(gates[units])), candidate(tanhf(gates[2 * units])) {}
};

KERNEL gru(Index count, Step step, const int* lengths, float, const float* last_hidden,
           const float* gates, float* hidden) {
    FOR_EACH(i, count) {
        GruGates gate(gates + step.first_gate(i, 3), step.units);
        float next = last_hidden[i] * gate.update + gate.candidate * (1 - gate.update);
        hidden[i] = step.is_running(i, lengths) ? next : step.passed(last_hidden[i]);
    }
}

KERNEL gru_gradient(Index count, Step step, const int* lengths, float, const float* last_hidden,
                    const float* gates, const float*, const float* dhidden, float* dlast_hidden,
                    float* dgates) {
    FOR_EACH(i, count) {
        GruGates gate(gates + step.first_gate(i, 3), step.units);
        float gradient = dhidden[i], change = gradient * (last_hidden[i] - gate.candidate);
        bool running = step.is_running(i, lengths);
        dlast_hidden[i] = running ? gradient * gate.update : step.passed(gradient);
        float* out = dgates + step.first_gate(i, 3);
        out[0] = 0;
        out[step.units] = running ? through_sigmoid(change, gate.update) : 0;
        out[2 * step.units] = running ? through_tanh(gradient * (1 - gate.update), gate.candidate) : 0;
    }
}
