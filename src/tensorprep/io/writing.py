"""Writes bundles to addresses: whole files, or keys within them."""

from __future__ import annotations

import os
import posixpath
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from tensorprep.engine.runtime.context import note, runtime
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import GROUND_TRUTH_KEYS, Format, Output, WriteOptions, output_format
from tensorprep.io.storage import tracking
from tensorprep.io.storage.atomic import AtomicWrite, check_target
from tensorprep.io.storage.journal import settle
from tensorprep.io.storage.paths import file_size, read_stamp, real_path, recall_stamp
from tensorprep.io.storage.store import FileStamp, is_url
from tensorprep.model.attributes import is_time_count, read_text_attribute
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import format_dtype, is_narrow_float
from tensorprep.model.errors import FileError, ResourceError, UsageError, error_context
from tensorprep.model.lazy import lazy
from tensorprep.model.source import Source
from tensorprep.model.spec import may_match
from tensorprep.model.table import ROWS
from tensorprep.model.wording import format_list, format_size

T = TypeVar("T")
_UPDATE_ATTEMPTS = 30
_PLAIN_FORMATS = ("npy", "npz", "h5", "h5ad", "safetensors", "safetensors-index", "bin")
"""Unless they are compressed, these take as many bytes as their values have."""
_BEST_RATIO = 100_000
"""Of the size of values to that of any other file. Zstandard reaches 30,000 on zeros."""
_BOOKKEEPING = ("encoding-", "_ARRAY_DIMENSIONS", "_Netcdf4", "_NCProperties", "_nc3_strict", "MATLAB_", "DIMENSION_")
"""How the names of attributes begin that only say how a format stored something."""
_BOOKKEEPING_BESIDE = {
    "encoding-type": ("shape", "ordered"),
    "CLASS": ("NAME", "REFERENCE_LIST", "TITLE", "VERSION", "FILTERS", "FLAVOR", "PYTABLES_FORMAT_VERSION"),
}
"""More such attributes, of AnnData, HDF5 and PyTables, by the attribute that shows whose they are."""

_existing_bundles: Callable[[], dict[str, tuple[FileStamp, Bundle]]] = tracking.per_run(dict)


def check_output_name(address: Address, options: WriteOptions) -> None:
    """Refuse a name that tells no format, or a URL that cannot be written to. A file that gains a key has its own."""
    with error_context(address.path):
        check_target(address.path)
    if address.key is None:
        _format_for(address, options)


def check_output(address: Address, bundle: Bundle, options: WriteOptions) -> None:
    """Refuse what can be refused from specs alone."""
    format = _format_for(address, options)
    bundle.require_intact()
    with error_context(address.path):
        if address.path == "-" and (sys.stdout is None or sys.stdout.isatty()):
            raise UsageError("standard output is a terminal, or closed.", hint="Redirect it, or name a file.")
        if address.path.endswith("/") and not format.writes_folder(address.path):
            raise UsageError("this names a folder.", hint="Name a file in it.")
        if format.owns_folder or ".zarr/" in address.path:
            lazy("io.zarr.layout:refuse_path_in_store")(address.path)
        if address.key is not None and not format.holds_many_arrays:
            raise UsageError(f"a {format.name} file holds one array and no keys.", hint=f"Leave out ':{address.key}'.")
        if not format.holds_arrow_types and address.path != "-":
            _refuse_packed_members(bundle, format)
        if not format.holds_many_arrays and not _is_one_unit(_list_held_keys(bundle, format), format):
            raise UsageError(
                f"a {format.name} file holds one array, not {bundle.describe()}.",
                hint="Read just one, as FILE:KEY, or pick it with keep.",
            )
        if not bundle.arrays and bundle.opaque and bundle.encoding.format != format.name:
            bundle.default_key()
        if not format.holds_narrow_floats and (address.path, format.name) != ("-", "npz"):
            _refuse_narrow_floats(bundle, format)
        if not format.holds_units:
            _refuse_time_counts(bundle, format)
        if format.check and address.key is None:
            format.check(_as_held(bundle, format))
        check_target(address.path)
        _check_remote_update(address, bundle, format, options)


