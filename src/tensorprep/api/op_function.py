"""An op's Python function, derived from its declaration."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from tensorprep.api.arguments import finish_call, python_params, read_arguments
from tensorprep.api.calls import LoggingReporter, Speller, make_settings, translate_errors
from tensorprep.api.gpu_arrays import with_input_gpu
from tensorprep.api.mappings import to_bundle, to_values
from tensorprep.api.values import Lazy, Value, find_gpus, is_frame, is_named
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import UNNAMED, Bundle, Part
from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.table import PANDAS_INDEX, ROWS
from tensorprep.ops.base.kinds import NAMED_ARRAY
from tensorprep.ops.base.op import REQUIRED, Op
from tensorprep.pipeline.builder import StepBuilder
from tensorprep.pipeline.globs import expand_globs_on_disk
from tensorprep.pipeline.steps import Apply, Pipeline, with_saved_fit

_IndexPart: TypeAlias = int | slice | EllipsisType | Sequence[Any] | np.ndarray[Any, Any] | None
Index: TypeAlias = _IndexPart | tuple[_IndexPart, ...]
"""What `numpy.s_[...]` gives."""


def op_function(op: type[Op]) -> Callable[..., Value]:
    signature = _make_signature(op)

    def function(*args: Any, **kwargs: Any) -> Value:
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise UsageError(f"{function.__name__}(): {error}.") from None
        speller = Speller(None if isinstance(given.get("x"), Lazy) else python_params(op), given.values())
        with translate_errors(speller):
            return _call(op, given.pop("x", None), given, given.pop("options", {}), speller)

    function.__name__ = function.__qualname__ = op.name.replace("-", "_")
    function.__module__, function.__doc__ = "tensorprep", op.help()
    vars(function)["__signature__"] = signature
    return function


def _make_signature(op: type[Op]) -> inspect.Signature:
    make = inspect.Parameter
    params = [make("x", make.POSITIONAL_ONLY)] if op.takes_input else []
    for name, (_, declared) in python_params(op).items():
        kind = make.POSITIONAL_OR_KEYWORD if declared.main else make.KEYWORD_ONLY
        params.append(make(name, kind, default=make.empty if declared.default is REQUIRED else declared.default))
    return inspect.Signature([*params, make("options", make.VAR_KEYWORD)])


def _call(op: type[Op], value: Value, given: Mapping[str, Any], options: Mapping[str, Any], speller: Speller) -> Value:
    params = python_params(op)
    joins_files = "with_" in params and params["with_"][1].kind is not NAMED_ARRAY
    if joins_files and "with_" not in given and isinstance(value, list | tuple) and value:
        value, given = value[0], {**given, "with_": list(value[1:])}  # as np.concatenate takes them
    for name in options.keys() - Settings._fields:
        raise UsageError(f"{op.name} has no option '{name}'.", hint=suggest(name, [*params, *Settings._fields]))
    if isinstance(value, Lazy):
        if options:
            raise UsageError(f"`{next(iter(options))}` is a setting of the whole dataset.", hint="Give it to open.")
        return value.apply((op, given), speller)
    gpus = find_gpus([value, *given.values()])
    settings = with_input_gpu(make_settings(options), gpus)
    with Runtime(settings, LoggingReporter(speller)).active() as run:
        if isinstance(fit := given.get("fit"), Lazy):
            given = {**given, "fit": fit.as_fit((op, given))}
        step = Apply(op, read_arguments(op, given))
        parts = _apply(step, to_bundle(value) if op.takes_input else Bundle())
        stays_on_gpu = run.device.gpu and (bool(gpus) or not op.takes_input)
        results = [_to_result(part.bundle, value, gpu=stays_on_gpu) for part in parts]
    if op.parts_are_named:
        names = ["/".join(map(str, part.labels.values())) for part in parts]
        return dict(zip(names, results, strict=True))
    return results if op.output_fields else results[0]


def _apply(step: Apply, bundle: Bundle) -> list[Part]:
    pipeline, reader = expand_globs_on_disk(Pipeline(tuple(with_saved_fit(step)))), Reader()
    StepBuilder(pipeline, reader, planning=True).build(bundle)
    results = StepBuilder(pipeline, reader, planning=False).build(bundle)
    finish_call(results)
    return list(results[0].parts)


def _to_result(bundle: Bundle, given: Value, *, gpu: bool) -> Value:
    """A mapping gives a dict, and so does a data frame, unless the op has computed on the matrix of all its columns."""
    if not is_frame(given):
        return to_values(bundle, named=is_named(given), gpu=gpu)
    from tensorprep.engine.tables import to_table

    table = to_table(bundle)
    is_matrix = UNNAMED in bundle.arrays and not bundle[UNNAMED].columns and len(bundle.data_keys()) == 1
    index = table.indexes.get(ROWS)
    if index and (is_matrix or index == PANDAS_INDEX):
        table = table.with_fields(listed={index: False})
    return to_values(table, named=not is_matrix, gpu=gpu)
