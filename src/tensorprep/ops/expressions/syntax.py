"""The parser of expressions such as `log1p(X / obs/total)` and `kind in [B, T]`. Nothing is evaluated as code."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.scalars import parse_number
from tensorprep.model.tokens import END, TokenStream
from tensorprep.model.wording import format_count
from tensorprep.ops.expressions.functions import COMPARISONS, FUNCTIONS, OPERATORS, TAKE_AN_OPTION

MAX_LENGTH = 1_000_000
MAX_DEPTH = 100

_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_BACKTICKED = r"`[^`]*`"
_DIGITS = r"[0-9](?:_?[0-9])*"
_DECIMAL = rf"(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NAME = r":?[\w.]+(?:/[\w.]+)*"
_NUMBER = rf"(?>{_DECIMAL})(?![\w.]|/[^\W\d])"
_TOKEN = rf"{_QUOTED}|{_BACKTICKED}|{_NUMBER}|{_NAME}|[<>=!]=|\*\*|//|\S"

_LETTER = r"""[^\s<>=!\[\](),'"]"""
_WORD = rf"(?>{_QUOTED}|{_BACKTICKED}(?!{_LETTER})|{_LETTER}+)"
"""A key or a value that is taken as it stands, such as `T-cell` or `2024-01-31`."""
_ITEMS = rf"\s*{_WORD}(?:\s*,\s*{_WORD})*+\s*"
_WORD_TEST = re.compile(
    rf"\s*(?P<key>{_WORD})\s*"
    rf"(?:(?P<sign>[<>=!]=|[<>]|(?:not\s+)?like(?!{_LETTER}))\s*(?P<word>{_WORD})"
    rf"|(?P<among>(?:not\s+)?in)\s*(?P<list>\[{_ITEMS}\]|\({_ITEMS}\)))"
    rf"(?=\s*(?:\Z|[),&|]|(?:and|or)(?!{_LETTER})))"
)
_ANY_WORD = re.compile(rf"\s*({_WORD})")

_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "nan": math.nan, "inf": math.inf}
_KEYWORDS = ("and", "or", "not", "in", "like")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "**": 4}
_UNARY_PRECEDENCE = 3


class Literal(NamedTuple):
    value: bool | int | float | str


class Name(NamedTuple):
    key: str


class Operation(NamedTuple):
    function: str
    """As NumPy calls it, or the name of a dtype."""
    arguments: tuple[Node, ...]


class NewAxes(NamedTuple):
    """A subscript such as `[:, None]`."""

    operand: Node
    is_new: tuple[bool, ...]


class Test(NamedTuple):
    """A comparison with words, whose type is that of the operand."""

    operand: Node
    sign: str
    """A comparison operator, `in` or `like`."""
    words: tuple[str, ...]
    """With their quotes."""


class WordTest(NamedTuple):
    """A comparison such as `n-genes > 1/3`, in which only the input can tell keys and values from arithmetic."""

    key: str
    sign: str
    words: tuple[str, ...]
    arithmetic: Node | None
    """What it means if the key is none, or the word is no value. None if it cannot be read that way."""


Node: TypeAlias = Literal | Name | Operation | NewAxes | Test | WordTest


class Assignment(NamedTuple):
    target: str
    value: Node
    text: str


def parse_expression(text: str, subject: str, hint: str) -> Node:
    parser = _Parser(text, subject, hint)
    return parser.finish(parser.parse_or())


def parse_assignment(text: str) -> Assignment:
    parser = _Parser(text, "the assignment", "An example is 'y = (x - 1) / 2'. Put a key such as `a-b` in backticks.")
    target = parser.parse_key()
    if not parser.tokens.accept("="):
        parser.tokens.fail("'='")
    return Assignment(target, parser.finish(parser.parse_or()), text)


def unquote(word: str, quotes: str = "'\"") -> str:
    if len(word) > 1 and word[0] == word[-1] and word[0] in quotes:
        return word[1:-1]
    return word


def list_operations(node: Node) -> Iterator[Operation]:
    if isinstance(node, Operation):
        yield node
    for child in _children(node):
        yield from list_operations(child)


