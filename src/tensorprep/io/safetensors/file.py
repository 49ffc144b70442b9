"""One safetensors file. Its `__metadata__` is the bundle's root attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorprep.engine.sources.streams import block_spans
from tensorprep.io import labels
from tensorprep.io.raw import ContiguousArray, encode_raw
from tensorprep.io.registry import Output
from tensorprep.io.safetensors.header import DTYPES, METADATA, Tensor, encode_header, read_header, storage_order
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.tree.encoding import TreeEncoding
from tensorprep.io.writing import note_dropped
from tensorprep.model.attributes import read_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import format_dtype, is_numeric, is_temporal, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.variable import Opaque

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_COPY_BYTES = 4 << 20
_CONTAINER = labels.Container(labels.ESSENTIAL_ATTRIBUTES, holds_text=False)


class _UnknownTensor(NamedTuple):
    """One of a type such as F4, which can only be copied."""

    file: InputFile
    tensor: Tensor


def read_safetensors(file: InputFile) -> Bundle:
    return apply_stored_labels(read_tensors(file))


def apply_stored_labels(stored: Bundle) -> Bundle:
    metadata = stored.groups[""]
    bundle = stored.replace(groups={"": without_keys(metadata, [labels.NAME])})
    return labels.apply_labels(bundle, metadata.get(labels.NAME, ""))


def read_tensors(file: InputFile) -> Bundle:
    """Return the tensors and metadata as they are stored."""
    tensors, metadata = read_header(file)
    arrays: dict[str, Source | Opaque] = {}
    for key, tensor in tensors.items():
        if tensor.dtype in DTYPES:
            dtype = DTYPES[tensor.dtype].newbyteorder("<")
            arrays[key] = ContiguousArray(file, tensor.offset, tensor.shape, dtype, key=key)
        else:
            arrays[key] = Opaque(f"of the type {tensor.dtype}", _UnknownTensor(file, tensor), tensor.shape)
    return Bundle(arrays, {"": metadata})


def check_safetensors(bundle: Bundle) -> None:
    for key, source in bundle.arrays.items():
        spec = source.spec
        if key == METADATA:
            raise UsageError(f"safetensors keeps the name {METADATA} for itself.", hint="Rename the array.")
        if spec.ragged:
            raise UsageError(
                f"safetensors holds only dense arrays, and '{key}' is lists of unequal length.",
                hint="Leave it out with drop, or write .npz, .h5 or .parquet.",
            )
        if spec.sparse:
            raise UsageError(
                f"safetensors holds only dense arrays, and '{key}' is {spec.layout}.",
                hint=f"Use to-dense --key {key}, or to-edges for a graph, or write .npz.",
            )
        if value_dtype(spec.dtype) not in _DTYPE_NAMES:
            is_castable = is_numeric(spec.dtype) or is_temporal(spec.dtype)
            raise UsageError(
                f"safetensors has no type for '{key}', which holds {format_dtype(spec.dtype)}.",
                hint=f"{'Cast it' if is_castable else 'Leave it out with drop'}, or write .npz or .h5.",
            )


def write_safetensors(bundle: Bundle, output: Output) -> None:
    bundle, metadata = prepare_output(bundle, output)
    write_tensors(output.path, bundle, list_tensors(bundle), metadata)


def prepare_output(bundle: Bundle, output: Output) -> tuple[Bundle, dict[str, str]]:
    """Refuse or report what the format cannot hold, and return the arrays to store and the metadata."""
    check_safetensors(bundle)
    if output.compress != "none":
        raise UsageError("a safetensors file cannot be compressed.", hint="Write .npz or .h5.")
    bundle, document = labels.store_with_labels(bundle, _CONTAINER)
    root = without_keys(bundle.groups.get("", {}), TreeEncoding.of(bundle).markers)
    values = {name: read_attribute(root, name) for name in root}
    metadata = {name: value for name, value in values.items() if isinstance(value, str)}
    note_dropped(bundle.with_attrs({"": without_keys(values, metadata)}), list_tensors(bundle))
    if document:
        metadata[labels.NAME] = document
    if metadata:  # Hugging Face's loaders refuse metadata that names no format
        metadata.setdefault("format", "pt")
    return bundle, metadata


def list_tensors(bundle: Bundle) -> dict[str, Tensor]:
    """Return the tensors that a file of the bundle has."""
    specs = {key: source.spec for key, source in bundle.arrays.items()}
    known = {key: Tensor(_DTYPE_NAMES[spec.dtype], spec.sizes, spec.nbytes or 0) for key, spec in specs.items()}
    handles = {key: member.handle for key, member in bundle.opaque.items()}
    return known | {key: handle.tensor for key, handle in handles.items() if isinstance(handle, _UnknownTensor)}


def write_tensors(path: str, bundle: Bundle, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    with OutputFile(path) as file:
        file.write(encode_header(tensors, metadata))
        for key in storage_order(tensors):
            for data in _encode_tensor(bundle, key):
                file.write(data)


def _encode_tensor(bundle: Bundle, key: str) -> Iterator[Bytes]:
    if source := bundle.arrays.get(key):
        return encode_raw(source, source.spec.dtype.newbyteorder("<"))
    unknown = bundle.opaque[key].handle
    assert isinstance(unknown, _UnknownTensor)
    file, tensor = unknown
    return (
        file.array_at(tensor.offset + start, stop - start) for start, stop in block_spans(tensor.nbytes, _COPY_BYTES)
    )
