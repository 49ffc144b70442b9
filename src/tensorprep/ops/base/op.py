"""The declaration of an op: a class whose fields are its parameters and whose docstring is its help."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cache
from keyword import iskeyword
from typing import Any, ClassVar, Literal, NamedTuple, Self

from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import detail
from tensorprep.model.bundle import AxisPlace, Bundle, Part
from tensorprep.model.errors import UsageError, error_context, suggest
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS
from tensorprep.ops.base.kinds import KEY, OPERAND_KINDS, Kind, Operand

Group = Literal[
    "Inspecting",
    "Pipelines",
    "Layouts",
    "Construction",
    "Rows",
    "Shape and type",
    "Values",
    "Graphs",
    "Files",
    "Setting up",
]
REQUIRED: Any = object()
_LITERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false|nan", re.IGNORECASE)


class Param(NamedTuple):
    kind: Kind
    help: str
    default: Any = REQUIRED
    main: bool = False
    """Whether a lone scalar in YAML, or the second argument in Python, means this parameter."""
    positional: bool = False
    """Whether the command takes it as an argument after its input."""
    repeated: bool = False
    alias: str | None = None
    """Another key for it in YAML."""

    def parse(self, given: str | Sequence[Any]) -> Any:
        """Parse a text, or a list of texts: a repeated flag, or a YAML sequence, which may nest."""
        if not self.repeated:
            return self._parse_one(given)
        if isinstance(given, str) or (self.kind in OPERAND_KINDS and _is_inline(given)):
            return (self._parse_one(given),)
        return tuple(map(self._parse_one, given))

    def parse_mapping(self, given: Mapping[str, str | Sequence[Any]]) -> Any:
        """Parse a YAML mapping as a `NAME=VALUE` for each entry."""
        texts = {name: value if isinstance(value, str) else _format_list(value) for name, value in given.items()}
        if not self.repeated:
            return self.kind.read(texts)
        return tuple(self.kind.parse(f"{name}={text}") for name, text in texts.items())

    def _parse_one(self, given: str | Sequence[Any]) -> Any:
        if isinstance(given, str):
            return self.kind.parse(given)
        if self.kind in OPERAND_KINDS and all(isinstance(item, str) for item in given):
            return Operand(_format_list(given), tuple(given))
        return self.kind.parse(_format_list(given))


def _format_list(items: Sequence[Any]) -> str:
    return "[" + ",".join(item if isinstance(item, str) else _format_list(item) for item in items) + "]"


def _is_inline(given: str | Sequence[Any]) -> bool:
    """Return whether a YAML list for a repeated operand is one array of numbers. A repeated flag comes as a tuple."""
    return isinstance(given, list) and all(not isinstance(item, str) or _LITERAL.fullmatch(item) for item in given)


class Origin(NamedTuple):
    """Where an operand was found."""

    bundle: Bundle
    key: str


def param(kind: Kind, help: str, default: Any = REQUIRED, *, alias: str | None = None, **traits: bool) -> Any:
    """Declare a parameter. The attribute holds its parsed value once the op is made."""
    return Param(kind, help, default, alias=alias, **traits)


class Op(ABC):
    """An operation, from which a command, a YAML step and a Python function are all derived.

    A subclass gives its `name`, `group` and `example`, declares its parameters with `param`, and has its help as its
    docstring. Its author writes two methods. `plan` sees only specs, reads no values, and either refuses the input or
    says what the result will be; sizes that depend on values are None. `run` returns lazy arrays that fit the plan.
    It may read operands, and never writes to a block or a file. `ArrayOp`, `SelectionOp` and `BundleOp` say what the
    two take, and build from them the `plan_parts` and `run_parts` that a pipeline calls. A pipeline plans its steps
    before it runs them, and otherwise knows an op only by the traits declared here.
    """

    name: ClassVar[str]
    group: ClassVar[Group]
    example: ClassVar[str]
    """The arguments of a command that works on the sample data."""
    takes_input: ClassVar[bool] = True
    more_inputs: ClassVar[str | None] = None
    """The parameter that lists inputs, after the first if the op `takes_input`. All of these may be globs."""
    needs_output: ClassVar[bool] = True
    needs_whole_rows: ClassVar[bool] = False
    """Whether each row of a dense input must fit the budget in one piece. The plan then refuses one that does not."""
    takes_narrow_floats: ClassVar[bool] = False
    """Whether the op handles bfloat16 and FP8 as they are stored. To any other that computes, they come as float32."""
    takes_masked: ClassVar[bool] = False
    """Whether the op handles gaps itself. If not, integers with gaps come as float64, and operands may have none."""
    takes_list_operands: ClassVar[bool] = False
    """Whether an operand may be lists of unequal length."""
    output_fields: ClassVar[tuple[str, ...]] = ()
    """The fields by which outputs name this op's parts, if it makes several."""
    parts_are_named: ClassVar[bool] = False
    """Whether its first field takes the `part_names`, and not numbers."""
    parts_are_ranges: ClassVar[bool] = False
    """Whether its parts are ranges of rows, so that each worker can make some without computing the others."""
    leak: ClassVar[str] = "has made overlapping copies of rows, which train and test would share."
    """Why one of its `mixed_axes` cannot be split afterwards, for an op that is not fitted."""

    origins: Mapping[Source, Origin] = {}
    """Where each operand was found, for its labels, names and units."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        """Take parsed values, with operands already found, keyed as the user spells them."""
        for name, declared in self.params().items():
            setattr(self, attribute_name(name), values.get(name, declared.default))
        self.validate()

    @classmethod
    @cache
    def params(cls) -> Mapping[str, Param]:
        """Return the parameters by the names that the user spells, the op's own first."""
        found: dict[str, Param] = {}
        for owner in cls.__mro__:
            for attribute, value in vars(owner).items():
                if isinstance(value, Param):
                    found.setdefault(attribute.rstrip("_").replace("_", "-"), value)
        return found

    @classmethod
    def parse(cls, given: Mapping[str, str | Sequence[Any]]) -> dict[str, Any]:
        params, values = cls.params(), {}
        for name, text in given.items():
            if name not in params:
                raise UsageError(
                    f"there is no option '{name}'.", hint=f"{suggest(name, params)} Options: {', '.join(params)}."
                )
            with error_context(name if params[name].positional else f"--{name}"):
                values[name] = params[name].parse(text)
        cls.require(values)
        return values

    @classmethod
    def require(cls, given: Collection[str]) -> None:
        """Refuse a call that lacks a required parameter."""
        for name, declared in cls.params().items():
            if declared.default is REQUIRED and name not in given:
                choices = f" Give one of {', '.join(declared.kind.choices)}." if declared.kind.choices else ""
                raise UsageError(f"'{name}' is missing.", hint=declared.help + choices)

    @classmethod
    def help(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "")

    def replace(self, **changes: object) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed

    def validate(self) -> None:  # noqa: B027
        """Refuse parameters that do not go together."""

    def exactly_one(self, *names: str) -> str:
        """Return which of these parameters is given, and refuse none or several."""
        given = [name for name in names if getattr(self, attribute_name(name)) is not None]
        if len(given) != 1:
            raise UsageError(f"give {'only ' if given else ''}one of {', '.join(f'--{name}' for name in names)}.")
        return given[0]

    def operand_label(self, operand: Source | None, axis: int = 0) -> str | None:
        origin = self.origins.get(operand) if operand else None
        return origin.bundle.label(origin.key, axis) if origin else None

    def align_operand(self, operand: Source, bundle: Bundle, label: str | None, axis: int = 0) -> Source:
        """Return an operand in the order of the bundle's axis `label`: by name if both have names, else as it is."""
        theirs = self.operand_label(operand, axis)
        if label is None or theirs is None:
            return operand
        from tensorprep.engine.axes import may_be_same
        from tensorprep.engine.axis_names import order_by_name

        origin = self.origins[operand]
        is_comparable = origin.bundle is bundle or origin.bundle.defines_axes
        if is_comparable and theirs in bundle.sizes and not may_be_same(bundle, label, theirs):
            raise UsageError(f"'{origin.key}' runs over {theirs}, where {label} are needed.")
        if isinstance(operand, Planned) or (origin.bundle is bundle and theirs == label):
            return operand
        order = order_by_name(bundle, origin.bundle, label, theirs)
        if order is None:
            return operand
        detail(f"the {theirs} of {origin.bundle.origin or 'the operand'} are matched by name, in another order.")
        matched = select(operand, order, axis)
        self.origins = {**self.origins, matched: origin}
        return matched

    def tested_labels(self, bundle: Bundle, operands: Iterable[Source | None]) -> set[str]:
        """Return the axes of the bundle that these operands run over. Another table's `rows` is none of them."""
        origins = [self.origins[each] for each in operands if each and each in self.origins]
        labels = {
            each.bundle.label(each.key)
            for each in origins
            if each.bundle is bundle or each.bundle.label(each.key) != ROWS
        }
        return {label for label in bundle.sizes if label in labels}

    def named_keys(self) -> list[str]:
        """Return the keys and globs that the op's options name. If one is a column, a bare table comes as columns."""
        names = [name for name, declared in self.params().items() if declared.kind is KEY and declared.repeated]
        return [key for name in names for key in getattr(self, attribute_name(name))]

    def for_outputs(self, fields: Collection[str]) -> Self:
        """Return the op as it should act when the outputs after it have these fields in their names."""
        return self

    def for_next_step(self, options: Collection[str]) -> Self:
        """Return the op as it should act when the step after it is given these options."""
        return self

    def for_part(self, part: Part, parts: Sequence[Part]) -> Self:
        """Return the op as it should act on one of the parts that earlier steps have made."""
        return self

    @abstractmethod
    def plan_parts(self, bundle: Bundle) -> list[Part]:
        """Return the result with `Planned` arrays. Of very many parts, the first and last stand for all."""

    @abstractmethod
    def run_parts(self, bundle: Bundle) -> Sequence[Part]:
        """Return the result with lazy arrays: one part, or several if the op has `output_fields`."""

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        """Return the keys that the op reads other than to replace them. A pipeline sees that they are computed once."""
        return [origin.key for origin in self.origins.values() if origin.bundle is bundle]

    @property
    def part_names(self) -> tuple[str, ...]:
        """For an op whose `parts_are_named`. They follow from the parameters, or are empty if values give them."""
        return ()

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        """Return, by key, the axes whose positions enter each other's results. To split one afterwards is a leak."""
        return {}

    def whole_groups_key(self, bundle: Bundle) -> str | None:
        """Return the key of the groups that the op neither mixes nor parts. To split by those is no leak."""
        return None

    def move_axis(self, bundle: Bundle, axis: AxisPlace) -> AxisPlace:
        """Return where an axis of the input is in the result, for an op that puts axes in another order."""
        return axis

    def held_bytes(self, bundle: Bundle) -> int:
        """Return the memory that the op needs beyond blocks, as far as specs tell. A pipeline sees that it fits."""
        return 0

    def reorders(self) -> bool:
        """Return whether the op moves values so far that it keeps them all, in memory or a temporary file.

        This serves the dry run's estimate, which sees for itself the sort that a change of layout needs.
        """
        return False

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        """Return whether the op sorts or multiplies this array or operand, which `--device auto` may give to a GPU.

        The sort that a change of layout needs is found from the specs, and need not be declared.
        """
        return False

    def multiplied_bytes(self, bundle: Bundle) -> int:
        """Return the work that `--device auto` should count, for an op that multiplies one array many times over."""
        return 0

    def verify(self, bundle: Bundle) -> None:  # noqa: B027
        """Look at the result's values, after earlier outputs are written and before later ones."""

    def summary(self, parts: Sequence[Part]) -> str | None:
        """Return text for standard output, to be printed once everything is written."""
        return None


class BundleOp(Op):
    """An op that makes one bundle out of another."""

    @abstractmethod
    def plan(self, bundle: Bundle) -> Bundle: ...

    def run(self, bundle: Bundle) -> Bundle:
        """Return the result with lazy arrays. By default it is the plan, which suits an op that touches no values."""
        return self.plan(bundle)

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        return [Part(self.plan(bundle))]

    def run_parts(self, bundle: Bundle) -> list[Part]:
        self.plan(bundle)
        return [Part(self.run(bundle))]


def attribute_name(name: str) -> str:
    """Return a parameter's name as Python spells it."""
    return f"{name}_" if iskeyword(name) else name.replace("-", "_")
