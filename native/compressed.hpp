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

// The entries of one row that are yet to be merged. Its indices ascend, without duplicates.
template <class Float, class Index>
struct Row {
    const uint8_t *values, *indices;
    size_t next, stop;

    Row(const Rows& rows, size_t row)
        : values(rows.values), indices(rows.indices), next(rows.indptr[row]), stop(rows.indptr[row + 1]) {}

    size_t size() const { return stop - next; }
    Index index() const { return load<Index>(indices, next); }
    Float value() const { return load<Float>(values, next); }
};

// Writes the entries of two rows in order. `combine` gives the value of a position that both store.
template <class Float, class Index>
struct RowMerger {
    using Given = Row<Float, Index>;
    uint8_t *values, *indices;
    size_t count = 0;

    void put(size_t place, Index index, Float value) { store(indices, place, index), store(values, place, value); }

    // As a rule, there are too few to pay for calls of memcpy.
    void append(Given row) {
        for (; row.size(); ++row.next) put(count++, row.index(), row.value());
    }

    // Which side comes next is a coin toss, so it is chosen by arithmetic and not by a branch.
    template <class Combine>
    void interleave(Given left, Given right, Combine combine) {
        while (left.size() && right.size()) {
            const Index a = left.index(), b = right.index();
            const Float both[2] = {left.value(), right.value()};
            put(count, std::min(a, b), both[b < a]);
            if (a == b) store(values, count, combine(both[0], both[1]));
            ++count, left.next += a <= b, right.next += b <= a;
        }
        append(left), append(right);
    }

    // Beside a diagonal, or in a hub's row, the longer side nearly always comes next, so a branch predicts well.
    template <class Combine>
    void insert_few(Given row, Given few, Combine combine) {
        for (; few.size(); ++few.next) {
            const Index index = few.index();
            for (; row.size() && row.index() < index; ++row.next) put(count++, row.index(), row.value());
            const bool is_shared = row.size() && row.index() == index;
            put(count++, index, is_shared ? combine(row.value(), few.value()) : few.value());
            row.next += is_shared;
        }
        append(row);
    }
};

// The pointers are taken by value, or each store of bytes would make the compiler load them again.
template <class Float, class Index, class Combine>
void merge_rows(const Rows left, const Rows right, Combine combine, const NewRows out) {
    constexpr size_t lopsided = 4;
    const auto swapped = [=](Float y, Float x) { return combine(x, y); };
    RowMerger<Float, Index> merger{out.values, out.indices};
    out.indptr[0] = 0;
    for (size_t row = 0; row < left.count; ++row) {
        const Row<Float, Index> a(left, row), b(right, row);
        if (a.size() >= lopsided * b.size()) merger.insert_few(a, b, combine);
        else if (b.size() >= lopsided * a.size()) merger.insert_few(b, a, swapped);
        else merger.interleave(a, b, combine);
        out.indptr[row + 1] = merger.count;
    }
}

}  // namespace tensorprep
