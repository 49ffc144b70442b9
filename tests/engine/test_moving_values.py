"""Executors that only move values carry gaps, times and categories, against NumPy on the values' numbers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.indexing import index, indexed_spec
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.partition import make_selector
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.scatter import scatter
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.executors.windows import stack_windows
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import Streamed, from_array, load_values
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import fill_missing, null_mask, with_missing
from tensorprep.model.spec import Categories

DTYPES = ["bool", "int8", "int16", "uint32", "int64", "float32", "datetime64[ns]", "timedelta64[D]", "U2"]
SHAPE = (12, 5, 4)
ORDER = np.array([3, 0, 0, 2])
MOVES = {
    "rows": (lambda x: select(x, ORDER), lambda x: x[ORDER]),
    "columns": (lambda x: select(x, ORDER, 1), lambda x: x[:, ORDER]),
    "flip": (lambda x: select(x, range(4)[::-1], 2), lambda x: x[..., ::-1]),
    "one of many parts": (lambda x: make_selector(x, 1, 40)(range(1, 3)), lambda x: x[:, 1:3]),
    "points": (lambda x: index(x, (ORDER, slice(None), ORDER)), lambda x: x[ORDER, :, ORDER]),
    "cell": (lambda x: index(x, (0, 1, 2)), lambda x: x[0, 1, 2]),
    "transpose": (lambda x: transpose(x, (2, 0, 1)), lambda x: x.transpose(2, 0, 1)),
    "transpose rows": (lambda x: transpose(x, (0, 2, 1)), lambda x: x.transpose(0, 2, 1)),
    "reshape": (lambda x: reshape(x, (80, 3)), lambda x: x.reshape(80, 3)),
    "windows": (lambda x: stack_windows(x, 4, 3), lambda x: np.stack([x[:4], x[3:7], x[6:10]])),
    "concat": (lambda x: concat([x, x], 0), lambda x: np.concatenate([x, x])),
    "concat columns": (lambda x: concat([x, x], 2), lambda x: np.concatenate([x, x], 2)),
    "scatter": (
        lambda x: scatter(x, np.arange(2), select(x, range(2, 4)), 0),
        lambda x: x[[2, 3, *range(2, 12)]],
    ),
    "scatter columns": (
        lambda x: scatter(x, np.arange(2), select(x, range(2, 4), 1), 1),
        lambda x: x[:, [2, 3, 2, 3, 4]],
    ),
}


@pytest.fixture(autouse=True, params=[4 << 10, 64 << 20], ids=["long rows", "in memory"])
def _runtime(request):
    with Runtime(Settings(memory=request.param, threads=2)).active():
        yield


@pytest.mark.parametrize("name", MOVES)
def test_values_move_with_their_gaps_and_categories(name):
    move, oracle = MOVES[name]
    rng = np.random.default_rng(0)
    for dtype in DTYPES:
        values, gaps = rng.integers(0, 3, SHAPE).astype(dtype), rng.random(SHAPE) < 0.3
        categories = Categories(np.unique(values))
        held = from_array(with_missing(values, gaps)).with_spec(nullable=True, categories=categories)
        for source in (held, Streamed(held.spec, held.blocks)):
            result = move(source)
            assert (result.spec.nullable, result.spec.categories) == (True, categories)
            moved = load_values(result)
            assert moved.dtype == result.spec.dtype == source.spec.dtype
            assert_array_equal(null_mask(moved), oracle(gaps))
            assert_array_equal(fill_missing(moved), oracle(np.where(gaps, np.zeros((), dtype), values)))


def test_a_spec_that_was_changed_late_survives_a_reshape():
    matrix = reshape(from_array(np.ones(6)), (2, 3)).with_spec(nullable=True)
    assert reshape(matrix, (3, 2)).spec.nullable


def test_a_planned_index_is_nullable():
    assert indexed_spec(from_array(np.ones(3)).spec.replace(nullable=True), (slice(2),)).nullable


@pytest.mark.parametrize("column", [from_array(np.ones(2)), Utf8Column.from_utf8(Utf8.from_items([b"a", b"b"]))])
def test_a_result_is_nullable_if_any_input_is(column):
    with_gaps = column.with_spec(nullable=True)
    assert not concat([column, column], 0).spec.nullable
    assert concat([column, with_gaps], 0).spec.nullable
    assert scatter(column, np.arange(2), with_gaps, 0).spec.nullable


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "row_sparse"])
def test_masked_integers_have_no_sparse_layout(layout):
    source = from_array(with_missing(np.ones((2, 2), int), np.eye(2, dtype=bool)))
    with pytest.raises(UsageError, match="missing values"):
        to_layout(source, layout)
