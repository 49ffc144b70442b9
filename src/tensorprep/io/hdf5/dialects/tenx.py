"""10x Genomics: a CSC matrix of genes x cells, in the group `matrix` (v3) or in one group a genome (v2)."""

from __future__ import annotations

import posixpath

import numpy as np

from tensorprep.engine.sources.basic import Streamed, from_array, load_values
from tensorprep.engine.sources.validation import validate_indices
from tensorprep.io.anndata.layout import DEFAULT_DIMS
from tensorprep.io.hdf5.dialects.cellbender import find_latent_axes
from tensorprep.io.hdf5.dialects.pytables import without_stale_attributes
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import CELLS, GENES, apply_default_dims, hide, require_aligned, require_keys
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.tree.sparse_groups import PartFinder, address, build_compressed, join_parts, parse_shape, split_parts
from tensorprep.io.tree.views import dense_parts, mark_stored, to_fixed_bytes
from tensorprep.io.writing import stored_parts
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import index_dtype, is_bool
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Dense
from tensorprep.model.variable import Dims

_NAME = "10x"
_REQUIRED = ("barcodes", "genes", "gene_names", "features/id", "features/name", "features/feature_type")
"""Readers need these, as far as the file's version has them."""
_ANNDATA_GROUPS = ("obs", "obsm", "obsp", "var", "varm")
"""Where steps put their results, whatever the output will be."""


def _find_groups(bundle: Bundle) -> list[str]:
    members = bundle.variables
    return [
        path
        for path in bundle.groups
        if "/" not in path
        and all(f"{path}/{name}" in members for name in ("indptr", "shape", "barcodes"))
        and (f"{path}/genes" in members or f"{path}/features/id" in members)
    ]


def _read(bundle: Bundle) -> Bundle:
    groups = _find_groups(bundle)
    default_dims: dict[str, Dims] = {}
    indexes: dict[str, str] = {}
    references: dict[str, str] = {}
    bundle = hide(bundle, lambda key: key.endswith("/features/_all_tag_keys"))
    for group in groups:
        # Each genome of a file with several has cells of its own.
        genes, cells = (label if len(groups) == 1 else f"{group}_{label}" for label in (GENES, CELLS))
        bundle = _read_matrix(bundle, group)
        if group in bundle.arrays:
            bundle = bundle.with_fields(data=_target_masks(bundle, group))
            default_dims |= _find_default_dims(bundle, group, genes, cells)
            latents = find_latent_axes(bundle, group, genes, cells)
            default_dims |= latents.dims
            references |= latents.references
        feature_ids = f"{group}/genes" if f"{group}/genes" in bundle.arrays else f"{group}/features/id"
        indexes |= {cells: f"{group}/barcodes", genes: feature_ids}
    main = groups[0] if len(groups) == 1 else None
    bundle = apply_default_dims(bundle, default_dims, indexes, main)
    return bundle.with_fields(refers_to=references).replace(axis_required=True)


def _read_matrix(bundle: Bundle, group: str) -> Bundle:
    def build(part: PartFinder) -> Source:
        return build_compressed(address(bundle, group), parse_shape(load_values(part("shape"))), part, "csc")

    return join_parts(bundle, {group: build})


def _find_default_dims(bundle: Bundle, group: str, genes: str, cells: str) -> dict[str, Dims]:
    """Return the dims of a matrix and its columns. Extra datasets are known only by their path and length."""
    default_dims: dict[str, Dims] = {group: (genes, cells)}
    gene_count, cell_count = bundle.arrays[group].shape
    for key, source in bundle.arrays.items():
        name = key.removeprefix(f"{group}/")
        if name in ("genes", "gene_names", "features/id", "features/name", "barcodes"):
            default_dims[key] = (cells,) if name == "barcodes" else (genes,)
        elif cells == CELLS and posixpath.dirname(key) in _ANNDATA_GROUPS:
            default_dims[key] = DEFAULT_DIMS[posixpath.dirname(key)]
        elif name != key or (cells == CELLS and "/" not in key and key != group):
            if source.shape[:1] == (cell_count,) and not name.startswith("features/"):
                default_dims[key] = (cells,)
            else:
                default_dims[key] = (genes,) if source.shape[:1] == (gene_count,) else ()
    return default_dims


def _is_target_set(key: str) -> bool:
    return posixpath.dirname(key).endswith("/features/target_sets")


def _target_masks(bundle: Bundle, group: str) -> dict[str, Source]:
    """Return each target set, which lists positions of genes, as a mask, so that it follows a selection of them."""
    count = bundle.arrays[group].shape[0]

    def as_mask(key: str, positions: Source) -> Source:
        def produce() -> list[Dense]:
            chosen = validate_indices(load_values(positions), count, address(bundle, key))
            return [Dense(np.isin(np.arange(count), chosen))]

        return mark_stored(Streamed(Spec("dense", (count,), np.dtype(bool)), produce), {"": positions}, _NAME)

    inside = {key: source for key, source in bundle.arrays.items() if key.startswith(f"{group}/")}
    return {key: as_mask(key, each) for key, each in inside.items() if _is_target_set(key) and each.spec.numeric}


def _remaining_matrices(bundle: Bundle) -> list[str]:
    """Return the keys of the matrices that are left. A file with several genomes may lose some."""
    groups = [key for key, dims in bundle.default_dims.items() if len(set(dims)) == 2]
    return [group for group in groups if any(key.partition("/")[0] == group for key in bundle.arrays)] or groups


def _check(bundle: Bundle) -> None:
    matrices = _remaining_matrices(bundle)
    if not matrices:
        raise UsageError("there is no matrix of genes x cells.")
    columns = [f"{group}/{name}" for group in matrices for name in _REQUIRED]
    require_keys(bundle, [*matrices, *(key for key in columns if key in bundle.default_dims)])
    for key in matrices:
        if bundle.arrays[key].spec.layout != "csc":
            raise UsageError(f"'{key}' must be csc, and is {bundle.arrays[key].spec.layout}.")
        if bundle.arrays[key].spec.dtype == "float16":
            raise UsageError(f"'{key}' is float16, which scanpy cannot read.", hint="Cast it to float32.")
        inside = bundle.only(lambda name, key=key: name.partition("/")[0] == key)  # type: ignore[misc]
        default_dims = {name: bundle.default_dims.get(name, bundle[name].dims) for name in [key, *inside.arrays]}
        require_aligned(inside, default_dims)


def _store(bundle: Bundle, output: Output) -> Bundle:
    bundle = bundle.with_fields(data={key: _stored_column(key, source) for key, source in bundle.arrays.items()})
    for key in _remaining_matrices(bundle):
        matrix = bundle.arrays[key]
        parts = dense_parts(matrix, output.options.index_dtype, np.dtype(np.int64))
        shape: Source = from_array(np.array(matrix.shape, index_dtype(*matrix.shape)))
        stored = bundle.variables[key].hidden
        if "shape" in stored and parts["data"] is stored["data"]:  # untouched
            shape = stored["shape"]
        bundle = split_parts(bundle, {key: {**parts, "shape": shape}})
    return without_stale_attributes(bundle)


def _stored_column(key: str, source: Source) -> Source:
    if not _is_target_set(key) or not is_bool(source.spec.dtype):
        return to_fixed_bytes(source)
    return stored_parts(source, _NAME).get("") or from_array(np.flatnonzero(load_values(source)).astype(np.uint32))


DIALECT = Dialect(
    _NAME, lambda bundle: bool(_find_groups(bundle)), _read, _store, _check, typical_members=("matrix", "barcodes")
)
