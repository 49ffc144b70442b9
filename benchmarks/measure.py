"""Times whole processes. It imports nothing large, since a child's peak memory starts from its parent's."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Cost(NamedTuple):
    seconds: float
    peak_mib: float


def tensorprep(arguments: str) -> list[str]:
    return [sys.executable, "-m", "tensorprep", *shlex.split(arguments), "--quiet"]


def python(*arguments: object) -> list[str]:
    return [sys.executable, "-W", "ignore", *map(str, arguments)]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def files_of(path: Path) -> list[Path]:
    return [file for file in [path, *path.rglob("*")] if file.is_file()]


def read_into_cache(path: Path) -> None:
    """Read a file or folder, so that no contender waits on the disk for it."""
    for file in files_of(path):
        with file.open("rb") as source, open(os.devnull, "wb") as sink:
            shutil.copyfileobj(source, sink, 1 << 20)


def cost(command: list[str], folder: Path, output: str | None = None) -> Cost:
    if output:
        remove(folder / output)
    os.sync()  # or the kernel would throttle this process for what the last one wrote
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
