"""`pack` against plain Python lists."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from oracles.pack import pack_lists, to_matrices

import tensorprep as tp
from tensorprep.backend import native
from tensorprep.backend.packing import fit_best
from tensorprep.engine.executors import packing
from tensorprep.io.table.arrow_cells import ColumnCells

METHODS = pytest.mark.parametrize("method", ["wrap", "best-fit"])
TIGHT = "--memory 4K --threads 2"


def draw_documents(seed, count=40):
    rng = np.random.default_rng(seed)
    return [rng.integers(2, 999, size).tolist() for size in rng.choice([0, 1, 2, 5, 7, 8, 9, 16, 70], count)]


def save(**columns):
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=7)


def check(path, documents, method, size, fill, key="ids"):
    tokens, positions = to_matrices(pack_lists(documents, method, size), size, fill, np.int64)
    with np.load(path) as result:
        assert_array_equal(result[key], tokens, strict=True)
        if "at" in result:
            assert_array_equal(result["at"], positions, strict=True)


@METHODS
@pytest.mark.parametrize("seed", range(4))
def test_rows_are_the_same_from_any_format_and_budget(cli, method, seed):
    documents, size, end = draw_documents(seed), [8, 1, 17, 100][seed], [1] * (seed % 2 == 0)
    save(ids=documents)
    cli("convert in.parquet -o in.npz")  # whose long lists travel in pieces
    options = f"{method} --size {size} --value 0" + " --end 1" * len(end)
    for line in ("in.parquet {}", f"in.parquet {{}} --positions at {TIGHT}", f"in.npz {{}} --positions at {TIGHT}"):
        report = cli(f"pack {line.format(options)} -o out.npz").err
        check("out.npz", [each + end for each in documents], method, size, 0)
        assert f"packed {sum(map(len, documents)):,} tokens of 40 documents" in report


@pytest.mark.parametrize("limit", ["_WINDOW_TOKENS", "_WINDOW_PIECES"])
def test_best_fit_takes_consecutive_windows(cli, monkeypatch, limit):
    monkeypatch.setattr(packing, "_WINDOW_ROWS", 1)
    monkeypatch.setattr(packing, limit, 30)
    documents, windows = draw_documents(0), [[]]
    for piece in (each[start : start + 12] for each in documents for start in range(0, len(each), 12)):
        grown = [*windows[-1], piece]
        is_full = (len(grown) if limit == "_WINDOW_PIECES" else sum(map(len, grown))) > 30
        windows[-1:] = [windows[-1], [piece]] if is_full else [grown]
    rows = [row for window in windows for row in pack_lists(window, "best-fit", 12)]
    assert len(windows) > 1
    save(ids=documents)
    for settings in ("", TIGHT):
        cli(f"pack in.parquet best-fit --size 12 --value 0 --positions at -o out.npz {settings}")
        assert_array_equal(list(np.load("out.npz").values()), to_matrices(rows, 12, 0, np.int64))


@pytest.mark.skipif(native.kernels is None, reason="built without a compiler")
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_kernel_chooses_the_rows_that_its_twin_does(monkeypatch, size):
    lengths = np.random.default_rng(size).integers(1, size + 1, 3000)
    quick = fit_best(lengths, size)
    monkeypatch.setattr(native, "kernels", None)
    assert_array_equal(quick, fit_best(lengths, size), strict=True)


@METHODS
def test_columns_are_packed_alike_with_numbers_of_their_own(cli, method):
    documents = draw_documents(1)
    labels = [[-token for token in each] for each in documents]
    save(ids=documents, labels=labels)
    Path("p.yaml").write_text(
        "input: in.parquet\noutput: out.npz\nsteps:\n"
        f"  - pack: {{method: {method}, size: 13, end: {{ids: 1, labels: -1}}, value: 'ids=0,labels=-100'}}"
    )
    cli("run p.yaml")
    check("out.npz", [[*each, 1] for each in documents], method, 13, 0)
    check("out.npz", [[*each, -1] for each in labels], method, 13, -100, "labels")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--value 0", "these cannot follow: name"),
        ("--key ids", "need 2 tokens of padding"),
        ("--key ids --end 256", "uint8 cannot hold 256"),
        ("--key ids --value -1", "uint8 cannot hold -1"),
        ("--key ids --value 0.5", "uint8 cannot hold 0.5"),
        ("--key ids --value idz=0", "Did you mean 'ids'"),
        ("--key ids --value 0 --positions ids", "already an array 'ids'"),
        ("--key ids --key mask --value 0", "Write ids=X,mask=X"),
        ("--key ids --key mask --end ids=1,mask=1 --size 3", "Give --value ids=X,mask=X"),
        ("--key ids --key other --value ids=0,other=0", "in row 0, 'ids' has 1 element and 'other' has 2"),
        ("--key words", "tokens are numbers"),
    ],
)
def test_nothing_is_guessed(cli, options, message):
    ids = pa.array([[1], [2, 3]], pa.list_(pa.uint8()))
    columns = {"mask": ids, "other": [[1, 2], [3]], "words": [["a"], []]} if "--key" in options else {}
    save(ids=ids, name=["a", "b"], **columns)
    assert message in cli.refuses(f"pack in.parquet wrap {'--size 5' * ('--size' not in options)} {options} -o out.npz")
    assert not Path("out.npz").exists()


def test_columns_of_documents_are_left_out_though_the_rows_are_as_many(cli):
    save(ids=[[1], [2, 3, 4]], name=["a", "b"])
    assert "leaves out name" in cli("pack in.parquet wrap --key ids --size 2 -o out.parquet").err
    cli("pack in.parquet:ids wrap --size 2 -o lone.parquet")
    for path in ("out.parquet", "lone.parquet"):
        assert pq.read_table(path).to_pydict() == {"ids": [[1, 2], [3, 4]]}


def test_a_real_id_is_neither_end_nor_padding(cli):
    Path("in.csv").write_text("user,item\n1,a\n1,b\n2,a\n")
    cli("remap-ids in.csv --key item --reserve 1 -o ids.npz")
    cli("collect ids.npz --per user -o lists.npz")
    assert "--end 2 is the number of the id 'b'" in cli.refuses(
        "pack lists.npz wrap --key item --size 4 --end 2 -o o.npz"
    )
    cli("pack lists.npz wrap --key item --size 4 --end 0 -o o.npz")
    assert np.load("o.npz")["item"].tolist() == [[1, 2, 0, 1], [0, 0, 0, 0]]


@pytest.mark.parametrize("settings", ["", TIGHT])
@pytest.mark.parametrize(("first", "last"), [(3, 2), (3, 3), (300, 300)])
def test_a_missing_list_is_refused_until_its_row_is_dropped(cli, first, last, settings):
    documents = [list(range(first)), list(range(last))]
    save(ids=[documents[0], None, documents[1]])
    message = cli.refuses(f"pack in.parquet wrap --size 4 --end 999 -o out.npz {settings}")
    assert "'ids' in row 1 is missing" in message and "'len(ids) > 0'" in message and "packed" not in message
    cli("take in.parquet --where 'len(ids) > 0' -o some.parquet")
    cli(f"pack some.parquet wrap --size 4 --end 999 -o out.npz {settings}")
    check("out.npz", [[*each, 999] for each in documents], "wrap", 4, 999)
    save(ids=documents, labels=[documents[0], None])
    assert "'len(labels) > 0'" in cli.refuses("pack in.parquet wrap --size 4 --value ids=0,labels=-1 -o out.npz")


def test_a_bin_file_needs_a_dtype_that_json_does_not_give(cli):
    Path("in.jsonl").write_text('{"ids": [1, 2, 3]}\n{"ids": [4]}\n')
    assert "cast --dtype uint16" in cli.refuses("pack in.jsonl wrap --size 2 -o out.bin")
    for dtype in ("uint16", "int64"):
        steps = f"[{{cast: {dtype}}}, {{pack: {{method: wrap, size: 2}}}}]"
        Path("p.yaml").write_text(f"input: in.jsonl\nsteps: {steps}\noutput: out.bin\n")
        assert ("FILE:int64" in cli("run p.yaml").err) == (dtype == "int64")
        assert np.fromfile("out.bin", dtype).tolist() == [1, 2, 3, 4]


def test_a_missing_token_is_refused_until_its_row_is_dropped(cli):
    save(ids=[[1, 2], [], [3, None], [4]])
    assert "'ids' has a missing value in row 2" in cli.refuses("pack in.parquet wrap --size 3 --end 9 -o out.npz")
    cli("take in.parquet --index 0,3 -o some.npz")
    cli("pack some.npz wrap --size 3 --end 9 -o out.npz")
    check("out.npz", [[1, 2, 9], [4, 9]], "wrap", 3, 9)


@METHODS
def test_each_part_of_a_split_is_packed_alone(cli, method):
    documents = draw_documents(2)
    save(ids=documents)
    steps = f"[{{split: {{counts: [30, 10]}}}}, {{pack: {{method: {method}, size: 9, end: 1}}}}]"
    Path("p.yaml").write_text(f"input: in.parquet\nsteps: {steps}\noutput: '{{split}}.npz'")
    cli("run p.yaml")
    for name, part in (("train", documents[:30]), ("test", documents[30:])):
        check(f"{name}.npz", [[*each, 1] for each in part], method, 9, 1)


@pytest.mark.parametrize("options", ["wrap", "wrap --positions at", "best-fit"])
def test_parquet_is_decoded_once(cli, monkeypatch, options):
    save(ids=[each for each in draw_documents(3) if each])
    groups, read = [], ColumnCells.read
    monkeypatch.setattr(ColumnCells, "read", lambda self, chunk: groups.append(chunk.start) or read(self, chunk))
    cli(f"pack in.parquet {options} --size 8 --end 1 -o out.npz")
    assert sorted(groups) == list(range(0, pq.read_metadata("in.parquet").num_rows, 7))


def test_python_takes_a_number_or_a_mapping():
    tokens = np.arange(1, 5).reshape(2, 2)
    assert tp.pack(tokens, "wrap", size=4, end=0).tolist() == [[1, 2, 0, 3], [4, 0, 0, 0]]
    both = tp.pack({"a": tokens, "b": -tokens}, "best-fit", size=3, value={"a": 0, "b": 9})
    assert both["b"].tolist() == [[-1, -2, 9], [-3, -4, 9]]
