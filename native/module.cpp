// Binds the kernels. Each checks its sizes and runs without the interpreter lock, so blocks run on all threads.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bitmaps.hpp"
#include "choosing.hpp"
#include "compressed.hpp"
#include "coordinates.hpp"
#include "entries.hpp"
#include "files.hpp"
#include "floats.hpp"
#include "gram.hpp"
#include "ids.hpp"
#include "lines.hpp"
#include "merging.hpp"
#include "nearest.hpp"
#include "numbers.hpp"
#include "packing.hpp"
#include "products.hpp"
#include "repeats.hpp"
#include "rows.hpp"
#include "runs.hpp"
#include "segments.hpp"
#include "totals.hpp"
#include "transpose.hpp"

namespace nb = nanobind;
namespace tp = tensorprep;
using tp::require;

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Bytes = Vector<const uint8_t>;
using Ints = Vector<const int64_t>;
using OutBytes = Vector<uint8_t>;
using Doubles = Vector<const double>;
using Codes = Vector<const int32_t>;
using OutInts = Vector<int64_t>;

template <class Kernel>
static void with_pair(size_t key_width, size_t value_width, Kernel kernel) {
    tp::with_key(key_width, [&](auto key) {
        tp::with_item(value_width, [&](auto value) { kernel(tp::Pair<decltype(key), decltype(value)>{}); });
    });
}

// A key is `major << minor_bits | minor`.
static void partition(Bytes major, Bytes minor, size_t index_width, int minor_bits, Bytes values, size_t width,
                      int64_t low, int shift, OutBytes pairs, size_t key_width, OutInts offsets) {
    with_pair(key_width, width, [&](auto pair) {
        const size_t count = values.size() / width;
        require(major.size() == count * index_width && minor.size() == major.size() &&
                    pairs.size() == count * sizeof pair && offsets.size() > 0,
                "sizes differ");
        tp::with_index(index_width, [&](auto index) {
            const auto key_at = [=, major = major.data(), minor = minor.data()](size_t i) {
                return uint64_t(tp::load<decltype(index)>(major, i)) << minor_bits | tp::load<decltype(index)>(minor, i);
            };
            tp::partition(key_at, values.data(), count, low, shift, offsets.size() - 1,
                          reinterpret_cast<decltype(pair)*>(pairs.data()), offsets.data());
        });
    });
}

static void stable_order(Ints keys, OutInts order) {
    require(order.size() == keys.size(), "sizes differ");
    const int64_t bits = std::accumulate(keys.data(), keys.data() + keys.size(), int64_t{0}, std::bit_or());
    require(bits >= 0, "a key is negative");
    tp::with_key(bits >> 32 ? 8 : 4, [&](auto key) {
        tp::with_key(keys.size() >> 32 ? 8 : 4, [&](auto place) {
            tp::stable_order<decltype(key), decltype(place)>(keys.data(), keys.size(), order.data());
        });
    });
}

// Returns how many entries there are. With `distinct`, the duplicates follow them, last first.
static size_t sort_entries(const std::vector<Matrix<const uint8_t>>& runs, Matrix<const int64_t> offsets,
                           size_t key_width, size_t width, int64_t low, int shift, int sorted_bits, int minor_bits,
                           size_t index_width, bool distinct, OutBytes major, OutBytes minor, OutBytes values) {
    require(offsets.shape(0) > 0 && offsets.shape(1) == runs.size(), "sizes differ");
    const int64_t *starts = offsets.data(), *stops = starts + runs.size();
    require(std::equal(stops, starts + offsets.size(), starts, std::greater_equal()), "offsets fall");
    tp::Buckets buckets{{}, starts, offsets.shape(0) - 1, low, shift};
    size_t total = 0;
    for (size_t run = 0; run < runs.size(); ++run) {
        const size_t count = offsets(buckets.count, run) - offsets(0, run);
        require(runs[run].size() == count * (key_width + width), "sizes differ");
        buckets.runs.push_back(runs[run].data());
        total += count;
    }
    require(major.size() == total * index_width && minor.size() == major.size() && values.size() == total * width,
            "sizes differ");
    tp::Entries out{major.data(), minor.data(), values.data(), total};
    with_pair(key_width, width, [&](auto pair) {
        tp::with_index(index_width, [&](auto index) {
            tp::sort_entries<decltype(pair), decltype(index)>(buckets, sorted_bits, minor_bits, distinct, out);
        });
    });
    return out.count;
}

