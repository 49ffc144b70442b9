"""An op's Python function, derived from its declaration."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from tensorprep.api.calls import LoggingReporter, Speller, make_settings, translate_errors
from tensorprep.api.datasets import has_axes, to_bundle, to_values
from tensorprep.api.gpu_arrays import find_gpu, to_cupy, with_input_gpu
from tensorprep.api.values import Value, find_gpus, is_frame, is_named, to_source
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.reading import Reader
from tensorprep.io.registry import WriteOptions
from tensorprep.io.writing import write_all
from tensorprep.model.bundle import UNNAMED, Bundle, Part
from tensorprep.model.errors import UsageError, error_context, suggest
from tensorprep.model.indexing import IndexItem, index_array
from tensorprep.model.number_lists import exact_array
from tensorprep.model.table import PANDAS_INDEX, ROWS
from tensorprep.model.tensors import Dense
from tensorprep.ops.base.kinds import FILE, INDEX, NAME, NAMED_ARRAY, OPERAND_KINDS, REFERENCE, TABLE, Kind, to_list
from tensorprep.ops.base.op import REQUIRED, Op, Origin, Param, attribute_name
from tensorprep.ops.shared.operands import Inline
from tensorprep.pipeline.builder import StepBuilder
from tensorprep.pipeline.globs import expand_globs_on_disk
from tensorprep.pipeline.runner import verify_step
from tensorprep.pipeline.steps import Apply, Pipeline, with_saved_fit

_IndexPart: TypeAlias = int | slice | EllipsisType | Sequence[Any] | np.ndarray[Any, Any] | None
Index: TypeAlias = _IndexPart | tuple[_IndexPart, ...]
"""What `numpy.s_[...]` gives."""
_COMMAND_LINE_ONLY = ("json",)


def python_params(op: type[Op]) -> dict[str, tuple[str, Param]]:
    """Return the parameters by Python name, the main one first, each with the name that it has elsewhere."""
    ordered = sorted(op.params().items(), key=lambda item: not item[1].main)
    return {attribute_name(name): (name, declared) for name, declared in ordered if name not in _COMMAND_LINE_ONLY}


def op_function(op: type[Op]) -> Callable[..., Value]:
    signature = _make_signature(op)

    def function(*args: Any, **kwargs: Any) -> Value:
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise UsageError(f"{function.__name__}(): {error}.") from None
        speller = Speller(python_params(op), given.values())
        with translate_errors(speller):
            return _call(op, given.pop("x", None), given, given.pop("options", {}), LoggingReporter(speller))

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


def _call(
    op: type[Op], value: Value, given: Mapping[str, Any], options: Mapping[str, Any], reporter: Reporter
) -> Value:
    params = python_params(op)
    joins_files = "with_" in params and params["with_"][1].kind is not NAMED_ARRAY
    if joins_files and "with_" not in given and isinstance(value, list | tuple) and value:
        value, given = value[0], {**given, "with_": list(value[1:])}  # as np.concatenate takes them
    for name in options.keys() - Settings._fields:
        raise UsageError(f"{op.name} has no option '{name}'.", hint=suggest(name, [*params, *Settings._fields]))
    gpus = find_gpus([value, *given.values()])
    settings = with_input_gpu(make_settings(options), gpus)
    with Runtime(settings, reporter).active() as run:
        step = Apply(op, _read_arguments(op, given))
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
    result, *saves = StepBuilder(pipeline, reader, planning=False).build(bundle)
    verify_step(result)
    for saved in saves:
        write_all(saved.outputs, WriteOptions())
    return list(result.parts)


def _read_arguments(op: type[Op], given: Mapping[str, Any]) -> dict[str, Any]:
    params, values = python_params(op), {}
    for python_name, argument in given.items():
        name, declared = params[python_name]
        if argument is not None or declared.kind is INDEX:
            with error_context(f"`{python_name}`"):
                values[name] = _read_argument(declared, argument)
    op.require(values)
    return values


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


def _read_argument(declared: Param, argument: Any) -> Any:
    kind = declared.kind
    if kind is INDEX and not isinstance(argument, str):
        return tuple(map(_read_index_item, argument if isinstance(argument, tuple) else (argument,)))
    if kind is NAMED_ARRAY and isinstance(argument, Mapping):
        return tuple(_read_named_array(name, array) for name, array in argument.items())
    if kind in OPERAND_KINDS:
        if not declared.repeated:
            return _read_operand(kind, argument)
        operands = argument if _is_several_operands(kind, argument) else [argument]
        return tuple(_read_operand(kind, operand) for operand in operands)
    if not declared.repeated:
        return kind.read(argument)
    return tuple(map(kind.read, argument.items() if isinstance(argument, Mapping) else to_list(argument)))


def _is_several_operands(kind: Kind, argument: Any) -> bool:
    """Return whether the argument lists operands, and not the numbers of one."""
    if not isinstance(argument, list | tuple):
        return False
    return kind is FILE or not all(isinstance(item, int | float | list | np.number | np.bool_) for item in argument)


def _read_operand(kind: Kind, argument: Any) -> Any:
    if isinstance(argument, str | os.PathLike):
        return kind.parse(os.fspath(argument))
    if kind is TABLE:
        raise UsageError(f"a {type(argument).__name__} is not the path of a table.")
    if kind in (FILE, REFERENCE):
        return to_bundle(argument)
    if has_axes(argument):
        bundle = to_bundle(argument)
        return Origin(bundle, bundle.default_key("Pick one column"))
    if not isinstance(argument, list | tuple | range | int | float):
        return to_source(argument)
    return Inline(Dense(exact_array([argument] if isinstance(argument, int | float) else argument)))


def _read_named_array(name: str, argument: Any) -> Any:
    if isinstance(argument, str | os.PathLike):
        return NAMED_ARRAY.parse(f"{name}={os.fspath(argument)}")
    return NAME.read(name), _read_operand(NAMED_ARRAY, argument)


def _read_index_item(item: Any) -> IndexItem:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        if not all(bound is None or isinstance(bound, int | np.integer) for bound in bounds):
            raise UsageError(f"the bounds of a range are whole numbers, not {item}.")
        return item
    array = index_array(item if find_gpu(item) is None else to_cupy(item).get())
    if array.ndim == 0 and array.dtype == bool:
        raise UsageError("a lone True or False is not an index.", hint="Use None to add an axis.")
    return array if array.ndim else int(array)
