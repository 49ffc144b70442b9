"""One array and everything that is known of it, as xarray's `Variable` is."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from tensorprep.model.attributes import RANGES, UNITS, Attributes, retype_attributes, without_keys
from tensorprep.model.dtypes import is_temporal, value_dtype
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.zones import can_have_zone

Axis: TypeAlias = str
"""The label of some things, such as `cells`. Within a bundle, axes with one label run over the same things."""
Dims: TypeAlias = tuple[Axis | None, ...]
"""What the leading axes of an array run over. None is an axis without a label."""


def unnumbered(label: Axis) -> Axis:
    """Return a label without the number that tells it from others of its kind: `rows` for `rows_2`."""
    return re.sub(r"_[0-9]+$", "", label)


class Opaque(NamedTuple):
    """A member that cannot be read as an array. A writer of the same container can still copy `handle`."""

    reason: str
    handle: object = None
    shape: Shape | None = None
    damaged: bool = False
    """Whether it should have been an array. Passing such a member on, or over, is refused."""
    link: str | None = None
    """The key of the array or group that it is another name for."""
    holds_values: bool = True
    """False for a link, a type or a None, which an output may go without."""


class Effect(IntEnum):
    """What an op does to values, which decides what stays true of them."""

    MOVES = 0
    """The same values in the same dtype, at other positions."""
    CONVERTS = 1
    """The same values, in another dtype or layout."""
    CHANGES = 2
    """Other values, in the same units."""
    RESCALES = 3
    """Other values, in other units."""


@cache
def _nothing() -> Mapping[str, Any]:
    """Return one empty mapping for all, as a file may have very many variables."""
    return {}


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Variable:
    """An array with its meaning. A new fact is a field here, and a line of `with_data` says when it ends."""

    data: Source | Opaque
    """The values as ops see them: unpacked, with times as times and gaps as missing values."""
    dims: Dims = ()
    attrs: Attributes = field(default_factory=_nothing)
    index_of: Axis | None = None
    """The axis whose positions it names, as the barcodes of cells or a map of ids do."""
    refers_to: Axis | None = None
    """The axis on which its values are positions."""
    entry_dim: Axis | None = None
    """The axis that its entries run over, in stored order, as edge attributes do. A dense array's are its nonzeros."""
    listed: bool = True
    """False for what only accompanies other arrays, as the names of `FILE:X` do. It follows its axes, and can be
    addressed, but no op picks it by default."""
    standalone: bool = False
    """Whether an axis without a label belongs to this array alone, whatever its length, as in AnnData's `uns`."""
    auxiliary: bool = False
    """Whether it only tells how another array was computed, as the loadings of `pca` do. No op picks it by default,
    and a table or a file of one array leaves it out."""
    computed: bool = False
    """Whether an op has stored it as its result. Following a selection does not count."""
    inferred_width: bool = False
    """Whether a sparse matrix's width is only its largest index, so that it may be widened to match another's.
    For a dense one, whether its rows are a file's lists, which happen to have one length."""
    inferred_unit: bool = False
    """Whether times were read from text, so that their unit is only the longest that is exact for these values."""
    inferred_dtype: bool = False
    """Whether numbers were read from JSON, which has no widths, and nobody has chosen their dtype since."""
    one_hot: bool = False
    """Whether the positions on its last axis are the numbers of classes."""
    zone: str | None = None
    """The zone that a table gave these dates, whose values are then in UTC: a name such as `Europe/Paris`, an offset
    such as `+02:00`, or `UNKNOWN_ZONE`. It is `NO_ZONE` if the table gave none, and None for any other array."""
    hidden: Mapping[str, Source] = field(default_factory=_nothing)
    """The stored arrays that `data` was put together from, such as `indptr`, each addressed as `KEY/NAME`."""
    columns: Mapping[str, Variable] = field(default_factory=_nothing)
    """The typed columns of the table that this matrix is derived from. They move with its rows."""
    packed: Variable | None = None
    """The stored form that `data` is decoded from, such as counts and their `scale_factor`. It moves with `data`."""
    encoding: object = None
    """The format's own typed record of how it stored this array. Only that format reads it."""

    @property
    def source(self) -> Source:
        assert isinstance(self.data, Source)
        return self.data

    @property
    def spec(self) -> Spec:
        return self.source.spec

    @property
    def link(self) -> str | None:
        return self.data.link if isinstance(self.data, Opaque) else None

    def dim(self, axis: int = 0) -> Axis | None:
        return self.dims[axis] if axis < len(self.dims) else None

    @property
    def all_dims(self) -> Dims:
        """A label or None for every axis."""
        return tuple(map(self.dim, range(self.spec.rank)))

    @property
    def related_axes(self) -> set[Axis]:
        """The axes that it runs over or refers to."""
        return {axis for axis in (*self.dims, self.refers_to, self.entry_dim) if axis}

    def replace(self, **changes: Any) -> Variable:
        return replace(self, **changes)

    @property
    def class_names(self) -> str:
        """What its numbers stand for, if it holds labels and its format recorded that."""
        return getattr(self.encoding, "class_names", "")

    def with_data(self, data: Source | Opaque, effect: Effect, dims: Dims | None = None) -> Variable:
        """Return the variable with other data, and with only what is still true after an op of this effect."""
        dims = self.dims if dims is None else dims
        spec = data.spec if isinstance(data, Source) else None
        outdated = {Effect.CHANGES: RANGES, Effect.RESCALES: (*RANGES, *UNITS)}.get(effect, ())
        attrs = without_keys(self.attrs, outdated)
        if spec and effect > Effect.MOVES:
            attrs = retype_attributes(attrs, spec.dtype)
        return self.replace(
            data=data,
            dims=dims,
            attrs=attrs or _nothing(),
            index_of=self.index_of if dims[:1] == (self.index_of,) else None,
            refers_to=self.refers_to if effect <= Effect.CONVERTS else None,
            entry_dim=self.entry_dim if spec and (spec.sparse or spec.rank > 1) else None,
            inferred_width=self.inferred_width and dims == self.dims,
            inferred_unit=self.inferred_unit and spec is not None and is_temporal(spec.dtype),
            inferred_dtype=self.inferred_dtype
            and spec is not None
            and value_dtype(spec.dtype) == value_dtype(self.spec.dtype),
            one_hot=self.one_hot and spec is not None and spec.shape[1:] == self.spec.shape[1:],
            zone=self.zone if spec and effect <= Effect.CONVERTS and can_have_zone(spec.dtype, self.zone) else None,
            hidden=_nothing(),
            columns=_nothing(),
            packed=None,
            encoding=self.encoding if effect is Effect.MOVES else None,
        )

    def moved(
        self, move: Callable[[Source], Source], dims: Dims | None = None, *, whole_rows: bool = False
    ) -> Variable:
        """Return the variable after `move`, which only rearranges values, and so suits the packed form too.

        A packed form that is a list of bytes for each row can follow only a move of `whole_rows`.
        """
        data = move(self.data) if isinstance(self.data, Source) else self.data
        result = self.with_data(data, Effect.MOVES, dims)
        if whole_rows and self.inferred_width:
            result = result.replace(inferred_width=True)
        if self.packed is None or (self.packed.spec.ragged and not whole_rows):
            return result
        return result.replace(packed=self.packed.moved(move))

    def relabelled(self, new: Mapping[Axis, Axis]) -> Variable:
        """Return the variable with other labels for some axes."""
        if new.keys().isdisjoint(self.related_axes):
            return self

        def label(axis: Axis | None) -> Axis | None:
            return axis and new.get(axis, axis)

        return self.replace(
            dims=tuple(map(label, self.dims)),
            index_of=label(self.index_of),
            refers_to=label(self.refers_to),
            entry_dim=label(self.entry_dim),
        )
