// Stable sorting of (key, value) pairs.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "items.hpp"
#include "memory.hpp"

namespace tensorprep {

// A key lies beside its value, so that moving a pair is one store to one cache line.
template <class Key, class Value>
struct __attribute__((packed)) Pair {
    Key key;
    Value value;
};

// Pairs that lie in several pieces, in their order.
template <class Pair>
struct Pieces {
    std::vector<std::pair<const Pair*, const Pair*>> ranges;
    size_t count = 0;

    Pieces() = default;
    Pieces(const Pair* start, size_t length) { add(start, length); }

    void add(const Pair* start, size_t length) {
        if (length) ranges.emplace_back(start, start + length), count += length;
    }

    // The next piece is prefetched meanwhile, as the hardware finds a piece only when much of it has been read.
    template <class Visit>
    void for_each(Visit visit) const {
        constexpr size_t per_line = cache_line / sizeof(Pair);
        for (size_t piece = 0; piece < ranges.size(); ++piece) {
            auto [pair, end] = ranges[piece];
            const Pair* ahead = ranges[std::min(piece + 1, ranges.size() - 1)].first;
            for (size_t offset = 0; size_t(end - pair) >= per_line; pair += per_line, offset += cache_line) {
                prefetch(ahead, offset);
                for (size_t i = 0; i < per_line; ++i) visit(pair[i]);
            }
            for (; pair < end; ++pair) visit(*pair);
        }
    }

    void copy_to(Pair* to) const {
        for (auto [start, end] : ranges) to = std::copy(start, end, to);
    }

    bool is_sorted() const {
        uint64_t last = 0;
        for (auto [next, end] : ranges)
            for (; next < end; last = next++->key)
                if (next->key < last) return false;
        return true;
    }
};

// Groups pairs by the bits of `key_at(i) - low` from `shift` up, and keeps only the bits below.
template <class Key, class Value, class KeyAt>
void partition(KeyAt key_at, const uint8_t* values, size_t count, int64_t low, int shift, size_t buckets,
               Pair<Key, Value>* __restrict pairs, int64_t* offsets) {
    std::fill_n(offsets, buckets + 1, 0);
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
        const uint64_t bucket = (key_at(i) - low) >> shift;
        require(bucket < buckets, "key outside the buckets");
        ++offsets[bucket + 1];
    }
    std::partial_sum(offsets, offsets + buckets + 1, offsets);
    std::vector<int64_t> places(offsets, offsets + buckets);
    int64_t* __restrict next = places.data();
    const uint64_t below_bucket = (uint64_t{1} << shift) - 1;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
        const uint64_t key = key_at(i) - low;
        auto* pair = pairs + next[key >> shift]++;
        *pair = {Key(key & below_bucket), load<Value>(values, i)};
        prefetch_next_line(pair);  // there are more write streams than the hardware follows
    }
}

inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

template <class Pair>
void insertion_sort(Pair* pairs, size_t count) {
    for (size_t i = 1; i < count; ++i) {
        const Pair pair = pairs[i];
        size_t place = i;
        for (; place && pairs[place - 1].key > pair.key; --place) pairs[place] = pairs[place - 1];
        pairs[place] = pair;
    }
}

constexpr int digit_bits = 10;  // as many write streams as stay in the first-level cache
constexpr size_t few_pairs = 48, cached_pairs = size_t{1} << 15, part_pairs = cached_pairs / 8;
constexpr double many_ties = 0.5;  // for each key

// One pass of a radix sort: count every key, and then move every pair.
class Digit {
    int shift;
    uint32_t mask;
    std::array<size_t, 1 << digit_bits> counts;

   public:
    Digit(int shift, int width) : shift(shift), mask((1u << width) - 1) { std::fill_n(counts.begin(), mask + 1, 0); }

    void count(uint64_t key) { ++counts[key >> shift & mask]; }

    // The chance that two of the `total` keys have the same digit.
    double chance_of_tie(size_t total) const {
        const auto end = counts.begin() + mask + 1;
        return double(std::inner_product(counts.begin(), end, counts.begin(), size_t{0})) / total / total;
    }

