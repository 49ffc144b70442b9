// Kernels over the rows of a CSR block, or the columns of a CSC one.
#pragma once

#include <algorithm>

#include "compacting.hpp"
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

constexpr size_t tile_entries = 1024;

// Keeps some entries, a tile at a time and across the ends of rows, which would be mispredicted.
// `choose(first, count, flags)` sets a flag of 0 or 1 for each entry of a tile, and returns the indices to give them.
template <class Value, class Index, class Choose>
void keep_entries(const Rows rows, Choose choose, const NewRows out) {
    constexpr size_t tile_bytes = tile_entries / 8;
    const size_t entries = rows.indptr[rows.count];
    for (size_t first = 0, kept = 0, row = 0; row <= rows.count; first += tile_entries) {
        const size_t count = std::min(tile_entries, entries - first);
        prefetch_range(rows.values, first * sizeof(Value), count * sizeof(Value));
        prefetch_range(rows.indices, (first + tile_entries) * sizeof(Index), count * sizeof(Index));
        uint8_t flags[tile_entries] = {}, bits[tile_bytes];
        const uint8_t* indices = choose(first, count, flags);
        pack_flags(flags, tile_entries, bits);
        compact<Index>(indices, bits, count, out.indices + kept * sizeof(Index));
        compact<Value>(rows.values + first * sizeof(Value), bits, count, out.values + kept * sizeof(Value));
        size_t before[tile_bytes];
        for (size_t i = 0; i < tile_bytes; kept += __builtin_popcount(bits[i++])) before[i] = kept;
        for (size_t at; row <= rows.count && (at = rows.indptr[row] - first) < tile_entries; ++row)
            out.indptr[row] = before[at / 8] + __builtin_popcount(bits[at / 8] & ((1 << at % 8) - 1));
    }
}

// `renumber(k)` gives the new column of entry `k`, or -1.
template <class Value, class Renumber>
void select_columns(const Rows rows, Renumber renumber, const NewRows out) {
    std::int32_t moved[tile_entries];
    const auto choose = [&moved, renumber](size_t first, size_t count, uint8_t* __restrict flags) {
        std::int32_t* __restrict columns = moved;
        for (size_t k = 0; k < count; ++k) columns[k] = renumber(first + k);
        for (size_t k = 0; k < count; ++k) flags[k] = columns[k] >= 0;
        return reinterpret_cast<const uint8_t*>(columns);
    };
    keep_entries<Value, std::int32_t>(rows, choose, out);
}

// The place of each column in a slice. Doubles hold these quotients exactly enough, and unlike integers vectorise.
template <class Index>
auto slice_columns(const IndexStream<Index> columns, std::int32_t start, std::int32_t step, uint32_t count) {
    return [=, reciprocal = 1.0 / step](size_t k) {
        const std::int32_t distance = uint32_t(load<Index>(columns.bytes, k)) - start, place = distance * reciprocal + 0.5;
        return (uint32_t(place) < count) & (uint32_t(place) * step == uint32_t(distance)) ? place : -1;
    };
}

template <class Value, class Index>
void filter_entries(const Rows rows, const uint8_t* mask, const NewRows out) {
    const auto choose = [&](size_t first, size_t count, uint8_t* __restrict flags) {
        for (size_t k = 0; k < count; ++k) flags[k] = mask[first + k] != 0;
        return rows.indices + first * sizeof(Index);
    };
    keep_entries<Value, Index>(rows, choose, out);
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
