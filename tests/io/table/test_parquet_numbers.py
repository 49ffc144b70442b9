"""The chunks of numbers that we encode ourselves read back, in pyarrow and Polars, as pyarrow's own do."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tensorprep.backend import native
from tensorprep.io.table import parquet_numbers
from tensorprep.io.table.parquet_numbers import try_encode_numbers

pytestmark = pytest.mark.skipif(native.kernels is None, reason="pyarrow then encodes every column")


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(parquet_numbers, "_LEAST_ROWS", 2)
    monkeypatch.setattr(parquet_numbers, "_PAGE_ROWS", 1001)


def make_table(rows, seed):
    rng = np.random.default_rng(seed)
    runs = np.repeat(rng.integers(0, 300, rows), rng.choice([1, 1, 7, 8, 9, 15, 16, 70], rows))[:rows]
    columns = {
        "constant": np.full(rows, 7),
        "runs": runs,
        "sorted": np.sort(runs).astype(np.int32),
        "negative": (rng.integers(0, 5, rows) - 2**31).astype(np.int32),
        "top": 2**63 - 1 - rng.integers(0, 600, rows),
        "hashes": rng.choice(np.array([-(2**63), 2**63 - 1, *rng.integers(-(2**62), 2**62, 9)]), rows),
        "distinct": rng.permutation(rows),
        "a.b": rng.random(rows),
        "text": [f"r{each}" for each in runs],
        "zeros": rng.choice([0.0, -0.0], rows),
        "from zero": rng.choice([0.0, 0.5, np.inf], rows).astype(np.float32),
        "lists": [[1] * (each % 3) for each in runs],
        "nan": np.where(runs % 2, np.nan, 1.5),
        "gaps": pa.array(runs, mask=runs % 3 == 0),
        "late": pa.array(rng.random(rows), mask=np.arange(rows) < rows * 0.6),
        "none": pa.nulls(rows, pa.int32()),
        "day": runs.astype("M8[D]"),
        "time": pa.array(rng.integers(0, 2**60, rows), pa.timestamp("ns", "UTC")),
    }
    table = pa.table(columns)
    return table.cast(table.schema.set(1, table.schema.field(1).with_nullable(False)))


@pytest.mark.parametrize(("rows", "compress"), [(2, "fast"), (9, "none"), (1001, "small"), (5003, "fast")])
def test_values_and_statistics_equal_pyarrows(cli, rows, compress):
    table = make_table(rows, seed=rows)
    pq.write_table(table, "in.parquet")
    cli(f"convert in.parquet --compress {compress} -o out.parquet")
    got, want = (pq.read_table(name, page_checksum_verification=True) for name in ("out.parquet", "in.parquet"))
    assert got.schema == want.schema
    assert repr(got.drop(["time"]).to_pydict()) == repr(want.drop(["time"]).to_pydict())  # this tells -0.0 from 0.0
    assert pl.read_parquet("out.parquet").equals(pl.read_parquet("in.parquet"))
    ours, theirs = (pq.read_metadata(name).row_group(0) for name in ("out.parquet", "in.parquet"))
    for column in range(table.num_columns):
        assert describe(ours.column(column)) == describe(theirs.column(column)), table.column_names[column]


def describe(chunk):
    found = chunk.statistics
    return found and repr((found.null_count, found.has_min_max and (found.min_raw, found.max_raw)))


def test_which_columns_are_encoded_here_and_get_a_dictionary():
    table = make_table(5003, seed=0)
    chunks = {each.name: try_encode_numbers(each, table[each.name], "none", repeats=True) for each in table.schema}
    assert [name for name, chunk in chunks.items() if chunk is None] == ["text", "lists", "nan", "none"]
    sizes = {name: sum(map(len, chunk.pieces)) for name, chunk in chunks.items() if chunk}
    assert [name for name, size in sizes.items() if size > 4 * len(table)] == ["distinct", "a.b", "time"]
    assert sizes["constant"] < 300
