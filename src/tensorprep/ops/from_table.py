"""`from-table`."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.masks import first_true
from tensorprep.engine.executors.elementwise import converted_spec, counts_to_times, map_elements
from tensorprep.engine.tables import merge_tables
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.scalars import split_list
from tensorprep.model.source import Planned, Source
from tensorprep.model.table import TableOptions
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Effect
from tensorprep.ops.base.kinds import DTYPE, FLAG, STRING, TABLE, WORDS, Kind
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.operands import require_time_counts

_OTHER_TYPES = dict.fromkeys((str, "str", "string"), TEXT) | dict.fromkeys(("date", "datetime64"), np.dtype("M8"))
_UNIX_TIME = "%s"
_SECONDS = np.dtype("M8[s]")
_MOST_SECONDS = 10**11
"""The year 5138. In milliseconds, it is 1973."""
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "none": "\n"}
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ","}


def _read_type(item: Any) -> tuple[str, DType]:
    """Return a column's name and dtype, from `NAME=DTYPE` or from a pair."""
    if isinstance(item, str) and "=" not in item:
        raise UsageError(f"'{item}' is not of the form NAME=DTYPE.", hint="An example is item=str.")
    name, given = item.rsplit("=", 1) if isinstance(item, str) else item
    return str(name), _OTHER_TYPES[given] if given in _OTHER_TYPES else DTYPE.read(given)


def _read_types(given: Any) -> tuple[tuple[str, DType], ...]:
    if isinstance(given, Mapping):
        given = list(given.items())
    return tuple(map(_read_type, split_list(given) if isinstance(given, str) else given))


def _read_date_format(given: Any) -> tuple[str | None, str]:
    """Return a column's name, or None for all, and the format: from `[NAME=]FORMAT` or from a pair."""
    if isinstance(given, tuple) and len(given) == 2:
        return str(given[0]), str(given[1])
    name, has_name, codes = str(given).rpartition("=")
    return name if has_name else None, codes


def _read_list(given: Any) -> tuple[str, str]:
    """Return a column's name and the separator of its elements, from `NAME=SEPARATOR` or from a pair."""
    name, separator = given if isinstance(given, tuple) and len(given) == 2 else str(given).partition("=")[::2]
    if not separator:
        raise UsageError(f"'{name}' has no separator.", hint="Examples are 'genres=|', items=, and tokens=space.")
    return str(name), _NAMED_SEPARATORS.get(separator, str(separator).strip(" ") or " ")


def _read_unix_times(numbers: Source, key: str) -> Source:
    require_time_counts(numbers.spec.of_elements())
    if isinstance(numbers, Planned):
        return Planned(converted_spec(numbers.spec, _SECONDS))

    def check(values: Array) -> Array:
        seconds = fill_missing(to_host(values))[~missing_mask(to_host(values))]
        if (position := first_true((np.abs(seconds) >= _MOST_SECONDS) | (np.trunc(seconds) != seconds))) is not None:
            raise DataError(
                f"'{key}' holds {seconds[position]}, which is not a Unix timestamp in whole seconds.",
                hint="Read it as numbers. Then use cast --dtype 'datetime64[ms]' for milliseconds, "
                "or cast --dtype 'datetime64[s]' --lossy to cut off fractions.",
            )
        return values

    return counts_to_times(map_elements(numbers, numbers.spec.dtype, check), _SECONDS)


