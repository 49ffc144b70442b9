"""The axes of what CellBender adds to a 10x file.

Its filtered file has latents for each cell, in order. Its full file has them only for the droplets that were analysed,
beside a list of their positions among the barcodes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorprep.engine.sources.basic import load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_integer
from tensorprep.model.variable import Axis, Dims

_DROPLETS = "droplets"
_POSITIONS = "barcode_indices_for_latents"
_ANALYSED = ("metadata/barcodes_analyzed", "metadata/barcodes_analyzed_inds")
_AMBIENT, _ANALYSED_GENES = "global_latents/ambient_expression", "metadata/features_analyzed_inds"


class LatentAxes(NamedTuple):
    dims: dict[str, Dims]
    references: dict[str, Axis]


def find_latent_axes(bundle: Bundle, group: str, genes: Axis, cells: Axis) -> LatentAxes:
    """Return the dims and references of CellBender's arrays. Before version 0.3, they were in the matrix's `group`."""
    lengths = {key: source.shape[0] for key, source in bundle.arrays.items() if source.shape}
    latents = [key for key in lengths if key.startswith(("droplet_latents/", f"{group}/latent_"))]
    latents = [key for key in latents if not key.endswith(_POSITIONS)]
    found = LatentAxes({}, {})
    if not latents:
        return found
    gene_count, cell_count = bundle.arrays[group].shape
    lists = [f"droplet_latents/{_POSITIONS}", f"{group}/{_POSITIONS}", *_ANALYSED]
    count = lengths[latents[0]]
    keys = [key for key in (*latents, *lists) if lengths.get(key) == count]
    positions = [key for key in lists if key in keys and _are_positions(bundle, key, cell_count)]
    if count == cell_count and (not positions or _ascend(bundle, positions[0])):
        found.dims.update(dict.fromkeys(keys, (cells,)))
        found.references.update(dict.fromkeys(positions, cells))
    elif positions:
        found.dims.update(dict.fromkeys(keys, (_DROPLETS,)))
        found.references.update(dict.fromkeys(positions, cells))
    if lengths.get(_AMBIENT) == gene_count:
        found.dims[_AMBIENT] = (genes,)
    if _ANALYSED_GENES in lengths and _are_positions(bundle, _ANALYSED_GENES, gene_count):
        found.references[_ANALYSED_GENES] = genes
    return found


def _are_positions(bundle: Bundle, key: str, count: int) -> bool:
    """In a filtered file, the positions of droplets still count the barcodes of the full one, and so exceed `count`."""
    source = bundle.arrays[key]
    return source.spec.rank == 1 and is_integer(source.spec.dtype) and bool((load_values(source) < count).all())


def _ascend(bundle: Bundle, key: str) -> bool:
    positions = load_values(bundle.arrays[key])
    return np.array_equal(positions, np.arange(len(positions)))
