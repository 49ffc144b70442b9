// The product of a sparse and a dense matrix, which adds each cell's terms in ascending order.
#pragma once

#include <algorithm>

#include "items.hpp"

namespace tensorprep {

template <class Number>
struct Lanes {
    typedef Number Vector __attribute__((vector_size(32), aligned(1), may_alias));
    static constexpr size_t COUNT = 32 / sizeof(Number);
};

// Part of a row of the product, in `Vectors` registers, from `column` on. `terms` calls its argument for each term.
template <class Number, size_t Vectors, class Terms>
void multiply_columns(Terms terms, size_t column, Number* product) {
    using Vector = typename Lanes<Number>::Vector;
    Vector sums[Vectors] = {};
    terms([&](Number factor, const Number* right_row) {
        const auto* right = reinterpret_cast<const Vector*>(right_row + column);
        for (size_t j = 0; j < Vectors; ++j) sums[j] += factor * right[j];
    });
    for (size_t j = 0; j < Vectors; ++j) reinterpret_cast<Vector*>(product + column)[j] = sums[j];
}

template <class Number, class Terms>
void multiply_row(Terms terms, size_t width, Number* product) {
    constexpr size_t LANES = Lanes<Number>::COUNT, VECTORS = 8;
    size_t column = 0;
    for (; column + VECTORS * LANES <= width; column += VECTORS * LANES) {
        multiply_columns<Number, VECTORS>(terms, column, product);
    }
    for (; column + LANES <= width; column += LANES) multiply_columns<Number, 1>(terms, column, product);
    if (column == width) return;
    Number sums[LANES] = {};
    terms([&](Number factor, const Number* right_row) {
        for (size_t j = column; j < width; ++j) sums[j - column] += factor * right_row[j];
    });
    std::copy_n(sums, width - column, product + column);
}

// The rows of `right` are met in no order, so each is fetched a few entries ahead.
template <class Number, class Index>
void multiply_compressed(const uint8_t* values, const uint8_t* indices, size_t count, const int64_t* indptr,
                         size_t rows, const Number* right, size_t height, size_t width, Number* product) {
    constexpr size_t AHEAD = 12;
    for (size_t k = 0; k < count; ++k) require(size_t(load<Index>(indices, k)) < height, "an index is out of range");
    const size_t fetched = std::min<size_t>(width * sizeof(Number), 512);
    for (size_t row = 0; row < rows; ++row) {
        const size_t start = indptr[row], stop = indptr[row + 1];
        require(start <= stop && stop <= count, "segment outside the values");
        const auto terms = [&](auto add) {
            for (size_t k = start; k < stop; ++k) {
                const Number* later = right + load<Index>(indices, std::min(k + AHEAD, count - 1)) * width;
                for (size_t byte = 0; byte < fetched; byte += 64) __builtin_prefetch((const char*)later + byte);
                add(load<Number>(values, k), right + load<Index>(indices, k) * width);
            }
        };
        multiply_row(terms, width, product + row * width);
    }
}

}  // namespace tensorprep
