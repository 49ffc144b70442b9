"""The axes of single-cell matrices.

A 10x matrix may count antibodies, guides or peaks beside genes. A total over several of those means nothing.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensorprep.engine.sources.basic import host_blocks
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError
from tensorprep.model.source import Planned
from tensorprep.model.text import to_text
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list

PCA_SCORES = "obsm/X_pca"
_GENES = "Gene Expression"


def find_cell_axis(matrix: Variable) -> int:
    """10x, loom and BIOM files have the cells or samples as their columns."""
    return int(matrix.dim(0) == "genes" or matrix.dim(1) in ("cells", "samples"))


def require_one_feature_type(bundle: Bundle, key: str, axes: Iterable[int]) -> None:
    """Refuse to combine the values of a matrix along these axes, if one runs over genes and other features."""
    labels = {bundle.label(key, axis) for axis in axes} - {None}
    if not labels or bundle[key].spec.rank < 2:
        return
    for name, column in bundle.arrays.items():
        is_type = name.endswith(("features/feature_type", "var/feature_types")) and bundle.label(name) in labels
        if not is_type or isinstance(column, Planned):
            continue
        types = {str(each) for block in host_blocks(bundle.find(name)) for each in to_text(block.data).tolist()}
        if _GENES in types and len(types) > 1:
            raise DataError(
                f"'{key}' has {format_list(sorted(types - {_GENES}))} beside {_GENES}, and this would mix them.",
                hint=f"""First pick one: take --where "{name} == '{_GENES}'". To mix them, drop '{name}'.""",
            )
