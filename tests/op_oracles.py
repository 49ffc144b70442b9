"""For each op, a way to draw a command and what NumPy says it should write."""

import shlex
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from npz_files import layouts_for, members

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")
REALS = ("bool", *INTEGERS, *FLOATS)
NUMBERS = (*REALS, "complex64", "complex128")
ORACLES = {}


@dataclass
class Case:
    arguments: str
    """Everything after the op's name but the output."""
    files: dict
    """By file stem, then by key, the members to save."""
    expected: dict | None
    """By output stem, then by key, the dense result. None if the command must be refused."""
    output: str = "out"
    layouts: dict = field(default_factory=dict)
    """The layout of each result for which it is promised."""
    exact: bool = True


class Draw:
    def __init__(self, data):
        self._data = data
        self.rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))

    def __call__(self, strategy):
        return self._data.draw(strategy)

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def shape(self, ranks=(1, 2, 2, 2, 3), least=0):
        sizes = [size for size in (0, 1, 2, 3, 3, 4, 5, 6, 7, 9, 12) if size >= least]
        return tuple(self.one_of(*sizes) for _ in range(self.one_of(*ranks)))

    def values(self, shape, dtypes=NUMBERS, signed=True):
        """Small whole numbers, so that results are exact in every dtype, and many zeros."""
        dtype = np.dtype(self.one_of(*dtypes))
        values = self.rng.integers(-5 if signed and dtype.kind in "ifc" else 1, 8, shape)
        values = values * (self.rng.random(shape) < self.one_of(0.15, 0.5, 0.5, 1))
        return np.asarray(values * (1 + 2j) if dtype.kind == "c" else values).astype(dtype)

    def stored(self, values, layouts=None):
        layout = self.one_of(*(layouts or layouts_for(values.ndim)))
        return layout, members(values, layout, self.rng)

    def axis(self, values):
        return int(self.rng.integers(-values.ndim, values.ndim))

    def positions(self, size, *, distinct=False):
        count = self.rng.integers(0, size + 1 if distinct else 2 * size + 1)
        positions = self.rng.choice(size, count, replace=not distinct) if size else np.zeros(0, int)
        return np.sort(positions) if self.one_of(True, False, False) else positions


def oracle(*names):
    def register(function):
        ORACLES.update({name: lambda draw, name=name: function(draw, name) for name in names})
        return function

    return register


def single(draw, values, arguments, expected, *, layout=None, exact=True, **operands):
    """An op on one array. `layout` gives the result's layout from the input's."""
    given, stored = draw.stored(values)
    files = {"in": {"x": stored}} | {name: {"x": operand} for name, operand in operands.items()}
    expected = expected(given) if callable(expected) else expected
    result = None if expected is None else {"out": {"x": np.asarray(expected)}}
    return Case(f"in.npz {arguments}", files, result, layouts={"x": layout(given)} if layout else {}, exact=exact)


def aligned(draw, arguments, parts, output="out", **operands):
    """A row op on data and labels. `arguments` and `parts` are functions of the labels."""
    values = draw.values(draw.shape())
    labels = draw.rng.integers(0, 3, len(values)) + 2**40
    layout, stored = draw.stored(values)
    text = np.array([f"row {i}" for i in range(len(values))], "U8")
    arrays = {"data": values, "labels": labels, "text": text}
    files = {"in": arrays | {"data": stored, "scalar": np.array(2.5)}}
    arguments = arguments(labels)
    expected = {
        name: {key: array[rows] for key, array in arrays.items()} | {"scalar": np.array(2.5)}
        for name, rows in parts(labels).items()
    }
    files |= {name: {"x": make(labels)} for name, make in operands.items()}
    return Case(f"in.npz {arguments}", files, expected, output, {"data": layout})


def same(layout):
    return layout


def commas(numbers):
    return ",".join(map(str, numbers))


def fractional(dtype):
    return dtype if dtype.kind in "fc" else np.dtype("float32" if dtype.itemsize < 8 else "float64")


