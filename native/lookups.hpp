// Looking indices up in a table. One that exceeds the cache is prefetched, or each lookup would wait for memory.
#pragma once

#include <algorithm>
#include <type_traits>

#include "items.hpp"

namespace tensorprep {

template <class Index>
struct IndexStream {
    const uint8_t* bytes;
    size_t count;

    size_t below(size_t bound, size_t place) const {
        const size_t index = load<Index>(bytes, place);
        require(index < bound, "an index is out of range");
        return index;
    }

    // An index that is soon to come. It is not checked, so it serves only to prefetch.
    size_t ahead_of(size_t place, size_t by = 96) const { return load<Index>(bytes, std::min(place + by, count - 1)); }
};

// Calls `kernel` with a constant that says whether a table of this size is worth prefetching.
template <class Kernel>
void with_prefetching(size_t table_bytes, Kernel kernel) {
    table_bytes > 1 << 20 ? kernel(std::true_type{}) : kernel(std::false_type{});
}

}  // namespace tensorprep
