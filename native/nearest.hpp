// Finds the few scores of a tile that are within their row's limit, in one pass.
#pragma once

#include "items.hpp"

namespace tensorprep {

// `places` gets their flat positions, and has room for all. `offsets` gets where those of each row start.
template <class Number>
void find_at_most(const Number* scores, const Number* limits, size_t rows, size_t width, int64_t* places,
                  int64_t* offsets) {
    constexpr size_t RUN = 64;
    size_t found = offsets[0] = 0;
    for (size_t row = 0; row < rows; ++row) {
        const Number limit = limits[row];
        const auto collect = [&](size_t start, size_t stop) {
            for (size_t at = start; at < stop; ++at) {
                if (scores[at] <= limit) places[found++] = at;
            }
        };
        size_t start = row * width;
        for (; start + RUN <= (row + 1) * width; start += RUN) {
            int count = 0;
            for (size_t j = 0; j < RUN; ++j) count += scores[start + j] <= limit;
            if (count) collect(start, start + RUN);
        }
        collect(start, (row + 1) * width);
        offsets[row + 1] = found;
    }
}

}  // namespace tensorprep
