"""The parser of slice text, against Python's reading of the same text."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorprep.cli.process import run_command
from tensorprep.model.errors import UsageError
from tensorprep.model.indexing import parse_index

ARRAY = np.arange(60).reshape(3, 4, 5)
WORDS = ["0", "1", "-1", "2", "7", ":", ":", ",", ", ", "[", "]", "...", "None", "[0, 2]", "True", "False"]
NOISE = ["(", ")", ".", "-", "1.5", "1e3", "x", "*", "'", "\n", "\0", "٣", "9" * 30, "_"]

numbers = st.integers(-(10**18), 10**18).map(str)
bounds = numbers | st.sampled_from(["", " ", "None"])
items = (
    numbers
    | st.lists(bounds, min_size=2, max_size=3).map(":".join)
    | st.sampled_from(["...", "None", "np.newaxis", "Ellipsis", "[[0, 1], [2, 3]]", "[1,]"])
    | st.lists(st.integers(-9, 9), max_size=3).map(str)
    | st.lists(st.booleans(), min_size=1, max_size=3).map(str)
)


def plain(index):
    return [item.tolist() if isinstance(item, np.ndarray) else item for item in index]


@settings(max_examples=200)
@given(st.lists(items, min_size=1, max_size=4), st.sampled_from([",", " , "]), st.sampled_from(["{}", "{},", "x[{}]"]))
def test_text_means_what_it_does_in_python(items, comma, wrapping):
    text = comma.join(items)
    assert repr(plain(parse_index(wrapping.format(text)))) == repr(list(eval(f"np.s_[{text},]")))


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS + NOISE), max_size=8).map("".join) | st.text(max_size=12))
def test_any_text_is_an_index_or_is_refused(text):
    try:
        index = parse_index(text)
    except UsageError as error:
        assert "index" in str(error)
    else:
        assert all(item is None or item is ... or isinstance(item, int | slice | np.ndarray) for item in index)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).map(" ".join))
def test_any_words_give_numpys_result_or_a_refusal(cli, text):
    np.save("in.npy", ARRAY)
    code = run_command(["slice", "in.npy", text, "-o", "out.npy"])
    assert code in (0, 2)
    if code == 0:
        np.testing.assert_array_equal(np.load("out.npy"), eval(f"ARRAY[{text}]"), strict=True)


@pytest.mark.parametrize(
    "text",
    ["", "1 2", "1,,2", "1:2:3:4", "0.5", "[1, [2]]", "[1", "1+1", "len('a')", "[" * 10_000, "9" * 10_000],
    ids=lambda text: text[:10],
)
def test_bad_text_is_refused_briefly(text):
    with pytest.raises(UsageError) as refusal:
        parse_index(text)
    assert len(str(refusal.value)) < 300
