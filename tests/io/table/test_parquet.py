"""Parquet as pyarrow, pandas, Polars and Spark write it."""

import json
import os
import subprocess
import sys
import uuid
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from peak_memory import ALLOWANCE_MIB, peak_mib

NAN = np.nan


def save(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def read(cli, arguments):
    """The arrays that from-table gives, and its notes."""
    notes = cli(f"from-table {arguments} -o out.npz").err
    return dict(np.load("out.npz")), notes


def as_lists(arrays):
    return {key: values.tolist() for key, values in arrays.items()}


def unreadable(cli, path):
    return {each["key"]: each["reason"] for each in json.loads(cli(f"info {path} --json").out)["unreadable"]}


COLUMNS = {
    "uint64": (pa.array([2**64 - 1, 0], pa.uint64()), np.array([2**64 - 1, 0], np.uint64), ""),
    "bool": ([True, False], np.array([True, False]), ""),
    "float16": (np.float16([1.5, -2]), np.float16([1.5, -2]), ""),
    "null float": (pa.array([None, 2], pa.float32()), np.float32([NAN, 2]), ""),
    "null int": (pa.array([None, 2], pa.int8()), np.array([NAN, 2]), ""),
    "null bool": ([None, True], np.array([NAN, 1]), ""),
    "null id": ([None, 2**53 + 1], np.array(["<NA>", str(2**53 + 1)]), ""),
    "all null": (pa.nulls(2), np.array([NAN, NAN]), ""),
    "text": (["é", None, ""], np.array(["é", "<NA>", ""]), ""),
    "binary": ([b"ab", b"c"], np.array(["ab", "c"]), ""),
    "fixed binary": (pa.array([b"\xff\0", b"ab"], pa.binary(2)), np.uint8([[255, 0], [97, 98]]), ""),
    "uuid": (pa.array([uuid.UUID(int=2**100).bytes], pa.uuid()), np.array([str(uuid.UUID(int=2**100))]), ""),
    "date": ([date(2024, 1, 31), None], np.array(["2024-01-31", "NaT"], "M8[D]"), ""),
    "zone": (pa.array([0, None], pa.timestamp("ms", "Asia/Tokyo")), np.array([0, "NaT"], "M8[ms]"), "UTC"),
    "duration": ([timedelta(seconds=1), None], np.array([10**6, "NaT"], "m8[us]"), ""),
    "time": (pa.array([time(0, 1)], pa.time32("ms")), np.array([60_000], "m8[ms]"), ""),
    "decimal": ([Decimal("0.07"), Decimal("1234.56"), None], np.array([0.07, 1234.56, NAN]), ""),
    "long decimal": (pa.array([Decimal("0.1")], pa.decimal128(38, 18)), np.array([0.1]), ""),
    "whole decimal": (pa.array([2**60 + 1], pa.decimal128(38, 0)), np.array([2**60 + 1]), ""),
    "huge decimal": (pa.array([10**30], pa.decimal128(38, 0)), np.array([str(10**30)]), "read as text"),
    "lists": ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]]), ""),
    "null list": ([None, [3, None], [5, 6]], np.array([[NAN, NAN], [3, NAN], [5, 6]]), ""),
    "nested": ([[[1.0], [2.0]], [[3.0], [4.0]]], np.arange(1.0, 5).reshape(2, 2, 1), ""),
    "text lists": ([["a", "b"]], np.array([["a", "b"]]), ""),
    "fixed": (pa.array([[1, 2]], pa.list_(pa.float32(), 2)), np.float32([[1, 2]]), ""),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3, 4))), np.ones((2, 3, 4)), ""),
    "no text": (pa.array([], pa.string()), np.array([], str), ""),
    "empty lists": ([[], []], np.zeros((2, 0)), ""),
    "no rows": (pa.array([], pa.int16()), np.int16([]), ""),
}


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("kind", COLUMNS)
def test_each_type(cli, kind, statistics):
    cells, expected, note = COLUMNS[kind]
    save("t.parquet", {"a": cells}, write_statistics=statistics, row_group_size=2)
    arrays, notes = read(cli, "t.parquet")
    assert_array_equal(arrays["a"], expected, strict=True)
    assert note in notes if note else "t.parquet" not in notes


