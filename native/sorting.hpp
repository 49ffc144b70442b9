// The kernels of COO to CSR: pack coordinates into keys, split by their high bits, sort each bucket in cache.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "items.hpp"

namespace tensorprep {

template <class Major, class Minor>
void pack(const uint8_t* major, const uint8_t* minor, size_t count, int minor_bits, int64_t* keys) {
    for (size_t i = 0; i < count; ++i)
        keys[i] = int64_t(uint64_t(load<Major>(major, i)) << minor_bits | uint64_t(load<Minor>(minor, i)));
}

template <class Index>
void unpack(const int64_t* keys, size_t count, int minor_bits, uint8_t* major, uint8_t* minor) {
    const uint64_t mask = (uint64_t{1} << minor_bits) - 1;
    for (size_t i = 0; i < count; ++i) {
        const uint64_t key = keys[i];
        store(major, i, Index(key >> minor_bits));
        store(minor, i, Index(key & mask));
    }
}

template <class Value>
void partition(const int64_t* keys, const uint8_t* values, size_t count, int64_t low, int shift, size_t buckets,
               int64_t* new_keys, uint8_t* new_values, int64_t* offsets) {
    std::fill_n(offsets, buckets + 1, 0);
    for (size_t i = 0; i < count; ++i) {
        const uint64_t bucket = (uint64_t(keys[i]) - low) >> shift;
        require(bucket < buckets, "key outside the buckets");
        ++offsets[bucket + 1];
    }
    std::partial_sum(offsets, offsets + buckets + 1, offsets);
    std::vector<int64_t> next(offsets, offsets + buckets);
    for (size_t i = 0; i < count; ++i) {
        const int64_t key = keys[i];
        const size_t place = next[(uint64_t(key) - low) >> shift]++;
        new_keys[place] = key;
        store(new_values, place, load<Value>(values, i));
    }
}

inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// One stable counting pass for each digit, from the lowest up. The lowest `sorted_bits` are in order already.
template <class Value>
void sort_pairs(const int64_t* keys, const uint8_t* values, size_t count, int sorted_bits, int64_t* new_keys,
                uint8_t* new_values) {
    if (std::is_sorted(keys, keys + count)) {
        std::copy_n(keys, count, new_keys);
        std::copy_n(values, count * sizeof(Value), new_values);
        return;
    }
    int64_t low = keys[0], high = keys[0];
    for (size_t i = 0; i < count; ++i) low = std::min(low, keys[i]), high = std::max(high, keys[i]);
    low = low >> sorted_bits << sorted_bits;
    const int bits = std::max(1, bit_length(uint64_t(high) - low) - sorted_bits), passes = (bits + 11) / 12;
    const int digit_bits = (bits + passes - 1) / passes;
    const uint64_t mask = (uint64_t{1} << digit_bits) - 1;

    std::unique_ptr<int64_t[]> spare_keys(new int64_t[count]);
    std::unique_ptr<uint8_t[]> spare_values(new uint8_t[count * sizeof(Value)]);
    std::vector<int64_t> offsets(mask + 1);
    for (int pass = 0; pass < passes; ++pass) {
        const bool lands_in_result = (passes - pass) % 2;
        int64_t* to_keys = lands_in_result ? new_keys : spare_keys.get();
        uint8_t* to_values = lands_in_result ? new_values : spare_values.get();
        const int shift = sorted_bits + pass * digit_bits;
        std::fill(offsets.begin(), offsets.end(), 0);
        for (size_t i = 0; i < count; ++i) ++offsets[(uint64_t(keys[i]) - low) >> shift & mask];
        std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), int64_t{0});
        for (size_t i = 0; i < count; ++i) {
            const int64_t key = keys[i];
            const size_t place = offsets[(uint64_t(key) - low) >> shift & mask]++;
            to_keys[place] = key;
            store(to_values, place, load<Value>(values, i));
        }
        keys = to_keys, values = to_values;
    }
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
