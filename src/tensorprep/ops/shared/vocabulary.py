"""Choosing which ids get a number, and which."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.executors.factorize import Factorized
from tensorprep.engine.executors.select import select
from tensorprep.engine.joining import make_gaps
from tensorprep.engine.matching import ABSENT
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.long_lists import unless_long_lists
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import nullable_dtype
from tensorprep.model.errors import DataError
from tensorprep.model.missing import missing_mask
from tensorprep.model.source import Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.shared.operands import without_gaps


class Vocabulary(NamedTuple):
    """The rule by which distinct ids become a map."""

    min_count: int = 1
    max_ids: int | None = None
    reserve: int = 0

    def map_spec(self, ids: Spec) -> Spec:
        """Return the spec of a map of these plain ids."""
        return ids.replace(dtype=nullable_dtype(ids.dtype), nullable=True) if self.reserve else ids

    def number(self, found: Factorized) -> tuple[Array, Source]:
        """Return the number of each distinct id, or `ABSENT`, and the map from numbers to ids."""
        size = found.distinct.shape[0]
        present = size - has_gap(found.distinct)
        kept: range | Array = range(present)
        if self.min_count > 1 or self.max_ids:
            kept = self._choose(_count(found.codes, size)[:present])
        numbers = np.full(size, ABSENT)
        numbers[positions_to_array(kept)] = np.arange(len(kept)) + self.reserve
        ids = without_gaps(select(found.distinct, kept)).with_spec(nullable=False)
        return numbers, self._after_reserved(ids) if self.reserve else ids

    def _choose(self, counts: Array) -> Array:
        """Of ids that are equally frequent, those that sort first are kept."""
        frequent = np.flatnonzero(counts >= self.min_count)
        if self.max_ids is None or len(frequent) <= self.max_ids:
            return frequent
        return np.sort(frequent[np.argsort(-counts[frequent], kind="stable")[: self.max_ids]])

    def _after_reserved(self, ids: Source) -> Source:
        spec = self.map_spec(ids.spec)
        if isinstance(ids, Utf8Column):  # which spares making a Python object of each id
            gaps: Source = Utf8Column.from_utf8(Utf8.from_items([MISSING_BYTES] * self.reserve), nullable=True)
        else:
            gaps = make_gaps(spec.with_size(0, self.reserve))
        return concat([gaps, convert_dtype(ids, gaps.spec.dtype)], 0)


def has_gap(distinct: Source) -> bool:
    """Return whether the last of some sorted ids is missing. NaN is refused where it does not mean that."""
    last = distinct.shape[0] - 1
    if last < 0 or not missing_mask(load_values(select(distinct, range(last, last + 1))))[0]:
        return False
    if not distinct.spec.nullable:
        raise DataError("NaN is not an id.", hint="Replace it first, with map replace-nan or from-table --missing.")
    return True


def _count(codes: Sequence[Source], size: int) -> Array:
    counts = np.zeros(size, np.int64)
    for source in codes:
        for block in flatten(unless_long_lists(source)).blocks():
            np.add.at(counts, to_host(block.data), 1)
    return counts
