"""Finds each array of any bundle a place in AnnData. Only specs are consulted, so that a plan can be checked."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from tensorprep.io.anndata.places import NAME, PLACES, TABLES, has_place, scanpy_keys, table_of
from tensorprep.io.tree.conventions import CELLS, GENES, is_whole, labels_at, require_aligned
from tensorprep.model.attributes import Attributes, read_text_attribute
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bool, is_exact, kind_of
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Dims

_OBSERVED = (CELLS, "samples")
"""The labels that AnnData wants on the rows."""


class Placement(NamedTuple):
    keys: dict[str, str]
    """The new key of each array."""
    flipped: list[str]
    """The old keys of the matrices to transpose."""
    axes: dict[str, Dims]
    """By new key, after transposing."""


def place(bundle: Bundle) -> Placement:
    matrix = _find_main_matrix(bundle)
    labels = (*bundle.axes.get(matrix or "", ()), None, None)[:2]
    from_anndata = bundle.encoding.details.get("dialect") == NAME
    rows, columns = ((label or "").rpartition("_")[2] for label in labels)
    flip = not from_anndata and columns in _OBSERVED and rows not in _OBSERVED
    meaning = _map_labels(() if is_whole(bundle, NAME) else labels[:: -1 if flip else 1])
    axes = {key: tuple(meaning.get(label or "") for label in each) for key, each in bundle.axes.items() if any(each)}
    flipped = [key for key in bundle.arrays if flip and (key == matrix or axes.get(key) == (GENES, CELLS))]
    axes |= dict.fromkeys(flipped, (CELLS, GENES))
    if matrix and labels[0] and labels[0] == labels[1]:  # a graph, whose columns are var all the same
        axes[matrix] = (CELLS, GENES)
    shape = bundle.arrays[matrix].spec.shape[:: -1 if flip else 1] if matrix else ()

    keys = {key: key for key in bundle.arrays if has_place(key) and key != matrix} | ({matrix: "X"} if matrix else {})
    suggested = {}
    if not from_anndata:
        indexes = {key: f"{TABLES[meaning[label]]}/_index" for label, key in bundle.names.items() if label in meaning}
        suggested = {key: new for key, new in (scanpy_keys(bundle) or indexes).items() if any(axes.get(key, ()))}
    taken = set(keys.values())
    for key, source in bundle.arrays.items():
        if key not in keys:
            group = _choose_group(source.spec, axes.get(key), shape)
            names = [posixpath.basename(key), key.replace("/", "_")] if group != "uns" else []
            choices = [suggested.get(key, key.replace("raw.", "raw/", 1)), *(f"{group}/{name}" for name in names)]
            keys[key] = _first_free([*filter(has_place, choices), f"uns/{key}"], taken)
            taken.add(keys[key])
    keys = _flatten_nested_keys(bundle, keys)
    return Placement(keys, flipped, {keys[key]: labels for key, labels in axes.items() if key in keys})


def _map_labels(labels: Dims) -> dict[str, str]:
    """Return the axis of AnnData that each label stands for, given the labels of X."""
    found: dict[str, str] = {}
    for label, axis in zip(labels, (CELLS, GENES), strict=False):
        if label:
            found.setdefault(label, axis)
    return {axis: axis for axis in TABLES if axis not in found.values()} | found


def check_anndata(bundle: Bundle) -> dict[str, int]:
    """Refuse what anndata could not open, and return the length of each axis."""
    placement, arrays = place(bundle), {}
    for old, key in placement.keys.items():
        spec = bundle.arrays[old].spec
        arrays[key] = Planned(spec.replace(shape=spec.shape[::-1]) if old in placement.flipped else spec)
        _require_storable(key, spec)
    return require_aligned(Bundle(arrays, axes=placement.axes), PLACES)


def is_masked(group: str, specs: dict[str, Spec], attrs: Attributes) -> bool:
    """Return whether the group is one column: its values, and a mask of those that are missing."""
    values, mask = specs.get(f"{group}/values"), specs.get(f"{group}/mask")
    if not values or not mask or not is_bool(mask.dtype) or values.rank != 1 or values.shape != mask.shape:
        return False
    if values.categories:
        return kind_of(values.dtype) == kind_of(values.categories.values.dtype)
    plain_group = group in PLACES or read_text_attribute(attrs, "encoding-type") in ("dict", "dataframe")
    return is_exact(values.dtype) and not plain_group


def _find_main_matrix(bundle: Bundle) -> str | None:
    if "X" in bundle.arrays or is_whole(bundle, NAME):
        return "X" if "X" in bundle.arrays else None
    if bundle.main in bundle.arrays:
        return bundle.main
    loose = [key for key in bundle.arrays if not has_place(key) or len(bundle.arrays) == 1]
    matrices = [key for key in loose if bundle.arrays[key].spec.rank == 2 and bundle.arrays[key].spec.numeric]
    if len(matrices) == 1:
        return matrices[0]
    if any(map(has_place, bundle.arrays)):
        return None
    raise UsageError(
        f"AnnData needs a matrix to be X, and there are {bundle.describe()}.", hint="Say which: rename KEY=X."
    )


def _choose_group(spec: Spec, labels: Dims | None, matrix: tuple[int | None, ...]) -> str:
    """Return an array's group: by what its axes run over, or else by its length, as row ops would take it."""
    if labels is None and spec.rank and spec.shape[0] is not None and spec.shape[0] in matrix[:2]:
        labels = (CELLS if spec.shape[0] == matrix[0] else GENES,)
    if spec.dtype.names or not labels or labels[0] not in (CELLS, GENES):
        return "uns"
    if labels == (CELLS, GENES):
        return "layers"
    table = TABLES[labels[0]]
    if spec.rank == 1:
        return table
    return f"{table}p" if labels == (labels[0],) * 2 else f"{table}m"


