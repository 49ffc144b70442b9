// Reads numbers that are spelt in the plainest way, and so cannot be ids such as 007. Arrow reads all the others.
#pragma once

#include <vector>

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

// The first byte below '-': a comma, a line feed, a space, a quote or a comment sign. The text ends with one.
inline const uint8_t* find_end_of_cell(const uint8_t* text, const uint8_t* limit) {
    for (; limit - text >= 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__; text += 8) {
        const uint64_t bytes = load<uint64_t>(text, 0), below = (bytes - 0x2d2d2d2d2d2d2d2d) & ~bytes & 0x8080808080808080;
        if (below) return text + __builtin_ctzll(below) / 8;
    }
    while (*text >= '-') ++text;
    return text;
}

// Where a column's values go. One with neither pointer is passed over.
struct PlainColumn {
    int64_t* integers;
    double* floats;
};

// Reads `rows` lines, in which only the separators are below '-'. Returns false at the first that is anything else.
inline bool parse_plain_rows(const uint8_t* text, const uint8_t* limit, size_t rows, uint8_t separator,
                             const std::vector<PlainColumn>& columns) {
    for (size_t row = 0; row < rows; ++row) {
        for (const PlainColumn& column : columns) {
            if (text == limit) return false;
            const uint8_t* end = find_end_of_cell(text, limit);
            if (*end != (&column == &columns.back() ? '\n' : separator)) return false;
            if (column.integers && !parse_plain_number(text, end - text, limit, column.integers[row])) return false;
            if (column.floats && !parse_plain_number(text, end - text, limit, column.floats[row])) return false;
            text = end + 1;
        }
    }
    return text == limit;
}

}  // namespace tensorprep