def _check_remote_update(address: Address, bundle: Bundle, format: Format, options: WriteOptions) -> None:
    """Refuse to rewrite what is in a bucket, unless one conditional put can replace it."""
    if not is_url(address.path) or (address.key is None and not tracking.was_read(address.path)):
        return
    if format.writes_folder(address.path) or format.writes_companions:
        raise UsageError(
            "this format is several objects, which a bucket cannot replace at once, so it cannot be updated there.",
            hint="Write all of it under another name.",
        )
    size = max(_least_size(bundle, format, options), 0 if address.key is None else file_size(address.path))
    lazy("io.storage.uploads:check_update")(address.path, size)


def _is_one_unit(keys: Collection[str], format: Format) -> bool:
    return len(keys) == 1 or (bool(keys) and set(keys) == set(format.holds_together))


def _list_held_keys(bundle: Bundle, format: Format) -> Collection[str]:
    """Ground truth goes by position, so columns that describe its queries are left out as their names are."""
    keys = bundle.data_keys()
    if format.holds_together and {key for key in keys if bundle[key].spec.rank != 1} == set(GROUND_TRUTH_KEYS):
        return format.holds_together
    return keys


def _as_held(bundle: Bundle, format: Format) -> Bundle:
    """Return the bundle with the names of its axes unlisted, for a format that holds one array."""
    bundle = _without_auxiliary(bundle, format)
    if format.holds_many_arrays:
        return bundle
    return bundle.with_fields(listed=dict.fromkeys(bundle.arrays.keys() - _list_held_keys(bundle, format), False))


def _without_auxiliary(bundle: Bundle, format: Format) -> Bundle:
    if format.holds_many_arrays and not format.is_table:
        return bundle
    dropped = {key for key in bundle.arrays.keys() - bundle.data_keys() if bundle.variables[key].auxiliary}
    return bundle.only(lambda key: key not in dropped) if dropped else bundle


def _refuse_packed_members(bundle: Bundle, format: Format) -> None:
    """Refuse to lose a column that can only be moved in its stored form."""
    for key, member in bundle.opaque.items():
        if bundle.variables[key].packed:
            raise UsageError(
                f"'{key}' is {member.reason}, which a {format.name} file cannot hold.",
                hint="Leave it out with drop, or write .parquet.",
            )


def _refuse_time_counts(bundle: Bundle, format: Format) -> None:
    for key in bundle.arrays:
        if is_time_count(bundle[key].attrs):
            raise UsageError(
                f"'{key}' counts {read_text_attribute(bundle[key].attrs, 'units')} in a calendar that has no dates "
                f"in a {format.name} file.",
                hint="Write .nc, .zarr, .h5 or .npz, or drop it.",
            )


def _refuse_narrow_floats(bundle: Bundle, format: Format) -> None:
    if keys := [key for key, source in bundle.arrays.items() if is_narrow_float(source.spec.dtype)]:
        which = f"--key {keys[0]}" if len(keys) == 1 else "--only floating"
        raise UsageError(
            f"a {format.name} file cannot hold {format_dtype(bundle.arrays[keys[0]].spec.dtype)}, as in '{keys[0]}'.",
            hint=f"Write .safetensors, or first use cast --dtype float32 {which}.",
        )


def write_all(
    outputs: Sequence[tuple[Address, Bundle]],
    options: WriteOptions,
    *,
    find_obsolete: Callable[[], Iterable[str]] = tuple,
) -> None:
    """Write the bundles, and then publish all the files as one change, which also removes the obsolete ones."""
    write = partial(_write_all_once, outputs, options, find_obsolete)
    first = outputs[0][0] if outputs else None
    if first and is_url(first.path) and all(each.key and each.path == first.path for each, _ in outputs):
        _retry_if_replaced(first.path, write)
    else:
        write()


def _retry_if_replaced(url: str, function: Callable[[], T]) -> T:
    """Start again when another job has replaced the object meanwhile, since no lock makes its updaters take turns."""
    import random

    for attempt in range(_UPDATE_ATTEMPTS - 1):
        stamp, failures = recall_stamp(url), len(tracking.failed_reads())
        try:
            return function()
        except FileError:
            if read_stamp(url) == stamp:
                raise
        del tracking.failed_reads()[failures:]
        time.sleep(random.uniform(0, 0.1 * attempt))
    return function()