def wide(values):
    return values.astype(np.promote_types(values.dtype, np.float64))


@oracle("to-csr", "to-csc", "to-coo", "to-row-sparse", "to-dense")
def to_layout(draw, name):
    values, layout = draw.values(draw.shape()), name.removeprefix("to-").replace("-", "_")
    return single(draw, values, "", values if layout in layouts_for(values.ndim) else None, layout=lambda _: layout)


@oracle("convert")
def convert(draw, _):
    values = draw.values(draw.shape((0, 1, 2, 2, 3)))
    return single(draw, values, f"--compress {draw.one_of('none', 'fast', 'small')}", values, layout=same)


@oracle("check")
def check(draw, _):
    values = draw.values(draw.shape())
    return single(draw, values, "", values, layout=same)


@oracle("coalesce")
def coalesce(draw, _):
    shape, count = draw.shape(least=1), draw.rng.integers(40)
    coords = np.array([draw.rng.integers(0, size, count) for size in shape])
    data = draw.values((count,), ("int16", "int64", *FLOATS))
    policy, fold = draw.one_of(
        ("sum", sum), ("min", min), ("max", max), ("first", lambda v: v[0]), ("last", lambda v: v[-1])
    )
    expected = np.zeros(shape, data.dtype)
    for position in set(map(tuple, coords.T)):
        expected[position] = fold(data[(position == coords.T).all(axis=1)])
    stored = {"format": np.array(b"coo"), "shape": np.array(shape), "coords": coords, "data": data}
    return Case(f"in.npz --duplicates {policy}", {"in": {"x": stored}}, {"out": {"x": expected}})


