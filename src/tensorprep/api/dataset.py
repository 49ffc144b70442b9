"""`open`, and the lazy dataset that it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self, Unpack

import numpy as np

from tensorprep.api.arguments import finish_call, read_index_item
from tensorprep.api.batches import Batches
from tensorprep.api.calls import Options, Speller, make_settings, to_path, translate_errors
from tensorprep.api.chain import Branch, Call, Chain, Files
from tensorprep.api.session import Session
from tensorprep.api.values import Lazy, Value, to_value
from tensorprep.engine.executors.batches import Order, read_batches
from tensorprep.engine.executors.row_readers import RowReader
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import runtime
from tensorprep.io.address import parse_address
from tensorprep.io.storage.tracking import read_stamp
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.indexing import resolve_index
from tensorprep.model.source import Span, positions_to_array
from tensorprep.ops.base.kinds import to_list
from tensorprep.ops.base.op import Op
from tensorprep.ops.shared.alignment import align
from tensorprep.pipeline.globs import expand_address_on_disk

Path = str | os.PathLike[str]
_DIRECT_READS = 4
"""So many calls for rows are answered from a compressed file itself, before it is decoded for good."""


def open(
    address: Path | Sequence[Path],
    keys: str | Sequence[str] | None = None,
    *,
    join: str | None = None,
    others: str | None = None,
    label: str | None = None,
    **options: Unpack[Options],
) -> Dataset:
    """Return a file, or those of a glob or a list as one, as a dataset. Nothing is read yet.

    `keys` picks arrays, groups or globs. Files are joined as by `concat`, whose `join`, `others` and `label` it takes.
    """
    with translate_errors(Speller((), [address])):
        settings, folder = make_settings(options), os.getcwd()
        given = address if isinstance(address, list | tuple) else [address]
        addresses = [found for each in given for found in expand_address_on_disk(to_path(each), folder)]
        if not addresses:
            raise UsageError("no file is given.")
        joining = {name: value for name, value in {"join": join, "others": others, "label": label}.items() if value}
        files = Files(addresses, [] if keys is None else list(map(str, to_list(keys))), joining, folder)
        for path in (parse_address(each, folder).path for each in addresses):
            if (stamp := read_stamp(path)) is None:
                raise FileError(f"{os.path.relpath(path)}: there is no such file.")
            files.stamps[os.path.realpath(path)] = stamp
    return Dataset(Branch(Chain(files)), Session(settings))


class _Rows:
    """The arrays of a bundle that have its rows, ready to be read."""

    def __init__(self, bundle: Bundle) -> None:
        try:
            rows = align(bundle, (), None if bundle.axis_required else 0, rows_only=True)
        except UsageError as error:
            error.hint = "Transpose it first." if bundle.axis_required else "Pick the arrays with `keys`."
            raise
        if turned := [key for key, axes in rows.axes.items() if 0 not in axes]:
            raise UsageError(f"'{turned[0]}' has the rows on another axis.", hint="Transpose it, or leave it out.")
        self.bundle, self.length, self.reads = rows.bundle, rows.length or 0, 0
        self.readers = {key: RowReader(rows.bundle.find(key)) for key in rows.axes}


class Dataset(Lazy):
    """Arrays in files, with the ops that are applied as their rows are read. It comes from `tensorprep.open`.

    `data[rows]` gives a dict of arrays for a position, a range, a list or a mask, and `data[key]` one whole array.
    """

    def __init__(self, branch: Branch, session: Session) -> None:
        self._branch, self._session = branch, session

    def __repr__(self) -> str:
        first, *others = self._branch.chain.files.addresses
        steps = "".join(f" | {op.name}" for op, _ in self._branch.chain.calls)
        return f"<Dataset {first}{f' and {len(others):,} more' * bool(others)}{steps}>"

    def __len__(self) -> int:
        with self._session.active():
            return self._rows().length

    def __iter__(self) -> NoReturn:
        raise UsageError("a dataset is read in batches.", hint="Loop over data.batches(size).")

    def __getitem__(self, index: Any) -> Any:
        with self._session.active() as run:
            if isinstance(index, str):
                value = to_value(self._bundle().find(index), gpu=run.device.gpu)
                self._branch.chain.files.require_unchanged()
                return value
            item = None if isinstance(index, tuple) else read_index_item(index)
            if item is None or (isinstance(item, np.ndarray) and item.ndim > 1):
                raise UsageError("a dataset is indexed by a key, or by a position, a range, a list or a mask of rows.")
            indexing = resolve_index((item,), (self._rows().length,))
            batch = self._read_rows(positions_to_array(indexing.lists[0] if indexing.lists else indexing.ranges[0]))
        return {key: rows[0] for key, rows in batch.items()} if isinstance(item, int) else batch

    def keys(self) -> list[str]:
        """Return the keys of the arrays in a batch: those that have the dataset's rows."""
        with self._session.active():
            return list(self._rows().readers)

    def batches(
        self,
        size: int,
        *,
        seed: int | None = None,
        epoch: int = 0,
        shard: tuple[int, int] = (0, 1),
        start: int = 0,
        drop_last: bool = False,
        run: int = 16,
        window: int = 8192,
    ) -> Batches:
        """Return one epoch's batches, each a dict of arrays. With a `seed` the rows are shuffled, anew each `epoch`.

        `shard` is `(rank, world)`: the ranks share the rows, and get equally many batches. `start` resumes at that
        batch. Runs of `run` consecutive rows are drawn at random, and mixed `window` rows at a time.
        """
        given = {"size": size, "seed": seed, "epoch": epoch, "start": start, "run": run, "window": window}
        with self._session.active():
            batches = Batches(self, self._rows().length, shard, drop_last, given)
            self._prepare()  # now, so that forked workers share what it decodes
        return batches

    def close(self) -> None:
        """Close the files, and remove the temporary ones, of all datasets that come from the same `open`."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def to_bundle(self) -> Bundle:
        return self._branch.bundle()

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._session.settings._asdict()

    def apply(self, call: Call, speller: Speller) -> Value:
        """Return what an op's function does: a dataset, or a list or dict of them for an op that makes parts."""
        (op, given), chain = call, self._branch.then(call)
        with self._session.active(speller):
            chain.build(planning=True)
            if given.get("save_fit") is not None or op.verify is not Op.verify:
                finish_call(chain.build(saves=True)[len(chain.calls) - 1 :])
            if not op.output_fields:
                return Dataset(Branch(chain, self._branch.part), self._session)
            parts = self._session.keep(chain, chain.parts)
        made = [Dataset(Branch(chain, number), self._session) for number in range(len(parts))]
        if not op.parts_are_named:
            return made
        return {"/".join(map(str, part.labels.values())): each for part, each in zip(parts, made, strict=True)}

    def _bundle(self) -> Bundle:
        chain = self._branch.chain
        return self._session.keep(chain, chain.parts)[self._branch.part or 0].bundle

    def _rows(self) -> _Rows:
        return self._session.keep(self._branch, lambda: _Rows(self._bundle()))

    def _prepare(self) -> None:
        try:
            for reader in self._rows().readers.values():
                reader.prepare()
        finally:
            self._branch.chain.files.require_unchanged()

    def _read_rows(self, positions: Value) -> dict[str, Value]:
        rows = self._rows()
        if not len(positions):
            gpu = runtime().device.gpu
            return {key: to_value(select(rows.bundle.find(key), range(0)), gpu=gpu) for key in rows.readers}
        rows.reads += 1
        if rows.reads > _DIRECT_READS:
            self._prepare()
        spans = [(0, len(positions))]
        (batch,) = self._read(lambda start, stop: positions[start:stop], spans, len(positions))
        return batch

    def stream(self, make_order: Callable[[], Order], spans: Iterable[Span], window: int) -> Iterator[dict[str, Value]]:
        """Yield the rows at each span of places in an order, as `Batches` does."""

        def produce() -> Iterator[dict[str, Value]]:
            self._prepare()
            return self._read(make_order(), spans, window)

        return self._session.stream(produce)

    def _read(self, order: Order, spans: Iterable[Span], window: int) -> Iterator[dict[str, Value]]:
        finish = partial(to_value, gpu=runtime().device.gpu)
        check = self._branch.chain.files.require_unchanged
        return read_batches(self._rows().readers, order, spans, window, finish, check)
