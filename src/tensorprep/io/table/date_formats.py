"""Formats of dates and durations, in strptime's codes, and the short list of those that need not be named."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from tensorprep.model.errors import UsageError

ZONE = "Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_FIELDS = {
    "Y": "(?P<Y>[0-9]{4})",
    "y": "(?P<y>[0-9]{2})",
    "m": "(?P<m>[0-9]{1,2})",
    "b": rf"(?P<b>(?i:{_MONTHS}))(?i:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?",
    "d": "(?P<d>[0-9]{1,2})(?:st|nd|rd|th)?",
    "j": "(?P<j>[0-9]{1,3})",
    "a": r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?)",
    "H": "(?P<H>[0-9]{1,2})",
    "M": "(?P<M>[0-9]{1,2})",
    "S": "(?P<S>[0-9]{1,2})",
    "f": "(?P<f>[0-9]{1,9})",
    "p": "(?P<p>(?i:[ap]))(?i:m)",
    "z": f"(?P<z>{ZONE})",
    "%": "%",
}
"""The regular expression for each code. Python and RE2 read them alike."""
_SYNONYMS = {"B": "%b", "h": "%b", "A": "%a", "e": "%d", "I": "%H", "Z": "%z"}
_SYNONYMS |= {"F": "%Y-%m-%d", "D": "%m/%d/%y", "T": "%H:%M:%S", "R": "%H:%M"}
_AFTER_HOURS = rf":(?P<M>[0-9]{{2}})(?::(?P<S>[0-9]{{2}})(?:[.,]{_FIELDS['f']})?)?(?: ?{_FIELDS['p']})?"
_OPTIONAL_TIME = f"(?:(?:T|,? +){_FIELDS['H']}{_AFTER_HOURS}(?: ?{_FIELDS['z']})?)?"
_LIKE_A_TIME = f"[0-9][-/.:][0-9]|[0-9] day|(?i:{_MONTHS}).*[0-9]|[0-9][-/ ](?i:{_MONTHS})"


class DateFormat(NamedTuple):
    codes: str
    pattern: str
    """Matches a whole cell, and has a group for each code, named by its letter."""

    def matches(self, cell: str) -> bool:
        return bool(re.match(self.pattern, cell))

    @property
    def is_duration(self) -> bool:
        return "%y" not in self.codes.lower()


def compile_format(codes: str) -> DateFormat:
    """Return the format that a user has given. A date without a time may still be followed by one."""
    expanded = re.sub("%-?(.)", lambda match: _SYNONYMS.get(match[1], f"%{match[1]}"), codes)
    letters = [letter for letter in re.findall("%(.?)", expanded) if letter != "%"]
    hint = "An example is '%d/%m/%y %H:%M'. The codes are %Y %y %m %b %B %d %j %a %A %H %I %M %S %f %p %z."
    if not letters or not set(letters) <= set(_FIELDS) or len(set(letters)) < len(letters):
        raise UsageError(f"'{codes}' is not a date format.", hint=hint)
    if set(letters) & set("mbdjaz") and not set(letters) & set("Yy"):
        raise UsageError(f"the date format '{codes}' has no year.", hint=hint)
    return DateFormat(expanded, f"^{_to_pattern(expanded, {' ': ' +'})}$")


def _to_pattern(codes: str, separators: dict[str, str]) -> str:
    pattern = ""
    for token in re.findall("%?.", codes):
        pattern += _FIELDS[token[1]] if len(token) == 2 else separators.get(token, re.escape(token))
    if re.search("%[mdHMS]%[YymdHMS]|%[Yy]%[mj]", codes):  # with nothing between them, numbers have their full width
        pattern = pattern.replace("{1,2}", "{2}").replace("{1,3}", "{3}")
    has_only_a_day = re.search("%[dj]", codes) and not re.search("%[HMSfpz]", codes)
    return pattern + _OPTIONAL_TIME if has_only_a_day else pattern


def _guessed(codes: str) -> DateFormat:
    """Return a format in which a hyphen may stand for a slash or a space, and a weekday may come first."""
    pattern = _to_pattern(codes, {"/": "[-/]", " ": ",?(?:[-/]| +)"})
    if codes == "%d.%m.%y":  # 1.2.10 is a version
        pattern = pattern.replace("{1,2}", "{2}", 2)
    if "%d" not in codes:  # 4711-02 is a part's number
        pattern = pattern.replace("(?P<Y>[0-9]{4})", "(?P<Y>(?:1[6-9]|2[01])[0-9]{2})").replace("{1,2}", "{2}")
    return DateFormat(codes, f"^(?:{_FIELDS['a']},? )?{pattern}$")


YEAR_FIRST = _guessed("%Y/%m/%d")
DURATION = DateFormat(
    "%H:%M:%S",
    rf"^(?:(?P<days>-?[0-9]{{1,12}}) days?,? ?\+?)?(?:(?P<minus>-)?(?P<H>[0-9]{{1,14}}){_AFTER_HOURS})?$",
)
"""A time of day, or a duration as we, pandas or Python write it."""
_FULL_DATES = ("%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d%b%Y")
_SHORT_DATES = ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%y", "%d %b %y", "%b %d %y", "%d%b%y")
_MONTHS_ONLY = ("%Y/%m", "%m/%Y", "%b %Y", "%Y %b", "%b %y")
_FROM_LOGS = ("%b %d %H:%M:%S %Y", "%b %d %H:%M:%S %z %Y", "%d/%b/%Y:%H:%M:%S %z")
GUESSED = (*map(_guessed, (*_FULL_DATES, *_SHORT_DATES, *_MONTHS_ONLY, *_FROM_LOGS)), DURATION)
DIGITS_ONLY = (_guessed("%Y%m%d"), _guessed("%Y%m%d%H%M%S"))
"""These look like numbers, and are dates only on request."""


def looks_like_time(cell: str) -> bool:
    """Return whether it has the form of any date, month or duration."""
    # Most cells are settled before the pattern of all the formats has to be compiled.
    if not 4 <= len(cell) <= 64 or not re.search(_LIKE_A_TIME, cell):
        return False
    return YEAR_FIRST.matches(cell) or bool(_any_guessed().match(cell))


@cache
def _any_guessed() -> re.Pattern[str]:
    return re.compile("|".join(re.sub(r"\?P<\w+>", "?:", each.pattern) for each in GUESSED))
