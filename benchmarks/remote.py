"""A slice of an h5ad and a whole job on it, from a server that delays each request, beside fsspec and a download."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from urllib.request import ProxyHandler, build_opener

from jobs import SIZES
from measure import HERE, cost, median, python, read_into_cache, tensorprep
from whole_jobs import SINGLE_CELL

CELLS = "cells.h5ad"
ANNDATA = """
import anndata, fsspec, h5py
with fsspec.open('$url') as stream, h5py.File(stream) as file:
    obs, var = (anndata.io.read_elem(file[name]) for name in ('obs', 'var'))
    x = anndata.io.sparse_dataset(file['X'])[$start:$stop]
anndata.AnnData(x, obs[$start:$stop], var).write_h5ad('peer.h5ad')"""
H5PY = """
import fsspec, h5py, numpy as np
with fsspec.open('$url') as stream, h5py.File(stream) as file:
    indptr = file['X/indptr'][$start : $stop + 1]
    data, indices = (file[name][indptr[0] : indptr[-1]] for name in ('X/data', 'X/indices'))
np.savez('peer.npz', data=data, indices=indices, indptr=indptr - indptr[0])"""
SLICE_PEERS = {"anndata over fsspec": (ANNDATA, "peer.h5ad"), "h5py over fsspec, X alone": (H5PY, "peer.npz")}
# With the defaults of `aws s3 cp`: ten connections, and parts of 8 MiB.
DOWNLOAD = """
import http.client, os, threading, urllib.parse
from concurrent.futures import ThreadPoolExecutor
url, part, local = urllib.parse.urlsplit('$url'), 8 << 20, threading.local()
def ask(method, **headers):
    local.connection = getattr(local, 'connection', None) or http.client.HTTPConnection(url.netloc)
    local.connection.request(method, url.path, headers=headers)
    return local.connection.getresponse()
def fetch(start):
    os.pwrite(file.fileno(), ask('GET', Range=f'bytes={start}-{start + part - 1}').read(), start)
with open('copy.h5ad', 'wb') as file, ThreadPoolExecutor(10) as threads:
    list(threads.map(fetch, range(0, int(ask('HEAD').headers['Content-Length']), part)))"""
CHECK_SLICE = """
import anndata
ours, peer = map(anndata.read_h5ad, ('ours.h5ad', 'peer.h5ad'))
assert (ours.X != peer.X).nnz == 0 and list(ours.obs_names) == list(peer.obs_names)"""


@contextmanager
def serve(folder: Path, delay: float) -> Iterator[str]:
    with subprocess.Popen(python(HERE / "range_server.py", folder, delay), stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def report(contenders: dict[str, tuple], folder: Path, server: str, repeats: int) -> None:
    """Each contender is a command and its output. They run in turn, and the traffic is that of the last turn."""
    costs, sent = defaultdict(list), {}
    for _ in range(repeats):
        for name, (command, output) in contenders.items():
            costs[name].append(cost(command, folder, output))
            sent[name] = json.load(build_opener(ProxyHandler({})).open(f"{server}/sent"))
        # As our temporary copy is. Freed just before the next download, its memory would favour that one.
        (folder / "copy.h5ad").unlink(missing_ok=True)
    for name in contenders:
        seconds, peak_mib = median(costs[name])
        share = sum(count for *_, count in sent[name]) / (folder / CELLS).stat().st_size
        print(f"| {name} | {seconds:.2f} | {len(sent[name])} | {share:.1%} | {peak_mib:.0f} |", flush=True)


def compare(folder: Path, server: str, cells: int, repeats: int) -> None:
    url, start, stop = f"{server}/{CELLS}", cells // 2, cells // 2 + cells // 100
    print("| Job | Seconds | Requests | Fetched | Peak MiB |\n|---|---|---|---|---|")
    slices = {"slice: tensorprep": (tensorprep(f"slice {url} {start}:{stop} -o ours.h5ad"), "ours.h5ad")}
    for name, (script, output) in SLICE_PEERS.items():
        slices[f"slice: {name}"] = python("-c", Template(script).substitute(url=url, start=start, stop=stop)), output
    report(slices, folder, server, repeats)
    subprocess.run(python("-c", CHECK_SLICE), cwd=folder, check=True)

    steps = Template(SINGLE_CELL.pipeline).substitute(min_cells=SIZES["min_cells"] * cells // 40_000)
    (folder / "remote.yaml").write_text(steps.replace(CELLS, url))
    (folder / "local.yaml").write_text(steps.replace(CELLS, "copy.h5ad").replace("ours.h5ad", "local.h5ad"))
    jobs = {
        "job: from the URL": (tensorprep("run remote.yaml --force"), "ours.h5ad"),
        "download": (python("-c", Template(DOWNLOAD).substitute(url=url)), "copy.h5ad"),
        "job: on the download": (tensorprep("run local.yaml --force"), "local.h5ad"),
    }
    report(jobs, folder, server, repeats)
    subprocess.run(tensorprep("diff ours.h5ad local.h5ad"), cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=125_000, help="8 kB each (default: %(default)s)")
    parser.add_argument("--delay", type=float, default=0.03, help="seconds for each request (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, serve(folder := Path(name), options.delay) as server:
        make = f"import inputs; inputs.write_anndata({str(folder / CELLS)!r}, {options.cells / 4e4})"
        subprocess.run([sys.executable, "-c", make], cwd=HERE, check=True)
        read_into_cache(folder / CELLS)
        compare(folder, server, options.cells, options.repeats)


if __name__ == "__main__":
    main()
