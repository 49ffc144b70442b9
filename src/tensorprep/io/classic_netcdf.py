"""Classic netCDF, versions CDF-1 and CDF-2. SciPy parses the header, and the values are read as they are needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.io import netcdf_file

from tensorprep.io.packing import NETCDF
from tensorprep.io.raw import ContiguousArray, RawArray, is_possible_shape
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.model.bundle import Bundle, Encoding
from tensorprep.model.dtypes import DType, to_native_order
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.variable import Variable

_ABSENT, _VARIABLE_LIST = 0, 11
_UNCOUNTED = -1
"""The number of records in a file that was written as a stream."""
_ALIGNMENT = 4
_WINDOW_BYTES = 1 << 20
"""Small records are read this much at a time, with those of the other variables between them."""
_LARGEST_GAP_BYTES = 1 << 15


class _Definition(NamedTuple):
    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    """Without the unlimited dimension."""
    has_records: bool
    dtype: DType
    offset: int
    attrs: dict[str, Any]

    @property
    def nbytes(self) -> int:
        """The size of its values, or of one record of them."""
        return math.prod(self.shape) * self.dtype.itemsize


class _Header(netcdf_file):  # type: ignore[misc]
    """Parses only the header.

    SciPy itself would read or map all values, and lets an attribute such as `data` or `mode` replace its own.
    """

    def _read_gatt_array(self) -> None:
        self.root_attrs = _convert_attributes(self._read_att_array())

    def _read_var_array(self) -> None:
        if self._unpack_int() not in (_ABSENT, _VARIABLE_LIST):
            raise ValueError("no list of variables")
        self.definitions = [self._read_definition() for _ in range(self._unpack_count())]
        self.record_count, self.end = self._recs, self.fp.tell()

    def _unpack_count(self) -> int:
        if (count := self._unpack_int()) < 0:
            raise ValueError("a negative count")
        return count

    def _read_definition(self) -> _Definition:
        name, dimensions, shape, attrs, _, _, dtype, offset, _ = self._read_var()
        has_records = shape[:1] == (None,)
        return _Definition(
            _decode_name(name),
            tuple(map(_decode_name, dimensions)),
            shape[1:] if has_records else shape,
            has_records,
            np.dtype("S1" if dtype == ">c" else dtype),
            int(offset),
            _convert_attributes(attrs),
        )


def _decode_name(name: str) -> str:
    """netCDF's names are UTF-8, and SciPy's are Latin-1."""
    try:
        return name.encode("latin1").decode()
    except UnicodeDecodeError:
        return name


def _convert_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes in the types in which netCDF-4 stores them."""
    return {
        _decode_name(name): np.bytes_(value)
        if isinstance(value, bytes)
        else np.array(value, to_native_order(value.dtype), ndmin=1)
        for name, value in attrs.items()
    }


class _Records(NamedTuple):
    """The end of a file, in which the variables along the unlimited dimension take turns."""

    length: int
    nbytes: int
    """The size of one record, with a slice of each variable."""


class _RecordArray(RawArray):
    def __init__(self, file: InputFile, definition: _Definition, records: _Records) -> None:
        super().__init__(f"{file.name}:{definition.name}", (records.length, *definition.shape), definition.dtype)
        self._file, self._offset = file, definition.offset
        self._width, self._stride = definition.nbytes, records.nbytes

    def open_reader(self) -> Callable[[int, int], Bytes]:
        return self._read_bytes

    def _read_bytes(self, start: int, stop: int) -> Bytes:
        result = rest = np.empty(stop - start, np.uint8)
        width, stride = self._width, self._stride
        most = _WINDOW_BYTES // stride if stride - width <= _LARGEST_GAP_BYTES else 1
        while len(rest):
            record, within = divmod(stop - len(rest), width)
            offset, count = self._offset + record * stride + within, min(len(rest) // width, most)
            if within or count < 2:
                size = min(width - within, len(rest))
                self._file.read_into(rest[:size], offset)
            else:
                size, window = count * width, np.empty((count, stride), np.uint8)
                self._file.read_into(window.ravel()[: (count - 1) * stride + width], offset)
                rest[:size].reshape(count, width)[:] = window[:, :width]
            rest = rest[size:]
        return result


def read_classic_netcdf(file: InputFile) -> Bundle:
    header = _read_header(file)
    records = _find_records(file, header.definitions, header.record_count)
    _check_layout(file, header, records)
    variables = {}
    for each in header.definitions:
        source: Source
        if each.has_records:
            source = _RecordArray(file, each, records)
        else:
            source = ContiguousArray(file, each.offset, each.shape, each.dtype, key=each.name)
        index_of = each.name if each.dimensions == (each.name,) else None
        variables[each.name] = Variable(source, each.dimensions, each.attrs, index_of)
    return Bundle(variables, {"": header.root_attrs}, defines_axes=True, encoding=Encoding(dialect=NETCDF))


def _read_header(file: InputFile) -> _Header:
    try:
        with _Header(file.open_stream(), mmap=False) as header:
            pass
    except (ValueError, LookupError, MemoryError, OverflowError) as error:
        raise FileError("its netCDF header is damaged or cut short.") from error
    if len({each.name for each in header.definitions}) < len(header.definitions):
        raise FileError("its netCDF header is damaged: two variables have the same name.")
    for each in header.definitions:
        if not is_possible_shape(each.shape, each.dtype):
            raise FileError(f"its netCDF header is damaged: '{each.name}' has the shape {each.shape}.")
    return header


def _find_records(file: InputFile, definitions: list[_Definition], count: int) -> _Records:
    sizes = [each.nbytes for each in definitions if each.has_records]
    if not sizes:
        return _Records(0, 0)
    nbytes = sizes[0] if len(sizes) == 1 else sum(size + -size % _ALIGNMENT for size in sizes)
    if count == _UNCOUNTED:
        count = (file.size - min(each.offset for each in definitions if each.has_records)) // nbytes
    if count < 0:
        raise FileError(f"its netCDF header is damaged: it counts {count} records.")
    return _Records(count, nbytes)


def _check_layout(file: InputFile, header: _Header, records: _Records) -> None:
    """Refuse variables that overlap or reach beyond the file. netCDF itself reads what is missing as zeros."""
    end = last = header.end
    for each in sorted(header.definitions, key=lambda each: each.offset):
        count = records.length if each.has_records else 1
        if not count:
            continue
        if each.offset < (end if each.has_records else last):
            raise FileError(f"it is damaged: the values of '{each.name}' overlap those of another variable.")
        end = each.offset + each.nbytes
        last = max(last, end + (count - 1) * records.nbytes)
    if last > file.size:
        raise FileError(f"the file is cut short: it has {file.size:,} bytes, and should reach to {last:,}.")
    if records.nbytes and file.size - last >= max(records.nbytes, _ALIGNMENT):
        raise FileError(
            f"it has {file.size - last:,} bytes beyond the records that its header counts.",
            hint="Its writer may not have closed it. To keep only the counted records, copy it with nccopy.",
        )
