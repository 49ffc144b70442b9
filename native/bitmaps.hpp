// Small integers as a bitmap. That stays in cache where a table with a code for each would not.
#pragma once

#include "compacting.hpp"
#include "items.hpp"

namespace tensorprep {

template <class Index>
void set_bits(const uint8_t* ids, size_t count, uint64_t* words, size_t word_count) {
    for (size_t i = 0; i < count; ++i) {
        const uint64_t id = load<Index>(ids, i);
        require(id / 64 < word_count, "id outside the bitmap");
        words[id / 64] |= uint64_t{1} << id % 64;
    }
}

// How many bits are set below each id. `before` has the number for the first bit of each word.
template <class Index, class Rank>
void rank_bits(const uint8_t* ids, size_t count, const uint64_t* words, const std::int32_t* before, size_t word_count,
               uint8_t* __restrict ranks) {
    for (size_t i = 0; i < count; ++i) {
        const uint64_t id = load<Index>(ids, i);
        require(id / 64 < word_count, "id outside the bitmap");
        store(ranks, i, Rank(before[id / 64] + __builtin_popcountll(words[id / 64] & ((uint64_t{1} << id % 64) - 1))));
    }
}

// Lists the set bits from `start` to `stop`, counted from `start`. `listed` needs room for eight more.
inline size_t list_bits(const uint8_t* bytes, size_t start, size_t stop, int64_t* __restrict listed, size_t room) {
    size_t length = 0;
    for (size_t first = start / 8 * 8; first < stop; first += 8) {
        uint8_t byte = bytes[first / 8];
        if (first < start) byte &= 0xff << (start - first);
        if (stop - first < 8) byte &= (1 << (stop - first)) - 1;
        require(length + 8 <= room, "no room for the positions");
        for (size_t k = 0; k < 8; ++k) listed[length + k] = first - start + set_places[byte][k];
        length += __builtin_popcount(byte);
    }
    return length;
}

}  // namespace tensorprep
