"""The one family of errors. Each message gives the offending value and the way out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TensorprepError(Exception):
    """Something that the caller can put right."""

    exit_code = 2
    step: str | None = None
    """The innermost step that was at work, once known."""

    def __str__(self) -> str:
        return f"{self.step}: {self.args[0]}" if self.step else str(self.args[0])


class UsageError(TensorprepError):
    """The request makes no sense, or not for arrays of these shapes and types."""


class DataError(TensorprepError):
    """The values would make the result wrong."""


class FileError(TensorprepError):
    """A file is missing, damaged, of an unknown kind or cannot be written."""


class ResourceError(TensorprepError):
    """The work needs more memory or disk than there is, or a device that is absent."""


class CheckError(TensorprepError):
    """A check ran and found something."""

    exit_code = 1


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of any of our errors."""
    try:
        yield
    except TensorprepError as error:
        error.args = (f"{subject}: {error.args[0]}",)
        raise


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice that `word` resembles, with a leading space, or nothing."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
