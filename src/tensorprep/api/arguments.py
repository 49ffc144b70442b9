"""The arguments of an op's function as its parameters, and what is left to do once it has run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorprep.api.gpu_arrays import find_gpu, to_cupy
from tensorprep.api.mappings import has_axes, to_bundle
from tensorprep.api.values import Lazy, to_source
from tensorprep.io.registry import WriteOptions
from tensorprep.io.writing import write_all
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.indexing import IndexItem, index_array
from tensorprep.model.number_lists import exact_array
from tensorprep.model.tensors import Dense
from tensorprep.ops.base.kinds import FILE, INDEX, NAME, NAMED_ARRAY, OPERAND_KINDS, REFERENCE, TABLE, Kind, to_list
from tensorprep.ops.base.op import Op, Origin, Param, attribute_name
from tensorprep.ops.shared.operands import Inline
from tensorprep.pipeline.builder import StepResult
from tensorprep.pipeline.runner import verify_step

_COMMAND_LINE_ONLY = ("json",)


def python_params(op: type[Op]) -> dict[str, tuple[str, Param]]:
    """Return the parameters by Python name, the main one first, each with the name that it has elsewhere."""
    ordered = sorted(op.params().items(), key=lambda item: not item[1].main)
    return {attribute_name(name): (name, declared) for name, declared in ordered if name not in _COMMAND_LINE_ONLY}


def read_arguments(op: type[Op], given: Mapping[str, Any]) -> dict[str, Any]:
    params, values = python_params(op), {}
    for python_name, argument in given.items():
        name, declared = params[python_name]
        if argument is not None or declared.kind is INDEX:
            with error_context(f"`{python_name}`"):
                values[name] = _read_argument(declared, argument)
    op.require(values)
    return values


def _read_argument(declared: Param, argument: Any) -> Any:
    kind = declared.kind
    if kind is INDEX and not isinstance(argument, str):
        return tuple(map(read_index_item, argument if isinstance(argument, tuple) else (argument,)))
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
    if has_axes(argument) or isinstance(argument, Lazy):
        bundle = to_bundle(argument)
        return Origin(bundle, bundle.default_key("Pick one column"))
    if not isinstance(argument, list | tuple | range | int | float):
        return to_source(argument)
    return Inline(Dense(exact_array([argument] if isinstance(argument, int | float) else argument)))


def _read_named_array(name: str, argument: Any) -> Any:
    if isinstance(argument, str | os.PathLike):
        return NAMED_ARRAY.parse(f"{name}={os.fspath(argument)}")
    return NAME.read(name), _read_operand(NAMED_ARRAY, argument)


def read_index_item(item: Any) -> IndexItem:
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


def finish_call(results: Sequence[StepResult]) -> None:
    """Let an op look at its result, as `check` does, and write what it has learnt."""
    result, *saves = results
    verify_step(result)
    for saved in saves:
        write_all(saved.outputs, WriteOptions())
