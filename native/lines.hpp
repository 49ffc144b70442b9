// Reads the plainly spelt lines of Matrix Market and FROSTT files: some indices, and then at most one value.
#pragma once

#include <charconv>
#include <type_traits>
#include <vector>

#include "numbers.hpp"

namespace tensorprep {

struct NoValue {};

// A cursor in a text that ends with a line feed, at which every scan stops.
struct Cursor {
    const char *at, *end;

    bool skip_blanks() {
        const char* start = at;
        while (*at == ' ' || *at == '\t') ++at;
        return at > start;
    }

    bool read_digits(int64_t& value) {
        // Ids differ in length from line to line, so a loop over their digits would often be mispredicted.
        if (end - at >= 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
            const auto* bytes = reinterpret_cast<const uint8_t*>(at);
            const uint64_t others = ~load<uint64_t>(bytes, 0) & 0x1010101010101010;  // blanks and signs lack this bit
            const size_t length = others ? __builtin_ctzll(others) / 8 : 0;
            if (length) {
                at += length;
                value = parse_eight_digits(bytes, length);
                return value >= 0;
            }
        }
        const char* start = at;
        uint64_t sum = 0;
        for (; uint8_t(*at - '0') < 10; ++at) sum = 10 * sum + (*at - '0');
        value = sum;
        return at > start && at - start <= 18;
    }

    bool read(int64_t& value) {
        const bool negative = *at == '-';
        at += negative;
        if (!read_digits(value)) return false;
        if (negative) value = -value;
        return true;
    }

    // Infinities, NaN and overflow are left to the general reader, as is everything where the library has no parser.
    bool read(double& value) {
#ifdef __cpp_lib_to_chars
        if (uint8_t(at[*at == '-'] - '0') >= 10) return false;
        const auto [stop, error] = std::from_chars(at, end, value);
        at = stop;
        return error == std::errc{};
#else
        return false;
#endif
    }
};

// Each axis's indices go to its row of `coords`, less `base`. Returns false unless there are `count` such lines.
template <class Index, class Value>
bool parse_entry_lines(Cursor text, size_t count, const std::vector<uint64_t>& shape, int64_t base, uint8_t* coords,
                       uint8_t* values) {
    for (size_t line = 0; line < count; ++line) {
        if (text.at == text.end) return false;
        text.skip_blanks();
        bool is_parted = true;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            int64_t index;
            if (!text.read_digits(index) || uint64_t(index - base) >= shape[axis]) return false;
            store(coords, axis * count + line, Index(index - base));
            is_parted = text.skip_blanks();
        }
        if constexpr (!std::is_same_v<Value, NoValue>) {
            Value value;
            if (!is_parted || !text.read(value)) return false;
            store(values, line, value);
            text.skip_blanks();
        }
        if (*text.at++ != '\n') return false;
    }
    return text.at == text.end;
}

}  // namespace tensorprep
