"""A second file whose columns are typed or ordered otherwise than the first, and numbers that are timestamps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

MATCHING = {
    "impute": "impute new.csv mean --key v --per g --fit train.csv",
    "compute": "compute new.csv 'v=mean(v)' --per g --fit train.csv",
    "join": "join new.csv train.csv --on g --columns w",
    "one-hot": "one-hot new.csv --key g --fit train.csv",
    "remap-ids": "remap-ids new.csv --key g --fit train.csv --unknown 9",
}


def write_files(train, new):
    Path("train.csv").write_text("v,g,w\n" + "".join(f"{n}.5,{name},{n}\n" for n, name in enumerate(train)))
    Path("new.csv").write_text("v,g,note,n\n" + "".join(f",{name},a,1\n" for name in new))


@pytest.mark.parametrize(
    ("op", "key", "expected"),
    [
        ("impute", "v", [0.5, 1.5]),
        ("compute", "v", [0.5, 1.5]),
        ("join", "w", [0, 1]),
        ("one-hot", "g", [[0, 1, 0], [1, 0, 0]]),
        ("remap-ids", "g", [1, 0]),
    ],
)
def test_booleans_match_their_text(cli, op, key, expected):
    write_files(["True", "False", "unknown"], ["True", "False"])
    cli(f"{MATCHING[op]} -o out.npz")
    assert_array_equal(np.load("out.npz")[key], expected)


@pytest.mark.parametrize("op", MATCHING)
@pytest.mark.parametrize(("train", "new"), [(["NA", "DE"], ["NA", "NA"]), (["3.1", "3.10", "3.9.1"], ["3.10", "3.1"])])
def test_ambiguous_matches_are_refused(cli, op, train, new):
    write_files(train, new)
    assert "--types NAME=str" in cli.refuses(f"{MATCHING[op]} -o out.npz")


def test_texts_that_no_number_matches_may_be_alike(cli):
    write_files(["3.1", "3.10", "4", "3.9.1"], ["4"])
    cli(f"{MATCHING['join']} -o out.npz")
    assert np.load("out.npz")["w"].tolist() == [2]


@pytest.mark.parametrize("options", ["", "--reserve 1"])
def test_remap_ids_takes_booleans(cli, options):
    write_files([], ["True", "False", "True"])
    cli(f"remap-ids new.csv --key g {options} -o out.npz")
    assert_array_equal(np.load("out.npz")["g"], np.array([1, 0, 1]) + bool(options))


@pytest.mark.parametrize("fit", ["state.npz", "train.csv"])
def test_column_stack_keeps_the_fitted_order(cli, fit):
    Path("train.csv").write_text("a1,a2,note\n1,2,a\n")
    Path("new.csv").write_text("a2,a1,note\n20,10,a\n")
    Path("more.csv").write_text("a2,a1,a3,note\n20,10,30,a\n")
    Path("fewer.csv").write_text("a2,note\n20,a\n")
    cli("column-stack train.csv --key 'a*' --save-fit state.npz -o train.npz")
    cli(f"column-stack new.csv --key 'a*' --fit {fit} -o out.npz")
    assert np.load("out.npz")["x"].tolist() == [[10, 20]]
    assert "'a3'" in cli.refuses(f"column-stack more.csv --key 'a*' --fit {fit} -o no.npz")
    assert "'a1'" in cli.refuses(f"column-stack fewer.csv --key 'a*' --fit {fit} -o no.npz")


def test_one_hot_of_the_first_column_keeps_the_others(cli):
    Path("in.csv").write_text("city,age,income\na,3,1.5\nb,4,2.5\n")
    cli("one-hot in.csv --key city -o out.npz")
    found = np.load("out.npz")
    assert (found["age"].dtype, found["income"].tolist()) == (np.int64, [1.5, 2.5])


@pytest.mark.parametrize("seconds", [[964982703, -5], [964982703, None]])
@pytest.mark.parametrize(
    "command",
    [
        "from-table in.csv --date-format t=%s",
        "from-table in.parquet --date-format t=%s",
        "cast in.parquet --key t --dtype 'datetime64[s]'",
    ],
)
def test_timestamps_become_dates(cli, command, seconds):
    table = pd.DataFrame({"t": pd.array(seconds, "Int64"), "note": "a"})
    table.to_csv("in.csv", index=False)
    table.to_parquet("in.parquet")
    cli(f"{command} -o out.npz")
    assert_array_equal(np.load("out.npz")["t"], np.array(seconds, "M8[s]"))


@pytest.mark.parametrize(
    ("cell", "given", "words"),
    [("964982703000", "t=%s", "[ms]"), ("1.5", "t=%s", "--lossy"), ("a", "t=%s", "numbers"), ("1", "%s", "Name it")],
)
def test_what_is_no_timestamp_is_refused(cli, cell, given, words):
    Path("in.csv").write_text(f"t,v\n{cell},1\n")
    assert words in cli.refuses(f"from-table in.csv --date-format {given} -o out.npz")


@pytest.mark.parametrize(
    ("steps", "words"),
    [("{from-table: in.csv}", "--columns"), ("self-loops", "Give one of add")],
)
def test_hints_can_be_followed(cli, steps, words):
    Path("in.csv").write_text("id,label\n1,a\n")
    Path("job.yaml").write_text(f"steps: [{{from-table: in.csv}}, {steps}]\noutput: out.npz\n")
    assert words in cli.refuses("run job.yaml")