@pytest.mark.parametrize(("moment", "unit"), [("2009-03-01T00:00:00.000000001", "ns"), ("9999-12-31", "us")])
def test_int96_neither_wraps_nor_rounds(cli, moment, unit):
    expected = np.array([moment, "NaT"], f"M8[{unit}]")
    save("t.parquet", {"a": expected}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_array_equal(read(cli, "t.parquet")[0]["a"], expected, strict=True)


def test_unreadable_columns_hide_no_others(cli):
    columns = {
        "ragged": [[[1]], [[2, 3, 4]]],
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "image": [b"\x89PNG", b"\xff"],
        "point": pa.array(
            [{"x": 1.5, "tags": [{"id": 1}, {"id": 2}]}, None],
            pa.struct({"x": pa.float64(), "tags": pa.list_(pa.struct({"id": pa.int64()}))}),
        ),
        "point.x": [7, 8],
    }
    save("t.parquet", columns)
    assert list(unreadable(cli, "t.parquet")) == ["ragged", "map", "image"]
    for output in ("t.npz", "t.h5", "t.csv"):
        message = cli.refuses(f"convert t.parquet -o {output}")
        assert "'ragged' is nested lists of different lengths" in message
        assert "drop" in message
    cli("drop t.parquet ragged map image -o out.npz")
    arrays = dict(np.load("out.npz"))
    np.testing.assert_equal(arrays, {"point/x": [1.5, NAN], "point/tags/id": [[1, 2], [NAN, NAN]], "point.x": [7, 8]})
    assert "lengths" in cli.refuses("convert t.parquet:ragged -o a.npy")
    assert "a map" in cli.refuses("from-table t.parquet --columns map -o a.npz")
    assert list(read(cli, "t.parquet --columns point")[0]) == ["point/x", "point/tags/id"]


def test_options(cli):
    save("t.parquet", {"a": [2**60 + 1, None], "b": ["x", None], "c": ["1", "2"], "d": ["2024-01-31", None]})
    arrays, _ = read(cli, "t.parquet --names id,b,c,d --columns c,0,B,d --types c=uint8,d=date --missing -1")
    assert as_lists(arrays) == {"c": [1, 2], "id": [2**60 + 1, -1], "b": ["x", "-1"], "d": [date(2024, 1, 31), None]}
    assert arrays["c"].dtype == np.uint8
    for options, words in {
        "--delimiter ,": "for text tables",
        "--header no": "for text tables",
        "--names a": "4 columns",
        "--columns e": "no column 'e'",
        "--date-format %d": "for text tables",
        "--types a=float64": "does not fit",
        "--types a=date": "cannot be read as",
        "--types b=float32": "'b'",
    }.items():
        assert words in cli.refuses(f"from-table t.parquet {options} -o bad.npz")


def test_a_categorical_keeps_its_order_and_unused_values(cli):
    frame = pd.DataFrame({"size": pd.Categorical(["s", None, "l", "s"], ["s", "m", "l"], ordered=True)})
    frame.to_parquet("t.parquet", row_group_size=2)
    cli("slice t.parquet 1: -o u.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("u.parquet"), frame[1:].reset_index(drop=True))


def test_polars(cli):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"id": ["b", "a", None], "kind": ["u", "v", "u"], "row": [[1, 2], [3, 4], [5, 6]]})
    frame.cast({"kind": pl.Categorical, "row": pl.Array(pl.Int8, 2)}).write_parquet("t.parquet")
    assert as_lists(read(cli, "t.parquet --missing ?")[0]) == frame.fill_null("?").to_dict(as_series=False)


def test_a_folder_of_parts(cli):
    save("t/part-10.parquet", {"a": [2.5], "b": ["z"]})
    save("t/part-2.parquet", {"a": pa.array([1], pa.int32())})
    save("t/part-3.parquet", {"a": pa.array([], pa.string())})
    save("t/_temporary/0/part-1.parquet", {"a": [9]})
    for name in ("_SUCCESS", ".part-2.parquet.crc", "part-4.parquet"):
        Path("t", name).touch()
    arrays, notes = read(cli, "t")
    assert as_lists(arrays) == {"a": [1, 2.5], "b": ["<NA>", "z"]}
    assert "absent from t/part-2.parquet, so their values there are missing: t: 'b'" in notes
    cli("convert t:a -o a.npy")
    assert np.load("a.npy").tolist() == [1, 2.5]
    cli("check t")


