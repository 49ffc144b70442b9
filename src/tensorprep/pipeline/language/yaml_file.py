"""Builds nodes from YAML's events. No scalar is interpreted, so `10:20`, `010` and `no` stay as typed."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import yaml

from tensorprep.model.errors import FileError, UsageError, error_context
from tensorprep.pipeline.language.nodes import MAX_DEPTH, MAX_NODES, Node

_MAX_BYTES = 16 << 20
_QUOTING = (
    "Use plain spaces, not tabs or no-break spaces, and put quotes around a value that has *, :, # or ${...} in it."
)


def read_yaml(path: str) -> Node:
    """The document in the file, or on standard input for `-`."""
    name = "standard input" if path == "-" else path
    with error_context(name):
        try:
            with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
                content = file.read(_MAX_BYTES + 1)
        except FileNotFoundError:
            raise FileError("there is no such file.") from None
        except OSError as error:
            raise FileError(f"cannot be opened: {error.strerror}.") from None
        if len(content) > _MAX_BYTES:
            raise UsageError("this is too large for a pipeline.", hint="Keep long lists in files of their own.")
    return parse_yaml(content, name)


def parse_yaml(content: bytes, name: str) -> Node:
    try:
        return _Builder(yaml.parse(content, yaml.BaseLoader), name).document()
    except yaml.MarkedYAMLError as error:
        mark, opened = error.problem_mark, error.context_mark
        since = f" ({error.context} from line {opened.line + 1})" if mark and opened and opened.line < mark.line else ""
        place = f"{name}, line {mark.line + 1}" if mark else name
        raise UsageError(f"{place}: this is not YAML: {error.problem}{since}.", hint=_QUOTING) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise UsageError(f"{name}, line {line}: this is not text ({error.reason}).", hint="Save it as UTF-8.") from None
    except (ValueError, OverflowError) as error:  # PyYAML does not check the numbers in escapes and directives
        raise UsageError(f"{name}: this is not YAML: {error}.") from None


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], name: str) -> None:
        self._events, self._name = events, name
        self._anchors: dict[str, Node] = {}
        self._count = 0

    def document(self) -> Node:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        roots = [root for _ in starts if (root := self._node(next(self._events), 0)).value is not None]
        if len(roots) > 1:
            roots[1].fail("", "a second document begins here. For several pipelines, use jobs.")
        return roots[0] if roots else Node(None, self._name)

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert event.start_mark and isinstance(event, yaml.NodeEvent)
        node = Node(None, f"{self._name}, line {event.start_mark.line + 1}")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                node.fail("", f"*{event.anchor} refers to no earlier &{event.anchor}. Put quotes around a glob.")
            self._count_expansion(self._anchors[event.anchor], node, depth)
            return node._replace(value=self._anchors[event.anchor].value)
        self._count_expansion(node, node, depth)
        if (tag := getattr(event, "tag", None)) not in (None, "tag:yaml.org,2002:str"):
            node.fail("", f"tags such as {tag} mean nothing here. Remove it, or put quotes around the value.")
        if isinstance(event, yaml.ScalarEvent):
            node = node._replace(value=event.value if event.value or event.style else None)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = node._replace(value=list(self._children(depth + 1)))
        else:
            node = node._replace(value=self._mapping(depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth)

    def _mapping(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        children = self._children(depth)
        for key in children:
            if not isinstance(key.value, str):
                key.fail("", f"a key must be a name, not {key.form}. {_QUOTING}")
            if key.value in entries:
                first = entries[key.value].place.rpartition(", ")[2]
                key.fail("", f"'{key.value}' is given twice, here and on {first}. Remove one.")
            entries[key.value] = next(children)._replace(place=key.place)
        for base in entries.pop("<<", Node(None)).items():
            entries = {**base.entries("<<"), **entries}
        return entries

    def _count_expansion(self, node: Node, at: Node, depth: int) -> None:
        """An alias counts as all that it stands for, or a few lines could stand for billions of values."""
        self._count += 1 + (len(node.value) // 100 if isinstance(node.value, str) else 0)
        if depth > MAX_DEPTH:
            at.fail("", f"this is nested more than {MAX_DEPTH} deep.")
        if self._count > MAX_NODES:
            at.fail("", f"the file comes to more than {MAX_NODES:,} values, with its aliases written out.")
        if isinstance(node.value, list | dict):
            for child in node.value.values() if isinstance(node.value, dict) else node.value:
                self._count_expansion(child, at, depth + 1)