static void reshape(const std::vector<std::tuple<Bytes, size_t, uint64_t>>& given, const std::vector<uint64_t>& shape,
                    size_t width, size_t count, OutBytes new_coords) {
    std::vector<tp::Axis> axes;
    for (const auto& [coords, coord_width, size] : given) {
        require(coords.size() == count * coord_width, "sizes differ");
        axes.push_back({coords.data(), coord_width, size});
    }
    require(!shape.empty() && new_coords.size() == shape.size() * count * width, "sizes differ");
    const double cells = std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
    if (width == 4 && cells <= tp::most_cells_in_doubles)
        return tp::reshape<int32_t, double>(axes, shape, count, new_coords.data());
    tp::with_index(width, [&](auto index) {
        tp::reshape<decltype(index), uint64_t>(axes, shape, count, new_coords.data());
    });
}

static uint64_t unsigned_max(Bytes ids, size_t width) {
    uint64_t most = 0;
    tp::with_index(width, [&](auto index) { most = tp::unsigned_max<decltype(index)>(ids.data(), ids.size() / width); });
    return most;
}

static void compress(Bytes ids, size_t width, int64_t start, OutInts indptr) {
    require(indptr.size() > 0, "no indptr");
    tp::with_index(width, [&](auto index) {
        tp::compress<decltype(index)>(ids.data(), ids.size() / width, start, indptr.size() - 1, indptr.data());
    });
}

static void locate_segments(Bytes offsets, Bytes chosen, size_t width, OutInts starts, OutInts joined) {
    require(offsets.size() >= 8 && chosen.size() == starts.size() * width && joined.size() == starts.size() + 1,
            "sizes differ");
    tp::with_index(width, [&](auto index) {
        const tp::IndexStream<decltype(index)> stream{chosen.data(), starts.size()};
        tp::locate_segments(offsets.data(), offsets.size() / 8 - 1, stream, starts.data(), joined.data());
    });
}

static void gather_segments(Bytes values, size_t width, Ints starts, Ints offsets, OutBytes gathered) {
    require(width > 0 && offsets.size() == starts.size() + 1, "sizes differ");
    const bool are_words = gathered.size() <= 16 * starts.size();
    const auto gather = are_words ? tp::gather_segments<32> : tp::gather_segments<128>;
    gather(values.data(), values.size() / width, width, starts.data(), offsets.data(), starts.size(), gathered.data(),
           gathered.size() / width);
}

static int read_ranges(int descriptor, Ints offsets, Ints lengths, OutBytes out) {
    require(offsets.size() == lengths.size(), "sizes differ");
    return tp::read_ranges(descriptor, offsets.data(), lengths.data(), offsets.size(), out.data(), out.size());
}

static void prefetch_ranges(int descriptor, Ints offsets, Ints lengths) {
    require(offsets.size() == lengths.size(), "sizes differ");
    tp::prefetch_ranges(descriptor, offsets.data(), lengths.data(), offsets.size());
}

static void fit_best(Ints lengths, int64_t size, OutInts rows) {
    require(rows.size() == lengths.size(), "sizes differ");
    tp::fit_best(lengths.data(), lengths.size(), size, rows.data());
}

static void repeat_segments(Bytes values, size_t width, Ints offsets, OutBytes repeated) {
    tp::with_item(width, [&](auto item) {
        const size_t segments = values.size() / width;
        require(offsets.size() == segments + 1 && offsets(0) == 0, "sizes differ");
        tp::repeat_segments<decltype(item)>(values.data(), offsets.data(), segments, repeated.data(),
                                            repeated.size() / width);
    });
}

