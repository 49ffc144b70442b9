// Gathers and repeats items and segments.
#pragma once

#include <algorithm>

#include "items.hpp"
#include "lookups.hpp"

namespace tensorprep {

inline void require_span(int64_t start, int64_t length, size_t count) {
    require(start >= 0 && length >= 0 && uint64_t(start) + length <= count, "segment outside the values");
}

template <class Index>
void locate_segments(const uint8_t* offsets, size_t segments, const IndexStream<Index> chosen, int64_t* starts,
                     int64_t* joined) {
    int64_t total = joined[0] = 0;
    for (size_t i = 0; i < chosen.count; ++i) {
        prefetch(offsets, chosen.ahead_of(i) * sizeof(int64_t));
        const size_t segment = chosen.below(segments, i);
        starts[i] = load<int64_t>(offsets, segment);
        joined[i + 1] = total += load<int64_t>(offsets, segment + 1) - starts[i];
    }
}

// The hardware finds a stream only when several lines of it have been read.
constexpr size_t rows_ahead = 16, row_start_bytes = 8 * cache_line;

// Where there is room, a short segment is copied in one piece of a fixed size, which takes no branch on its length.
template <size_t Piece>
void gather_segments(const uint8_t* values, size_t count, size_t width, const int64_t* starts,
                     const int64_t* offsets, size_t segments, uint8_t* gathered, size_t capacity) {
    for (size_t i = 0; i < segments; ++i) {
        const int64_t length = offsets[i + 1] - offsets[i];
        require_span(starts[i], length, count);
        require_span(offsets[i], length, capacity);
        prefetch_range(values, starts[std::min(i + rows_ahead, segments - 1)] * width, Piece);
        const size_t room = std::min(count - starts[i], capacity - offsets[i]) * width;
        const uint8_t* from = values + starts[i] * width;
        if (length * width <= Piece && room >= Piece) std::memcpy(gathered + offsets[i] * width, from, Piece);
        else std::copy_n(from, length * width, gathered + offsets[i] * width);
    }
}

// Where there is room, a segment is written in whole chunks, so that the usual short one takes no branch on its length.
template <class Value>
void repeat_segments(const uint8_t* values, const int64_t* offsets, size_t segments, uint8_t* repeated, size_t count) {
    constexpr size_t chunk = 16;
    for (size_t i = 0; i < segments; ++i) {
        require_span(offsets[i], offsets[i + 1] - offsets[i], count);
        const Value value = load<Value>(values, i);
        size_t place = offsets[i];
        const size_t stop = offsets[i + 1];
        for (; place < stop && place + chunk <= count; place += chunk)
            for (size_t k = 0; k < chunk; ++k) store(repeated, place + k, value);
        for (; place < stop; ++place) store(repeated, place, value);
    }
}

// Calls `kernel` with the width as a constant where it is a usual one, that of a number or of three colour channels.
template <class Kernel>
void with_width(size_t width, Kernel kernel) {
    switch (width) {
        case 1: return kernel(std::integral_constant<size_t, 1>{});
        case 2: return kernel(std::integral_constant<size_t, 2>{});
        case 3: return kernel(std::integral_constant<size_t, 3>{});
        case 4: return kernel(std::integral_constant<size_t, 4>{});
        case 8: return kernel(std::integral_constant<size_t, 8>{});
        case 12: return kernel(std::integral_constant<size_t, 12>{});
        case 16: return kernel(std::integral_constant<size_t, 16>{});
        default: return kernel(width);
    }
}

// From each of several tables of `size` items of `width` bytes, the items at the indices.
template <bool Prefetch, class Index, class Width>
void gather(const uint8_t* values, size_t tables, size_t size, Width width, const IndexStream<Index> indices,
            uint8_t* gathered) {
    for (; tables--; values += size * width) {
        for (size_t i = 0; i < indices.count; ++i, gathered += width) {
            if (Prefetch && width <= cache_line) prefetch(values, indices.ahead_of(i) * width);
            else if (Prefetch) prefetch_range(values, indices.ahead_of(i, rows_ahead) * width, std::min<size_t>(width, row_start_bytes));
            std::memcpy(gathered, values + indices.below(size, i) * width, width);
        }
    }
}

}  // namespace tensorprep
