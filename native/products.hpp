// Matrix products that add each cell's terms in ascending order, so that sparse and dense factors agree exactly.
#pragma once

#include <algorithm>

#include "items.hpp"

namespace tensorprep {

template <class Number>
struct Lanes {
    typedef Number Vector __attribute__((vector_size(32), aligned(1), may_alias));
    static constexpr size_t COUNT = 32 / sizeof(Number);
};

// `Rows` rows of the product, each in `Vectors` registers, from `column` on. `terms` calls its argument for each term.
template <class Number, size_t Rows, size_t Vectors, class Terms>
void multiply_tile(Terms terms, size_t column, size_t width, Number* product) {
    using Vector = typename Lanes<Number>::Vector;
    Vector sums[Rows][Vectors] = {};
    terms([&](auto factor_of_row, const Number* right_row) {
        const auto* right = reinterpret_cast<const Vector*>(right_row + column);
        for (size_t i = 0; i < Rows; ++i)
            for (size_t j = 0; j < Vectors; ++j) sums[i][j] += factor_of_row(i) * right[j];
    });
    for (size_t i = 0; i < Rows; ++i)
        for (size_t j = 0; j < Vectors; ++j) reinterpret_cast<Vector*>(product + i * width + column)[j] = sums[i][j];
}

template <class Number, size_t Rows, size_t Vectors, class Terms>
void multiply_rows(Terms terms, size_t width, Number* product) {
    constexpr size_t LANES = Lanes<Number>::COUNT;
    size_t column = 0;
    for (; column + Vectors * LANES <= width; column += Vectors * LANES) {
        multiply_tile<Number, Rows, Vectors>(terms, column, width, product);
    }
    for (; column + LANES <= width; column += LANES) multiply_tile<Number, Rows, 1>(terms, column, width, product);
    if (column == width) return;
    Number sums[Rows][LANES] = {};
    terms([&](auto factor_of_row, const Number* right_row) {
        for (size_t i = 0; i < Rows; ++i)
            for (size_t j = column; j < width; ++j) sums[i][j - column] += factor_of_row(i) * right_row[j];
    });
    for (size_t i = 0; i < Rows; ++i) std::copy_n(sums[i], width - column, product + i * width + column);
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
                add([&](size_t) { return load<Number>(values, k); }, right + load<Index>(indices, k) * width);
            }
        };
        multiply_rows<Number, 1, 8>(terms, width, product + row * width);
    }
}

template <class Number>
void multiply_dense(const uint8_t* left, size_t rows, const Number* right, size_t height, size_t width,
                    Number* product) {
    size_t row = 0;
    const auto terms = [&](auto add) {
        for (size_t k = 0; k < height; ++k) {
            add([&](size_t i) { return load<Number>(left, (row + i) * height + k); }, right + k * width);
        }
    };
    for (; row + 4 <= rows; row += 4) multiply_rows<Number, 4, 2>(terms, width, product + row * width);
    for (; row < rows; ++row) multiply_rows<Number, 1, 2>(terms, width, product + row * width);
}

}  // namespace tensorprep
