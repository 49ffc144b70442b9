"""Parses svmlight's lines, `LABEL[,LABEL...] [qid:N] INDEX:VALUE... [# COMMENT]`, a chunk at a time."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend.segments import gather_segments, offsets_from_counts
from tensorprep.backend.utf8 import Utf8
from tensorprep.io.table.arrow import from_utf8, to_numpy
from tensorprep.model.dtypes import INT64_MAX, DType
from tensorprep.model.tensors import Array

_IS_WORD = bytes(byte not in b" \t\n:," for byte in range(256))
_FLOAT, _INTEGER = np.dtype(np.float64), np.dtype(np.int64)


class Rows(NamedTuple):
    labels: Array
    label_indptr: Array
    qids: Array
    has_qid: Array
    values: Array
    indices: Array
    indptr: Array
    comments: Utf8 | None
    weights: Array | None = None


class LeadingPairError(Exception):
    """A line begins with a pair, which may be XGBoost's `LABEL:WEIGHT` or a feature."""


class _Words:
    """The runs of bytes between blanks, colons and commas."""

    def __init__(self, text: bytes) -> None:
        self.data = np.frombuffer(text, np.uint8)
        edges = np.flatnonzero(np.diff(np.frombuffer(text.translate(_IS_WORD), bool), prepend=False))
        self.starts, self.ends = edges[::2], edges[1::2]
        self.before, self.after = self.data[self.starts - 1], self.data[self.ends]  # the text ends with a line feed

    def text(self, places: Array) -> Utf8:
        starts = self.starts[places]
        starts += self.data[starts] == ord("+")
        offsets = offsets_from_counts(self.ends[places] - starts)
        return Utf8(offsets, gather_segments(self.data, starts, offsets))

    def numbers(self, places: Array, dtype: DType) -> Array:
        cells = from_utf8(self.text(places))
        return to_numpy(cells.cast(pa.from_numpy_dtype(dtype), memory_pool=pa.system_memory_pool()), dtype)


def parse_weighted_rows(text: bytes) -> Rows:
    """Return the rows of lines that begin with `LABEL:WEIGHT`. A label alone has the weight 1."""
    first_word = re.compile(rb"(?m)^[ \t]*([^\s:#]+)(?::([^\s#]+))?")
    weights = np.array([float(weight or 1) for _, weight in first_word.findall(text)])
    return parse_rows(first_word.sub(rb"\1", text))._replace(weights=weights)


def parse_rows(text: bytes, *, allows_leading_pairs: bool = False) -> Rows:
    """Return the rows of whole lines, or raise a ValueError. A line without words is no row."""
    text, comments = _split_off_comments(text) if b"#" in text else (text, None)
    words = _Words(text)
    line_ends = words.starts.searchsorted(np.flatnonzero(words.data == ord("\n")))
    bounds = np.unique(np.append(line_ends, 0))
    is_name, is_value = words.after == ord(":"), words.before == ord(":")
    names, labels = np.flatnonzero(is_name), np.flatnonzero(~is_name & ~is_value)
    _require(text.count(b":") == len(names) == np.count_nonzero(is_value) and not (is_name & is_value).any())
    _require_labels_first(words, labels, bounds, text.count(b","))
    is_qid = words.data[words.starts[names]] == ord("q")
    qids, names = names[is_qid], names[~is_qid]
    if not allows_leading_pairs and (words.before[names] == ord("\n")).any():
        raise LeadingPairError
    qid_counts, qid_names = np.diff(qids.searchsorted(bounds)), words.text(qids)
    _require(qid_counts.max(initial=0) <= 1 and (np.diff(qid_names.offsets) == 3).all())
    _require(qid_names.data.tobytes() == b"qid" * len(qids))
    indices = words.numbers(names, _INTEGER)
    _require(indices.min(initial=0) >= 0 and indices.max(initial=0) < INT64_MAX)
    return Rows(
        labels=words.numbers(labels, _FLOAT),
        label_indptr=labels.searchsorted(bounds),
        qids=words.numbers(qids + 1, _INTEGER),
        has_qid=qid_counts > 0,
        values=words.numbers(names + 1, _FLOAT),
        indices=indices,
        indptr=names.searchsorted(bounds),
        comments=comments,
    )


def _split_off_comments(text: bytes) -> tuple[bytes, Utf8 | None]:
    """Return the text without comments, and that of each row if any has one."""
    rows = [parts for line in text.split(b"\n") if (parts := line.partition(b"#"))[0].strip(b" \t")]
    comments = [comment.strip().decode(errors="replace").encode() for _, _, comment in rows]
    return b"".join(row + b"\n" for row, _, _ in rows), Utf8.from_items(comments) if any(comments) else None


def _require_labels_first(words: _Words, labels: Array, bounds: Array, commas: int) -> None:
    """Each label begins its row, or follows the comma that ends another label."""
    follows_comma = words.before[labels] == ord(",")
    begins_row = bounds[bounds.searchsorted(labels)] == labels
    _require((follows_comma != begins_row).all())
    _require(commas == np.count_nonzero(follows_comma) == np.count_nonzero(words.after[labels] == ord(",")))


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
