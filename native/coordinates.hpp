// Moves coordinates to another shape by way of their flat positions, a cache-sized tile at a time.
#pragma once

#include <algorithm>
#include <vector>

#include "items.hpp"

namespace tensorprep {

struct Axis {
    const uint8_t* coords;
    size_t width;
    uint64_t size;
};

// `new_coords` has one row of `count` for each axis of `shape`, whose cells number less than 2^63.
template <class Index>
void reshape(const std::vector<Axis>& axes, const std::vector<uint64_t>& shape, size_t count, uint8_t* new_coords) {
    constexpr size_t tile = 2048;
    uint64_t flat[tile];
    for (size_t start = 0; start < count; start += tile) {
        const size_t length = std::min(tile, count - start);
        std::fill_n(flat, length, 0);
        for (const Axis axis : axes)
            with_index(axis.width, [&](auto index) {
                for (size_t i = 0; i < length; ++i)
                    flat[i] = flat[i] * axis.size + load<decltype(index)>(axis.coords, start + i);
            });
        for (size_t axis = shape.size() - 1; axis > 0; --axis) {
            // Multiplying by the reciprocal gives the quotient or one less, much faster than dividing.
            const uint64_t size = std::max<uint64_t>(shape[axis], 1), reciprocal = UINT64_MAX / size;
            for (size_t i = 0; i < length; ++i) {
                const uint64_t guess = static_cast<unsigned __int128>(flat[i]) * reciprocal >> 64;
                const uint64_t rest = flat[i] - guess * size, short_by_one = rest >= size;
                store(new_coords, axis * count + start + i, Index(rest - short_by_one * size));
                flat[i] = guess + short_by_one;
            }
        }
        for (size_t i = 0; i < length; ++i) store(new_coords, start + i, Index(flat[i]));
    }
}

}  // namespace tensorprep
