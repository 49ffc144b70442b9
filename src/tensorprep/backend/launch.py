"""The table of the kernels in `kernels.cu`, and compiling and launching their instances.

CuPy checks neither the number nor the size of a kernel's arguments. So each instance gets an entry point that is
written from the arguments' own types, and the compiler checks those against the kernel.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tensorprep.backend.arrays import array_module
from tensorprep.model.tensors import Array

KERNELS = {
    "first_true": "# u1 i8",
    "first_out_of_bounds": "# I # i8",
    "reshape": "# I I # # # # # # # # # # # J",
    "indptr_from_sorted": "# I # # i8",
    "pack_keys": "# I J # i8",
    "order_keys": "# i8 i8 # i8 i8",
    "unpack_entries": "# i8 i8 i8 W # I I W i8 W",
    "gather_rows": "# W I # # # W",
    "scatter_rows": "# W I # # # W",
    "gather_segments": "# W i8 i8 # W",
    "repeat_segments": "# W i8 # W",
    "segment_sums": "# F i8 # f8 f8",
    "add_at_sorted": "# I f8 f8",
    "multiply_compressed": "# F I i8 F # # # F",
}
"""Each kernel's parameters: `#` for an integer, and for an array its dtype or a letter from `_CHOICES`."""
WORDS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}
"""The dtype as which so many bytes are moved."""
OPTIONS = ("--std=c++17", "--fmad=false")
"""A fused multiply-add would round sums differently from the CPU."""

_CHOICES = {"I": ("i4", "i8"), "J": ("i4", "i8"), "F": ("f4", "f8"), "W": tuple(WORDS.values())}
_C_TYPES = {
    "#": "Int",
    "i4": "int*",
    "i8": "Int*",
    "f4": "float*",
    "f8": "double*",
    "u1": "unsigned char*",
    "u2": "unsigned short*",
    "u4": "unsigned*",
    "u8": "Unsigned*",
    "c16": "Word16*",
}
_THREADS_PER_BLOCK, _MAX_BLOCKS = 256, 1 << 16


class Instance(NamedTuple):
    kernel: str
    types: tuple[str, ...]

    @property
    def name(self) -> str:
        return "_".join([self.kernel, *(code for code in self.types if code != "#")])

    @property
    def entry_point(self) -> str:
        parameters = ", ".join(f"{_C_TYPES[code]} a{number}" for number, code in enumerate(self.types))
        arguments = ", ".join(f"a{number}" for number in range(len(self.types)))
        return f'extern "C" __global__ void {self.name}({parameters}) {{ {self.kernel}({arguments}); }}\n'


def list_instances(kernel: str) -> Iterator[Instance]:
    parameters = KERNELS[kernel].split()
    letters = [letter for letter in _CHOICES if letter in parameters]
    for codes in product(*(_CHOICES[letter] for letter in letters)):
        chosen = dict(zip(letters, codes, strict=True))
        yield Instance(kernel, tuple(chosen.get(parameter, parameter) for parameter in parameters))


@cache
def read_source() -> str:
    with open(os.path.join(os.path.dirname(__file__), "kernels.cu"), encoding="utf-8") as file:
        return file.read()


def launch(kernel: str, count: int, *arguments: Array | int) -> None:
    """Start a kernel whose loop runs to `count`, on the current stream. Its arrays must be contiguous."""
    if not count:
        return
    given = [np.int64(each) if isinstance(each, int | np.integer) else each for each in (count, *arguments)]
    arrays = [each for each in given if not isinstance(each, np.integer)]
    assert all(array.flags.c_contiguous for array in arrays), "a kernel sees only an array's address"
    types = tuple("#" if isinstance(each, np.integer) else each.dtype.str[1:] for each in given)
    blocks = min(-(-count // _THREADS_PER_BLOCK), _MAX_BLOCKS)
    _compile(array_module(arrays[0]), Instance(kernel, types))((blocks,), (_THREADS_PER_BLOCK,), tuple(given))


@cache
def _compile(cupy: Any, instance: Instance) -> Any:
    """Return the kernel. CuPy compiles it for each GPU at its first launch, and keeps the result on disk."""
    assert instance in list_instances(instance.kernel), f"{instance} is not in the table, and so is untested"
    return cupy.RawKernel(read_source() + instance.entry_point, instance.name, options=OPTIONS)
