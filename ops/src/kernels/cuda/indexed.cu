// Loops that follow indices, and the optimisers. The host has checked every index.

INLINE Index index_at(const void* indices, Index wide, Index position) {
    return wide ? ((const Index*)indices)[position] : ((const int*)indices)[position];
}

// Takes `chosen` rows from each table of `rows`. Each table's indices are `step` after the last's.
#define GATHER(bytes, T)                                                                      \
    KERNEL gather_##bytes(Index count, T* out, const T* tables, const void* indices, Index wide, \
                          Index rows, Index chosen, Index step, Index width) {                \
        FOR_EACH(i, count) {                                                                  \
            Index table = i / width / chosen;                                                 \
            Index row = index_at(indices, wide, table * step + i / width % chosen);           \
            out[i] = tables[(table * rows + (row < 0 ? row + rows : row)) * width + i % width]; \
        }                                                                                     \
    }
GATHER(1, Byte)
GATHER(4, int)
GATHER(8, Index)

// Bag `n` has the entries from `starts[n]` to `starts[n + 1]`.
INLINE float bag_scale(const Index* starts, Index bag, Index mean) {
    Index length = starts[bag + 1] - starts[bag];
    return mean && length > 0 ? 1.0f / length : 1;
}

KERNEL sum_bags(Index count, float* out, const float* table, Index width, const Index* starts,
                const float* weights, Index mean, const void* indices, Index wide) {
    FOR_EACH(i, count) {
        Index bag = i / width;
        float sum = 0;
        for (Index entry = starts[bag]; entry < starts[bag + 1]; entry++) {
            Index row = indices ? index_at(indices, wide, entry) : entry;
            sum += (weights ? weights[entry] : 1) * table[row * width + i % width];
        }
        out[i] = sum * bag_scale(starts, bag, mean);
    }
}

KERNEL spread_bags(Index count, float* out, const float* gradient, Index width, const Index* starts,
                   const float* weights, Index mean) {
    FOR_EACH(i, count) {
        Index bag = i / width;
        for (Index entry = starts[bag]; entry < starts[bag + 1]; entry++) {
            float factor = (weights ? weights[entry] : 1) * bag_scale(starts, bag, mean);
            out[entry * width + i % width] = factor * gradient[i];
        }
    }
}

// Which rows of a source go to which rows of a table, for each of several tables. The list that
// goes with it has the `distinct` rows, where each one's mentions start, and then the mentions.
struct Scatter {
    Index distinct, rows, chosen, width;
};

// Calls `update(target, source)` for each element of each mention. One thread has all the mentions
// of an element, in order, so repeated indices need no atomics. With no list, each element is its
// own only mention.
template <class Update>
INLINE void for_each_mention(Index count, const Index* list, const Scatter& scatter, Update update) {
    FOR_EACH(i, count) {
        if (!list) {
            update(i, i);
            continue;
        }
        const Index *starts = list + scatter.distinct, *mentions = starts + scatter.distinct + 1;
        Index column = i % scatter.width, row = i / scatter.width % scatter.distinct;
        Index table = i / scatter.width / scatter.distinct;
        for (Index at = starts[row]; at < starts[row + 1]; at++) {
            update((table * scatter.rows + list[row]) * scatter.width + column,
                   (table * scatter.chosen + mentions[at]) * scatter.width + column);
        }
    }
}

KERNEL scatter_scale(Index count, const Index* list, Scatter scatter, float* table,
                     const float* factor) {
    for_each_mention(count, list, scatter, [&](Index to, Index) { table[to] *= *factor; });
}

KERNEL scatter_add(Index count, const Index* list, Scatter scatter, float* table,
                   const float* values, const float* weight) {
    for_each_mention(count, list, scatter, [&](Index to, Index from) {
        table[to] += (weight ? *weight : 1) * values[from];
    });
}

// Replaces the gradients with the steps.
KERNEL momentum_step(Index count, float* gradients, float* moments, float* weights,
                     const float* rate, float momentum, Index nesterov) {
    FOR_EACH(i, count) {
        float old = moments[i], moment = *rate * gradients[i] + momentum * old;
        float step = nesterov ? (1 + momentum) * moment - momentum * old : moment;
        moments[i] = moment, gradients[i] = step;
        if (weights) weights[i] -= step;
    }
}

KERNEL adagrad_step(Index count, const Index* list, Scatter scatter, float* weights, float* moments,
                    float* rates, float* steps, const float* gradients, const float* rate,
                    float epsilon, float decay, float weight_decay) {
    for_each_mention(count, list, scatter, [&](Index to, Index from) {
        float gradient = gradients[from] + weight_decay * weights[to];
        moments[to] = decay * moments[to] + gradient * gradient;
        float root = sqrtf(moments[to]) + epsilon;
        weights[to] += *rate * gradient / root;
        if (rates) rates[to] = *rate / root;
        if (steps) steps[to] = *rate / root * gradient;
    });
}

KERNEL adam_step(Index count, const Index* list, Scatter scatter, float* weights, float* means,
                 float* squares, float* directions, const float* gradients, const float* rate,
                 const float* correction, float beta1, float beta2, float epsilon) {
    for_each_mention(count, list, scatter, [&](Index to, Index from) {
        float gradient = gradients[from];
        means[to] = means[to] * beta1 + gradient * (1 - beta1);
        squares[to] = squares[to] * beta2 + gradient * gradient * (1 - beta2);
        float direction = *correction * means[to] / (sqrtf(squares[to]) + epsilon);
        weights[to] += *rate * direction;
        if (directions) directions[to] = direction;
    });
}
