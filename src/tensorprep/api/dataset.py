"""`open`, and the lazy dataset that it returns."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, Literal, NamedTuple, Never, NoReturn, Self, Unpack

import numpy as np

from tensorprep.api.arguments import finish_call, python_params, read_arguments, read_index_item
from tensorprep.api.batches import Batches
from tensorprep.api.calls import Options, Speller, make_settings, to_path, translate_errors
from tensorprep.api.chain import Branch, Call, Chain, Files
from tensorprep.api.fits import Made, SplitRecord, find_fit_in
from tensorprep.api.rows import Rows, split_rows, to_own_value
from tensorprep.api.session import Session
from tensorprep.api.values import Deferred, Lazy, Value, is_named, to_value
from tensorprep.engine.epochs import Mixing
from tensorprep.io.address import parse_address
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.indexing import resolve_index
from tensorprep.model.source import Source, Span, positions_to_array
from tensorprep.ops.base.kinds import NAME, to_list
from tensorprep.ops.base.op import Op
from tensorprep.ops.base.output_fields import FOLD, SPLIT
from tensorprep.ops.registry import find_op
from tensorprep.pipeline.globs import expand_address_on_disk

Path = str | os.PathLike[str]


class OpenOptions(Options, total=False):
    """The settings, and the options of `from_table`."""

    types: Mapping[str, Any] | str
    lists: Mapping[str, str] | str
    date_format: Mapping[str, str] | str
    names: Sequence[str]
    header: bool
    delimiter: str
    na: Sequence[str]
    missing: str
    encoding: str
    row_names: bool
    decimal: str
    escape: str
    quote: str


def open(
    address: Path | Sequence[Path] | Mapping[str, Path | Sequence[Path]],
    keys: str | Sequence[str] | None = None,
    *,
    axis: str | None = None,
    join: Literal["inner", "outer"] | None = None,
    others: Literal["first", "drop"] | None = None,
    by_position: bool = False,
    order: Literal["time", "given"] | None = None,
    label: str | None = None,
    **options: Unpack[OpenOptions],
) -> Dataset:
    """Return a file, or those of a glob or a list as one, as a dataset. Nothing is read yet.

    `keys` picks arrays, groups or globs, and `axis` is the label of the rows. Files are joined as by `concat`, whose
    `join`, `others`, `by_position`, `order` and `label` it takes. A mapping puts files side by side, under its names.
    Tables take the options of `from_table`.
    """
    with translate_errors(Speller(None, [address])):
        known = [*inspect.signature(open).parameters, *OpenOptions.__annotations__]
        for name in options.keys() - known:
            raise UsageError(f"open has no option '{name}'.", hint=suggest(name, known))
        table = {name: value for name, value in options.items() if name in python_params(find_op("from-table"))}
        read_arguments(find_op("from-table"), {"path": "-", **table})
        settings = make_settings({name: value for name, value in options.items() if name not in table})
        folder = os.getcwd()
        inputs = _expand_inputs(address, folder)
        if keys is not None and None not in inputs:
            raise UsageError("`keys` cannot be used with a mapping.", hint="Pick each array as FILE:KEY.")
        if not isinstance(axis, str | None):
            raise UsageError(f"`axis` is a label, such as 'cells', not {axis!r}.", hint="Otherwise use transpose.")
        joining = {"join": join, "others": others, "by_position": by_position or None, "order": order, "label": label}
        names = [] if keys is None else list(map(str, to_list(keys)))
        files = Files(inputs, names, axis, read_arguments(find_op("concat"), joining), copy.deepcopy(table), folder)
        files.versions.add([parse_address(each, folder).path for each in files.addresses])
    return Dataset(Branch(Chain(files)), Session(settings))


def _expand_inputs(address: Any, folder: str) -> dict[str | None, list[str]]:
    def expand(given: Any) -> list[str]:
        paths = given if isinstance(given, list | tuple) else [given]
        return [found for each in paths for found in expand_address_on_disk(to_path(each), folder)]

    named = address.items() if isinstance(address, Mapping) else [(None, address)]
    inputs = {None if name is None else NAME.read(name): expand(each) for name, each in named}
    if not inputs or not all(inputs.values()):
        raise UsageError("no file is given.")
    return inputs


class _Role(NamedTuple):
    """What a dataset is in the last split that it comes from."""

    record: SplitRecord
    is_training: bool


class Dataset(Lazy):
    """Arrays in files, with the ops that are applied as their rows are read. It comes from `tensorprep.open`.

    `data[rows]` gives a dict of arrays for a position, a range, a list or a mask, and `data[key]` one whole array.
    """

    def __init__(self, branch: Branch, session: Session, role: _Role | None = None) -> None:
        self._branch, self._session, self._files = branch, session, branch.chain.files
        self._role = role

    def __repr__(self) -> str:
        first, *others = self._files.addresses
        steps = "".join(f" | {op.name}" for op, _ in self._branch.chain.calls)
        return f"<Dataset {first}{f' and {len(others):,} more' * bool(others)}{steps}>"

    def __len__(self) -> int:
        return self._rows().length

    def __contains__(self, key: object) -> bool:
        return key in self._rows().sources

    def __iter__(self) -> NoReturn:
        raise UsageError("a dataset is read in batches.", hint="Loop over data.batches(size).")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            with self._session.building(), self._files.versions.watching(), self._files.naming_left_out():
                self._files.versions.check_next_url()
                return to_own_value(self._branch.bundle().find(index))
        with self._session.active() as run:
            item = None if isinstance(index, tuple) else read_index_item(index)
            if isinstance(item, int):
                return self.__getitems__([item])[0]
            return {key: to_value(rows, gpu=run.device.gpu) for key, rows in self._take(item).items()}

    def __getitems__(self, positions: Sequence[int]) -> list[dict[str, Value]]:
        """Return `data[position]` for each position, with one read. PyTorch's `DataLoader` calls this."""
        with self._session.active():
            batch = self._take(read_index_item(positions))
            return [dict(zip(batch, row, strict=True)) for row in zip(*map(split_rows, batch.values()), strict=True)]

    def keys(self) -> list[str]:
        """Return the keys of the arrays in a batch: those that have the dataset's rows."""
        return list(self._rows().sources)

    def batches(
        self,
        size: int | None = None,
        *,
        seed: int | None = None,
        epoch: int | None = None,
        shard: tuple[int, int] = (0, 1),
        start: int = 0,
        drop_last: bool = False,
        run: int = 16,
        window: int = 8192,
        device: str | None = None,
        **unknown: Never,
    ) -> Batches:
        """Return one epoch's batches, each a dict of arrays. With a `seed` the rows are shuffled, anew each `epoch`.

        `shard` is `(rank, world)`: the ranks share the rows, and get equally many batches. `start` resumes at that
        batch. Runs of `run` consecutive rows are drawn at random, and mixed `window` rows at a time.
        """
        if unknown or size is None:
            problem = f"has no option '{next(iter(unknown))}'" if unknown else "needs a size"
            nearest = suggest(next(iter(unknown), ""), inspect.signature(self.batches).parameters)
            hint = f"{nearest} `size` is the number of rows in a batch, and `seed` shuffles them."
            raise UsageError(f"batches {problem}.", hint=hint.strip())
        given = {"size": size, "seed": seed, "epoch": epoch, "start": start, "run": run, "window": window}
        data = Dataset(self._branch, self._session.on_device(make_settings({"device": device}).device))
        batches = Batches(data, len(data), shard, drop_last, given)
        data._prepare()  # now, so that forked workers share what it decodes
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
        op, given = call
        with self._session.building(speller), self._files.naming_left_out():
            made = Made(self._branch.before(len(self._branch.chain.calls)), (op, _copy_arguments(op, given)))
            made = self._with_fit(made)
            branch = self._branch.then(made.call)
            branch.build(planning=True)
            if given.get("save_fit") is not None or op.verify is not Op.verify:
                built, number = branch.build(saves=True)
                *_, result = (each for each in built.results if each.ops)
                saves = [each for each in built.results if each.outputs]
                finish_call([result._replace(ops=[result.ops[number]]), *saves])
            if self._role and made.before.learns(made.call):
                self._role.record.add(made, is_training=self._role.is_training)
            if not op.output_fields:
                return Dataset(branch, self._session, self._role)
            parts = branch.chain.build().parts
            roles = enumerate(self._find_roles(parts))
            datasets = [Dataset(Branch(branch.chain, number), self._session, role) for number, role in roles]
            if not op.parts_are_named:
                return datasets
            return {"/".join(map(str, part.labels.values())): each for part, each in zip(parts, datasets, strict=True)}

    def as_fit(self, call: Call) -> Deferred:
        return find_fit_in(self._branch, call, None) or self

    def _with_fit(self, made: Made) -> Made:
        """Return the call with a `fit` that refers to the same call on the training data, if it needs one."""
        (op, given), learnt = made.call, None
        if isinstance(fit := given.get("fit"), Dataset):
            learnt = find_fit_in(fit._branch, made.call, made.before)
        elif fit is None and self._role and made.before.learns(made.call):
            if self._role.is_training:
                self._role.record.require_none_misfitted(made)
            else:
                learnt = self._role.record.find_fit(made)
        return Made(made.before, (op, {**given, "fit": learnt})) if learnt else made

    def _find_roles(self, parts: Sequence[Part]) -> list[_Role | None]:
        if not parts or SPLIT not in parts[0].labels:
            return [self._role] * len(parts)
        records = {part.labels.get(FOLD): SplitRecord() for part in parts}
        first = parts[0].labels[SPLIT]
        return [_Role(records[part.labels.get(FOLD)], part.labels[SPLIT] == first) for part in parts]

    def stream(self, mixing: Mixing | None, spans: Iterable[Span], window: int) -> Iterator[dict[str, Value]]:
        """Yield the rows at each span of places in an epoch, as `Batches` does."""

        def produce() -> Iterator[dict[str, Value]]:
            yield from self._prepare().batches(mixing, spans, window)
            self._files.versions.require_unchanged()

        return self._session.stream(produce)

    def _rows(self) -> Rows:
        def make() -> Rows:
            bundle = self._branch.bundle()
            return Rows(bundle, self._files.row_axis(bundle), self._files.versions.check_after_read)

        return self._session.keep(self._branch, make)

    def _prepare(self) -> Rows:
        with self._session.building(), self._files.versions.watching():
            rows = self._rows()
            rows.prepare()
            return rows

    def _take(self, item: object) -> dict[str, Source]:
        if not isinstance(item, slice) and not (isinstance(item, np.ndarray) and item.ndim == 1):
            raise UsageError("a dataset is indexed by a key, or by a position, a range, a list or a mask of rows.")
        rows = self._rows()
        indexing = resolve_index((item,), (rows.length,))
        if rows.count_read():
            self._prepare()
        positions = indexing.lists[0] if indexing.lists else indexing.ranges.get(0, range(rows.length))
        return rows.take(positions_to_array(positions))


def _copy_arguments(op: type[Op], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return arguments that stay as they are, whatever the caller does with its arrays. Datasets never change."""
    nested = [each.values() if is_named(each) else each for each in given.values()]
    items = [item for each in nested for item in (each if isinstance(each, list | tuple | ValuesView) else [each])]
    try:
        return copy.deepcopy(dict(given), {id(item): item for item in items if isinstance(item, Lazy)})
    except (TypeError, RuntimeError) as error:
        read_arguments(op, given)  # it may have a better message
        raise UsageError(f"a dataset keeps a copy of its arguments, and one cannot be copied ({error}).") from error
