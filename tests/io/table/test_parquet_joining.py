"""Row groups that are encoded apart give the file that pyarrow would have written."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.table import arrow_writer, parquet_writer, thrift
from tensorprep.io.table.parquet_joining import EncodedGroup, join_groups, split_chunks


def make_table(rows):
    rng = np.random.default_rng(0)
    columns = {f"n{number}": rng.integers(-(10**number), 9, rows) for number in range(16)}
    lists = [[{"a": 0.5, "b": "é" * (row % 3)}] * (row % 4) if row % 5 else None for row in range(rows)]
    return pa.table({**columns, "lists": lists, "flag": rng.random(rows) < 0.5}, metadata={"note": "x" * 300})


def encode(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, use_dictionary=["n0", "n1"], write_page_index=False, **options)
    return sink.getvalue()


def split_footer(file):
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return file[:start], file[start:-8]


def test_a_footer_is_encoded_as_it_was():
    _, footer = split_footer(encode(make_table(40), row_group_size=2))
    assert thrift.encode_struct(thrift.read_struct(io.BytesIO(footer))) == footer


@pytest.mark.parametrize("groups", [1, 2, 17])
def test_joined_files_equal_one_written_whole(tmp_path, groups):
    table, path = make_table(7 * groups), tmp_path / "joined.parquet"
    path.touch()
    with OutputFile(str(path)) as output:
        files = (memoryview(encode(table.slice(start, 7))) for start in range(0, len(table), 7))
        join_groups(memoryview(encode(table[:0])), (EncodedGroup(7, split_chunks(each)) for each in files), output)
    whole = encode(table, row_group_size=7)
    assert split_footer(path.read_bytes())[0] == split_footer(whole)[0]
    got, want = (pq.read_metadata(each).to_dict() for each in (path, io.BytesIO(whole)))
    assert got | {"serialized_size": 0} == want | {"serialized_size": 0}
    assert pl.read_parquet(path).equals(pl.from_arrow(table))


def test_threads_and_budget_change_no_byte(cli, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_ROW_GROUP_BYTES", 1 << 12)
    monkeypatch.setattr(arrow_writer, "_BATCH_BYTES", 1 << 12)
    pq.write_table(make_table(900), "in.parquet")
    for number, options in enumerate(
        ["--memory 8M --threads 1", "--memory 200M --threads 2", "--memory 4G --threads 4"]
    ):
        cli(f"convert in.parquet {options} -o {number}.parquet")
    assert len({Path(f"{number}.parquet").read_bytes() for number in range(3)}) == 1
    assert pq.read_metadata("0.parquet").num_row_groups > 5
    assert pq.read_table("0.parquet", page_checksum_verification=True).equals(pq.read_table("in.parquet"))
