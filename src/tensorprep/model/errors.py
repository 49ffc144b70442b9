"""The one family of errors. Each message gives the offending value and the way out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


def mask_secrets(text: str) -> str:
    """Blank the logins and queries of URLs, in quoted text that never became an address, such as a line of YAML."""
    # A signed URL may have been pasted without its scheme.
    text = re.sub(r"""(?i)\?[^\s?'"]*(sig|signature|token|credential)=[^\s'"]*""", "?...", text)
    if ":/" not in text:
        return text
    text = re.sub(r"""(?<=\w:/)(/?)[^\s/:@'"]+:(?!\d+/)[^\s@'"]*@""", r"\1...@", text)
    return re.sub(r"""(?i)(https?:/[^\s?'"]{1,4096}\?)[^\s'"]+""", r"\1...", text)


class TensorprepError(Exception):
    """A problem that the caller can put right. It prints as `step: context: message hint`."""

    exit_code = 2

    def __init__(self, message: str, hint: str = "") -> None:
        message, hint = mask_secrets(message), mask_secrets(hint)
        super().__init__(message)
        self.message = message
        """What is wrong, with the offending value."""
        self.hint = hint.strip()
        """The way out, if there is one to suggest."""
        self.context: list[str] = []
        """Where it went wrong, such as a file, a key or an option, the outermost first."""
        self.step: str | None = None
        """The innermost pipeline step that was at work."""

    @property
    def detail(self) -> str:
        """The text without the step."""
        context = [subject for subject in self.context if not self.message.startswith(f"{subject}: ")]
        return " ".join(filter(None, (": ".join([*context, self.message]), self.hint)))

    def duplicate(self) -> TensorprepError:
        """Return the same error, with a context of its own, to be raised again."""
        error = type(self)(self.message, self.hint)
        error.context = list(self.context)
        return error

    def __str__(self) -> str:
        return f"{self.step}: {self.detail}" if self.step else self.detail


class UsageError(TensorprepError):
    """The request makes no sense, or not for arrays of these shapes and types."""


class DataError(TensorprepError):
    """The values would make the result wrong."""


class FileError(TensorprepError):
    """A file is missing, damaged, of an unknown kind or cannot be written."""


class RemoteError(FileError):
    """A server cannot be reached, refuses, or does not give what was asked. That says nothing of the file."""


class ResourceError(TensorprepError):
    """The work needs more memory or disk than there is, or a device that is absent."""


class CheckError(TensorprepError):
    """A check ran and found something."""

    exit_code = 1


@contextmanager
def error_context(subject: str, *, is_step: bool = False) -> Iterator[None]:
    """Add `subject` to the context of any of our errors, or make it their step if they have none yet."""
    try:
        yield
    except TensorprepError as error:
        subject = mask_secrets(subject)
        if is_step:
            error.step = error.step or subject
        else:
            error.context.insert(0, subject)
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence naming the choice that `word` resembles, with a leading space, or nothing.

    A path resembles its last step, so `n` suggests `obs/n`.
    """
    from difflib import get_close_matches

    choices, last_step = list(choices), word.rpartition("/")[2].casefold()
    by_last_step = {choice.rpartition("/")[2].casefold(): choice for choice in reversed(choices)}
    close = get_close_matches(word, choices, n=1)
    if not close or (last_step in by_last_step and not close[0].casefold().endswith(f"/{last_step}")):
        close = [by_last_step[step] for step in get_close_matches(last_step, list(by_last_step), n=1)]
    return f" Did you mean '{close[0]}'?" if close else ""