static void gather(Bytes values, size_t tables, size_t size, size_t width, Bytes indices, size_t index_width,
                   OutBytes gathered) {
    tp::with_index(index_width, [&](auto index) {
        const tp::IndexStream<decltype(index)> stream{indices.data(), indices.size() / index_width};
        require(values.size() == tables * size * width && gathered.size() == tables * stream.count * width,
                "sizes differ");
        tp::with_width(width, [&](auto known_width) {
            tp::with_prefetching(size * width, [&](auto prefetching) {
                tp::gather<prefetching>(values.data(), tables, size, known_width, stream, gathered.data());
            });
        });
    });
}

static size_t find_repeats(Bytes values, size_t width, OutBytes listed, Vector<int32_t> places) {
    require(places.size() && values.size() == places.size() * width && listed.size() >= width, "sizes differ");
    size_t length = 0;
    tp::with_key(width, [&](auto bits) {
        length = tp::find_repeats<decltype(bits)>(values.data(), places.size(), listed.data(), listed.size() / width,
                                                  places.data());
    });
    return length;
}

static size_t encode_runs(Codes codes, int bits, OutBytes encoded) {
    require(bits > 0 && bits < 32 && encoded.size() >= tp::encoded_runs_bound(codes.size(), bits), "sizes differ");
    return tp::encode_runs(codes.data(), codes.size(), bits, encoded.data());
}

static void decode_runs(Bytes encoded, int bits, Vector<int32_t> codes) {
    require(bits >= 0 && bits < 32, "a code has too many bits");
    tp::decode_runs(encoded.data(), encoded.size(), bits, codes.data(), codes.size());
}

static void choose(Bytes mask, Bytes chosen, Bytes other, size_t width, OutBytes results) {
    const auto fits = [&](const Bytes& operand) { return operand.size() == width || operand.size() == results.size(); };
    require(results.size() == mask.size() * width && fits(chosen) && fits(other), "sizes differ");
    tp::with_key(width, [&](auto bits) {
        using Bits = decltype(bits);
        tp::with_operand<Bits>(chosen.data(), chosen.size() == width, [&](auto first) {
            tp::with_operand<Bits>(other.data(), other.size() == width, [&](auto second) {
                tp::choose_each<Bits>(mask.data(), mask.size(), first, second, results.data());
            });
        });
    });
}

// An empty array stands for no centers, or no groups.
template <class Array>
static auto data_or_null(const Array& array, size_t size) {
    require(array.size() == 0 || array.size() == size, "sizes differ");
    return array.size() ? array.data() : nullptr;
}

template <class Kernel>
static void with_number_and_term(char type, int term, Doubles centers, size_t totals, Kernel kernel) {
    if (!totals) return;
    tp::with_number(type, [&](auto number) {
        tp::with_term(term, data_or_null(centers, totals), [&](auto of) { kernel(number, of); });
    });
}

static void segment_sums(Bytes values, char type, Ints offsets, int term, Doubles centers, Vector<double> sums) {
    require(offsets.size() == sums.size() + 1, "sizes differ");
    with_number_and_term(type, term, centers, sums.size(), [&](auto number, auto of) {
        const size_t count = values.size() / sizeof number;
        tp::segment_sums<decltype(number)>(values.data(), count, offsets.data(), sums.size(), of, sums.data());
    });
}

static void add_rows(Bytes values, char type, size_t width, Codes groups, int term, Doubles centers,
                     Vector<double> totals) {
    with_number_and_term(type, term, centers, totals.size(), [&](auto number, auto of) {
        require(width > 0 && width <= totals.size(), "sizes differ");
        const size_t rows = values.size() / sizeof number / width;
        const tp::Groups of_rows{data_or_null(groups, rows), totals.size() / width};
        tp::add_rows<decltype(number)>(values.data(), rows, width, of_rows, of, totals.data());
    });
}

