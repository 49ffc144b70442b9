"""A result is sorted once, however many steps read it."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import tensorprep
from tensorprep.engine.executors import entries
from tensorprep.engine.sources.cache import Cached

DENSE = np.random.default_rng(0).integers(0, 3, (6, 6)).astype(np.float32)
SUMS = {"reduce": {"key": "m", "method": "sum", "axis": 1, "as": "sums"}}


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or function(*given))
    return calls


def run(steps, output="o.npz"):
    tensorprep.save({"m": scipy.sparse.coo_array(DENSE.T).T}, "in.h5")
    tensorprep.run({"input": "in.h5", "steps": steps, "output": output})


@pytest.mark.parametrize(
    "readers",
    [
        [SUMS],
        [{"cast": {"dtype": "int8", "as": "small"}}, {"to-dense": {"key": "m", "as": "dense"}}],
        [SUMS, {"take": {"where": "sums >= 0"}}],
        [{"index-copy": {"index": list(range(6)), "new": ":m"}}],
        [{"check": {"finite": True, "sorted": True}}],
        [{"save": "first.h5"}, {"save": "second.h5"}],
    ],
)
def test_later_readers_do_not_sort_again(cli, monkeypatch, readers):
    sorts = count_calls(monkeypatch, entries, "_sort_by_key")
    run(["to-csr", *readers], ["o.h5", "copy.h5"])
    assert len(sorts) == 1
    assert_array_equal(tensorprep.load("o.h5:m").toarray(), DENSE)


def test_a_plain_chain_caches_nothing(cli, monkeypatch):
    fills = count_calls(monkeypatch, Cached, "fill")
    run(["to-csr", {"cast": "int8"}, {"slice": "1:"}])
    assert fills == []
