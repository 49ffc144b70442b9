"""Making the inputs of a join mean the same by their keys, axes and ids, or refusing them."""

from __future__ import annotations

from collections.abc import Collection, Set
from itertools import pairwise

import numpy as np

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.axes import NODES
from tensorprep.engine.joining import make_gaps, pad_with_zeros, rows_as_lists
from tensorprep.engine.matching import have_same_names
from tensorprep.engine.sources.basic import from_array, load_values
from tensorprep.model.attributes import require_same_units
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import field_names, is_datetime, is_integer
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import DOCUMENT, PANDAS_INDEX, ROWS
from tensorprep.model.variable import Effect, Variable, unnumbered
from tensorprep.model.wording import format_list


def make_compatible(bundles: list[Bundle], *, joins_rows: bool) -> list[Bundle]:
    """Return the inputs with the keys of the first, and with one width where theirs are only inferred."""
    first, *others = bundles
    bundles = [first, *(_rename_like(first, other) for other in others)]
    for key in first.arrays if joins_rows else ():
        variables = [bundle[key] for bundle in bundles if key in bundle.arrays]
        if len(variables) == len(bundles) and any(each.inferred_width for each in variables):
            bundles = _unify_widths(bundles, key)
    is_megatron = any(each.encoding.format == "megatron" for each in bundles)
    has_documents = any(DOCUMENT in each.arrays for each in bundles)
    return _number_documents_on(bundles) if joins_rows and is_megatron and has_documents else bundles


def _number_documents_on(bundles: list[Bundle]) -> list[Bundle]:
    """Return the inputs with distinct documents. Each file counts from 0, or has none if each sequence is one."""
    results, first = [], 0
    for bundle in bundles:
        rows = next(iter(bundle.arrays.values())).spec.shape[0]
        numbers: Source = Planned(Spec("dense", (rows,), np.dtype(np.int64)))
        if not any(isinstance(each, Planned) for each in bundle.arrays.values()):
            own = load_values(bundle.find(DOCUMENT)) if DOCUMENT in bundle.arrays else np.arange(rows or 0)
            distinct, places = np.unique(own, return_inverse=True)
            numbers, first = from_array(places + first), first + len(distinct)
        results.append(bundle.with_variables({DOCUMENT: Variable(numbers, (ROWS,))}))
    return results


def require_same_meaning(key: str, bundles: list[Bundle]) -> None:
    """Refuse an array whose units, time zone or order of labelled axes differ between the inputs."""
    require_same_units([key], (bundle[key].attrs for bundle in bundles))
    zoned = [None if (zone := bundle[key].zone) is None else bool(zone) for bundle in bundles]
    if True in zoned and False in zoned:
        raise DataError(
            f"the times in '{key}' have a zone in input {zoned.index(True) + 1}, and none in input "
            f"{zoned.index(False) + 1}.",
            hint=f"Shift those without to UTC first, as in compute \"{key} = {key} - '2h'\", or by '0h' if they are.",
        )
    classes = list(dict.fromkeys(filter(None, (bundle[key].class_names for bundle in bundles))))
    if len(classes) > 1:
        raise UsageError(
            f"the labels in '{key}' stand for {classes[0]} in one input, and for {classes[1]} in another.",
            hint="Number them alike first, with compute.",
        )
    labels = bundles[0][key].dims
    for number, bundle in enumerate(bundles, 1):
        theirs = bundle[key].dims
        if any(label and label in theirs and bundle.label(key, axis) != label for axis, label in enumerate(labels)):
            raise UsageError(
                f"'{key}' is {' x '.join(map(str, labels))} in input 1, and {' x '.join(map(str, theirs))} "
                f"in input {number}.",
                hint="Transpose it first.",
            )


def check_unmatched_ids(key: str, bundles: list[Bundle], matched_labels: Set[str], *, by_position: bool) -> None:
    """Refuse ids whose map some input lacks, unless they are joined `by_position` and the maps that exist agree."""
    labels = dict.fromkeys(bundle[key].refers_to for bundle in bundles)
    if len(labels) == 1 and (None in labels or matched_labels >= labels.keys()):
        return
    maps = [
        (number, map_key)
        for number, bundle in enumerate(bundles)
        for label in labels
        if (map_key := bundle.indexes.get(label or ""))
    ]
    unmapped = [number for number, bundle in enumerate(bundles, 1) if bundle[key].refers_to not in bundle.indexes]
    if difference := _describe_difference(bundles, maps):
        reason = f"input {unmapped[0]} has no map for them" if unmapped else "the maps cannot be matched"
        raise DataError(
            f"the ids in '{key}' mean different things: {difference}, and {reason}.",
            hint="Join the raw ids and run remap-ids afterwards, or number every input with remap-ids --using one map.",
        )
    are_node_numbers = not maps and all(label is None or unnumbered(label) == NODES for label in labels)
    if unmapped and not are_node_numbers and not by_position:
        raise DataError(
            f"input {format_list(unmapped)} has no map for the ids in '{key}', so a number may mean different things.",
            hint="If one map numbered them all, add --by-position. If not, join the raw ids before remap-ids.",
        )


def check_unmatched_axes(labels: Collection[str], bundles: list[Bundle], *, by_position: bool) -> None:
    """Refuse axes that only some inputs name, unless they are joined `by_position` and the names that exist agree."""
    for label in labels:
        names = [(number, bundle.indexes[label]) for number, bundle in enumerate(bundles) if label in bundle.indexes]
        if difference := _describe_difference(bundles, names):
            raise DataError(
                f"not every input names its {label}, so they cannot be matched, and {difference}.",
                hint="Join the inputs that name them first.",
            )
        if 0 < len(names) < len(bundles) and not by_position:
            nameless = [number for number, bundle in enumerate(bundles, 1) if label not in bundle.indexes]
            raise DataError(
                f"input {names[0][0] + 1} names its {label}, and input {format_list(nameless)} does not.",
                hint="If they are in the same order, add --by-position.",
            )


