// Kernels over the rows of a CSR block, or the columns of a CSC one.
#pragma once

#include <algorithm>

#include "items.hpp"
#include "lookups.hpp"

namespace tensorprep {

struct Rows {
    const uint8_t *values, *indices;
    const int64_t* indptr;
    size_t count;

    template <class Index>
    IndexStream<Index> columns() const {
        return {indices, size_t(indptr[count])};
    }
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
template <class Value, class Index, bool Prefetch>
void select_columns(const Rows rows, const std::int32_t* table, size_t width, const NewRows out) {
    const auto columns = rows.columns<Index>();
    size_t kept = out.indptr[0] = 0;
    for (size_t i = 0; i < rows.count; ++i) {
        for (size_t k = rows.indptr[i], stop = rows.indptr[i + 1]; k < stop; ++k) {
            if (Prefetch) prefetch(table, columns.ahead_of(k) * sizeof *table);
            const std::int32_t moved = table[columns.below(width, k)];
            store(out.values, kept, load<Value>(rows.values, k));
            store(out.indices, kept, moved);
            kept += moved >= 0;
        }
        out.indptr[i + 1] = kept;
    }
}

// As `select_columns`, for a mask of the entries.
template <class Value, class Index>
void filter_entries(const Rows rows, const uint8_t* mask, const NewRows out) {
    size_t kept = out.indptr[0] = 0;
    for (size_t i = 0; i < rows.count; ++i) {
        for (size_t k = rows.indptr[i], stop = rows.indptr[i + 1]; k < stop; ++k) {
            store(out.values, kept, load<Value>(rows.values, k));
            store(out.indices, kept, load<Index>(rows.indices, k));
            kept += mask[k] != 0;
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

// Products round, so a CSC block takes the factors of its "columns" first, to give the same values as CSR.
template <class Number, class Index, class Float>
void scale_entries(const Rows rows, const double* row_factors, const double* column_factors, size_t width,
                   bool columns_first, Float* __restrict results) {
    const auto columns = rows.columns<Index>();
    for (size_t i = 0; i < rows.count; ++i) {
        for (size_t k = rows.indptr[i], stop = rows.indptr[i + 1]; k < stop; ++k) {
            prefetch(column_factors, columns.ahead_of(k) * sizeof(double));
            const double value = load<Number>(rows.values, k);
            const double of_row = row_factors[i], of_column = column_factors[columns.below(width, k)];
            results[k] = columns_first ? of_column * value * of_row : of_row * value * of_column;
        }
    }
}

}  // namespace tensorprep
