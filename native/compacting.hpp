// Keeps the items whose bit is set, with no branch on any of them.
#pragma once

#include <algorithm>
#include <array>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "items.hpp"

namespace tensorprep {

// For each byte, the places of its set bits.
inline constexpr auto set_places = [] {
    std::array<std::array<std::int32_t, 8>, 256> places{};
    for (size_t byte = 0; byte < 256; ++byte)
        for (int bit = 0, found = 0; bit < 8; ++bit)
            if (byte >> bit & 1) places[byte][found++] = bit;
    return places;
}();

// `kept` needs room for all the items. Returns how many it has.
template <class Value>
size_t compact(const uint8_t* values, const uint8_t* bits, size_t count, uint8_t* kept) {
    size_t i = 0, length = 0;
#ifdef __AVX2__
    for (; sizeof(Value) == 4 && i + 8 <= count; i += 8) {
        const uint8_t byte = bits[i / 8];
        const __m256i places = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(set_places[byte].data()));
        const __m256i eight = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values + 4 * i));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(kept + 4 * length), _mm256_permutevar8x32_epi32(eight, places));
        length += __builtin_popcount(byte);
    }
#endif
    for (; i < count; ++i) {
        store(kept, length, load<Value>(values, i));
        length += bits[i / 8] >> i % 8 & 1;
    }
    return length;
}

// Gives a bit to each of the flags, which are 0 or 1, and a multiple of eight.
inline void pack_flags(const uint8_t* flags, size_t count, uint8_t* bits) {
    constexpr uint64_t spread = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 0x0102040810204080 : 0x8040201008040201;
    for (size_t i = 0; i < count / 8; ++i) bits[i] = load<uint64_t>(flags, i) * spread >> 56;
}

}  // namespace tensorprep
