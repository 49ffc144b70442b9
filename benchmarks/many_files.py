"""A `foreach` over many small files, against a shell loop of the equivalent script, and its rerun with no change."""

import argparse
import json
import shlex
import shutil
import tempfile
from pathlib import Path

from measure import cost, median, python, tensorprep

FILES = 1000
REPEATS = 3

MAKE_INPUTS = """
import pathlib, sys
import numpy as np, scipy.sparse as sp
pathlib.Path("raw").mkdir()
rng = np.random.default_rng(0)
for i in range(int(sys.argv[1])):
    matrix = sp.random_array((200, 200), density=0.05, format="coo", dtype=np.float32, rng=rng)
    sp.save_npz(f"raw/{i:04d}.npz", matrix, compressed=False)
"""
SCRIPT = """
import sys
import scipy.sparse as sp
sp.save_npz(sys.argv[2], sp.load_npz(sys.argv[1]).tocsr(), compressed=False)
"""
PIPELINE = """
foreach: raw/*.npz
input: ${path}
steps:
  - to-csr
output: ours/${stem}.npz
"""
COMPARE = """
import pathlib
import scipy.sparse as sp
for path in pathlib.Path("theirs").iterdir():
    theirs, ours = sp.load_npz(path), sp.load_npz(f"ours/{path.name}")
    assert (ours.format, ours.dtype) == (theirs.format, theirs.dtype) and not (ours != theirs).nnz, path
"""


def measure(folder: Path, files: int = FILES, sample: int | None = None) -> dict:
    """Whole-process seconds. With `sample`, the loop does only that many files, and its time is scaled up."""
    looped = min(sample or files, files)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        cost(python("-c", MAKE_INPUTS, files), scratch)
        (scratch / "script.py").write_text(SCRIPT)
        (scratch / "many.yaml").write_text(PIPELINE)
        loop = _loop_seconds(scratch, looped) * files / looped
        parallel = median([_first_run(scratch, "--jobs 2") for _ in range(REPEATS)]).seconds
        first = median([_first_run(scratch, "") for _ in range(REPEATS)]).seconds
        # The first rerun is the slowest, since it hashes again the outputs that were too new to trust by time.
        rerun = cost(tensorprep("run many.yaml"), scratch).seconds
        cost(python("-c", COMPARE), scratch)
    return {
        "files": files,
        "files_looped": looped,
        "loop_seconds": loop,
        "foreach_seconds": first,
        "two_jobs_seconds": parallel,
        "rerun_seconds": rerun,
        "speedup": loop / first,
        "targets_met": loop / first >= 20 and rerun < max(1, first / 5),
    }


def _loop_seconds(folder: Path, count: int) -> float:
    (folder / "theirs").mkdir()
    script = shlex.join(python("script.py"))
    loop = f'for name in $(ls raw | head -n {count}); do {script} "raw/$name" "theirs/$name"; done'
    return cost(["sh", "-ec", loop], folder).seconds


def _first_run(folder: Path, options: str):
    for made in ("ours", ".tensorprep"):
        shutil.rmtree(folder / made, ignore_errors=True)
    return cost(tensorprep(f"run many.yaml {options}"), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()), help="where the files are made")
    parser.add_argument("--files", type=int, default=FILES)
    parser.add_argument("--sample", type=int, help="loop over only this many files, and scale the time up")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.folder, arguments.files, arguments.sample), indent=2))


if __name__ == "__main__":
    main()
