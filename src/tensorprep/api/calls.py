"""What every function of the API shares: its settings, where notes go, and the one family of errors."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

from tensorprep.backend.devices import parse_device
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.model.errors import FileError, ResourceError, TensorprepError, UsageError, error_context, suggest
from tensorprep.model.scalars import parse_size
from tensorprep.ops.base.kinds import COUNT, FLAG, STRING, Kind
from tensorprep.ops.base.op import attribute_name

_LOG = logging.getLogger("tensorprep")
_SETTING_KINDS = {
    "device": Kind("DEVICE", parse_device),
    "threads": COUNT,
    "memory": Kind("SIZE", parse_size),
    "temp_dir": STRING,
}
_FLAG_IN_MESSAGE = re.compile(r"(?<![^\s(])--(?!set\b)([a-z]+(?:-[a-z]+)*)")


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
        _LOG.warning("%s", _spell_as_python(text))

    def detail(self, text: str) -> None:
        _LOG.debug("%s", text)


def make_settings(options: Mapping[str, Any]) -> Settings:
    values = {}
    for name, value in options.items():
        if name not in Settings._fields:
            raise UsageError(f"there is no option '{name}'.", hint=suggest(name, Settings._fields))
        with error_context(name):
            if value is not None:
                values[name] = _SETTING_KINDS.get(name, FLAG).read(value)
    return Settings(**values)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise every error as one of ours, naming parameters as Python spells them."""
    try:
        yield
    except TensorprepError as error:
        error.message, error.hint = _spell_as_python(error.message), _spell_as_python(error.hint)
        error.context = [_spell_as_python(place) for place in error.context]
        error.args = (error.message,)
        raise
    except MemoryError as error:
        raise ResourceError(f"out of memory ({error}).") from error
    except OSError as error:
        raise FileError(f"{error.filename or 'a file'}: {error.strerror or error}.") from error


def _spell_as_python(text: str) -> str:
    """Return a message with `index_dtype` in the place of --index-dtype. Ops word theirs for the command line."""
    return _FLAG_IN_MESSAGE.sub(lambda match: f"`{attribute_name(match[1])}`", text)


def to_path(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a path is needed here, not a {type(path).__name__}.")
    return os.fsdecode(path)