static void add_compressed(Bytes values, char type, Bytes indices, size_t index_width, Ints indptr, size_t width,
                           Codes groups, int term, Doubles centers, Vector<double> totals) {
    with_number_and_term(type, term, centers, totals.size(), [&](auto number, auto of) {
        const size_t count = values.size() / sizeof number, rows = indptr.size() - 1;
        require(indices.size() == count * index_width && indptr.size() > 0 && width > 0, "sizes differ");
        const tp::Groups of_rows{data_or_null(groups, rows), totals.size() / width};
        tp::with_index(index_width, [&](auto index) {
            const tp::IndexStream<decltype(index)> columns{indices.data(), count};
            tp::with_prefetching(width * sizeof(double), [&](auto prefetching) {
                tp::add_compressed<decltype(number), prefetching>(values.data(), columns, indptr.data(), rows, width,
                                                                  of_rows, of, totals.data());
            });
        });
    });
}

template <class Float>
static void shift_and_divide(Bytes values, char type, Doubles shifts, Doubles divisors, size_t run,
                             Vector<Float> results) {
    tp::with_number(type, [&](auto number) {
        require(values.size() == results.size() * sizeof number && divisors.size(), "sizes differ");
        require(!shifts.size() || shifts.size() == divisors.size(), "sizes differ");
        require(run > 0 && results.size() % run == 0, "a run is cut short");
        tp::shift_and_divide<decltype(number)>(values.data(), results.size(), shifts.size() ? shifts.data() : nullptr,
                                               divisors.data(), divisors.size(), run, results.data());
    });
}

// A compressed block: its values and their width, its indices and their width, and its indptr.
using Compressed = std::tuple<Bytes, size_t, Bytes, size_t, Ints>;

static tp::Rows rows_of(const Compressed& block) {
    const auto& [values, width, indices, index_width, indptr] = block;
    require(indptr.size() > 0 && indptr(0) == 0 && std::is_sorted(indptr.data(), indptr.data() + indptr.size()),
            "indptr must ascend from 0");
    const size_t entries = indptr(indptr.size() - 1);
    require(values.size() == entries * width && indices.size() == entries * index_width, "sizes differ");
    return {values.data(), indices.data(), indptr.data(), indptr.size() - 1};
}

static bool indices_ascend(const Compressed& block) {
    bool ascend = false;
    tp::with_index(std::get<3>(block), [&](auto index) { ascend = tp::indices_ascend<decltype(index)>(rows_of(block)); });
    return ascend;
}

// `renumbering(columns)` makes the function that gives an entry's new column.
template <class Renumbering>
static void select_columns(const Compressed& block, Renumbering renumbering, OutBytes values, OutBytes indices,
                           OutInts indptr) {
    const tp::Rows rows = rows_of(block);
    require(values.size() == std::get<0>(block).size() && indices.size() == 4 * size_t(rows.indptr[rows.count]) &&
                indptr.size() == rows.count + 1,
            "sizes differ");
    tp::with_item(std::get<1>(block), [&](auto item) {
        tp::with_index(std::get<3>(block), [&](auto index) {
            const tp::NewRows out{values.data(), indices.data(), indptr.data()};
            tp::select_columns<decltype(item)>(rows, renumbering(rows.columns<decltype(index)>()), out);
        });
    });
}

static void look_up_columns(const Compressed& block, Codes table, OutBytes values, OutBytes indices, OutInts indptr) {
    const auto renumbering = [&](auto columns) {
        return [=, codes = table.data(), width = table.size()](size_t k) { return codes[columns.below(width, k)]; };
    };
    select_columns(block, renumbering, values, indices, indptr);
}

static void slice_columns(const Compressed& block, int32_t start, int32_t step, uint32_t count, OutBytes values,
                          OutBytes indices, OutInts indptr) {
    require(step != 0, "a step of zero");
    const auto renumbering = [=](auto columns) { return tp::slice_columns(columns, start, step, count); };
    select_columns(block, renumbering, values, indices, indptr);
}

