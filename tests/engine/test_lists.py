"""Lists of unequal length through the executors that move rows, against plain Python lists."""

import numpy as np
import pytest

from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.indexing import index
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.partition import make_selector
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.scatter import scatter
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.windows import stack_windows
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import InMemory, Streamed, from_array, load, load_values
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.stored import StoredList
from tensorprep.model.errors import DataError, ResourceError, UsageError
from tensorprep.model.missing import fill_missing, null_mask, with_missing
from tensorprep.model.tensors import Ragged

ELEMENTS = {
    "int32": lambda number: number,
    "float64": lambda number: number / 4,
    "complex128": lambda number: complex(number, 1),
    "masked int64": lambda number: 2**60 + number if number % 3 else None,
    "masked int8": lambda number: number % 100 if number % 3 else None,
    "masked datetime64[s]": lambda number: np.datetime64(number, "s").item() if number % 3 else None,
    "masked object": lambda number: "é" * (number % 9) if number % 3 else None,
}


@pytest.fixture(params=[4 << 10, 64 << 20], ids=["spilling", "in memory"])
def run(request):
    with Runtime(Settings(memory=request.param, threads=2)).active():
        yield


def draw_lists(rng, kind, count):
    """Some are missing, many are empty, and a few are longer than a block of the small budget."""
    lengths = rng.choice([-1, 0, 1, 3, 7, 200], count, p=[0.15, 0.25, 0.2, 0.2, 0.17, 0.03])
    return [None if size < 0 else list(map(ELEMENTS[kind], rng.integers(999, size=size).tolist())) for size in lengths]


def to_block(lists, kind):
    items = [item for each in lists for item in each or []]
    dtype = np.dtype(kind.removeprefix("masked "))
    data = np.array([0 if item is None else item for item in items], dtype)
    if kind.startswith("masked"):
        data = with_missing(data, np.array([item is None for item in items], bool))
    indptr = np.cumsum([0, *(len(each or []) for each in lists)])
    return Ragged(data, indptr, np.array([each is not None for each in lists]) if None in lists else None)


def to_source(lists, kind, how):
    block = to_block(lists, kind)
    held = InMemory(block).with_spec(nullable=kind.startswith("masked"))
    if how == "stored":
        data = from_array(block.data).with_spec(nullable=held.spec.nullable)
        valid = None if block.valid is None else from_array(block.valid)
        return StoredList("x", data, from_array(block.indptr.astype(np.uint16)), valid)
    pieces = [to_block(lists[start : start + 5], kind) for start in range(0, len(lists), 5)]
    stream = Streamed(held.spec.replace(nnz=None), lambda: pieces)
    return {"held": held, "streamed": stream, "cached": Cached(stream)}[how]


def to_lists(source):
    block = load(source)
    assert block.shape == source.shape
    assert block.data.dtype == source.spec.dtype
    assert source.spec.nnz in (None, len(block.data))
    values, gaps = fill_missing(block.data).tolist(), null_mask(block.data)
    items = [None if gap else value for value, gap in zip(values, gaps, strict=True)]
    spans = zip(block.indptr[:-1], block.indptr[1:], block.valid_mask(), strict=True)
    return [items[start:stop] if valid else None for start, stop, valid in spans]


def draw_positions(rng, count):
    start, stop = sorted(rng.integers(count + 1, size=2).tolist())
    choices = [range(start, stop), range(start, stop, 3), range(count)[::-1], range(0), rng.permutation(count)]
    return [*choices, np.flatnonzero(rng.random(count) < 0.3), rng.integers(count or 1, size=2 * count)]


SOURCES = ["held", "stored", "streamed", "cached"]


@pytest.mark.parametrize("how", SOURCES)
@pytest.mark.parametrize("kind", ELEMENTS)
def test_selected_rows_are_those_of_python_lists(run, kind, how):
    rng = np.random.default_rng(1)
    for count in (0, 1, 60):
        lists = draw_lists(rng, kind, count)
        source = to_source(lists, kind, how)
        for positions in draw_positions(rng, count):
            selected = select(source, positions)
            assert selected.spec.nullable == kind.startswith("masked")
            assert to_lists(selected) == [lists[at] for at in positions]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ELEMENTS)
def test_joined_lists_are_shuffled_cut_into_parts_and_stored(run, kind, seed):
    rng = np.random.default_rng(seed)
    pieces = [draw_lists(rng, kind, count) for count in rng.permutation([0, 2, 15, 30])]
    joined = concat([to_source(piece, kind, how) for piece, how in zip(pieces, SOURCES, strict=True)], 0)
    lists = [each for piece in pieces for each in piece]
    assert to_lists(joined) == lists
    order = rng.permutation(len(lists))
    select_part = make_selector(select(joined, order), 0, 10)
    for first in range(10):
        parts = list_parts(select_part(range(first, len(lists), 10)))
        expected = [lists[at] for at in order[first::10]]
        assert ("valid" in parts) == (None in expected)
        assert load_values(parts["indptr"]).tolist() == to_block(expected, kind).indptr.tolist()
        assert to_lists(StoredList("x", **parts)) == expected


def test_rows_are_replaced_and_indexed(run):
    target, updates = to_source([[1], [], [2, 3], [4]], "int32", "stored"), to_source([None, [7, 8]], "int32", "held")
    assert to_lists(scatter(target, np.array([0, 3]), updates, 0)) == [None, [], [2, 3], [7, 8]]
    assert to_lists(index(target, (slice(None, None, -2),))) == [[4], []]


@pytest.mark.parametrize(
    "action",
    [
        lambda source: reshape(source, (2, 1)),
        lambda source: stack_windows(source, 2, 1),
        lambda source: to_layout(source, "dense"),
        lambda source: to_layout(source, "coo"),
        lambda source: index(source, (0,)),
        lambda source: source.spec.require_numbers(),
    ],
)
def test_anything_but_moving_rows_is_refused(run, action):
    with pytest.raises(UsageError, match="holds lists of int32"):
        action(to_source([[1], [2]], "int32", "held"))


@pytest.mark.parametrize(
    ("indptr", "valid", "message"),
    [
        ([1, 2, 3], None, "starts at 1"),
        ([0, 2, 1, 3], None, "falls to 1 at position 2"),
        ([0, 1, 4], None, "data has 3 values"),
        ([0, 1, 2], None, "data has 3 values"),
        ([0], None, "data has 3 values"),
        ([], None, "indptr is empty"),
        ([0, 1, 3], [True], "valid must be 2 booleans"),
        ([0, 1, 3], [1, 1], "valid must be 2 booleans"),
        ([0, 1, 3], [True, False], "list 1 is missing"),
    ],
)
def test_damaged_parts_are_refused(run, indptr, valid, message):
    parts = from_array(np.arange(3)), from_array(np.array(indptr, np.int64)), valid and from_array(np.array(valid))
    with pytest.raises(DataError, match=message):
        load(StoredList("x", *parts))


def test_a_list_too_long_for_the_budget_is_refused():
    data = np.broadcast_to(np.int64(1), 1 << 24)
    with Runtime(Settings(memory=16 << 20)).active(), pytest.raises(ResourceError, match="the longest list"):
        next(StoredList("x", from_array(data), from_array(np.array([0, len(data)]))).blocks())
