"""The condition of `--where`: an expression that is true or false for each position of one axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tensorprep.engine.sources.positions import compose, true_positions
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Positions
from tensorprep.model.wording import format_shape, quote_key
from tensorprep.ops.expressions.binding import Binder, require_boolean
from tensorprep.ops.expressions.evaluation import evaluate_term
from tensorprep.ops.expressions.functions import GROUP_FUNCTIONS
from tensorprep.ops.expressions.pruning import prune
from tensorprep.ops.expressions.syntax import Node, list_functions, list_possible_keys, parse_expression
from tensorprep.ops.expressions.terms import Call, Term, list_arrays, refuse_lists
from tensorprep.ops.shared.operands import require_vector
from tensorprep.ops.shared.row_groups import Grouping

if TYPE_CHECKING:
    from tensorprep.ops.expressions.group_functions import GroupFunctions


class Condition(NamedTuple):
    tree: Node
    grouping: Grouping = Grouping()
    """The groups that functions such as `count` work within."""

    @property
    def uses_groups(self) -> bool:
        return any(function in GROUP_FUNCTIONS for function in list_functions(self.tree))

    @property
    def mixes_rows(self) -> bool:
        """Whether the values of later rows decide on a row. To count a group's rows, as k-core does, is not that."""
        if not self.uses_groups:
            return False
        from tensorprep.ops.expressions.group_functions import mixes_rows

        return mixes_rows(self.tree, ignored=["count"] if self.grouping.keys else [])

    @property
    def keys(self) -> list[str]:
        """The words that may be keys. Whether `b` in `a == b` is one, only `find_keys` can tell."""
        return list(dict.fromkeys(list_possible_keys(self.tree)))

    def find_keys(self, bundle: Bundle) -> list[str]:
        """Return the keys of all the arrays that it reads."""
        return list(dict.fromkeys(each.key for each in list_arrays(self._bind(bundle))))

    def check(self, bundle: Bundle, length: int | None) -> None:
        """Refuse a condition that does not suit the bundle's specs, or an axis of this length."""
        term = self._bind(bundle)
        name = next((quote_key(each.key) for each in list_arrays(term) if each.ragged), "KEY")
        hint = f"Test whole lists, as in any({name} > 3), all({name} > 3) or len({name}) > 0, or use explode first."
        refuse_lists(term, "--where", hint)
        for key, is_ragged in dict.fromkeys((each.key, each.ragged) for each in list_arrays(term)):
            spec = bundle.find(key).spec
            if is_ragged:
                spec = spec.with_layout("dense", spec.shape[:1])
            if spec.rank or not term.shape:
                require_vector(spec, f"'{key}' in --where", length)
        require_boolean(term, "--where")
        if len(term.shape) != 1:
            raise UsageError(
                f"--where must give a value for each position, but its shape is {format_shape(term.shape)}."
            )

    def find_positions(self, bundle: Bundle) -> Positions:
        """Return the positions at which it is true, and so neither false nor missing."""
        term = self._bind(bundle)
        if pruned := prune(term):
            term, candidates = pruned
            return compose(candidates, _find_true(term)) if len(candidates) else candidates
        return _find_true(term)

    def held_bytes(self, bundle: Bundle) -> int:
        if not (calls := self._group_functions()):
            return 0
        self._bind(bundle, calls)
        return calls.held_bytes

    def _group_functions(self) -> GroupFunctions | None:
        if not self.uses_groups:
            return None
        from tensorprep.ops.expressions.group_functions import GroupFunctions

        return GroupFunctions(self.tree, self.grouping)

    def _bind(self, bundle: Bundle, calls: GroupFunctions | None = None) -> Term:
        with error_context("--where"):
            return Binder(bundle, use_labels=False, groups=calls or self._group_functions()).bind(self.tree)


def _find_true(term: Term) -> Positions:
    is_true = Call(dtype=term.dtype, shape=term.shape, function="is_true", arguments=(term,))
    mask = evaluate_term(is_true, "--where", use_device=False)
    return true_positions((block.data for block in mask.blocks()), mask.shape[0])


def parse_condition(text: str) -> Condition:
    return Condition(parse_expression(text, "the condition", hint="An example is 'labels == 3'."))
