// Finds the values that repeat nearby, as counts do, so that a slow function of them need be computed only once.
#pragma once

#include <array>

#include "items.hpp"

namespace tensorprep {

// Lists each value that is not among those seen lately, and gives every value its place in that list. Returns the
// length of the list, or 0 as soon as it is plain that too few repeat.
template <class Bits>
size_t find_repeats(const uint8_t* values, size_t count, uint8_t* __restrict listed, size_t room,
                    std::int32_t* __restrict places) {
    constexpr int slot_bits = 11;
    constexpr size_t head_start = 1 << slot_bits;
    struct Slot {
        Bits value;
        std::int32_t place;
    };
    std::array<Slot, 1 << slot_bits> recent;
    recent.fill({load<Bits>(values, 0), 0});
    store(listed, 0, recent[0].value);
    size_t length = 1;
    for (size_t i = 0; i < count; ++i) {
        const Bits value = load<Bits>(values, i);
        Slot& slot = recent[value * 0x9e3779b97f4a7c15 >> (64 - slot_bits)];
        if (slot.value != value) {
            if (length == room || length > head_start + i / 4) return 0;
            slot = {value, std::int32_t(length)};
            store(listed, length++, value);
        }
        places[i] = slot.place;
    }
    return length;
}

}  // namespace tensorprep
