"""Any --where text gives the right rows or a refusal."""

import os

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorprep.cli.process import run_command

TABLE = {
    "row": np.arange(6, dtype=np.uint8),
    "score": np.array([0.5, -1, np.nan, 3, 300, 0.5], np.float32),
    "name": np.array(["a", "b c", "", "a", "3", "and"]),
    "flag": np.arange(6) % 2 == 0,
}
NUMBERS = ["0", "3", "-1", "0.5", "300", "1e30", "99999999999999999999"]
SIGNS = ["==", "!=", "<", "<=", ">", ">="]
NOISE = ["in", "not", "and", "or", "[", "]", "(", ")", ",", "'", '"', "=", "nan", "1/0", "true", "\0", "/", ":", "''"]


def comparisons(keys, values):
    values = st.sampled_from(values)
    tests = st.tuples(st.sampled_from(SIGNS), values) | st.tuples(
        st.sampled_from(["in", "not in"]), st.lists(values, min_size=1, max_size=3).map(", ".join).map("[{}]".format)
    )
    return st.builds(lambda key, test: " ".join([key, *test]), st.sampled_from(keys), tests)


valid = st.recursive(
    comparisons(["row", "score"], NUMBERS) | comparisons(["name"], ["'a'", '"b c"', "''", "'3'", "'and'"]),
    lambda texts: st.tuples(texts, st.sampled_from(["and", "or"]), texts).map(" ".join),
    max_leaves=4,
)
words = st.sampled_from([*TABLE, *NUMBERS, *SIGNS, *NOISE])


@settings(max_examples=80)
@given(valid)
def test_a_condition_means_what_it_does_in_python(cli, text):
    np.savez("in.npz", **TABLE)
    assert run_command(["take", "in.npz", "--where", text, "-o", "out.npz"]) == 0
    rows = [{key: column[row].item() for key, column in TABLE.items()} for row in range(6)]
    assert np.load("out.npz")["row"].tolist() == [row["row"] for row in rows if eval(text, {}, row)]


@settings(max_examples=150)
@given(st.lists(words, max_size=7).map(" ".join) | comparisons([*TABLE, "''", "/"], NUMBERS + NOISE))
def test_any_text_gives_rows_or_a_refusal(cli, text):
    np.savez("in.npz", **TABLE)
    assert run_command(["take", "in.npz", "--where", text, "-o", "out.npz"]) in (0, 2)


def test_a_condition_is_never_evaluated(cli):
    np.savez("in.npz", **TABLE)
    cli.refuses("""take in.npz --where 'row == open("made", "w")' -o out.npz""")
    assert os.listdir() == ["in.npz"]
