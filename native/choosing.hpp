// `numpy.where` without a branch, which a condition on data mispredicts half of the time.
#pragma once

#include "items.hpp"

namespace tensorprep {

// Calls `kernel` with a function that gives the bits at each place, of an array or of a scalar.
template <class Bits, class Kernel>
void with_operand(const uint8_t* values, bool is_scalar, Kernel kernel) {
    if (is_scalar) kernel([value = load<Bits>(values, 0)](size_t) { return value; });
    else kernel([values](size_t i) { return load<Bits>(values, i); });
}

template <class Bits, class Chosen, class Other>
void choose_each(const uint8_t* mask, size_t count, Chosen chosen, Other other, uint8_t* __restrict results) {
    for (size_t i = 0; i < count; ++i) store<Bits>(results, i, other(i) ^ ((chosen(i) ^ other(i)) & -Bits(mask[i] != 0)));
}

}  // namespace tensorprep
