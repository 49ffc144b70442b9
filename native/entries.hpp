// COO to CSR: coordinates are packed into keys and partitioned, and then each bucket is sorted in cache.
#pragma once

#include <vector>

#include "sorting.hpp"

namespace tensorprep {

template <class Major, class Minor>
void pack(const uint8_t* major, const uint8_t* minor, size_t count, int minor_bits, int64_t* keys) {
    for (size_t i = 0; i < count; ++i)
        keys[i] = int64_t(uint64_t(load<Major>(major, i)) << minor_bits | uint64_t(load<Minor>(minor, i)));
}

// A stretch of a partitioned block. Bucket `b` is at `offsets[b] - offsets[0]`.
struct Piece {
    const uint8_t* keys;
    const uint8_t* values;
    const int64_t* offsets;
};

struct Buckets {
    std::vector<Piece> pieces;
    size_t count;
    int64_t low;
    int shift;
};

template <class Value>
struct Pairs {
    std::vector<int64_t> keys;
    std::vector<uint8_t> values;

    void make_room(size_t count) {
        if (count > keys.size()) keys.resize(count), values.resize(count * sizeof(Value));
    }
};

template <class Value, class Key>
size_t gather_bucket(const Buckets& buckets, size_t bucket, Pairs<Value>& pairs) {
    const uint64_t base = sizeof(Key) == 4 ? buckets.low + (uint64_t(bucket) << buckets.shift) : 0;
    size_t count = 0;
    for (const Piece& piece : buckets.pieces) {
        const size_t start = piece.offsets[bucket] - piece.offsets[0];
        const size_t length = piece.offsets[bucket + 1] - piece.offsets[bucket];
        pairs.make_room(count + length);
        int64_t* __restrict to = pairs.keys.data() + count;
        const uint8_t* __restrict from = piece.keys + start * sizeof(Key);
        for (size_t i = 0; i < length; ++i) to[i] = base + load<Key>(from, i);
        std::copy_n(piece.values + start * sizeof(Value), length * sizeof(Value),
                    pairs.values.data() + count * sizeof(Value));
        count += length;
    }
    return count;
}

struct Entries {
    uint8_t *major, *minor, *values;
    int64_t* repeat_places;  // null to keep repeats among the entries
    uint8_t* repeat_values;
};

template <class Value, class Index>
void unpack(const int64_t* __restrict keys, const uint8_t* values, size_t count, int minor_bits, const Entries& out,
            size_t place) {
    const uint64_t mask = (uint64_t{1} << minor_bits) - 1;
    uint8_t *__restrict major = out.major, *__restrict minor = out.minor;
    for (size_t i = 0; i < count; ++i) {
        store(major, place + i, Index(uint64_t(keys[i]) >> minor_bits));
        store(minor, place + i, Index(keys[i] & mask));
    }
    std::copy_n(values, count * sizeof(Value), out.values + place * sizeof(Value));
}

// Returns how many repeats were set aside, each with the place of the entry that it repeats.
template <class Value, class Key, class Index>
size_t sort_entries(const Buckets& buckets, int sorted_bits, int minor_bits, const Entries out) {
    Pairs<Value> given, sorted;
    size_t kept = 0, repeats = 0;
    for (size_t bucket = 0; bucket < buckets.count; ++bucket) {
        size_t count = gather_bucket<Value, Key>(buckets, bucket, given);
        sorted.make_room(count);
        int64_t* keys = sorted.keys.data();
        uint8_t* values = sorted.values.data();
        sort_pairs<Value>(given.keys.data(), given.values.data(), count, sorted_bits, keys, values);
        size_t last = out.repeat_places ? std::adjacent_find(keys, keys + count) - keys : count;
        for (size_t i = last + 1; i < count; ++i) {
            if (keys[i] == keys[last]) {
                out.repeat_places[repeats] = kept + last;
                store(out.repeat_values, repeats++, load<Value>(values, i));
            } else {
                keys[++last] = keys[i];
                store(values, last, load<Value>(values, i));
            }
        }
        count = std::min(count, last + 1);
        unpack<Value, Index>(keys, values, count, minor_bits, out, kept);
        kept += count;
    }
    return repeats;
}

template <class Index>
void compress(const uint8_t* ids, size_t count, int64_t start, size_t rows, int64_t* indptr) {
    // Each row's last entry is the one that stays, so this needs no branch on where rows end.
    std::fill_n(indptr, rows + 1, 0);
    for (size_t i = 0; i < count; ++i) {
        const uint64_t row = uint64_t(load<Index>(ids, i)) - start;
        require(row < rows, "id outside the rows");
        indptr[row + 1] = i + 1;
    }
    for (size_t row = 0; row < rows; ++row) indptr[row + 1] = std::max(indptr[row + 1], indptr[row]);
}

}  // namespace tensorprep
