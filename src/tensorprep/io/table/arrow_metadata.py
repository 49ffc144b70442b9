"""What other programs say of single columns in a table's metadata, and how it follows those columns."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tensorprep.io.table.arrow_encoding import MALFORMED, StoredFrame

_SCHEMA_COPIES = ("org.apache.spark.sql.parquet.row.metadata", "parquet.avro.schema", "avro.schema", "iceberg.schema")
"""Metadata in which other programs repeat the schema, and which they trust more than the schema itself."""


OWN_ROWS = "tensorprep-refers-to-rows"
"""Our metadata: for each column of positions among the table's own rows, how many rows there were."""


def read_own_rows(metadata: Mapping[bytes, bytes], rows: int) -> list[str]:
    """Return the columns of positions among the rows, unless another program has changed their number."""
    with suppress(*MALFORMED):
        return [name for name, count in json.loads(metadata[OWN_ROWS.encode()]).items() if count == rows]
    return []


def read_class_names(metadata: Mapping[bytes, bytes]) -> dict[str, str]:
    """Return the names that Hugging Face gives to the numbers in each column of labels or lists of them, as JSON."""
    with suppress(*MALFORMED):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        values = {
            name: each[0] if isinstance(each, list) else each.get("feature", each) for name, each in features.items()
        }
        return {name: json.dumps(each["names"]) for name, each in values.items() if "names" in each}
    return {}


def update_metadata(frame: StoredFrame, names: Mapping[str, str], rows: int | None, *, is_same: bool) -> dict[str, str]:
    """Return the input's metadata, without what is no longer true.

    `names` has the new name of each column whose values are unchanged. `is_same` says that no column is new or changed.
    """
    metadata = {name: text for name, text in frame.metadata.items() if is_same or name not in _SCHEMA_COPIES}
    metadata.pop(OWN_ROWS, None)
    with suppress(*MALFORMED):
        document = json.loads(metadata["huggingface"])
        document["info"]["features"] = _follow(document["info"]["features"], names)
        _replace_if_changed(metadata, "huggingface", document)
    with suppress(*MALFORMED):
        document = _update_geo(json.loads(metadata["geo"]), names, rows, frame.rows)
        _replace_if_changed(metadata, "geo", document)
        if not document["columns"]:
            del metadata["geo"]
    return metadata


def _follow(entries: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names[name]: entry for name, entry in entries.items() if name in names}


def _replace_if_changed(metadata: dict[str, str], name: str, document: Any) -> None:
    if document != json.loads(metadata[name]):
        metadata[name] = json.dumps(document)


def _update_geo(document: dict[str, Any], names: Mapping[str, str], rows: int | None, old_rows: int) -> dict[str, Any]:
    """Return GeoParquet's metadata. Its bounds and kinds of shapes are those of the rows that it was written for."""
    columns = _follow(document["columns"], names)
    for entry in columns.values():
        if rows != old_rows:
            entry.pop("bbox", None)
        if rows is None or rows > old_rows:
            entry["geometry_types"] = []
        if any(names.get(name) != name for name, *_ in entry.get("covering", {}).get("bbox", {}).values()):
            del entry["covering"]
    primary = names.get(document["primary_column"], next(iter(columns), None))
    return document | {"columns": columns, "primary_column": primary}
