// Stable sorting of (key, value) pairs.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <vector>

#include "items.hpp"

namespace tensorprep {

// With a 32-bit `Key`, only what lies below a key's bucket is stored.
template <class Value, class Key = int64_t>
void partition(const int64_t* keys, const uint8_t* values, size_t count, int64_t low, int shift, size_t buckets,
               Key* new_keys, uint8_t* new_values, int64_t* offsets) {
    std::fill_n(offsets, buckets + 1, 0);
    for (size_t i = 0; i < count; ++i) {
        const uint64_t bucket = (uint64_t(keys[i]) - low) >> shift;
        require(bucket < buckets, "key outside the buckets");
        ++offsets[bucket + 1];
    }
    std::partial_sum(offsets, offsets + buckets + 1, offsets);
    std::vector<int64_t> next(offsets, offsets + buckets);
    const uint64_t below_bucket = (uint64_t{1} << shift) - 1;
    for (size_t i = 0; i < count; ++i) {
        const uint64_t key = keys[i];
        const size_t place = next[(key - low) >> shift]++;
        new_keys[place] = sizeof(Key) == 4 ? (key - low) & below_bucket : key;
        store(new_values, place, load<Value>(values, i));
        // There are more write streams than the hardware follows.
        prefetch_next_line(new_keys + place), prefetch_next_line(new_values + place * sizeof(Value));
    }
}

inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

template <class Value>
void insertion_sort(int64_t* keys, uint8_t* values, size_t count) {
    for (size_t i = 1; i < count; ++i) {
        const int64_t key = keys[i];
        const Value value = load<Value>(values, i);
        size_t place = i;
        for (; place && keys[place - 1] > key; --place) {
            keys[place] = keys[place - 1];
            store(values, place, load<Value>(values, place - 1));
        }
        keys[place] = key;
        store(values, place, value);
    }
}

constexpr int digit_bits = 10;  // as many write streams as stay in the first-level cache
constexpr int place_bits = 32 - digit_bits;
constexpr size_t few_pairs = 48, cached_pairs = size_t{1} << 18;
constexpr double many_ties = 0.5;  // for each key

using Histogram = std::array<uint32_t, 1 << digit_bits>;

// The chance that two of the `count` keys have the same digit.
inline double chance_of_tie(const Histogram& histogram, int width, size_t count) {
    uint64_t pairs = 0;
    for (int digit = 0; digit < 1 << width; ++digit) pairs += uint64_t(histogram[digit]) * histogram[digit];
    return double(pairs) / count / count;
}

// Orders by the two digits at `shift`, and by the digit below too where they would leave many ties, as skewed ids do.
// Only 32-bit places move, until one gather at the end. Returns the lowest bit that is now in order.
template <class Value>
int sort_by_digits(const int64_t* keys, const uint8_t* values, size_t count, int64_t low, int shift, int width,
                   int sorted_bits, int64_t* new_keys, uint8_t* new_values) {
    const uint32_t mask = (1u << width) - 1, place_mask = (1u << place_bits) - 1;
    Histogram lower, upper;
    std::fill_n(lower.begin(), mask + 1, 0), std::fill_n(upper.begin(), mask + 1, 0);
    std::unique_ptr<uint32_t[]> scratch(new uint32_t[3 * count]);
    uint32_t *digits = scratch.get(), *halfway = digits + count, *order = digits;
    for (size_t i = 0; i < count; ++i) {
        const uint32_t both = digits[i] = (uint64_t(keys[i]) - low) >> shift;
        ++lower[both & mask], ++upper[both >> width];
    }
    const double ties = count * chance_of_tie(lower, width, count) * chance_of_tie(upper, width, count);
    std::exclusive_scan(lower.begin(), lower.begin() + mask + 1, lower.begin(), 0u);
    std::exclusive_scan(upper.begin(), upper.begin() + mask + 1, upper.begin(), 0u);
    const auto move_halfway = [&](uint32_t i) { halfway[lower[digits[i] & mask]++] = digits[i] >> width << place_bits | i; };
    if (ties > many_ties && shift > sorted_bits) {
        shift = std::max(sorted_bits, shift - digit_bits);
        const auto digit = [=](size_t i) { return keys[i] >> shift & ((1 << digit_bits) - 1); };
        Histogram lowest{};
        uint32_t* first_order = halfway + count;
        for (size_t i = 0; i < count; ++i) ++lowest[digit(i)];
        std::exclusive_scan(lowest.begin(), lowest.end(), lowest.begin(), 0u);
        for (uint32_t i = 0; i < count; ++i) first_order[lowest[digit(i)]++] = i;
        for (size_t i = 0; i < count; ++i) move_halfway(first_order[i]);
    } else {
        for (uint32_t i = 0; i < count; ++i) move_halfway(i);
    }
    for (size_t i = 0; i < count; ++i) order[upper[halfway[i] >> place_bits]++] = halfway[i] & place_mask;
    for (size_t i = 0; i < count; ++i) {
        new_keys[i] = keys[order[i]];
        store(new_values, i, load<Value>(values, order[i]));
    }
    return shift;
}

// A stable sort. The leading bits put nearly every pair in its place, and the few ties are then sorted by the rest.
// The lowest `sorted_bits` are known to be in order already.
template <class Value>
void sort_pairs(const int64_t* keys, const uint8_t* values, size_t count, int sorted_bits, int64_t* new_keys,
                uint8_t* new_values) {
    if (count <= few_pairs || std::is_sorted(keys, keys + count)) {
        std::copy_n(keys, count, new_keys);
        std::copy_n(values, count * sizeof(Value), new_values);
        if (count <= few_pairs) insertion_sort<Value>(new_keys, new_values, count);
        return;
    }
    uint64_t varying = 0;
    for (size_t i = 0; i < count; ++i) varying |= keys[i] ^ keys[0];
    const int top = bit_length(varying), bits = top - sorted_bits;
    require(top < 64 && bits > 0, "the keys are negative, or their low bits are not in order");
    const int64_t low = keys[0] >> top << top;
    int shift;
    if (bits <= digit_bits || count > cached_pairs) {
        shift = top - std::min(bits, digit_bits);
        std::vector<int64_t> offsets((size_t{1} << (top - shift)) + 1);
        partition<Value>(keys, values, count, low, shift, offsets.size() - 1, new_keys, new_values, offsets.data());
    } else {
        const int width = std::min({digit_bits, (bits + 1) / 2, bit_length(count) / 2 + 2});
        shift = std::max(sorted_bits, top - 2 * width);
        shift = sort_by_digits<Value>(keys, values, count, low, shift, width, sorted_bits, new_keys, new_values);
    }
    if (shift == sorted_bits) return;

    const auto tied = [&](size_t a, size_t b) { return !((new_keys[a] ^ new_keys[b]) >> shift); };
    for (size_t stop = 1; stop < count; ++stop) {
        if (new_keys[stop - 1] <= new_keys[stop]) continue;
        size_t start = stop - 1;
        while (start && tied(start - 1, start)) --start;
        while (stop < count && tied(start, stop)) ++stop;
        uint8_t* tie_values = new_values + start * sizeof(Value);
        if (stop - start <= few_pairs) {
            insertion_sort<Value>(new_keys + start, tie_values, stop - start);
        } else {
            const std::vector<int64_t> key_copy(new_keys + start, new_keys + stop);
            const std::vector<uint8_t> value_copy(tie_values, new_values + stop * sizeof(Value));
            sort_pairs<Value>(key_copy.data(), value_copy.data(), stop - start, sorted_bits, new_keys + start, tie_values);
        }
    }
}

}  // namespace tensorprep
