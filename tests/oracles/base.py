"""What oracles are written with: random inputs, and the description of a command and its outputs."""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st
from npz_files import layouts_for, members

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")
REALS = ("bool", *INTEGERS, *FLOATS)
NUMBERS = (*REALS, "complex64", "complex128")
TIMES = ("datetime64[D]", "datetime64[s]", "datetime64[ns]", "timedelta64[ms]")
ORACLES = {}
SAME = "same"
"""Stands for the layout of the input."""


@dataclass
class Case:
    arguments: str
    """Everything after the op's name but the output."""
    files: dict
    """By file stem, then by key, the members to save."""
    expected: dict | None
    """By output stem, then by key, the dense result. None if the command must be refused."""
    output: str = "out"
    layouts: dict = field(default_factory=dict)
    """The layout of each result for which it is promised."""
    exact: bool = True


class Draw:
    """Draws the parts of a case. With `long_rows`, arrays are dense where they may be, with over four values a row."""

    def __init__(self, data, *, long_rows=False):
        self._data, self._long_rows = data, long_rows
        self.rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))

    def __call__(self, strategy):
        return self._data.draw(strategy)

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def shape(self, ranks=(1, 2, 2, 2, 3), least=0):
        if self._long_rows:
            rank = self.one_of(*([rank for rank in ranks if rank > 1] or ranks))
            return (*(self.one_of(1, 2, 3) for _ in range(rank - 1)), self.one_of(5, 7, 12))
        sizes = [size for size in (0, 1, 2, 3, 3, 4, 5, 6, 7, 9, 12) if size >= least]
        return tuple(self.one_of(*sizes) for _ in range(self.one_of(*ranks)))

    def square_shape(self, least=0):
        return self.shape((1,), least) * 2

    def values(self, shape, dtypes=NUMBERS, signed=True):
        """Return small whole numbers, so that results are exact in every dtype, with many zeros."""
        dtype = np.dtype(self.one_of(*dtypes))
        values = self.rng.integers(-5 if signed and dtype.kind in "ifc" else 1, 8, shape)
        values = values * (self.rng.random(shape) < self.one_of(0.15, 0.5, 0.5, 1))
        return np.asarray(values * (1 + 2j) if dtype.kind == "c" else values).astype(dtype)

    def with_nan(self, values):
        """Return floats with NaN, and times with NaT, at some positions or at none. Other values stay as they are."""
        if values.dtype.kind not in "fmM":
            return values
        gap = np.array("NaN" if values.dtype.kind == "f" else "NaT", values.dtype)
        return np.where(self.rng.random(values.shape) < self.one_of(0, 0.1, 0.6), gap, values)

    def times(self, shape, dtypes=TIMES):
        return self.with_nan(self.rng.integers(-5, 8, shape).astype(self.one_of(*dtypes)))

    def column(self, dtypes=("bool", *INTEGERS, "float32", "float64"), signed=True):
        """Return a masked vector with at least one gap and one value."""
        values = self.values((self.one_of(2, 5, 12),), dtypes, signed)
        gaps = self.rng.permutation(len(values)) < self.rng.integers(1, len(values))
        return np.ma.masked_array(values, gaps)

    def stored(self, values, layouts=None):
        """Return a layout, and the npz members that hold `values` in it."""
        layouts = layouts or layouts_for(values.ndim)
        layout = "dense" if self._long_rows and "dense" in layouts else self.one_of(*layouts)
        return layout, members(values, layout, self.rng)

    def members(self, values):
        return self.stored(values)[1]

    def axis(self, values):
        return int(self.rng.integers(-values.ndim, values.ndim))

    def positions(self, size, *, distinct=False):
        count = self.rng.integers(0, size + 1 if distinct else 2 * size + 1)
        positions = self.rng.choice(size, count, replace=not distinct) if size else np.zeros(0, int)
        return np.sort(positions) if self.one_of(True, False, False) else positions


def oracle(name):
    """Register a function from a `Draw` to a `Case` as the oracle of this op."""

    def register(function):
        ORACLES[name] = function
        return function

    return register


def single(draw, values, arguments, expected, *, layout=None, exact=True, dense_only=False, **operands):
    """Return the case of an op on one array, stored in any layout. Each operand is saved as NAME.npz.

    `expected` is None for a refusal, and with `dense_only`, sparse input must be refused. `layout` is the result's.
    """
    given, stored = draw.stored(values)
    files = {"in": {"x": stored}} | {name: {"x": operand} for name, operand in operands.items()}
    if expected is None or (dense_only and given != "dense"):
        return Case(f"in.npz {arguments}", files, None)
    layouts = {"x": given if layout == SAME else layout} if layout else {}
    return Case(f"in.npz {arguments}", files, {"out": {"x": np.asarray(expected)}}, layouts=layouts, exact=exact)


def with_gaps(column, arguments, expected, *, exact=True):
    """Return the case of an op on a masked vector, which is a Parquet column. NumPy sees a result's gaps as NaN."""
    import pyarrow as pa

    if np.ma.is_masked(expected):
        expected = expected.astype(expected.dtype if expected.dtype.kind == "f" else np.float64).filled(np.nan)
    files = {"in.parquet": pa.table({"x": pa.array(column.data, mask=column.mask)})}
    return Case(f"in.parquet {arguments}", files, {"out": {"x": np.asarray(expected)}}, exact=exact)


class Table:
    """A file whose `data`, `labels`, `times` and `text` have the same rows, for the ops that select rows."""

    def __init__(self, draw):
        data = draw.with_nan(draw.values(draw.shape()))
        self.length = len(data)
        self.labels = draw.rng.integers(0, 3, self.length) + 2**40
        self.text = np.array([f"row {i}" for i in range(self.length)], "U8")
        self._arrays = {"data": data, "labels": self.labels, "times": draw.times(self.length), "text": self.text}
        self._layout, self._stored = draw.stored(data)

    def case(self, arguments, rows_by_output, output="out", **operands):
        """Return the case in which each output holds these rows. Each operand is saved as NAME.npz."""
        scalar = {"scalar": np.array(2.5)}
        files = {"in": self._arrays | {"data": self._stored} | scalar}
        files |= {name: {"x": operand} for name, operand in operands.items()}
        expected = {
            stem: {key: array[rows] for key, array in self._arrays.items()} | scalar
            for stem, rows in rows_by_output.items()
        }
        data = self._arrays["data"]
        axis = " --axis 0" * (data.shape == (self.length, self.length))  # or it may be a graph
        return Case(f"in.npz {arguments}{axis}", files, expected, output, {"data": self._layout})


def commas(numbers):
    return ",".join(map(str, numbers))


def fractional(dtype):
    """Return the dtype that is promised for fractional results."""
    return dtype if dtype.kind in "fc" else np.dtype("float32" if dtype.itemsize < 8 else "float64")


def wide(values):
    """Return the values in double precision."""
    return values.astype(np.promote_types(values.dtype, np.float64))
