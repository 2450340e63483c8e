// The kernels that varflow and the C++ peer both launch.

extern "C" __global__ void increment(float* y) { y[threadIdx.x] += 1; }

// Takes a fixed time on one multiprocessor, so that several can run side by side.
extern "C" __global__ void spin(float* y, long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
    y[threadIdx.x] += 1;
}
