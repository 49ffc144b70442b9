"""What every function of the API shares: its settings, where notes go, and the one family of errors."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

from tensorprep.backend.devices import parse_device
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.storage.urls import hide_secrets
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
_FLAG = r"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?=[.,;:)]?(?:\s|$))"
_YAML_OPTION = r"(?<= )(fit|groups): ([\w/]+)(?=[.,])"
_QUOTED = r"(?<!\w)'.*?'(?!\w)"


class Options(TypedDict, total=False):
    """The keywords that every function takes. Each means what the flag of that name does."""

    device: str
    threads: int
    memory: int | str
    temp_dir: str | os.PathLike[str]
    sync: bool
    clean: bool
    follow_external: bool


class Speller:
    """Spells the flags in a message as a function's keywords: `index_dtype` for --index-dtype.

    Ops word their messages for the command line. What is quoted, or was among the arguments, is the user's own text.
    Without `keywords` every flag is one, as a dataset's message may come from any of its ops.
    """

    def __init__(self, keywords: Iterable[str] | None, arguments: Iterable[object]) -> None:
        self._keywords = None if keywords is None else {*keywords, *Settings._fields}
        self._arguments = list(arguments)

    def __call__(self, message: str) -> str:
        own = sorted({text for text in _list_texts(self._arguments) if "--" in text}, key=len, reverse=True)
        return re.sub("|".join([*map(re.escape, own), _QUOTED, _FLAG, _YAML_OPTION]), self._spell, message)

    def _spell(self, match: re.Match[str]) -> str:
        keyword = attribute_name(match[1] or match[2] or "")
        if not keyword or (self._keywords is not None and keyword not in self._keywords):
            return match[0]
        return f"`{keyword}`" if match[1] else f'`{keyword}="{match[3]}"`'


def _list_texts(value: object) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield from os.fsdecode(value).split(":")
    elif isinstance(value, Mapping):
        yield from _list_texts([*value.keys(), *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _list_texts(item)


class LoggingReporter(Reporter):
    def __init__(self, spell: Speller) -> None:
        super().__init__()
        self._spell = spell

    def note(self, text: str) -> None:
        _LOG.warning("%s", self._spell(text))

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
def translate_errors(spell: Speller) -> Iterator[None]:
    """Raise every error as one of ours, naming parameters as Python spells them."""
    try:
        yield
    except TensorprepError as error:
        error.message, error.hint = spell(error.message), spell(error.hint)
        error.context = [spell(place) for place in error.context]
        error.args = (error.message,)
        raise
    except MemoryError as error:
        raise ResourceError(f"out of memory ({error}).") from error
    except OSError as error:
        raise FileError(f"{error.filename or 'a file'}: {error.strerror or error}.") from error


def to_path(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a path is needed here, not a {type(path).__name__}.")
    return hide_secrets(os.fsdecode(path))
