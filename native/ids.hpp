// A hash table that numbers byte strings in order of first appearance.
#pragma once

#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "items.hpp"
#include "memory.hpp"

namespace tensorprep {

class IdTable {
public:
    HugePageVector<uint8_t> bytes;       // the distinct keys, end to end
    HugePageVector<int64_t> offsets{0};  // where each of them starts

    size_t size() const { return offsets.size() - 1; }

    size_t memory() const { return bytes.capacity() + offsets.capacity() * 8 + slots.size() * sizeof(Slot); }

    // Key i is data[start(i):start(i + 1)]. Slots are prefetched a batch ahead, since nearly each is a cache miss.
    template <class Start>
    void encode(const uint8_t* data, size_t data_size, Start start, size_t count, std::int32_t* codes) {
        Slot wanted[BATCH];
        for (size_t first = 0; first < count; first += BATCH) {
            const size_t batch = std::min(BATCH, count - first);
            if (2 * (size() + batch) > slots.size()) grow();
            size_t longest = 0;
            for (size_t i = 0; i < batch; ++i) {
                const size_t begin = start(first + i), end = start(first + i + 1);
                require(begin <= end && end <= data_size && end - begin < EMPTY, "offsets differ");
                wanted[i] = {tag_of(data + begin, end - begin, data_size - begin), uint32_t(end - begin), 0};
                __builtin_prefetch(&slots[home(wanted[i])]);
                longest = std::max(longest, end - begin);
            }
            if (longest > 8) prefetch_keys(wanted, batch);
            for (size_t i = 0; i < batch; ++i) codes[first + i] = find_or_add(wanted[i], data + start(first + i));
        }
    }

    // The codes in the order of their keys' bytes.
    void argsort(int64_t* order) const {
        std::vector<std::pair<uint64_t, uint32_t>> prefixes(size());
        const size_t shared = count_shared_bytes();
        for (uint32_t code = 0; code < size(); ++code) {
            uint64_t prefix = 0;
            const auto text = key(code).substr(shared);
            for (size_t i = 0; i < 8; ++i) prefix = prefix << 8 | (i < text.size() ? uint8_t(text[i]) : 0);
            prefixes[code] = {prefix, code};
        }
        std::sort(prefixes.begin(), prefixes.end(), [&](const auto& a, const auto& b) {
            return a.first != b.first ? a.first < b.first : key(a.second) < key(b.second);
        });
        for (size_t i = 0; i < size(); ++i) order[i] = prefixes[i].second;
    }

private:
    static constexpr size_t BATCH = 64;
    static constexpr uint32_t EMPTY = std::numeric_limits<uint32_t>::max();

    // A key of up to 8 bytes is its own tag, and is never looked up in `bytes`. A longer key's tag is a hash.
    struct Slot {
        uint64_t tag = 0;
        uint32_t length = EMPTY;
        std::int32_t code = 0;
    };

    HugePageVector<Slot> slots;

    static uint64_t mix(uint64_t word) {
        const auto product = static_cast<unsigned __int128>(word ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;
        return uint64_t(product) ^ uint64_t(product >> 64);
    }

    // `room` bytes may be read from `text`, so that most short keys take one load.
    static uint64_t tag_of(const uint8_t* text, size_t length, size_t room) {
        uint64_t tag = 0;
        if (length > 8) {
            for (size_t at = 0; at + 8 < length; at += 8) tag = mix(tag + load<uint64_t>(text + at, 0));
            return mix(tag + load<uint64_t>(text + length - 8, 0));
        }
        if (length && room >= 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
            return load<uint64_t>(text, 0) & (~uint64_t{0} >> (64 - 8 * length));
        }
        if (length) std::memcpy(&tag, text, length);
        return tag;
    }

    size_t home(const Slot& slot) const { return mix(slot.tag) & (slots.size() - 1); }

    std::string_view key(size_t code) const {
        return {reinterpret_cast<const char*>(bytes.data()) + offsets[code], size_t(offsets[code + 1] - offsets[code])};
    }

    // How many bytes all keys begin with, such as "user".
    size_t count_shared_bytes() const {
        std::string_view shared = size() ? key(0) : "";
        for (size_t code = 1; code < size(); ++code) {
            const auto text = key(code);
            const auto end = std::mismatch(shared.begin(), shared.end(), text.begin(), text.end()).first;
            shared.remove_suffix(shared.end() - end);
        }
        return shared.size();
    }

    // A long key is compared with its bytes, and finding those takes two more cache misses.
    // Unless it is inlined first, GCC drops the call as having no effect.
    [[gnu::always_inline]] void prefetch_keys(const Slot* wanted, size_t count) const {
        const int64_t* starts[BATCH];
        for (size_t i = 0; i < count; ++i) {
            const size_t at = home(wanted[i]), next = (at + 1) & (slots.size() - 1);
            starts[i] = &offsets[slots[slots[at].tag == wanted[i].tag ? at : next].code];
            __builtin_prefetch(starts[i]);
        }
        for (size_t i = 0; i < count; ++i) {
            const auto start = reinterpret_cast<std::uintptr_t>(bytes.data()) + *starts[i];
            for (const auto byte : {start, start + wanted[i].length}) __builtin_prefetch(reinterpret_cast<void*>(byte));
        }
    }

    // For more than 8 bytes. memcmp would read on into a cache line that was not prefetched.
    static bool are_equal(const uint8_t* a, const uint8_t* b, size_t length) {
        uint64_t difference = load<uint64_t>(a + length - 8, 0) ^ load<uint64_t>(b + length - 8, 0);
        for (size_t i = 0; 8 * i + 8 < length; ++i) difference |= load<uint64_t>(a, i) ^ load<uint64_t>(b, i);
        return !difference;
    }

    std::int32_t find_or_add(const Slot& wanted, const uint8_t* text) {
        size_t at = home(wanted);
        for (; slots[at].length != EMPTY; at = (at + 1) & (slots.size() - 1)) {
            const Slot& slot = slots[at];
            if (slot.tag != wanted.tag || slot.length != wanted.length) continue;
            if (slot.length <= 8 || are_equal(bytes.data() + offsets[slot.code], text, slot.length)) return slot.code;
        }
        require(size() < size_t(std::numeric_limits<std::int32_t>::max()), "too many ids");
        slots[at] = {wanted.tag, wanted.length, std::int32_t(size())};
        bytes.insert(bytes.end(), text, text + wanted.length);
        offsets.push_back(bytes.size());
        return slots[at].code;
    }

    void grow() {
        HugePageVector<Slot> old(std::max(4 * BATCH, 2 * slots.size()));
        slots.swap(old);
        for (const Slot& slot : old) {
            if (slot.length == EMPTY) continue;
            size_t at = home(slot);
            while (slots[at].length != EMPTY) at = (at + 1) & (slots.size() - 1);
            slots[at] = slot;
        }
    }
};

}  // namespace tensorprep
