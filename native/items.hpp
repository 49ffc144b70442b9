// Arrays of fixed-width items at any alignment, and dispatch on that width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace tensorprep {

using std::int64_t;
using std::size_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

template <size_t Width>
struct Item {
    uint8_t bytes[Width];
};

// Members of a mapped npz start at any byte, so every access goes through memcpy.
template <class T>
T load(const uint8_t* base, size_t place) {
    T value;
    std::memcpy(&value, base + place * sizeof(T), sizeof(T));
    return value;
}

template <class T>
void store(uint8_t* base, size_t place, T value) {
    std::memcpy(base + place * sizeof(T), &value, sizeof(T));
}

constexpr size_t cache_line = 64, page_bytes = 4096;

// The byte at `offset` need not exist.
template <bool ForWriting = false>
void prefetch(const void* base, size_t offset) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + offset), ForWriting);
}

// Unless it is inlined first, GCC drops the call as having no effect.
[[gnu::always_inline]] inline void prefetch_range(const void* base, size_t offset, size_t length) {
    for (size_t done = 0; done < length; done += cache_line) prefetch(base, offset + done);
}

inline void prefetch_next_line(const void* address) { prefetch<true>(address, cache_line); }

inline void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

template <class Kernel>
void with_item(size_t width, Kernel kernel) {
    switch (width) {
        case 1: return kernel(Item<1>{});
        case 2: return kernel(Item<2>{});
        case 4: return kernel(Item<4>{});
        case 8: return kernel(Item<8>{});
        case 16: return kernel(Item<16>{});
        default: require(false, "unsupported item width");
    }
}

template <class Kernel>
void with_index(size_t width, Kernel kernel) {
    require(width == 4 || width == 8, "indices are int32 or int64");
    width == 4 ? kernel(std::int32_t{}) : kernel(int64_t{});
}

template <class Kernel>
void with_key(size_t width, Kernel kernel) {
    require(width == 4 || width == 8, "keys are uint32 or uint64");
    width == 4 ? kernel(uint32_t{}) : kernel(uint64_t{});
}

}  // namespace tensorprep
