"""svmlight, against scikit-learn."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npz_files import load_all
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file, load_svmlight_files

from tensorprep.cli.process import run_command

RNGS = st.integers(0, 2**32).map(np.random.default_rng)
CLEAN = "1 1:0.5 3:2\n-1 2:1e3\n0\n"


def read(cli, text, address="data"):
    Path("data").write_bytes(text.encode() if isinstance(text, str) else text)
    cli(f"convert {address} -o out.npz")
    return {key: stored.dense.tolist() for key, stored in load_all("out.npz").items()}


def draw_rows(rng, multilabel):
    rows = rng.integers(2, 30)
    x = rng.standard_normal((rows, 9)) * (rng.random((rows, 9)) < 0.3)
    x[0, 0] = x[-1, -1] = 1
    y = rng.random((rows, 4)) < 0.4 if multilabel else rng.integers(-9, 9, rows) / 4
    if multilabel:
        y[0], y[1:, 0] = True, y[1:, 0] | ~y[1:].any(axis=1) & ~x[1:].any(axis=1)
    return x, y, rng.integers(0, 2**62, rows)


@given(RNGS, st.booleans(), st.booleans(), st.booleans(), st.sampled_from([None, "a remark"]))
def test_what_scikit_learn_writes_is_read(cli, rng, multilabel, zero_based, has_qid, comment):
    x, y, qid = draw_rows(rng, multilabel)
    options = {"zero_based": zero_based, "multilabel": multilabel, "comment": comment}
    dump_svmlight_file(x, y.astype(int) if multilabel else y, "data", query_id=qid if has_qid else None, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tensorprep.io.text.stream._chunk_bytes", lambda: 200)
        cli("convert data -o out.npz --memory 4K")
    found = load_all("out.npz")
    assert found.keys() == {"x", "y", *["qid"] * has_qid}
    np.testing.assert_allclose(found["x"].dense, x, rtol=1e-14)
    assert_array_equal(found["y"].dense, y, strict=True)
    assert not has_qid or found["qid"].dense.tolist() == qid.tolist()


@given(RNGS, st.booleans(), st.sampled_from(["out.svm", "out.libsvm.gz"]), st.sampled_from(["", "--memory 4K"]))
def test_scikit_learn_reads_what_is_written(cli, rng, multilabel, name, settings):
    x, y, qid = draw_rows(rng, multilabel)
    np.savez("in.npz", x=x, y=y, qid=qid)
    cli(f"convert in.npz -o {name} {settings}")
    got_x, got_y, got_qid = load_svmlight_file(name, multilabel=multilabel, query_id=True)
    assert_array_equal(got_x.toarray(), x)
    assert list(got_y) == ([tuple(np.flatnonzero(row)) for row in y] if multilabel else y.tolist())
    assert_array_equal(got_qid, qid)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "+1\t1:+.5  3:2. \r\n\r\n-1 2:1E3\r\n0",
        "\ufeff# about\n1 3:2 1:0.5 #\n  \n#2 1:1\n-1 2:1000\n0 \n",
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it(cli, text):
    assert read(cli, text) == {"x": [[0.5, 0, 2], [0, 1000, 0], [0, 0, 0]], "y": [1, -1, 0]}


def test_the_base_is_what_the_file_or_the_address_says(cli):
    assert read(cli, "# Column indices are zero-based\n1 1:5\n")["x"] == [[0, 5]]
    assert read(cli, "1 1:5\n", "data:zero-based")["x"] == [[0, 5]]
    assert read(cli, "1 1:5\n", "data:zero-based/x") == {"x": [[0, 5]]}
    assert read(cli, "1 0:5\n")["x"] == [[5]]
    assert "counted from 0" in cli("info data --verbose").err
    assert "count from 1" in cli.refuses("info data:one-based")


def test_a_first_line_of_sizes_gives_the_widths(cli):
    assert read(cli, "2 3 4\n1 1:5\n2 1:6\n") == {"x": [[0, 5, 0], [0, 6, 0]], "y": [[0, 1, 0, 0], [0, 0, 1, 0]]}


def test_comments_queries_and_the_base_follow_the_rows(cli):
    Path("data").write_text("2 qid:7 0:1 #docid = a\n1 qid:8 1:0.25\n0 qid:9 1:3 # b: 1\n")
    cli("take data --index 2,1 -o out.svm")
    assert Path("out.svm").read_text() == "# Column indices are zero-based\n0 qid:9 1:3 # b: 1\n1 qid:8 0:0 1:0.25\n"


def test_labels_are_never_made_up(cli):
    np.savez("in.npz", m=[[0, 2, 0]], labels=[[0, 0]], other=[1])
    assert "label" in cli.refuses("convert in.npz:m -o out.svm")
    assert "rename" in cli.refuses("convert in.npz -o out.svm")
    np.savez("in.npz", x=[[0, 0], [0, 1]], y=[[0, 0], [1, 1]], comment=["", "two\nlines"])
    cli("convert in.npz -o out.svm")
    assert Path("out.svm").read_text() == " 1:0\n0,1 2:1 # two lines\n"


@pytest.mark.parametrize(
    "line",
    ["1 2:", "1 :2", "1 2:3:4", "1 2:3 4", "1 2:0,5", "1 -2:3", "1 2.5:3", "a 2:3", "1, 2:3", "1 2 3:4", "1 q:1"],
)
def test_a_wrong_line_is_named(cli, line):
    Path("data").write_text(f"{CLEAN}{line}\n{CLEAN}")
    assert f"line 4 ({line!r})" in cli.refuses("info data")


@pytest.mark.parametrize(
    ("text", "problem"),
    [("1 qid:1 1:1\n1 1:1\n", "1 of its 2 rows"), ("0.5 1:1\n 1:1\n", "0.5"), ("3 2 2\n1 1:1\n", "claims 3 rows")],
)
def test_rows_that_disagree_are_refused(cli, text, problem):
    Path("data").write_text(text)
    assert problem in cli.refuses("info data")


def test_tables_with_colons_stay_tables(cli):
    for text in ("1::20::3\n", "1 12:30:05\n", "7 09:30\n", "id at\n1 12:30\n"):
        Path("data").write_text(text)
        assert "data: text" in cli("info data").out


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"0129", " ", " ", ":", ",", ".", "-", "e", "\n", "#", "qid:", " 3:4", "\n1 "])))
def test_any_text_gives_the_owners_result_or_a_clean_error(cli, pieces):
    Path("a.svm").write_text("1 1:1\n1" + "".join(pieces))
    code = run_command(["convert", "a.svm:x", "-o", "out.npz"])
    assert code in (0, 2)
    try:
        expected, _ = load_svmlight_file("a.svm", multilabel=True)
    except (ValueError, OverflowError):
        return
    if code == 0 and expected.shape[1] < 10_000:
        assert_array_equal(load_all("out.npz")["x"].dense, expected.toarray())


@pytest.mark.parametrize("base", ["zero", "one"])
@pytest.mark.parametrize("memory", ["4K", "1G"])
def test_empty_first_and_last_columns_survive(cli, base, memory):
    x = np.pad(np.random.default_rng(0).integers(0, 3, (200, 4)), ((0, 0), (1, 2)))
    dump_svmlight_file(np.vstack([np.ones(7), x]), np.arange(201), "data", zero_based=base == "zero")
    cli(f"take data --where 'y > 0' -o out.svm --memory {memory}")
    assert_array_equal(load_svmlight_file("out.svm")[0].toarray(), x)


@pytest.mark.parametrize("names", ["a b", "b a"])
def test_files_that_are_joined_count_from_one_base(cli, names):
    Path("a").write_text("0 0:1 1:2\n")
    Path("b").write_text("1 1:5 2:6\n")
    cli(f"concat {names} -o out.npz")
    first, _, second, _ = load_svmlight_files(names.split())
    assert_array_equal(load_all("out.npz")["x"].dense, np.vstack([first.toarray(), second.toarray()]))
    assert "b:zero-based" in cli.refuses("concat a:x b:x -o out.npz")
    cli("concat a b:one-based -o out.npz")
    assert load_all("out.npz")["x"].dense.tolist() == [[1, 2], [5, 6]]


def test_a_pair_in_the_place_of_a_label_is_asked_about(cli):
    Path("a.svm").write_text("1:0.5 2:3\n-1:2 1:4 # 7:7\n1 2:5\n")
    assert "a.svm:weighted" in cli.refuses("convert a.svm -o out.npz")
    found = read(cli, "", "a.svm:weighted")
    assert (found["x"], found["y"], found["weight"]) == ([[0, 3], [4, 0], [0, 5]], [1, -1, 1], [0.5, 2, 1])
    assert read(cli, "1:0.5 2:3\n2:4\n", "data:unlabelled") == {"x": [[0.5, 3], [0, 4]]}


def test_an_absent_label_does_not_turn_the_others_into_sets(cli):
    Path("data").write_text("2 1:1\n 1:1\n")
    assert "multilabel" in cli.refuses("convert data -o out.npz")


def test_a_column_of_labels_is_a_label_for_each_row(cli):
    np.savez("in.npz", x=np.eye(2), y=[[1], [0]])
    cli("convert in.npz -o out.svm")
    assert load_svmlight_file("out.svm")[1].tolist() == [1, 0]


def test_the_address_can_ask_for_sets_of_labels(cli):
    assert read(cli, "2 1:1\n0 1:1\n", "data:multilabel")["y"] == [[0, 0, 1], [1, 0, 0]]


def test_a_file_of_no_rows_is_read_back(cli):
    Path("data").write_text(CLEAN)
    cli("take data --where 'y > 5' -o none.svm")
    cli("concat none.svm none.svm -o out.npz")
    assert {key: len(each.dense) for key, each in load_all("out.npz").items()} == {"x": 0, "y": 0}


def test_files_of_different_widths_are_joined_as_scikit_learn_joins_them(cli):
    for name, text in {"a": "1 2:6\n", "b": "0 1:5 4:7\n", "c": "0,2 1:1\n"}.items():
        Path(name).write_text(text)
    cli("concat a b -o out.npz")
    first, _, second, _ = load_svmlight_files(["a", "b"])
    assert_array_equal(load_all("out.npz")["x"].dense, np.vstack([first.toarray(), second.toarray()]))
    cli("concat a:x b:x --axis 1 -o out.npz")
    assert load_all("out.npz")["x"].dense.tolist() == [[0, 6, 5, 0, 0, 7]]
    assert "FILE:multilabel" in cli.refuses("concat a c -o out.npz")
    cli("concat a:multilabel c -o out.npz")
    assert load_all("out.npz")["y"].dense.tolist() == [[0, 1, 0], [1, 0, 1]]
