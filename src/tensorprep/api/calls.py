"""What every function of the API shares: its settings, where notes go, and the one family of errors."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypedDict

import numpy as np

from tensorprep.backend.devices import parse_device
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.model.errors import FileError, ResourceError, UsageError, error_context, suggest
from tensorprep.model.scalars import parse_size
from tensorprep.ops.base.kinds import COUNT

_LOG = logging.getLogger("tensorprep")
_PARSERS = {"device": parse_device, "threads": COUNT.parse, "memory": parse_size, "temp_dir": str}


class Options(TypedDict, total=False):
    """The keywords that every function takes. Each means what the flag of that name does."""

    device: str
    threads: int
    memory: int | str
    temp_dir: str | os.PathLike[str]
    sync: bool
    clean: bool
    follow_external: bool


class LoggingReporter(Reporter):
    def note(self, text: str) -> None:
        _LOG.warning("%s", text)

    def detail(self, text: str) -> None:
        _LOG.debug("%s", text)


def settings_from(options: Mapping[str, Any]) -> Settings:
    values = {}
    for name, value in options.items():
        if name not in Settings._fields:
            raise UsageError(f"there is no option '{name}'.", hint=suggest(name, Settings._fields))
        with error_context(name):
            values[name] = _PARSERS[name](str(value)) if name in _PARSERS and value is not None else value
    return Settings(**values)


@contextmanager
def our_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ResourceError(f"out of memory ({error}).") from error
    except OSError as error:
        raise FileError(f"{error.filename or 'a file'}: {error.strerror or error}.") from error


def dtype_name(dtype: Any) -> str:
    """Text for the parsers, which word the refusal of anything odd."""
    with suppress(TypeError):
        return np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype)
    return str(dtype.__name__)


def path_text(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a path is needed here, not a {type(path).__name__}.")
    return os.fsdecode(path)
