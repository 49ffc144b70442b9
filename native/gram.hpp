// The Gram matrix of sparse rows, which adds each cell's terms in the order of the rows.
#pragma once

#include <numeric>
#include <vector>

#include "items.hpp"

namespace tensorprep {

// Adds to the upper triangle, in every `step`th row from `first`, so that threads can share one matrix.
// The entries are visited by column, which keeps the row that they add to in the first-level cache.
inline void add_gram(const double* values, const std::int32_t* indices, size_t count, const int64_t* indptr, size_t rows,
                     size_t first, size_t step, size_t width, double* gram) {
    struct Tail {
        uint32_t start, stop;
    };
    require(first < step && count <= UINT32_MAX, "sizes differ");
    std::vector<uint8_t> is_ours(width);
    for (size_t column = first; column < width; column += step) is_ours[column] = 1;
    std::vector<uint32_t> places(width + 1);
    for (size_t k = 0; k < count; ++k) {
        require(size_t(indices[k]) < width, "an index is out of range");
        places[indices[k] + 1] += is_ours[indices[k]];
    }
    std::partial_sum(places.begin(), places.end(), places.begin());
    const size_t total = places[width];
    constexpr size_t AHEAD = 4;
    std::vector<Tail> tails(total + AHEAD + 1);
    require(indptr[0] == 0 && size_t(indptr[rows]) == count, "segment outside the values");
    for (size_t row = 0; row < rows; ++row) {
        const size_t start = indptr[row], stop = indptr[row + 1];
        require(start <= stop && stop <= count, "segment outside the values");
        for (size_t k = start; k < stop; ++k) {  // without a branch: those of other threads go to a spare place
            const size_t column = indices[k];
            tails[is_ours[column] ? places[column] : total + AHEAD] = {uint32_t(k), uint32_t(stop)};
            places[column] += is_ours[column];
        }
    }
    for (size_t place = 0; place < total; ++place) {
        const size_t later = tails[place + AHEAD].start;
        for (size_t byte = 0; byte < 4 * cache_line; byte += cache_line) prefetch(values + later, byte);
        for (size_t byte = 0; byte < 2 * cache_line; byte += cache_line) prefetch(indices + later, byte);
        const auto [start, stop] = tails[place];
        const double factor = values[start];
        double* sums = gram + indices[start] * width;
#pragma GCC unroll 4
        for (size_t k = start; k < stop; ++k) sums[indices[k]] += factor * values[k];
    }
}

}  // namespace tensorprep
