// Batch, instance and local response normalisation.

// Arrays of `outer` by `count` by `inner` elements. Several may follow each other, and then each
// has statistics of its own: a *set* is one channel of one array.
struct Channels {
    Index outer, count, inner;

    INLINE Index each() const { return outer * inner; }
    INLINE Index channel_of(Index i) const { return i / inner % count; }
    INLINE Index set_of(Index i) const { return i / (each() * count) * count + channel_of(i); }

    INLINE Index member(Index set, Index i) const {
        return ((set / count * outer + i / inner) * count + set % count) * inner + i % inner;
    }
};

// The mean and the biased variance of each set.
KERNEL moments(Index sets, float* mean, float* variance, const float* x, Channels channels) {
    FOR_EACH_ROW(set, sets) {
        auto value = [&](Index i) { return x[channels.member(set, i)]; };
        float center = row_sum(channels.each(), value) / channels.each();
        float squares = row_sum(channels.each(), [&](Index i) {
            return (value(i) - center) * (value(i) - center);
        });
        if (threadIdx.x == 0) mean[set] = center, variance[set] = squares / channels.each();
    }
}

KERNEL normalize(Index count, float* y, const float* x, const float* scale, const float* bias,
                 const float* mean, const float* variance, Channels channels, float epsilon) {
    FOR_EACH(i, count) {
        Index channel = channels.channel_of(i), set = channels.set_of(i);
        y[i] = (x[i] - mean[set]) * (scale[channel] / sqrtf(variance[set] + epsilon)) + bias[channel];
    }
}

// Moves the running statistics, if there are any, and replaces each variance by 1/σ.
KERNEL conclude_statistics(Index sets, float* running_mean, float* running_variance,
                           const float* mean, float* variance, float momentum, float unbiased,
                           float epsilon) {
    FOR_EACH(set, sets) {
        if (running_mean) {
            running_mean[set] = (1 - momentum) * mean[set] + momentum * running_mean[set];
            running_variance[set] =
                (1 - momentum) * unbiased * variance[set] + momentum * running_variance[set];
        }
        variance[set] = 1 / sqrtf(variance[set] + epsilon);
    }
}

KERNEL affine_gradients(Index sets, float* dscale, float* dbias, const float* x, const float* dy,
                        const float* mean, const float* inverse, Channels channels) {
    FOR_EACH_ROW(set, sets) {
        float plain = row_sum(channels.each(), [&](Index i) { return dy[channels.member(set, i)]; });
        float weighted = row_sum(channels.each(), [&](Index i) {
            Index at = channels.member(set, i);
            return dy[at] * (x[at] - mean[set]);
        });
        if (threadIdx.x == 0) dbias[set] = plain, dscale[set] = weighted * inverse[set];
    }
}

KERNEL normalize_gradient(Index count, float* dx, const float* x, const float* dy,
                          const float* scale, const float* mean, const float* inverse,
                          const float* dscale, const float* dbias, Channels channels) {
    FOR_EACH(i, count) {
        Index c = channels.channel_of(i);
        float shared = dbias[c] + (x[i] - mean[c]) * inverse[c] * dscale[c];
        dx[i] = scale[c] * inverse[c] * (dy[i] - shared / channels.each());
    }
}

// The sum of `term` over the `size` channels around element `i`.
template <class Term>
INLINE float neighbourhood(Index i, const Channels& channels, Index size, Term term) {
    Index channel = channels.channel_of(i), last = min(size / 2, channels.count - 1 - channel);
    float sum = 0;
    for (Index step = -min((size - 1) / 2, channel); step <= last; step++) {
        sum += term(i + step * channels.inner);
    }
    return sum;
}

// Writes whichever of the response and its base is asked for.
KERNEL response(Index count, float* y, float* bases, const float* x, Channels channels, Index size,
                float alpha, float beta, float bias) {
    FOR_EACH(i, count) {
        float squares = neighbourhood(i, channels, size, [&](Index at) { return x[at] * x[at]; });
        float base = bias + alpha / size * squares;
        if (bases) bases[i] = base;
        if (y) y[i] = x[i] * powf(base, -beta);
    }
}

KERNEL response_gradient(Index count, float* dx, const float* x, const float* y, const float* dy,
                         const float* bases, Channels channels, Index size, float alpha,
                         float beta) {
    FOR_EACH(i, count) {
        float ratios =
            neighbourhood(i, channels, size, [&](Index at) { return dy[at] * y[at] / bases[at]; });
        dx[i] = dy[i] * powf(bases[i], -beta) - 2 * alpha * beta / size * x[i] * ratios;
    }
}
