// Softmax, losses and accuracy. The host has checked every label.

// NaN stays.
INLINE float floored(float p) { return p < 1e-20f ? 1e-20f : p; }

// With `labels`, also gives each row's weighted cross entropy.
KERNEL softmax(Index rows, float* p, const float* x, Index width, float* losses, const int* labels,
               const float* weights) {
    FOR_EACH_ROW(row, rows) {
        const float* scores = x + row * width;
        float peak = LEAST_FLOAT;
        FOR_EACH_IN_ROW(i, width) peak = fmaxf(peak, scores[i]);
        peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
        float total = row_sum(width, [&](Index i) { return expf(scores[i] - peak); });
        FOR_EACH_IN_ROW(i, width) p[row * width + i] = expf(scores[i] - peak) / total;
        if (labels && threadIdx.x == 0) {
            losses[row] = (peak - scores[labels[row]] + logf(total)) * (weights ? weights[row] : 1);
        }
    }
}

KERNEL softmax_gradient(Index rows, float* dx, const float* y, const float* dy, Index width) {
    FOR_EACH_ROW(row, rows) {
        Index first = row * width;
        float dot = row_sum(width, [&](Index i) { return y[first + i] * dy[first + i]; });
        FOR_EACH_IN_ROW(i, width) dx[first + i] = y[first + i] * (dy[first + i] - dot);
    }
}

// One block: multiplies the sum of `terms` by the factor of a weighted mean over `rows`.
KERNEL scale_loss(Index, float* out, const float* terms, Index term_count, const float* weights,
                  Index rows, float scale, Index by_rows) {
    float sum = row_sum(term_count, [&](Index i) { return terms[i]; });
    float total = weights ? row_sum(rows, [&](Index i) { return weights[i]; }) : rows;
    if (threadIdx.x == 0) *out = sum * (total == 0 ? 0 : scale / (by_rows ? rows : total));
}

KERNEL softmax_loss_gradient(Index count, float* dx, const float* p, Index width, const int* labels,
                             const float* weights, const float* factor) {
    FOR_EACH(i, count) {
        Index row = i / width;
        dx[i] = (p[i] - (i % width == labels[row])) * (weights ? *factor * weights[row] : *factor);
    }
}

KERNEL label_entropy(Index rows, float* y, const float* p, Index width, const int* labels) {
    FOR_EACH(row, rows) y[row] = -logf(floored(p[row * width + labels[row]]));
}

KERNEL label_entropy_gradient(Index count, float* dp, const float* p, Index width,
                              const int* labels, const float* dy) {
    FOR_EACH(i, count) dp[i] = i % width == labels[i / width] ? -dy[i / width] / floored(p[i]) : 0;
}

// A logistic loss is `a softplus(logit) - b logit`, where `a` and `b` are affine in the target.
struct Logistic {
    float a, a_slope, b, b_slope;
};

KERNEL logistic_terms(Index count, float* terms, const float* logits, const float* targets,
                      Logistic loss) {
    FOR_EACH(i, count) {
        float x = logits[i];
        float a = loss.a + loss.a_slope * targets[i], b = loss.b + loss.b_slope * targets[i];
        terms[i] = a * log1pf(expf(-fabsf(x))) + x * (x >= 0 ? a - b : -b);
    }
}

KERNEL logistic_gradient(Index count, float* dx, const float* logits, const float* targets,
                         Logistic loss, const float* dy, Index width) {
    FOR_EACH(i, count) {
        float a = loss.a + loss.a_slope * targets[i], b = loss.b + loss.b_slope * targets[i];
        dx[i] = (a * sigmoid(logits[i]) - b) / width * dy[i / width];
    }
}

// Whether each row's label is among its `top` scores. Ties go to the lower index.
KERNEL top_hits(Index rows, float* hits, const float* x, Index width, const int* labels, Index top) {
    FOR_EACH_ROW(row, rows) {
        const float* scores = x + row * width;
        float own = scores[labels[row]];
        float ahead = row_sum(width, [&](Index i) {
            return i < labels[row] ? scores[i] >= own : scores[i] > own;
        });
        if (threadIdx.x == 0) hits[row] = ahead < top;
    }
}
