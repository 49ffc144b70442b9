"""Positions in each form, and their order by codes, against NumPy's arrays."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tensorprep.backend.masks import all_finite
from tensorprep.engine.executors.ordering import first_of_groups, make_sort_key, order_by_codes
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources import positions as module
from tensorprep.engine.sources.basic import from_array
from tensorprep.engine.sources.positions import compose, plan_windows, positions_in_range, true_positions
from tensorprep.model import bitmap
from tensorprep.model.bitmap import Bitmap
from tensorprep.model.source import positions_to_array


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(bitmap, "LISTED_BITS", 1024)
    monkeypatch.setattr(module, "LISTED_BITS", 1024)
    with Runtime(Settings(memory=100_000, threads=2)).active():
        yield


def draw_mask(rng, size):
    mask = rng.random(size) < rng.choice([0.02, 0.5, 0.99])
    mask[size // 3 : size // 3 + rng.choice([0, size // 2])] = False
    mask[rng.integers(size)] = True
    return mask


def draw_positions(rng, size):
    start, step = int(rng.integers(size)), int(rng.integers(1, 4))
    mask = draw_mask(rng, size)
    forms = [range(start // 4, size, step), range(start, -1, -step), np.flatnonzero(mask), rng.permutation(size)]
    return [*forms, Bitmap([mask], size), Bitmap([mask], size)][rng.integers(6)]


@pytest.mark.parametrize("size", [1, 511, 512, 513, 4096, 7001])
@pytest.mark.parametrize("seed", range(3))
def test_a_bitmap_reads_like_the_array_of_its_positions(size, seed):
    rng = np.random.default_rng(seed)
    mask = draw_mask(rng, size)
    bits, want = Bitmap([mask[:80], mask[80:]], size), np.flatnonzero(mask)
    assert (len(bits), list(bits), bits[0], bits[-1]) == (len(want), list(want), want[0], want[-1])
    for start, stop in np.sort(rng.integers(size + 600, size=(40, 2))).tolist():
        assert bits.searchsorted(stop) == want.searchsorted(stop)
        assert_array_equal(bits[start // 2 : stop // 2 : 3], want[start // 2 : stop // 2 : 3])
        assert list(positions_in_range(bits, start, stop)) == list(np.flatnonzero(mask[start:stop]))


@pytest.mark.parametrize("seed", range(100))
def test_any_two_forms_compose(seed):
    rng = np.random.default_rng(seed)
    outer = draw_positions(rng, 6000)
    inner = draw_positions(rng, len(outer))
    want = positions_to_array(outer)[positions_to_array(inner)]
    assert_array_equal(positions_to_array(compose(outer, inner)), want)


def test_columns_share_composed_positions_while_those_live():
    outer, inner = np.arange(5000)[::-1].copy(), np.arange(0, 5000, 2)
    composed = weakref.ref(compose(outer, inner))
    assert compose(outer, inner) is composed()
    del inner
    gc.collect()
    assert composed() is None


@pytest.mark.parametrize(
    ("kept", "form"), [(slice(100, 4000), range), (slice(0, None, 2), Bitmap), ([3, 900], np.ndarray)]
)
def test_a_mask_gives_the_smallest_form(kept, form):
    mask = np.zeros(5000, bool)
    mask[kept] = True
    found = true_positions(np.split(mask, [13, 2001]), len(mask))
    assert isinstance(found, form)
    assert_array_equal(positions_to_array(found), np.flatnonzero(mask))


@pytest.mark.parametrize("seed", range(5))
def test_windows_cover_a_bitmap_and_pass_over_its_gaps(seed):
    mask = draw_mask(np.random.default_rng(seed), 9000)
    mask[7000:8000] = False
    windows = list(plan_windows(Bitmap([mask], 9000), 9000, 300, 50))
    assert [start + row for start, _, wanted in windows for row in wanted] == list(np.flatnonzero(mask))
    assert not any(start <= 7500 < stop for start, stop, _ in windows)


def draw_column(rng, size):
    floats = np.where(rng.random(size) < 0.1, np.nan, rng.standard_normal(size) * 10.0 ** rng.integers(-300, 300, size))
    return [
        np.zeros(size, np.int8),
        rng.integers(3, size=size) * 1024 - 5,
        rng.integers(500, size=size) / 2,
        rng.choice([-(2**63), -1, 0, 1, 2**63 - 1], size),
        rng.integers(2**64, size=size, dtype=np.uint64),
        floats,
    ][rng.integers(6)]


@pytest.mark.parametrize("seed", range(40))
def test_order_and_top_of_groups_equal_pandas(seed):
    rng, descending = np.random.default_rng(seed), bool(seed % 2)
    table = pd.DataFrame({name: draw_column(rng, 3000) for name in "abc"[: rng.integers(2, 4)]})
    keys = [make_sort_key(from_array(table[name].to_numpy()), name, descending=descending).codes for name in table]
    want = table.sort_values(list(table), ascending=not descending, kind="stable")
    assert_array_equal(order_by_codes(keys), want.index)
    top = want.groupby(list(table)[:-1], dropna=False).head(2)
    assert_array_equal(positions_to_array(first_of_groups(keys[:-1], keys[-1], 2)), np.sort(top.index))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_all_finite(dtype, odd):
    limits = np.finfo(dtype)
    values = np.resize(np.array([0, limits.max, limits.min, limits.smallest_subnormal], dtype), 101)
    assert all_finite(values)
    for place in (0, 50, 100):
        assert not all_finite(np.where(np.arange(101) == place, np.array(odd, dtype), values))