    // A shorter key in `to` keeps the low bits. `Prefetch` pays where `to` is larger than the cache.
    template <bool Prefetch = false, class From, class To>
    void move(const Pieces<From>& from, To* __restrict to) {
        size_t* __restrict next = counts.data();
        std::exclusive_scan(next, next + mask + 1, next, size_t{0});
        from.for_each([=, shift = shift, mask = mask](const From& pair) {
            To* place = to + next[pair.key >> shift & mask]++;
            // Copied field by field, a pair goes through the stack, and a load that spans two stores has to wait.
            if constexpr (std::is_same_v<From, To>) std::memcpy(place, &pair, sizeof pair);
            else *place = {decltype(To::key)(pair.key), pair.value};
            if (Prefetch) prefetch_next_line(place);
        });
    }

    // Where the pairs with this digit end, once they have moved.
    size_t end(size_t digit) const { return counts[digit]; }
};

template <class Pair>
void sort_by_one_digit(const Pieces<Pair>& given, int shift, int width, Pair* sorted) {
    Digit digit(shift, width);
    given.for_each([&](const Pair& pair) { digit.count(pair.key); });
    digit.move(given, sorted);
}

// Orders by the two digits at `shift`, and by the digit below too where they would leave many ties, as skewed ids do.
// Returns the lowest bit that is now in order.
template <class Pair>
int sort_by_digits(const Pieces<Pair>& given, int shift, int width, int sorted_bits, Pair* sorted, Pair* scratch) {
    const size_t count = given.count;
    Digit lower(shift, width), upper(shift + width, width);
    given.for_each([&](const Pair& pair) { lower.count(pair.key), upper.count(pair.key); });
    if (shift > sorted_bits && count * lower.chance_of_tie(count) * upper.chance_of_tie(count) > many_ties) {
        shift = std::max(sorted_bits, shift - digit_bits);
        sort_by_one_digit(given, shift, digit_bits, sorted);
        lower.move(Pieces<Pair>(sorted, count), scratch);
    } else {
        lower.move(given, scratch);
    }
    upper.move(Pieces<Pair>(scratch, count), sorted);
    return shift;
}

// What is known of some keys: the lowest `sorted` bits are in order, and only the lowest `varying` can differ.
struct KeyBits {
    int sorted, varying;
};

// How many low bits it takes to tell the keys apart. As a rule, the first piece shows that it takes all.
template <class Pair>
int varying_bits(const Pieces<Pair>& given, KeyBits known) {
    auto first = given.ranges[0].first->key, varying = decltype(first){0};
    for (auto [pair, end] : given.ranges) {
        for (; pair < end; ++pair) varying |= pair->key ^ first;
        if (bit_length(varying) == known.varying) break;
    }
    require(bit_length(varying) > known.sorted, "the keys' low bits are not in order");
    return bit_length(varying);
}

// The first place from `start` on whose key is less than the one before, or `count`.
template <class Pair>
size_t find_descent(const Pair* pairs, size_t start, size_t count) {
    const auto descends = [&](size_t i) { return pairs[i].key < pairs[i - 1].key; };
    constexpr size_t step = 32;
    for (; start + step <= count; start += step) {
        int any = 0;
#pragma GCC unroll 1  // unrolled, it does not vectorise
        for (size_t i = start; i < start + step; ++i) any |= descends(i);
        if (any) break;
    }
    while (start < count && !descends(start)) ++start;
    return start;
}

