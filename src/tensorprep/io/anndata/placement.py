"""Chooses the key in AnnData of each array of any bundle. It reads no values, so a plan can be checked."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from tensorprep.io.anndata.layout import DEFAULT_DIMS, NAME, RAW_GENES, TABLES, is_anndata_key, scanpy_keys, table_of
from tensorprep.io.tree.conventions import CELLS, GENES, dims_at, is_whole, require_aligned
from tensorprep.io.tree.dialects import refuse_lists
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import field_names, is_numeric, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import PartialShape, Spec
from tensorprep.model.table import ROWS
from tensorprep.model.variable import Axis, Dims, Variable, unnumbered

_OBSERVED = (CELLS, "samples")
"""The labels that AnnData wants on the rows."""


class Placement(NamedTuple):
    keys: dict[str, str]
    """The new key of each array."""
    flipped: list[str]
    """The old keys of the matrices to transpose."""
    dims: dict[str, Dims]
    """By new key, after transposing, in AnnData's labels."""
    axes: dict[Axis, Axis]
    """The axis of AnnData that each of the bundle's labels stands for."""
    is_graph: bool
    """Whether the rows and the columns of X are the same things."""


class _Matrix(NamedTuple):
    """The array that becomes X, as cells x genes."""

    key: str | None = None
    dims: Dims = (None, None)
    shape: PartialShape = ()
    is_flipped: bool = False

    @property
    def is_graph(self) -> bool:
        return self.dims[0] is not None and self.dims[0] == self.dims[1]


def promote_raw(bundle: Bundle) -> Bundle:
    """Return the bundle with `raw` as the main matrix and its genes, if it was read as `FILE:raw` or has become X."""
    if "X" in bundle.arrays:
        is_main = bundle["X"].dim(1) == RAW_GENES and "raw/X" not in bundle.arrays
    else:
        is_main = "raw/X" in bundle.arrays and all(key.startswith("raw/") for key in bundle.arrays)
    if not is_main or any(key.startswith(("var/", "varm/")) for key in bundle.arrays):
        return bundle
    groups = {path: attrs for path, attrs in bundle.groups.items() if path not in ("raw", "var", "varm")}
    return bundle.replace(groups=groups).renamed(lambda key: key.removeprefix("raw/"))


def place(bundle: Bundle) -> Placement:
    """Return where each array goes. That includes the unlisted ones, such as names, that run over an axis of X."""
    matrix = _describe_matrix(bundle)
    axes = _map_axes(() if is_whole(bundle, NAME) else matrix.dims)
    misplaced = _find_misplaced_indexes(bundle, axes)
    bundle = _list_companions(bundle, axes)
    dims = {key: tuple(axes.get(label or "") for label in bundle.variables[key].dims) for key in bundle.arrays}
    flipped = [key for key in bundle.arrays if matrix.is_flipped and (key == matrix.key or dims[key] == (GENES, CELLS))]
    dims |= dict.fromkeys(flipped, (CELLS, GENES))

    has_raw = any(key in bundle.arrays and key != matrix.key for key in ("raw/X", "raw.X"))

    def is_valid(key: str) -> bool:
        return is_anndata_key(key) and (has_raw or not key.startswith("raw/"))

    keys = {key: key for key in bundle.arrays if is_valid(key) and key not in misplaced}
    if matrix.key:
        keys[matrix.key] = "X"
    if matrix.is_graph:  # its nodes are both the cells and the genes
        dims |= {key: dims_at(new, DEFAULT_DIMS) for key, new in keys.items()}
    suggested = {key: new for key, new in (misplaced | _suggest_keys(bundle, axes)).items() if any(dims[key])}
    taken = _Places([*keys.values(), *filter(is_valid, bundle.opaque)])
    for key in [key for key in bundle.arrays if key not in keys]:
        own = dims[key] if any(dims[key]) else _guess_dims(bundle, key, matrix)
        group = _choose_group(bundle.arrays[key].spec, own)
        names = [posixpath.basename(key), key.replace("/", "_")] if group != "uns" else []
        choices = [suggested.get(key, key.replace("raw.", "raw/", 1)), *(f"{group}/{name}" for name in names)]
        keys[key] = taken.claim([*filter(is_valid, choices), f"uns/{key}", f"uns/{key.replace('/', '_')}"])
    keys = _flatten_nested_keys(bundle, keys)
    if clash := min(_Places(keys.values()).groups.intersection(keys.values()), default=None):
        raise UsageError(f"in AnnData, '{clash}' cannot be both an array and a group.", hint="Rename it.")
    return Placement(keys, flipped, {new: dims[key] for key, new in keys.items()}, axes, matrix.is_graph)


