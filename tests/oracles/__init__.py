"""For each op, a way to draw a command and what NumPy says it should write.

Each module here holds the oracles of the module of that name in `tensorprep.ops`. To add one, write a function that
takes a `Draw` and returns a `Case`, and decorate it with `@oracle(NAME)`. `values.py` is a short example.
"""

from importlib import import_module
from pkgutil import iter_modules

from oracles.base import ORACLES, Draw

__all__ = ["ORACLES", "Draw"]

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
