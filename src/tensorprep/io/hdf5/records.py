"""Records with text of any length in them, which NumPy holds only at a fixed width."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import h5py
import numpy as np

from tensorprep.engine.streams import Span, spans
from tensorprep.io.hdf5.dataset import Hdf5Array, reading
from tensorprep.model.spec import DType, Spec, native
from tensorprep.model.tensors import Array

_MEASURED_ROWS = 1 << 14


def has_only_text_objects(dtype: DType) -> bool:
    """Whether it is free of references and ragged lists."""
    if dtype.base.names:
        return all(has_only_text_objects(dtype.base[field]) for field in dtype.base.names)
    return not dtype.hasobject or h5py.check_string_dtype(dtype.base) is not None


class TextRecords(Hdf5Array):
    """The widths are measured when it is opened, because a dtype must have them."""

    def __init__(self, dataset: h5py.Dataset, name: str) -> None:
        super().__init__(dataset, name, None)
        dtype = _with_text(np.zeros(0, dataset.dtype)).dtype
        for span in spans(dataset.shape[0] if dataset.shape else 1, _MEASURED_ROWS):
            dtype = np.promote_types(dtype, self._rows(span).dtype)
        self.spec = Spec("dense", self.spec.shape, dtype)

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        for span in wanted:
            with reading(self.name):
                rows = self._rows(span)
            yield rows.astype(self.spec.dtype)

    def _rows(self, span: Span) -> Array:
        return _with_text(self.dataset[slice(*span) if self.dataset.shape else ...])


def _with_text(values: Array) -> Array:
    if values.dtype.kind == "O":
        texts = [text.decode(errors="surrogateescape") for text in values.ravel().tolist()]
        return np.array(texts, str).reshape(values.shape)
    if not values.dtype.names:
        return values.astype(native(values.dtype))
    fields = {name: _with_text(values[name]) for name in values.dtype.names}
    records = np.zeros(values.shape, [(name, each.dtype, each.shape[values.ndim :]) for name, each in fields.items()])
    for name, field in fields.items():
        records[name] = field
    return records