static void filter_entries(const Compressed& block, Bytes mask, OutBytes values, OutBytes indices, OutInts indptr) {
    const tp::Rows rows = rows_of(block);
    require(mask.size() == size_t(rows.indptr[rows.count]) && values.size() == std::get<0>(block).size() &&
                indices.size() == std::get<2>(block).size() && indptr.size() == rows.count + 1,
            "sizes differ");
    tp::with_item(std::get<1>(block), [&](auto item) {
        tp::with_index(std::get<3>(block), [&](auto index) {
            const tp::NewRows out{values.data(), indices.data(), indptr.data()};
            tp::filter_entries<decltype(item), decltype(index)>(rows, mask.data(), out);
        });
    });
}

// Without factors for the columns, the values are divided by those for the rows.
template <class Float>
static void scale_entries(const Compressed& block, char type, Doubles of_rows, Doubles of_columns, bool columns_first,
                          Vector<Float> results) {
    const tp::Rows rows = rows_of(block);
    tp::with_number(type, [&](auto number) {
        using Number = decltype(number);
        require(of_rows.size() == rows.count && std::get<0>(block).size() == results.size() * sizeof number &&
                    std::get<1>(block) == sizeof number,
                "sizes differ");
        if (!of_columns.size()) {
            return tp::divide_rows<Number>(rows.values, rows.indptr, rows.count, of_rows.data(), results.data());
        }
        tp::with_index(std::get<3>(block), [&](auto index) {
            tp::scale_entries<Number, decltype(index)>(rows, of_rows.data(), of_columns.data(), of_columns.size(),
                                                       columns_first, results.data());
        });
    });
}

// Returns whether every sum fits its type.
static bool merge_rows(const Compressed& left, const Compressed& right, char type, int policy, OutBytes values,
                       OutBytes indices, OutInts indptr) {
    const tp::Rows a = rows_of(left), b = rows_of(right);
    const size_t entries = a.indptr[a.count] + b.indptr[b.count], index_width = std::get<3>(left);
    bool fits = true;
    tp::with_number(type, [&](auto number) {
        using Number = decltype(number);
        require(a.count == b.count && indptr.size() == a.count + 1 && std::get<3>(right) == index_width &&
                    std::get<1>(left) == sizeof number && std::get<1>(right) == sizeof number &&
                    values.size() == entries * sizeof number && indices.size() == entries * index_width,
                "sizes differ");
        const auto combine = [&fits, policy](Number x, Number y) {
            switch (tp::Policy(policy)) {
                case tp::Policy::sum: return tp::checked_sum(x, y, fits);
                case tp::Policy::max: return x >= y || x != x ? x : y;
                default: return y;
            }
        };
        tp::with_index(index_width, [&](auto index) {
            tp::merge_rows<Number, decltype(index)>(a, b, combine, {values.data(), indices.data(), indptr.data()});
        });
    });
    return fits;
}

template <class Number>
static void multiply_compressed(Bytes values, Bytes indices, size_t index_width, Ints indptr, Matrix<const Number> right,
                                Matrix<Number> product) {
    const size_t count = values.size() / sizeof(Number), rows = product.shape(0);
    require(indices.size() == count * index_width && indptr.size() == rows + 1 && right.shape(1) == product.shape(1),
            "sizes differ");
    tp::with_index(index_width, [&](auto index) {
        tp::multiply_compressed<Number, decltype(index)>(values.data(), indices.data(), count, indptr.data(), rows,
                                                         right.data(), right.shape(0), right.shape(1), product.data());
    });
}

static void add_gram(Vector<const double> values, Vector<const int32_t> indices, Ints indptr, size_t first, size_t step,
                     Matrix<double> gram) {
    require(indices.size() == values.size() && indptr.size() && gram.shape(0) == gram.shape(1), "sizes differ");
    tp::add_gram(values.data(), indices.data(), values.size(), indptr.data(), indptr.size() - 1, first, step,
                 gram.shape(0), gram.data());
}

