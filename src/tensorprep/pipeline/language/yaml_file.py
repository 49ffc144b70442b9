"""Reads a YAML file as nodes. No scalar is interpreted, so `10:20`, `010` and `no` stay as typed."""

from __future__ import annotations

import sys
from typing import Any

import yaml

from tensorprep.model.errors import FileError, UsageError, error_context
from tensorprep.pipeline.language.nodes import MAX_DEPTH, MAX_NODES, Node

_MAX_BYTES = 16 << 20
_DEFAULT_TAGS = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:seq", "tag:yaml.org,2002:map")
_QUOTING = (
    "Use plain spaces, not tabs or no-break spaces, and put quotes around a value that has *, :, # or ${...} in it."
)


def read_yaml(path: str) -> Node:
    """Return the document in the file, or on standard input for `-`."""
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
        documents = list(yaml.compose_all(content, _Loader))
    except RecursionError:
        raise UsageError(f"{name}: this is nested more than {MAX_DEPTH} deep.") from None
    except yaml.composer.ComposerError as error:
        place = f"{name}, line {error.problem_mark.line + 1}" if error.problem_mark else name
        raise UsageError(f"{place}: an alias refers to no earlier anchor.", hint="Put quotes around a glob.") from None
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
    roots = [root for root in map(_Converter(name).convert, documents) if root.value is not None]
    if len(roots) > 1:
        roots[1].fail("", "a second document begins here.", "For several pipelines, use jobs.")
    return roots[0] if roots else Node(None, name)


class _Loader(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """Let an anchor's name be used again, as YAML does and PyYAML does not."""
        if not self.check_event(yaml.AliasEvent):
            self.anchors.pop(self.peek_event().anchor, None)
        return super().compose_node(parent, index)


class _Converter:
    """Turns PyYAML's nodes into ours. An alias counts as all that it stands for, which may be billions of values."""

    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0
        self._converted: dict[tuple[yaml.Node, int], tuple[Node, int]] = {}
        """For a node at a depth, the result and its count of values."""

    def convert(self, source: yaml.Node, depth: int = 0) -> Node:
        before = self._count
        if (source, depth) not in self._converted:
            self._converted[source, depth] = self._convert_node(source, depth), self._count - before
        node, count = self._converted[source, depth]
        self._count = before + count
        if self._count > MAX_NODES:
            node.fail("", f"the file comes to more than {MAX_NODES:,} values, with its aliases written out.")
        return node

    def _convert_node(self, source: yaml.Node, depth: int) -> Node:
        node = Node(None, f"{self._name}, line {source.start_mark.line + 1}")
        self._count += 1 + len(source.value) // 100
        if depth > MAX_DEPTH:
            node.fail("", f"this is nested more than {MAX_DEPTH} deep.")
        if source.tag not in _DEFAULT_TAGS:
            node.fail("", f"tags such as {source.tag} mean nothing here.", "Remove it, or put quotes around the value.")
        if isinstance(source, yaml.ScalarNode):
            return Node(source.value, node.place) if source.value or source.style else node
        if isinstance(source, yaml.SequenceNode):
            return Node([self.convert(item, depth + 1) for item in source.value], node.place)
        return Node(self._convert_entries(source.value, depth + 1), node.place)

    def _convert_entries(self, pairs: list[tuple[yaml.Node, yaml.Node]], depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for name, value in pairs:
            key = self.convert(name, depth)
            if not isinstance(key.value, str):
                key.fail("", f"a key must be a name, not {key.description}.", _QUOTING)
            if key.value in entries:
                first = entries[key.value].place.rpartition(", ")[2]
                key.fail("", f"'{key.value}' is given twice, here and on {first}.", "Remove the duplicate.")
            entries[key.value] = Node(self.convert(value, depth).value, key.place)
        for base in entries.pop("<<", Node(None)).items():
            entries = {**base.entries("<<"), **entries}
        return entries
