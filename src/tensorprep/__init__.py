"""Prepare dense tensors and sparse matrices, on CPU or GPU: `load`, `save`, `run`, and a function for each op.

Names are resolved on first use, so that the command line does not pay for them. `__init__.pyi` has their types.
"""

from importlib import import_module

__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    if name == "__all__":
        return import_module("tensorprep.api.exports").public_names()
    if name.startswith("_") or name in ("api", "backend", "cli", "engine", "io", "model", "ops", "pipeline"):
        raise AttributeError(f"module 'tensorprep' has no attribute '{name}'")
    return globals().setdefault(name, import_module("tensorprep.api.exports").resolve(name))


def __dir__() -> list[str]:
    return ["__version__", *import_module("tensorprep.api.exports").public_names()]
