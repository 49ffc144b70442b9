"""A table in a text file: its layout and the keys of its columns, from its first lines."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import compress

from tensorprep.engine.runtime.context import detail
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table.cells import spell_gaps
from tensorprep.io.table.column import TextColumn
from tensorprep.io.table.dialect import ANY_DELIMITER, Dialect, Line, are_values, find_dialect
from tensorprep.io.table.formulas import unescape_name
from tensorprep.io.table.header import Layout, find_layout
from tensorprep.io.table.records import read_chunks, read_sample
from tensorprep.io.table.reporting import Remark
from tensorprep.io.text.stream import Lines, count_lines, uncompressed_name
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.table import ROWS, HeaderCell, TableOptions
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_list

MAX_COLUMNS = 100_000
_EMPTY_ROW = r'\s*|""|(?:[\s,;|]|""){2,}+'  # a lone comma may be a token

Rewrite = Callable[[bytes], bytes]
"""Turns whole lines of another kind of list into lines of a table."""


class TextTable:
    """Making one reads only the first lines."""

    def __init__(
        self,
        file: InputFile,
        options: TableOptions,
        *,
        bare: bool,
        rewrite: Rewrite | None = None,
        earlier: TextTable | None = None,
    ) -> None:
        """`bare` is for a file that is given by itself, and may be a plain list, rather than to `from-table`.

        A file that continues an `earlier` one takes its layout, since finding one takes as long as parsing megabytes.
        """
        self.file, self.options, self._rewrite = file, options, rewrite
        self.notes: list[Remark] = []
        """What the user should be told of the table as a whole."""
        self.has_edge_attributes = False
        """Whether it is networkx's edge list, with more than weights."""
        gaps = spell_gaps(options.na, options.decimal)
        given = Dialect(options.delimiter or ANY_DELIMITER, options.escape or "", options.quoted, gaps)
        sample = read_sample(self.read_lines(1), given)
        lost = self._adopt_other_format(sample) if rewrite is None else None
        if self._rewrite is not rewrite:
            sample = read_sample(self.read_lines(1), given)
        if earlier is not None and earlier._is_continued_by(sample):
            layout = earlier.layout
        else:
            layout = self._find_layout(sample, given, bare=bare)
        self._top = [line for line in sample if line.number < layout.first_row]
        self.layout: Layout = layout._replace(doubt=lost or layout.doubt)
        self.notes += [Remark("left out, above the table: {}.", str(line)) for line in self.layout.titles]
        if self.width > MAX_COLUMNS:
            raise FileError(
                f"line {self.layout.first_row} has more than {MAX_COLUMNS:,} cells.", hint="Write one a line."
            )
        self.names = self._find_names()
        """The name of each column, or empty text where it has none."""
        self.keys = _unique_keys(self.names, self.notes)

    @property
    def width(self) -> int:
        return self.layout.dialect.width

    def _adopt_other_format(self, sample: Sequence[Line]) -> str | None:
        """Choose the rewriting for a GEO series matrix or networkx's edge list. Return what it would lose, if any."""
        if sample and sample[0].text.lower().startswith("!series_"):
            self._rewrite = partial(re.compile(rb"(?m)^!.*").sub, b"#")
        elif self.options.delimiter is None and _is_networkx(sample):
            self._rewrite = _networkx_to_weights
            names = self.options.names or ("source", "target", "weight")
            self.options = self.options._replace(names=names, header=False)
            others = {name for line in sample for name in re.findall(r"'(\w+)': ", line.text)} - {"weight"}
            self.has_edge_attributes = bool(others)
            if others and self.options.columns is None:
                return (
                    f"the edge attributes {format_list(sorted(others))} cannot be read. "
                    f"To leave them out, give from-edges --others drop, or from-table --columns {','.join(names)}."
                )
        return None

    def _is_continued_by(self, sample: Sequence[Line]) -> bool:
        """Whether another file has the same lines above its rows, and without a header, values where this one has."""
        dialect, count = self.layout.dialect, len(self._top)
        if self.width == 1 or len(sample) <= count or sample[:count] != self._top:
            return False
        cells = dialect.split(sample[count].text)
        values = list(compress(cells, dialect.holds_values))
        return len(cells) == self.width and are_values(values) and (dialect.has_header or bool(values))

    def _find_layout(self, sample: Sequence[Line], given: Dialect, *, bare: bool) -> Layout:
        lines = [line for line in sample if not re.fullmatch(_EMPTY_ROW, line.text)]
        if lines and (hint := re.fullmatch("sep=(.)", lines[0].text)):  # Excel's way to name the delimiter
            given, lines = given._replace(delimiter=self.options.delimiter or hint[1]), lines[1:]
        ending = re.search(r"\.([ct]sv)$", uncompressed_name(self.file.name.lower()))
        separators = [separator for _, separator in self.options.lists]
        dialect = find_dialect(lines, given, is_csv=ending is not None and ending[1] == "csv", unlikely=separators)
        lines = [line for line in lines if line.text != dialect.delimiter]
        layout = find_layout(lines, dialect, self.options, bare=bare, is_csv=ending is not None)
        dialect, first_row = layout.dialect, layout.first_row
        header = "a header" if dialect.has_header else "no header"
        detail(f"{self.file.name}: split at {dialect.delimiter!r}, with {header}, from line {first_row}.")
        if dialect.width > 1:
            return layout
        if not dialect.has_header:  # a lone column may begin with missing values
            first_row = min([first_row, *(line.number for line in sample if line.text == '""')])
        texts = [line.text for line in sample if line.number >= first_row - dialect.has_header]
        is_double_spaced = len(texts) > 3 and not any(texts[1::2])  # as the csv module writes text files on Windows
        dialect = dialect._replace(has_blank_gaps=ending is not None and not is_double_spaced)
        return layout._replace(dialect=dialect, first_row=first_row)

    def _find_names(self) -> list[str]:
        names = list(self.options.names or map(unescape_name, self.layout.names or []))
        if self.options.names and self.layout.sample and not self.width - self.padding <= len(names) <= self.width:
            raise UsageError(f"--names gives {format_count(len(names), 'name')}, and there are {self.width} columns.")
        if not self.layout.sample and len(names) > self.width:
            self.layout = self.layout._replace(dialect=self.layout.dialect._replace(width=len(names)))
        return names + [""] * (self.width - len(names))

    @cached_property
    def padding(self) -> int:
        """How many of the last columns have neither a name nor, in the sample, a value."""
        rows = [self.layout.names or [], *self.layout.sample]
        used = max((position + 1 for row in rows for position, cell in enumerate(row) if cell), default=1)
        return max(self.width - used, 0)

    def drop_sample(self) -> None:
        """Free the first rows, which hundreds of files cannot all hold."""
        _ = self.padding
        self.layout = self.layout._replace(sample=[])

    def names_rows(self, position: int) -> bool:
        """Whether it is the unnamed first column, in which pandas and R write the names of the rows."""
        return position == 0 and not self.names[0] and any(self.names)

    def describe(self, position: int, column: Variable) -> Variable:
        """Return a column with what the header says of it."""
        cell = HeaderCell(self.names[position], self.keys[position]) if any(self.names) else None
        return column.replace(index_of=ROWS if self.names_rows(position) else None, encoding=cell)

    def is_padding(self, position: int, column: TextColumn) -> bool:
        """Whether a column that has been read is only the empty cells that spreadsheets leave beside a table."""
        unnamed = not self.names[position] and (any(self.names) or position >= self.width - self.padding)
        return unnamed and column.gaps == column.values.shape[0] and position > 0

    def read_lines(self, first_line: int) -> Iterator[Lines]:
        for chunk in read_chunks(self.file, self.options.encoding, first_line):
            if self._rewrite is None:
                yield chunk
            elif data := self._rewrite(bytes(chunk.data)):
                yield Lines(chunk.first, data, count_lines(data))