def list_functions(node: Node) -> Iterator[str]:
    return (each.function for each in list_operations(node))


def list_keys(node: Node) -> Iterator[str]:
    """Yield the keys that an expression names, without the words of a `WordTest`, which may be values."""
    if isinstance(node, Name | WordTest):
        yield unquote(node.key, "`")
    for child in _children(node):
        yield from list_keys(child)


def list_possible_keys(node: Node) -> Iterator[str]:
    """Yield every word of an expression that is a key if the input has it."""
    if isinstance(node, Name | WordTest):
        yield unquote(node.key, "`")
    if isinstance(node, WordTest) and node.arithmetic:
        yield from list_possible_keys(node.arithmetic)
    for child in _children(node):
        yield from list_possible_keys(child)


def _children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Operation):
        return node.arguments
    return (node.operand,) if isinstance(node, NewAxes | Test) else ()


def _join(function: str, nodes: Sequence[Node]) -> Node:
    """Join the nodes in a balanced tree, so that any number of alternatives stays shallow."""
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    return Operation(function, (_join(function, nodes[:half]), _join(function, nodes[half:])))


def _negate(node: Node) -> Node:
    return Operation("logical_not", (node,))


class _Parser:
    """Recursive descent, with Python's precedence, except that `&` and `|` bind as `and` and `or` do."""

    def __init__(self, text: str, subject: str, hint: str = "") -> None:
        if len(text) > MAX_LENGTH:
            raise UsageError(f"{subject} has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        self.tokens = TokenStream(text, _TOKEN, subject, hint)
        self._subject, self._nesting = subject, 0

    def finish(self, tree: Node) -> Node:
        if self.tokens.peek() != END:
            self.tokens.fail("an operator or the end")
        level, depth = [tree], 0
        while level := [child for node in level for child in _children(node)]:
            depth += 1
        self._require_depth(depth)
        return tree

    def _require_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UsageError(
                f"{self._subject} is more than {MAX_DEPTH} operations deep.", hint="Compute it in several steps."
            )

    def parse_or(self) -> Node:
        alternatives = [[self._parse_not()]]
        while self.tokens.peek() in ("and", "&", "or", "|"):
            if self.tokens.take() in ("or", "|"):
                alternatives.append([])
            alternatives[-1].append(self._parse_not())
        return _join("logical_or", [_join("logical_and", nodes) for nodes in alternatives])

    def _parse_not(self) -> Node:
        negations = 0
        while not (match := self.tokens.accept_pattern(_WORD_TEST)) and self.tokens.accept("not"):
            negations += 1
        node = self._read_word_test(match) if match else self._parse_comparison()
        for _ in range(negations):
            node = _negate(node)
        return node

    def _read_word_test(self, match: re.Match[str]) -> Node:
        *negated, sign = (match["sign"] or match["among"]).split()
        words = re.findall(_WORD, match["word"] or match["list"])
        arithmetic = None
        with suppress(UsageError):
            parser = _Parser(match[0], self._subject)
            arithmetic = parser.finish(parser._parse_comparison())
        if negated and arithmetic:
            arithmetic = _children(arithmetic)[0]
        test = WordTest(unquote(match["key"]).removeprefix(":"), sign, tuple(words), arithmetic)
        return _negate(test) if negated else test

    def _parse_comparison(self) -> Node:
        left = self._parse_arithmetic()
        if self.tokens.accept("not"):
            return _negate(self._parse_test(left))
        if self.tokens.peek() in ("in", "like"):
            return self._parse_test(left)
        links: list[Node] = []
        while self.tokens.peek() in COMPARISONS:
            function, right = COMPARISONS[self.tokens.take()], self._parse_arithmetic()
            links.append(Operation(function, (left, right)))
            left = right
        return _join("logical_and", links or [left])

    def _parse_test(self, operand: Node) -> Node:
        if self.tokens.expect("in", "like") == "like":
            return Test(operand, "like", (self._parse_word(),))
        closing = {"[": "]", "(": ")"}[self.tokens.expect("[", "(")]
        words = [self._parse_word()]
        while self.tokens.expect(",", closing) == ",":
            words.append(self._parse_word())
        return Test(operand, "in", tuple(words))

    def _parse_word(self) -> str:
        match = self.tokens.accept_pattern(_ANY_WORD)
        if not match:
            self.tokens.fail("a value")
        return match[1]

    def _parse_arithmetic(self, least_precedence: int = 1) -> Node:
        self._nesting += 1
        self._require_depth(self._nesting)
        node = self._parse_unary()
        while _PRECEDENCE.get(self.tokens.peek(), 0) >= least_precedence:
            sign = self.tokens.take()
            right = self._parse_arithmetic(_UNARY_PRECEDENCE if sign == "**" else _PRECEDENCE[sign] + 1)
            node = Operation(OPERATORS[sign], (node, right))
        self._nesting -= 1
        return node

    def _parse_unary(self) -> Node:
        if self.tokens.accept("+"):
            return self._parse_arithmetic(_UNARY_PRECEDENCE)
        if self.tokens.accept("~"):
            return _negate(self._parse_arithmetic(_UNARY_PRECEDENCE))
        if self.tokens.accept("-"):
            operand = self._parse_arithmetic(_UNARY_PRECEDENCE)
            if isinstance(operand, Literal) and not isinstance(operand.value, str):
                return Literal(-operand.value)
            return Operation("negative", (operand,))
        node = self._parse_atom()
        return self._parse_new_axes(node) if self.tokens.accept("[") else node

    def _parse_new_axes(self, operand: Node) -> Node:
        try:
            items = [self.tokens.expect(":", "None")]
            while self.tokens.expect(",", "]") == ",":
                items.append(self.tokens.expect(":", "None"))
        except UsageError as error:
            error.hint = "A subscript only adds axes. To pick positions, use slice, as in slice ':, -1' --as last."
            raise
        return NewAxes(operand, tuple(item == "None" for item in items))

    def _parse_atom(self) -> Node:
        token = self.tokens.peek()
        if self.tokens.accept("("):
            node = self.parse_or()
            self.tokens.expect(")")
            return node
        if token in _CONSTANTS:
            return Literal(_CONSTANTS[self.tokens.take()])
        if re.fullmatch(_DECIMAL, token):
            return Literal(_parse_literal(self.tokens.take()))
        if unquote(token) != token:
            return Literal(unquote(self.tokens.take()))
        key = self.parse_key()
        return self._parse_call(key) if self.tokens.accept("(") else Name(key)

    def parse_key(self) -> str:
        token = self.tokens.peek()
        if unquote(token, "`") != token:
            return unquote(self.tokens.take(), "`")
        if token in _KEYWORDS or not re.fullmatch(_NAME, token):
            self.tokens.fail("a key or a value")
        return self.tokens.take().removeprefix(":")

    def _parse_call(self, name: str) -> Node:
        if name not in FUNCTIONS:
            hint = f"{suggest(name, FUNCTIONS)} Functions: {', '.join(FUNCTIONS)}."
            if name.rpartition("/")[2] in FUNCTIONS:
                hint = "To divide, put spaces around the /."
            raise UsageError(f"there is no function '{name[:60]}'.", hint=hint)
        arguments = [self.parse_or()]
        while self.tokens.expect(",", ")") == ",":
            arguments.append(self.parse_or())
        most = FUNCTIONS[name] + (name in TAKE_AN_OPTION)
        if not FUNCTIONS[name] <= len(arguments) <= most:
            wanted = "1 or 2 arguments" if name in TAKE_AN_OPTION else format_count(most, "argument")
            hint = f"To compare values, use {name}imum." if name in ("min", "max") else ""
            raise UsageError(f"{name} takes {wanted}, not {len(arguments)}.", hint=hint)
        return Operation(name, tuple(arguments))


def _parse_literal(text: str) -> int | float:
    number = parse_number(text.replace("_", ""))
    if math.isinf(number):
        raise UsageError(f"{text[:40]} is too large for float64.", hint="If infinity is meant, write inf.")
    return number
