// Reads many ranges of a file in one call.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "segments.hpp"

namespace tensorprep {

constexpr int file_ended = -1;
constexpr int64_t most_joined_bytes = 256 << 10;

// Returns 0, `file_ended` or an errno.
inline int read_exactly(int descriptor, uint8_t* out, int64_t length, int64_t offset) {
    while (length) {
        const ssize_t count = pread(descriptor, out, length, offset);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return count ? errno : file_ended;
        out += count, offset += count, length -= count;
    }
    return 0;
}

// Lays the ranges end to end. Short ones that follow one another within `gap` bytes are read together.
inline int read_ranges(int descriptor, const int64_t* offsets, const int64_t* lengths, size_t count, int64_t gap,
                       uint8_t* out, size_t capacity) {
    int64_t total = 0;
    for (size_t i = 0; i < count; total += lengths[i++]) {
        require_span(offsets[i], lengths[i], INT64_MAX);
        require_span(total, lengths[i], capacity);
    }
    std::vector<uint8_t> joined;
    for (size_t first = 0, last; first < count; first = last) {
        const int64_t start = offsets[first];
        int64_t stop = start + lengths[first];
        for (last = first + 1; last < count; ++last) {
            const int64_t skipped = offsets[last] - stop, end = offsets[last] + lengths[last];
            if (skipped < 0 || skipped > gap - lengths[last] || end - start > most_joined_bytes) break;
            stop = end;
        }
        const bool alone = last == first + 1;
        if (!alone) joined.resize(most_joined_bytes);
        if (const int failure = read_exactly(descriptor, alone ? out : joined.data(), stop - start, start))
            return failure;
        for (size_t i = first; i < last; out += lengths[i++])
            if (!alone && lengths[i]) std::memcpy(out, joined.data() + (offsets[i] - start), lengths[i]);
    }
    return 0;
}

inline void prefetch_ranges([[maybe_unused]] int descriptor, [[maybe_unused]] const int64_t* offsets,
                            [[maybe_unused]] const int64_t* lengths, [[maybe_unused]] size_t count) {
#ifdef POSIX_FADV_WILLNEED
    for (size_t i = 0; i < count; ++i)
        if (lengths[i] > 0) posix_fadvise(descriptor, offsets[i], lengths[i], POSIX_FADV_WILLNEED);
#endif
}

}  // namespace tensorprep
