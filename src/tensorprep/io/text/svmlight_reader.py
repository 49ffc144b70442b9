"""An svmlight or LIBSVM file as the sparse `x`, with `y`, `qid` and `comment` where it has them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.cache import Spooled
from tensorprep.engine.sources.text import Utf8Column, store_utf8
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.text.stream import Lines, compression, parse_chunks, read_lines, text_head, uncompressed_name
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import EXACT_IN_FLOAT, DType, index_dtype
from tensorprep.model.errors import FileError
from tensorprep.model.index_bases import BASE_VIEWS, IndexBases
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS
from tensorprep.model.tensors import Array, Block, Compressed, Dense
from tensorprep.model.variable import Opaque, Variable

if TYPE_CHECKING:
    from tensorprep.io.text.svmlight_lines import Rows

BASE_COMMENT = "# Column indices are {}-based"
"""As scikit-learn writes it."""
_BASES = {"zero": 0, "one": 1}
_LABELS = r"(?:[-+0-9.][-+0-9.,eE]*+|nan)"
_SIZES = r"[ \t]*([0-9]{1,18}) ([0-9]{1,18}) ([0-9]{1,18})[ \t]*"
"""The first line in the Extreme Classification Repository: the numbers of rows, features and labels."""
_PROBLEM = "should hold labels, perhaps a qid, and then pairs, as in '1 qid:7 3:0.5 12:1'."
_FLOAT = np.dtype(np.float64)


def is_svmlight(file: InputFile) -> bool:
    """Look for a pair on the first line that has more than labels. A table of times such as `1 12:30` is ambiguous."""
    name, head = uncompressed_name(file.name.lower()), text_head(file)
    if head is None or name.endswith((".svm", ".svmlight", ".libsvm")):
        return head is not None
    if ":" not in head or name.endswith((".csv", ".tsv")):
        return False
    no_pairs = rf"(?:{_SIZES}\r?\n)?(?:[ \t]*+{_LABELS}?+[ \t]*+(?:#.*+)?+\r?\n)*+"
    return bool(re.match(rf"{no_pairs}[ \t]*+(?:{_LABELS}[ \t]++)?(?:qid|0|[1-9][0-9]*+):[^\s:,]++(?![:,])", head))


def read_svmlight(file: InputFile) -> Bundle:
    from tensorprep.io.text.svmlight_lines import LeadingPairError, parse_rows, parse_weighted_rows

    read_unlabelled = partial(_read, file, partial(parse_rows, allows_leading_pairs=True))
    try:
        return _read(file, parse_rows)
    except LeadingPairError:
        if _read_preamble(read_lines(file))[0].labels is not None:
            return read_unlabelled()
    reason = (
        f"a line begins with a pair. If that is XGBoost's label:weight, read {file.name}:weighted, "
        f"and if it is a feature of a row without a label, {file.name}:unlabelled"
    )
    views = {"weighted": partial(_read, file, parse_weighted_rows), "unlabelled": read_unlabelled}
    return Bundle({UNNAMED: Opaque(reason, damaged=True)}, views=views)


def _read(file: InputFile, parse: Callable[[bytes], Rows]) -> Bundle:
    chunks = read_lines(file)
    preamble, first = _read_preamble(chunks)
    rows = _SpooledRows(parse_chunks(chain(first, chunks), parse, _PROBLEM))
    if preamble.base is None and not rows.features.least:
        detail(f"{file.name} has the index 0, so its indices are counted from 0.")
    read = partial(_to_bundle, rows, preamble, bool(compression(file)))
    views = {name: partial(read, base) for name, base in BASE_VIEWS.items()}
    return read(preamble.base).replace(views={**views, "multilabel": partial(read, preamble.base, is_multilabel=True)})


class _Preamble(NamedTuple):
    """What the first lines say of the rest."""

    base: int | None = None
    rows: int | None = None
    features: int | None = None
    labels: int | None = None


def _read_preamble(chunks: Iterator[Lines]) -> tuple[_Preamble, list[Lines]]:
    """Return also what is left of the chunk in which it ends."""
    comments = {BASE_COMMENT.format(name): base for name, base in _BASES.items()}
    base = None
    for chunk in chunks:
        for number, line in chunk.numbered():
            if sizes := re.fullmatch(_SIZES, line):
                return _Preamble(0, *map(int, sizes.groups())), [chunk.after(number)]
            if line.partition("#")[0].strip():
                return _Preamble(base), [chunk]
            base = comments.get(line.strip(), base)
    return _Preamble(base), []


class _SpooledMatrix:
    """The rows of a CSR matrix whose width is not yet known."""

    def __init__(self, spool: Spool, dtype: DType) -> None:
        self._spool, self._dtype = spool, dtype
        self._blocks: list[list[Array]] = []
        self.least, self.greatest = 1, -1

    def add(self, values: Array, indices: Array, indptr: Array) -> None:
        self.least, self.greatest = int(indices.min(initial=self.least)), int(indices.max(initial=self.greatest))
        indices = indices.astype(index_dtype(self.greatest))
        self._blocks.append([self._spool.store(array) for array in (values, indices, indptr)])

    def source(self, what: str, base: int, declared_width: int | None) -> Source:
        width = max(self.greatest + 1 - base, 0) if declared_width is None else declared_width
        if self.least < base or self.greatest - base >= width:
            index, problem = (0, "they count from 1") if self.least < base else (self.greatest, f"there are {width:,}")
            raise FileError(f"its {what} include the number {index:,}, but {problem}.")
        blocks = [Compressed(data, ids, indptr, (len(indptr) - 1, width)) for data, ids, indptr in self._blocks]
        shape = sum(block.shape[0] for block in blocks), width
        spec = Spec("csr", shape, self._dtype, sum(len(block.data) for block in blocks))

        def renumber(block: Compressed, _: Positions) -> Block:
            return block.with_lines(block.data, (block.indices - base).astype(index_dtype(width)), block.indptr)

        return Mapped(Spooled(spec, self._spool, blocks), spec, renumber)


class _SpooledRows:
    """All that a file's rows hold. Only the last shows whether the labels are numbers or sets, so both are kept."""

    def __init__(self, chunks: Iterable[Rows]) -> None:
        spool = self._spool = Spool()
        self.features, self._label_sets = _SpooledMatrix(spool, _FLOAT), _SpooledMatrix(spool, np.dtype(bool))
        self._labels: list[Block] = []
        self._qids: list[Block] = []
        self._weights: list[Block] = []
        self._comments: list[Block] = []
        self._label_counts: set[int] = set()
        self._fractional_label: float | None = None
        self.count = 0
        for rows in chunks:
            count = len(rows.has_qid)
            self.count += count
            self.features.add(rows.values, rows.indices, rows.indptr)
            self._add_labels(rows.labels, rows.label_indptr)
            self._qids.append(Dense(spool.store(rows.qids)))
            if rows.weights is not None:
                self._weights.append(Dense(spool.store(rows.weights)))
            no_comments = Utf8(np.zeros(count + 1, np.int32), np.zeros(0, np.uint8))
            self._comments.append(store_utf8(spool, rows.comments or no_comments))

    def _add_labels(self, labels: Array, indptr: Array) -> None:
        self._label_counts.update(np.unique(np.diff(indptr)).tolist())
        self._labels.append(Dense(self._spool.store(labels)))
        is_number = (labels >= 0) & (labels < EXACT_IN_FLOAT) & (labels == np.floor(labels))
        if is_number.all():
            self._label_sets.add(np.ones(len(labels), bool), labels.astype(np.int64), indptr)
        else:
            self._fractional_label = labels[~is_number][0]

    def other_arrays(self, label_count: int | None, *, is_multilabel: bool) -> dict[str, Source | Opaque]:
        arrays: dict[str, Source | Opaque] = {}
        if not is_multilabel and self._label_counts <= {1}:
            arrays["y"] = Spooled(Spec("dense", (self.count,), _FLOAT), self._spool, self._labels)
        elif is_multilabel or any(self._label_counts):
            if self._fractional_label is not None:
                raise FileError(f"its rows have sets of labels, and {self._fractional_label} cannot number a class.")
            arrays["y"] = self._label_sets.source("labels", 0, label_count)
            if not is_multilabel and self._label_counts == {0, 1}:
                reason = "some rows have no label. If each row has a set of labels, read the file as FILE:multilabel"
                arrays["y"] = Opaque(reason, damaged=True)
        if self._weights:
            arrays["weight"] = Spooled(Spec("dense", (self.count,), _FLOAT), self._spool, self._weights)
        if qids := sum(len(block.data) for block in self._qids):
            if qids < self.count:
                raise FileError(f"only {qids:,} of its {self.count:,} rows have a qid.")
            arrays["qid"] = Spooled(Spec("dense", (qids,), np.dtype(np.int64)), self._spool, self._qids)
        if any(len(block.data) for block in self._comments):
            arrays["comment"] = Utf8Column.from_spool(self._spool, self._comments)
        return arrays


def _to_bundle(
    rows: _SpooledRows, preamble: _Preamble, compressed: bool, stated_base: int | None, *, is_multilabel: bool = False
) -> Bundle:
    if preamble.rows not in (None, rows.count):
        raise FileError(f"its first line claims {preamble.rows:,} rows, and it has {rows.count:,}.")
    others = rows.other_arrays(preamble.labels, is_multilabel=is_multilabel or preamble.labels is not None)
    base = min(rows.features.least, 1) if stated_base is None else stated_base
    arrays = {UNNAMED: rows.features.source("features", base, preamble.features), **others}
    variables = {
        key: Variable(data, (ROWS,), inferred_width=isinstance(data, Source) and data.spec.sparse)
        for key, data in arrays.items()
    }
    encoding = IndexBases("svmlight", compressed, bases=(base,), is_stated=stated_base is not None)
    return Bundle(variables, main=UNNAMED, encoding=encoding)
