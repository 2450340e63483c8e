// Maps, broadcasts, strided copies and sums. An output may be the same array as an input that has
// its shape.

#define MAP(name, expression)                                         \
    KERNEL map_##name(Index count, float* out, const float* values) { \
        FOR_EACH(i, count) {                                          \
            float x = values[i];                                      \
            out[i] = expression;                                      \
        }                                                             \
    }
MAP(sigmoid, sigmoid(x))
MAP(tanh, tanhf(x))
MAP(exp, expf(x))
MAP(log, logf(x))
MAP(sqrt, sqrtf(x))
MAP(square, x * x)
MAP(negative, -x)
MAP(abs, fabsf(x))

// NaN passes through.
KERNEL clamp(Index count, float* out, const float* values, float least, float greatest) {
    FOR_EACH(i, count) {
        float x = values[i] < least ? least : values[i];
        out[i] = x > greatest ? greatest : x;
    }
}

#define ZIP(name, expression)                                                                     \
    KERNEL zip_##name(Index count, float* out, const float* left, const float* right, Walk walk) { \
        FOR_EACH(i, count) {                                                                      \
            Offsets at = walk.at(i);                                                              \
            float a = left[at.first], b = right[at.second];                                       \
            out[i] = expression;                                                                  \
        }                                                                                         \
    }
ZIP(add, a + b)
ZIP(sub, a - b)
ZIP(mul, a * b)
ZIP(div, a / b)
ZIP(prelu, a > 0 ? a : a * b)
ZIP(half_squared_difference, 0.5f * (a - b) * (a - b))
ZIP(relu_gradient, a > 0 ? b : 0)
ZIP(sigmoid_gradient, through_sigmoid(b, a))
ZIP(tanh_gradient, through_tanh(b, a))

// The bits of `accepted` stand for less, equal, greater and unordered.
#define COMPARE(name, T)                                                                  \
    KERNEL compare_##name(Index count, Byte* out, const T* left, const T* right, Walk walk, \
                          Index accepted) {                                               \
        FOR_EACH(i, count) {                                                              \
            Offsets at = walk.at(i);                                                      \
            T a = left[at.first], b = right[at.second];                                   \
            out[i] = accepted >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3) & 1;            \
        }                                                                                 \
    }

#define TO_FLOAT(name, T)                                              \
    KERNEL to_float_##name(Index count, float* out, const T* values) { \
        FOR_EACH(i, count) out[i] = (float)values[i];                  \
    }

#define FOR_EACH_TYPE(define)                                                             \
    define(float32, float) define(float64, double) define(int32, int) define(int64, Index) \
    define(uint8, Byte) define(bool, Byte)
FOR_EACH_TYPE(COMPARE)
FOR_EACH_TYPE(TO_FLOAT)

// The walk's first strides are the source's, and its second the target's.
#define COPY(bytes, T)                                                      \
    KERNEL copy_##bytes(Index count, T* out, const T* values, Walk walk) { \
        FOR_EACH(i, count) {                                                \
            Offsets at = walk.at(i);                                        \
            out[at.second] = values[at.first];                              \
        }                                                                   \
    }
COPY(1, Byte)
COPY(4, int)
COPY(8, Index)

// Fills with `value`, times `*factor` if that is given.
KERNEL fill(Index count, float* out, float value, const float* factor) {
    FOR_EACH(i, count) out[i] = factor ? value * *factor : value;
}

KERNEL weighted_sum(Index count, float* out, const float* a, const float* a_weight, const float* b,
                    const float* b_weight) {
    FOR_EACH(i, count) {
        float first = a_weight ? a[i] * *a_weight : a[i];
        out[i] = b ? first + b[i] * *b_weight : first;
    }
}

// The numbers are those of `Draws::uniform`, so both devices drop the same elements.
KERNEL draw_mask(Index count, Byte* mask, const Index* start, float ratio) {
    FOR_EACH(i, count) {
        unsigned long long z = *start + (i + 1) * 0x9e3779b97f4a7c15ull;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
        z = (z ^ z >> 27) * 0x94d049bb133111ebull;
        mask[i] = (float)((z ^ z >> 31) >> 40) / (1 << 24) >= ratio;
    }
}

KERNEL apply_mask(Index count, float* values, const Byte* mask, float scale) {
    FOR_EACH(i, count) values[i] *= scale * mask[i];
}

// Sums `terms` values for each output, a block for each.
KERNEL sum_by_blocks(Index count, float* out, const float* values, Walk outputs, Index terms,
                     Walk within, float divisor) {
    FOR_EACH_ROW(row, count) {
        const float* first = values + outputs.at(row).first;
        float sum = row_sum(terms, [&](Index i) { return first[within.at(i).first]; });
        if (threadIdx.x == 0) out[row] = sum / divisor;
    }
}

// The same with a thread for each output, for sums that are short or lie side by side.
KERNEL sum_by_threads(Index count, float* out, const float* values, Walk outputs, Index terms,
                      Walk within, float divisor) {
    FOR_EACH(i, count) {
        const float* first = values + outputs.at(i).first;
        float sum = 0;
        for (Index term = 0; term < terms; term++) sum += first[within.at(term).first];
        out[i] = sum / divisor;
    }
}