def _parse_delimiter(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise UsageError(f"{text!r} cannot be a delimiter.")
    return _NAMED_DELIMITERS.get(text, text)


def _parse_gap(text: str) -> str:
    if not text.isprintable():
        raise UsageError(f"{text!r} cannot spell a missing value.")
    return text.strip(" ")


def _parse_decimal(text: str) -> str:
    mark = {"point": ".", "comma": ","}.get(text, text)
    if mark not in (".", ","):
        raise UsageError(f"{text!r} is not a decimal mark.", hint="Give point or comma.")
    return mark


def _parse_escape(text: str) -> str:
    character = "\\" if text == "backslash" else text
    if len(character) != 1 or character in '"\r\n':
        raise UsageError(f"{text!r} cannot be an escape character.", hint="Give one character, or backslash.")
    return character


def _parse_quote(text: str) -> str:
    if text not in ("double", "none"):
        raise UsageError(f"{text!r} is no way of quoting.", hint="Give double or none.")
    return text


def _parse_encoding(text: str) -> str:
    try:
        "".encode(text) + "a".encode(text)
    except (LookupError, ValueError):
        raise UsageError(f"'{text}' is not an encoding.", hint="Usual ones are latin-1, cp1252 and utf-16.") from None
    return codecs.lookup(text).name


class FromTable(BundleOp):
    """Read a CSV, TSV, Parquet, JSON Lines or Arrow table as one array for each column.

    A column is keyed by its name in the header, or else by its position. Its type is the one that fits all its rows,
    and ids such as 007 stay text. The delimiter and the header are found from the first lines.

    Several files are one table, with their columns matched by name. The matches of a quoted glob, such as
    'day_*.csv', are taken in natural order, with day_2 before day_10, and never include the output.
    """

    name = "from-table"
    group = "Construction"
    example = "ratings.csv --columns user,item,rating -o out/ratings.npz"
    takes_input = False
    more_inputs = "path"

    path: Callable[[TableOptions], Bundle] = param(
        TABLE, "The table: files, quoted globs or folders of its parts.", main=True, positional=True, repeated=True
    )
    columns: tuple[str, ...] | None = param(
        WORDS, "The columns to read, by name, position or glob. [default: all]", None
    )
    types: tuple[tuple[str, DType], ...] = param(
        Kind("NAME=DTYPE,...", _read_types, "Mapping[str, DTypeLike]", convert=_read_types),
        "Types for columns, by name, position or glob: a number type, str or date.",
        (),
    )
    lists: tuple[tuple[str, str], ...] = param(
        Kind("NAME=SEPARATOR", _read_list, "Mapping[str, str]", convert=_read_list),
        "Columns whose cells are lists, by name, position or glob, as in 'genres=|' or tokens=space. "
        "With a comma or space, cells may be like [1, 2]. Repeatable.",
        (),
        repeated=True,
    )
    date_format: tuple[tuple[str | None, str], ...] = param(
        Kind("[NAME=]FORMAT", _read_date_format, "Mapping[str, str]", convert=_read_date_format),
        "How dates are written, in strptime's codes, such as %d/%m/%y: in every column of dates, or in one. "
        "NAME=%s reads Unix timestamps.",
        (),
        repeated=True,
    )
    names: tuple[str, ...] | None = param(WORDS, "Names for all the columns.", None)
    header: bool | None = param(FLAG._replace(metavar="yes|no"), "Whether the first row names the columns.", None)
    delimiter: str | None = param(
        Kind("TEXT", _parse_delimiter), "What separates cells: any text, tab, space (any run of them) or none.", None
    )
    na: tuple[str, ...] = param(
        Kind("TEXT", _parse_gap),
        "Another spelling of a missing value, such as ? or -999. Repeatable.",
        (),
        repeated=True,
    )
    missing: str | None = param(STRING, "The value for empty cells. [default: they stay missing]", None)
    encoding: str | None = param(Kind("NAME", _parse_encoding), "The text's encoding. [default: UTF-8]", None)
    row_names: bool | None = param(
        FLAG._replace(metavar="yes|no"),
        "Whether a header that is one short lacks the name of the first column, as R writes it, or of the last.",
        None,
    )
    decimal: str | None = param(
        Kind("point|comma", _parse_decimal), "The decimal mark. The other one may then group thousands.", None
    )
    escape: str | None = param(
        Kind("CHARACTER", _parse_escape), "What makes the next quote or delimiter text, such as backslash.", None
    )
    quote: str | None = param(Kind("double|none", _parse_quote), "Whether quotes enclose cells, or are text.", None)

    def validate(self) -> None:
        for flag, names in (("--columns", self.columns), ("--names", self.names)):
            if names is not None and (not names or len(set(names)) < len(names)):
                raise UsageError(f"{flag} must give different names, and at least one.")
        if (None, _UNIX_TIME) in self.date_format:
            raise UsageError(
                "any column of numbers could hold timestamps.", hint="Name it, as in --date-format time=%s."
            )

    def plan(self, bundle: Bundle) -> Bundle:
        options = TableOptions(
            self.columns,
            self.types,
            self.names,
            self.header,
            self.delimiter,
            self.missing,
            self.encoding,
            tuple((name, codes) for name, codes in self.date_format if codes != _UNIX_TIME),
            self.row_names,
            self.decimal,
            self.escape,
            quoted=None if self.quote is None else self.quote == "double",
            na=self.na,
            lists=self.lists,
        )
        hint = "Leave such columns out with --columns, give them other --names, or rename the earlier ones first."
        return merge_tables(bundle, self._with_unix_times(self.path(options)), hint)

    def _with_unix_times(self, table: Bundle) -> Bundle:
        """Timestamps are read as the numbers that they are, in any format, and then become dates."""
        for key in table.matching(name for name, codes in self.date_format if name and codes == _UNIX_TIME):
            with error_context(f"--date-format {key}={_UNIX_TIME}"):
                dates = _read_unix_times(table[key].source, key)
            table = table.with_variables({key: table[key].with_data(dates, Effect.RESCALES).replace(zone="UTC")})
        return table
