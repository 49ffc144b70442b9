// Memory for large arrays. Huge pages spare their page faults, and TLB misses where access is random.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "items.hpp"

namespace tensorprep {

constexpr size_t huge_page = 2 << 20;

template <class T>
struct HugePageAllocator {
    using value_type = T;

    T* allocate(size_t count) {
        const size_t size = std::max<size_t>(count, 1) * sizeof(T);
        void* memory;
        if (posix_memalign(&memory, size < huge_page ? cache_line : huge_page, size)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        if (size >= huge_page) madvise(memory, size, MADV_HUGEPAGE);
#endif
        return static_cast<T*>(memory);
    }
    void deallocate(T* memory, size_t) { std::free(memory); }
    bool operator==(const HugePageAllocator&) const { return true; }
    bool operator!=(const HugePageAllocator&) const { return false; }
};

template <class T>
using HugePageVector = std::vector<T, HugePageAllocator<T>>;

// Memory that is not cleared first.
template <class T>
auto allocate(size_t count) {
    return std::unique_ptr<T[], void (*)(void*)>(HugePageAllocator<T>().allocate(count), std::free);
}

}  // namespace tensorprep
