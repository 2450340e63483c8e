// The kernels that varflow and the C++ peer both launch.

extern "C" __global__ void increment(float* y) { y[threadIdx.x] += 1; }

// Takes a fixed time on one multiprocessor, so that several can run side by side.
extern "C" __global__ void spin(float* y, long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
    y[threadIdx.x] += 1;
}

struct alignas(16) Four { float x, y, z, w; };

extern "C" __global__ void twice(const Four* from, Four* to, unsigned count) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        Four four = from[i];
        to[i] = Four{2 * four.x, 2 * four.y, 2 * four.z, 2 * four.w};
    }
}
