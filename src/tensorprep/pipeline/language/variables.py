"""`vars` and `${name}`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tensorprep.model.errors import suggest
from tensorprep.pipeline.language.nodes import MAX_DEPTH, MAX_NODES, Node

NAME = r"[A-Za-z_][\w-]*"
_REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:(?P<name>{NAME})(?::(?P<width>0[0-9]{{1,2}})d?)?\}})?")
_WORK_PER_LOOKUP = 100


class Scope:
    """A job's variables. `declared` values may refer to others; `literal` ones, such as file names, may not."""

    def __init__(self, declared: Mapping[str, Node], literal: Mapping[str, Node]) -> None:
        self._declared, self._literal = declared, literal
        self._being_expanded: list[str] = []
        self._work = 0

    def expand(self, node: Node, depth: int = 0) -> Node:
        self._count_work(1, node, depth)
        if isinstance(node.value, list):
            return Node([self.expand(item, depth + 1) for item in node.value], node.place)
        if isinstance(node.value, dict):
            return Node(self._expand_entries(node.value, depth + 1), node.place)
        if node.value is None or "${" not in node.value:
            return node
        whole = _REFERENCE.fullmatch(node.value)
        if whole and whole["name"] and not whole["width"]:
            return Node(self._look_up(whole["name"], node, depth).value, node.place)
        return Node(_REFERENCE.sub(lambda match: self._substitute(match, node, depth), node.value), node.place)

    def _expand_entries(self, entries: Mapping[str, Node], depth: int) -> dict[str, Node]:
        result: dict[str, Node] = {}
        for key, node in entries.items():
            name = self.expand(Node(key, node.place), depth).text("") if "${" in key else key
            if name in result:
                node.fail("", f"'{name}' is given twice. Remove one.")
            result[name] = self.expand(node, depth)
        return result

    def _substitute(self, match: re.Match[str], at: Node, depth: int) -> str:
        if match[0] == "$${":
            return "${"
        if not match["name"]:
            at.fail(
                "", f"cannot read the variable in {at.description}. Write ${{name}}, or $${{ for the characters ${{."
            )
        value = Node(self._look_up(match["name"], at, depth).value, at.place)
        text = ",".join(item.text(match[0]) for item in value.items())
        self._count_work(len(text) // 10, at, depth)
        return text.zfill(int(match["width"])) if match["width"] and text.isdigit() else text

    def _look_up(self, name: str, at: Node, depth: int) -> Node:
        if name in self._literal:
            return self._literal[name]
        if name not in self._declared:
            known = [*self._declared, *self._literal]
            hint = suggest(name, known) or " Declare it under vars."
            at.fail("", f"there is no variable '{name}'.{hint} Variables: {', '.join(known) or 'none'}.")
        if name in self._being_expanded:
            at.fail("", f"the variable '{name}' refers to itself: {' -> '.join([*self._being_expanded, name])}.")
        if self._declared[name].value is None:
            self._declared[name].fail("", f"the variable '{name}' has no value. Give one with --set {name}=VALUE.")
        self._count_work(_WORK_PER_LOOKUP, at, depth)
        self._being_expanded.append(name)
        value = self.expand(self._declared[name], depth + 1)
        self._being_expanded.pop()
        return value

    def _count_work(self, work: int, at: Node, depth: int) -> None:
        """Refuse a few lines that would expand to billions of values."""
        self._work += work
        if self._work > 2 * MAX_NODES or depth > 2 * MAX_DEPTH:
            at.fail("", "this is too large, or nested too deeply, with its variables written out.")
