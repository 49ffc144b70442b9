"""Quotes and delimiters that are only text, under `--escape` or `--quote none`.

While cells are split, each is replaced by a byte that UTF-8 never holds.
"""

from __future__ import annotations

import re

import pyarrow as pa

from tensorprep.io.table.arrow import Cells, compute
from tensorprep.io.table.dialect import Bytes
from tensorprep.model.errors import FileError
from tensorprep.model.table import TableOptions
from tensorprep.model.text import ERRORS

_FIRST_STAND_IN = 0xF8


class Escapes:
    def __init__(self, options: TableOptions) -> None:
        self._escape, self.quoted = (options.escape or "").encode(), options.quoted
        special = [b'"'] if self._escape or self.quoted is False else []
        if self._escape:
            special += [self._escape, b",", b";", b"|", b"\t", b" ", (options.delimiter or ",").encode()]
        self._stand_ins = {text: bytes([_FIRST_STAND_IN + number]) for number, text in enumerate(special)}

    def hide(self, data: Bytes) -> Bytes:
        """Return whole lines with the stand-ins. An escape character before anything else is text, as in Spark."""
        if any(stand_in in data for stand_in in self._stand_ins.values()):
            raise FileError("it is not UTF-8.", hint="Give from-table its --encoding.")
        if self._escape:
            escaped = b"%s(%s)" % (re.escape(self._escape), b"|".join(map(re.escape, self._stand_ins)))
            data = re.sub(escaped, lambda match: self._stand_ins[match[1]], data)
        return data.replace(b'"', self._stand_ins[b'"']) if self.quoted is False else data

    def restore(self, cells: Cells) -> Cells:
        for text, stand_in in self._stand_ins.items():
            cells = compute().replace_substring(cells.view(pa.binary()), stand_in, text).view(pa.string())
        return cells

    def restore_name(self, name: str) -> str:
        for text, stand_in in self._stand_ins.items():
            name = name.replace(stand_in.decode(errors=ERRORS), text.decode())
        return name
