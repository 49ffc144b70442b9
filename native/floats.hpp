// Casts to and from the 16-bit floats, to nearest even. They have no branches, so that they vectorise.
#pragma once

#include <algorithm>

#include "items.hpp"

namespace tensorprep {

template <class To, class From>
To bit_cast(From from) {
    return load<To>(reinterpret_cast<const uint8_t*>(&from), 0);
}

inline uint32_t choose(bool condition, uint32_t chosen, uint32_t other) {
    return other ^ ((chosen ^ other) & -uint32_t(condition));
}

constexpr uint32_t float_infinity = 0x7f800000, half_infinity = 0x7c00;
constexpr uint32_t exponent_gap = (127 - 15) << 23, least_normal_half = (127 - 14) << 23;

inline std::uint16_t float_to_half(uint32_t bits) {
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - exponent_gap + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Beside 0.5, a float's last place is that of a subnormal half, so the addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
    const uint32_t number = choose(magnitude < least_normal_half, subnormal, std::min(normal, half_infinity));
    const uint32_t nan = half_infinity | std::max(magnitude >> 13 & 0x3ff, 1u);
    return (bits >> 16 & 0x8000) | choose(magnitude > float_infinity, nan, number);
}

// Rounding twice could err at ties. So the float is cut short, and its last bit says whether anything was lost.
inline std::uint16_t double_to_half(uint64_t bits) {
    constexpr uint64_t lost_bits = (uint64_t{1} << 29) - 1;
    const uint64_t cut = (bits | ((bits & lost_bits) + lost_bits)) & ~lost_bits;
    const double number = bit_cast<double>(cut);
    const uint32_t nan = (cut >> 32 & 0x80000000) | float_infinity | (cut >> 29 & 0x7fffff);  // a cast would change it
    return float_to_half(choose(number != number, nan, bit_cast<uint32_t>(float(number))));
}

inline uint32_t half_to_float(std::uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fff;
    const uint32_t subnormal = bit_cast<uint32_t>(float(std::int32_t(magnitude)) * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + choose(magnitude >= half_infinity, 2 * exponent_gap, exponent_gap);
    return uint32_t(bits & 0x8000) << 16 | choose(magnitude < 0x400, subnormal, normal);
}

inline std::uint16_t float_to_bfloat(uint32_t bits) {
    const uint32_t number = (bits + 0x7fff + (bits >> 16 & 1)) >> 16, nan = (bits >> 16 & 0x8000) | 0x7fc0;
    return choose((bits & 0x7fffffff) > float_infinity, nan, number);
}

inline uint32_t bfloat_to_float(std::uint16_t bits) { return uint32_t(bits) << 16; }

// Adding one to an exponent that is all ones carries into the sign.
template <class Bits>
bool all_finite(const uint8_t* values, size_t count) {
    constexpr Bits unit = Bits{1} << (sizeof(Bits) == 4 ? 23 : 52), sign = Bits{1} << (8 * sizeof(Bits) - 1);
    Bits carried = 0;
    for (size_t i = 0; i < count; ++i) carried |= (load<Bits>(values, i) & (sign - unit)) + unit;
    return !(carried & sign);
}

template <class From, class To, To (*Cast)(From)>
void cast_all(const uint8_t* __restrict values, size_t count, uint8_t* __restrict results) {
    for (size_t i = 0; i < count; ++i) store(results, i, Cast(load<From>(values, i)));
}

}  // namespace tensorprep
