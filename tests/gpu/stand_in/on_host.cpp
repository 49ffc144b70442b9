// What a CPU needs to run kernels.cu: one thread after another, forwards or backwards.
#include <cstring>
#include <utility>

#define __global__
#define __device__

struct {
    unsigned x;
} blockIdx, threadIdx, blockDim, gridDim;

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

static void atomicMin(unsigned long long* place, unsigned long long value) { *place = value < *place ? value : *place; }

static unsigned __float_as_uint(float value) {
    unsigned bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

#include "kernels.cu"

// Every parameter is a pointer or an Int, so each argument comes as 8 bytes.
template <class... Parameters, size_t... Numbers>
static void call(void (*kernel)(Parameters...), const Int* given, std::index_sequence<Numbers...>) {
    kernel(Parameters(given[Numbers])...);
}

template <class... Parameters>
static void run_grid(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, bool backwards, const Int* given) {
    gridDim.x = blocks, blockDim.x = threads;
    for (unsigned step = 0; step < blocks * threads; ++step) {
        const unsigned thread = backwards ? blocks * threads - 1 - step : step;
        blockIdx.x = thread / threads, threadIdx.x = thread % threads;
        call(kernel, given, std::index_sequence_for<Parameters...>{});
    }
}

#define RUN_GRID(name)                                                                                  \
    extern "C" void run_##name(unsigned blocks, unsigned threads, bool backwards, const Int* given) { \
        run_grid(name, blocks, threads, backwards, given);                                              \
    }
