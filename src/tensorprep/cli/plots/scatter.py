"""Finds the arrays that a scatter's options name, and lines up their rows as an op's operands are."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from tensorprep.cli.options import one_line
from tensorprep.engine.executors.select import select
from tensorprep.engine.inspection.points import Points, sample_points
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.ops.base.kinds import ARRAY
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.feature_types import PCA_SCORES
from tensorprep.ops.shared.operands import require_sortable
from tensorprep.pipeline.operands import bind
from tensorprep.pipeline.steps import Apply


class _Operands(BundleOp):
    """The arrays that must follow the rows. It is never run."""

    takes_masked = True

    columns: Source | None = param(ARRAY, "The second column, if it is an array of its own.", None)
    color: Source | None = param(ARRAY, "What gives the colours.", None)

    def plan(self, bundle: Bundle) -> Bundle:
        return bundle


def find_points(text: str, key: str | None, columns: Sequence[str] | None, color: str | None) -> tuple[Points, str]:
    """Return the points of the array or table at an address, and their title."""
    if columns is not None and len(columns) != 2:
        raise UsageError(f"--columns takes two columns, not {len(columns)}.", hint="An example is --columns 0,1.")
    reader, address = Reader(), parse_address(text)
    bundle, given = reader.bundle(address), {} if color is None else {"color": color}
    names, positions = list(columns or "01"), []
    with error_context(text):
        if columns and not all(name.isdecimal() and (key or not bundle.has(name)) for name in columns):
            key, second = (posixpath.join(key or "", name) for name in names)
            given["columns"] = f":{second}"
        else:
            key = key or (PCA_SCORES if PCA_SCORES in bundle.arrays else None)
            key, positions = key or bundle.default_key("Pick with --key, or name two --columns"), list(map(int, names))
        source = bundle.find(key)
    if address.key and not bundle.view and (whole := reader.bundle(address._replace(key=None))).has(key):
        bundle = whole  # the colours may be anywhere in the file
    operands = bind(Apply(_Operands, _Operands.parse(given)), bundle, reader, "")
    if positions:
        title, coordinates = f"{key}: {source.spec}", _pick_columns(source, positions)
        names = [f"column {position}" for position in positions]
    else:
        require_sortable(source.spec, f"'{key}'")
        title, coordinates = text, [source]
    aligned = {}
    for name in given:
        operand = operands.align_operand(getattr(operands, name), bundle, bundle.label(key))
        require_sortable(operand.spec, f"--{name}", source.shape[0])
        aligned[name] = operand
    if "columns" in aligned:
        coordinates.append(aligned["columns"])
    return sample_points(coordinates, names, aligned.get("color"), color or ""), one_line(title)


def _pick_columns(matrix: Source, positions: Sequence[int]) -> list[Source]:
    if matrix.spec.rank != 2 or matrix.shape[1] <= max(positions):
        raise UsageError(
            f"{matrix.spec} is not a matrix with a column {max(positions)}.",
            hint="--columns takes two numbers, counted from 0, or the names of two vectors.",
        )
    return [select(matrix, range(position, position + 1), 1) for position in positions]
