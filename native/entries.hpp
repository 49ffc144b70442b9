// COO to CSR: entries that were partitioned by their keys are sorted, a bucket at a time and in cache.
#pragma once

#include <vector>

#include "sorting.hpp"

namespace tensorprep {

// The same buckets of several partitioned blocks. In run `r`, bucket `b` is at `offsets[b, r] - offsets[0, r]`.
struct Buckets {
    std::vector<const uint8_t*> runs;
    const int64_t* offsets;
    size_t count;
    int64_t low;
    int shift;

    template <class Pair>
    Pieces<Pair> pieces(size_t bucket) const {
        Pieces<Pair> pieces;
        const int64_t *starts = offsets + bucket * runs.size(), *stops = starts + runs.size();
        for (size_t run = 0; run < runs.size(); ++run)
            pieces.add(reinterpret_cast<const Pair*>(runs[run]) + (starts[run] - offsets[run]), stops[run] - starts[run]);
        return pieces;
    }
};

// The arrays have room for all the pairs. Entries fill them from the front, and duplicates from the back.
struct Entries {
    uint8_t *major, *minor, *values;
    size_t duplicates_start, count = 0;
};

// Moves the duplicates among sorted pairs to `out`, each with the place of its first as `major`. Returns how many
// pairs remain.
template <class Index, class Pair>
size_t split_duplicates(Pair* pairs, size_t count, Entries& out) {
    const auto same_key = [](const Pair& a, const Pair& b) { return a.key == b.key; };
    int any = 0;  // a test without an early end vectorises
    for (size_t i = 1; i < count; ++i) any |= same_key(pairs[i - 1], pairs[i]);
    if (!any) return count;
    size_t last = std::adjacent_find(pairs, pairs + count, same_key) - pairs;
    for (size_t i = last + 1; i < count; ++i) {
        if (same_key(pairs[i], pairs[last])) {
            store(out.major, --out.duplicates_start, Index(out.count + last));
            store(out.values, out.duplicates_start, pairs[i].value);
        } else {
            pairs[++last] = pairs[i];
        }
    }
    return std::min(count, last + 1);
}

template <class Index, class Pair>
void unpack(const Pair* __restrict pairs, size_t count, uint64_t base, int minor_bits, Entries& out) {
    const uint64_t mask = (uint64_t{1} << minor_bits) - 1;
    uint8_t *__restrict major = out.major, *__restrict minor = out.minor, *__restrict values = out.values;
    for (size_t i = 0, first = out.count; i < count; ++i) {
        const uint64_t key = base + pairs[i].key;
        store(major, first + i, Index(key >> minor_bits));
        store(minor, first + i, Index(key & mask));
        store(values, first + i, pairs[i].value);
    }
    out.count += count;
}

template <class Pair, class Index>
void sort_entries(const Buckets& buckets, int sorted_bits, int minor_bits, bool distinct, Entries& out) {
    const auto emit = [&](auto* sorted, size_t count, uint64_t base) {
        if (distinct) count = split_duplicates<Index>(sorted, count, out);
        unpack<Index>(sorted, count, base, minor_bits, out);
    };
    for (size_t bucket = 0; bucket < buckets.count; ++bucket) {
        const uint64_t base = buckets.low + (uint64_t(bucket) << buckets.shift);
        sort_pairs(buckets.pieces<Pair>(bucket), base, {sorted_bits, buckets.shift}, emit);
    }
}

template <class Index>
void compress(const uint8_t* ids, size_t count, int64_t start, size_t rows, int64_t* indptr) {
    // Each row's last entry is the one that stays, so this needs no branch on where rows end.
    std::fill_n(indptr, rows + 1, 0);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
        const uint64_t row = uint64_t(load<Index>(ids, i)) - start;
        require(row < rows, "id outside the rows");
        indptr[row + 1] = i + 1;
    }
    for (size_t row = 0; row < rows; ++row) indptr[row + 1] = std::max(indptr[row + 1], indptr[row]);
}

}  // namespace tensorprep