def _write_all_once(
    outputs: Sequence[tuple[Address, Bundle]], options: WriteOptions, find_obsolete: Callable[[], Iterable[str]]
) -> None:
    by_file: dict[str, list[int]] = {}
    # What these files hold goes into their replacements, so they are locked, and synced before they are lost.
    rewritten, names = set(), dict[str, None]()
    for number, (address, _) in enumerate(outputs):  # of very many, each is made only while it is needed
        path = real_path(address.path)
        if path != "-" and path not in by_file and (address.key is not None or tracking.was_read(path)):
            rewritten.add(path)
        by_file.setdefault(path, []).append(number)
        names[address.path] = None
    in_place = [path for path in sorted(rewritten) if is_url(path) and outputs[by_file[path][0]][0].key is None]
    if len(in_place) > 1:
        raise _replaces_several(in_place)
    with _write_errors(format_list(names, 3)), AtomicWrite() as atomic:
        # Everyone locks in one order, so nobody waits in a circle.
        for path in sorted(rewritten):
            atomic.lock(path)
        for path in list(by_file):
            items = [outputs[number] for number in by_file.pop(path)]
            address, bundle = items[0]
            if address.key is not None:
                bundle = _update_file(address.path, items)
            elif path in rewritten:
                tracking.refuse_member(address.path)
                tracking.require_unchanged(address.path)
            elif inside := tracking.list_read_within(path):
                raise UsageError(
                    f"replacing {address.path} would lose all of it, and only {inside[0]} was read.",
                    hint=f"Write to {address.path}:KEY, or to another folder.",
                )
            lone_keys = {target.key for target, new in items if target.key and len(new.arrays) == 1}
            with _write_errors(address.path):
                _write(bundle, address, options, atomic, lone_keys, sync=path in rewritten or runtime().settings.sync)
        atomic.take_turn()  # so that another command's parts are all there, or none, when obsolete ones are sought
        tracking.require_inputs_intact(besides=rewritten)
        for path in find_obsolete():
            atomic.remove(path)
    tracking.record_written(atomic.targets)


def _replaces_several(urls: Sequence[str]) -> UsageError:
    return UsageError(
        f"a bucket cannot replace {format_list(urls, 3)} at once, so a failure could lose a part of the input.",
        hint="Write them under other names.",
    )


def _update_file(path: str, items: Sequence[tuple[Address, Bundle]]) -> Bundle:
    """Return what the file at `path` is to hold once the bundles are put at their keys."""
    existing = _read_existing(path)
    if existing is None:
        return update_keys(None, items)
    from tensorprep.engine.axes import reconcile_axes

    # One array for each label says all that there is to match, however many keys the file has.
    examples = {label: key for key in existing.arrays for label in existing[key].dims}
    first_columns = [key for key in existing.arrays if existing[key].dims == (ROWS,)][:2]
    axes = existing.only({*examples.values(), *existing.indexes.values(), *first_columns}.__contains__)
    updated = update_keys(
        existing,
        [(address, reconcile_axes(axes, new.under(address.key or ""), same_rows=True)) for address, new in items],
    )
    _refuse_replaced_id_maps(path, existing, updated)
    return updated


def _refuse_replaced_id_maps(path: str, old: Bundle, new: Bundle) -> None:
    kept = {key for key, source in old.arrays.items() if new.arrays.get(key) is source}
    for label, key in old.indexes.items():
        if key in kept or key not in old.arrays:
            continue
        ids = sorted(name for name in kept if old[name].refers_to == label)
        if ids and not (key in new.arrays and _are_equal(old.arrays[key], new.arrays[key])):
            raise UsageError(
                f"the ids in {format_list(ids, 6)} are positions in {path}:{key}, and would name other things.",
                hint=f"Write to another key, or write {path} as a whole.",
            )


def _are_equal(old: Source, new: Source) -> bool:
    load_values = lazy("engine.sources.basic:load_values")
    return new.spec.dense and bool(load_values(old).tolist() == load_values(new).tolist())


