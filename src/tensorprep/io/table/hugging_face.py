"""The folders that Hugging Face's `save_to_disk` writes: a dataset's shards, or a folder for each split."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tensorprep.io.storage.input_file import InputFolder
from tensorprep.io.table.arrow_encoding import MALFORMED
from tensorprep.model.bundle import Bundle, Encoding
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.variable import Opaque
from tensorprep.model.wording import format_list

_STATE, _SPLITS = "state.json", "dataset_dict.json"


def is_dataset_folder(folder: InputFolder) -> bool:
    return _SPLITS in folder or (_STATE in folder and "dataset_info.json" in folder)


def list_shards(folder: InputFolder) -> list[str]:
    """Return the members that hold the rows, in order. Those of several splits are never joined."""
    if _SPLITS not in folder:
        return _read_names(folder, _STATE, _list_data_files)
    splits = _read_names(folder, _SPLITS, lambda document: document["splits"])
    if len(splits) > 1:
        raise FileError(f"{_describe_splits(folder, splits)}.")
    return [f"{splits[0]}/{name}" for name in _read_names(folder, f"{splits[0]}/{_STATE}", _list_data_files)]


def read_splits(folder: InputFolder, read: Callable[[InputFolder], Bundle]) -> Bundle | None:
    """Return a view for each split, if the folder has splits. A lone one is also the folder's table."""
    if _SPLITS not in folder:
        return None
    splits = _read_names(folder, _SPLITS, lambda document: document["splits"])
    views = {split: cache(partial(read, InputFolder(folder.locate(split)))) for split in splits}
    if len(splits) == 1:
        return views[splits[0]]().replace(views=views)
    refusal = Opaque(_describe_splits(folder, splits), damaged=True)
    return Bundle({"splits": refusal}, encoding=Encoding("arrow"), views=views)


def _describe_splits(folder: InputFolder, splits: list[str]) -> str:
    first = os.path.join(folder.name, splits[0])
    return f"it has the splits {format_list(splits, 8)}, which are read one at a time, as in {first}"


def _list_data_files(state: Any) -> list[str]:
    if state.get("_indices_data_files"):
        raise FileError("its rows are selected by a file of indices.", hint="Load it with datasets, and save it again.")
    return [each["filename"] for each in state["_data_files"]]


def _read_names(folder: InputFolder, member: str, find: Callable[[Any], list[str]]) -> list[str]:
    """Return the names that a JSON file lists, none of which leads out of its folder."""
    file = folder.open_member(member)
    with error_context(member):
        try:
            names = find(json.loads(file.bytes_at(0, file.size)))
            if not isinstance(names, list):
                raise TypeError("they are no list")
            strange = [name for name in names if name in ("", ".", "..") or {*b"/\0"} & {*os.fsencode(name)}]
        except MALFORMED as error:
            raise FileError(
                f"the names that it lists cannot be read ({error}).", hint="Save the dataset again."
            ) from None
        if strange:
            raise FileError(f"it lists {strange[0]!r}, which is not a name within its folder.")
        if not names:
            raise FileError("it lists nothing, so the dataset has no rows.")
    return names
