"""A matrix and its labels as an svmlight or LIBSVM file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from tensorprep.backend.arrays import to_host
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.executors.entries import eliminate_zeros
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import budget, detail, ordered_map
from tensorprep.engine.sources.basic import Mapped, Streamed, host_blocks
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.engine.sources.streams import split_block
from tensorprep.io.registry import Output
from tensorprep.io.table.arrow import Cells, compute, from_numpy, from_strings, to_utf8
from tensorprep.io.text.entries import gaps_as_nan, widest_dtype
from tensorprep.io.text.stream import write_text
from tensorprep.io.text.svmlight_reader import BASE_COMMENT
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import TEXT, is_bool, is_integer, is_masked, is_real, is_str, value_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.index_bases import IndexBases
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.tensors import Array, Block, Compressed, Dense
from tensorprep.model.text import MISSING
from tensorprep.model.wording import format_list

_ROLES = {
    UNNAMED: ("a matrix of real numbers", (2,), is_real),
    "y": ("a number for each row, or a matrix of 0 and 1", (1, 2), is_real),
    "qid": ("an integer for each row", (1,), is_integer),
    "comment": ("a text for each row", (1,), is_str),
}


def check_svmlight(bundle: Bundle) -> None:
    _assign_roles(bundle)


def _assign_roles(bundle: Bundle) -> dict[str, Source]:
    """Return the arrays by the names of `_ROLES`. Of those with other names, a matrix is x, and one more is y."""
    keys = {role: role for role in _ROLES if role in bundle.arrays}
    others = sorted(bundle.arrays.keys() - keys, key=lambda key: -bundle.arrays[key].spec.rank)
    free = [role for role in (UNNAMED, "y") if role not in keys]
    ranks = {bundle.arrays[key].spec.rank for key in others}
    keys |= zip(free, others, strict=False)
    if len(others) > len(free) or len(ranks) < len(others) or UNNAMED not in keys:
        raise UsageError(
            f"svmlight holds {format_list(_ROLES)}, and there are {bundle.describe()}.",
            hint="Choose among them with keep and rename.",
        )
    arrays = {role: bundle.arrays[key] for role, key in keys.items()}
    for role, source in arrays.items():
        (wanted, wanted_ranks, fits), spec = _ROLES[role], source.spec
        has_rows = may_match(spec.shape[:1], arrays[UNNAMED].spec.shape[:1])
        if spec.layout == "list" or (role == "qid" and is_masked(spec.dtype)):
            problem = "lists" if spec.layout == "list" else "missing values"
            raise UsageError(f"svmlight's {role} is {wanted}, and '{keys[role]}' holds {problem}.")
        if spec.rank not in wanted_ranks or not fits(value_dtype(spec.dtype)) or not has_rows:
            raise UsageError(f"svmlight's {role} is {wanted}, and '{keys[role]}' is {spec}.")
    if "y" not in arrays:
        raise UsageError(
            f"svmlight begins each row with a label, and there is only {bundle.describe()}.",
            hint=f"Load the labels as y. For zeros in their place: reduce count --key {keys[UNNAMED]} --axis 1 --as y, "
            "and then compute 'y = 0 * y'.",
        )
    return arrays


def write_svmlight(bundle: Bundle, output: Output) -> None:
    note_dropped(bundle)
    columns = _assign_roles(bundle)
    columns |= {role: gaps_as_nan(columns[role]) for role in (UNNAMED, "y")}
    matrix = to_layout(columns.pop(UNNAMED), "csr")
    if columns["y"].shape[1:] == (1,) and not (columns["y"].spec.sparse and is_bool(columns["y"].spec.dtype)):
        columns["y"] = reshape(to_layout(columns["y"], "dense"), matrix.shape[:1])
    elif columns["y"].spec.rank == 2:
        columns["y"] = _spell_label_sets(columns["y"])
    columns = {role: to_layout(source, "dense") for role, source in columns.items()}
    encoding = bundle.encoding
    base = encoding.bases[0] if isinstance(encoding, IndexBases) and encoding.format == "svmlight" else 1
    if not base:
        detail("indices are counted from 0, as in the input.")
    needs_header = not base or not matrix.shape[0]  # an empty file would be taken for a failed write
    header = BASE_COMMENT.format("one" if base else "zero") + "\n" if needs_header else ""
    lines = ordered_map(partial(_format_lines, base), _zip_rows(matrix, columns, base))
    write_text(output, (".svm", ".svmlight", ".libsvm"), header, lines)


def _spell_label_sets(indicators: Source) -> Source:
    def spell(block: Compressed, _: Positions) -> Dense:
        block = block.map_arrays(to_host)
        if len(wrong := block.data[block.data != 1]):
            raise DataError(f"a matrix of labels holds 0 and 1, not {wrong[0]}.", hint="Make y one number a row.")
        return Dense(to_utf8(_join_rows(_spell(block.indices), block.indptr, ",")).to_text())

    return Mapped(eliminate_zeros(to_layout(indicators, "csr")), Spec("dense", indicators.shape[:1], TEXT), spell)


def _zip_rows(
    matrix: Source, columns: Mapping[str, Source], base: int
) -> Iterator[tuple[Compressed, dict[str, Array]]]:
    """Yield small blocks of the matrix, since text takes many times their room, each with its rows of the columns.

    Readers take the width and the base from the indices that occur. So the last row gets a stored zero in the last
    column, and when counting from 0 in the first, if no row has an entry there.
    """

    def small_blocks() -> Iterator[Block]:
        return (piece for block in host_blocks(matrix) for piece in split_block(block, budget().cache_items))

    height, width = matrix.shape
    unseen = {width - 1, width - 1 if base else 0} if width else set()
    rows = 0
    for _, (block, *others) in zip_rows([Streamed(matrix.spec, small_blocks), *columns.values()]):
        assert isinstance(block, Compressed)
        unseen = {column for column in unseen if column not in block.indices}
        rows += block.shape[0]
        while unseen and block.shape[0] and rows == height:
            block = _with_zero_in_last_row(block, unseen.pop())
        yield block, {role: to_host(each.data) for role, each in zip(columns, others, strict=True)}


def _with_zero_in_last_row(block: Compressed, column: int) -> Compressed:
    """Return the block with a stored zero in its first or its last column."""
    place = block.indptr[-1] if column else block.indptr[-2]
    indices = np.insert(block.indices.astype(np.int64), place, column)
    return block.with_lines(np.insert(block.data, place, 0), indices, np.append(block.indptr[:-1], len(indices)))


def _format_lines(base: int, rows: tuple[Compressed, dict[str, Array]]) -> bytes:
    block, columns = rows
    labels = columns["y"]
    if labels.dtype == TEXT:
        block = _fill_blank_rows(block, labels == "")
    pairs = _join([_spell(block.indices.astype(np.int64) + base), _spell(block.data)], ":")
    parts = [from_strings(labels.tolist()) if labels.dtype == TEXT else _spell(labels)]
    if "qid" in columns:
        parts.append(_join([_literal("qid"), _spell(columns["qid"])], ":"))
    line = _join([*parts, _join_rows(pairs, block.indptr, " ")], " ")
    comments = ["" if text is MISSING else " ".join(text.splitlines()) for text in columns.get("comment", ())]
    ends = from_strings([f" # {text}\n" if text else "\n" for text in comments]) if comments else _literal("\n")
    return to_utf8(_join([line, ends], "")).data.tobytes()


def _fill_blank_rows(block: Compressed, unlabelled: Array) -> Compressed:
    """Return the block with a stored zero in each row that would be a blank line, since readers skip those."""
    counts = np.diff(block.indptr)
    blank = unlabelled & (counts == 0)
    data, indices = (np.insert(part, block.indptr[:-1][blank], 0) for part in (block.data, block.indices))
    return block.with_lines(data, indices, offsets_from_counts(counts + blank))


def _spell(numbers: Array) -> Cells:
    return from_numpy(numbers.astype(widest_dtype(numbers.dtype), copy=False)).cast(pa.large_string())


def _literal(text: str) -> Cells:
    return from_strings([text])[0]


def _join(columns: list[Cells], separator: str) -> Cells:
    return compute().binary_join_element_wise(*columns, _literal(separator))


def _join_rows(items: Cells, indptr: Array, separator: str) -> Cells:
    rows = pa.LargeListArray.from_arrays(from_numpy(indptr.astype(np.int64)), items)
    return compute().binary_join(rows, _literal(separator))
