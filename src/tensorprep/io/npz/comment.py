"""Where an npz keeps its label document, so that NumPy lists no member for it.

It is the zip's comment if it fits. If not, it lies deflated between the last member and the central directory, where
readers of zips do not look, and the comment points to it.
"""

from __future__ import annotations

import re
import zlib
from contextlib import suppress
from typing import NamedTuple

from tensorprep.io.labels import NAME, VERSION, is_label_document
from tensorprep.io.npz.archive import MAX_COMMENT_BYTES, read_comment
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.storage.tracking import record_unread
from tensorprep.model.errors import FileError

_POINTER_START = f'{{"{NAME}":{VERSION},"offset":'
_POINTER_REST = r'(\d{1,18}),"size":(\d{1,18}),"crc32":(\d{1,10})\}'


class Document(NamedTuple):
    text: str = ""
    outside_bytes: int = 0
    """The room that it takes outside the comment."""


def write_document(file: OutputFile, text: str) -> bytes:
    """Return the zip's comment, and write the document to the file if it is too long to be that."""
    data = text.encode()
    if len(data) <= MAX_COMMENT_BYTES:
        return data
    offset, deflated = file.position, zlib.compress(data, 1)
    file.write(deflated)
    return f'{_POINTER_START}{offset},"size":{len(deflated)},"crc32":{zlib.crc32(deflated)}}}'.encode()


def read_document(file: InputFile) -> Document:
    comment = read_comment(file).decode("latin-1")
    if comment.startswith(_POINTER_START):
        return _follow_pointer(file, comment.removeprefix(_POINTER_START))
    if is_label_document(comment):
        return Document(comment)
    if comment:
        record_unread(file, f"{len(comment):,} bytes of a zip comment")
    return Document()


def _follow_pointer(file: InputFile, pointer: str) -> Document:
    if found := re.fullmatch(_POINTER_REST, pointer):
        offset, size, crc = map(int, found.groups())
        if offset + size <= file.size and zlib.crc32(deflated := file.bytes_at(offset, size)) == crc:
            with suppress(zlib.error):
                return Document(zlib.decompress(deflated).decode("latin-1"), size)
    raise FileError(
        "its axis labels are not where its zip comment says, so it is damaged or another program has rewritten it.",
        hint="To read the arrays without them, delete the comment with: zip -z FILE < /dev/null",
    )
