"""Zarr 2 and 3, through zarr-python, which is an extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorprep.model.errors import UsageError
from tensorprep.model.lazy import import_name

if TYPE_CHECKING:
    from tensorprep.io.registry import Output
    from tensorprep.io.storage.input_file import InputFile, InputFolder
    from tensorprep.model.bundle import Bundle


def read_zarr(store: InputFile | InputFolder) -> Bundle:
    import_name("io.zarr.layout:refuse_unfinished")(store)
    return _import_with_zarr("io.zarr.reader:read_store")(store)


def check_zarr(_: Bundle) -> None:
    _import_with_zarr("io.zarr.writer:write_store")


def write_zarr(bundle: Bundle, output: Output) -> None:
    _import_with_zarr("io.zarr.writer:write_store")(bundle, output)


def _import_with_zarr(reference: str) -> Any:
    try:
        return import_name(reference)
    except ImportError as error:
        raise UsageError(f"Zarr needs zarr 3.1.3 or later ({error}).", hint="Install 'tensorprep[zarr]'.") from None