template <class Number>
static void find_at_most(Matrix<const Number> scores, Vector<const Number> limits, OutInts places, OutInts offsets) {
    const size_t rows = scores.shape(0);
    require(limits.size() == rows && offsets.size() == rows + 1 && places.size() == scores.size(), "sizes differ");
    tp::find_at_most(scores.data(), limits.data(), rows, scores.shape(1), places.data(), offsets.data());
}

static void transpose(Bytes matrices, size_t width, size_t rows, size_t columns, OutBytes flipped) {
    const size_t step = rows * columns * width;
    require(flipped.size() == matrices.size() && (step ? matrices.size() % step : matrices.size()) == 0, "sizes differ");
    tp::with_item(width, [&](auto item) {
        for (size_t start = 0; start < matrices.size(); start += step) {
            tp::transpose<decltype(item)>(matrices.data() + start, rows, columns, flipped.data() + start);
        }
    });
}

template <class Number>
static bool parse_plain_numbers(Bytes data, Vector<const int32_t> offsets, Vector<Number> values) {
    require(offsets.size() == values.size() + 1, "sizes differ");
    return tp::parse_plain_numbers(data.data(), data.size(), offsets.data(), values.size(), values.data());
}

// Each wanted column comes as its position, its type, and room for its values or offsets and for its mask of gaps.
// Returns the bytes of each column of text, or None if the lines are not plain.
static nb::object parse_plain_columns(Bytes data, size_t rows, uint8_t separator, size_t width,
                                      const std::vector<std::string>& gaps,
                                      const std::vector<std::tuple<size_t, char, OutBytes, OutBytes>>& wanted) {
    require(data.size() && data(data.size() - 1) == '\n', "the text must end with a line feed");
    require(width && data.size() < (size_t(1) << 30), "the text is too long");
    std::vector<tp::PlainColumn> columns;
    for (const auto& [position, type, values, missing] : wanted) {
        require(position < width && missing.size() == rows, "sizes differ");
        require(values.size() == (type == 'S' ? 4 * (rows + 1) : 8 * rows), "sizes differ");
        if (type == 'S') tp::store(values.data(), 0, int32_t(0));
        columns.push_back({position, type, values.data(), missing.data()});
    }
    bool is_plain;
    {
        nb::gil_scoped_release unlocked;
        is_plain = tp::parse_plain_rows(data.data(), data.size(), rows, separator, width, tp::Gaps(gaps), columns);
    }
    if (!is_plain) return nb::none();
    nb::list texts;
    for (tp::PlainColumn& column : columns) {
        if (column.type != 'S') continue;
        column.set_capacity(column.size);
        const nb::capsule owner(column.text.get(), [](void* bytes) noexcept { std::free(bytes); });
        texts.append(nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>(column.text.release(), {column.size}, owner));
    }
    return texts;
}

// The values' type is NumPy's code, or 0 for lines without one.
static bool parse_entry_lines(Bytes data, size_t count, const std::vector<uint64_t>& shape, int64_t base, OutBytes coords,
                              size_t index_width, OutBytes values, char type) {
    require(data.size() && data(data.size() - 1) == '\n', "the text must end with a line feed");
    require(coords.size() == shape.size() * count * index_width && values.size() == (type == '0' ? 0 : 8 * count),
            "sizes differ");
    const char* start = reinterpret_cast<const char*>(data.data());
    bool parsed = false;
    tp::with_index(index_width, [&](auto index) {
        const auto parse = [&](auto value) {
            parsed = tp::parse_entry_lines<decltype(index), decltype(value)>({start, start + data.size()}, count, shape,
                                                                             base, coords.data(), values.data());
        };
        type == 'd' ? parse(double{}) : type == '0' ? parse(tp::NoValue{}) : parse(int64_t{});
    });
    return parsed;
}

template <class From, class To, To (*Cast)(From)>
static void cast_floats(Bytes values, OutBytes results) {
    require(values.size() * sizeof(To) == results.size() * sizeof(From), "sizes differ");
    tp::cast_all<From, To, Cast>(values.data(), values.size() / sizeof(From), results.data());
}

