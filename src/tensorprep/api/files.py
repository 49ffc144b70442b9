"""`load`, `save` and `run`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from tensorprep.api.calls import LoggingReporter, Options, Speller, make_settings, to_path, translate_errors
from tensorprep.api.chain import require_nothing_lost
from tensorprep.api.gpu_arrays import with_input_gpu
from tensorprep.api.mappings import to_bundle, to_values
from tensorprep.api.values import Lazy, Value, find_gpus, is_named
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import COMPRESSION_LEVELS, WriteOptions
from tensorprep.io.writing import check_output, note_dropped, write_all
from tensorprep.model.scalars import parse_size
from tensorprep.ops.base.kinds import DTYPE, choice
from tensorprep.pipeline.tasks import driver
from tensorprep.pipeline.tasks.results import RunResult

Path = str | os.PathLike[str]


def load(address: Path | Lazy, **options: Unpack[Options]) -> Value:
    """Return the one array of `FILE:KEY`, `FILE` or a dataset, or else a dict of them. On a GPU with `device`."""
    speller = Speller(None if isinstance(address, Lazy) else (), [address])
    with translate_errors(speller), Runtime(_settings_for(address, options), LoggingReporter(speller)).active() as run:
        bundle = address.to_bundle() if isinstance(address, Lazy) else Reader().bundle(parse_address(to_path(address)))
        bundle.require_intact()
        note_dropped(bundle, attrs=False)
        return to_values(bundle, named=False, gpu=run.device.gpu)


def save(
    value: Value,
    address: Path,
    *,
    format: str | None = None,
    compress: str | None = None,
    index_dtype: DTypeLike | None = None,
    shard_size: int | str | None = None,
    **options: Unpack[Options],
) -> None:
    """Write an array, a mapping of names to arrays, or a dataset, to `FILE` or `FILE:KEY`: whole, or not at all."""
    how = WriteOptions(format)
    if compress is not None:
        how = how._replace(compress=choice(*COMPRESSION_LEVELS).read(compress))
    if index_dtype is not None:
        how = how._replace(index_dtype=np.dtype(choice("int32", "int64").read(DTYPE.read(index_dtype))))
    if shard_size is not None:
        how = how._replace(shard_size=parse_size(str(shard_size)))
    speller = Speller(None if isinstance(value, Lazy) else WriteOptions._fields, [address, value])
    with translate_errors(speller):
        settings = with_input_gpu(_settings_for(value, options), find_gpus(value))
        with Runtime(settings, LoggingReporter(speller)).active():
            target, bundle = parse_address(to_path(address)), to_bundle(value)
            require_nothing_lost(target)
            check_output(target, bundle, how)
            write_all([(target, bundle)], how)


def _settings_for(value: Value, options: Options) -> Settings:
    """A dataset brings the options that it was opened with, also in a mapping."""
    datasets = [each for each in (value.values() if is_named(value) else [value]) if isinstance(each, Lazy)]
    return make_settings({**(datasets[0].settings if datasets else {}), **options})


def run(
    pipeline: Path | Mapping[str, Any],
    vars: Mapping[str, object] | None = None,
    *,
    force: bool = False,
    keep_going: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> RunResult:
    """Run a YAML file, or the mapping that one would hold, skipping what is up to date.

    A task's error is raised, unless `keep_going` leaves it in the result.
    """
    how = driver.RunOptions(force=force, keep_going=keep_going, jobs=jobs, scheduler=scheduler)
    speller = Speller(("force", "keep_going", "jobs", "scheduler"), [pipeline, vars])
    with translate_errors(speller):
        return driver.run(
            pipeline if isinstance(pipeline, Mapping) else to_path(pipeline),
            vars,
            how,
            make_settings(options),
            LoggingReporter(speller),
        )
