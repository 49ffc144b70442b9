"""What `import tensorprep` offers."""

from __future__ import annotations

from importlib import import_module

from tensorprep.api.op_function import op_function
from tensorprep.ops.registry import builtin_names, find_op, op_names

EXPORTS = {
    "tensorprep.api.files": ("load", "run", "save"),
    "tensorprep.api.dataset": ("Dataset", "open"),
    "tensorprep.api.batches": ("Batches",),
    "tensorprep.model.errors": (
        "CheckError",
        "DataError",
        "FileError",
        "ResourceError",
        "TensorprepError",
        "UsageError",
    ),
    "tensorprep.pipeline.tasks.results": ("RunResult", "TaskResult"),
    "tensorprep.model.tensors": ("Compressed", "Coo", "RowSparse"),
}


def public_names() -> list[str]:
    return sorted(
        [*(name for names in EXPORTS.values() for name in names), *(name.replace("-", "_") for name in op_names())]
    )


def resolve(name: str) -> object:
    for module, names in EXPORTS.items():
        if name in names:
            return getattr(import_module(module), name)
    op_name = name.replace("_", "-")
    if op_name in builtin_names() or op_name in op_names():
        return op_function(find_op(op_name))
    raise AttributeError(f"module 'tensorprep' has no attribute '{name}'")