def test_parts_are_matched_by_name_though_none_has_every_column(cli):
    required = pa.schema([("id", pa.int8()), pa.field("old", pa.int64(), nullable=False), ("clash", pa.int8())])
    save("t/0.parquet", pa.table({"id": [1], "old": [2**60 + 1], "clash": [0]}, required))
    save("t/1.parquet", {"tags": [[1], [2, 3]], "id": [2, 300], "clash": ["x", "y"], "at": [{"x": 1}, None]})
    save("t/2.parquet", {"id": [4], "at": [{"y": Decimal("0.5"), "x": 2}]})
    save("t/3.parquet", {"id": [5], "at": [None], "tags": [None]})
    cli("drop t clash -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {
        "id": [1, 2, 300, 4, 5],
        "old": [2**60 + 1, None, None, None, None],
        "tags": [None, [1], [2, 3], None, None],
        "at": [None, {"x": 1, "y": None}, None, {"x": 2, "y": Decimal("0.5")}, None],
    }
    assert as_lists(read(cli, "t --columns id")[0]) == {"id": [1, 2, 300, 4, 5]}


def test_hive_partitions(cli):
    save("t/year=9/city=S%C3%A3o%2FP/zip=007/000000_0", {"a": [1, 2]})
    save("t/year=10/city=__HIVE_DEFAULT_PARTITION__/zip=8/000000_0", {"a": [3]})
    assert as_lists(read(cli, "t --missing none")[0]) == {
        "a": [1, 2, 3],
        "year": [9, 9, 10],
        "city": ["São/P", "São/P", "none"],
        "zip": ["007", "007", "8"],
    }


def test_partitions_stay_distinct_and_as_typed(cli):
    for version in ("1.10", "2.0"):
        save(f"t/ver={version}/0.parquet", {"a": [1]})
    assert as_lists(read(cli, "t")[0])["ver"] == [1.1, 2]
    assert as_lists(read(cli, "t --types ver=str")[0])["ver"] == ["1.10", "2.0"]
    save("t/ver=1.1/0.parquet", {"a": [1]})
    assert as_lists(read(cli, "t")[0])["ver"] == ["1.1", "1.10", "2.0"]


def test_numbers_that_no_one_type_holds_can_be_text(cli):
    save("t/0.parquet", {"a": [2**53 + 1]})
    save("t/1.parquet", {"a": [0.5]})
    assert "t/0.parquet has int64" in cli.refuses("from-table t -o out.npz")
    assert as_lists(read(cli, "t --types a=str")[0]) == {"a": [str(2**53 + 1), "0.5"]}


def test_parts_that_do_not_belong_together_are_refused_by_name(cli):
    save("t/0.parquet", {"a": [1], "b": [1]})
    save("t/1.parquet", {"a": ["x"], "b": [2]})
    assert "int64 in t/0.parquet, string in t/1.parquet" in cli.refuses("convert t -o a.npz")
    cli("convert t:b -o b.npy")
    save("t/1.parquet", {"c": [1]})
    assert "t/0.parquet has a, b, and no other part" in cli.refuses("info t")
    Path("t/1.parquet").write_text("Not found")
    assert "1.parquet: this is not a Parquet file" in cli.refuses("info t")
    Path("t/_delta_log").mkdir()
    assert "Delta Lake" in cli.refuses("info t")


