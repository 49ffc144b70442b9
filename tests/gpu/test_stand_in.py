"""The stand-in has all that the source calls, nothing that CuPy lacks, and is as strict as it says."""

import ast
import inspect
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gpu import stand_in
from gpu.stand_in.fake_gpu import Hazard

import tensorprep

_USE = r"(?:xp|array_module\(.*\)|(?:self\._)?(cupyx?))\.([\w.]+)"


def uses(text):
    """Each dotted name that the code takes from the array module, with the module that must have it."""
    attributes = (ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute))
    found = (re.fullmatch(_USE, code) for code in attributes if code.count("array_module(") <= 1)
    return {(match[1] or "cupy", match[2]) for match in found if match and _balanced(match)}


def _balanced(match):
    """`array_module(x).sort(y).size` takes `size` from an array, and not from the module."""
    code = ast.parse(match[0][: match.start(2) - 1], mode="eval").body
    return not isinstance(code, ast.Call) or isinstance(code.func, ast.Name)


def missing(names, modules):
    lacking = []
    for module, name in sorted(names):
        try:
            attrgetter(name)(modules[module])
        except AttributeError:
            lacking.append(f"{module}.{name}")
    return lacking


def offered(namespace, prefix=""):
    for name, value in vars(namespace).items():
        if isinstance(value, SimpleNamespace):
            yield from offered(value, f"{prefix}{name}.")
        elif not name.startswith("_"):
            yield prefix + name


@pytest.fixture
def cupy(fake_gpu):
    with sys.modules["cupy"].cuda.Device(0):
        yield sys.modules["cupy"]


def test_the_source_uses_only_what_the_stand_in_has():
    names = {use for path in Path(tensorprep.__file__).parent.rglob("*.py") for use in uses(path.read_text())}
    assert {("cupy", "searchsorted"), ("cupy", "bincount"), ("cupyx", "empty_pinned")} <= names
    assert missing(names, stand_in.modules()) == []


def test_a_function_that_it_lacks_is_found():
    names = uses("xp.delete(a); array_module(b.data).insert(c).size; xp.zeros(3).size; cupy.cuda.Graph")
    assert missing(names, stand_in.modules()) == ["cupy.cuda.Graph", "cupy.delete", "cupy.insert"]


def test_cupy_has_all_that_the_stand_in_offers():
    """Needs CuPy, but no GPU."""
    real = {name: pytest.importorskip(name, exc_type=ImportError) for name in ("cupy", "cupyx")}
    names = {(module, name) for module, fake in stand_in.modules().items() for name in offered(fake)}
    members = (name for name in vars(stand_in.ndarray) if not re.fullmatch("_[a-z].*|__slots__", name))
    assert missing(names | {("cupy", f"ndarray.{name}") for name in members}, real) == []
    for name, function in stand_in.FUNCTIONS.items():
        theirs = getattr(real["cupy"], name)
        if not isinstance(theirs, real["cupy"].ufunc) and name != "from_dlpack":  # those have no signature
            assert set(inspect.signature(function).parameters) <= set(inspect.signature(theirs).parameters), name


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda xp, a: np.asarray(a), TypeError),
        (lambda xp, a: np.concatenate([a, a]), Hazard),
        (lambda xp, a: a + np.arange(3), TypeError),
        (lambda xp, a: np.arange(3) + a, TypeError),
        (lambda xp, a: xp.concatenate([a, np.arange(3)]), TypeError),
        (lambda xp, a: a[np.arange(2)], Hazard),
        (lambda xp, a: a[a + 1], Hazard),
        (lambda xp, a: a.__setitem__(a * 0, a), Hazard),
        (lambda xp, a: (a * 1e30).astype(np.int64), Hazard),
        (lambda xp, a: a.astype(np.uint8) + 300, OverflowError),
        (lambda xp, a: a > 2**70, OverflowError),
        (lambda xp, a: xp.searchsorted(a, a.astype(np.uint64)), Hazard),
        (lambda xp, a: xp.argsort(a, kind="quicksort"), ValueError),
        (lambda xp, a: xp.asarray(np.array(["text"])), ValueError),
        (lambda xp, a: a.any(), AttributeError),
        (lambda xp, a: range(a.max()), TypeError),
        (lambda xp, a: ThreadPoolExecutor(1).submit(a.copy).result(), Hazard),
    ],
)
def test_it_refuses(cupy, misuse, error):
    with pytest.raises(error):
        misuse(cupy, cupy.arange(3))


def test_it_divides_floats_as_cupy_does(cupy):
    one = cupy.ones(1)
    assert ((one // 0.1).get(), (one % 0.1).get()) == (10, 0)


def test_it_counts_transfers_and_keeps_reductions_on_the_device(cupy, fake_gpu):
    total = cupy.asarray(np.float32([1, 2, 1e-40])).sum()
    assert (type(total), total.shape, fake_gpu.uploads, fake_gpu.downloads) == (cupy.ndarray, (), [12], [])
    assert float(total) == 3
    assert fake_gpu.downloads == [4]
