// Puts pieces into rows of one size.
#pragma once

#include <set>
#include <utility>

#include "items.hpp"

namespace tensorprep {

// Each piece in turn goes to the row with the least room that holds it, the earliest of equals, or else to a new one.
inline void fit_best(const int64_t* lengths, size_t count, int64_t size, int64_t* rows) {
    std::set<std::pair<int64_t, int64_t>> open;  // each row's room and number
    int64_t used = 0;
    for (size_t i = 0; i < count; ++i) {
        require(lengths[i] > 0 && lengths[i] <= size, "a length is out of range");
        const auto best = open.lower_bound({lengths[i], 0});
        const auto [room, row] = best == open.end() ? std::pair(size, used++) : open.extract(best).value();
        if (room > lengths[i]) open.emplace(room - lengths[i], row);
        rows[i] = row;
    }
}

}  // namespace tensorprep