def update_keys(existing: Bundle | None, items: Sequence[tuple[Address, Bundle]]) -> Bundle:
    """Return `existing` with each bundle put at its address's key, in place of whatever was there."""
    old = existing or Bundle()
    last_write = {address.key or "": number for number, (address, _) in enumerate(items)}
    # One array in place of another leaves what lies under its key, such as the barcodes of a 10x matrix.
    groups = {key for key, number in last_write.items() if key not in old.arrays or len(items[number][1].arrays) != 1}

    def survives(written: int, name: str) -> bool:
        prefixes = accumulate(name.split("/"), posixpath.join)
        return all(last_write.get(key, -1) <= written for key in prefixes if key == name or key in groups)

    layers = [old, *(bundle.under(address.key or "") for address, bundle in items)]
    layers = [layer.only(partial(survives, number)) for number, layer in enumerate(layers, -1)]
    first, *others = [layer for layer in layers if layer.variables or layer.groups] or layers[-1:]
    result = first.merged(_merge_all([layer.replace(default_dims={}) for layer in others])) if others else first
    return result if existing is None else _keep_axes(existing, result)


def _merge_all(bundles: Sequence[Bundle]) -> Bundle:
    """Merge by halves. One at a time would take quadratic time."""
    if len(bundles) == 1:
        return bundles[0]
    middle = len(bundles) // 2
    return _merge_all(bundles[:middle]).merged(_merge_all(bundles[middle:]))


def _keep_axes(existing: Bundle, result: Bundle) -> Bundle:
    """Give a replaced array the axes that the file gave its key, unless it has its own or they do not fit."""
    result.require_intact()
    variables = {}
    for key in result.arrays.keys() & existing.arrays.keys():
        old, new = existing.variables[key], result.variables[key]
        if new is not old and may_match(new.spec.shape[: len(old.dims)], old.spec.shape[: len(old.dims)]):
            dims = new.dims if any(new.dims) else old.dims
            index_of = old.index_of if dims == old.dims else new.index_of
            variables[key] = new.replace(dims=dims, index_of=index_of, standalone=old.standalone)
    in_place = {key: each for key, each in existing.variables.items() if key in result.variables}
    return result.replace(items={**in_place, **result.variables, **variables}, encoding=existing.encoding)


def _format_for(address: Address, options: WriteOptions) -> Format:
    """Return the output's format. A file that gains a key keeps the one that it has."""
    name = options.format
    if address.key is not None and name is None and (existing := _read_existing(address.path)):
        if existing.encoding.format in ("text", "jsonl"):
            raise UsageError(f"{address.path} is a text table, which cannot gain a key.", hint="Write all of it anew.")
        name = existing.encoding.format
    format = output_format(address.path, name)
    if options.shard_size is not None and format.name != "safetensors-index":
        raise UsageError(
            f"--shard-size is for a sharded checkpoint, and {address.path} is none.",
            hint="Name its index, as in model.safetensors.index.json. To divide rows among files, use shard.",
        )
    return format


def _read_existing(path: str) -> Bundle | None:
    """Return what an output holds now, or None if it is absent or empty. Each version of it is read once."""
    return _retry_if_replaced(path, partial(_read_version, path)) if is_url(path) else _read_version(path)


def _read_version(path: str) -> Bundle | None:
    settle(path)
    stamp = read_stamp(path)
    if path == "-" or stamp is None or not (os.listdir(path) if os.path.isdir(path) else stamp.size):
        return None
    known = _existing_bundles()
    if path not in known or known[path][0] != stamp:
        known[path] = stamp, Reader().bundle(Address(path))
    return known[path][1]


