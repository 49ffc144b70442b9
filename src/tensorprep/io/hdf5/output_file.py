"""Creates and closes an HDF5 file so that a full disk is an error, and not a crash.

HDF5 survives a failed write of values, and a failed flush. It crashes if the write was its own idea: emptying a buffer
as a dataset is freed, or evicting metadata from its cache. So there are no buffers, and only `trim_cache` evicts.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress

import h5py

from tensorprep.io.hdf5.nodes import HDF5_ERRORS, MAX_CACHED_ENTRIES

_CACHE_BYTES = 2 << 20
"""As HDF5 counts them, which is several times less than they take in memory."""
_OFF = 0


def group_properties(kind: h5py.h5p.PropClassID, track_order: bool) -> h5py.h5p.PropCreateID:
    """Return the creation properties of a group, or of a file for its root group."""
    properties = h5py.h5p.create(kind)
    properties.set_obj_track_times(False)
    if track_order:
        order = h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED
        properties.set_link_creation_order(order)
        properties.set_attr_creation_order(order)
    return properties


def create_file(path: str, user_block_size: int, track_order: bool, newer_layout: bool) -> h5py.File:
    """Return an empty file, which must be closed by `finish_file` or `abandon_file`."""
    creation = group_properties(h5py.h5p.FILE_CREATE, track_order)
    creation.set_userblock(user_block_size)
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_fapl_sec2()
    oldest = h5py.h5f.LIBVER_V18 if newer_layout else h5py.h5f.LIBVER_EARLIEST
    access.set_libver_bounds(oldest, h5py.h5f.LIBVER_LATEST)
    access.set_file_locking(False, False)
    access.set_alignment(1 << 16, 64)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0)
    access.set_mdc_config(_cache_settings(access.get_mdc_config(), _CACHE_BYTES, evictions=False))
    file = h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_TRUNC, creation, access))
    # ext4 starts to write out a truncated file when it is first closed, so let that be while it is still empty.
    os.close(os.open(path, os.O_RDONLY))
    return file


def trim_cache(file: h5py.File) -> None:
    """Write out and evict the cached metadata, which includes text of variable length, if there is much of it."""
    _, _, size, entries = file.id.get_mdc_size()
    if size > _CACHE_BYTES or entries > MAX_CACHED_ENTRIES:
        file.flush()
        # The cache evicts when it is first used after being made smaller.
        file.id.set_mdc_config(_cache_settings(file.id.get_mdc_config(), _CACHE_BYTES // 32, evictions=True))
        h5py.h5o.get_info(file.id)
        file.id.set_mdc_config(_cache_settings(file.id.get_mdc_config(), _CACHE_BYTES, evictions=False))


def _cache_settings(settings: h5py.h5ac.CacheConfig, size: int, *, evictions: bool) -> h5py.h5ac.CacheConfig:
    settings.incr_mode = settings.flash_incr_mode = settings.decr_mode = _OFF
    settings.set_initial_size, settings.initial_size, settings.min_size = True, size, size
    settings.evictions_enabled = evictions
    return settings


def finish_file(file: h5py.File) -> None:
    try:
        file.flush()
    except BaseException:
        abandon_file(file)
        raise
    file.close()


def abandon_file(file: h5py.File) -> None:
    """Close a file that is not wanted. HDF5 insists on writing what it has cached, so that goes where there is room."""
    with open(os.devnull, "r+b") as nowhere:
        os.dup2(nowhere.fileno(), file.id.get_vfd_handle(), inheritable=False)
    with suppress(*HDF5_ERRORS):
        file.close()


def system_error(error: Exception) -> OSError | None:
    """Return the failure of the operating system behind an error of h5py, which may give it only in words."""
    if number := re.search(r"errno = (\d+)", str(error)):
        return OSError(int(number[1]), str(error))
    return error if isinstance(error, OSError) and error.errno else None
