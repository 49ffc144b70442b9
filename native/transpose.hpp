// Transposes dense matrices.
#pragma once

#include <algorithm>

#include "items.hpp"

namespace tensorprep {

// With one side fixed at compile time these loops vectorise. They are HDF5's shuffle filter and its inverse.
template <class Value, size_t Few>
void transpose_narrow(const uint8_t* __restrict matrix, size_t many, bool tall, uint8_t* __restrict flipped) {
    if (tall) {
        for (size_t i = 0; i < many; ++i)
            for (size_t j = 0; j < Few; ++j) store(flipped, j * many + i, load<Value>(matrix, i * Few + j));
    } else {
        for (size_t i = 0; i < many; ++i)
            for (size_t j = 0; j < Few; ++j) store(flipped, i * Few + j, load<Value>(matrix, j * many + i));
    }
}

constexpr size_t tile_side = 32;

// Interleaving the two halves of a square, once for each bit of its side, transposes it. That vectorises, and it
// touches each row only once, which matters where rows lie a power of two apart and so evict each other from cache.
template <class Word>
void transpose_square(const uint8_t* matrix, size_t rows, size_t columns, uint8_t* flipped) {
    constexpr size_t half = tile_side * tile_side / 2, row_bytes = tile_side * sizeof(Word);
    Word squares[2][2 * half];
    Word *from = squares[0], *to = squares[1];
    for (size_t i = 0; i < tile_side; ++i) {
        std::memcpy(from + i * tile_side, matrix + i * columns * sizeof(Word), row_bytes);
        prefetch_range(matrix, (i + tile_side) * columns * sizeof(Word), row_bytes);
    }
    for (size_t bit = 1; bit < tile_side; bit *= 2, std::swap(from, to))
        for (size_t i = 0; i < half; ++i) to[2 * i] = from[i], to[2 * i + 1] = from[half + i];
    for (size_t i = 0; i < tile_side; ++i)
        std::memcpy(flipped + i * rows * sizeof(Word), from + i * tile_side, row_bytes);
}

// The last square of a side overlaps the one before it.
template <class Word>
void transpose_by_squares(const uint8_t* matrix, size_t rows, size_t columns, uint8_t* flipped) {
    for (size_t row = 0; row < rows; row += tile_side)
        for (size_t column = 0; column < columns; column += tile_side) {
            const size_t top = std::min(row, rows - tile_side), left = std::min(column, columns - tile_side);
            transpose_square<Word>(matrix + (top * columns + left) * sizeof(Word), rows, columns,
                                   flipped + (left * rows + top) * sizeof(Word));
        }
}

// Tile by tile, so that both the rows read and the rows written stay in cache.
template <class Value>
void transpose(const uint8_t* matrix, size_t rows, size_t columns, uint8_t* flipped) {
    if constexpr (sizeof(Value) == 1) {
        const size_t many = std::max(rows, columns);
        switch (std::min(rows, columns)) {
            case 2: return transpose_narrow<uint8_t, 2>(matrix, many, rows > columns, flipped);
            case 4: return transpose_narrow<uint8_t, 4>(matrix, many, rows > columns, flipped);
            case 8: return transpose_narrow<uint8_t, 8>(matrix, many, rows > columns, flipped);
        }
    }
    // Colour channels, between NHWC and NCHW.
    if (columns == 3) return transpose_narrow<Value, 3>(matrix, rows, true, flipped);
    if (rows == 3) return transpose_narrow<Value, 3>(matrix, columns, false, flipped);
    if (std::min(rows, columns) >= tile_side) {
        switch (sizeof(Value)) {
            case 1: return transpose_by_squares<uint8_t>(matrix, rows, columns, flipped);
            case 2: return transpose_by_squares<std::uint16_t>(matrix, rows, columns, flipped);
            case 4: return transpose_by_squares<uint32_t>(matrix, rows, columns, flipped);
        }
    }
    for (size_t top = 0; top < rows; top += tile_side)
        for (size_t left = 0; left < columns; left += tile_side)
            for (size_t column = left; column < std::min(left + tile_side, columns); ++column)
                for (size_t row = top; row < std::min(top + tile_side, rows); ++row)
                    store(flipped, column * rows + row, load<Value>(matrix, row * columns + column));
}

}  // namespace tensorprep
