"""Each job beside its fastest installed peer and a plain file copy, at the usual size and at ten times that."""

import argparse
import json
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import NamedTuple

from jobs import HEADLINE, OTHERS, PEER_NAMES, SIZES, Job
from measure import HERE, Cost, cost, files_of, median, python, read_into_cache, remove, tensorprep
from whole_jobs import WHOLE_JOBS

JOBS = WHOLE_JOBS | HEADLINE | OTHERS
HEADER = """| Job | Input | tensorprep | Fastest peer | Speed-up | File copy | Our peak | Peer's peak | {} |
|---|--:|--:|--:|--:|--:|--:|--:|---|"""


class Row(NamedTuple):
    job: str
    input_mb: float
    ours: Cost
    peer: str
    theirs: Cost
    copy: Cost
    others: dict[str, float]

    def format(self, first: "Row") -> str:
        """`first` is the same job at the first scale."""
        others = ", ".join(format_peer(*other) for other in self.others.items())
        growth = (
            f"{self.ours.seconds / first.ours.seconds:.0f}x, peer {self.theirs.seconds / first.theirs.seconds:.0f}x"
        )
        cells = (
            self.job,
            f"{self.input_mb:,.0f} MB",
            f"{self.ours.seconds:.2f} s",
            format_peer(self.peer, self.theirs.seconds),
            f"{self.theirs.seconds / self.ours.seconds:.1f}x",
            f"{self.copy.seconds:.2f} s",
            f"{self.ours.peak_mib:,.0f} MiB",
            f"{self.theirs.peak_mib:,.0f} MiB",
            others if self is first else growth,
        )
        return f"| {' | '.join(cells)} |"


def format_peer(module: str, seconds: float) -> str:
    return f"{PEER_NAMES.get(module, module)} {seconds:.2f} s"


def measure_job(name: str, job: Job, peers: list[str], folder: Path, scale: float, runs: int) -> Row:
    """The contenders take turns, so that a change in the machine's pace touches them alike.

    Above the usual size the peers, which are slow, run only in the first round.
    """
    for file in job.inputs:
        if not (folder / file).exists():
            cost(python(HERE / "inputs.py", file, scale), folder)
    sizes = {size: int(value * scale) for size, value in SIZES.items()}
    ours, theirs = f"ours.{job.suffix}", f"peer.{job.suffix}"
    scripts = {peer: python("-c", Template(job.peers[peer]).substitute(sizes)) for peer in peers}
    command = Template(job.command).substitute(sizes)
    if job.pipeline:
        (folder / "job.yaml").write_text(Template(job.pipeline).substitute(sizes))
    else:
        command += f" -o {ours}"

    def cached_cost(command: list[str], output: str) -> Cost:
        remove(folder / output)
        for file in job.inputs:
            read_into_cache(folder / file)
        return cost(command, folder)

    copy_cost = cached_cost(["cp", "-r", job.inputs[0], "copy"], "copy")
    remove(folder / "copy")
    our_costs, their_costs = [], []
    for turn in range(runs):
        our_costs.append(cached_cost(tensorprep(command), ours))
        if scale <= 1 or not turn:
            their_costs.append([cached_cost(script, theirs) for script in scripts.values()])
    cost(python(HERE / "compare.py", ours, theirs), folder)
    for output in (ours, theirs):
        remove(folder / output)
    peer_costs = [median(list(costs)) for costs in zip(*their_costs, strict=True)]
    (peer_cost, peer), *slower = sorted(zip(peer_costs, peers, strict=True))
    others = {other: each.seconds for each, other in slower}
    size = sum(file.stat().st_size for file in files_of(folder / job.inputs[0]))
    return Row(name, size / 1e6, median(our_costs), peer, peer_cost, copy_cost, others)


def measure_start_up(folder: Path, runs: int = 15) -> str:
    cost(python("-c", "import numpy; numpy.savez('tiny.npz', x=numpy.eye(3))"), folder)
    commands = (tensorprep("to-csr tiny.npz -o ours.npz"), python("-c", "import numpy, click"))
    rounds = [[cost(command, folder) for command in commands] for _ in range(runs)]
    ours, bare = (median(list(costs)).seconds for costs in zip(*rounds, strict=True))
    return f"A command on a tiny npz: {ours:.3f} s, {ours / bare:.2f}x `python -c 'import numpy, click'`."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of: {'; '.join(JOBS)}")
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 10], help="above 1, only the main jobs run")
    parser.add_argument("--runs", type=int, default=5, help="above the usual size, peers run once")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "tensorprep-bench"))
    parser.add_argument("--keep", action="store_true", help="leave the inputs for the next run")
    parser.add_argument("--chart", type=Path, help="draw the first scale's speed-ups into this file")
    options = parser.parse_args()
    peers = {name: [peer for peer in job.peers if find_spec(peer)] for name, job in JOBS.items()}
    first_rows: dict[str, Row] = {}
    for scale in options.scales:
        folder, is_first = options.folder / f"x{scale:g}", not first_rows
        folder.mkdir(parents=True, exist_ok=True)
        print(f"\nAt {scale:g} times the usual size:\n\n{HEADER.format('Other peers' if is_first else 'Growth')}")
        for name in options.jobs or (WHOLE_JOBS | HEADLINE if scale > 1 else JOBS):
            row = measure_job(name, JOBS[name], peers[name], folder, scale, options.runs)
            peers[name] = [row.peer]
            print(row.format(first_rows.setdefault(name, row)), flush=True)
        if is_first:
            print(f"\n{measure_start_up(folder)}")
        if is_first and options.chart:
            speed_ups = {row.job: row.theirs.seconds / row.ours.seconds for row in first_rows.values()}
            cost(python(HERE / "chart.py", json.dumps(speed_ups), options.chart.resolve()), folder)
        if not options.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
