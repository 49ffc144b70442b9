"""Mappings of arrays and data frames as bundles, and back, with what the arrays mean."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tensorprep.api.values import Deferred, Value, is_frame, is_named, to_source, to_value
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.model.attributes import MEANING, read_attribute
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.table import ROWS
from tensorprep.model.variable import Effect, Variable


class _Known(NamedTuple):
    """What was known of an array when it was returned."""

    value: Value
    variable: Variable


class Arrays(dict[str, Value]):
    """A dict of arrays that remembers their axes, so that a function treats it as a command would its file."""

    _known: Mapping[str, _Known] = {}
    _frame = Bundle()
    """What was known of the whole, without any variable."""

    def copy(self) -> Arrays:
        return copy.copy(self)

    def __or__(self, other: Mapping[str, Value]) -> Arrays:  # type: ignore[override]
        result = self.copy()
        result.update(other)
        return result


def to_values(bundle: Bundle, *, named: bool, gpu: bool) -> Value:
    """Return the bundle's arrays by key, or its only one by itself unless they are to be `named`."""
    values = Arrays({key: to_value(source, gpu=gpu) for key, source in bundle.arrays.items()})
    if len(values) == 1 and not named:
        return next(iter(values.values()))
    names = {key: to_value(bundle.find(key), gpu=False) for key in bundle.indexes.values() if key not in values}
    values._known = {key: _Known(value, _without_data(bundle[key])) for key, value in (values | names).items()}
    values._frame = Bundle(
        main=bundle.main,
        default_dims=bundle.default_dims,
        defines_axes=bundle.defines_axes,
        axis_required=bundle.axis_required,
    )
    return values


def _without_data(variable: Variable) -> Variable:
    """Return the variable without anything that would keep its file open."""
    attrs = {name: read_attribute(variable.attrs, name) for name in MEANING if name in variable.attrs}
    return variable.with_data(Planned(variable.spec), Effect.MOVES).replace(attrs=attrs, encoding=None)


def to_bundle(value: Value) -> Bundle:
    if isinstance(value, Deferred):
        return value.to_bundle()
    if is_frame(value):
        from tensorprep.api.frames import read_frame
        from tensorprep.engine.tables import has_header, to_matrix

        table = read_frame(value)
        return to_matrix(table, header=has_header(list(table.arrays)))
    _refuse_parts(value)
    if not is_named(value):
        return _with_axes(UNNAMED, value)
    if not isinstance(value, Arrays) and any(map(has_axes, value.values())):
        return _merge_all(value)
    sources = {str(key): to_source(np.array(item) if isinstance(item, str) else item) for key, item in value.items()}
    if not isinstance(value, Arrays):
        return Bundle(sources)
    variables = {key: _recall(value._known.get(key), value[key], source) for key, source in sources.items()}
    for key, known in value._known.items():
        if not known.variable.listed and key not in variables:
            variables[key] = _recall(known, known.value, to_source(known.value))
    return value._frame.replace(items=variables).with_default_dims(
        key for key in sources if not any(variables[key].dims)
    )


def _refuse_parts(value: Value) -> None:
    """Refuse what `split` or `shard` gave, as only one array of each part would be taken."""
    if is_named(value):
        has_parts = any(
            isinstance(each, dict) or (isinstance(each, Deferred) and len(each.to_bundle().data_keys()) > 1)
            for each in value.values()
        )
    else:
        has_parts = isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Deferred | Arrays)
    if has_parts:
        raise UsageError(
            "this holds several datasets or dicts, as the result of split or shard does.",
            hint="Make the call on each, and save each to a file of its own.",
        )


def has_axes(value: Value) -> bool:
    """Return whether it knows what its axes are, as xarray's arrays and pandas' series and frames do."""
    return (hasattr(value, "coords") and hasattr(value, "dims")) or hasattr(getattr(value, "index", None), "is_unique")


def _with_axes(key: str, value: Value) -> Bundle:
    """Return one array as a bundle, which the names of its axes accompany if it has any."""
    if is_frame(value):
        return to_bundle(value).under(key)
    source = to_source(np.array(value) if isinstance(value, str) and key != UNNAMED else value)
    if not has_axes(value):
        return Bundle({key: source})
    indexes = None if hasattr(value, "index") else value.indexes
    dims = (ROWS,) if indexes is None else tuple(map(str, value.dims))
    variables = {key: Variable(source, dims)}
    for label, index in ({ROWS: value.index} if indexes is None else indexes).items():
        if label in dims and index.nlevels == 1:
            with suppress(UsageError):  # names of other kinds, such as intervals, are not matched
                name = index.name if isinstance(index.name, str) and index.name.isidentifier() else label
                variables[f"{key}/{name}"] = _read_index(index).replace(dims=(label,), index_of=label, listed=False)
    return Bundle(variables, defines_axes=indexes is not None)


def _read_index(index: Value) -> Variable:
    if getattr(index, "tz", None) is None:
        return Variable(to_source(np.asarray(index)))
    from tensorprep.api.frames import read_frame

    return read_frame(index.to_frame(index=False, name="time"))["time"]


def _merge_all(values: Mapping[str, Value]) -> Bundle:
    """Return arrays that know their axes as one bundle. An xarray `Dataset` brings its coordinates as arrays too."""
    from tensorprep.engine.axes import reconcile_axes

    coordinates = getattr(values, "coords", {})
    bundle = Bundle()
    for key, value in {**coordinates, **values}.items():
        added = _with_axes(str(key), value)
        if key in coordinates and value.dims == (key,):
            added = added.replace(items={key: added[key].replace(index_of=key)})
        bundle = bundle.merged(reconcile_axes(bundle, added, same_rows=True))
    return bundle


def _recall(known: _Known | None, value: Value, source: Source) -> Variable:
    """Return an array with what is still known of it. Another array of its shape takes over only its axes."""
    if known is None or known.variable.spec.shape != source.spec.shape:
        return Variable(source)
    spec = known.variable.spec
    if known.value is not value:
        return known.variable.with_data(source, Effect.RESCALES).replace(entry_dim=None)
    if spec.dtype != source.spec.dtype and (spec.nullable or spec.categories):
        source = convert_dtype(source, spec.dtype)
    return known.variable.replace(
        data=source.with_spec(categories=spec.categories, nullable=spec.nullable or source.spec.nullable)
    )