def _write(
    bundle: Bundle,
    address: Address,
    options: WriteOptions,
    atomic: AtomicWrite,
    lone_keys: Collection[str],
    *,
    sync: bool,
) -> None:
    format, name = _format_for(address, options), address.path
    assert format.write
    if format.is_table and any(each.refers_to for each in bundle.variables.values()):
        bundle = lazy("io.table.named_ids:name_ids")(bundle)
    held = _as_held(bundle, format)
    if dropped := [key for key in bundle.arrays if key not in held.variables]:
        note(f"a {format.name} file has no place for {format_list(dropped)}, so they are left out.")
        tracking.record_left_out(bundle.origin, format_list(dropped))
    if names := [key for key in bundle.arrays if key in held.variables and key not in held.arrays]:
        kind = "names" if all(bundle[key].index_of for key in names) else "values"
        note(f"a {format.name} file holds one array, so the {kind} in {format_list(names)} are left out.")
        tracking.record_left_out(bundle.origin, format_list(names))
    with error_context(name):
        _check_remote_update(address, bundle, format, options)
        if format.may_replace and format.writes_folder(name):
            path = atomic.temporary_folder(name, partial(format.may_replace, held), sync=sync)
        else:
            path = atomic.temporary_file(name, sync=sync)
    same_format = bundle.encoding.format == format.name
    compress = _choose_compression(bundle, format, options)
    _require_space(_least_size(bundle, format, options), path, name)

    def add_companion(companion: str) -> str:
        target = os.path.join(os.path.dirname(name), companion)
        if not tracking.was_read(name):
            tracking.refuse_member(target)
        if is_url(target) and tracking.was_read(target):
            raise _replaces_several([target, name])
        return atomic.temporary_file(target, sync=sync, index=name)

    with tracking.require_nothing_lost(name):
        format.write(held, Output(path, name, options, compress, same_format, lone_keys, add_companion, atomic.remove))


def _choose_compression(bundle: Bundle, format: Format, options: WriteOptions) -> str:
    follows_input = bundle.encoding.format == format.name and bundle.encoding.compressed
    return options.compress or ("fast" if follows_input else "none")


def _least_size(bundle: Bundle, format: Format, options: WriteOptions) -> int:
    size = sum(source.spec.nbytes or 0 for source in bundle.arrays.values())
    may_copy_compressed = options.compress is None and bundle.encoding.compressed and "h5" in format.name
    is_compressed = may_copy_compressed or _choose_compression(bundle, format, options) != "none"
    return size if format.name in _PLAIN_FORMATS and not is_compressed else size // _BEST_RATIO


def _require_space(least: int, path: str, name: str) -> None:
    disk = os.statvfs(path)
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and least > free:
        place, hint = ("the temporary folder", "Choose another --temp-dir.") if is_url(name) else ("its disk", "")
        raise ResourceError(
            f"{name} needs at least {format_size(least)}, and {place} has {format_size(free)} free.", hint
        )


def note_dropped(bundle: Bundle, copied: Collection[str] = (), *, attrs: bool = True) -> None:
    """Refuse to lose values that cannot be read, and tell of other members, and with `attrs` of attributes, that go."""
    dropped = {key: member for key, member in bundle.opaque.items() if key not in copied}
    described = {key: f"'{key}' ({member.reason})" for key, member in dropped.items()}
    if lost := [key for key, member in dropped.items() if member.holds_values]:
        raise UsageError(
            f"the result would lose what cannot be converted: {format_list([described[key] for key in lost], 4)}.",
            hint="Leave that out with drop or keep, read one array as FILE:KEY, or write the input's format.",
        )
    if dropped:
        note(f"left out, as they hold no values of their own: {format_list(described.values(), 6)}.")
        tracking.record_left_out(bundle.origin, format_list(described.values(), 6))
    if attrs and (names := _list_descriptive_attributes(bundle)):
        note(f"this format has no place for these attributes, which are left out: {format_list(names, 6)}.")


def _list_descriptive_attributes(bundle: Bundle) -> list[str]:
    """Return the names of the attributes that people gave, each once."""
    names: dict[str, None] = {}
    for attrs in bundle.attrs.values():
        internal = {"column-order", "_index", "na-value", *getattr(bundle.encoding, "markers", ())}
        for marker in attrs.keys() & _BOOKKEEPING_BESIDE.keys():
            internal |= {marker, *_BOOKKEEPING_BESIDE[marker]}
        names |= {name: None for name in attrs if name not in internal and not name.startswith(_BOOKKEEPING)}
    return list(names)


@contextmanager
def _write_errors(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise FileError(f"cannot write {name}: {reason}.") from error


def stored_handle(source: Source, format: str) -> Any:
    """Return the format's own object for an array that is untouched since it was read in that format, or None."""
    if source.stored_as is None or source.stored_as.format != format:
        return None
    return source.stored_as.handle


def stored_parts(source: Source, format: str) -> Mapping[str, Source]:
    """Return the arrays that an untouched array of this format or dialect was read from, or else nothing."""
    if source.stored_as is None or source.stored_as.format != format:
        return {}
    return source.stored_as.parts