def _unique_keys(names: Sequence[str], notes: list[Remark]) -> list[str]:
    """Return the key of each column: its name where that can be one, and otherwise its position."""
    keys: dict[str, None] = {}
    for position, name in enumerate(names):
        usable = name and "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
        key = name if usable else str(position)
        if position == 0 and not name and any(names):
            key = "index"  # of pandas, or R's row names
        while key in keys or (key != name and key in names):
            key = f"{key}_{position}"
        if name and key != name:
            notes.append(Remark("columns have other keys than their names: {}.", f"'{key}' for {name!r}"))
        keys[key] = None
    return list(keys)


def _is_networkx(sample: Sequence[Line]) -> bool:
    """Whether each line ends with a dict of attributes, as `write_edgelist` has it by default."""
    rows = [line.text for line in sample if line.text.strip() and not line.text.startswith("#")]
    return bool(rows) and all(re.fullmatch(r"[^{]+[\s,;]\{('.*)?\}\s*", text) for text in rows)


def _networkx_to_weights(data: bytes) -> bytes:
    data = re.sub(rb"(?m)\{(?:.*, )?'weight': (?:np\.\w+\()?([^,})\n]*).*\} *$", rb"\1", data)
    return re.sub(rb"(?m)\{.*\} *$", b"1.0", data)
