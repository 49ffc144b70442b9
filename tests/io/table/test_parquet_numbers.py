"""The chunks of numbers that we encode or decode ourselves, against those of pyarrow and Polars."""

from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tensorprep.backend import native
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.storage.input_file import open_file
from tensorprep.io.table import parquet_decoder, parquet_encoder
from tensorprep.io.table.parquet_encoder import try_encode_numbers

pytestmark = pytest.mark.skipif(native.kernels is None, reason="pyarrow then does every column")


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(parquet_encoder, "_LEAST_ROWS", 2)
    monkeypatch.setattr(parquet_decoder, "_LEAST_ROWS", 2)
    monkeypatch.setattr(parquet_encoder, "_PAGE_ROWS", 1001)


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


@pytest.mark.parametrize(("distinct", "has_dictionary"), [(1500, True), (1501, False)])
def test_hashing_stops_at_a_limit(monkeypatch, distinct, has_dictionary):
    monkeypatch.setattr(parquet_encoder, "_MOST_HASHED", 1500)
    cells = pa.chunked_array([np.arange(9000) % distinct / 7])
    chunk = try_encode_numbers(pa.field("x", cells.type), cells, "none", repeats=True)
    assert (sum(map(len, chunk.pieces)) < cells.nbytes) == has_dictionary


def decode(path, name):
    """Returns the column's first chunk, or None if that is left to pyarrow."""
    opened = pq.ParquetFile(path)
    place = [each.path for each in opened.schema].index(name)
    chunk, has_levels = opened.metadata.row_group(0).column(place), opened.schema.column(place).max_definition_level > 0
    with Runtime(Settings()).active():
        field = opened.schema_arrow.field(name)
        return parquet_decoder.try_decode_numbers(
            open_file(path), chunk, field, chunk.num_values, has_levels=has_levels
        )


def spell(cells):
    return cells.type, repr(
        cells.view(pa.int64()).to_pylist() if pa.types.is_timestamp(cells.type) else cells.to_pylist()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"data_page_version": "1.0"},
        {"data_page_version": "2.0", "write_page_checksum": True},
        {"data_page_version": "1.0", "use_dictionary": False},
        {"data_page_version": "2.0", "dictionary_pagesize_limit": 900},
        {"version": "1.0", "coerce_timestamps": "us", "allow_truncated_timestamps": True},
        "polars",
    ],
    ids=str,
)
def test_decoding_equals_pyarrows(cli, options):
    table = make_table(3001, seed=1).drop(["text", "lists"])
    if options == "polars":
        pl.from_arrow(table).write_parquet("in.parquet", compression="snappy", data_page_size=2000)
    else:
        pq.write_table(table, "in.parquet", data_page_size=2000, write_batch_size=300, **options)
    expected = pq.read_table("in.parquet")
    for name in set(table.column_names) - {"none"}:
        assert spell(decode("in.parquet", name)) == spell(expected[name].combine_chunks()), name


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.arange(99), {"compression": "zstd"}),
        (np.arange(99), {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}),
        (np.arange(99.0), {"use_dictionary": False, "column_encoding": "BYTE_STREAM_SPLIT"}),
        (np.arange(99, dtype=np.int16), {}),
        (np.arange(99).astype("M8[ns]"), {"use_deprecated_int96_timestamps": True}),
    ],
)
def test_other_chunks_are_left_to_pyarrow(cli, values, options):
    pq.write_table(pa.table({"x": values}), "in.parquet", **options)
    assert decode("in.parquet", "x") is None
    cli("convert in.parquet -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["x"], values, strict=True)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("has_checksums", [False, True])
def test_a_damaged_chunk_is_left_to_pyarrow_or_read_as_it_would(cli, version, has_checksums):
    table = make_table(60, seed=2).select(["gaps"])
    options = {"data_page_version": version, "write_page_checksum": has_checksums, "write_statistics": False}
    pq.write_table(table, "in.parquet", **options)
    whole, refused = Path("in.parquet").read_bytes(), 0
    for place in range(4, 4 + pq.read_metadata("in.parquet").row_group(0).column(0).total_compressed_size):
        Path("bad.parquet").write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        cells = decode("bad.parquet", "gaps")
        refused += cells is None
        if cells is not None:
            expected = table
            with suppress(OSError):  # the damage may be in a field that we do not need
                expected = table if has_checksums else pq.ParquetFile("bad.parquet").read(use_threads=False)
            assert spell(cells) == spell(expected["gaps"].combine_chunks()), place
    assert refused > 20


@pytest.mark.parametrize(
    ("encoded", "codes"),
    [
        ([3, 0b101, 4, 1], [1, 0, 1, 0, 0, 0, 0, 0, 1, 1]),
        ([5, 0b101, 0b11], [1, 0, 1, 0, 0, 0, 0, 0, 1, 1]),
        ([9, 0b101, 0b11], None),  # it claims four groups
        ([5, 0b101, 0b11, 2, 1], None),
        ([22, 1], None),
        ([18, 1], None),
        ([20, 2], None),
    ],
)
def test_runs_must_add_up_to_their_bytes_and_count(encoded, codes):
    with nullcontext() if codes else pytest.raises(ValueError):
        assert native.decode_runs(np.uint8(encoded), 1, 10).tolist() == codes
