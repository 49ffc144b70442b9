// Merges two CSR blocks row by row, or two CSC blocks column by column.
#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "compressed.hpp"

namespace tensorprep {

// What a position that both store gets, in the order of `MERGE_POLICIES` in native.py.
enum class Policy { sum, max, last };

// Clears `fits` if the sum wraps around, or is infinite.
template <class Number>
Number checked_sum(Number x, Number y, bool& fits) {
    Number sum;
    if constexpr (std::is_integral_v<Number>) fits &= !__builtin_add_overflow(x, y, &sum);
    else fits &= !std::isinf(sum = x + y);
    return sum;
}

// The entries of one row that are yet to be merged. Its indices ascend, and repeat only where the other row lacks them.
template <class Number, class Index>
struct Row {
    const uint8_t *values, *indices;
    size_t next, stop;

    Row(const Rows& rows, size_t row)
        : values(rows.values), indices(rows.indices), next(rows.indptr[row]), stop(rows.indptr[row + 1]) {}

    size_t size() const { return stop - next; }
    Index index() const { return load<Index>(indices, next); }
    Number value() const { return load<Number>(values, next); }
};

// Writes the entries of two rows in order. `combine` gives the value of a position that both store.
template <class Number, class Index>
struct RowMerger {
    using Given = Row<Number, Index>;
    uint8_t *values, *indices;
    size_t count = 0;

    void put(size_t place, Index index, Number value) { store(indices, place, index), store(values, place, value); }

    // As a rule, there are too few to pay for calls of memcpy.
    void append(Given row) {
        for (; row.size(); ++row.next) put(count++, row.index(), row.value());
    }

    // Which side comes next is a coin toss, so it is chosen by arithmetic and not by a branch.
    template <class Combine>
    void interleave(Given left, Given right, Combine combine) {
        while (left.size() && right.size()) {
            const Index a = left.index(), b = right.index();
            const Number both[2] = {left.value(), right.value()};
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
template <class Number, class Index, class Combine>
void merge_rows(const Rows left, const Rows right, Combine combine, const NewRows out) {
    constexpr size_t lopsided = 4;
    const auto swapped = [=](Number y, Number x) { return combine(x, y); };
    RowMerger<Number, Index> merger{out.values, out.indices};
    out.indptr[0] = 0;
    for (size_t row = 0; row < left.count; ++row) {
        const Row<Number, Index> a(left, row), b(right, row);
        if (a.size() >= lopsided * b.size()) merger.insert_few(a, b, combine);
        else if (b.size() >= lopsided * a.size()) merger.insert_few(b, a, swapped);
        else merger.interleave(a, b, combine);
        out.indptr[row + 1] = merger.count;
    }
}

}  // namespace tensorprep
