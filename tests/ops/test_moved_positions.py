"""An op that moves positions along an axis takes along the arrays that run over it, as a `SelectionOp` does."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from npz_files import load_all, save
from oracles import ORACLES, Draw
from oracles.base import Case

from tensorprep.engine.executors.select import select
from tensorprep.extend import ArrayOp, AxisOp, PartSize, Selection, SelectionOp
from tensorprep.ops import registry

ARRAY_OPS = [name for name in registry.builtin_names() if issubclass(registry.find_op(name), ArrayOp)]
ENOUGH_SLICES = 4
"""Fewer distinct slices could change places by chance, as when [-1, 1] is negated."""


def slices(values, axis):
    return [repr(each.tolist()) for each in np.moveaxis(values, axis, 0)]


def find_permuted_axis(before, after):
    """Return the axis along which `after` holds the slices of `before` in another order, if there is one."""
    for axis in range(before.ndim if before.shape == after.shape else 0):
        old, new = slices(before, axis), slices(after, axis)
        if old != new and sorted(old) == sorted(new) and len(set(old)) >= ENOUGH_SLICES:
            return axis
    return None


def check_followers(cli, name, case):
    """If the case permutes an axis of `x`, run it again with an array beside `x` that numbers that axis."""
    if not case.expected or "x" not in case.files.get("in", {}) or "x" not in case.expected.get("out", {}):
        return
    for stem, arrays in case.files.items():
        if isinstance(arrays, str):
            Path(stem).write_text(arrays)
        else:
            save(f"{stem}.npz", **arrays)
    before, after = load_all("in.npz")["x"].dense, case.expected["out"]["x"]
    axis = find_permuted_axis(before, after)
    if axis is None or any(np.array_equal(after, before.swapaxes(axis, other)) for other in range(before.ndim)):
        return  # a transpose moves the labels instead
    save("in.npz", x=case.files["in"]["x"], ids=np.arange(before.shape[axis]))
    label_axis("in.npz", before.shape, axis)
    cli(f"{name} {case.arguments} --key x -o out.npz")
    ids = load_all("out.npz")["ids"].dense
    assert np.array_equal(before.take(ids, axis), after), f"{name} moves positions, so it must be a SelectionOp"


def label_axis(path, shape, axis):
    """Record in the zip comment that `ids` and this axis of `x` run over the same things."""
    labels = ["things" if each == axis else None for each in range(len(shape))]
    axes = [
        {"labels": labels, "sizes": shape, "keys": ["x"]},
        {"labels": ["things"], "sizes": [shape[axis]], "keys": ["ids"]},
    ]
    rest = {"names": {}, "ids": {}, "entries": {}, "places": {}, "main": None, "axis-required": False, "categories": {}}
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = json.dumps({"tensorprep-axes": 1, "axes": axes, **rest}).encode()


@pytest.mark.parametrize("name", ARRAY_OPS)
@given(data=st.data())
def test_no_array_op_leaves_aligned_arrays_behind(cli, name, data):
    check_followers(cli, name, ORACLES[name](Draw(data)))


class WrongFlip(AxisOp):
    """Reverse an axis of one array."""

    name, group, example = "flip", "Rows", ""

    def plan(self, spec):
        return spec

    def run(self, source):
        axis = self.along(source.spec)
        return select(source, range(source.shape[axis])[::-1], axis)


class Flip(SelectionOp):
    """Reverse an axis."""

    name, group, example = "flip", "Rows", ""

    def plan(self, rows):
        return [PartSize(rows.length)]

    def run(self, rows, length):
        return [Selection(range(length)[::-1])]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_flip_passes_only_as_a_selection_op(cli, monkeypatch, axis):
    values = np.arange(20).reshape(4, 5)
    case = Case(f"in.npz --axis {axis}", {"in": {"x": values}}, {"out": {"x": np.flip(values, axis)}})
    monkeypatch.setitem(registry._BUILT_IN, "flip", Flip)
    monkeypatch.setattr(registry, "import_name", lambda op: op)
    check_followers(cli, "flip", case)
    monkeypatch.setitem(registry._BUILT_IN, "flip", WrongFlip)
    with pytest.raises(AssertionError, match="must be a SelectionOp"):
        check_followers(cli, "flip", case)
