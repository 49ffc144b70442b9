"""Writes a bundle as an Arrow stream, as Hugging Face keeps its datasets, or as an Arrow file, which is Feather."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tensorprep.io.registry import Output
from tensorprep.io.table.arrow_writer import RecordBatches
from tensorprep.model.bundle import Bundle

_CODECS = {"none": None, "fast": "lz4", "small": "zstd"}


def write_stream(bundle: Bundle, output: Output) -> None:
    _write(bundle, output, pa.ipc.new_stream)


def write_file(bundle: Bundle, output: Output) -> None:
    _write(bundle, output, pa.ipc.new_file)


def _write(bundle: Bundle, output: Output, open_writer: Callable[..., Any]) -> None:
    batches = RecordBatches(bundle, fixed_dictionaries=True)  # a file cannot replace a dictionary
    codec = _CODECS[output.compress]
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False, emit_dictionary_deltas=True)
    with open(output.path, "wb") as file, open_writer(file, batches.schema, options=options) as writer:
        for batch, _ in batches.read():
            writer.write_batch(batch)
