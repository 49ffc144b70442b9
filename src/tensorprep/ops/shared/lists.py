"""What the ops on lists share: which arrays they mean, and the number that fills them up."""

from __future__ import annotations

from tensorprep.engine.executors.select import select
from tensorprep.engine.matching import spell_name
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.parts import list_elements
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_masked
from tensorprep.model.errors import DataError
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec


def list_keys(bundle: Bundle) -> list[str]:
    """Return the keys of the arrays of lists, which an op on lists takes if --key names none."""
    return [key for key in bundle.data_keys() if bundle[key].spec.ragged]


def may_be_lists(spec: Spec) -> bool:
    """Return whether the rows are lists, or those of a matrix, as lists of one length are read from Parquet."""
    return spec.ragged or (spec.dense and spec.rank == 2)


def require_unused_id(bundle: Bundle, key: str, value: float, flag: str) -> None:
    """Refuse a filler that is the number of one of the ids in this array, which no model could tell from it."""
    variable = bundle[key]
    if not variable.refers_to or value < 0 or not float(value).is_integer():
        return
    number, id_map = int(value), bundle.indexes.get(variable.refers_to)
    if id_map is None:
        what = f"an id in '{key}'" if _holds(variable.source, number) else None
    else:
        ids = bundle.find(id_map)
        is_real = number < ids.shape[0] and not missing_mask(load_values(select(ids, range(number, number + 1))))[0]
        what = f"the id '{spell_name(ids, number)}' in '{id_map}'" if is_real else None
    if what:
        raise DataError(
            f"{flag} {number} is the number of {what}.",
            hint=f"Keep it free with remap-ids --reserve {number + 1}, or give {flag} -1.",
        )


def _holds(source: Source, number: int) -> bool:
    values = (block.data for block in host_blocks(list_elements(source) if source.spec.ragged else source))
    if is_masked(source.spec.dtype):
        return any((fill_missing(each)[~missing_mask(each)] == number).any() for each in values)
    return any((each == number).any() for each in values)
