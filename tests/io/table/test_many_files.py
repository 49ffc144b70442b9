"""`from-table` on several files, with more spellings of a gap, with globs for columns, and on Zstandard."""

import io
import os
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

import tensorprep
from tensorprep.io.table import text_table


def write(*texts):
    for number, text in enumerate(texts):
        Path(f"day_{number}.csv").write_text(text)


def read(cli, arguments="day_*.csv"):
    read.notes = cli(f"from-table {arguments} -o out.parquet").err
    return pq.read_table("out.parquet").to_pydict()


def refusal(cli, arguments="day_*.csv"):
    return cli.refuses(f"from-table {arguments} -o out.parquet")


CELLS = [["1", "22"], ["007", "1"], [""], ["0.5", ""], ["a1", "b2"], ["true", "false"], [str(2**63)]]


@pytest.mark.parametrize("seed", range(12))
def test_many_files_read_as_their_rows_do_in_one(cli, seed):
    rng = np.random.default_rng(seed)
    days = [
        pd.DataFrame({name: rng.choice(CELLS[rng.integers(len(CELLS))], rows) for name in "abcd"}).assign(
            day=rng.choice(["", "2024-01-31", "2024-02-01 10:30"]), n=range(rows)
        )
        for rows in rng.choice([0, 1, 3, 120], 3)
    ]
    write(*(day[rng.permutation(day.columns) if n else day.columns].to_csv(index=False) for n, day in enumerate(days)))
    pd.concat(days).to_csv("all.csv", index=False)
    expected, schema = read(cli, "all.csv --header yes"), pq.read_schema("out.parquet")
    assert read(cli, "day_*.csv --memory 8M") == expected
    assert pq.read_schema("out.parquet").types == schema.types


def test_files_come_in_natural_order_or_as_listed(cli):
    write(*(f"n,name\n{number},x\n" for number in range(40)))
    assert read(cli)["n"] == list(range(40))
    assert read(cli, "day_10.csv day_?.csv")["n"] == [10, *range(10)]
    assert read(cli, "day_1?.csv:n") == {"n": list(range(10, 20))}
    assert tensorprep.from_table([Path("day_3.csv"), "day_2?.csv"])["n"].tolist() == [3, *range(20, 30)]
    assert "no input matches" in refusal(cli, "night_*.csv")


@pytest.mark.parametrize("header", ["n,name\n", ""])
def test_a_file_takes_the_layout_of_the_one_before_only_if_it_begins_alike(cli, monkeypatch, header):
    find_layout, calls = text_table.find_layout, []
    monkeypatch.setattr(text_table, "find_layout", lambda *args, **more: calls.append(1) or find_layout(*args, **more))
    write(header + "1,x\n" * 100, header + "2,y\n", header + ",z\n")
    assert [values[-3:] for values in read(cli).values()] == [[1, 2, None], ["x", "y", "z"]]
    assert len(calls) == 1
    Path("day_3.csv").write_text("name,n\nw,4\n")
    assert read(cli)["n"][-1] == 4 if header else "day_3.csv has a header" in refusal(cli)


def test_one_file_settles_the_order_of_day_and_month_for_all(cli):
    write("day,n\n01/02/2024,1\n", "day,n\n13/02/2024,2\n")
    assert read(cli)["day"] == [date(2024, 2, 1), date(2024, 2, 13)]


def test_a_column_that_a_file_lacks_has_gaps_there(cli):
    write("a\n1\n", "b,a,c\nx,2,5\n", "a,b\n3,y\n")
    assert read(cli) == {"b": [None, "x", "y"], "a": [1, 2, 3], "c": [None, 5, None]}
    assert "'b' in day_0.csv" in read.notes
    assert read(cli, "day_*.csv --columns c") == {"c": [None, 5, None]}


def test_row_numbers_that_start_again_are_left_out(cli):
    write(",a\n0,5\n1,6\n", ",a\n0,7\n")
    assert read(cli) == {"a": [5, 6, 7]}


def test_names_serve_where_only_the_first_file_has_a_header(cli):
    write("a,b\n1,2\n", "3,4\n5,6\n")
    assert read(cli, "day_*.csv --names x,y") == {"x": [1, 3, 5], "y": [2, 4, 6]}


@pytest.mark.parametrize(
    ("first", "second", "options", "problem"),
    [
        ("a,b\n1,2\n", "3,4\n", "", "day_0.csv has a header, and day_1.csv has none"),
        ("a,b\n1,2\n", "a,B\n3,4\n", "", "day_0.csv has b, where day_1.csv has B"),
        ("c1,b\n1,2\n", "c1,c2\n3,4\n", "--columns c*", "day_1.csv has c2"),
        ("1,2\n", "3,4,5\n", "", "day_1.csv has 3 columns and day_0.csv has 2"),
        ("a,b\n1,2\n", "b,a\n3,4\n", "--names x,y", "different headers"),
        ("a,b\n1,2\n", "a;b\n1.500;4\n", "", "semicolons"),
        ("a,b\n1,2\n", "a,b\n3,4\nx,5\n", "--types a=int8", "line 3 of day_1.csv"),
        ("a,b\n1,2\n", "a,b\n3,4\n5\n6,7\n", "", "day_1.csv: line 3"),
        ("a,b\n1,2\n", "", "", "day_1.csv: the file is empty"),
    ],
)
def test_files_that_are_not_one_table_are_refused_by_name(cli, first, second, options, problem):
    write(first, second)
    assert problem in refusal(cli, f"day_*.csv {options}")


