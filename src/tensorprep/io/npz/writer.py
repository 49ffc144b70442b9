"""A bundle as an npz that NumPy and SciPy open unaided."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

import numpy as np

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.engine.sources.basic import drain, from_array
from tensorprep.engine.sources.parts import SparseParts, list_parts
from tensorprep.io.labels import ESSENTIAL_ATTRIBUTES, Container, store_with_labels
from tensorprep.io.npz import NpzEncoding
from tensorprep.io.npz.archive import ArchiveWriter
from tensorprep.io.npz.comment import write_document
from tensorprep.io.npz.encoding import (
    EncodedBlock,
    PartMember,
    encode_columns,
    encode_parts,
    write_array,
    write_bounded_size,
    write_known_size,
    write_stored_array,
    write_unknown_size,
)
from tensorprep.io.npz.member import STORED, ZipMember
from tensorprep.io.npz.npy import fixed_width_values
from tensorprep.io.packing import repack
from tensorprep.io.registry import Output
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.writing import note_dropped, stored_handle, stored_parts
from tensorprep.model.attributes import PACKING, RANGES
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import TEXT, DType, is_signed
from tensorprep.model.errors import error_context
from tensorprep.model.source import SPARSE_PARTS, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

_MANY_ENTRIES = 1 << 16
"""Fewer are not worth placing by a bound, which makes the padding depend on how many were merged."""
_FILE = Container(
    (*ESSENTIAL_ATTRIBUTES, *RANGES, *PACKING, "dtype", "bounds", "climatology", "coordinates"), keeps_order=True
)
_PIPE = _FILE._replace(is_pipe=True)


def write_npz(bundle: Bundle, output: Output) -> None:
    copies = {key: item.handle for key, item in bundle.opaque.items() if isinstance(item.handle, ZipMember)}
    alone = len(bundle.arrays) + len(copies) == 1
    stored, document = store_with_labels(repack(bundle), _PIPE if output.name == "-" else _FILE)
    note_dropped(stored, copies)
    encoding = bundle.encoding if isinstance(bundle.encoding, NpzEncoding) else NpzEncoding()
    with OutputFile(output.path) as file:
        writer = _Writer(ArchiveWriter(file), output, encoding)
        for key, source in stored.arrays.items():
            if source.spec.sparse:
                writer.write_sparse(key, source, alone=alone and key in bundle.arrays)
            elif source.spec.ragged:
                writer.write_list(key, source)
            else:
                writer.write_dense(key, source)
        for key, member in copies.items():
            writer.copy_member(key + (".npy" if member.name.endswith(".npy") else ""), member)
        writer.archive.close(write_document(file, document))


class _Writer:
    def __init__(self, archive: ArchiveWriter, output: Output, encoding: NpzEncoding) -> None:
        self.archive, self._encoding = archive, encoding
        self._compress, self._options, self._lone_keys = output.compress, output.options, output.lone_keys

    def write_dense(self, key: str, source: Source) -> None:
        member = self._copyable_member(source)
        if member:
            self.copy_member(f"{key}.npy", member)
            return
        dtype, values = fixed_width_values(key, source)
        if self._compress == "none" and source.spec.dtype != TEXT:
            write_stored_array(self.archive, key, source, dtype)
        else:
            self._write_array(key, dtype, source.shape, self._encode_blocks(values))

    def write_list(self, key: str, source: Source) -> None:
        for name, part in {"format": from_array(np.asarray(b"list")), **list_parts(source)}.items():
            self.write_dense(f"{key}/{name}", part)

    def write_sparse(self, key: str, source: Source, *, alone: bool) -> None:
        layout, rank = source.spec.layout, source.spec.rank
        # Loaders of `adj_data` and the like take every matrix for CSR, so no other layout may be spelt that way.
        separator = self._choose_separator(key) if layout == "csr" and not alone else "/"
        prefix = "" if alone else f"{key}{separator}"
        small: dict[str, object] = {"format": layout.encode()} if separator == "/" else {}
        small["shape"] = np.array(source.shape, np.int64)
        if (layout == "coo" and rank != 2) or (alone and self._encoding.is_array):
            small["_is_array"] = True
        if alone and key != UNNAMED:
            small["_key"] = key
        for name, value in small.items():
            self.write_dense(prefix + name, from_array(np.asarray(value)))
        parts = SparseParts(source, self._options.index_dtype)
        names = {"coords_0": "row", "coords_1": "col"} if rank == 2 else {}
        carried = not alone and key not in self._lone_keys
        if not self._copy_parts(prefix, source, parts, names, carried=carried):
            self._encode_parts(prefix, source, parts, names)

    def copy_member(self, name: str, member: ZipMember) -> None:
        self.archive.begin(name, member.method)
        with error_context(f"{member.file.name}:{member.name}"):
            for data in member.stored_bytes():
                self.archive.file.write(data)
            member.verify()
        self.archive.end(name, member.crc or 0, member.size)

    def _choose_separator(self, key: str) -> str:
        """Return what stood between this key and its parts in the input. A new array follows the input's first."""
        separators = self._encoding.separators
        return separators.get(key, next(iter(separators.values()), "/"))

    def _copyable_member(self, source: Source) -> ZipMember | None:
        """Return the zip member that holds `source`, if it may be copied without decoding."""
        member = stored_handle(source, "npy")
        if member is None or member.crc is None:
            return None
        as_asked = self._compress == "none" and member.method == STORED
        return member if as_asked or self._options.compress is None else None

    def _copy_parts(
        self, prefix: str, source: Source, parts: SparseParts, names: Mapping[str, str], *, carried: bool
    ) -> bool:
        """Copy an untouched array's members if they will do. One that is only `carried` keeps its index dtype."""
        stored = stored_parts(source, SPARSE_PARTS)
        if not stored or (source.spec.layout == "coo" and not names):
            return False
        members = {name: member for name, part in stored.items() if (member := self._copyable_member(part))}
        index_dtypes = {part.spec.dtype for name, part in stored.items() if name != "data"}
        keeps_dtype = carried and self._options.index_dtype is None and all(map(is_signed, index_dtypes))
        if len(members) < len(stored) or not (keeps_dtype or index_dtypes == {parts.index_dtype}):
            return False
        drain(source)
        for name, member in members.items():
            self.copy_member(f"{prefix}{names.get(name, name)}.npy", member)
        return True

    def _encode_parts(self, prefix: str, source: Source, parts: SparseParts, names: Mapping[str, str]) -> None:
        row_bytes = max(math.prod(parts.row_shape) * source.spec.itemsize, parts.index_dtype.itemsize)
        blocks = encode_parts(parts, row_bytes, self._compress)
        members = [PartMember(f"{prefix}data", source.spec.dtype, trailing=parts.row_shape)]
        if source.spec.layout == "coo" and not names:
            members.append(PartMember(f"{prefix}coords", parts.index_dtype, leading=(source.spec.rank,)))
        else:
            members += [
                PartMember(prefix + names.get(name, name), parts.index_dtype) for name in list(parts.dtypes)[1:]
            ]
        # The parts arrive side by side, and a zip holds them one after another. If their stored size is known or
        # bounded, each can go straight to its place. Otherwise all but the first must wait in a spool.
        if self._compress == "none" and source.spec.nnz is not None and not parts.row_shape:
            write_known_size(self.archive, members, source.spec.nnz, blocks)
        else:
            blocks = chain(list(islice(blocks, 1)), blocks)  # a sort knows its count only then
            most = source.bound_nnz() if self._compress == "none" and parts.compressed else None
            if most and most > _MANY_ENTRIES:
                # Whether there is a bound can depend on the budget, which must not change the file's bytes.
                write_bounded_size(self.archive, members, most, blocks, may_pad=source.cost.max_nnz is not None)
            else:
                deflated = self._compress != "none"
                write_unknown_size(self.archive, members, lambda: parts.entries, blocks, deflated=deflated)
        if parts.compressed:
            dtype, pointers = parts.pointers()
            lines = source.shape[source.spec.major or 0]
            self._write_array(f"{prefix}indptr", dtype, (lines + 1,), self._encode_blocks(map(view_as_bytes, pointers)))

    def _encode_blocks(self, stream: Iterable[Array]) -> Iterator[EncodedBlock]:
        return (blocks[0] for blocks in encode_columns(((data,) for data in stream), 1, self._compress))

    def _write_array(self, key: str, dtype: DType, shape: Shape, blocks: Iterable[EncodedBlock]) -> None:
        write_array(self.archive, key, dtype, lambda: shape, blocks, deflated=self._compress != "none")
