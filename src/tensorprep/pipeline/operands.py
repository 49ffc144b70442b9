"""Finds the arrays and files that an op's operands name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.sources.widened import widen
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import extensions
from tensorprep.io.storage.input_file import InputFolder
from tensorprep.io.storage.paths import is_folder
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.model.bundle import UNNAMED, Bundle, Part
from tensorprep.model.errors import UsageError, error_context, suggest
from tensorprep.model.lazy import lazy
from tensorprep.model.number_lists import parse_number_list
from tensorprep.model.scalars import split_list
from tensorprep.model.source import Source
from tensorprep.model.table import AS_NUMBERS, AS_TYPED
from tensorprep.model.tensors import Dense
from tensorprep.model.variable import Variable
from tensorprep.ops.base.fitted_op import ALL, EACH
from tensorprep.ops.base.kinds import ALL_NAMES, FILE, GROUP_KEYS, MATRIX, NAME_KINDS, REFERENCE, TABLE, Kind, Operand
from tensorprep.ops.base.op import Op, Origin
from tensorprep.ops.shared.operands import Inline, join_names, without_gaps
from tensorprep.pipeline.fitting import require_part_name
from tensorprep.pipeline.steps import Apply

_FILE_ENDINGS = (
    ".txt",
    ".lst",
    ".list",
    ".dat",
    ".vocab",
    ".json",
    ".pkl",
    ".xlsx",
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".zip",
)
"""Besides our formats' extensions, those that make a word the name of a missing file, and not a name in the data."""


def bind(step: Apply, bundle: Bundle, reader: Reader, folder: str, parts: Sequence[Part] = ()) -> Op:
    """Return the step's op, with a source or a bundle in the place of each operand. `parts` are all those in hand."""

    origins: dict[Source, Origin] = {}

    def as_operand(source: Source) -> Source:
        if source.spec.ragged and not step.op.takes_list_operands:
            raise UsageError("lists of unequal length cannot be used here.")
        source = source if step.op.takes_masked else without_gaps(source)
        return source if step.op.takes_narrow_floats else widen(source)

    def find(kind: Kind, value: Any) -> Any:
        if kind is TABLE:
            if not value:
                raise UsageError("no file is given.")
            return partial(reader.table, [_table_address(each, reader, folder) for each in value])
        if isinstance(value, Source):  # an array from Python
            return as_operand(value)
        if isinstance(value, Origin):
            source = as_operand(value.bundle.find(value.key))
            origins[source] = value
            return source
        if not isinstance(value, Operand):
            return tuple(find(kind, item) for item in value) if type(value) is tuple else value
        if value.name is not None:
            return value.name, find(kind, value._replace(name=None))
        if kind is REFERENCE:
            return _find_reference(value, bundle, parts, reader, folder)
        found = _find(kind, value, bundle, reader, folder, step.params.get("key") or ())
        return find(kind, found) if isinstance(found, Origin) else found

    values = {}
    for name, value in step.params.items():
        declared = step.op.params()[name]
        with error_context(name if declared.positional else f"--{name}"):
            if declared.kind is GROUP_KEYS:
                value = tuple(each for given in value for each in _split_keys(given, bundle))
            values[name] = find(declared.kind, value)
    find = None  # type: ignore[assignment]  # it refers to itself, which would keep the bundle's temporary files
    return step.op(values).replace(origins=origins)


def _split_keys(given: object, bundle: Bundle) -> Sequence[object]:
    """Return keys `a,b` as an operand each. A list of numbers, and a key with a comma in it, stay whole."""
    if not isinstance(given, Operand) or bundle.has(given.text.removeprefix(":")):
        return [given]
    with suppress(UsageError):
        parse_number_list(given.text)
        return [given]
    keys = [word.removeprefix(":") for word in split_list(given.text)]
    return [Operand(f":{key}") for key in keys] if len(keys) > 1 and any(map(bundle.has, keys)) else [given]


def operand_addresses(step: Apply, folder: str, exists: Callable[[str], bool]) -> Iterator[Address]:
    """Yield the files that a step's operands name."""
    for name, value in step.params.items():
        declared = step.op.params()[name]
        for operand in _list_operands(value):
            if found := _address(declared.kind, operand, folder, exists):
                yield found


def _list_operands(value: Any) -> list[Operand]:
    """Return the operands in a parameter's value, which may be one, or a tuple with some."""
    if isinstance(value, Operand):
        return [value]
    return [item for item in value if isinstance(item, Operand)] if type(value) is tuple else []


def _address(kind: Kind, operand: Operand, folder: str, exists: Callable[[str], bool]) -> Address | None:
    """Return the file that an operand names, or None if it is an inline list or an array of the input."""
    text = operand.text
    if operand.items is not None or not text or (text.startswith(":") and kind not in (FILE, TABLE)):
        return None
    if kind is REFERENCE and text in (EACH, ALL):
        return None
    if kind not in (FILE, TABLE) and re.fullmatch(r"[-+0-9.,eE\s\[\]]*[0-9][-+0-9.,eE\s\[\]]*", text):
        return None
    if kind in NAME_KINDS and "://" in text and not _looks_like_a_file(text):
        return None  # names may be URIs
    address = parse_address(text, folder, exists)
    if is_url(address.path):
        return address
    is_there = address.path == "-" or exists(address.path) or (address.key and is_folder(address.path))
    if kind in (REFERENCE, MATRIX) and not is_there and is_folder(address.path):
        # Other folders are often named after the parts that are written to them.
        is_there = "/" in text or lazy("io.text.tenx_folder:is_tenx_folder")(InputFolder(address.path))
    return address if kind in (FILE, TABLE) or is_there or _looks_like_a_file(text) else None


