"""How a list's lines divide into items."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorprep.io.text.stream import Chunk, bad_line
from tensorprep.model.wording import counted

NUMBER = r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|(?i:inf|infinity|nan))"
SPACES, WHOLE_LINE = " ", "\n"
_SEPARATORS = "\t;,|"
"""In order of precedence: items between tabs may hold semicolons, and those between semicolons, commas."""
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ud800-\udfff]")
_BLANK = re.compile(r'(?:[\s,;|]|"")*+')
_COMMENT_AFTER = re.compile(r"\s#(\s.*)?$")
_QUOTED = re.compile('"[^"]*"')


class Line(NamedTuple):
    number: int
    text: str


class Dialect(NamedTuple):
    separator: str
    width: int = 0

    def items(self, line: Line) -> list[str]:
        """Without the empty ones that spreadsheets leave at the end."""
        separator, text = self.separator, line.text
        if separator == WHOLE_LINE:
            items = [text.strip(" \t,;")]
            items = [items[0][1:-1].replace('""', '"')] if re.fullmatch(r'"(?:[^"]|"")*+"', items[0]) else items
        elif '"' not in text:
            items = text.split(None if separator == SPACES else separator)
        else:
            text = text.replace("\t", " ").strip() if separator == SPACES else text.rstrip()
            try:
                (items,) = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            except csv.Error:
                raise bad_line(*line, "has a quote that does not close around one item.") from None
        items = [item.strip() for item in items]
        while items and not items[-1]:
            items.pop()
        return items

    def row(self, line: Line) -> list[str]:
        items = self.items(line)
        if len(items) != self.width:
            raise bad_line(
                *line,
                f"has {counted(len(items), 'item')}, where the others have {self.width}. "
                "If it is not data, put # in front of it.",
            )
        if "" in items:
            raise bad_line(*line, "has an empty item. Fill it in, or remove the line.")
        return items


def data_lines(chunks: Iterable[Chunk]) -> Iterator[Line]:
    """Lines that are neither blank nor comments."""
    for chunk in chunks:
        for number, text in chunk.lines():
            if is_comment(text) or _BLANK.fullmatch(text):
                continue
            if "#" in text:
                before, quote, after = text.rpartition('"')
                text = before + quote + _COMMENT_AFTER.sub("", after)
            if _NOT_TEXT.search(text):
                raise bad_line(number, text, "is not UTF-8 text. Save the file as UTF-8.")
            yield Line(number, text)


def is_comment(text: str) -> bool:
    return text.lstrip().startswith(("#", "%"))


def is_number(item: str) -> bool:
    return bool(re.fullmatch(NUMBER, item))


def sniff(sample: Sequence[Line]) -> Dialect:
    """The dialect of most of these lines. The first may be a header, so it counts only if it is alone."""
    lines = sample[1:] or sample
    bare = [_QUOTED.sub("q", line.text).strip(" \t,;") for line in lines]
    words = [text.split() for text in bare]
    found = [each for each in _SEPARATORS if 2 * sum(each in text for text in bare) >= len(bare)]
    numeric = 2 * sum(all(map(is_number, row)) for row in words) > len(words)
    if numeric and max(map(len, words)) > 1:
        separator = "\t" if "\t" in sample[0].text and not any(" " in text for text in bare) else SPACES
    elif found:
        separator = found[0]
    else:
        even = len({*map(len, words)}) == 1 and len(words[0]) > 1 and len(sample[0].text.split()) >= len(words[0])
        separator = SPACES if even else WHOLE_LINE
    widths = [len(Dialect(separator).items(line)) for line in lines]
    return Dialect(separator, max(widths, key=widths.count))
