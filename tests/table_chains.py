"""Draws tables with gaps, and chains of steps on them whose results Polars works out."""

import datetime
import operator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CATEGORIES = pl.Enum(["low", "unused", "<NA>", "high"])
WORDS = ["b", "ab", "B", "é", "a, b", 'say "no"', "<NA>"]
NUMBERS = {"small": pl.Int64, "large": pl.Int64, "real": pl.Float64}
OBS_COLUMNS = NUMBERS | {"narrow": pl.Int16, "single": pl.Float32, "flag": pl.Boolean, "kind": CATEGORIES}
CSV_COLUMNS = NUMBERS | {"flag": pl.Boolean, "text": pl.String, "day": pl.Date, "time": pl.Datetime("us")}
ALL_COLUMNS = {
    **OBS_COLUMNS,
    **CSV_COLUMNS,
    "unsigned": pl.UInt64,
    "coarse": pl.Datetime("ms"),
    "fine": pl.Datetime("ns"),
    "span": pl.Duration("ms"),
    "tokens": pl.List(pl.Int64),
    "scores": pl.List(pl.Float32),
    "tags": pl.List(pl.String),
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NEW_YEAR = datetime.datetime(2024, 1, 1)
ROUNDED = "rounded"
"""Begins the names of columns whose last digits may differ from Polars', so that no later step may depend on them."""


def write_parquet(table, path, **options):
    try:
        pq.write_table(table, path, **options)
    except pa.ArrowNotImplementedError:
        if int(pa.__version__.split(".")[0]) < 26:
            pytest.skip("pyarrow before 26 cannot write a null list that has a length")
        raise


class Step(NamedTuple):
    op: str
    arguments: list
    options: dict
    result: pl.DataFrame | None
    """None if the arrays are no table, as with an id map beside the columns."""
    parts: list | None = None
    """What a step that makes parts gives. The chain goes on with the last."""


class NoSuchStep(Exception):
    """The table has no column or row that the step could work on."""


def is_number(dtype):
    return dtype.is_numeric()


def is_text(dtype):
    return dtype in (pl.String, pl.Enum)


def is_date(dtype):
    return dtype in (pl.Date, pl.Datetime)


def is_scalar(dtype):
    return not dtype.is_nested()


class Chain:
    """A table, saved as `in.parquet`, and steps on it. `limits` names what the formats on the way cannot hold."""

    def __init__(self, seed, columns, limits=()):
        self.rng, self.limits = np.random.default_rng(seed), limits
        self.steps, self.kinds = [], set()
        names = self.some_of(columns, self.rng.integers(2, 9))
        self.first = self.table = self.draw_table({name: columns[name] for name in names})
        self.save(self.first, "in.parquet")

    def extend(self, draw_steps):
        """Adds what one of `STEPS` draws, and says whether the table allowed it."""
        try:
            steps = list(draw_steps(self))
        except NoSuchStep:
            return False
        self.steps += steps
        self.kinds.add(draw_steps)
        self.table = steps[-1].result
        return True

    def one_of(self, *options):
        if not options:
            raise NoSuchStep
        return options[self.rng.integers(len(options))]

    def some_of(self, options, count):
        return self.rng.permutation(list(options))[:count].tolist()

    def names(self, accepts):
        exact = [name for name in self.table.columns if not name.startswith(ROUNDED)]
        return [name for name in exact if accepts(self.table[name].dtype)]

    def name(self, accepts):
        return self.one_of(*self.names(accepts))

    def new_name(self, stem):
        return f"{stem}_{len(self.steps)}"

    def values(self, name):
        """The column as steps compute on it, which is with NaN as a gap."""
        column = self.table[name]
        return column.fill_nan(None) if column.dtype.is_float() else column

    def has_plain_gaps(self, name):
        """NaN counts as a gap beside nulls. Without them it may be a value, depending on the file that it came from."""
        return self.table[name].has_nulls() or not self.values(name).has_nulls()

    def save(self, table, path):
        write_parquet(table.to_arrow(), path, row_group_size=self.one_of(7, 1000))

    def draw_table(self, schema):
        rows = self.one_of(3, 8, 30, 120)
        return pl.DataFrame({name: self.draw_column(name, dtype, rows) for name, dtype in schema.items()})

    def draw_column(self, name, dtype, rows):
        gaps = self.rng.random(rows) < self.one_of(0, 0.2, 0.2, 0.7)
        if dtype == pl.Array:
            return pl.Series(self.rng.integers(2, size=(rows, dtype.size)), dtype=dtype)
        if dtype == pl.List:
            lists = [self.draw_column(name, dtype.inner, self.one_of(0, 1, 2, 5)).to_list() for _ in range(rows)]
            column = pl.Series(lists, dtype=dtype)
        else:
            column = self.candidates(name, dtype).sample(rows, with_replacement=True, seed=self.rng.integers(99))
        return pl.select(pl.when(pl.Series(~gaps)).then(column)).to_series()

    def candidates(self, name, dtype):
        """Few values, so that there are ties and groups."""
        counts = pl.Series([0, 1, 2, 3, 5, 8])
        if dtype == pl.UInt64:
            return counts.cast(dtype) + (2**63 if name.startswith("unsigned") else 0)
        if dtype == pl.Int64 and name.startswith(("large", "tokens")):
            return counts + 2**53
        if dtype.is_integer():
            return (counts - 2 * dtype.is_signed_integer()).cast(dtype)
        if dtype.is_float():
            return pl.Series([-1.5, 0, 0.25, 2, 7] + [np.nan] * ("NaN" not in self.limits), dtype=dtype)
        if dtype == pl.String:
            return pl.Series(WORDS + [""] * ("empty text" not in self.limits))
        if dtype == pl.Enum:
            return pl.Series([word for word in dtype.categories if word != "unused"], dtype=dtype)
        if dtype == pl.Boolean:
            return pl.Series([False, True])
        if dtype == pl.Duration:
            return ((counts - 2) * 1_800_001).cast(dtype)
        dates = pl.Series([NEW_YEAR + datetime.timedelta(days) for days in (-20_000, -1, 0, 0.5, 30, 59)]).cast(dtype)
        if dtype == pl.Date:
            return dates
        return (dates.to_physical() + counts % 2).cast(dtype)  # some are one tick later


def draw_comparison(chain):
    """A condition as it is typed, and its value in each row."""
    name = chain.one_of(*filter(chain.has_plain_gaps, chain.names(is_scalar)))
    values = chain.values(name)
    if chain.rng.random() < 0.25:
        return f"ismissing({name})", values.is_null()
    if values.dtype == pl.Boolean:
        return name, values
    sign = chain.one_of(*(("==", "!=") if is_text(values.dtype) else COMPARISONS))
    if is_date(values.dtype):
        typed = chain.one_of("2023-12-31", "2024-01-01", "2024-01-01T12:00", "2024-01-31T00:00:00.0005")
        values, bound = values.cast(pl.Datetime("ns")), datetime.datetime.fromisoformat(typed)
        typed = f"'{typed}'"
    elif values.dtype == pl.Duration:
        typed, bound = "'30m'", datetime.timedelta(minutes=30)
    else:
        bound = chain.one_of(*values.drop_nulls())
        typed = repr(bound)
    return f"{name} {sign} {typed}", COMPARISONS[sign](values, bound)


def draw_condition(chain):
    (left, first), (right, second) = draw_comparison(chain), draw_comparison(chain)
    return chain.one_of(
        (left, first),
        (f"not {left}", ~first),
        (f"{left} or {right}", first | second),
        (f"{left} and not {right}", first & ~second),
    )


def take_where(chain):
    typed, passes = draw_condition(chain)
    yield Step("take", [], {"where": typed}, chain.table.filter(passes))


def take_index(chain):
    rows = len(chain.table)
    if not rows:
        raise NoSuchStep
    index = chain.rng.integers(-rows, rows, size=chain.rng.integers(1, rows + 3)).tolist()
    yield Step("take", [], {"index": ",".join(map(str, index))}, chain.table[index])


def sorted_rows(chain, names, descending):
    keys = pl.DataFrame([chain.values(name) for name in names]).with_row_index("row")
    return keys.sort(names, descending=descending, nulls_last=True, maintain_order=True)["row"]


def take_top(chain):
    name = chain.name(lambda dtype: is_number(dtype) or dtype.is_temporal())
    count = chain.one_of(*range(1, len(chain.table) + 1))
    rows = sorted_rows(chain, [name], descending=True)[:count].sort()
    yield Step("take", [], {"top": count, "on": f":{name}"}, chain.table[rows])


def sort(chain):
    names, descending = chain.some_of(chain.names(is_scalar), chain.one_of(1, 2, 3)), chain.one_of(False, True)
    if not names:
        raise NoSuchStep
    options = {"on": [f":{name}" for name in names], "descending": descending}
    yield Step("sort", [], options, chain.table[sorted_rows(chain, names, descending)])


def shuffle(chain):
    seed = int(chain.rng.integers(99))
    yield Step("shuffle", [], {"seed": seed}, chain.table[np.random.RandomState(seed).permutation(len(chain.table))])


def slice_rows(chain):
    typed, rows = chain.one_of(("1:", np.s_[1:]), (":-1", np.s_[:-1]), ("::-1", np.s_[::-1]), ("1::2", np.s_[1::2]))
    yield Step("slice", [typed], {}, chain.table[np.arange(len(chain.table))[rows]])


def concat(chain):
    """The other table has its columns in another order, and may have its times in nanoseconds."""
    schema = {name: chain.table[name].dtype for name in chain.some_of(chain.table.columns, chain.table.width)}
    if "narrow types" not in chain.limits and chain.one_of(False, True):
        schema |= {name: pl.Datetime("ns") for name, dtype in schema.items() if dtype == pl.Datetime}
    other, path = chain.draw_table(schema), chain.new_name("other") + ".parquet"
    chain.save(other, path)
    yield Step("concat", [path], {}, pl.concat([chain.table.cast(schema), other.select(chain.table.columns)]))


def split(chain):
    count = chain.one_of(*range(1, len(chain.table)))
    parts = [chain.table[:count], chain.table[count:]]
    yield Step("split", [], {"counts": f"{count},-1", "parts": "0,1"}, parts[-1], parts)


def shard(chain):
    size = chain.one_of(*range(len(chain.table) // 3 + 1, len(chain.table)))
    parts = list(chain.table.iter_slices(size))
    yield Step("shard", [], {"size": size}, parts[-1], parts)


def keep_or_drop(chain):
    dropped = chain.some_of(chain.table.columns, chain.one_of(*range(1, min(3, chain.table.width))))
    result = chain.table.drop(dropped)
    yield chain.one_of(Step("drop", dropped, {}, result), Step("keep", result.columns, {}, result))


def rename(chain):
    name = chain.one_of(*chain.table.columns)
    yield Step("rename", [f"{name}={chain.new_name(name)}"], {}, chain.table.rename({name: chain.new_name(name)}))


def compute(chain):
    name = chain.name(lambda dtype: True)
    column, choices = chain.table[name], [(name, chain.table[name])]
    if column.dtype.is_signed_integer() or column.dtype.is_float():
        filled = chain.values(name).fill_null(1)
        choices += [(f"{name} - 3", column - 3), (f"where(ismissing({name}), 1, {name})", filled)]
    if column.dtype == pl.Datetime:
        choices += [(f"{name} + '36h'", column.dt.offset_by("36h"))]
    typed, result = chain.one_of(*choices)
    target = chain.one_of(name, chain.new_name(name))
    yield Step("compute", [f"{target} = {typed}"], {}, chain.table.with_columns(result.alias(target)))


def compute_condition(chain):
    typed, passes = draw_condition(chain)
    target = chain.new_name("flag")
    yield Step("compute", [f"{target} = {typed}"], {}, chain.table.with_columns(passes.alias(target)))


def has_small_values(chain, name):
    return chain.values(name).cast(pl.Float64).abs().fill_null(0).le(10_000).all()


def cast(chain):
    name = chain.name(lambda dtype: is_number(dtype) or dtype == pl.Boolean)
    if not has_small_values(chain, name):
        raise NoSuchStep
    floats, integers = [pl.Float64], [pl.Int64]
    if "narrow types" not in chain.limits:
        floats, integers = [*floats, pl.Float32], [*integers, pl.Int32]
    dtype = chain.one_of(*floats) if chain.table[name].dtype.is_float() else chain.one_of(*floats, *integers)
    yield Step("cast", [], {"key": name, "dtype": str(dtype).lower()}, chain.table.cast({name: dtype}))


def reduce_groups(chain):
    group = chain.name(lambda dtype: is_scalar(dtype) and not dtype.is_float())
    method = chain.one_of("sum", "min", "max")
    if method == "sum":
        names = chain.names(lambda dtype: dtype in (pl.Int64, pl.Int16, pl.Float64))
    else:
        names = chain.names(lambda dtype: is_number(dtype) or dtype.is_temporal())
    names = [name for name in names if name != group and chain.has_plain_gaps(name)]
    if not names or chain.table.is_empty():
        raise NoSuchStep
    groups = pl.DataFrame([chain.values(name) for name in (group, *names)]).group_by(group)
    result = getattr(groups, method)().sort(group, nulls_last=True)
    yield Step("reduce", [method], {"key": names, "groups": f":{group}"}, result)


def remap_ids(chain):
    name = chain.name(lambda dtype: dtype.is_integer() or dtype == pl.String)
    ids = chain.table[name].rank("dense").cast(pl.Int64) - 1
    yield Step("remap-ids", [], {"key": name, "map": "map"}, None)
    yield Step("drop", ["map"], {}, chain.table.with_columns(ids))


def one_hot(chain):
    name = chain.name(is_text)
    column = chain.table[name]
    classes = column.dtype.categories if column.dtype == pl.Enum else column.drop_nulls().unique().sort()
    if "matrices" in chain.limits or column.null_count() == len(column):
        raise NoSuchStep
    matrix = np.column_stack([(column == each).fill_null(False) for each in classes]).astype(np.float32)
    yield Step("one-hot", [], {"key": name}, None)
    yield Step("drop", [f"{name}_classes"], {}, chain.table.with_columns(pl.Series(name, matrix)))


def standardize(chain):
    name = chain.name(lambda dtype: dtype in (pl.Int64, pl.Float64))
    values, target = chain.values(name), chain.new_name(ROUNDED)
    if not has_small_values(chain, name) or values.null_count() == len(values):
        raise NoSuchStep
    result = (chain.table[name] - values.mean()) / (values.std(ddof=0) or 1)
    options = {"key": name, "as": target}
    yield Step("normalize", ["standardize"], options, chain.table.with_columns(result.alias(target)))


STEPS = (
    *(take_where, take_index, take_top, sort, shuffle, slice_rows, concat, split, shard),
    *(keep_or_drop, rename, compute, compute_condition, cast, reduce_groups, remap_ids, one_hot, standardize),
)


def draw_chain(seed, columns, limits=()):
    """Four of `STEPS`. Successive seeds try each of them in turn, so that a few seeds cover them all."""
    chain = Chain(seed, columns, limits)
    for turn in range(4):
        draw_steps = STEPS[(seed + 5 * turn) % len(STEPS)] if turn % 2 else chain.one_of(*STEPS)
        while not chain.extend(draw_steps):
            draw_steps = chain.one_of(*STEPS)
    return chain
