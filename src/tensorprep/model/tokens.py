"""The token stream on which the parsers of indices, expressions and lists of numbers are built."""

from __future__ import annotations

import re
from typing import NoReturn

from tensorprep.model.errors import UsageError

END = ""
"""The token that follows the last one."""


class TokenStream:
    """The matches of `pattern` in `text`, read from left to right.

    What the pattern does not match is skipped, so it should end in `|\\S`. A syntax error calls the text `subject`,
    such as "the index", and offers `hint`.
    """

    def __init__(self, text: str, pattern: str, subject: str, hint: str = "") -> None:
        self._text, self._subject, self._hint = text, subject, hint
        self._pattern = re.compile(pattern)
        self._move_to(0)

    def _move_to(self, position: int) -> None:
        self._position, self._next = position, self._pattern.search(self._text, position)

    def peek(self) -> str:
        """Return the next token without consuming it."""
        return self._next[0] if self._next else END

    def take(self) -> str:
        """Consume and return the next token."""
        token = self.peek()
        if self._next:
            self._move_to(self._next.end())
        return token

    def accept_pattern(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Consume the text that comes next if it matches `pattern`, whatever its tokens, and return the match."""
        match = pattern.match(self._text, self._position)
        if match:
            self._move_to(match.end())
        return match

    def accept(self, *choices: str) -> bool:
        """Consume the next token if it is one of `choices`, and return whether it was."""
        if self.peek() not in choices:
            return False
        self.take()
        return True

    def expect(self, *choices: str) -> str:
        """Consume and return the next token, which must be one of `choices`."""
        if self.peek() not in choices:
            self.fail(f"one of {' '.join(choices)}")
        return self.take()

    def fail(self, expected: str) -> NoReturn:
        """Raise a UsageError that says what was expected in the place of the next token."""
        found = "the end" if self.peek() == END else f"'{self.peek()[:40]}'"
        raise UsageError(
            f"cannot read {self._subject} '{self._text[:80]}': expected {expected}, found {found}.", hint=self._hint
        )
