// The GPU's fused kernels. `launch.py` gives each instance an entry point whose parameters are those of its launch, so
// the compiler checks every argument. There are only grid-stride loops, so that a CPU can run this source in tests.

typedef long long Int;  // every scalar
typedef unsigned long long Unsigned;

// Values are moved as unsigned words, as arithmetic on a subnormal float would flush it to zero.
struct alignas(16) Word16 {
    Unsigned low, high;
};

#define FOR_EACH(i, count) \
    for (Int i = Int(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += Int(gridDim.x) * blockDim.x)

// A GPU has no instruction that divides integers. `fused.py` finds the fields, for dividends below 2^63.
struct Divisor {
    Int value, multiplier, shift;

    __device__ Int divide(Int number) const { return (__umul64hi(number, multiplier) + number) >> shift; }
};

// How many of the ascending ids are below `bound`.
template <class Index>
__device__ Int count_below(const Index* ids, Int count, Int bound) {
    Int low = 0;
    while (low < count) {
        const Int middle = low + (count - low) / 2;
        if (ids[middle] < bound) low = middle + 1;
        else count = middle;
    }
    return low;
}

// ---- Checks. `first` starts at the count, and is lowered to the first place that is found.

__device__ inline void report(Int place, Int* first) {
    if (place < *first) atomicMin(reinterpret_cast<Unsigned*>(first), Unsigned(place));
}

__device__ inline void first_true(Int count, const unsigned char* mask, Int* first) {
    FOR_EACH(i, count) if (mask[i]) report(i, first);
}

template <class Index>
__device__ void first_out_of_bounds(Int count, const Index* ids, Int size, Int* first) {
    FOR_EACH(i, count) if (ids[i] < 0 || ids[i] >= size) report(i, first);
}

// ---- Coordinates

// The result has a row for each of its one to four axes. The divisors are the sizes of its axes, from the last.
template <class Index, class NewIndex>
__device__ void reshape(Int count, const Index* major, const Index* minor, Int width, Int rank, Int size_1,
                        Int multiplier_1, Int shift_1, Int size_2, Int multiplier_2, Int shift_2, Int size_3,
                        Int multiplier_3, Int shift_3, NewIndex* coords) {
    const Divisor sizes[] = {
        {size_1, multiplier_1, shift_1}, {size_2, multiplier_2, shift_2}, {size_3, multiplier_3, shift_3}};
    FOR_EACH(i, count) {
        Int flat = major[i] * width + minor[i];
        for (int back = 0; back < 3 && back < rank - 1; ++back) {
            const Int above = sizes[back].divide(flat);
            coords[(rank - 1 - back) * count + i] = flat - above * sizes[back].value;
            flat = above;
        }
        coords[i] = flat;
    }
}

template <class Index>
__device__ void indptr_from_sorted(Int pointers, const Index* ids, Int count, Int start, Int* indptr) {
    FOR_EACH(row, pointers) indptr[row] = count_below(ids, count, start + row);
}

// ---- Sorting: before and after Thrust's argsort

template <class Major, class Minor>
__device__ void pack_keys(Int count, const Major* major, const Minor* minor, Int minor_bits, Int* keys) {
    FOR_EACH(i, count) keys[i] = Int(major[i]) << minor_bits | minor[i];
}

// `stays` is 1 for each key that is no duplicate, or for all if they need not be `distinct`.
__device__ inline void order_keys(Int count, const Int* keys, const Int* order, Int distinct, Int* sorted, Int* stays) {
    FOR_EACH(i, count) {
        const Int key = sorted[i] = keys[order[i]];
        stays[i] = !distinct || i == 0 || keys[order[i - 1]] != key;
    }
}

// `ranks` is the running sum of `stays`. A duplicate is set aside, with the place of the entry whose position it has.
template <class Word, class Index>
__device__ void unpack_entries(Int count, const Int* sorted, const Int* order, const Int* ranks, const Word* values,
                               Int minor_bits, Index* major, Index* minor, Word* new_values, Int* duplicate_places,
                               Word* duplicate_values) {
    FOR_EACH(i, count) {
        const Int place = ranks[i] - 1;
        if (i == 0 || ranks[i - 1] == place) {
            major[place] = sorted[i] >> minor_bits;
            minor[place] = sorted[i] & ((Int(1) << minor_bits) - 1);
            new_values[place] = values[order[i]];
        } else {
            duplicate_places[i - ranks[i]] = place;
            duplicate_values[i - ranks[i]] = values[order[i]];
        }
    }
}

// ---- Rows of `width` words, and segments of single words. Each thread moves one word, so that neighbours coalesce.

template <class Word, class Index>
__device__ void gather_rows(Int words, const Word* rows, const Index* index, Int width, Int multiplier, Int shift,
                            Word* gathered) {
    FOR_EACH(i, words) {
        const Int row = Divisor{width, multiplier, shift}.divide(i);
        gathered[i] = rows[(index[row] - row) * width + i];
    }
}

template <class Word, class Index>
__device__ void scatter_rows(Int words, const Word* rows, const Index* index, Int width, Int multiplier, Int shift,
                             Word* target) {
    FOR_EACH(i, words) {
        const Int row = Divisor{width, multiplier, shift}.divide(i);
        target[(index[row] - row) * width + i] = rows[i];
    }
}

template <class Word>
__device__ void gather_segments(Int count, const Word* values, const Int* starts, const Int* offsets, Int segments,
                                Word* gathered) {
    FOR_EACH(i, count) {
        const Int segment = count_below(offsets + 1, segments, i + 1);
        gathered[i] = values[starts[segment] + i - offsets[segment]];
    }
}

template <class Word>
__device__ void repeat_segments(Int count, const Word* values, const Int* offsets, Int segments, Word* repeated) {
    FOR_EACH(i, count) repeated[i] = values[count_below(offsets + 1, segments, i + 1)];
}

// ---- Sums. One thread adds each from left to right, as the CPU does, so both give the same bits.

__device__ inline double widen(double value) { return value; }

__device__ inline double widen(float value) {
    const unsigned bits = __float_as_uint(value);
    if (bits & 0x7f800000) return value;
    return (bits >> 31 ? -0x1p-149 : 0x1p-149) * (bits & 0x7fffff);  // a conversion would flush it
}

// In the order of `TERMS` in native.py. A zero has no deviation.
__device__ inline double sum_term(Int term, double x, double center) {
    if (term >= 4 && x != 0) x -= center;
    if (term == 1) return x < 0 ? -x : x;
    if (term == 3) return x != 0;
    return term == 2 || term == 5 ? x * x : x;
}

template <class Float>
__device__ void segment_sums(Int segments, const Float* values, const Int* offsets, Int term, const double* centers,
                             double* sums) {
    FOR_EACH(segment, segments) {
        const double center = term >= 4 ? centers[segment] : 0;
        double sum = 0;
        for (Int k = offsets[segment]; k < offsets[segment + 1]; ++k) sum += sum_term(term, widen(values[k]), center);
        sums[segment] = sum;
    }
}

// Equal ids are neighbours, and the first of them adds for all.
template <class Index>
__device__ void add_at_sorted(Int count, const Index* ids, const double* values, double* totals) {
    FOR_EACH(i, count) {
        if (i && ids[i - 1] == ids[i]) continue;
        double sum = totals[ids[i]];
        for (Int k = i; k < count && ids[k] == ids[i]; ++k) sum += values[k];
        totals[ids[i]] = sum;
    }
}

// CSR times dense. Neighbouring threads have neighbouring columns, and so read one row of `right` together.
template <class Float, class Index>
__device__ void multiply_compressed(Int cells, const Float* values, const Index* indices, const Int* indptr,
                                    const Float* right, Int width, Int multiplier, Int shift, Float* product) {
    FOR_EACH(cell, cells) {
        const Int row = Divisor{width, multiplier, shift}.divide(cell), column = cell - row * width;
        Float sum = 0;
        for (Int k = indptr[row]; k < indptr[row + 1]; ++k) sum += values[k] * right[indices[k] * width + column];
        product[cell] = sum;
    }
}
