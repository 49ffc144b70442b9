// Reads many ranges of a file in one call.
#pragma once

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "segments.hpp"

namespace tensorprep {

constexpr int file_ended = -1;
constexpr int most_pieces = 1024;
// Copying so many bytes in vain costs about as much as another system call.
constexpr int64_t most_gap = 2048;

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

struct Range {
    int64_t offset, length;
    uint8_t* out;
};

// Returns the ranges that are not empty in the file's order, each with its place in `out`. Neighbours become one.
inline std::vector<Range> sort_ranges(const int64_t* offsets, const int64_t* lengths, size_t count, uint8_t* out,
                                      size_t capacity) {
    std::vector<Range> ranges;
    int64_t total = 0;
    for (size_t i = 0; i < count; total += lengths[i++]) {
        require_span(offsets[i], lengths[i], INT64_MAX);
        require_span(total, lengths[i], capacity);
        if (!ranges.empty() && ranges.back().offset + ranges.back().length == offsets[i])
            ranges.back().length += lengths[i];
        else if (lengths[i])
            ranges.push_back({offsets[i], lengths[i], out + total});
    }
    const auto is_before = [](const Range& left, const Range& right) { return left.offset < right.offset; };
    if (!std::is_sorted(ranges.begin(), ranges.end(), is_before)) std::sort(ranges.begin(), ranges.end(), is_before);
    return ranges;
}

// Lays the ranges end to end in `out`. Those that lie within `most_gap` bytes of one another take one system call.
inline int read_ranges(int descriptor, const int64_t* offsets, const int64_t* lengths, size_t count, uint8_t* out,
                       size_t capacity) {
    const std::vector<Range> ranges = sort_ranges(offsets, lengths, count, out, capacity);
    uint8_t unwanted[most_gap];
    iovec pieces[most_pieces];
    for (size_t first = 0, last; first < ranges.size(); first = last) {
        const int64_t start = ranges[first].offset;
        int64_t stop = start;
        int used = 0;
        for (last = first; last < ranges.size() && used + 2 <= most_pieces; ++last) {
            const int64_t gap = ranges[last].offset - stop;
            if (gap < 0 || gap > most_gap) break;
            if (gap) pieces[used++] = {unwanted, size_t(gap)};
            pieces[used++] = {ranges[last].out, size_t(ranges[last].length)};
            stop += gap + ranges[last].length;
        }
        if (used > 1 && preadv(descriptor, pieces, used, start) == stop - start) continue;
        for (size_t i = first; i < last; ++i)
            if (const int failure = read_exactly(descriptor, ranges[i].out, ranges[i].length, ranges[i].offset))
                return failure;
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
