"""A bundle as an HDF5 file."""

from __future__ import annotations

import h5py

from tensorprep.engine.parts import Parts
from tensorprep.engine.sources import drain
from tensorprep.engine.stored import StoredSparse
from tensorprep.io.format import Output
from tensorprep.io.hdf5.dataset import Hdf5Array
from tensorprep.io.hdf5.dataset_writer import Column, write_columns, write_dense
from tensorprep.io.hdf5.sparse_groups import sparse_attributes
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Source


def write_hdf5(bundle: Bundle, output: Output) -> None:
    with h5py.File(output.path, "w", locking=False, alignment_threshold=1 << 16, alignment_interval=64) as file:
        for key, source in bundle.arrays.items():
            if source.spec.sparse:
                write_sparse(file.require_group(key), source, output)
                file[key].attrs.update(sparse_attributes(source))
            elif not _copied(file, {key: source}, source, output):
                write_dense(file, key, source, output.compress)
        copied = [key for key, member in bundle.opaque.items() if _copy_opaque(file, key, member.handle)]
        note_dropped(bundle, copied, attrs=False)
        for path, attrs in bundle.attrs.items():
            (file[path] if path in bundle.arrays else file.require_group(path or "/")).attrs.update(attrs)


def write_sparse(group: h5py.Group, source: Source, output: Output) -> None:
    if (
        isinstance(source, StoredSparse)
        and not output.options.index_dtype
        and _copied(group, source.parts, source, output)
    ):
        return
    parts = Parts(source, output.options.index_dtype)
    columns = {name: Column(dtype, parts.row_shape if name == "data" else ()) for name, dtype in parts.dtypes.items()}
    write_columns(group, columns, parts.columns(), output.compress)
    if parts.compressed:
        dtype, pointers = parts.pointers()
        write_columns(group, {"indptr": Column(dtype)}, ((piece,) for piece in pointers), output.compress)


def _copied(group: h5py.Group, datasets: dict[str, Source], whole: Source, output: Output) -> bool:
    """Copy untouched datasets without recompressing them, once `whole` has proved readable."""
    originals = {name: part.dataset for name, part in datasets.items() if isinstance(part, Hdf5Array)}
    if len(originals) < len(datasets) or output.options.compress is not None:
        return False
    if any(dataset.is_virtual or dataset.external for dataset in originals.values()):
        return False
    drain(whole)
    for name, dataset in originals.items():
        group.copy(dataset, name, without_attrs=True)
    return True


def _copy_opaque(file: h5py.File, key: str, handle: object) -> bool:
    if isinstance(handle, h5py.SoftLink | h5py.ExternalLink):
        file[key] = handle
    elif isinstance(handle, h5py.HLObject):
        file.copy(handle, key)
    return isinstance(handle, h5py.SoftLink | h5py.ExternalLink | h5py.HLObject)
