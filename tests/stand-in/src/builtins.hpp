// The keywords and functions that NVRTC provides without any header.
#include <math.h>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
// One block runs at a time.
#define __shared__ static

constexpr int warpSize = stand_in::WARP;

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

static void __syncthreads() { stand_in::wait(stand_in::AT_BARRIER); }
static void __threadfence() {}

static void __trap() {
    stand_in::trapped = true;
    stand_in::wait(stand_in::DONE);
}

namespace stand_in {

template <class To, class From>
To reinterpret(From from) {
    To to{};
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

// The value of lane `source` of this thread's group of `width`, or its own if there is none.
template <class T>
T shuffle(unsigned mask, T value, unsigned source, unsigned width) {
    threads[current].offered = reinterpret<unsigned long long>(value);
    threads[current].mask = mask;
    wait(AT_SHUFFLE);
    if (source >= width) return value;
    unsigned thread = current / width * width + source;
    return reinterpret<T>(thread < thread_count ? threads[thread].published : ~0ull);
}

}  // namespace stand_in

#define STAND_IN_SHUFFLE(name, source)                               \
    template <class T>                                               \
    T name(unsigned mask, T value, unsigned by, unsigned width = 32) { \
        unsigned lane = stand_in::current % width;                   \
        return stand_in::shuffle(mask, value, source, width);        \
    }
STAND_IN_SHUFFLE(__shfl_sync, by % width)
STAND_IN_SHUFFLE(__shfl_up_sync, lane - by)
STAND_IN_SHUFFLE(__shfl_down_sync, lane + by)
STAND_IN_SHUFFLE(__shfl_xor_sync, lane ^ by)

static void __syncwarp(unsigned mask = ~0u) { __shfl_sync(mask, 0, 0); }

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B>
std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }
template <class T>
T __ldg(const T* address) { return *address; }

template <class T, class U>
T atomicExch(T* address, U value) { return std::exchange(*address, value); }
template <class T, class U>
T atomicAdd(T* address, U value) { return atomicExch(address, *address + value); }
template <class T, class U>
T atomicMin(T* address, U value) { return atomicExch(address, min(*address, value)); }
template <class T, class U>
T atomicMax(T* address, U value) { return atomicExch(address, max(*address, value)); }
template <class T, class U>
T atomicCAS(T* address, U expected, U value) {
    return atomicExch(address, *address == expected ? value : *address);
}

static float rsqrtf(float x) { return 1 / sqrtf(x); }
static float __int_as_float(int bits) { return stand_in::reinterpret<float>(bits); }
static int __float_as_int(float x) { return stand_in::reinterpret<int>(x); }

// Advances on every reading, so that a kernel that spins on it ends soon.
static long long clock64() {
    static long long cycles;
    return cycles += 1000;
}
