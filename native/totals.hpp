// Adds values to running totals, each total in the order of its values, so that no block size changes a sum.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "items.hpp"
#include "lookups.hpp"

namespace tensorprep {

// The types are NumPy's codes.
template <class Kernel>
void with_number(char type, Kernel kernel) {
    switch (type) {
        case 'B': return kernel(uint8_t{});
        case 'H': return kernel(std::uint16_t{});
        case 'i': return kernel(std::int32_t{});
        case 'l': return kernel(int64_t{});
        case 'f': return kernel(float{});
        case 'd': return kernel(double{});
        default: require(false, "unsupported number type");
    }
}

// In the order of `TERMS` in native.py. A term gets a value and the index of its total. Zeros have no deviation.
template <class Kernel>
void with_term(int term, const double* centers, Kernel kernel) {
    const auto deviation = [=](double x, size_t at) { return x != 0 ? x - centers[at] : 0.0; };
    require(term < 4 || centers, "deviations need centers");
    switch (term) {
        case 0: return kernel([](double x, size_t) { return x; });
        case 1: return kernel([](double x, size_t) { return std::fabs(x); });
        case 2: return kernel([](double x, size_t) { return x * x; });
        case 3: return kernel([](double x, size_t) { return x != 0 ? 1.0 : 0.0; });
        case 4: return kernel(deviation);
        case 5: return kernel([=](double x, size_t at) { return deviation(x, at) * deviation(x, at); });
        default: require(false, "unknown term");
    }
}

// The row of totals that each row of values goes to. Without groups there is one.
struct Groups {
    const std::int32_t* codes;
    size_t count;

    size_t of(size_t row) const {
        const size_t group = codes ? codes[row] : 0;
        require(group < count, "a group is out of range");
        return group;
    }

    // The rows of one group after another, so that its totals stay in cache. Each total's values keep their order.
    std::vector<size_t> order(size_t rows, bool worth_sorting) const {
        std::vector<size_t> order(rows);
        std::iota(order.begin(), order.end(), 0);
        const auto by_group = [&](size_t a, size_t b) { return codes[a] < codes[b]; };
        if (codes && worth_sorting) std::stable_sort(order.begin(), order.end(), by_group);
        return order;
    }
};

constexpr size_t long_row = 100;

// A few totals, such as those of colour channels, stay in registers.
template <class Number, size_t Width, class Term>
void add_narrow_rows(const uint8_t* values, size_t rows, Term term, double* totals) {
    double sums[Width];
    std::memcpy(sums, totals, sizeof sums);
    for (size_t i = 0; i < rows; ++i)
        for (size_t j = 0; j < Width; ++j) sums[j] += term(load<Number>(values, i * Width + j), j);
    std::memcpy(totals, sums, sizeof sums);
}

template <class Number, class Term>
void add_rows(const uint8_t* values, size_t rows, size_t width, Groups groups, Term term, double* __restrict totals) {
    if (!groups.codes && width == 1) return add_narrow_rows<Number, 1>(values, rows, term, totals);
    if (!groups.codes && width == 3) return add_narrow_rows<Number, 3>(values, rows, term, totals);
    for (size_t i = 0; i < rows; ++i) {
        const size_t first = groups.of(i) * width;
        for (size_t j = 0; j < width; ++j) totals[first + j] += term(load<Number>(values, i * width + j), first + j);
    }
}

template <class Number, bool Prefetch, class Index, class Term>
void add_compressed(const uint8_t* values, const IndexStream<Index> columns, const int64_t* indptr, size_t rows,
                    size_t width, Groups groups, Term term, double* __restrict totals) {
    for (const size_t i : groups.order(rows, columns.count > long_row * rows)) {
        const size_t first = groups.of(i) * width, start = indptr[i], stop = indptr[i + 1];
        require(start <= stop && stop <= columns.count, "segment outside the values");
        for (size_t k = start; k < stop; ++k) {
            if (Prefetch) prefetch<true>(totals + first, columns.ahead_of(k) * sizeof(double));
            const size_t column = columns.below(width, k);
            totals[first + column] += term(load<Number>(values, k), first + column);
        }
    }
}

// Four segments at a time, since each addition waits for the one before it.
template <class Number, class Term>
void segment_sums(const uint8_t* values, size_t count, const int64_t* offsets, size_t segments, Term term,
                  double* sums) {
    for (size_t first = 0; first < segments; first += 4) {
        const size_t lanes = std::min<size_t>(4, segments - first);
        size_t starts[4], lengths[4] = {};
        double totals[4] = {};
        for (size_t j = 0; j < lanes; ++j) {
            starts[j] = offsets[first + j], lengths[j] = offsets[first + j + 1] - offsets[first + j];
            require(starts[j] <= count && lengths[j] <= count - starts[j], "segment outside the values");
        }
        const size_t shared = *std::min_element(lengths, lengths + 4);
        // Several short streams at once hide from the hardware that the values are read in order.
        if (shared * sizeof(Number) < page_bytes) prefetch_range(values, starts[0] * sizeof(Number) + page_bytes, 4 * shared * sizeof(Number));
        for (size_t k = 0; k < shared; ++k)
            for (size_t j = 0; j < 4; ++j) totals[j] += term(load<Number>(values, starts[j] + k), first + j);
        for (size_t j = 0; j < lanes; ++j) {
            double total = totals[j];
            for (size_t k = shared; k < lengths[j]; ++k) total += term(load<Number>(values, starts[j] + k), first + j);
            sums[first + j] = total;
        }
    }
}

// (values - shifts) / divisors. Each of the `width` pairs serves a run of values, and then they start again.
// The shifts may be null.
template <class Number, class Float>
void shift_and_divide(const uint8_t* values, size_t count, const double* shifts, const double* divisors, size_t width,
                      size_t run, Float* __restrict results) {
    const auto scale = [=](size_t at, size_t pair) {
        results[at] = (load<Number>(values, at) - (shifts ? shifts[pair] : 0.0)) / divisors[pair];
    };
    for (size_t first = 0; first < count; first += width * run) {
        const size_t runs = std::min(width, (count - first) / run);
        if (run == 1)
            for (size_t j = 0; j < runs; ++j) scale(first + j, j);
        else
            for (size_t j = 0; j < runs; ++j)
                for (size_t k = 0; k < run; ++k) scale(first + j * run + k, j);
    }
}

}  // namespace tensorprep
