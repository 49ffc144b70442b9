"""Notes and refusals that wait until a column is read. A bare file is parsed whole, and most of it may go unused."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorprep.engine.runtime.context import note, note_each
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.errors import FileError
from tensorprep.model.source import Positions, ReadCost, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block


class Remark(NamedTuple):
    """A note. Those with one `text` make one line, with their items in place of `{}`."""

    text: str
    item: str | None = None


def report(file: InputFile, notes: Iterable[Remark]) -> None:
    for text, item in notes:
        if item is None:
            note(f"{file.name}: {text}")
        else:
            note_each(f"{file.name}: {text}", item)


def with_notes(source: Source, file: InputFile, notes: Sequence[Remark]) -> Source:
    """Return the same values, as a source that gives these notes when it is read."""
    if not notes:
        return source
    if isinstance(source, Utf8Column):
        return source.with_byte_rows(_Noted(source.byte_rows, file, notes))
    return _Noted(source, file, notes)


class _Noted(Source):
    def __init__(self, source: Source, file: InputFile, notes: Sequence[Remark]) -> None:
        self.spec, self.cost = source.spec, source.derived_cost()
        self._source, self._file, self._notes = source, file, notes

    def blocks(self) -> Iterator[Block]:
        report(self._file, self._notes)
        return self._source.blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        report(self._file, self._notes)
        return self._source.blocks_at(positions)


class Refused(Source):
    """An array that can be planned with, moved and dropped, but whose values cannot be read."""

    cost = ReadCost.of_file(compressed=False)

    def __init__(self, spec: Spec, file: InputFile, reason: str) -> None:
        self.spec, self._message = spec, f"{file.name}: {reason}"

    def blocks(self) -> Iterator[Block]:
        raise FileError(self._message)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        raise FileError(self._message)