def _looks_like_a_file(text: str) -> bool:
    paths = accumulate(hide_secrets(text).lower().split(":"), "{}:{}".format)
    return any("," not in path and path.rstrip("/").endswith((*extensions(), *_FILE_ENDINGS)) for path in paths)


def _table_address(operand: Operand, reader: Reader, folder: str) -> Address:
    address = _address(TABLE, operand, folder, reader.exists)
    if address is None:
        raise UsageError(f"'{operand.text}' is not the address of a file.")
    return address


def _find(kind: Kind, operand: Operand, bundle: Bundle, reader: Reader, folder: str, keys: Sequence[str]) -> object:
    """`keys` are those of the op's --key, which also picks a matrix in another file."""
    address = _address(kind, operand, folder, reader.exists)
    if address is not None:
        found = reader.bundle(address if kind is FILE else _address_of_view(kind, address, reader))
        if kind is not FILE and operand.text in bundle.arrays:
            raise UsageError(
                f"'{operand.text}' is both a file and an array.", hint=f"Write ./{operand.text} or :{operand.text}."
            )
        if kind is FILE:
            return found
        found.require_intact()
        with error_context(address.path):
            if kind is MATRIX:
                shared = [key for key in keys if key in found.arrays]
                return Origin(found, shared[0] if shared else found.matrix_key("Name one, as FILE:KEY"))
            return _as_list(found) or Origin(found, found.default_key("Name one, as FILE:KEY"))
    if kind is FILE:
        raise UsageError(f"'{operand.text}' is not the address of a file.")
    if operand.items is None and operand.text.startswith(":") and (kind is not ALL_NAMES or "," not in operand.text):
        key = operand.text[1:].strip("/")
        if key in bundle.views and not bundle.has(key):
            view = bundle.views[key]()
            return Origin(view, view.default_key("Name one, as FILE:KEY"))
        return Origin(bundle, key)
    if kind in NAME_KINDS:
        words = split_list(operand.text) if operand.items is None else operand.items
        if kind is ALL_NAMES and (origin := _find_keys(words, bundle)):
            return origin
        return Inline(Dense(np.array(words, str)))
    return _find_key_or_list(operand.text, bundle)


def _find_keys(words: Sequence[str], bundle: Bundle) -> Origin | None:
    """Return the array that one word looks like, or that joins the values of several keys. None if they are names."""
    keys = [word.removeprefix(":") for word in words]
    if len(keys) == 1:
        return Origin(bundle, keys[0]) if bundle.has(keys[0]) or suggest(keys[0], bundle.arrays) else None
    if not keys or len(set(keys)) < len(keys) or not all(map(bundle.has, keys)):
        return None
    name, joined = ",".join(keys), join_names({key: bundle.find(key) for key in keys})
    return Origin(bundle.with_variables({name: Variable(joined, (bundle.label(keys[0]),))}), name)


def _find_key_or_list(text: str, bundle: Bundle) -> Origin | Inline:
    """Return the list that the text spells. What is no list may be a key without its colon."""
    try:
        return Inline(Dense(parse_number_list(text)))
    except UsageError as error:
        if bundle.has(text):
            return Origin(bundle, text)
        error.hint = suggest(text, bundle.arrays).strip() or error.hint
        raise


def _find_reference(operand: Operand, bundle: Bundle, parts: Sequence[Part], reader: Reader, folder: str) -> object:
    """Return the data or the state that --fit names, or the word by which it names parts."""
    if operand.text.startswith(":"):
        return bundle.at(operand.text[1:])
    is_part = any(operand.text in part.labels.values() for part in parts)
    if not is_part and (address := _address(REFERENCE, operand, folder, reader.exists)):
        return reader.bundle(address)
    require_part_name(operand.text, parts)
    return operand.text


def _address_of_view(kind: Kind, address: Address, reader: Reader) -> Address:
    """Return the reading of a text file that the operand needs: the name 007 is not 7, and the index 007 is."""
    name = "/".join(filter(None, (AS_TYPED if kind in NAME_KINDS else AS_NUMBERS, address.key)))
    return address._replace(key=name) if name in reader.whole(address).views else address


def _as_list(found: Bundle) -> Source | Origin | None:
    """A text file of one line, such as `2,0,1`, is the list that it would be inline. A header names its items."""
    table = found.arrays.get(UNNAMED)
    if found.encoding.format != "text" or not table or table.spec.rank != 2 or table.shape[0] != 1:
        return None
    items, label = reshape(table, table.shape[1:]), found.label(UNNAMED, 1)
    return Origin(found.with_variables({UNNAMED: Variable(items, (label,))}), UNNAMED) if label else items
