// Runs a grid on one host thread, a block at a time.
//
// A fiber runs thread after thread until one waits at a barrier or shuffle; only then do the
// others get fibers of their own. Each warp runs as far as it can before the next starts, which
// is the order least kind to a missing barrier.
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

struct dim3 {
    unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

// These four are mirrored in driver/kernel.rs.
enum Outcome { FINISHED, TRAPPED, DIVERGED };
enum Role { VALUE, READ, WRITE };
struct Parameter {
    unsigned size, alignment, role;
};
struct Kernel {
    Outcome (*run)(void** arguments, const dim3* grid, const dim3* block, bool backwards);
    const Parameter* parameters;
    unsigned parameter_count;
};

constexpr unsigned WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10;

enum State { FRESH, READY, AT_BARRIER, AT_SHUFFLE, DONE };
struct Thread {
    dim3 index;
    State state;
    unsigned mask;
    unsigned long long offered, published;
    jmp_buf resume;
};
// The place where a thread's own stack waits for work.
struct Fiber {
    void* stack;
    jmp_buf idle;
};

static Thread threads[MAX_THREADS];
static Fiber fibers[MAX_THREADS];
static jmp_buf scheduler;
static void (*body)(void**);
static void** arguments;
static unsigned current, thread_count;
static bool backwards, any_waited, trapped;

static unsigned nth(unsigned position, unsigned count) {
    return backwards ? count - 1 - position : position;
}

[[gnu::noinline]] static void switch_to(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static void fiber_main() {
    Fiber& self = fibers[current];
    for (;;) {
        switch_to(self.idle, scheduler);
        for (;;) {
            threadIdx = threads[current].index;
            body(arguments);
            threads[current].state = DONE;
            unsigned next = backwards ? current - 1 : current + 1;
            if (any_waited || next >= thread_count) break;
            current = next;
        }
    }
}

[[gnu::noinline]] static void create_fiber(Fiber& fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Abandons every stack, since some may be in the middle of a kernel.
[[gnu::destructor]] static void destroy_fibers() {
    for (Fiber& fiber : fibers) {
        if (fiber.stack) free(std::exchange(fiber.stack, nullptr));
    }
}

static void wait(State state) {
    any_waited = true;
    threads[current].state = state;
    switch_to(threads[current].resume, scheduler);
}

static void advance(unsigned thread) {
    State state = threads[thread].state;
    if (trapped || (state != FRESH && state != READY)) return;
    current = thread;
    threadIdx = threads[thread].index;
    if (!fibers[thread].stack) create_fiber(fibers[thread]);
    switch_to(scheduler, state == FRESH ? fibers[thread].idle : threads[thread].resume);
}

// Runs a warp until each of its lanes has finished or reached the block's barrier.
static Outcome run_warp(unsigned first, unsigned lanes) {
    Thread* warp = threads + first;
    for (;;) {
        for (unsigned lane = 0; lane < lanes; lane++) advance(first + nth(lane, lanes));
        if (trapped) return TRAPPED;
        if (!any_waited) return FINISHED;
        unsigned expected = 0, elsewhere = 0;
        for (unsigned lane = 0; lane < lanes; lane++) {
            Thread& thread = warp[lane];
            thread.published = thread.state == AT_SHUFFLE ? thread.offered : ~0ull;
            if (thread.state == AT_BARRIER) elsewhere |= 1u << lane;
            if (thread.state == AT_SHUFFLE) expected |= thread.mask, thread.state = READY;
        }
        if (expected & elsewhere) return DIVERGED;
        if (!expected) return FINISHED;
    }
}

static Outcome run_block() {
    for (unsigned thread = 0; thread < thread_count; thread++) threads[thread].state = FRESH;
    any_waited = false;
    unsigned warps = (thread_count + WARP - 1) / WARP;
    for (bool released = true; released;) {
        for (unsigned position = 0; position < warps; position++) {
            unsigned first = nth(position, warps) * WARP, rest = thread_count - first;
            Outcome outcome = run_warp(first, rest < WARP ? rest : WARP);
            if (outcome != FINISHED || !any_waited) return outcome;
        }
        released = false;
        for (unsigned thread = 0; thread < thread_count; thread++) {
            if (threads[thread].state == AT_BARRIER) threads[thread].state = READY, released = true;
        }
    }
    return FINISHED;
}

static dim3 unflatten(unsigned long long index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y),
            unsigned(index / size.x / size.y)};
}

[[gnu::noinline]] static Outcome run_grid() {
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    trapped = false;
    for (unsigned thread = 0; thread < thread_count; thread++) {
        threads[thread].index = unflatten(thread, blockDim);
    }
    unsigned long long blocks = 1ull * gridDim.x * gridDim.y * gridDim.z;
    for (unsigned long long block = 0; block < blocks; block++) {
        blockIdx = unflatten(backwards ? blocks - 1 - block : block, gridDim);
        if (Outcome outcome = run_block()) {
            destroy_fibers();
            return outcome;
        }
    }
    return FINISHED;
}

template <class T>
constexpr Role role = !std::is_pointer_v<T>                        ? VALUE
                      : std::is_const_v<std::remove_pointer_t<T>> ? READ
                                                                  : WRITE;

template <auto kernel>
struct Export;

template <class... Ts, void (*kernel)(Ts...)>
struct Export<kernel> {
    // The last entry keeps the array from being empty.
    static constexpr Parameter parameters[] = {{sizeof(Ts), alignof(Ts), role<Ts>}..., {}};

    template <size_t... Is>
    static void call(void** values, std::index_sequence<Is...>) {
        kernel(*static_cast<Ts*>(values[Is])...);
    }

    static Outcome run(void** values, const dim3* grid, const dim3* block, bool reversed) {
        body = [](void** values) { call(values, std::index_sequence_for<Ts...>()); };
        arguments = values, gridDim = *grid, blockDim = *block, backwards = reversed;
        return run_grid();
    }

    static constexpr Kernel description = {run, parameters, sizeof...(Ts)};
};

}  // namespace stand_in

#define STAND_IN_EXPORT(name)                                                          \
    extern "C" [[gnu::visibility("default")]] const stand_in::Kernel stand_in_##name = \
        stand_in::Export<name>::description;