@oracle("reshape", "reshape-sparse")
def reshape(draw, name):
    values = draw.values(draw.shape())
    factors = [factor for size in values.shape for factor in ((2, size // 2) if size % 2 == 0 else (size,))] + [1]
    groups = np.array_split(draw.rng.permutation(factors), draw.one_of(1, 2, 2, 3))
    shape = [int(np.prod(group)) for group in groups]
    if values.size and draw.one_of(True, False):
        shape[draw.rng.integers(len(shape))] = -1
    layout = (lambda _: "coo") if name == "reshape-sparse" else None
    return single(draw, values, f"--shape {commas(shape)}", values.reshape(shape), layout=layout)


@oracle("transpose")
def transpose(draw, _):
    values = draw.values(draw.shape((1, 2, 2, 3, 4)))
    axes = draw.rng.permutation(values.ndim)
    arguments, expected = draw.one_of(("", values.T), (f"--axes {commas(axes)}", values.transpose(axes)))
    return single(draw, values, arguments, expected)


def index_text(item):
    if isinstance(item, slice):
        return ":".join("" if bound is None else str(bound) for bound in (item.start, item.stop, item.step))
    return "..." if item is ... else str(item.tolist() if isinstance(item, np.ndarray) else item)


@oracle("slice")
def slice_(draw, _):
    values = draw.values(draw.shape((1, 2, 2, 2, 3, 3, 4)))
    items, axis, points = [], 0, draw.one_of((0,), (1,), (3,), (3,), (2, 2))
    while axis < values.ndim and draw.rng.random() < 0.85:
        size, kind = values.shape[axis], draw.one_of("int", "range", "range", "list", "list", "mask", "none", "dots")
        if kind == "none" or (kind == "dots" and not any(item is ... for item in items)):
            items.append(None if kind == "none" else ...)
            axis += 0 if kind == "none" else draw.rng.integers(values.ndim - axis + 1)
            continue
        if kind == "int":
            items.append(int(draw.rng.integers(-size - 1, size + 1)))
        elif kind == "list" and size:
            items.append(draw.rng.integers(-size, size, points))
        elif kind == "mask" and all(values.shape[axis : axis + 2]):
            items.append(draw.rng.random(values.shape[axis : axis + draw.one_of(1, 1, 2)]) < 0.5)
            axis += items[-1].ndim - 1
        else:
            items.append(
                draw(
                    npst.basic_indices((size,), min_dims=1, allow_ellipsis=False)
                    .map(np.index_exp.__getitem__)
                    .filter(len)
                )[0]
            )
        axis += 1
    items = items or [...]
    try:
        expected = values[tuple(items)]
    except IndexError:
        expected = None
    return single(draw, values, shlex.quote(", ".join(map(index_text, items))), expected)


@oracle("index-copy")
def index_copy(draw, _):
    values, policy = draw.values(draw.shape()), draw.one_of("error", "error", "first", "last", "sum")
    axis = draw.axis(values)
    index = draw.positions(values.shape[axis], distinct=policy == "error")
    new = draw.values(np.take(values, index, axis).shape, [values.dtype])
    expected = values.copy()
    for row in set(index):
        rows = np.moveaxis(new, axis, 0)[index == row]
        np.moveaxis(expected, axis, 0)[row] = rows.sum(0) if policy == "sum" else rows[0 if policy == "first" else -1]
    arguments = f"--index index.npz --new new.npz --axis {axis} --duplicates {policy}"
    return single(draw, values, arguments, expected, layout=same, index=index, new=draw.stored(new)[1])


@oracle("take")
def take(draw, _):
    if draw.one_of(True, False):
        values = draw.values(draw.shape())
        axis = draw.axis(values)
        index = draw.positions(values.shape[axis]) - draw.one_of(0, values.shape[axis])
        return single(draw, values, f"--index i.npz --axis {axis}", values.take(index, axis), layout=same, i=index)
    arguments = draw.one_of("--mask m.npz", f"--where 'labels > {2**40}'", "--names n.npz --among :text")
    mask, names = (
        lambda labels: (labels > 2**40).astype(np.uint8),
        lambda labels: np.array([f"row {i}" for i in np.flatnonzero(labels > 2**40)], str),
    )
    return aligned(draw, lambda _: arguments, lambda labels: {"out": labels > 2**40}, m=mask, n=names)


@oracle("shuffle")
def shuffle(draw, _):
    seed = draw.rng.integers(100)
    return aligned(
        draw, lambda _: f"--seed {seed}", lambda rows: {"out": np.random.RandomState(seed).permutation(len(rows))}
    )


@oracle("shard")
def shard(draw, _):
    count = draw.one_of(1, 2, 3, 10)

    def parts(labels):
        return {f"out{i}": rows for i, rows in enumerate(np.array_split(np.arange(len(labels)), count))}

    return aligned(draw, lambda _: f"--count {count}", parts, "out{i}")


@oracle("batch")
def batch(draw, _):
    size, epochs, last = draw.one_of(1, 2, 5), draw.one_of(1, 3), draw.one_of("keep", "pad", "discard", "roll-over")

    def parts(labels):
        found, waiting = {}, []
        for epoch in range(epochs):
            rows = waiting + list(range(len(labels)))
            batches = [rows[start : start + size] for start in range(0, len(rows), size)]
            short = batches.pop() if len(rows) % size else []
            waiting = short if last == "roll-over" else []
            batches += [(short + rows * size)[: size if last == "pad" else len(short)]] * bool(
                short and last in "keep pad"
            )
            found |= {f"out{epoch}-{i}": batch for i, batch in enumerate(batches)}
        return found

    return aligned(draw, lambda _: f"--size {size} --last {last} --epochs {epochs}", parts, "out{epoch}-{i}")


@oracle("split")
def split(draw, _):
    if draw.one_of(True, False):
        values = draw.values(draw.shape())
        axis = draw.axis(values)
        early = np.indices(values.shape)[axis] < 2
        case = single(draw, values, f"--by entries --at 2 --axis {axis}", values, layout=same)
        case.expected, case.output = {"train": {"x": values * early}, "test": {"x": values * ~early}}, "{split}"
        return case

    def parts(labels):
        order = np.random.RandomState(3).permutation(len(labels))
        return {"train": np.sort(order[: len(labels) // 3]), "test": np.sort(order[len(labels) // 3 :])}

    return aligned(draw, lambda labels: f"--counts {len(labels) // 3},-1 --seed 3", parts, "{split}")


@oracle("concat")
def concat(draw, _):
    first = draw.values(draw.shape())
    axis = draw.axis(first)
    shapes = [np.take(np.ones(first.shape), [], axis).shape] * 2
    shapes = [
        tuple(draw.one_of(0, 1, 4) if n == axis % first.ndim else size for n, size in enumerate(s)) for s in shapes
    ]
    others = [draw.values(shape, [first.dtype]) for shape in shapes]
    expected, (b, c) = np.concatenate([first, *others], axis), (draw.stored(other)[1] for other in others)
    return single(draw, first, f"b.npz c.npz --axis {axis}", expected, b=b, c=c)


@oracle("retain")
def retain(draw, _):
    values = draw.values(draw.shape())
    rows, expected = draw.positions(len(values)), np.zeros_like(values)
    expected[rows] = values[rows]
    return single(draw, values, "--rows rows.npz", expected, layout=same, rows=rows)


@oracle("cast")
def cast(draw, _):
    values, dtype = draw.values(draw.shape()), np.dtype(draw.one_of(*NUMBERS))
    result = (values if dtype.kind == "c" else values.real).astype(int if dtype.kind == "u" else dtype).astype(dtype)
    return single(draw, values, f"--dtype {dtype}", result if (result == values).all() else None, layout=same)


@oracle("reduce")
def reduce(draw, _):
    method = draw.one_of("sum", "mean", "min", "max", "count")
    values = draw.values(
        draw.shape(least=int(method not in ("sum", "count"))), REALS if method in "min max" else NUMBERS
    )
    axis = draw.axis(values)
    expected = np.count_nonzero(values, axis) if method == "count" else getattr(np, method)(values, axis)
    return single(draw, values, f"{method} --axis {axis}", expected, exact=method != "mean")


@oracle("normalize")
def normalize(draw, _):
    method = draw.one_of("l1", "l2", "sum", "symmetric", "standardize", "standardize --keep-mean")
    shape = draw.shape((1,)) * 2 if method == "symmetric" else draw.shape(least=1)
    values = draw.values(shape, NUMBERS if method in "l1 l2" else REALS, signed=method not in "sum symmetric")
    x, axis = wide(values), draw.axis(values)
    if method == "symmetric":
        factors = np.array([degree**-0.5 if degree else 0 for degree in x.sum(1)])
        return single(
            draw, values, method, (factors[:, None] * x * factors).astype(fractional(values.dtype)), exact=False
        )
    standardizing = method.startswith("standardize")
    scale = (
        x.std(axis, keepdims=True) if standardizing else np.linalg.norm(x, 2 if method == "l2" else 1, axis, True) / 4
    )
    x = x - x.mean(axis, keepdims=True) if method == "standardize" else x
    result = (x / np.where(scale == 0, 1, scale)).astype(fractional(values.dtype))
    arguments = f"{method} --axis {axis} {'' if standardizing else '--target 4'}"

    def expected(layout):
        return None if method == "standardize" and layout != "dense" else result

    return single(draw, values, arguments, expected, layout=same, exact=False)


@oracle("map")
def map_(draw, _):
    values = draw.values(draw.shape(), REALS, signed=False)
    floats = fractional(values.dtype)
    arguments, result, fills = draw.one_of(
        ("log1p", np.log1p(wide(values)).astype(floats), False),
        ("scale --factor 1/3", (wide(values) / 3).astype(floats), False),
        ("clip --min -300 --max 1", np.minimum(wide(values), 1).astype(values.dtype), False),
        ("clip --min 1", np.maximum(wide(values), 1).astype(values.dtype), True),
        ("binarize --threshold 2.5", (values > 2.5).astype(values.dtype), False),
        ("binarize --threshold -1", np.ones_like(values), True),
        ("replace-nan --value 1", values.copy(), False),
    )
    if arguments.startswith("replace") and values.dtype.kind == "f":
        values[values == 1] = np.nan

    def expected(layout):
        return None if fills and layout != "dense" else result

    return single(draw, values, arguments, expected, layout=same, exact=False)


@oracle("symmetrize")
def symmetrize(draw, _):
    values = draw.values(draw.shape((1,)) * 2, REALS, signed=False)
    combine, expected = draw.one_of(("max", np.maximum(values, values.T)), ("sum", values + values.T))
    return single(draw, values, f"--combine {combine}", expected, layout=same)


@oracle("self-loops")
def self_loops(draw, _):
    values, action = draw.values(draw.shape((1,)) * 2), draw.one_of("add", "remove")
    expected = values.copy()
    np.fill_diagonal(expected, action == "add")
    return single(draw, values, action, expected, layout=same)


@oracle("subgraph")
def subgraph(draw, _):
    (count,) = draw.shape((1,), least=1)
    graph, features, masks = draw.values((count, count)), draw.values((count, 13)), draw.values((14, count))
    nodes, (layout, stored) = draw.positions(count, distinct=True), draw.stored(graph)
    files = {"in": {"adj": stored, "features": draw.stored(features)[1], "masks": masks}, "nodes": {"x": nodes}}
    expected = {
        "adj": graph[np.ix_(nodes, nodes)],
        "features": features[nodes],
        "masks": masks[:, nodes],
        "node_ids": nodes,
    }
    return Case("in.npz --index nodes.npz", files, {"out": expected}, layouts={"adj": layout})


@oracle("from-parts")
def from_parts(draw, _):
    values = draw.values(draw.shape())
    layout, parts = draw.stored(values, layouts_for(values.ndim)[1:])
    arguments = (
        f"--layout {layout.replace('_', '-')} --shape {commas(values.shape)} --data data.npz --indices indices.npz"
    )
    if layout == "coo":
        entries, parts["indices"] = draw.one_of(("columns", parts["coords"]), ("rows", parts["coords"].T))
        arguments += f" --entries {entries}"
    if layout == "row_sparse":
        order = draw.rng.permutation(len(parts["data"]))
        parts |= {"data": parts["data"][order], "indices": parts["indices"][order]}
    parts["indices"] = parts["indices"].astype(draw.one_of("int64", "uint64", "uint8", "float32"))
    arguments += " --indptr indptr.npz" * ("indptr" in parts)
    return Case(
        arguments, {name: {"x": part} for name, part in parts.items()}, {"out": {"x": values}}, layouts={"x": layout}
    )


@oracle("from-edges")
def from_edges(draw, _):
    graph = draw.values(draw.shape((1,)) * 2)
    entries, edges = draw.one_of(("rows", np.argwhere(graph)), ("columns", np.argwhere(graph).T))
    files = {"in": {"x": edges}, "w": {"x": graph[graph != 0]}}
    return Case(f"in.npz --nodes {len(graph)} --weights w.npz --entries {entries}", files, {"out": {"x": graph}})


@oracle("remap-ids")
def remap_ids(draw, _):
    ids = draw.values(draw.shape(), ("int16", "uint64", "int64", "float64"))
    ids = draw.one_of(ids, ids.astype("U5"), ids.astype("S5"))
    known, numbers = np.unique(ids, return_inverse=True)
    return Case("in.npz", {"in": {"x": ids}}, {"out": {"x": numbers.reshape(ids.shape), "x_ids": known}})


@oracle("keep", "drop", "rename")
def by_name(draw, name):
    a, b = draw.values(draw.shape()), draw.values(draw.shape())
    arguments, expected = {"keep": ("a*", {"a": a}), "drop": ("a", {"b": b}), "rename": ("a=b b=a", {"a": b, "b": a})}[
        name
    ]
    return Case(f"in.npz {arguments}", {"in": {"a": draw.stored(a)[1], "b": draw.stored(b)[1]}}, {"out": expected})
