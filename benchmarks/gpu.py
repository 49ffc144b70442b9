"""Each headline op and a five-step pipeline on a GPU, beside cupyx.scipy.sparse, PyTorch and our CPU path."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gpu_peers import COMPONENTS, PEERS
from measure import HERE, Cost, cost, python, tensorprep

from tensorprep.backend import fused, native
from tensorprep.backend.cuda import Cuda
from tensorprep.engine.runtime.context import Runtime, Settings, runtime
from tensorprep.engine.sources.basic import InMemory, drain, load
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.model.errors import ResourceError
from tensorprep.ops.registry import find_op
from tensorprep.pipeline.builder import StepBuilder
from tensorprep.pipeline.steps import Apply, Pipeline

WIDTH = 128
QUERIES = 4096


class Job(NamedTuple):
    input: str
    steps: list[tuple[str, dict[str, str]]]
    traffic: int = 0
    """The bytes that it must read and write on the GPU, where that is what bounds it."""


def jobs(entries: int) -> dict[str, Job]:
    """By the name of the peers' method."""
    reshape = ("reshape-sparse", {"shape": f"{_nodes(entries) // 2},-1"})
    values = [("map", {"function": "log1p"}), ("normalize", {"method": "l1"}), ("cast", {"dtype": "float16"})]
    replace = ("index-copy", {"key": "x", "index": ":index", "new": ":new"})
    search = ("neighbors", {"key": "x", "queries": ":queries", "k": "10"})
    only_x = ("keep", {"keys": "x"})
    return {
        "to_csr": Job("coo.npz", [("to-csr", {})]),
        "reshape_sparse": Job("coo.npz", [reshape], 16 * entries),
        "slice": Job("dense.npz", [only_x, ("slice", {"expr": "::2"})]),
        "index_copy": Job("dense.npz", [replace, only_x], 8 * entries),
        "five_steps": Job("coo.npz", [reshape, ("to-csr", {}), *values]),
        "neighbors": Job("dense.npz", [search, ("keep", {"keys": "distances"}), ("rename", {"pairs": "distances=x"})]),
        "pca": Job("dense.npz", [only_x, ("pca", {"components": str(COMPONENTS)})]),
    }


def _nodes(entries: int) -> int:
    return entries // 20 * 2


