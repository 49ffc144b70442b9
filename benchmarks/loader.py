"""An epoch of an h5ad that is sorted by class: in order, shuffled, and by scDataset and annbatch at equal mixing."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measure import files_of, read_into_cache

BATCH, RUN, WINDOW, CLASSES = 4096, 16, 8192, 50
CELLS, COPY = "cells.h5ad", "shuffled.zarr"


def make_cells(cells: int) -> None:
    import anndata
    import numpy as np
    import scipy.sparse as sp
    from inputs import counts

    kinds = [f"kind{number:02d}" for number in np.arange(cells) * CLASSES // cells]
    anndata.AnnData(sp.csr_matrix(counts(cells)), {"kind": kinds}).write_h5ad(CELLS)


# Each contender imports what it needs and yields None. The clock starts there, and it yields a matrix and classes.


def ours(seed: int | None, size: int) -> Iterator:
    import h5py  # noqa: F401
    import scipy.sparse  # noqa: F401

    from tensorprep import open as open_dataset

    yield None
    with open_dataset(CELLS, ["X", "obs/kind"], memory="512M") as data:
        for batch in data.batches(size, seed=seed, run=RUN, window=WINDOW):
            yield batch["X"], batch["obs/kind"]


def scdataset(size: int, workers: int) -> Iterator:
    import anndata
    import h5py
    from scdataset import BlockShuffling, scDataset
    from torch.utils.data import DataLoader

    yield None
    file = h5py.File(CELLS)
    matrix, kinds = anndata.io.sparse_dataset(file["X"]), file["obs/kind/codes"][:]

    data = scDataset(
        kinds,
        BlockShuffling(block_size=RUN),
        batch_size=size,
        fetch_factor=WINDOW // size,
        fetch_callback=lambda _, rows: (matrix[rows], kinds[rows]),
        batch_callback=lambda fetched, places: [each[places] for each in fetched],
    )
    yield from DataLoader(data, batch_size=None, num_workers=workers)


def open_collection():
    import zarr
    from annbatch import DatasetCollection

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    return DatasetCollection(COPY)


def annbatch_copy() -> Iterator:
    collection = open_collection()
    yield None
    collection.add_adatas([CELLS], shuffle=True)


def annbatch(size: int, run: int) -> Iterator:
    from annbatch import Loader

    collection = open_collection()
    yield None
    options = {"chunk_size": run, "preload_nchunks": WINDOW // run, "shuffle": True, "preload_to_gpu": False}
    for batch in Loader(batch_size=size, to=None, **options).use_collection(collection):
        yield batch["X"], batch["obs"]["kind"].cat.codes.to_numpy()


def time_epoch(batches: Iterator) -> dict:
    """The entropy is in bits, and is worked out once the clock has stopped."""
    import numpy as np

    next(batches)
    start, cpu, entries, classes = time.perf_counter(), sum(os.times()[:4]), 0, []
    for matrix, kinds in batches:
        entries += matrix.nnz
        classes.append(kinds)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    shares = [np.unique(np.asarray(kinds), return_counts=True)[1] / len(kinds) for kinds in classes]
    entropy = float(np.mean([-(each * np.log2(each)).sum() for each in shares] or [0]))
    peak_mib = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return {"seconds": seconds, "cpu": cpu, "peak_mib": peak_mib, "entropy": entropy, "entries": entries}


def call(python: str, expression: str, folder: Path) -> dict:
    """Evaluate an expression of this module in a process of its own."""
    code = f"from loader import *; print(json.dumps({expression}))"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)}
    command = [python, "-W", "ignore", "-c", code]
    output = subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def evict(path: Path) -> None:
    os.sync()  # pages that are not yet written would stay
    for file in files_of(path):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def has_module(python: str, name: str) -> bool:
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({name!r}))"
    found = not subprocess.run([python, "-c", code], check=False).returncode
    if not found:
        print(f"{name} is skipped, as {python} lacks it.", file=sys.stderr)
    return found


def measure(folder: Path, arguments: argparse.Namespace) -> Iterator[str]:
    """Yield the rows of a table."""
    size, own = arguments.batch, sys.executable
    call(own, f"make_cells({arguments.cells})", folder)
    contenders = {"in order": (own, f"ours(None, {size})", CELLS), "shuffled": (own, f"ours(0, {size})", CELLS)}
    if has_module(arguments.scdataset, "scdataset"):
        contenders["scDataset"] = arguments.scdataset, f"scdataset({size}, {arguments.workers})", CELLS
    if has_module(arguments.annbatch, "annbatch"):
        read_into_cache(folder / CELLS)
        copying = call(arguments.annbatch, "time_epoch(annbatch_copy())", folder)
        yield format_row("annbatch's shuffled copy", "warm", copying)
        for run in (32, 512):
            contenders[f"annbatch, runs of {run}"] = arguments.annbatch, f"annbatch({size}, {run})", COPY
    caches = {"warm": read_into_cache} | ({"cold": evict} if hasattr(os, "posix_fadvise") else {})
    for cache, set_up in caches.items():
        results = {name: [] for name in contenders}
        for turn in range(arguments.runs):
            for name, (python, batches, path) in contenders.items():
                if batches.startswith("ours") or not turn:  # a slow peer runs once
                    set_up(folder / path)
                    results[name].append(call(python, f"time_epoch({batches})", folder))
        if len({each["entries"] for runs in results.values() for each in runs}) != 1:
            raise AssertionError("the contenders read different entries")
        for name, runs in results.items():
            yield format_row(name, cache, {key: statistics.median(each[key] for each in runs) for key in runs[0]})


def format_row(name: str, cache: str, result: dict) -> str:
    figures = "{seconds:.2f} s | {cpu:.2f} s | {peak_mib:,.0f} MiB | {entropy:.2f}".format(**result)
    return f"| {name} | {cache} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()), help="where the files are made")
    parser.add_argument("--cells", type=int, default=375_000, help="each takes 8 kB")
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=0, help="scDataset's. On two cores, they only slow it down")
    for peer in ("scdataset", "annbatch"):
        parser.add_argument(f"--{peer}", default=sys.executable, metavar="PYTHON", help="an interpreter that has it")
    arguments = parser.parse_args()
    print("| Loader | Cache | Time | Processor | Peak | Entropy |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        for row in measure(Path(name), arguments):
            print(row, flush=True)


if __name__ == "__main__":
    main()
