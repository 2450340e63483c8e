// Sliding windows over images of three dimensions, in either layout.

struct Span {
    Index input, output, kernel, stride, dilation, pad;

    // Where a tap lies in the input at a stop; negative if outside.
    INLINE Index position(Index stop, Index tap) const {
        Index at = stop * stride + tap * dilation - pad;
        return at < input ? at : -1;
    }

    // The positions under the window at a stop. Only pooling asks, which has no dilation.
    INLINE Index first_under(Index stop) const { return max(stop * stride - pad, 0ll); }
    INLINE Index end_under(Index stop) const { return min(stop * stride - pad + kernel, input); }
    INLINE Index count_under(Index stop) const { return max(end_under(stop) - first_under(stop), 0ll); }

    // Calls `visit(stop, tap)` wherever a tap lies on `position`.
    template <class Visit>
    INLINE void for_stops_over(Index position, Visit visit) const {
        Index at = position + pad, reach = (kernel - 1) * dilation;
        Index stop = at > reach ? (at - reach + stride - 1) / stride : 0;
        for (; stop < output && stop * stride <= at; stop++) {
            Index distance = at - stop * stride;
            if (distance % dilation == 0) visit(stop, distance / dilation);
        }
    }
};

struct Window {
    Span deep, down, across;

    INLINE Index stops() const { return deep.output * down.output * across.output; }
    INLINE float taps() const { return (float)deep.kernel * down.kernel * across.kernel; }

    // The input pixel under a tap at a stop; negative if it is padding.
    INLINE Index pixel(Index stop, Index tap) const {
        Index line = stop / across.output, row = tap / across.kernel;
        Index z = deep.position(line / down.output, row / down.kernel);
        Index y = down.position(line % down.output, row % down.kernel);
        Index x = across.position(stop % across.output, tap % across.kernel);
        return (z | y | x) < 0 ? -1 : (z * down.input + y) * across.input + x;
    }

    // How many pixels a pooling window covers at a stop.
    INLINE Index count_under(Index stop) const {
        Index line = stop / across.output;
        return deep.count_under(line / down.output) * down.count_under(line % down.output) *
               across.count_under(stop % across.output);
    }

    // Calls `visit(pixel)` for each of them.
    template <class Visit>
    INLINE void for_pixels_under(Index stop, Visit visit) const {
        Index line = stop / across.output, column = stop % across.output;
        Index plane = line / down.output, row = line % down.output;
        for (Index z = deep.first_under(plane); z < deep.end_under(plane); z++) {
            for (Index y = down.first_under(row); y < down.end_under(row); y++) {
                for (Index x = across.first_under(column); x < across.end_under(column); x++) {
                    visit((z * down.input + y) * across.input + x);
                }
            }
        }
    }

    // Calls `visit(stop, tap)` wherever a tap lies on `pixel`.
    template <class Visit>
    INLINE void for_stops_over(Index pixel, Visit visit) const {
        Index line = pixel / across.input;
        deep.for_stops_over(line / down.input, [&](Index z, Index z_tap) {
            down.for_stops_over(line % down.input, [&](Index y, Index y_tap) {
                across.for_stops_over(pixel % across.input, [&](Index x, Index x_tap) {
                    visit((z * down.output + y) * across.output + x,
                          (z_tap * down.kernel + y_tap) * across.kernel + x_tap);
                });
            });
        });
    }
};

struct Place {
    Index image, channel, pixel;
};

// The shape of a batch of images.
struct Images {
    Index channels, pixels, channels_last;

    INLINE Index index(Index image, Index channel, Index pixel) const {
        return channels_last ? (image * pixels + pixel) * channels + channel
                             : (image * channels + channel) * pixels + pixel;
    }

    INLINE Place place(Index index) const {
        Index image = index / (channels * pixels), rest = index % (channels * pixels);
        return channels_last ? Place{image, rest % channels, rest / channels}
                             : Place{image, rest / pixels, rest % pixels};
    }
};

// Columns are a matrix for each group of each image: a column for each stop, and a row for each
// element of one output channel's filter, whose shape is `filter`.
KERNEL to_columns(Index count, float* columns, const float* x, Images input, Images filter,
                  Window window) {
    Index groups = input.channels / filter.channels;
    FOR_EACH(i, count) {
        Place row = filter.place(i / window.stops());
        Index pixel = window.pixel(i % window.stops(), row.pixel);
        Index channel = row.image % groups * filter.channels + row.channel;
        columns[i] = pixel < 0 ? 0 : x[input.index(row.image / groups, channel, pixel)];
    }
}

// The transpose of `to_columns`.
KERNEL from_columns(Index count, float* x, const float* columns, Images input, Images filter,
                    Window window) {
    Index groups = input.channels / filter.channels;
    FOR_EACH(i, count) {
        Place at = input.place(i);
        Index matrix = at.image * groups + at.channel / filter.channels;
        Index channel = at.channel % filter.channels;
        float sum = 0;
        window.for_stops_over(at.pixel, [&](Index stop, Index tap) {
            sum += columns[filter.index(matrix, channel, tap) * window.stops() + stop];
        });
        x[i] = sum;
    }
}

enum Pooling { MAX, MEAN_INSIDE, MEAN_WITH_PADDING };

INLINE float pool_divisor(Index pooling, const Window& window, Index stop) {
    return pooling == MEAN_INSIDE ? window.count_under(stop) : window.taps();
}

KERNEL pool(Index count, float* y, const float* x, Images input, Images output, Window window,
            Index pooling) {
    FOR_EACH(i, count) {
        Place at = output.place(i);
        float result = pooling == MAX ? LEAST_FLOAT : 0;
        window.for_pixels_under(at.pixel, [&](Index pixel) {
            float value = x[input.index(at.image, at.channel, pixel)];
            result = pooling != MAX ? result + value : value > result ? value : result;
        });
        y[i] = pooling == MAX ? result : result / pool_divisor(pooling, window, at.pixel);
    }
}

// Every element that ties for a maximum gets the whole of its gradient.
KERNEL pool_gradient(Index count, float* dx, const float* x, const float* y, const float* dy,
                     Images input, Images output, Window window, Index pooling) {
    FOR_EACH(i, count) {
        Place at = input.place(i);
        float sum = 0;
        window.for_stops_over(at.pixel, [&](Index stop, Index) {
            Index from = output.index(at.image, at.channel, stop);
            if (pooling != MAX) sum += dy[from] / pool_divisor(pooling, window, stop);
            else if (x[i] == y[from]) sum += dy[from];
        });
        dx[i] = sum;
    }
}

// `sources` has the input row of each output row, then the input column of each output column.
// A negative one stands for `constant`.
KERNEL remap(Index count, float* y, const float* x, Images input, Images output,
             Index input_width, Index width, const Index* sources, float constant) {
    const Index* columns = sources + output.pixels / width;
    FOR_EACH(i, count) {
        Place at = output.place(i);
        Index row = sources[at.pixel / width], column = columns[at.pixel % width];
        y[i] = (row | column) < 0 ? constant
                                  : x[input.index(at.image, at.channel, row * input_width + column)];
    }
}
