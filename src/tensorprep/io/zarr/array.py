"""A Zarr array as a lazy one."""

from __future__ import annotations

import math
import posixpath
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from itertools import islice, product, tee
from typing import Any, NamedTuple, cast

import numpy as np
import zarr

from tensorprep.backend import blocks
from tensorprep.engine.runtime.context import budget, runtime
from tensorprep.engine.sources.positions import plan_windows
from tensorprep.engine.sources.stored import StoredDense
from tensorprep.engine.sources.streams import merge_small_blocks, rows_per_block, split_block
from tensorprep.io.reading import dense_spec
from tensorprep.io.tree.chunked import TASK_BYTES, ChunkedReader, require_room_for_chunk
from tensorprep.io.tree.regions import Region, chunk_row_shape
from tensorprep.io.zarr.encoding import Version
from tensorprep.model.dtypes import TEXT, to_native_order
from tensorprep.model.errors import FileError, TensorprepError, error_context
from tensorprep.model.source import Positions, ReadCost, Source, Span, StoredAs
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import ERRORS, text_array

_MAX_ANNOUNCED = 512
_SMALL_SHARD_BYTES = 8 << 20


class ZarrNode(NamedTuple):
    """The files of an array or a group, which can be copied into a store of the same version."""

    folder: Traversable
    version: Version


def configure_zarr() -> None:
    """Give zarr-python the run's threads, and silence its warnings of types that other libraries may lack."""
    overrides = runtime().overrides
    overrides.enter_context(zarr.config.set({"async.concurrency": budget().threads}))
    overrides.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="zarr|numcodecs|tensorprep.io.zarr")


@contextmanager
def zarr_errors(problem: str) -> Iterator[None]:
    """Re-raise zarr-python's exceptions as FileError. They have no common class."""
    try:
        yield
    except (TensorprepError, MemoryError):
        raise
    except Exception as error:
        raise FileError(f"{problem} ({str(error).rstrip('.')[:200] or type(error).__name__}).") from error


class ZarrArray(StoredDense):
    """An array's values in row-major order, under its own shape or flattened."""

    def __init__(
        self,
        name: str,
        node: ZarrNode | None,
        array: zarr.Array[Any],
        verify_store: Callable[[], None],
        *,
        remote: bool,
    ) -> None:
        """`verify_store` raises if the store was replaced, since its chunks would then read as fill values.

        An array has no `node` if its files cannot be listed, to be copied.
        """
        dtype = TEXT if array.dtype.kind in "TO" else to_native_order(array.dtype)
        self.name, self.spec = name, dense_spec(array.shape, dtype)
        self.cost, self.stored_as = ReadCost.of_file(compressed=True, remote=remote), node and StoredAs("zarr", node)
        self._array, self._verify_store = array, verify_store
        self._reader = ChunkedReader(array.shape, array.chunks, dtype, self._read_region, 2 * TASK_BYTES)

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        if not self._array.shape:
            yield from (self._read_region(()).reshape(self.shape) for _ in wanted)
            return
        with error_context(self.name):
            require_room_for_chunk(self._array.chunks, self.spec.dtype)
        width = math.prod(self.shape[1:])
        spans, ahead = tee(wanted)
        if not self._array.size:
            yield from (np.zeros((stop - start, *self.shape[1:]), self.spec.dtype) for start, stop in spans)
            return
        values = self._reader.read((start * width, stop * width) for start, stop in ahead)
        for flat, (start, stop) in zip(values, spans, strict=True):
            yield flat.reshape(stop - start, *self.shape[1:])

    def fetch_ahead(self, start: int, stop: int) -> None:
        width = math.prod(self.shape[1:])
        for region in islice(self._reader.list_next_regions(start * width, stop * width), _MAX_ANNOUNCED):
            self._fetch_region(region)

    def _fetch_region(self, region: Region) -> None:
        """Of a large shard, only the index is fetched ahead. Its chunks are then read in order."""
        array, store = self._array, cast(Any, self._array.store)
        shape = array.shards or array.chunks
        whole = not array.shards or math.prod(shape) * array.dtype.itemsize <= _SMALL_SHARD_BYTES
        sides = (range(side.start // size, -(-side.stop // size)) for side, size in zip(region, shape, strict=True))
        keys = map(array.metadata.encode_chunk_key, islice(product(*sides), _MAX_ANNOUNCED))
        store.fetch_ahead((posixpath.join(array.path, key) for key in keys), whole=whole)

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        if self.spec.dtype != TEXT or not self._array.size:
            return super().blocks_at(positions)
        return merge_small_blocks(self._read_text(positions), budget().cache_items)

    def _read_text(self, positions: Positions) -> Iterator[Block]:
        """Strings may be of any length, so no more than a row of chunks is read at a time."""
        chunk_row = math.prod(chunk_row_shape(self._array.shape, self._array.chunks))
        most = min(rows_per_block(self.shape[1:], TEXT), max(1, chunk_row // math.prod(self.shape[1:])))
        planned, asked = tee(plan_windows(positions, self.shape[0], most, most))
        for window, values in zip(planned, self.read(window[:2] for window in asked), strict=True):
            yield from split_block(blocks.take(Dense(values), window.wanted), budget().block_items)

    def flat(self) -> Source | None:
        if self.spec.rank < 2:
            return None
        flat = self.with_spec(shape=(self.spec.cells,))
        flat.stored_as = None
        return flat

    def _read_region(self, region: Region) -> Array:
        with error_context(self.name), zarr_errors("a chunk is damaged"):
            if self.cost.is_remote:
                self._fetch_region(region)
            values = np.asarray(self._array[region])
            self._verify_store()
            if self.spec.dtype != TEXT:
                return np.asarray(values, self.spec.dtype, order="C")
            return text_array(list(map(_to_str, values.ravel().tolist()))).reshape(values.shape)


def _to_str(item: str | bytes) -> str:
    return item.decode(errors=ERRORS) if isinstance(item, bytes) else item
