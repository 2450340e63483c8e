// The benchmarks of `varflow-gpu`, written by hand on the CUDA driver API.
// It loads the libraries at run time, so it builds without CUDA.
//
// Usage: raw KERNELS.cu [--small]. Prints each workload's median in microseconds.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <string>
#include <vector>

using Handle = void*;
using Address = unsigned long long;

[[noreturn]] static void fail(const std::string& message) {
    std::fprintf(stderr, "error: %s\n", message.c_str());
    std::exit(1);
}

static void load(std::initializer_list<const char*> names) {
    for (const char* name : names)
        if (dlopen(name, RTLD_NOW | RTLD_GLOBAL)) return;
    fail(std::string(*names.begin()) + " was not found");
}

// Calls a function of either library. The arguments must have the types that it takes.
#define CALL(name, ...)                                                                   \
    [&](auto... arguments) {                                                              \
        static auto function = (int (*)(decltype(arguments)...))dlsym(RTLD_DEFAULT, #name); \
        if (!function) fail(#name " was not found");                                      \
        if (int status = function(arguments...)) fail(#name ": " + std::to_string(status)); \
    }(__VA_ARGS__)

static Handle compile(const char* path, int device) {
    std::ifstream file(path);
    std::string source(std::istreambuf_iterator<char>(file), {});
    if (source.empty()) fail(std::string("cannot read ") + path);
    const int capability_major = 75, capability_minor = 76;
    int major, minor;
    CALL(cuDeviceGetAttribute, &major, capability_major, device);
    CALL(cuDeviceGetAttribute, &minor, capability_minor, device);
    std::string architecture = "--gpu-architecture=sm_" + std::to_string(10 * major + minor);
    const char* options[] = {architecture.c_str()};
    Handle program, module;
    size_t size;
    CALL(nvrtcCreateProgram, &program, source.c_str(), "kernels.cu", 0, Handle{}, Handle{});
    CALL(nvrtcCompileProgram, program, 1, options);
    CALL(nvrtcGetCUBINSize, program, &size);
    std::vector<char> image(size);
    CALL(nvrtcGetCUBIN, program, image.data());
    CALL(cuModuleLoadData, &module, image.data());
    return module;
}

static Address zeros(size_t bytes, Handle stream) {
    Address address;
    CALL(cuMemAlloc_v2, &address, bytes);
    CALL(cuMemsetD8Async, address, (unsigned char)0, bytes, stream);
    CALL(cuStreamSynchronize, stream);
    return address;
}

static void launch(Handle kernel, Handle stream, Address y, long long cycles = 0) {
    void* parameters[] = {&y, &cycles};
    CALL(cuLaunchKernel, kernel, 1u, 1u, 1u, 32u, 1u, 1u, 0u, stream, parameters, Handle{});
}

template <class Work> static void report(const std::string& name, int parts, Work work) {
    using Clock = std::chrono::steady_clock;
    const int warm_up = 2, timed = 7;
    std::vector<double> times;
    for (int run = 0; run < warm_up + timed; ++run) {
        auto start = Clock::now();
        work();
        times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
    std::sort(times.begin() + warm_up, times.end());
    std::printf("%s %.3f\n", name.c_str(), times[warm_up + timed / 2] / parts);
}

int main(int count, char** arguments) {
    bool small = count == 3 && arguments[2] == std::string("--small");
    if (count != 2 && !small) fail("usage: raw KERNELS.cu [--small]");
    load({"libcuda.so", "libcuda.so.1"});
    load({"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"});
    int device;
    Handle context, increment, spin, streams[4];
    CALL(cuInit, 0u);
    CALL(cuDeviceGet, &device, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxSetCurrent, context);
    Handle module = compile(arguments[1], device);
    CALL(cuModuleGetFunction, &increment, module, "increment");
    CALL(cuModuleGetFunction, &spin, module, "spin");
    const unsigned non_blocking = 1, without_timing = 2, thread_local_capture = 1;
    Address branches[4];
    for (int i = 0; i < 4; ++i) {
        CALL(cuStreamCreate, &streams[i], non_blocking);
        branches[i] = zeros(32 * sizeof(float), streams[i]);
    }
    auto chain = [&](int length) {
        for (int i = 0; i < length; ++i) launch(increment, streams[0], branches[0]);
    };
    auto wait = [&](int stream) { CALL(cuStreamSynchronize, streams[stream]); };

    int length = small ? 200 : 10000;
    report("chain", length, [&] { chain(length), wait(0); });
    report("latency", 200, [&] {
        for (int i = 0; i < 200; ++i) chain(1), wait(0);
    });
    report("branches", 1, [&] {
        for (int i = 0; i < 100; ++i) launch(spin, streams[i % 4], branches[i % 4], 200000);
        for (int i = 0; i < 4; ++i) wait(i);
    });

    struct Chunk { void* host; Address device; Handle uploaded, computed; } chunks[16];
    size_t bytes = small ? 1 << 12 : 1 << 24;
    for (Chunk& chunk : chunks) {
        CALL(cuMemHostAlloc, &chunk.host, bytes, 0u);
        std::fill_n((char*)chunk.host, bytes, 0);
        chunk.device = zeros(bytes, streams[0]);
        CALL(cuEventCreate, &chunk.uploaded, without_timing);
        CALL(cuEventCreate, &chunk.computed, without_timing);
    }
    report("pipeline", 1, [&] {
        for (Chunk& chunk : chunks) {
            CALL(cuMemcpyHtoDAsync_v2, chunk.device, chunk.host, bytes, streams[0]);
            CALL(cuEventRecord, chunk.uploaded, streams[0]);
            CALL(cuStreamWaitEvent, streams[1], chunk.uploaded, 0u);
            launch(spin, streams[1], chunk.device, 600000);
            CALL(cuEventRecord, chunk.computed, streams[1]);
            CALL(cuStreamWaitEvent, streams[2], chunk.computed, 0u);
            CALL(cuMemcpyDtoHAsync_v2, chunk.host, chunk.device, bytes, streams[2]);
        }
        wait(2);
    });

    for (int nodes : {100, 1000}) {
        Handle graph, executable;
        CALL(cuStreamBeginCapture_v2, streams[0], thread_local_capture);
        chain(nodes);
        CALL(cuStreamEndCapture, streams[0], &graph);
        CALL(cuGraphInstantiateWithFlags, &executable, graph, 0ull);
        int replays = small ? 2 : 50;
        report("graph_" + std::to_string(nodes), replays, [&] {
            for (int i = 0; i < replays; ++i) CALL(cuGraphLaunch, executable, streams[0]);
            wait(0);
        });
    }
}
