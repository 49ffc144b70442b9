// Reads numbers that are spelt in the plainest way, and so cannot be ids such as 007. Arrow reads all the others.
#pragma once

#include "items.hpp"

namespace tensorprep {

// The value of 1 to 8 digits, or -1 if they are not all digits. Eight bytes must be readable at `text`.
inline int64_t parse_eight_digits(const uint8_t* text, size_t length) {
    const int padding = 64 - 8 * length;
    uint64_t digits = (load<uint64_t>(text, 0) ^ 0x3030303030303030) << padding;
    if ((digits | (digits + 0x0606060606060606)) & 0xf0f0f0f0f0f0f0f0) return -1;
    digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
    digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
    return uint32_t(digits * 10000 + (digits >> 32));
}

// The same for up to 18 digits. `limit` is the end of the buffer.
inline int64_t parse_digits(const uint8_t* text, size_t length, const uint8_t* limit) {
    if (length - 1 < 8 && limit - text >= 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
        return parse_eight_digits(text, length);
    }
    if (length - 1 >= 18) return -1;
    int64_t value = 0;
    for (size_t i = 0; i < length; ++i) {
        if (text[i] < '0' || text[i] > '9') return -1;
        value = 10 * value + (text[i] - '0');
    }
    return value;
}

inline bool parse_magnitude(const uint8_t* text, size_t length, const uint8_t* limit, int64_t& value) {
    value = parse_digits(text, length, limit);
    return value >= 0 && (text[0] != '0' || length == 1);
}

// Up to 15 digits and their power of ten are both exact in a double, so one division rounds correctly.
inline bool parse_magnitude(const uint8_t* text, size_t length, const uint8_t* limit, double& value) {
    static constexpr int64_t POWERS[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000,
                                         10000000000, 100000000000, 1000000000000, 10000000000000};
    size_t point = 0;
    while (point < length && text[point] != '.') ++point;
    int64_t whole, fraction = 0;
    if (length > 15 || !parse_magnitude(text, point, limit, whole)) return false;
    const size_t places = point < length ? length - point - 1 : 0;
    if (point < length && (fraction = parse_digits(text + point + 1, places, limit)) < 0) return false;
    value = double(whole * POWERS[places] + fraction) / double(POWERS[places]);
    return true;
}

template <class Number>
bool parse_plain_number(const uint8_t* text, size_t length, const uint8_t* limit, Number& value) {
    if (!length) return false;
    const bool negative = text[0] == '-';
    if (!parse_magnitude(text + negative, length - negative, limit, value)) return false;
    if (negative) value = -value;
    return true;
}

// Returns false at the first item that is anything else.
template <class Number>
bool parse_plain_numbers(const uint8_t* data, size_t size, const std::int32_t* offsets, size_t count, Number* values) {
    for (size_t i = 0; i < count; ++i) {
        const size_t start = offsets[i], stop = offsets[i + 1];
        if (start > stop || stop > size || !parse_plain_number(data + start, stop - start, data + size, values[i])) return false;
    }
    return true;
}

}  // namespace tensorprep