static bool all_finite(Bytes values, size_t width) {
    bool finite = false;
    tp::with_key(width, [&](auto bits) { finite = tp::all_finite<decltype(bits)>(values.data(), values.size() / width); });
    return finite;
}

static void set_bits(Bytes ids, size_t width, Vector<uint64_t> words) {
    tp::with_index(width, [&](auto index) {
        tp::set_bits<decltype(index)>(ids.data(), ids.size() / width, words.data(), words.size());
    });
}

static size_t list_bits(Bytes bytes, size_t start, size_t stop, OutInts listed) {
    require(start <= stop && stop <= 8 * bytes.size(), "bits outside the bitmap");
    return tp::list_bits(bytes.data(), start, stop, listed.data(), listed.size());
}

static void rank_bits(Bytes ids, size_t width, Vector<const uint64_t> words, Codes before, OutBytes ranks,
                      size_t rank_width) {
    require(before.size() == words.size() && ranks.size() * width == ids.size() * rank_width, "sizes differ");
    tp::with_index(width, [&](auto index) {
        tp::with_index(rank_width, [&](auto rank) {
            tp::rank_bits<decltype(index), decltype(rank)>(ids.data(), ids.size() / width, words.data(), before.data(),
                                                           words.size(), ranks.data());
        });
    });
}

// The two builds are loaded side by side, and each needs a type of its own to bind.
namespace MODULE_NAME {
struct IdTable : tp::IdTable {};
}
using MODULE_NAME::IdTable;

static void encode_fixed(IdTable& table, Bytes data, size_t width, Vector<int32_t> codes) {
    require(data.size() == codes.size() * width, "sizes differ");
    table.encode(data.data(), data.size(), [=](size_t i) { return i * width; }, codes.size(), codes.data());
}

static void encode_ragged(IdTable& table, Bytes data, Bytes offsets, size_t width, Vector<int32_t> codes) {
    require(offsets.size() == (codes.size() + 1) * width, "sizes differ");
    tp::with_index(width, [&](auto index) {
        const auto start = [base = offsets.data()](size_t i) { return size_t(tp::load<decltype(index)>(base, i)); };
        table.encode(data.data(), data.size(), start, codes.size(), codes.data());
    });
}

static void copy_keys(const IdTable& table, OutBytes data, OutInts offsets) {
    require(data.size() == table.bytes.size() && offsets.size() == table.offsets.size(), "sizes differ");
    std::copy(table.bytes.begin(), table.bytes.end(), data.data());
    std::copy(table.offsets.begin(), table.offsets.end(), offsets.data());
}

static void argsort_keys(const IdTable& table, OutInts order) {
    require(order.size() == table.size(), "sizes differ");
    table.argsort(order.data());
}

