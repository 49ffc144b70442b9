"""`negatives`."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Self

import numpy as np

from tensorprep.engine.axes import EDGES, ENDS, free_label
from tensorprep.engine.edge_attributes import has_edge_attributes
from tensorprep.engine.executors.factorize import look_up
from tensorprep.engine.executors.negatives import (
    Pairs,
    draw_columns,
    draw_pairs,
    renumber,
    union,
)
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.model.bundle import UNNAMED, Bundle, Part
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import COLUMNS
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.graph_op import find_matrices, is_square
from tensorprep.ops.base.kinds import ARRAY, COUNT, FLAG, SEED
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.base.output_fields import SPLIT
from tensorprep.ops.shared.graph_arrays import align_nodes
from tensorprep.ops.shared.list_arrays import may_be_lists
from tensorprep.ops.shared.seen import Seen, align_excluded, align_other_part, invert
from tensorprep.ops.shared.undirected import has_symmetric_pattern

_INT64 = np.dtype(np.int64)


class Negatives(Keyed, BundleOp):
    """Draw, for each row, distinct columns that it does not have, or with --pairs, edges that a graph does not have.

    The input is a matrix, or lists of ids from remap-ids. Every stored entry counts as seen, as do those of --exclude,
    and after a split those of the other parts. Draws are uniform and in random order, and depend only on the seed and
    the entries. Numbers that an id map reserves are never drawn.

    --pairs gives a 2 x N list without self-loops. If the input or an excluded matrix is symmetric, the two directions
    of an edge count as one.
    """

    name = "negatives"
    group = "Rows"
    example = "ratings.npz --count 5 --seed 0 -o out/negatives.npy"
    takes_masked = True
    takes_list_operands = True

    count: int | None = param(
        COUNT, "How many to draw for each row, or how many pairs. [default for --pairs: one an edge]", None, main=True
    )
    seed: int = param(SEED, "The seed of the draws.")
    exclude: tuple[Source, ...] = param(
        ARRAY, "Another matrix, or more ids for each row, never to be drawn. Repeatable.", (), repeated=True
    )
    pairs: bool = param(FLAG, "Draw absent edges of the whole graph.", False)
    undirected: bool = param(FLAG, "With --pairs, count both directions as one edge, though one is stored.", False)
    directed: bool = param(FLAG, "With --pairs, count them as two, though the matrix is symmetric.", False)
    bipartite: bool = param(FLAG, "With --pairs, the rows and columns of a square matrix are different things.", False)

    part = Part(Bundle())
    other_parts: Sequence[Part] = ()
    """The rest of the split that `part` is of."""
    earlier_parts = 0
    """How many of those come before it."""

    def validate(self) -> None:
        if self.count is None and not self.pairs:
            raise UsageError("--count is missing.", hint="Say how many columns to draw for each row.")
        if self.undirected + self.directed + self.bipartite > self.pairs:
            raise UsageError("--undirected, --directed and --bipartite go with --pairs, and not with each other.")

    def for_part(self, part: Part, parts: Sequence[Part]) -> Self:
        if SPLIT not in part.labels:
            return self.replace(part=part)
        if list(part.labels)[-1] != SPLIT:
            raise UsageError(
                "the parts of the split have been cut again, so those that hold a row's other entries are not known.",
                hint="Put this step directly after split.",
            )
        alike = [each for each in parts if {**part.labels, SPLIT: each.labels[SPLIT]} == each.labels]
        place = [each.labels for each in alike].index(part.labels)
        return self.replace(part=part, other_parts=alike[:place] + alike[place + 1 :], earlier_parts=place)

    def reorders(self) -> bool:
        return True

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self.key or self.pairs:
            keys = find_matrices(bundle, self.key)
        else:
            keys = [key for key, each in bundle.arrays.items() if each.spec.sparse or _has_id_lists(bundle[key])]
            if len(keys) != 1 or bundle.main in bundle.arrays:
                keys = [bundle.default_key("Pick with --key. A table of events first needs collect or from-edges")]
        if len(keys) > 1:
            raise UsageError(f"--key names {bundle.describe(keys)}.", hint="Name one, and the others with --exclude.")
        return keys

    def plan(self, bundle: Bundle) -> Bundle:
        seen = self._find_input(bundle)
        for other in self._find_excluded():
            with error_context("--exclude"):
                other.check()
        shape = (2, self.count) if self.pairs else (seen.shape[0], self.count)
        return self._store(seen, Planned(Spec("dense", shape, _INT64)))

    def run(self, bundle: Bundle) -> Bundle:
        seen = self._find_input(bundle)
        patterns = [align_other_part(seen, each, shares_draw=self.pairs) for each in self.other_parts]
        patterns.insert(self.earlier_parts, seen.pattern())
        patterns += [align_excluded(seen, each) for each in self._find_excluded()]
        # Draws are made among the positions that are not reserved, and then numbered as the input is.
        usable = [seen.find_unreserved(0) if self.pairs else None, seen.find_unreserved(1)]
        for axis, positions in enumerate(usable):
            if positions is not None:
                numbers = invert(positions, patterns[0].shape[axis])
                patterns = [renumber(each, axis, numbers, len(positions)) for each in patterns]
        # The parts of a split divide one draw of pairs among them, so that none is in two.
        labels = [str(label) for field, label in self.part.labels.items() if not (self.pairs and field == SPLIT)]
        seed = zlib.crc32("/".join(labels).encode(errors="replace")) << 32 | self.seed
        if not self.pairs:
            return self._store(seen, _look_up(draw_columns(patterns, self.count or 0, seed), usable[1]))
        bipartite, undirected = not self._is_graph(seen), self.undirected
        if not (bipartite or undirected or self.directed):
            patterns = [union([each]) for each in patterns]
            undirected = any(map(has_symmetric_pattern, patterns))
            detail(f"the graph is taken to be {'undirected' if undirected else 'directed'}.")
        pairs = Pairs(patterns[0].shape, bipartite=bipartite, undirected=undirected)
        edges = draw_pairs(patterns, pairs, self.count, seed, self.earlier_parts)
        if any(each is not None for each in usable):
            ends = split_rows(edges)
            edges = stack_rows(edges.spec, lambda end: _look_up(ends(end), usable[end]))
        return self._store(seen, edges)

    def _find_input(self, bundle: Bundle) -> Seen:
        (key,) = self.select_keys(bundle)
        seen = Seen(bundle, key)
        seen.check()
        if self.as_ in (None, key) and (companions := _describe_companions(seen)):
            raise UsageError(f"the draws would take the place of '{key}' beside {companions}.", hint="Add --as NAME.")
        if not self.pairs:
            if seen.has_ids and seen.variable.spec.dense and seen.variable.spec.rank == 1 and not self.exclude:
                raise UsageError(
                    f"'{key}' has one id a row, so the same user's other items could be drawn.",
                    hint="Make a list for each user first, with collect, or name their items with --exclude.",
                )
            return seen
        spec = seen.variable.spec
        may_be_list = spec.dense and (2 in spec.shape or bool(seen.variable.columns))
        if seen.has_ids or (may_be_list and not is_square(spec)):
            raise UsageError(
                f"--pairs takes an adjacency matrix, and '{key}' ({spec}) may be a list of ids.",
                hint="Make a matrix of edges with from-edges. If it is one already, use to-csr first.",
            )
        if self._is_graph(seen) and (seen.label(0) is None or seen.label(0) != seen.label(1)):
            return Seen(align_nodes(bundle, [key]).bundle, key)
        return seen

    def _is_graph(self, seen: Seen) -> bool:
        """Return whether the rows and the columns are the same nodes."""
        if self.directed or self.undirected:
            return True
        rows, columns = seen.label(0), seen.label(1)
        if self.bipartite or None in seen.shape or seen.shape[0] != seen.shape[1]:
            return False
        if rows == columns:
            return True
        if columns != COLUMNS and {rows, columns} <= seen.bundle.indexes.keys():
            return False
        raise UsageError(
            f"the rows and the columns of '{seen.key}' may or may not be the same nodes.",
            hint="Add --undirected, --directed or --bipartite.",
        )

    def _find_excluded(self) -> list[Seen]:
        return [Seen(*self.origins.get(each, (Bundle({UNNAMED: each}), UNNAMED))) for each in self.exclude]

    def _store(self, seen: Seen, drawn: Source) -> Bundle:
        rows, columns = seen.label(0), seen.label(1)
        if self.pairs:
            dims = (ENDS, free_label(EDGES, seen.bundle))
            result = Variable(drawn, dims, refers_to=rows if rows == columns else None)
        else:
            result = Variable(drawn, (rows,) if rows else (), refers_to=columns)
        return self.store_results(seen.bundle, {seen.key: result})


def _describe_companions(seen: Seen) -> str:
    """Return what may have a value for each id or entry, and so would pass for that of a draw."""
    bundle = seen.bundle
    if not seen.has_ids:
        return "its edge attributes" if has_edge_attributes(bundle, seen.variable) else ""
    beside = [key for key in bundle.data_keys() if key != seen.key and bundle.label(key) == seen.label(0)]
    return format_list(key for key in beside if may_be_lists(bundle[key].spec))


def _has_id_lists(variable: Variable) -> bool:
    return variable.refers_to is not None and (variable.spec.ragged or variable.spec.rank == 2)


def _look_up(drawn: Source, positions: Array | None) -> Source:
    return drawn if positions is None else look_up(drawn, positions)
