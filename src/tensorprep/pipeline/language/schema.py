"""A JSON Schema for pipeline files, derived from the ops' declarations."""

from __future__ import annotations

from typing import Any

from tensorprep.io.registry import writable_formats
from tensorprep.ops.base.kinds import FLAG, OPERAND_KINDS, Kind
from tensorprep.ops.base.op import REQUIRED, Op, Param
from tensorprep.ops.registry import find_op, op_names
from tensorprep.pipeline.language.chain import OUTPUT_KEYS
from tensorprep.pipeline.language.jobs import JOB_KEYS, SHARED_KEYS

Schema = dict[str, Any]
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_SCALAR = {"type": ["string", "number", "boolean"]}
_TEXT = {"type": "string"}


def build_schema() -> Schema:
    job = {
        "vars": {"description": "Values for ${name}, which --set overrides.", "type": ["object", "null"]},
        "device": {"description": "Where ops run.", "type": "string", "pattern": r"^(cpu|auto|cuda(:[0-9]+)?)$|\$\{"},
        "foreach": {"description": "A glob or a list. Sets ${path}, ${stem} and ${i}.", "type": ["string", "array"]},
        "input": _reference("load"),
        "steps": {"anyOf": [{"type": ["array", "null"], "items": _reference("step")}, _VARIABLE]},
        "output": _reference("save"),
    }
    jobs = {
        "description": "Pipelines by name, ordered by the files that they read and write.",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": _closed_object(job),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "tensorprep pipeline",
        **_closed_object({**job, "jobs": jobs}),
        "dependencies": {"jobs": {"properties": {key: False for key in JOB_KEYS if key not in SHARED_KEYS}}},
        "definitions": {
            "load": _load_schema(),
            "save": _save_schema(),
            "step": _step_schema([find_op(name) for name in op_names()]),
        },
    }


def _load_schema() -> Schema:
    named = {"type": "object", "additionalProperties": _TEXT}
    return {"description": "FILE, FILE:KEY, or a mapping of names to those.", **_one_or_list({"anyOf": [_TEXT, named]})}


def _save_schema() -> Schema:
    keys = {name: _value_schema(kind) for name, kind in OUTPUT_KEYS.items()}
    keys |= {"path": _TEXT, "format": {"anyOf": [{"enum": writable_formats()}, _VARIABLE]}}
    return {
        "description": "FILE or FILE:KEY.",
        **_one_or_list({"anyOf": [_TEXT, _closed_object(keys, required=["path"])]}),
    }


def _step_schema(ops: list[type[Op]]) -> Schema:
    steps = {"load": _reference("load"), "save": _reference("save"), **{op.name: _op_schema(op) for op in ops}}
    bare = [op.name for op in ops if not _required_names(op)]
    return {"anyOf": [{"enum": bare}, {**_closed_object(steps), "minProperties": 1, "maxProperties": 1}, _VARIABLE]}


def _op_schema(op: type[Op]) -> Schema:
    params, required = op.params(), _required_names(op)
    spellings = [{name: name for name in params}]
    spellings += [{**spellings[0], name: param.alias} for name, param in params.items() if param.alias]
    forms = [
        _closed_object(
            {keys[name]: _param_schema(param) for name, param in params.items()},
            required=[keys[name] for name in required],
        )
        for keys in spellings
    ]
    forms.append(_VARIABLE)
    forms += [_param_schema(param) for name, param in params.items() if param.main and set(required) <= {name}]
    return {"description": op.help(), "anyOf": forms if required else [*forms, {"type": "null"}]}


def _param_schema(param: Param) -> Schema:
    value = _value_schema(param.kind)
    return {"description": param.help, **(_one_or_list(value) if param.repeated else value)}


def _value_schema(kind: Kind) -> Schema:
    """Return a value's schema. Text is always allowed: an editor may read `1e4` or `10:20` otherwise than the op."""
    if kind.choices:
        return {"anyOf": [{"enum": list(kind.choices)}, _VARIABLE]}
    if kind.takes_mapping:
        return {"type": ["string", "array", "object"]}
    if kind is FLAG:
        return {"anyOf": [{"type": "boolean"}, {"enum": [0, 1, "true", "false", "yes", "no", "on", "off"]}, _VARIABLE]}
    takes_list = kind in OPERAND_KINDS or kind.annotation.startswith(("Sequence", "Index"))
    return {"anyOf": [_SCALAR, {"type": "array"}]} if takes_list else _SCALAR


def _required_names(op: type[Op]) -> list[str]:
    return [name for name, param in op.params().items() if param.default is REQUIRED]


def _closed_object(properties: Schema, required: list[str] | None = None) -> Schema:
    needed = {"required": required} if required else {}
    return {"type": "object", "properties": properties, "additionalProperties": False, **needed}


def _one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
