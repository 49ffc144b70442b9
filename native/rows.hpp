// Splits the plain lines of a table, which have no quotes or comments, into columns of integers, floats and text.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "numbers.hpp"

namespace tensorprep {

// The spellings of a missing value, besides the empty cell.
class Gaps {
    std::vector<std::string> spellings;
    uint64_t lengths = 0;  // a bit for each, modulo 64

public:
    explicit Gaps(std::vector<std::string> given) : spellings(std::move(given)) {
        for (const std::string& each : spellings) lengths |= uint64_t(1) << each.size() % 64;
    }

    bool include(const uint8_t* text, size_t length) const {
        if (lengths >> length % 64 & 1) {
            for (const std::string& each : spellings) {
                if (each.size() == length && uint8_t(each[0]) == *text && !std::memcmp(each.data(), text, length)) return true;
            }
        }
        return !length;
    }
};

struct PlainColumn {
    size_t position;
    char type;        // NumPy's code: 'd' for floats, 'S' for text, and otherwise int64
    uint8_t* values;  // for text, its int32 offsets
    uint8_t* missing;
    std::unique_ptr<uint8_t, decltype(&std::free)> text{nullptr, std::free};
    size_t size = 0, capacity = 0;

    void set_capacity(size_t bytes) {
        auto* moved = static_cast<uint8_t*>(std::realloc(text.get(), std::max<size_t>(bytes, 1)));
        if (!moved) throw std::bad_alloc();
        text.release();
        text.reset(moved);
        capacity = bytes;
    }
};

// One column's cells in a band of rows. A cell lies between two consecutive `ends`.
struct Cells {
    const uint8_t *text, *limit;
    const std::int32_t* ends;
    size_t width, first_row, rows;

    const uint8_t* start(size_t row) const { return text + (ends[row * width] + 1); }
    size_t length(size_t row) const { return ends[row * width + 1] - ends[row * width] - 1; }
};

// A bit for each of up to 64 bytes that is the separator or a line feed.
inline uint64_t find_ends(const uint8_t* text, size_t count, uint8_t separator) {
    uint64_t found = 0;
    size_t done = 0;
#ifdef __SSE2__
    for (; done + 16 <= count; done += 16) {
        const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(text + done));
        const __m128i ends = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(separator)), _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n')));
        found |= uint64_t(_mm_movemask_epi8(ends)) << done;
    }
#endif
    for (; done < count; ++done) found |= uint64_t(text[done] == separator || text[done] == '\n') << done;
    return found;
}

// A float of any length, if a fraction or a signed exponent shows that it is no id such as 12e45.
inline bool parse_long_float(const uint8_t* cell, size_t length, double& value) {
#ifdef __cpp_lib_to_chars
    const char *text = reinterpret_cast<const char*>(cell), *end = text + length, *digits = text + (*text == '-');
    const char* mark = std::find_if(digits, end, [](char each) { return uint8_t(each - '0') >= 10; });
    if (mark == digits || end - mark < 2 || (*digits == '0' && mark - digits > 1)) return false;
    if (*mark != '.' && mark[1] != '-' && mark[1] != '+') return false;
    const auto [stop, error] = std::from_chars(text, end, value);
    return error == std::errc{} && stop == end;
#else
    return false;
#endif
}

template <class Number>
bool read_numbers(const Cells cells, const Gaps& gaps, const PlainColumn& column) {
    uint8_t *values = column.values + cells.first_row * sizeof(Number), *missing = column.missing + cells.first_row;
    for (size_t row = 0; row < cells.rows; ++row) {
        const uint8_t* text = cells.start(row);
        const size_t length = cells.length(row);
        const bool is_gap = gaps.include(text, length);
        Number value = 0;
        if (!is_gap && !parse_plain_number(text, length, cells.limit, value)) {
            if constexpr (std::is_integral_v<Number>) return false;
            else if (!parse_long_float(text, length, value)) return false;
        }
        store(values, row, value);
        missing[row] = is_gap;
    }
    return true;
}

// A gap becomes the byte 0xff. Returns false if a cell has to be trimmed, or begins as an escaped formula does.
inline bool read_text(const Cells cells, const Gaps& gaps, size_t all_rows, PlainColumn& column) {
    constexpr size_t SHORT = 16;  // copying this much, whatever the length, spares a call and a branch
    size_t size = column.size, needed = size + cells.rows + SHORT;
    for (size_t row = 0; row < cells.rows; ++row) needed += cells.length(row);
    if (needed > column.capacity) {
        const size_t expected = needed * all_rows / (cells.first_row + cells.rows);
        column.set_capacity(std::max(needed, std::min(expected + expected / 16, 64 * needed)));
    }
    uint8_t *out = column.text.get(), *missing = column.missing + cells.first_row;
    uint8_t* offsets = column.values + (cells.first_row + 1) * sizeof(std::int32_t);
    bool is_irregular = false;
    for (size_t row = 0; row < cells.rows; ++row) {
        const uint8_t* text = cells.start(row);
        const size_t length = cells.length(row);
        const bool is_gap = gaps.include(text, length);
        if (length <= SHORT && size_t(cells.limit - text) >= SHORT) std::memcpy(out + size, text, SHORT);
        else std::memcpy(out + size, text, length);
        const uint8_t first = text[0], last = text[length - (length > 0)];
        is_irregular |= !is_gap & ((first <= ' ') | (last <= ' ') | (first == '\''));
        const size_t kept = size_t(is_gap) - 1;  // all ones or none, since gaps cannot be predicted
        out[size] = first | ~kept;
        size += (length & kept) + is_gap;
        store(offsets, row, std::int32_t(size));
        missing[row] = is_gap;
    }
    column.size = size;
    return !is_irregular;
}

// `rows` is the number of line feeds, and the text ends with one. Returns false at the first that is not plain.
// A band of rows that fits the cache is first cut into cells, and then read a column at a time.
inline bool parse_plain_rows(const uint8_t* text, size_t size, size_t rows, uint8_t separator, size_t width,
                             const Gaps& gaps, std::vector<PlainColumn>& columns) {
    const size_t band = std::max<size_t>(8, 4096 / width);
    std::vector<std::int32_t> ends(band * width + 65, -1);
    size_t scanned = 0, found = 1;  // the first end is that of the row before
    for (size_t first = 0; first < rows; first += band) {
        const size_t count = std::min(band, rows - first), cell_count = count * width;
        for (; found <= cell_count; scanned += 64) {
            if (scanned >= size) return false;
            uint64_t bits = size - scanned >= 64 ? find_ends(text + scanned, 64, separator)
                                                 : find_ends(text + scanned, size - scanned, separator);
            for (; bits; bits &= bits - 1) ends[found++] = scanned + __builtin_ctzll(bits);
        }
        for (size_t row = 1; row <= count; ++row) {
            const std::int32_t end = ends[row * width];
            if (text[end] != '\n' || end == ends[(row - 1) * width] + 1) return false;  // a blank line is no row
        }
        for (PlainColumn& column : columns) {
            const Cells cells{text, text + size, ends.data() + column.position, width, first, count};
            const bool is_plain = column.type == 'S'   ? read_text(cells, gaps, rows, column)
                                  : column.type == 'd' ? read_numbers<double>(cells, gaps, column)
                                                       : read_numbers<int64_t>(cells, gaps, column);
            if (!is_plain) return false;
        }
        std::copy(ends.begin() + cell_count, ends.begin() + found, ends.begin());
        found -= cell_count;
    }
    return size_t(ends[0] + 1) == size;
}

}  // namespace tensorprep