def _describe_difference(bundles: list[Bundle], arrays: list[tuple[int, str]]) -> str | None:
    """Return a phrase on the first of these lists of names, by input and key, that is not equal to the first."""
    for number, key in arrays[1:]:
        first_number, first_key = arrays[0]
        if not have_same_names(bundles[first_number].find(first_key), bundles[number].find(key)):
            return f"'{key}' of input {number + 1} differs from '{first_key}' of input {first_number + 1}"
    return None


def _rename_like(first: Bundle, other: Bundle) -> Bundle:
    """Return `other` with its lone array, its main matrix and the names of its axes under the keys of `first`."""
    pairs = [(other.main, first.main), *((key, first.indexes.get(label)) for label, key in other.indexes.items())]
    if len(first.arrays) == len(other.arrays) == 1:
        pairs = [(next(iter(other.arrays)), next(iter(first.arrays)))]
    moves = {
        old: new
        for old, new in pairs
        if old in other.variables and new in first.variables and new not in other.variables
    }
    return other.renamed(lambda key: moves.get(key) or key) if moves else other


def _unify_widths(bundles: list[Bundle], key: str) -> list[Bundle]:
    """Return the inputs with one width for a matrix whose width no file states. Dense ones become lists instead."""
    specs = [bundle.arrays[key].spec for bundle in bundles]
    if any(spec.sparse for spec in specs) and len({spec.rank for spec in specs}) > 1:
        raise UsageError(f"'{key}' is a matrix in only some inputs.", hint="Read each as FILE:multilabel.")
    widths = {spec.shape[1:] for spec in specs}
    if len(widths) == 1 or not all(each[key].inferred_width and each[key].spec.rank == 2 for each in bundles):
        return bundles
    if not any(spec.sparse for spec in specs):
        return [each.with_fields(data={key: rows_as_lists(each[key])}) for each in bundles]
    if any(None in spec.shape for spec in specs):
        return bundles
    width = max(spec.sizes[1] for spec in specs)
    return [each.with_arrays({key: pad_with_zeros(each.arrays[key], 1, 0, width)}) for each in bundles]


def fill_row_numbers(inputs: list[Alignment]) -> list[Alignment]:
    """Return the inputs with row numbers where only the others have an integer index, as pandas stores none from 0."""
    indexes = {
        key: rows.bundle[key] for rows in inputs if rows.label == ROWS and (key := rows.bundle.indexes.get(ROWS))
    }
    if len(indexes) != 1 or not all(
        key == PANDAS_INDEX and is_integer(each.spec.dtype) for key, each in indexes.items()
    ):
        return inputs
    results = []
    for rows in inputs:
        if PANDAS_INDEX not in rows.axes and rows.length is not None:
            index = indexes[PANDAS_INDEX].with_data(from_array(np.arange(rows.length)), Effect.MOVES)
            rows = rows._replace(
                bundle=rows.bundle.with_variables({PANDAS_INDEX: index}), axes=rows.axes | {PANDAS_INDEX: (0,)}
            )
        results.append(rows)
    return results


def fill_absent_columns(inputs: list[Alignment]) -> list[Alignment]:
    """Return the inputs with every column that any has, which is missing throughout where an input lacked it."""
    columns = {
        key: rows.bundle[key].replace(packed=None, encoding=None)
        for rows in reversed(inputs)
        for key, axes in rows.axes.items()
        if axes == (0,) and _can_be_all_gaps(rows.bundle[key])
    }
    results = []
    for rows in inputs:
        absent = {}
        for key in (key for key in columns if not rows.bundle.has(key)):
            spec = columns[key].spec.with_size(0, rows.length)
            gaps = Planned(spec) if rows.length is None else make_gaps(spec)
            absent[key] = columns[key].with_data(gaps, Effect.CONVERTS, (rows.label,))
        results.append(
            rows._replace(bundle=rows.bundle.with_variables(absent), axes=rows.axes | dict.fromkeys(absent, (0,)))
        )
    return results


def _can_be_all_gaps(variable: Variable) -> bool:
    is_plain_block = variable.spec.dense and not any(variable.dims[1:]) and not field_names(variable.spec.dtype)
    return (variable.spec.rank == 1 or is_plain_block) and not variable.index_of


def order_by_time(inputs: list[Alignment], *, is_asked: bool) -> list[int]:
    """Return the order of inputs whose coordinates are times that do not overlap, as for files named by month."""
    given, spans = list(range(len(inputs))), []
    for rows in inputs:
        key = rows.bundle.indexes.get(rows.label or "")
        if not key or not rows.bundle.defines_axes or not is_datetime(rows.bundle[key].spec.dtype):
            return given
        times = load_values(rows.bundle.find(key)).astype("datetime64[us]")
        if not len(times) or not (times[1:] >= times[:-1]).all():
            return given
        spans.append((times[0], times[-1]))
    order = sorted(given, key=spans.__getitem__)
    if order == given or not all(spans[one][1] < spans[next_][0] for one, next_ in pairwise(order)):
        return given
    if not is_asked:
        origins = format_list(inputs[each].bundle.origin for each in order)
        raise DataError(
            f"the inputs are not in the order of their {inputs[0].label}, which is {origins}.",
            hint="Add --order time, or --order given.",
        )
    return order