def _first_free(choices: list[str], taken: set[str]) -> str:
    free = [key for key in choices if key not in taken]
    if not free:
        raise UsageError(f"AnnData has no free place for an array that would be '{choices[0]}'.", hint="Rename it.")
    return free[0]


def _flatten_nested_keys(bundle: Bundle, keys: dict[str, str]) -> dict[str, str]:
    """Return the keys, flattened in aligned groups but for the data frames in obsm and varm and nullable columns."""
    specs = {new: bundle.arrays[old].spec for old, new in keys.items()}
    flat, taken = dict(keys), set(keys.values())
    for old, key in keys.items():
        steps = key.split("/")
        slot = 2 if steps[0] == "raw" else 1
        depth = slot + (steps[slot - 1] in ("obsm", "varm"))
        parent = posixpath.dirname(key)
        masked = steps[-1] in ("values", "mask") and is_masked(parent, specs, bundle.attrs.get(parent, {}))
        declared = table_of(parent if masked else key, bundle.attrs)
        if steps[0] != "uns" and len(steps) > depth + 1 + masked and not declared:
            flat[old] = _first_free(["/".join([*steps[:depth], "_".join(steps[depth:])])], taken)
            taken.add(flat[old])
    return flat


def _require_storable(key: str, spec: Spec) -> None:
    if spec.sparse and spec.rank != 2:
        raise UsageError(
            f"AnnData's sparse arrays are matrices, and '{key}' is {spec}.", hint="Use to-dense or reshape."
        )
    if spec.sparse and spec.dtype == "float16":
        raise UsageError(f"AnnData has no sparse float16, which '{key}' is.", hint="Cast it to float32.")
    if len(labels_at(key, PLACES)) == 2 and not spec.numeric:
        raise UsageError(f"'{key}' must hold numbers, and is {spec}.")
    group = posixpath.dirname(key)
    in_table = group in TABLES.values() or posixpath.basename(posixpath.dirname(group)) in ("obsm", "varm")
    if in_table and not key.startswith("uns/") and (spec.rank != 1 or spec.dtype.names):
        raise UsageError(
            f"'{key}' must be a column of one value a row, and is {spec}.", hint="Wider arrays go in obsm or varm."
        )
