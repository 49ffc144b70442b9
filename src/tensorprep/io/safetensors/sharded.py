"""A checkpoint of several safetensors files, and the `index.json` beside them that says which holds each tensor."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorprep.engine.runtime.context import note
from tensorprep.io.registry import INDEX_NAME, Output, is_safetensors
from tensorprep.io.safetensors.file import (
    apply_stored_labels,
    list_tensors,
    prepare_output,
    read_tensors,
    write_tensors,
)
from tensorprep.io.safetensors.header import Tensor, read_json
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.storage.paths import leads_out, list_folder, member_path, peek
from tensorprep.io.storage.tracking import was_read
from tensorprep.io.unsupported import refuse_unsupported
from tensorprep.model.bundle import Bundle, Encoding
from tensorprep.model.errors import FileError, RemoteError, UsageError, error_context
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list

SHARD_BYTES = 5 * 10**9
"""By default, a new shard is begun rather than let one grow beyond this, and beyond the largest that was read."""
_INDEX_NAME = re.compile(r"(?i)(?P<stem>.*)\.safetensors\.index(?P<variant>\..+)?\.json")


@dataclass(frozen=True)
class ShardedEncoding(Encoding):
    shard_of: Mapping[str, str] = field(default_factory=dict)
    """The name of the file that held each tensor."""
    largest_shard: int = 0
    index_metadata: object = None


def read_sharded(file: InputFile) -> Bundle:
    index = read_json(file, 0, file.size)
    shard_of, folder = _parse_weight_map(index), InputFolder(os.path.dirname(file.name))
    variables: dict[str, Variable] = {}
    metadata: dict[str, str] = {}
    largest = 0
    for name, shard_file in folder.open_members(sorted(set(shard_of.values()))):
        with error_context(name):
            if not is_safetensors(shard_file):
                refuse_unsupported(shard_file, "not safetensors")
            shard = read_tensors(shard_file)
            _require_listed_tensors(shard, {key for key, each in shard_of.items() if each == name})
        metadata = {**shard.groups[""], **metadata}
        if differing := [key for key, value in shard.groups[""].items() if metadata[key] != value]:
            note(f"the shards differ in their {format_list(differing, 6)}, and the first one's metadata is kept.")
        variables |= shard.variables
        largest = max(largest, shard_file.size)
    encoding = ShardedEncoding(shard_of=shard_of, largest_shard=largest, index_metadata=index.get("metadata"))
    return apply_stored_labels(Bundle(variables, {"": metadata}, encoding=encoding))


def _parse_weight_map(index: Any) -> dict[str, str]:
    match index:
        case {"weight_map": dict(names)} if all(isinstance(name, str) and "\0" not in name for name in names.values()):
            return names
    raise FileError("it should have a weight_map from each tensor's name to that of its file.")


def _require_listed_tensors(shard: Bundle, listed: set[str]) -> None:
    held = {*shard.arrays, *shard.opaque}
    if missing := sorted(listed - held):
        raise FileError(f"it lacks {format_list(missing, 4)}, which the index lists.")
    if unlisted := sorted(held - listed):
        raise FileError(f"it holds {format_list(unlisted, 4)}, which the index does not list there.")


def list_shards(path: str) -> list[str]:
    """Return the paths of an index's shards, or nothing if it cannot be read."""
    try:
        names = set(_parse_weight_map(json.loads(peek(path))).values())
    except RemoteError:
        raise
    except (OSError, ValueError, RecursionError, FileError):
        return []
    return [member_path(os.path.dirname(path), name) for name in sorted(names) if not leads_out(name)]


def write_sharded(bundle: Bundle, output: Output) -> None:
    parts = _INDEX_NAME.fullmatch(os.path.basename(output.name))
    if parts is None or output.add_companion is None or output.remove_companion is None:
        raise UsageError("a sharded checkpoint is named by its index, as in model.safetensors.index.json.")
    bundle, metadata = prepare_output(bundle, output)
    tensors = list_tensors(bundle)
    encoding = bundle.encoding if isinstance(bundle.encoding, ShardedEncoding) else ShardedEncoding()
    if output.options.shard_size is None:
        shards = _assign_shards(tensors, encoding.shard_of, max(SHARD_BYTES, encoding.largest_shard))
    else:
        shards = _assign_shards(tensors, {}, output.options.shard_size)
    stem = parts["stem"] + (parts["variant"] or "")
    names = [f"{stem}-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]
    old_paths = _list_own_shards(output.name)
    if [os.path.basename(path) for path in old_paths] == sorted(set(encoding.shard_of.values())):
        names = _find_old_names(shards, encoding.shard_of) or names
    shard_of: dict[str, str] = {}
    for name, shard in zip(names, shards, strict=True):
        write_tensors(output.add_companion(name), bundle, shard, metadata)
        shard_of |= dict.fromkeys(shard, name)
    for path in old_paths:  # some loaders take every .safetensors file in the folder
        if os.path.basename(path) not in names and (was_read(output.name) or not was_read(path)):
            output.remove_companion(path)
    index = {"metadata": _describe_sizes(bundle, tensors, encoding.index_metadata), "weight_map": shard_of}
    with open(output.path, "w") as file:
        file.write(json.dumps(index, indent=2, sort_keys=True) + "\n")


def _list_own_shards(index: str) -> list[str]:
    """Return the shards beside an index that no other index there lists."""
    folder, name = os.path.split(index)
    shards = [path for path in list_shards(index) if os.path.dirname(path) == folder and path.endswith(".safetensors")]
    if not shards:
        return []
    others = [each for each in list_folder(folder).files if each != name and re.search(INDEX_NAME, each)]
    shared = {path for other in others for path in list_shards(os.path.join(folder, other))}
    return [path for path in shards if path not in shared]


def _find_old_names(shards: Sequence[Mapping[str, Tensor]], old_shards: Mapping[str, str]) -> list[str]:
    """Return the names that the shards had, or nothing if they are not the same shards."""
    names = [next((old_shards[key] for key in shard if key in old_shards), "") for shard in shards]
    return names if sorted(names) == sorted(set(old_shards.values())) else []


def _assign_shards(tensors: Mapping[str, Tensor], old_shards: Mapping[str, str], limit: int) -> list[dict[str, Tensor]]:
    """Return the tensors of each shard. One that was read from a shard stays there, and a new one joins the last."""
    names = sorted({old_shards[key] for key in tensors if key in old_shards}) or [""]
    groups: dict[str, list[str]] = {name: [] for name in names}
    for key in tensors:
        groups[old_shards.get(key, names[-1])].append(key)
    shards: list[dict[str, Tensor]] = []
    for keys in groups.values():
        size = 0
        for number, key in enumerate(keys):
            if number == 0 or size + tensors[key].nbytes > limit:
                shards.append({})
                size = 0
            shards[-1][key] = tensors[key]
            size += tensors[key].nbytes
    return shards


def _describe_sizes(bundle: Bundle, tensors: Mapping[str, Tensor], old: object) -> dict[str, Any]:
    """Return the index's metadata, with the totals counted anew."""
    metadata = dict(old) if isinstance(old, dict) else {}
    if "total_parameters" in metadata:
        metadata["total_parameters"] = sum(source.spec.cells or 0 for source in bundle.arrays.values())
    return metadata | {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