def _describe_matrix(bundle: Bundle) -> _Matrix:
    key = _find_main_matrix(bundle)
    if key is None:
        return _Matrix()
    variable = bundle.variables[key]
    dims, shape = (variable.dim(0), variable.dim(1)), variable.spec.shape
    rows, columns = ((label or "").rpartition("_")[2] for label in dims)
    if bundle.encoding.dialect != NAME and columns in _OBSERVED and rows not in _OBSERVED:
        return _Matrix(key, dims[::-1], shape[::-1], is_flipped=True)
    return _Matrix(key, dims, shape)


def _find_misplaced_indexes(bundle: Bundle, axes: dict[Axis, Axis]) -> dict[str, str]:
    """Return the new key of each unlisted index that is in another axis's table, as those of `FILE:raw/X` are."""
    unlisted = {key: axes[label] for label, key in bundle.indexes.items() if label in axes and key not in bundle.arrays}
    return {key: f"{TABLES[axis]}/_index" for key, axis in unlisted.items() if dims_at(key, DEFAULT_DIMS) != (axis,)}


def _list_companions(bundle: Bundle, axes: dict[Axis, Axis]) -> Bundle:
    shared = axes.keys() & bundle.sizes.keys()
    unlisted = {key: each for key, each in bundle.variables.items() if not each.listed and each.dim() in shared}
    return bundle.with_fields(listed={key: True for key, each in unlisted.items() if isinstance(each.data, Source)})


def _suggest_keys(bundle: Bundle, axes: dict[Axis, Axis]) -> dict[str, str]:
    """Return the keys that the indexes, and the columns of a 10x matrix, get in AnnData."""
    if bundle.encoding.dialect == NAME:
        return {}
    indexes = {key: axes[label] for label, key in bundle.indexes.items() if label in axes and key in bundle.arrays}
    return scanpy_keys(bundle) or {key: f"{TABLES[axis]}/_index" for key, axis in indexes.items()}


def _map_axes(dims: Dims) -> dict[Axis, Axis]:
    """Return the axis of AnnData that each label stands for, given the dims of X."""
    found: dict[Axis, Axis] = {}
    for label, axis in zip(dims, (CELLS, GENES), strict=False):
        if label:
            found.setdefault(label, axis)
    return {axis: axis for axis in TABLES if axis not in found.values()} | found


def check_anndata(bundle: Bundle) -> dict[Axis, int]:
    """Refuse what anndata could not open, and return the length of each axis."""
    refuse_lists(bundle, NAME)
    bundle = promote_raw(bundle)
    placement, variables = place(bundle), {}
    for old, key in placement.keys.items():
        spec = bundle.variables[old].spec
        _require_storable(key, spec)
        if old in placement.flipped:
            spec = spec.replace(shape=spec.shape[::-1])
        variables[key] = Variable(Planned(spec), placement.dims[key])
    return require_aligned(Bundle(variables), DEFAULT_DIMS)


def _find_main_matrix(bundle: Bundle) -> str | None:
    if "X" in bundle.arrays or is_whole(bundle, NAME):
        return "X" if "X" in bundle.arrays else None
    if bundle.main in bundle.arrays:
        return bundle.main
    loose = [key for key in bundle.data_keys() if not is_anndata_key(key) or len(bundle.arrays) == 1]
    matrices = [key for key in loose if bundle.arrays[key].spec.rank == 2 and _holds_numbers(bundle.arrays[key].spec)]
    if len(matrices) == 1:
        return matrices[0]
    if any(map(is_anndata_key, bundle.arrays)):
        return None
    raise UsageError(
        f"AnnData needs a matrix to be X, and there are {bundle.describe()}.", hint="Say which: rename KEY=X."
    )


