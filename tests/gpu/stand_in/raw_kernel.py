"""`cupy.RawKernel`, which runs the real source of our kernels on the CPU, built with the undefined-behaviour checks.

That shows their arithmetic and arguments to be right. It shows nothing of races, streams or speed.
"""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tensorprep.backend import launch

from .array import ndarray, unwrap
from .fake_gpu import Hazard, current_gpu

INSTANCES = {each.name: each for kernel in launch.KERNELS for each in launch.list_instances(kernel)}
FLAGS = "-std=c++17 -shared -fPIC -ffp-contract=off -fsanitize=undefined -fno-sanitize-recover=all -Wall -Werror"
GUARD = bytes([0xA5]) * 64


@cache
def build():
    here, kernels = Path(__file__).parent, Path(launch.__file__).parent
    source = '#include "on_host.cpp"\n' + "".join(
        f"{each.entry_point}RUN_GRID({name})\n" for name, each in INSTANCES.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        command = ["c++", *FLAGS.split(), f"-I{here}", f"-I{kernels}", "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


class RawKernel:
    def __init__(self, code, name, options=()):
        assert code == launch.read_source() + INSTANCES[name].entry_point
        self._instance = INSTANCES[name]

    def __call__(self, grid, block, args):
        current_gpu().launch(self._instance.kernel)
        copies, numbers = {}, []
        for argument, code in zip(args, self._instance.types, strict=True):
            if code == "#":
                assert type(argument) is np.int64, "CuPy passes any other scalar in another size"
                numbers.append(int(argument))
            else:
                assert isinstance(argument, ndarray)
                numbers.append(copies.setdefault(id(argument), _Guarded(unwrap(argument))).address)
        backwards = current_gpu().kernels % 2
        run = getattr(build(), f"run_{self._instance.name}")
        run(*grid, *block, backwards, (ctypes.c_int64 * len(numbers))(*numbers))
        for copy in copies.values():
            copy.write_back()


class _Guarded:
    """A copy of an array, aligned as badly as that is, between bytes that show a write beyond it."""

    def __init__(self, values):
        self._values, self._before = values, values.tobytes()
        memory = np.empty(values.nbytes + 2 * len(GUARD) + 16, np.uint8)
        self._memory = memory[(values.ctypes.data - memory.ctypes.data) % 16 :][: len(memory) - 16]
        self._memory[:] = np.frombuffer(GUARD + self._before + GUARD, np.uint8)
        self.address = self._memory.ctypes.data + len(GUARD)

    def write_back(self):
        after = self._memory.tobytes()
        if not (after.startswith(GUARD) and after.endswith(GUARD)):
            raise Hazard("a kernel wrote outside an array")
        if (inside := after[len(GUARD) : -len(GUARD)]) != self._before:
            self._values[...] = np.frombuffer(inside, self._values.dtype).reshape(self._values.shape)