def test_parquet_files_are_joined_too_but_not_with_text(cli):
    pq.write_table(pa.table({"a": [1], "b": ["x"]}), "day_2.parquet")
    pq.write_table(pa.table({"b": ["y"], "a": [0.5]}), "day_10.parquet")
    assert read(cli, "day_*.parquet") == {"a": [1, 0.5], "b": ["x", "y"]}
    write("a,b\n1,x\n")
    assert "only one of" in refusal(cli, "day_*")


def test_a_rerun_notices_a_file_that_is_added_or_removed(cli):
    write("a,n\n1,x\n", "a,n\n2,x\n")
    Path("p.yaml").write_text("steps: [from-table: [day_0.csv, 'day_[1-9].csv']]\noutput: out.npz")

    def run():
        cli("run p.yaml")
        return np.load("out.npz")["a"].tolist(), os.stat("out.npz").st_mtime_ns

    assert run() == run()
    Path("day_2.csv").write_text("a,n\n3,x\n")
    assert run()[0] == [1, 2, 3]
    os.remove("day_1.csv")
    assert run()[0] == [1, 3]


@pytest.mark.parametrize("delimiter", [",", ", ", "\t"])
def test_other_spellings_of_a_gap_count_in_every_type(cli, delimiter):
    text = "n,x,day,town\nunknown,-999.0,?,?\n-999,0.5,2024-01-31,Rome\n3,?,-999,unknown\n-9990,1,2024-02-01,why?\n"
    write(text.replace(",", delimiter))
    expected = pd.read_csv(io.StringIO(text), na_values=["?", -999, "unknown"], dtype_backend="pyarrow")
    expected["day"] = expected["day"].astype("date32[pyarrow]")
    assert read(cli, "day_0.csv --na ? --na -999 --na unknown") == pa.Table.from_pandas(expected).to_pydict()
    assert pq.read_schema("out.parquet").field("n").type == pa.int64()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("absent,1\n2,absent\n3,4\n", "--na absent", {"0": [None, 2, 3], "1": [1, None, 4]}),
        ("1,1\n#VOID,2\n3,4\n", "--na #VOID", {"0": [1, None, 3], "1": [1, 2, 4]}),
        ("n,none\nnone,1\n2,3\n", "--na none", {"n": [None, 2], "none": [1, 3]}),
        ("n\n?\n2\n?\n", "--na ?", {"n": [None, 2, None]}),
        ("a;b\n0,5;x\n-9,0;?\n", "--na -9 --na ?", {"a": [0.5, None], "b": ["x", None]}),
        ("a,b\n1,x\n?,?\n", "--na ? --missing 0", {"a": [1, 0], "b": ["x", "0"]}),
    ],
)
def test_gaps_are_known_when_the_layout_is_found(cli, text, options, expected):
    write(text)
    assert read(cli, f"day_0.csv {options}") == expected


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_globs_choose_columns_and_types_and_a_name_wins(cli, name):
    frame = pd.DataFrame({"C1": [1], "I": [2], "C2": [3], "C3": [4], "m[2]": [5], "m2": [6]})
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")
    expected = {"m[2]": [5], "C1": ["1"], "C2": [3], "C3": ["4"]}
    assert read(cli, f"{name} --columns m[2],C* --types C2=int8,C*=str") == expected
    step = f"{{path: {name}, columns: ['m[2]', C*], types: {{C2: int8, C*: str}}}}"
    Path("p.yaml").write_text(f"steps: [from-table: {step}]\noutput: yaml.parquet")
    cli("run p.yaml")
    assert pq.read_table("yaml.parquet").to_pydict() == expected
    for option in ("--columns D*", "--types D*=str"):
        assert "no column matches 'D*'" in refusal(cli, f"{name} {option}")


def test_yaml_lists_gaps_and_maps_date_formats(cli):
    write("a,day\n?,01/02/2024\n-1,-\n2,?\n")
    step = "{path: day_0.csv, na: ['?', -1, '-'], date-format: {day: '%d/%m/%Y'}}"
    Path("p.yaml").write_text(f"steps: [from-table: {step}]\noutput: out.parquet")
    cli("run p.yaml")
    assert pq.read_table("out.parquet").to_pydict() == {"a": [None, None, 2], "day": [date(2024, 2, 1), None, None]}


def test_zstandard_is_read_wherever_gzip_is(cli):
    frames = [pa.compress(part, "zstd", asbytes=True) for part in (b"a,b\nx,y\n", b"z,w\n" * 5000)]
    Path("in.csv.zst").write_bytes(b"".join(frames))
    assert read(cli, "in.csv.zst")["b"] == ["y", *["w"] * 5000]
    Path("cut.csv.zst").write_bytes(b"".join(frames)[:-3])
    assert "damaged or cut short" in refusal(cli, "cut.csv.zst")
    scipy.io.mmwrite("m.mtx", scipy.sparse.eye(3))
    Path("m.mtx.zst").write_bytes(pa.compress(Path("m.mtx").read_bytes(), "zstd", asbytes=True))
    np.testing.assert_array_equal(tensorprep.load("m.mtx.zst").toarray(), np.eye(3))
    Path("x.npy.zst").write_bytes(pa.compress(b"\x93NUMPY\1\0", "zstd", asbytes=True))
    assert "Unpack it first" in cli.refuses("info x.npy.zst")
