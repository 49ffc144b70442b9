"""An op's Python function, derived from its declaration."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from keyword import iskeyword
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from tensorprep.api.calls import LoggingReporter, dtype_name, our_errors, settings_from
from tensorprep.api.values import Value, as_bundle, as_source, as_value, is_named, on_gpu
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.errors import UsageError, error_context, suggest
from tensorprep.model.indexing import IndexItem, index_array
from tensorprep.model.tensors import Dense
from tensorprep.ops.base.kinds import FILE, INDEX, OPERAND_KINDS
from tensorprep.ops.base.op import REQUIRED, Op, Param
from tensorprep.ops.shared.operands import Inline, exact_array
from tensorprep.pipeline.steps import Apply, Pipeline
from tensorprep.pipeline.walk import Walk

_IndexPart: TypeAlias = int | slice | EllipsisType | Sequence[Any] | np.ndarray[Any, Any] | None
Index: TypeAlias = _IndexPart | tuple[_IndexPart, ...]
"""What `numpy.s_[...]` gives."""
_COMMAND_LINE_ONLY = ("json",)


def python_params(op: type[Op]) -> dict[str, tuple[str, Param]]:
    """By Python name, the main one first: each parameter with the name that users spell elsewhere."""
    ordered = sorted(op.params().items(), key=lambda item: not item[1].main)
    return {
        f"{name}_" if iskeyword(name) else name.replace("-", "_"): (name, declared)
        for name, declared in ordered
        if name not in _COMMAND_LINE_ONLY
    }


def op_function(op: type[Op]) -> Callable[..., Value]:
    signature = _signature(op)

    def function(*args: Any, **kwargs: Any) -> Value:
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise UsageError(f"{function.__name__}(): {error}.") from None
        with our_errors():
            return _call(op, given.pop("x", None), given, given.pop("options", {}))

    function.__name__ = function.__qualname__ = op.name.replace("-", "_")
    function.__module__, function.__doc__ = "tensorprep", op.help()
    vars(function)["__signature__"] = signature
    return function


def _signature(op: type[Op]) -> inspect.Signature:
    make = inspect.Parameter
    params = [make("x", make.POSITIONAL_ONLY)] if op.takes_input else []
    for name, (_, declared) in python_params(op).items():
        kind = make.POSITIONAL_OR_KEYWORD if declared.main else make.KEYWORD_ONLY
        params.append(make(name, kind, default=make.empty if declared.default is REQUIRED else declared.default))
    return inspect.Signature([*params, make("options", make.VAR_KEYWORD)])


def _call(op: type[Op], value: Value, given: Mapping[str, Any], options: Mapping[str, Any]) -> Value:
    params = python_params(op)
    if "with_" in params and "with_" not in given and isinstance(value, list | tuple) and value:
        value, given = value[0], {**given, "with_": list(value[1:])}  # as np.concatenate takes them
    for name in options.keys() - Settings._fields:
        raise UsageError(f"{op.name} has no option '{name}'.", hint=suggest(name, [*params, *Settings._fields]))
    gpu = any(map(on_gpu, [value, *given.values()]))
    settings = settings_from({"device": "cuda" if gpu else None, **options})
    with Runtime(settings, LoggingReporter()).active() as run:
        values = {}
        for python_name, argument in given.items():
            name, declared = params[python_name]
            if argument is not None or declared.kind is INDEX:
                with error_context(python_name):
                    values[name] = _parsed(declared, argument)
        op.require(values)
        start = as_bundle(value) if op.takes_input else Bundle()
        pipeline, reader = Pipeline((Apply(op, values),)), Reader()
        Walk(pipeline, reader, planning=True).visits(start)
        (visit,) = Walk(pipeline, reader, planning=False).visits(start)
        for bound, parts in visit.ops:
            for part in parts:
                bound.verify(part.bundle)
        stays = run.device.gpu and (gpu or not op.takes_input)
        results = [_result(part, named=is_named(value), gpu=stays) for part in visit.parts]
    if "split" in op.labels:
        return {part.labels["split"]: result for part, result in zip(visit.parts, results, strict=True)}
    return results if op.labels else results[0]


def _result(part: Part, *, named: bool, gpu: bool) -> Value:
    values = {key: as_value(source, gpu=gpu) for key, source in part.bundle.arrays.items()}
    return values if named or len(values) != 1 else next(iter(values.values()))


def _parsed(declared: Param, argument: Any) -> Any:
    """Arrays and indices are taken as they are. Anything else goes through the same parser as text."""
    if declared.kind is INDEX and not isinstance(argument, str):
        return tuple(map(_index_item, argument if isinstance(argument, tuple) else (argument,)))
    if declared.kind not in OPERAND_KINDS:
        pairs = isinstance(argument, Mapping)
        return declared.parse([f"{old}={new}" for old, new in argument.items()] if pairs else _as_text(argument))
    several = isinstance(argument, list | tuple) and not all(isinstance(item, int | float | list) for item in argument)
    several = several or (declared.kind is FILE and isinstance(argument, list | tuple))
    if declared.repeated:
        return tuple(_operand(declared, item) for item in (argument if several else [argument]))
    return _operand(declared, argument)


def _operand(declared: Param, argument: Any) -> Any:
    if isinstance(argument, str | os.PathLike):
        return declared.kind.parse(os.fspath(argument))
    if declared.kind is FILE:
        return as_bundle(argument)
    if not isinstance(argument, list | tuple | range | int | float):
        return as_source(argument)
    return Inline(Dense(exact_array([argument] if isinstance(argument, int | float) else argument)))


def _as_text(argument: Any) -> Any:
    argument = argument.tolist() if isinstance(argument, np.ndarray) else argument
    if isinstance(argument, list | tuple | range):
        return [_as_text(item) for item in argument]
    return "-1" if argument is None else dtype_name(argument)


def _index_item(item: Any) -> IndexItem:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        if not all(bound is None or isinstance(bound, int | np.integer) for bound in bounds):
            raise UsageError(f"the bounds of a range are whole numbers, not {item}.")
        return item
    array = index_array(item.get() if on_gpu(item) else item)
    if array.ndim == 0 and array.dtype == bool:
        raise UsageError("a lone True or False is not an index.", hint="Use None to add an axis.")
    return array if array.ndim else int(array)