def test_damage_is_one_message_and_spares_the_other_row_groups(cli):
    save("t.parquet", {"a": np.arange(300)}, row_group_size=100, write_page_checksum=True)
    whole = Path("t.parquet").read_bytes()
    for size in (30, len(whole) // 2, len(whole) - 1):
        Path("cut.parquet").write_bytes(whole[:size])
        assert "damaged or cut short" in cli.refuses("info cut.parquet")
    Path("t.parquet").write_bytes(whole[:60] + b"\x55" * 8 + whole[68:])
    cli("info t.parquet")
    cli("slice t.parquet 150:152 -o a.npy")
    assert np.load("a.npy").tolist() == [150, 151]
    message = cli.refuses("convert t.parquet -o b.npy")
    assert "t.parquet: this Parquet file is damaged" in message
    assert len(message.splitlines()) == 1


def test_a_footer_that_would_make_arrow_abort_is_refused(cli):
    save("t.parquet", {"a": [1, None]})
    optional, required = b"\x25\x02\x18\x01a", b"\x25\x00\x18\x01a"
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes().replace(optional, required))
    done = subprocess.run([sys.executable, "-m", "tensorprep", "info", "t.parquet"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "damaged" in done.stderr


def test_a_selection_under_a_small_budget(cli):
    rng = np.random.default_rng(0)
    rows, ids, index = rng.random((3000, 3)), rng.integers(0, 99, 3000).astype(str), rng.integers(0, 3000, 200)
    save("t.parquet", {"rows": rows.tolist(), "ids": ids}, row_group_size=700)
    np.save("index.npy", index)
    cli("take t.parquet --index index.npy --memory 64K -o out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), {"rows": rows[index], "ids": ids[index]})


def test_one_huge_row_group_streams(cli):
    values = pa.FixedSizeListArray.from_arrays(np.arange(24 << 20), 64)
    save("t.parquet", {"a": values}, use_dictionary=False, compression="none", row_group_size=1 << 30)
    assert peak_mib("reduce t.parquet sum --axis 0 --memory 16M -o sum.npy") < 16 + ALLOWANCE_MIB
    assert np.load("sum.npy").sum() == (24 << 20) * ((24 << 20) - 1) // 2
    os.remove("t.parquet")


def test_pandas_is_never_imported(cli):
    columns = {
        kind: pa.array(cells)[:1] for kind, (cells, _, _) in COLUMNS.items() if len(cells) and kind != "null list"
    }
    nested = {"ragged": [[1, None], None, []], "point": [{"x": Decimal(1), "y": [["a"], []]}, None, {}]}
    pd.DataFrame(nested, pd.RangeIndex(1, 4)).to_parquet("nested.parquet")
    save("t/day=2024-01-31/0.parquet", columns | {"kind": pa.array(["a"]).dictionary_encode()})
    script = """if True:
        import sys
        from tensorprep.cli.process import run_command
        assert not any(run_command(["convert", "t", "-o", name]) for name in ("u.parquet", "u.csv"))
        assert not run_command(["shuffle", "nested.parquet", "--seed", "0", "-o", "u.parquet"])
        assert not {"pandas", "pyarrow.dataset"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_pipeline_reruns_when_a_part_changes(cli):
    def run():
        cli("run p.yaml --report report.json --depfile p.d")
        (task,) = json.loads(Path("report.json").read_text())["tasks"]
        return task["status"], np.load("a.npy").tolist()

    Path("p.yaml").write_text("input: t:a\noutput: a.npy\n")
    save("t/year=1/0.parquet", {"a": [1]})
    assert [run(), run()] == [("ran", [1]), ("fresh", [1])]
    save("t/year=1/0.parquet", {"a": [2]})
    assert run() == ("ran", [2])
    save("t/year=1/1.parquet", {"a": [3]})
    assert run() == ("ran", [2, 3])
    os.remove("t/year=1/0.parquet")
    assert run() == ("ran", [3])
    os.utime("t/year=1/1.parquet")
    assert run() == ("fresh", [3])
    os.rename("t/year=1", "t/year=2")
    assert run() == ("ran", [3])


def test_a_depfile_covers_the_parts(cli):
    Path("p.yaml").write_text("input: t:a\noutput: a.npy\n")
    save("t/sub/0.parquet", {"a": [1]})
    cli("run p.yaml --depfile p.d")
    assert {"t:", "t/sub:", "t/sub/0.parquet:"} <= set(Path("p.d").read_text().split())
    os.rename("t/sub", "t/year=1")
    cli("run p.yaml --depfile p.d")
    assert "=" not in Path("p.d").read_text()
    assert ".tensorprep/always:" in Path("p.d").read_text().split()


def test_a_job_waits_for_the_parts_that_another_writes(cli):
    np.savez("in.npz", a=np.arange(4))
    jobs = "  whole: {input: t, output: a.npy}\n  part: {input: in.npz, output: t/0.parquet}\n"
    Path("p.yaml").write_text(f"jobs:\n{jobs}")
    cli("run p.yaml")
    assert np.load("a.npy").tolist() == [0, 1, 2, 3]
