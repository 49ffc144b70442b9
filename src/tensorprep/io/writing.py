"""Writes bundles to addresses: whole files, or keys within them."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tensorprep.engine.axis_names import reconcile_labels
from tensorprep.engine.runtime.context import note, runtime
from tensorprep.io.address import Address, is_file
from tensorprep.io.compression import BEST_COMPRESSION
from tensorprep.io.reading import Reader, real_path
from tensorprep.io.registry import Format, Output, WriteOptions, output_format
from tensorprep.io.storage import tracking
from tensorprep.io.storage.atomic import AtomicWrite
from tensorprep.io.storage.tracking import keeping_unread, record_left_out
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError, ResourceError, UsageError, error_context
from tensorprep.model.spec import may_match
from tensorprep.model.wording import format_list, format_size


def check_output(address: Address, bundle: Bundle, options: WriteOptions) -> None:
    """Refuse what can be refused before any data is read."""
    format = _format_for(address, options)
    bundle.require_intact()
    with error_context(address.path):
        if address.path == "-" and (sys.stdout is None or sys.stdout.isatty()):
            raise UsageError("standard output is a terminal, or closed.", hint="Redirect it, or name a file.")
        if address.path.endswith("/"):
            raise UsageError("this names a folder.", hint="Name a file in it.")
        if address.key is not None and not format.named:
            raise UsageError(f"a {format.name} file holds one array and no keys.", hint=f"Leave out ':{address.key}'.")
        if not format.named and len(bundle.arrays) != 1:
            raise UsageError(
                f"a {format.name} file holds one array, not {bundle.describe()}.", hint="Read just one, as FILE:KEY."
            )
        if not bundle.arrays and bundle.opaque and bundle.conventions.format != format.name:
            bundle.default_key()
        if format.check and address.key is None:
            format.check(bundle)


def write_all(outputs: Sequence[tuple[Address, Bundle]], options: WriteOptions) -> None:
    """Publish none of the files until all are written."""
    by_file: dict[str, list[tuple[Address, Bundle]]] = {}
    for address, bundle in outputs:
        by_file.setdefault(real_path(address.path), []).append((address, bundle))
    # What these files hold goes into their replacements, so they are locked, and synced before they are lost.
    rewritten = {
        path for path, [(address, _), *_] in by_file.items() if address.key is not None or tracking.was_read(path)
    } - {"-"}
    with _translated(format_list({address.path: None for address, _ in outputs}, 3)), AtomicWrite() as publication:
        # Everyone locks in one order, so nobody waits in a circle.
        for path in sorted(rewritten):
            publication.lock(path)
        for path, items in by_file.items():
            address, bundle = items[0]
            format = _format_for(address, options)
            if address.key is not None:
                existing = Reader().bundle(Address(address.path)) if _has_content(address.path) else None
                bundle = update_keys(existing, [(at, reconcile_labels(existing or Bundle(), new)) for at, new in items])
            elif path in rewritten:
                tracking.require_unchanged(address.path)
            with _translated(address.path):
                with error_context(address.path):
                    draft = publication.temporary_file(address.path, sync=path in rewritten or runtime().settings.sync)
                _write(bundle, format, draft, address.path, options)
    for path in rewritten:
        tracking.record_written(path)


def update_keys(existing: Bundle | None, items: Sequence[tuple[Address, Bundle]]) -> Bundle:
    """`existing` with each bundle put at its address's key, in place of whatever was there."""
    result = existing or Bundle()
    for address, bundle in items:
        key = address.key or ""
        replaces_array = key in result.arrays and len(bundle.arrays) == 1
        result = result.only(lambda name, key=key: name != key) if replaces_array else result.without(key)  # type: ignore[misc]
        result = result.merged(bundle.under(key))
    if existing is None:
        return result
    result.require_intact()
    # A replaced array still runs over the axes that the file gave its key, unless it says otherwise or cannot.
    lengths = existing.axis_lengths()
    axes = {
        key: labels
        for key, labels in existing.axes.items()
        if key in result.arrays and key not in result.axes
        if may_match(result.arrays[key].spec.shape[: len(labels)], tuple(lengths.get(each or "") for each in labels))
    }
    names = {label: key for label, key in existing.names.items() if key in result.arrays}
    return result.replace(
        conventions=existing.conventions, axes={**result.axes, **axes}, names={**result.names, **names}
    )


def _format_for(address: Address, options: WriteOptions) -> Format:
    """A file that gains a key keeps the format that it has."""
    if address.key is not None and options.format is None and _has_content(address.path):
        return output_format(address.path, Reader().bundle(Address(address.path)).conventions.format)
    return output_format(address.path, options.format)


def _has_content(path: str) -> bool:
    return path != "-" and is_file(path) and os.path.getsize(path) > 0


def _write(bundle: Bundle, format: Format, draft: str, name: str, options: WriteOptions) -> None:
    assert format.write
    same_format = bundle.conventions.format == format.name
    compress = options.compress or ("fast" if same_format and bundle.conventions.compressed else "none")
    _require_space(bundle, draft, name, compress)
    with keeping_unread(name):
        format.write(bundle, Output(draft, name, options, compress, same_format))


def _require_space(bundle: Bundle, draft: str, name: str, compress: str) -> None:
    size = sum(source.spec.nbytes or 0 for source in bundle.arrays.values())
    least = size if compress == "none" else size // BEST_COMPRESSION
    disk = os.statvfs(draft)
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and least > free:
        raise ResourceError(f"{name} needs at least {format_size(least)}, and its disk has {format_size(free)} free.")


def note_dropped(bundle: Bundle, copied: Collection[str] = (), *, attrs: bool = True) -> None:
    """Say which unreadable members, and with `attrs` which attributes, the output goes without."""
    dropped = [f"'{key}' ({member.reason})" for key, member in bundle.opaque.items() if key not in copied]
    if dropped:
        note(f"left out of this format: {format_list(dropped, 6)}.")
        record_left_out(bundle.origin, format_list(dropped, 6))
    owners = [path or "/" for path, values in bundle.attrs.items() if any("encoding-" not in name for name in values)]
    if attrs and owners:
        note(f"this format has no attributes, so those of {format_list(owners, 6)} are left out.")


@contextmanager
def _translated(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise FileError(f"cannot write {name}: {reason}.") from error
