// Kernels over the rows of a CSR block, or the columns of a CSC one.
#pragma once

#include <algorithm>
#include <utility>

#include "items.hpp"

namespace tensorprep {

struct Rows {
    const uint8_t *values, *indices;
    const int64_t* indptr;
    size_t count;
};

struct NewRows {
    uint8_t *values, *indices;
    int64_t* indptr;
};

// The indices fall only where rows begin. Counting all the falls at once needs no branch, and vectorises.
template <class Index>
bool indices_ascend(const Rows& rows) {
    const auto falls = [&](size_t k) { return load<Index>(rows.indices, k) <= load<Index>(rows.indices, k - 1); };
    const size_t entries = rows.indptr[rows.count];
    size_t unexplained = 0;
    for (size_t k = 1; k < entries; ++k) unexplained += falls(k);
    for (size_t i = 1; i < rows.count; ++i) {
        const size_t start = rows.indptr[i];
        if (start > size_t(rows.indptr[i - 1]) && start < entries) unexplained -= falls(start);
    }
    return !unexplained;
}

// `table` gives each column's new number, or -1. Every entry is written, and overwritten if it is not kept.
template <class Value, class Index>
void select_columns(const Rows& rows, const std::int32_t* table, size_t width, const NewRows& out) {
    size_t kept = out.indptr[0] = 0;
    const uint8_t *__restrict values = rows.values, *__restrict indices = rows.indices;
    uint8_t *__restrict new_values = out.values, *__restrict new_indices = out.indices;
    for (size_t i = 0; i < rows.count; ++i) {
        for (int64_t k = rows.indptr[i], stop = rows.indptr[i + 1]; k < stop; ++k) {
            const size_t column = load<Index>(indices, k);
            require(column < width, "an index is out of range");
            const std::int32_t moved = table[column];
            store(new_values, kept, load<Value>(values, k));
            store(new_indices, kept, moved);
            kept += moved >= 0;
        }
        out.indptr[i + 1] = kept;
    }
}

template <class Number, class Float>
void divide_rows(const uint8_t* values, const int64_t* indptr, size_t rows, const double* divisors,
                 Float* __restrict results) {
    for (size_t i = 0; i < rows; ++i) {
        const double divisor = divisors[i];
        for (int64_t k = indptr[i], stop = indptr[i + 1]; k < stop; ++k) results[k] = load<Number>(values, k) / divisor;
    }
}

template <class Number, class Index, class Float>
void scale_entries(const Rows rows, const double* row_factors, const double* column_factors, size_t width,
                   Float* __restrict results) {
    constexpr size_t AHEAD = 96;
    const size_t entries = rows.indptr[rows.count];
    for (size_t i = 0; i < rows.count; ++i) {
        for (size_t k = rows.indptr[i], stop = rows.indptr[i + 1]; k < stop; ++k) {
            const size_t column = load<Index>(rows.indices, k);
            require(column < width, "an index is out of range");
            __builtin_prefetch(column_factors + load<Index>(rows.indices, std::min(k + AHEAD, entries - 1)));
            results[k] = row_factors[i] * load<Number>(rows.values, k) * column_factors[column];
        }
    }
}

// Both have ascending indices, without duplicates. `combine` gives the value of a position that both store.
// The pointers are taken by value, or each store of bytes would make the compiler load them again.
template <class Float, class Index, class Combine>
void merge_rows(const Rows left, const Rows right, Combine combine, const NewRows out) {
    size_t count = out.indptr[0] = 0;
    const auto copy = [&](const Rows& rows, size_t start, size_t stop) {
        for (size_t k = start; k < stop; ++k, ++count) {  // as a rule, too few to pay for calls of memmove
            store(out.indices, count, load<Index>(rows.indices, k));
            store(out.values, count, load<Float>(rows.values, k));
        }
    };
    for (size_t row = 0; row < left.count; ++row) {
        size_t i = left.indptr[row], j = right.indptr[row];
        const size_t left_stop = left.indptr[row + 1], right_stop = right.indptr[row + 1];
        // A lone entry, as on a diagonal, only moves the larger indices of the other row up by one place.
        if (right_stop - j == 1) {
            const Index lone = load<Index>(right.indices, j);
            size_t smaller = 0, larger = 0;
            for (size_t k = i; k < left_stop; ++k) {
                const Index index = load<Index>(left.indices, k);
                larger += index > lone;
                store(out.indices, count + smaller + larger, index);
                store(out.values, count + smaller + larger, load<Float>(left.values, k));
                smaller += index < lone;
            }
            const bool is_shared = smaller + larger < left_stop - i;
            const Float value = load<Float>(right.values, j);
            store(out.indices, count + smaller, lone);
            store(out.values, count + smaller, is_shared ? combine(load<Float>(left.values, i + smaller), value) : value);
            count += smaller + 1 + larger;
            out.indptr[row + 1] = count;
            continue;
        }
        // Which side comes next is a coin toss, so it is chosen by arithmetic and not by a branch.
        for (; i < left_stop && j < right_stop; ++count) {
            const Index a = load<Index>(left.indices, i), b = load<Index>(right.indices, j);
            const Float values[2] = {load<Float>(left.values, i), load<Float>(right.values, j)};
            store(out.indices, count, std::min(a, b));
            store(out.values, count, values[b < a]);
            if (a == b) store(out.values, count, combine(values[0], values[1]));
            i += a <= b, j += b <= a;
        }
        copy(left, i, left_stop);
        copy(right, j, right_stop);
        out.indptr[row + 1] = count;
    }
}

}  // namespace tensorprep