def write_inputs(folder: Path, entries: int) -> None:
    rng, nodes, rows = np.random.default_rng(0), _nodes(entries), entries // WIDTH
    row, col = rng.integers(0, nodes, (2, entries), dtype=np.int32)
    data = rng.random(entries, np.float32) + 1
    np.savez(folder / "coo.npz", format=b"coo", shape=(nodes, nodes), row=row, col=col, data=data)
    table, index = data[: rows * WIDTH].reshape(rows, WIDTH), rng.choice(rows, rows // 20 + 1, replace=False)
    queries = rng.random((min(rows, QUERIES), WIDTH), np.float32) + 1
    np.savez(folder / "dense.npz", x=table, index=index, new=-table[: len(index)], queries=queries)


def timed(work: Callable[[], object], runs: int) -> float:
    """The median, after a first run that compiles the kernels. The wait covers every stream, PyTorch's too."""
    wait, times = import_module("cupy").cuda.runtime.deviceSynchronize, []
    for _ in range(runs + 1):
        wait()
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def release_memory() -> None:
    """Each library keeps what it has freed, which the next would then lack."""
    import_module("cupy").get_default_memory_pool().free_all_blocks()
    if find_spec("torch"):
        import_module("torch").cuda.empty_cache()


def copy_bandwidth(nbytes: int, runs: int) -> float:
    """Bytes read and written a second, by a copy within the GPU."""
    with Cuda(0).in_use():
        return 2 * nbytes / timed(import_module("cupy").zeros(nbytes, np.uint8).copy, runs)


def our_kernel_time(job: Job, folder: Path, device: str, runs: int) -> float:
    """From arrays that are on the device already to the last block of the result, which stays there."""
    pipeline = Pipeline(tuple(Apply(find_op(name), find_op(name).parse(given)) for name, given in job.steps))
    with Runtime(Settings(device=device)).active():
        bundle = Reader().bundle(Address(str(folder / job.input)))
        whole = {key: load(source).map_arrays(np.array) for key, source in bundle.arrays.items()}
        bundle = bundle.with_arrays(
            {key: InMemory(each.map_arrays(runtime().device.put)) for key, each in whole.items()}
        )

        def work() -> None:
            (part,) = StepBuilder(pipeline, Reader(), planning=False).build(bundle)[-1].parts
            drain(part.bundle.arrays["x"])

        return timed(work, runs)


def peer_kernel_time(library: Any, name: str, job: Job, folder: Path, runs: int) -> float:
    with np.load(folder / job.input) as file:
        uploaded = library.upload(file)
    return timed(partial(getattr(library, name), uploaded), runs)


class Benchmark(NamedTuple):
    folder: Path
    runs: int
    peers: Mapping[str, Any]
    """By name, an object from `gpu_peers`."""
    run_process: Callable[..., Cost] = cost

    def process_time(self, command: list[str], output: str) -> float:
        """One run, as each takes seconds. Timing the kernels has filled CuPy's cache of compiled ones."""
        return self.run_process(command, self.folder, output).seconds

    def measure(self, name: str, job: Job) -> dict[str, tuple[float, float]]:
        """Return the kernel time and the whole-process time of each contender."""
        steps = [{op: given} for op, given in job.steps]
        times = {}
        for device in ("cuda", "cpu"):
            kernel = our_kernel_time(job, self.folder, device, self.runs)
            release_memory()
            output = f"{name}-{device}.npz"
            (self.folder / "job.yaml").write_text(json.dumps({"input": job.input, "steps": steps, "output": output}))
            times[device] = kernel, self.process_time(tensorprep(f"run job.yaml --no-record --device {device}"), output)
        self.run_process(tensorprep(f"diff {name}-cuda.npz {name}-cpu.npz --rtol 1e-3 --atol 1e-9"), self.folder)
        for peer, library in self.peers.items():
            kernel = peer_kernel_time(library, name, job, self.folder, self.runs)
            release_memory()
            times[peer] = kernel, self.process_time(python(HERE / "gpu_peers.py", peer, name, job.input), "peer.npz")
        for device in ("cuda", "cpu"):
            (self.folder / f"{name}-{device}.npz").unlink()
        return times

    def report(self, entries: int) -> Iterator[str]:
        """Yield a heading, and then the lines of a Markdown table as each job is measured."""
        bandwidth = copy_bandwidth(4 * entries, self.runs)
        yield f"{Cuda(0).model}, {entries:,} entries, copy bandwidth {bandwidth / 1e9:,.0f} GB/s."
        yield "Each cell is the kernel time, then the whole process.\n"
        on_gpu = "tensorprep, GPU" if fused.enabled else "tensorprep, GPU (plain CuPy)"
        on_cpu = "tensorprep, CPU" if native.kernels else "tensorprep, CPU (NumPy fallback)"
        titles = [on_gpu, on_cpu, *self.peers, "Kernel speed-up on the faster peer", "Of copy"]
        yield f"| Job | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}"
        write_inputs(self.folder, entries)
        for name, job in jobs(entries).items():
            times = self.measure(name, job)
            ours, theirs = times["cuda"][0], min(times[peer][0] for peer in self.peers)
            cells = [f"{1000 * kernel:,.1f} ms, {process:.2f} s" for kernel, process in times.values()]
            share = f"{job.traffic / ours / bandwidth:.0%}" if job.traffic else "-"
            yield f"| {name.replace('_', '-')} | {' | '.join(cells)} | {theirs / ours:.2f}x | {share} |"


def installed_peers() -> dict[str, Any]:
    has_torch = find_spec("torch") and import_module("torch").cuda.is_available()
    return {name: make() for name, make in PEERS.items() if name != "torch" or has_torch}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=float, default=2e8)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", help="where to put the files, which take about 60 bytes an entry")
    parser.add_argument("--output", type=Path, help="also write the table to this file, a row at a time")
    parser.add_argument("--allow-numpy", action="store_true", help="go on without the C++ kernels, and say so")
    options = parser.parse_args(arguments)
    if not native.kernels and not options.allow_numpy:
        parser.error("the C++ kernels are missing, so the CPU would look slow. Build them, or add --allow-numpy.")
    table = ""
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        try:
            Cuda(0)  # says why, if no GPU is usable
            for line in Benchmark(Path(folder), options.runs, installed_peers()).report(int(options.entries)):
                print(line, flush=True)
                table += f"{line}\n"
                if options.output:
                    options.output.write_text(table)
        except ResourceError as error:
            parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
