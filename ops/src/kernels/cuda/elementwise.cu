// Maps, broadcasts, strided copies and sums. An output may be the same array as an input that has
// its shape.

#define MAP(name, expression)                                         \
    KERNEL map_##name(Index count, float* out, const float* values) { \
        set_each(out, count, [&](Index i) {                           \
            float x = values[i];                                      \
            return expression;                                        \
        });                                                           \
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
    set_each(out, count, [&](Index i) {
        float x = values[i] < least ? least : values[i];
        return x > greatest ? greatest : x;
    });
}

template <class Combine>
INLINE void zip(Index count, float* out, const float* left, const float* right, const Walk& walk,
                Combine combine) {
    if (walk.rank <= 1) {
        Offsets steps = walk.axes[0].strides;
        return set_each(out, count, [&](Index i) {
            return combine(left[i * steps.first], right[i * steps.second]);
        });
    }
    FOR_EACH(i, count) {
        Offsets at = walk.at(i);
        out[i] = combine(left[at.first], right[at.second]);
    }
}

#define ZIP(name, expression)                                                                      \
    KERNEL zip_##name(Index count, float* out, const float* left, const float* right, Walk walk) { \
        zip(count, out, left, right, walk, [](float a, float b) { return expression; });           \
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
    set_each(out, count, [&](Index i) {
        float first = a_weight ? a[i] * *a_weight : a[i];
        return b ? first + b[i] * *b_weight : first;
    });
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

// There are `count` sums of `terms` values, each cut into parts of `share` terms. The first parts of
// all the sums come first.
struct Sums {
    Index count, terms, share;

    INLINE Index first_term(Index part) const { return part / count * share; }
    INLINE Index terms_in(Index part) const { return min(share, terms - first_term(part)); }
};

// Gives each part a block.
KERNEL sum_by_blocks(Index parts, float* out, const float* values, Sums sums, Walk outputs,
                     Walk within, float divisor) {
    FOR_EACH_ROW(part, parts) {
        const float* own = values + outputs.at(part % sums.count).first;
        Index first = sums.first_term(part);
        float sum = row_sum(sums.terms_in(part), [&](Index i) { return own[within.at(first + i).first]; });
        if (threadIdx.x == 0) out[part] = sum / divisor;
    }
}

// Gives each part a thread, for sums that are short or lie side by side.
KERNEL sum_by_threads(Index parts, float* out, const float* values, Sums sums, Walk outputs,
                      Walk within, float divisor) {
    FOR_EACH(part, parts) {
        const float* own = values + outputs.at(part % sums.count).first;
        Index first = sums.first_term(part), end = first + sums.terms_in(part);
        float sum = 0;
        for (Index term = first; term < end; term++) sum += own[within.at(term).first];
        out[part] = sum / divisor;
    }
}