def _holds_numbers(spec: Spec) -> bool:
    return is_numeric(value_dtype(spec.dtype))


def _guess_dims(bundle: Bundle, key: str, matrix: _Matrix) -> Dims:
    """Return the axis of X that is as long as an array without labels, or as another table without names."""
    variable = bundle.variables[key]
    label = variable.dim()
    is_unnamed_table = label is not None and unnumbered(label) == ROWS and label not in bundle.indexes
    if not variable.spec.rank or variable.auxiliary or (any(variable.dims) and not is_unnamed_table):
        return ()
    lengths = zip((CELLS, GENES), matrix.shape, strict=False)
    axes = [axis for axis, size in lengths if size is not None and size == variable.spec.shape[0]]
    if len(axes) > 1 and not matrix.is_graph and matrix.shape[0] != 1:
        name = posixpath.basename(key)
        table = "" if variable.spec.rank == 1 else "m"
        raise UsageError(
            f"'{key}' is as long as both the cells and the genes, and nothing says which it describes.",
            hint=f"Say which: rename {key}=obs{table}/{name}, or {key}=var{table}/{name}.",
        )
    return tuple(axes[:1])


def _choose_group(spec: Spec, dims: Dims) -> str:
    """Return the group for an array that runs over these axes of AnnData."""
    if field_names(spec.dtype) or not dims or dims[0] not in (CELLS, GENES):
        return "uns"
    if dims == (CELLS, GENES):
        return "layers"
    table = TABLES[dims[0]]
    if spec.rank == 1:
        return table
    return f"{table}p" if dims == (dims[0],) * 2 else f"{table}m"


class _Places:
    """The keys that are taken, and the groups that hold them."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = set(keys)
        self.groups = {group for key in self.keys for group in _list_groups(key)}

    def claim(self, choices: list[str]) -> str:
        """Take the first key that is no array's, no group's, and not under an array."""
        for key in choices:
            if key not in self.groups and self.keys.isdisjoint([key, *_list_groups(key)]):
                self.keys.add(key)
                self.groups.update(_list_groups(key))
                return key
        raise UsageError(f"AnnData has no free place for an array that would be '{choices[0]}'.", hint="Rename it.")


def _list_groups(key: str) -> list[str]:
    return list(accumulate(key.split("/")[:-1], posixpath.join))


def _flatten_nested_keys(bundle: Bundle, keys: dict[str, str]) -> dict[str, str]:
    """Return the keys, flattened within aligned groups but for the data frames in obsm and varm."""
    flat, taken = dict(keys), _Places(keys.values())
    for old, key in keys.items():
        steps = key.split("/")
        slot = 2 if steps[0] == "raw" else 1
        depth = slot + (steps[slot - 1] in ("obsm", "varm"))
        if steps[0] != "uns" and len(steps) > depth + 1 and not table_of(key, bundle.groups):
            flat[old] = taken.claim(["/".join([*steps[:depth], "_".join(steps[depth:])])])
    return flat


def _require_storable(key: str, spec: Spec) -> None:
    if spec.sparse and spec.rank != 2:
        raise UsageError(
            f"AnnData's sparse arrays are matrices, and '{key}' is {spec}.", hint="Use to-dense or reshape."
        )
    if spec.sparse and spec.dtype == "float16":
        raise UsageError(f"AnnData has no sparse float16, which '{key}' is.", hint="Cast it to float32.")
    if len(dims_at(key, DEFAULT_DIMS)) == 2 and not _holds_numbers(spec):
        raise UsageError(f"'{key}' must hold numbers, and is {spec}.")
    group = posixpath.dirname(key)
    in_table = group in TABLES.values() or posixpath.basename(posixpath.dirname(group)) in ("obsm", "varm")
    if in_table and not key.startswith("uns/") and (spec.rank != 1 or field_names(spec.dtype)):
        raise UsageError(
            f"'{key}' must be a column of one value a row, and is {spec}.", hint="Wider arrays go in obsm or varm."
        )
