// Checks coordinates, and moves them to another shape by way of their flat positions, a cache-sized tile at a time.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "items.hpp"

namespace tensorprep {

// Seen as unsigned, a negative id is huge, so this bounds both ends.
template <class Index>
uint64_t unsigned_max(const uint8_t* ids, size_t count) {
    std::make_unsigned_t<Index> most = 0;
    for (size_t i = 0; i < count; ++i) most = std::max(most, load<decltype(most)>(ids, i));
    return most;
}

struct Axis {
    const uint8_t* coords;
    size_t width;
    uint64_t size;
};

// Multiplies by the reciprocal, which is much faster than dividing.
template <class Flat>
struct Divisor;

template <>
struct Divisor<uint64_t> {
    uint64_t size, reciprocal = UINT64_MAX / size;

    // Leaves the quotient in `flat`, and returns the remainder.
    uint64_t divide(uint64_t& flat) const {
        const uint64_t guess = static_cast<unsigned __int128>(flat) * reciprocal >> 64;
        const uint64_t rest = flat - guess * size, short_by_one = rest >= size;
        flat = guess + short_by_one;
        return rest - short_by_one * size;
    }
};

// Unlike 64-bit integers, doubles are multiplied several at a time. They are exact up to this many cells.
constexpr double most_cells_in_doubles = 0x1p49;

template <>
struct Divisor<double> {
    double size, reciprocal = 1 / size;

    double divide(double& flat) const {
        constexpr double rounder = 0x1.8p52;  // adding it rounds to the nearest integer
        // Seen from the middle of its row, a position is nearer to that row's number than to any other.
        const double quotient = ((flat + (1 - size) / 2) * reciprocal + rounder) - rounder;
        const double rest = flat - quotient * size;
        flat = quotient;
        return rest;
    }
};

// `new_coords` has one row of `count` for each axis of `shape`, whose cells number less than 2^63.
template <class Index, class Flat>
void reshape(const std::vector<Axis>& axes, const std::vector<uint64_t>& shape, size_t count, uint8_t* new_coords) {
    constexpr size_t tile = 2048;
    Flat flat[tile];
    for (size_t start = 0; start < count; start += tile) {
        const size_t length = std::min(tile, count - start);
        std::fill_n(flat, length, 0);
        for (const Axis axis : axes)
            with_index(axis.width, [&](auto index) {
                const Flat size = axis.size;
                for (size_t i = 0; i < length; ++i)
                    flat[i] = flat[i] * size + Flat(load<decltype(index)>(axis.coords, start + i));
            });
        for (size_t axis = shape.size() - 1; axis > 0; --axis) {
            const Divisor<Flat> divisor{Flat(std::max<uint64_t>(shape[axis], 1))};
            for (size_t i = 0; i < length; ++i) store(new_coords, axis * count + start + i, Index(divisor.divide(flat[i])));
        }
        for (size_t i = 0; i < length; ++i) store(new_coords, start + i, Index(flat[i]));
    }
}

}  // namespace tensorprep
