"""Making the inputs of a join mean the same by their keys, stored numbers and ids, or refusing them."""

from __future__ import annotations

from collections.abc import Collection, Set

import numpy as np

from tensorprep.engine.axis_names import load_comparable
from tensorprep.engine.packing import has_missing_values, packing_of, require_same_units, unpack_arrays
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.wording import format_list
from tensorprep.ops.shared.joining import pad_with_zeros


def make_compatible(bundles: list[Bundle], *, fills_with_zeros: bool, joins_rows: bool) -> list[Bundle]:
    """Return the inputs with the keys of the first, and the same nullable columns, widths and packing."""
    first, *others = bundles
    bundles = [first, *(_rename_like(first, other) for other in others)]
    nullable = {key.removesuffix("/mask") for bundle in bundles for key in bundle.arrays if key.endswith("/mask")}
    bundles = [_add_masks(bundle, nullable) for bundle in bundles]
    if joins_rows and all(bundle.encoding.details.get("width_is_inferred") for bundle in bundles):
        bundles = _unify_widths(bundles)
    return _unify_packing(bundles, fills_with_zeros)


def require_same_meaning(key: str, bundles: list[Bundle]) -> None:
    """Refuse an array whose units, or order of labelled axes, differ between the inputs."""
    require_same_units([key], (bundle.attrs.get(key, {}) for bundle in bundles))
    labels = bundles[0].axes.get(key, ())
    for number, bundle in enumerate(bundles, 1):
        theirs = bundle.axes.get(key, ())
        if any(label and label in theirs and bundle.label(key, axis) != label for axis, label in enumerate(labels)):
            raise UsageError(
                f"'{key}' is {' x '.join(map(str, labels))} in input 1, and {' x '.join(map(str, theirs))} "
                f"in input {number}.",
                hint="Transpose it first.",
            )


def check_unmatched_ids(key: str, bundles: list[Bundle], matched_labels: Set[str]) -> None:
    """Refuse ids that cannot be renumbered, as not every input has their map, unless the maps that exist agree."""
    labels = dict.fromkeys(bundle.id_axes.get(key) for bundle in bundles)
    if len(labels) == 1 and (None in labels or matched_labels >= labels.keys()):
        return
    maps = [
        (number, map_key)
        for number, bundle in enumerate(bundles)
        for label in labels
        if (map_key := bundle.find_id_map(label))
    ]
    unmapped = [number for number, bundle in enumerate(bundles, 1) if not bundle.find_id_map(bundle.id_axes.get(key))]
    if difference := _describe_difference(bundles, maps):
        reason = f"input {unmapped[0]} has no map for them" if unmapped else "the maps cannot be matched"
        raise DataError(
            f"the ids in '{key}' mean different things: {difference}, and {reason}.",
            hint="Join the raw ids and run remap-ids afterwards, or number every input with remap-ids --using one map.",
        )
    if not maps:
        note(f"no input has the map of the ids in '{key}', so they are joined as they are.")
    elif unmapped:
        number, map_key = maps[0]
        note(
            f"input {format_list(unmapped)} has no map for the ids in '{key}'. They are taken to be numbered by "
            f"'{map_key}' of input {number + 1}."
        )


def check_unmatched_axes(labels: Collection[str], bundles: list[Bundle]) -> None:
    """Refuse axes that are joined by position, as not every input names them, unless the names that exist agree."""
    for label in labels:
        names = [(number, bundle.names[label]) for number, bundle in enumerate(bundles) if label in bundle.names]
        if difference := _describe_difference(bundles, names):
            raise DataError(
                f"not every input names its {label}, so they cannot be matched, and {difference}.",
                hint="Join the inputs that name them first.",
            )
    if labels:
        note(f"not every input names its {format_list(labels)}, so they are joined by position.")


def _describe_difference(bundles: list[Bundle], arrays: list[tuple[int, str]]) -> str | None:
    """Return a phrase on the first of these lists of names, by input and key, that is not equal to the first."""
    for number, key in arrays[1:]:
        first_number, first_key = arrays[0]
        if not np.array_equal(*load_comparable([(bundles[first_number], first_key), (bundles[number], key)])):
            return f"'{key}' of input {number + 1} differs from '{first_key}' of input {first_number + 1}"
    return None


def _rename_like(first: Bundle, other: Bundle) -> Bundle:
    """Return `other` with its lone array, its main matrix and the names of its axes under the keys of `first`."""
    pairs = [(other.main, first.main), *((key, first.names.get(label)) for label, key in other.names.items())]
    if len(first.arrays) == len(other.arrays) == 1:
        pairs = [(next(iter(other.arrays)), next(iter(first.arrays)))]
    moves = {old: new for old, new in pairs if old in other.arrays and new in first.arrays and new not in other.arrays}
    return other.renamed(lambda key: moves.get(key) or key) if moves else other


def _add_masks(bundle: Bundle, nullable: Set[str]) -> Bundle:
    """Return the bundle with each plain column that is `nullable` elsewhere as a group of `values` and `mask`."""
    columns = {key: source for key, source in bundle.arrays.items() if key in nullable}
    if not columns:
        return bundle
    result = bundle.renamed(lambda key: f"{key}/values" if key in columns else key)
    result = result.with_arrays({f"{key}/mask": _make_empty_mask(source) for key, source in columns.items()})
    result = result.with_labels({f"{key}/mask": (bundle.label(key),) for key in columns})
    attrs = without_keys(result.attrs, {f"{key}/values" for key in columns})
    return result.replace(attrs=attrs | {key: {} for key in columns})


def _make_empty_mask(column: Source) -> Source:
    spec = column.spec.replace(dtype=np.dtype(bool))
    if None in spec.shape:
        return Planned(spec)
    return from_array(np.broadcast_to(np.False_, spec.sizes))


def _unify_widths(bundles: list[Bundle]) -> list[Bundle]:
    """Pad each matrix to the widest of the inputs. An svmlight file's width is only its largest index."""
    for key in bundles[0].arrays:
        specs = [bundle.arrays[key].spec for bundle in bundles if key in bundle.arrays]
        if len({spec.rank for spec in specs}) > 1:
            raise UsageError(f"'{key}' is a matrix in only some inputs.", hint="Read each as FILE:multilabel.")
        if len(specs) == len(bundles) and all(spec.layout == "csr" and spec.shape[1] is not None for spec in specs):
            width = max(spec.shape[1] or 0 for spec in specs)
            bundles = [each.with_arrays({key: pad_with_zeros(each.arrays[key], 1, 0, width)}) for each in bundles]
    return bundles


def _unify_packing(bundles: list[Bundle], fills_with_zeros: bool) -> list[Bundle]:
    """Return the inputs with each array unpacked whose stored numbers do not mean the same in all."""
    keys = [key for key in bundles[0].arrays if all(key in bundle.arrays for bundle in bundles)]
    if not fills_with_zeros:
        keys = [key for key in keys if len({packing_of(bundle, key) for bundle in bundles}) > 1]
    first, *others = [unpack_arrays(bundle, keys) for bundle in bundles]
    attrs = dict(first.attrs)
    for key in keys:
        if any(has_missing_values(bundle, key) for bundle in others):  # they are missing in the result too
            attrs[key] = {"_FillValue": np.full(1, np.nan), **attrs.get(key, {})}
    return [first.replace(attrs=attrs), *others]