// Sorts at most `cached_pairs`. The leading bits put nearly every pair in its place, and the few ties are then sorted
// by the rest.
template <class Pair>
void sort_in_cache(const Pieces<Pair>& given, KeyBits known, Pair* sorted, Pair* scratch) {
    const size_t count = given.count;
    if (count <= few_pairs || given.is_sorted()) {
        given.copy_to(sorted);
        if (count <= few_pairs) insertion_sort(sorted, count);
        return;
    }
    const int top = varying_bits(given, known), bits = top - known.sorted;
    if (bits <= digit_bits) return sort_by_one_digit(given, known.sorted, bits, sorted);
    const int width = std::min({digit_bits, (bits + 1) / 2, bit_length(count) / 2 + 3});
    const int lowest = std::max(known.sorted, top - 2 * width);
    const int shift = sort_by_digits(given, lowest, width, known.sorted, sorted, scratch);
    if (shift == known.sorted) return;

    const auto tied = [&](size_t a, size_t b) { return !((sorted[a].key ^ sorted[b].key) >> shift); };
    for (size_t stop = find_descent(sorted, 1, count); stop < count; stop = find_descent(sorted, stop + 1, count)) {
        size_t start = stop - 1;
        while (start && tied(start - 1, start)) --start;
        while (stop < count && tied(start, stop)) ++stop;
        if (stop - start <= few_pairs) {
            insertion_sort(sorted + start, stop - start);
        } else {
            const std::vector<Pair> ties(sorted + start, sorted + stop);
            sort_in_cache(Pieces<Pair>(ties.data(), ties.size()), {known.sorted, shift}, sorted + start, scratch);
        }
    }
}

// A stable sort. It calls `emit(pairs, count, base)` for each part of the result in turn, while that is in cache.
// The keys count from `base`. Equal keys share a part.
template <class Key, class Value, class Emit>
void sort_pairs(const Pieces<Pair<Key, Value>>& given, uint64_t base, KeyBits known, const Emit& emit) {
    using Given = Pair<Key, Value>;
    const size_t count = given.count;
    if (count <= cached_pairs || given.is_sorted()) {
        const auto sorted = allocate<Given>(count), scratch = allocate<Given>(std::min(count, cached_pairs));
        sort_in_cache(given, known, sorted.get(), scratch.get());
        return emit(sorted.get(), count, base);
    }
    // Split by the leading digit. If that can leave 32 bits or fewer, the parts get short keys.
    const int top = varying_bits(given, known), widest = std::min(digit_bits, top - known.sorted);
    const bool is_last_digit = widest == top - known.sorted;
    const int wanted = std::max(bit_length(count / part_pairs), top - 32 <= widest ? top - 32 : 0);
    const int width = is_last_digit ? widest : std::min(widest, wanted);
    const int shift = top - width;
    const uint64_t prefix = uint64_t(given.ranges[0].first->key) >> top << top;
    const auto sort_parts = [&](auto part_key) {
        using Part = Pair<decltype(part_key), Value>;
        const auto parts = allocate<Part>(count);
        Digit leading(shift, width);
        given.for_each([&](const Given& pair) { leading.count(pair.key); });
        leading.template move<true>(given, parts.get());
        for (size_t digit = 0, start = 0; digit >> width == 0; start = leading.end(digit++)) {
            const uint64_t lowest = prefix | digit << shift, cut_off = lowest - decltype(part_key)(lowest);
            Part* const part = parts.get() + start;
            const size_t length = leading.end(digit) - start;
            if (is_last_digit) emit(part, length, base + cut_off);
            else sort_pairs(Pieces<Part>(part, length), base + cut_off, {known.sorted, shift}, emit);
        }
    };
    shift <= 32 ? sort_parts(uint32_t{}) : sort_parts(Key{});
}

// The stable argsort of keys that are not negative.
template <class Key, class Place>
void stable_order(const int64_t* keys, size_t count, int64_t* order) {
    using Numbered = Pair<Key, Place>;
    const auto given = allocate<Numbered>(count);
    for (size_t i = 0; i < count; ++i) given[i] = {Key(keys[i]), Place(i)};
    const auto emit = [&](const auto* sorted, size_t length, uint64_t) {
        order = std::transform(sorted, sorted + length, order, [](const auto& pair) { return pair.value; });
    };
    sort_pairs(Pieces<Numbered>(given.get(), count), 0, {0, 8 * sizeof(Key)}, emit);
}

}  // namespace tensorprep
