// The loops that every kernel shares. NVRTC has no headers, so nothing is included.
//
// Every integer parameter is an `Index`, and every input pointer is `const`. A null pointer is an
// absent operand. No sum uses atomics, so its order depends only on the shapes.

typedef long long Index;
typedef unsigned char Byte;

// Asking for only two resident blocks keeps the compiler from spilling to save registers.
#define KERNEL extern "C" __global__ void __launch_bounds__(256, 2)
#define INLINE __device__ __forceinline__

// Shares `count` elements among the grid's threads.
#define FOR_EACH(i, count)                                                   \
    for (Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
         i += (Index)gridDim.x * blockDim.x)

// Sets each `out[i]` to `value(i)`. A thread computes several values before it stores any: `out` may
// be an input, so the compiler would otherwise keep only one element's loads in flight.
template <class T, class Value>
INLINE void set_each(T* out, Index count, Value value) {
    constexpr int TOGETHER = 4;
    Index step = (Index)gridDim.x * blockDim.x, i = (Index)blockIdx.x * blockDim.x + threadIdx.x;
    for (; i + (TOGETHER - 1) * step < count; i += TOGETHER * step) {
        T values[TOGETHER];
#pragma unroll
        for (int k = 0; k < TOGETHER; k++) values[k] = value(i + k * step);
#pragma unroll
        for (int k = 0; k < TOGETHER; k++) out[i + k * step] = values[k];
    }
    for (; i < count; i += step) out[i] = value(i);
}

// Shares `count` rows among the blocks, and a row's elements among a block's threads.
#define FOR_EACH_ROW(row, count) for (Index row = blockIdx.x; row < (count); row += gridDim.x)
#define FOR_EACH_IN_ROW(i, count) for (Index i = threadIdx.x; i < (count); i += blockDim.x)

constexpr int MAX_AXES = 6;
#define LEAST_FLOAT (-3.402823466e38f)

struct Offsets {
    Index first, second;
};

// An index space, innermost axis first, with the strides of two arrays along it.
struct Walk {
    Index rank;
    struct {
        Index size;
        Offsets strides;
    } axes[MAX_AXES];

    INLINE Offsets at(Index position) const {
        Offsets offsets = {0, 0};
        // Unrolled, so that the axes stay in the parameter bank.
#pragma unroll
        for (int axis = 0; axis < MAX_AXES; axis++) {
            if (axis >= rank) break;
            Index outer = axis + 1 < rank ? position / axes[axis].size : 0;
            Index index = position - outer * axes[axis].size;
            offsets.first += index * axes[axis].strides.first;
            offsets.second += index * axes[axis].strides.second;
            position = outer;
        }
        return offsets;
    }
};

// Combines one value from each thread of a block of whole warps, and gives all of them the result.
template <class Combine>
INLINE float block_reduce(float value, Combine combine) {
    __shared__ float of_warp[8];
    for (int distance = 16; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    }
    if (blockDim.x == 32) return value;
    // The first barrier keeps this call from overwriting what the last one still reads.
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, of_warp[warp]);
    return value;
}

// The sum of `term(i)` over a row of `count`.
template <class Term>
INLINE float row_sum(Index count, Term term) {
    float sum = 0;
    FOR_EACH_IN_ROW(i, count) sum += term(i);
    return block_reduce(sum, [](float a, float b) { return a + b; });
}

INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// `gradient` times the function's slope where it has the value `y`.
INLINE float through_sigmoid(float gradient, float y) { return gradient * y * (1 - y); }
INLINE float through_tanh(float gradient, float y) { return gradient * (1 - y * y); }
