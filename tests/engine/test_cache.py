"""What is cached for a second pass, and when its blocks are freed."""

import weakref

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import InMemory, Mapped, Streamed, from_array
from tensorprep.engine.sources.cache import Cached, DecodedOnce, cache_for_two_passes, cache_unless_rereadable
from tensorprep.engine.sources.stored import StoredCoo, StoredDense
from tensorprep.model.source import ReadCost
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Compressed, Coo
from tensorprep.ops.graphs import Symmetrize


@pytest.fixture(autouse=True)
def _runtime():
    with Runtime(Settings()).active():
        yield


def row(value):
    return Compressed(np.array([value], np.float64), np.zeros(1, np.int32), np.arange(2), (1, 1), 0)


def stream_of_rows(made):
    def produce():
        for value in range(4):
            block = row(value)
            made.append(weakref.ref(block.data))
            yield block

    return Streamed(Spec("csr", (4, 1), np.dtype(np.float64)), produce)


def test_a_block_is_freed_once_both_have_passed_it():
    made = []
    first, second = cache_for_two_passes(stream_of_rows(made))
    assert [block.data.item() for block in first.blocks()] == [0, 1, 2, 3]
    rest = second.blocks()
    assert [next(rest).data.item() for _ in range(3)] == [0, 1, 2]
    assert [held() is not None for held in made] == [False, False, True, True]


def test_a_second_pass_fails_rather_than_giving_nothing():
    first, _ = cache_for_two_passes(stream_of_rows([]))
    list(first.blocks())
    with pytest.raises(AssertionError, match="second pass"):
        list(first.blocks())


def test_what_is_cheap_to_read_again_is_not_cached():
    source = InMemory(row(1))
    assert cache_for_two_passes(source) == (source, source)


class DeflatedArray(StoredDense):
    name, spec, cost = "x", Spec("dense", (100, 10), np.dtype(np.float64)), ReadCost.of_file(compressed=True)

    def read(self, wanted):
        raise AssertionError("choosing a cache reads nothing")


def mapped(source):
    return Mapped(source, source.spec, lambda block, _: block)


def stored_coo():
    return StoredCoo("x", (3,), from_array(np.ones(3)), [from_array(np.arange(3))])


@pytest.mark.parametrize(
    ("make", "cache"),
    [
        (lambda: mapped(from_array(np.ones((9, 9)))), None),
        (lambda: select(from_array(np.ones((9, 9))), range(1), 1), Cached),
        (lambda: select(from_array(np.ones((9, 9))), range(9)[::-1]), Cached),
        (lambda: mapped(from_array(np.ones(()))), None),
        (stored_coo, None),
        (lambda: mapped(stored_coo()), Cached),
        (lambda: Cached(mapped(stored_coo())), None),
        (DeflatedArray, DecodedOnce),
        (lambda: mapped(select(DeflatedArray(), range(50))), DecodedOnce),
        (lambda: to_layout(DeflatedArray(), "csr"), DecodedOnce),
        (lambda: mapped(DecodedOnce(DeflatedArray())), None),
    ],
)
def test_a_cache_is_chosen_by_what_a_pass_costs(make, cache):
    source = make()
    assert type(cache_unless_rereadable(source)) is (cache or type(source))


def test_a_compressed_array_that_would_spill_is_decoded_again():
    source = to_layout(DeflatedArray(), "csr")
    with Runtime(Settings(memory=32_000)).active():
        assert cache_unless_rereadable(source) is source


@pytest.mark.parametrize("memory", [1 << 16, 1 << 30])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_symmetrize_after_a_sort_can_be_read_again(layout, memory):
    edges = scipy.sparse.random_array((300, 300), density=0.2, rng=0)
    with Runtime(Settings(memory=memory)).active():
        graph = Symmetrize({}).run(to_layout(InMemory(Coo(edges.data, edges.coords, edges.shape)), layout))
        for _ in range(2):
            dense = np.vstack([block.data for block in to_layout(graph, "dense").blocks()])
            assert_array_equal(dense, edges.maximum(edges.T).toarray())
