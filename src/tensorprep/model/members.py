"""Arrays that are addressed within another, as `KEY/NAME`: stored parts, columns, record fields, codes and masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tensorprep.model.dtypes import field_names, value_dtype
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Field, Planned, Source
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.variable import Variable


def find_member(owner: Variable, name: str) -> Variable | None:
    """Return the member of this name, or None. One that has the owner's rows runs over the same axis."""
    if name in owner.hidden:
        source = owner.hidden[name].resolve()
        is_alike = isinstance(owner.data, Source) and not owner.spec.sparse and name != "categories"
        return Variable(source, owner.dims if is_alike else ())
    if name in owner.columns:
        column = owner.columns[name]
        return column.replace(data=column.source.resolve(), dims=owner.dims[:1])
    if not isinstance(owner.data, Source) or owner.spec.layout != "dense":
        return None
    source, spec = owner.data, owner.spec
    if name in field_names(spec.dtype):
        return Variable(Field(source, name), owner.dims)
    if name == "codes" and spec.categories:
        return Variable(
            _Derived(source, spec.replace(dtype=np.dtype(np.int32)), _make_encoder(spec.categories)), owner.dims
        )
    if name == "categories" and spec.categories:
        return Variable(_Listed(spec.categories.values))
    if name == "mask" and spec.nullable:
        return Variable(_Derived(source, spec.replace(dtype=np.dtype(bool)), missing_mask), owner.dims)
    if name == "values" and spec.nullable:
        return Variable(_Derived(source, spec.replace(dtype=value_dtype(spec.dtype)), fill_missing), owner.dims)
    return None


def find_named_column(matrix: Variable, header: Variable, name: str) -> Variable | None:
    """Return the column of a dense matrix that the `header` gives this name, or None."""
    if isinstance(header.data, Planned) or not matrix.spec.dense:
        return None
    names = [each for block in header.source.blocks() for each in block.data.tolist()]
    if names.count(name) != 1:
        return None
    spec, position = matrix.spec.replace(shape=matrix.spec.shape[:1]), names.index(name)
    return Variable(_Derived(matrix.source, spec, lambda rows: rows[:, position].copy()), matrix.dims[:1])


def _make_encoder(categories: Categories) -> Callable[[Array], Array]:
    code_of = {value: code for code, value in enumerate(categories.values.tolist())}

    def encode(values: Array) -> Array:
        codes = np.array([code_of.get(value, -1) for value in fill_missing(values).ravel().tolist()], np.int32)
        return np.where(missing_mask(values), np.int32(-1), codes.reshape(values.shape))

    return encode


class _Derived(Source):
    """A function of each row of a dense array."""

    def __init__(self, source: Source, spec: Spec, function: Callable[[Array], Array]) -> None:
        self.spec = spec
        self._source, self._function = source, function

    def blocks(self) -> Iterator[Block]:
        return (Dense(self._function(block.data)) for block in self._source.blocks())


class _Listed(Source):
    """A short vector that is at hand."""

    def __init__(self, values: Array) -> None:
        self.spec, self._values = Spec("dense", values.shape, values.dtype), values

    def blocks(self) -> Iterator[Block]:
        yield Dense(self._values)
