import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from npz_files import layouts_for, members, save


def stats(cli, flags=""):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    output = cli(f"info a.npz --stats --json {flags}").out
    return {array["key"]: array["stats"] for array in json.loads(output, parse_constant=refuse)["arrays"]}


def test_lists_arrays_and_unreadable_members(cli):
    save("a.npz", m=members(np.eye(3, dtype=np.float32), "csr"), notes=np.array([{}]))
    facts = json.loads(cli("info a.npz --json").out)
    (array,) = facts["arrays"]
    assert [array[name] for name in ("key", "layout", "shape", "dtype", "nnz")] == ["m", "csr", [3, 3], "float32", 3]
    assert (facts["format"], facts["unreadable"][0]["key"]) == ("npz", "notes")
    table = cli("info a.npz").out
    assert "m csr 3 x 3 float32 3" in " ".join(table.split())
    assert "not read: notes" in table


def test_names_print_as_plain_text(cli):
    save("a.npz", **{"[bold]a\x1b[2J\nb": np.ones(1)})
    assert cli("info a.npz --stats").out.count("[bold]a\\x1b[2J\\nb") == 2


@given(st.data(), st.lists(st.integers(1, 7), max_size=3), st.integers(0, 99), st.sampled_from(["1K", "1G"]))
def test_statistics_match_numpy_in_every_layout(cli, data, shape, seed, memory):
    rng = np.random.default_rng(seed)
    array = np.asarray(rng.choice([0, 0, 0, -3, 0.25, 8, np.nan, np.inf], shape), np.float32)
    save("a.npz", x=members(array, data.draw(st.sampled_from(layouts_for(len(shape)))), rng))
    finite = array[np.isfinite(array)].astype(float)
    expected = {name: getattr(finite, name)() if finite.size else None for name in ("min", "max", "mean", "std")}
    expected |= {"nonzero": np.count_nonzero(array), "nan": np.isnan(array).sum(), "inf": np.isinf(array).sum()}
    assert stats(cli, f"--memory {memory}")["x"] == pytest.approx(expected)


def test_statistics_at_the_edges(cli):
    repeats = {"format": b"coo", "shape": [2**40] * 2, "coords": [[1, 1], [2, 2]], "data": [3, 4]}
    save(
        "a.npz",
        ids=np.uint64([2**64 - 1, 1]),
        vast=[1.5e308, -1.5e308] * 9,
        offset=1e9 + np.arange(99.0),
        flags=[True, False],
        words=["a"],
        empty=np.ones((0, 2)),
        waves=[1j, 0],
        repeats=repeats,
    )
    found = stats(cli, "--memory 1K")
    assert found["ids"]["max"] == 2**64 - 1
    assert found["vast"]["std"] == pytest.approx(1.5e308)
    assert found["offset"]["std"] == pytest.approx(np.arange(99).std())
    assert found["flags"]["mean"] == 0.5
    assert found["words"] is found["empty"]["min"] is found["waves"]["mean"] is None
    assert [found["repeats"][name] for name in ("min", "max", "nonzero")] == [0, 7, 1]
    assert "18,446,744,073,709,551,615" in cli("info a.npz --stats").out


def test_a_long_key_is_not_broken_in_a_narrow_terminal(cli, monkeypatch):
    key = "model.layers.0." + "attention." * 7 + "weight"
    save("a.npz", **{key: np.ones((30, 20))})
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    lines = cli("info a.npz --stats").out.splitlines()
    assert sum(key in line for line in lines) == 2
    assert max(map(len, lines)) <= 100


def test_categories_are_counted(cli):
    save("a.npz", words=[["b", "a"], ["c", "b"]], raw=[b"x"], none=np.zeros(0, "U1"))
    words, raw, none = (each["categories"] for each in json.loads(cli("info a.npz --stats --json").out)["arrays"])
    assert (words["distinct"], words["missing"], none["distinct"]) == (3, 0, 0)
    assert [(each["value"], each["count"]) for each in words["commonest"]] == [("b", 2), ("a", 1), ("c", 1)]
    assert raw["commonest"] == [{"value": "x", "count": 1}]
    assert "b (2), a (1), c (1)" in cli("info a.npz --stats").out


def test_missing_values_of_a_categorical_are_counted_apart(cli):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame({"kind": pandas.Categorical(["lo", None, "hi", None], ["lo", "mid", "hi"])}).to_parquet(
        "a.parquet"
    )
    (array,) = json.loads(cli("info a.parquet --stats --json").out)["arrays"]
    commonest = [{"value": "lo", "count": 1}, {"value": "hi", "count": 1}]
    assert array["categories"] == {"distinct": 2, "missing": 2, "commonest": commonest}
