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

// Fails unless the bytes hold `count` codes and, but for the padding of packed ones, no more.
inline void decode_runs(const uint8_t* data, size_t size, int bits, std::int32_t* __restrict codes, size_t count) {
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    const auto word_at = [=](size_t at) {
        uint64_t word = 0;
        if (at + 8 <= size) return load<uint64_t>(data + at, 0);
        std::memcpy(&word, data + at, size - at);
        return word;
    };
    size_t at = 0;
    for (size_t length; count; codes += length, count -= length) {
        uint64_t header = 0;
        for (int shift = 0, more = 1; more; shift += 7, more = data[at++] >> 7) {
            require(at < size && shift < 32, "a run is cut short");
            header |= uint64_t(data[at] & 0x7f) << shift;
        }
        const bool is_packed = header & 1;
        length = is_packed ? std::min<size_t>(count, (header >> 1) * group_codes) : header >> 1;
        const size_t bytes = is_packed ? (header >> 1) * bits : (bits + 7) / 8;
        require(length && length <= count && bytes <= size - at, "a run has the wrong length");
        if (is_packed) {
            for (size_t i = 0; i < length; ++i) codes[i] = word_at(at + i * bits / 8) >> i * bits % 8 & mask;
        } else {
            const uint64_t code = word_at(at) & ((uint64_t{1} << 8 * bytes) - 1);
            require(code <= mask, "a code has too many bits");
            std::fill_n(codes, length, code);
        }
        at += bytes;
    }
    require(at == size, "bytes are left over");
}

}  // namespace tensorprep
