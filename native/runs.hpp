// Parquet's encoding of dictionary codes: runs of one code, between groups of eight that are packed into bits.
#pragma once

#include <algorithm>

#include "items.hpp"

namespace tensorprep {

constexpr size_t group_codes = 8, most_groups = 63;  // so that a header is one byte, as other writers have it

// A header and a code take at most 9 bytes, and stores are 8 bytes wide.
inline size_t encoded_runs_bound(size_t count, int bits) { return (count / group_codes + 2) * (bits + 9); }

// For a little-endian machine. Returns the bytes written.
inline size_t encode_runs(const std::int32_t* codes, size_t count, int bits, uint8_t* const start) {
    const auto starts_run = [=](size_t at) {
        std::int32_t difference = 0;
        if (at + group_codes > count) return false;
        for (size_t k = 1; k < group_codes; ++k) difference |= codes[at] ^ codes[at + k];
        return !difference;
    };
    uint8_t* out = start;
    for (size_t first = 0, last; first < count; first = last) {
        last = first + group_codes;
        if (starts_run(first)) {
            while (last < count && codes[last] == codes[first]) ++last;
            size_t header = (last - first) << 1;
            for (; header >= 0x80; header >>= 7) *out++ = header | 0x80;
            *out++ = header;
            store(out, 0, codes[first]);
            out += (bits + 7) / 8;
            continue;
        }
        while (last < count && last - first < most_groups * group_codes && !starts_run(last)) last += group_codes;
        *out++ = (last - first) / group_codes << 1 | 1;
        uint64_t pending = 0;
        for (size_t at = first, filled = 0; at < last; ++at) {
            pending |= uint64_t(at < count ? uint32_t(codes[at]) : 0) << filled;
            store(out, 0, pending);
            filled += bits;
            out += filled / 8, pending >>= filled & ~7, filled &= 7;
        }
    }
    return out - start;
}

}  // namespace tensorprep