static bool has_avx2() {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

// The extra level lets the name be a macro.
#define DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DEFINE_MODULE(MODULE_NAME, module) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    // A converted output would be a copy, and the writes would be lost.
    const auto in = nb::arg();
    const auto out = nb::arg().noconvert();
    module.def("has_avx2", has_avx2);
    module.def("partition", partition, in, in, in, in, in, in, in, in, out, in, out, Unlocked());
    module.def("stable_order", stable_order, in, out, Unlocked());
    module.def("sort_entries", sort_entries, in, in, in, in, in, in, in, in, in, in, out, out, out, Unlocked());
    module.def("reshape", reshape, in, in, in, in, out, Unlocked());
    module.def("unsigned_max", unsigned_max, in, in, Unlocked());
    module.def("compress", compress, in, in, in, out, Unlocked());
    module.def("locate_segments", locate_segments, in, in, in, out, out, Unlocked());
    module.def("gather_segments", gather_segments, in, in, in, in, out, Unlocked());
    module.def("repeat_segments", repeat_segments, in, in, in, out, Unlocked());
    module.def("read_ranges", read_ranges, in, in, in, out, Unlocked());
    module.def("prefetch_ranges", prefetch_ranges, in, in, in, Unlocked());
    module.def("fit_best", fit_best, in, in, out, Unlocked());
    module.def("gather", gather, in, in, in, in, in, in, out, Unlocked());
    module.def("find_repeats", find_repeats, in, in, out, out, Unlocked());
    module.def("encoded_runs_bound", tp::encoded_runs_bound);
    module.def("encode_runs", encode_runs, in, in, out, Unlocked());
    module.def("decode_runs", decode_runs, in, in, out, Unlocked());
    module.def("choose", choose, in, in, in, in, out, Unlocked());
    module.def("segment_sums", segment_sums, in, in, in, in, in, out, Unlocked());
    module.def("add_rows", add_rows, in, in, in, in, in, in, out, Unlocked());
    module.def("add_compressed", add_compressed, in, in, in, in, in, in, in, in, in, out, Unlocked());
    module.def("indices_ascend", indices_ascend, in, Unlocked());
    module.def("look_up_columns", look_up_columns, in, in, out, out, out, Unlocked());
    module.def("slice_columns", slice_columns, in, in, in, in, out, out, out, Unlocked());
    module.def("filter_entries", filter_entries, in, in, out, out, out, Unlocked());
    module.def("merge_rows", merge_rows, in, in, in, in, out, out, out, Unlocked());
    const auto define_for = [&](auto number) {
        using Float = decltype(number);
        module.def("shift_and_divide", shift_and_divide<Float>, in, in, in, in, in, out, Unlocked());
        module.def("multiply_compressed", multiply_compressed<Float>, in, in, in, in, out, out, Unlocked());
        module.def("find_at_most", find_at_most<Float>, out, out, out, out, Unlocked());
        module.def("scale_entries", scale_entries<Float>, in, in, in, in, in, out, Unlocked());
    };
    define_for(float{});
    define_for(double{});
    module.def("add_gram", add_gram, in, in, in, in, in, out, Unlocked());
    module.def("transpose", transpose, in, in, in, in, out, Unlocked());
    module.def("parse_plain_integers", parse_plain_numbers<int64_t>, in, in, out, Unlocked());
    module.def("parse_plain_floats", parse_plain_numbers<double>, in, in, out, Unlocked());
    module.def("parse_plain_columns", parse_plain_columns, in, in, in, in, in, out);
    module.def("parse_entry_lines", parse_entry_lines, in, in, in, in, out, in, out, in, Unlocked());
    module.def("float32_to_float16", cast_floats<uint32_t, uint16_t, tp::float_to_half>, in, out, Unlocked());
    module.def("float64_to_float16", cast_floats<uint64_t, uint16_t, tp::double_to_half>, in, out, Unlocked());
    module.def("float16_to_float32", cast_floats<uint16_t, uint32_t, tp::half_to_float>, in, out, Unlocked());
    module.def("float32_to_bfloat16", cast_floats<uint32_t, uint16_t, tp::float_to_bfloat>, in, out, Unlocked());
    module.def("bfloat16_to_float32", cast_floats<uint16_t, uint32_t, tp::bfloat_to_float>, in, out, Unlocked());
    module.def("all_finite", all_finite, in, in, Unlocked());
    module.def("set_bits", set_bits, in, in, out, Unlocked());
    module.def("list_bits", list_bits, in, in, in, out, Unlocked());
    module.def("rank_bits", rank_bits, in, in, in, in, out, in, Unlocked());
    nb::class_<IdTable>(module, "IdTable")
        .def(nb::init<>())
        .def("__len__", [](const IdTable& table) { return table.size(); })
        .def("key_bytes", [](const IdTable& table) { return table.bytes.size(); })
        .def("memory", [](const IdTable& table) { return table.memory(); })
        .def("encode_fixed", encode_fixed, in, in, out, Unlocked())
        .def("encode_ragged", encode_ragged, in, in, in, out, Unlocked())
        .def("copy_keys", copy_keys, out, out, Unlocked())
        .def("argsort", argsort_keys, out, Unlocked());
}
