"""Random chains of ordinary steps, each beside the script that a careful user would write for it.

The scripts work in place where NumPy and SciPy allow it, and use Polars' lazy frames.
"""

import argparse
import random
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from jobs import PEER_NAMES, Job
from run import measure_job


class Family(NamedTuple):
    peer: str
    inputs: tuple[str, ...]
    suffix: str
    script: str
    """With fields for the input and the steps."""
    steps: dict[str, str]
    """The script's line for each step. A semicolon parts several steps of ours."""


FAMILIES = {
    "sparse": Family(
        "scipy",
        ("counts.npz", "coo-as-csr.npz"),
        "npz",
        "import numpy as np, scipy.sparse as sp\nx = sp.load_npz('{input}')\n{steps}\n"
        "sp.save_npz('peer.npz', x, compressed=False)",
        {
            "slice: '1000:-1000'": "x = x[1000:-1000]",
            "slice: '::-1'": "x = x[::-1]",
            "slice: ':, ::2'": "x = x[:, ::2]",
            "shuffle: {seed: 5, axis: 0}": "x = x[np.random.RandomState(5).permutation(x.shape[0])]",
            "transpose": "x = x.T.tocsr()",
            "normalize: l2": "x.data /= np.repeat(np.sqrt(x.power(2).sum(1)), np.diff(x.indptr))",
            "normalize: idf": "x.data *= (np.log((1 + x.shape[0]) / (1 + np.bincount(x.indices))) + 1)[x.indices]",
            "map: {function: scale, factor: 0.25}": "x.data *= 0.25",
            "compute: x = x / (x + 1)": "x.data /= x.data + 1",
            "slice: '1::4'": "x = x[1::4]",
            "compute: x = minimum(x, 2) + x * x": "x.data = np.minimum(x.data, 2) + x.data * x.data",
            "reduce: {method: count, axis: 0, as: k}; take: {where: k % 5 > 1, axis: 1}; drop: k": (
                "x = x[:, np.bincount(x.indices, minlength=x.shape[1]) % 5 > 1]"
            ),
            "cast: float64": "x.data = x.data.astype(np.float64)",
            "reduce: {method: count, axis: 1, as: n}; take: {where: n % 7 != 3}; drop: n": (
                "x = x[np.diff(x.indptr) % 7 != 3]"
            ),
        },
    ),
    "dense": Family(
        "numpy",
        ("wide.npy",),
        "npy",
        "import numpy as np\nx = np.load('{input}')\n{steps}\nnp.save('peer.npy', np.ascontiguousarray(x))",
        {
            "slice: '50000:'": "x = x[50000:]",
            "slice: ':, ::2'": "x = x[:, ::2]",
            "slice: '::-1'": "x = x[::-1]",
            "shuffle: 5": "x = x[np.random.RandomState(5).permutation(len(x))]",
            "normalize: {method: l1, target: 100}": "x *= 100 / np.abs(x).sum(1, keepdims=True)",
            "normalize: {method: standardize, axis: 1}": (
                "x -= x.mean(1, keepdims=True); x /= np.sqrt(np.einsum('ij,ij->i', x, x) / x.shape[1])[:, None]"
            ),
            "compute: x = maximum(x, -1)": "np.maximum(x, -1, out=x)",
            "compute: x = 1 / (1 + exp(-x))": "x *= -1; np.exp(x, out=x); x += 1; np.reciprocal(x, out=x)",
            "compute: x = sin(x) - x / 3": "y = np.sin(x); x /= 3; np.subtract(y, x, out=x)",
            "slice: '1::3, :-4'": "x = x[1::3, :-4]",
            "reduce: {method: min, axis: 0, as: k}; compute: x = x - k / 4; drop: k": "x -= x.min(0) / 4",
            "map: {function: scale, factor: 3}": "x *= 3",
            "reduce: {method: max, axis: 1, as: m}; compute: 'x = x - m[:, None] / 2'; drop: m": (
                "x -= x.max(1, keepdims=True) / 2"
            ),
        },
    ),
    "table": Family(
        "polars",
        ("ratings.parquet",),
        "parquet",
        "import polars as pl\nfrom polars import col\nt = pl.scan_parquet('{input}')\n{steps}\n"
        "t.sink_parquet('peer.parquet', compression='snappy')",
        {
            "take: {where: rating > 1 or item < 1000}": "t = t.filter((col.rating > 1) | (col.item < 1000))",
            "take: {where: time < 1900000000}": "t = t.filter(col.time < 1900000000)",
            "slice: '100000:'": "t = t.slice(100000)",
            "sort: {on: item}": "t = t.sort('item', maintain_order=True)",
            "sort: {on: [rating, time], descending: true}": (
                "t = t.sort('rating', 'time', descending=True, maintain_order=True)"
            ),
            "compute: day = time // 86400": "t = t.with_columns(day=col.time // 86400)",
            "compute: rating = sqrt(rating) + 1": "t = t.with_columns(rating=col.rating.sqrt() + 1)",
            "remap-ids: {key: item}; drop: item_ids": "t = t.with_columns(col.item.rank('dense') - 1)",
            "take: {top: 500, on: rating, per: item}": (
                "t = t.filter(col.rating.rank('ordinal', descending=True).over('item') <= 500)"
            ),
            "take: {where: user % 10 < 8}": "t = t.filter(col.user % 10 < 8)",
            "compute: {assignments: n = count(item), per: user}": "t = t.with_columns(n=pl.len().over('user'))",
            "compute: liked = where(rating > 3, 1, 0)": "t = t.with_columns(liked=(col.rating > 3).cast(pl.Int64))",
            "k-core: {key: user, min: 5}": "t = t.filter(pl.len().over('user') >= 5)",
        },
    ),
}


def draw_job(family: Family, seed: int) -> tuple[str, Job]:
    """Return a chain of two to four steps, and its description."""
    rng = random.Random(seed)
    source, chosen = rng.choice(family.inputs), rng.sample(list(family.steps), rng.randint(2, 4))
    steps = "".join(f"\n  - {step}" for each in chosen for step in each.split("; "))
    pipeline = f"input: {source}\nsteps:{steps}\noutput: ours.{family.suffix}"
    script = family.script.format(input=source, steps="\n".join(family.steps[each] for each in chosen))
    job = Job("run job.yaml --force", (source,), {family.peer: script}, family.suffix, pipeline)
    return " > ".join([source, *chosen]), job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"of: {', '.join(FAMILIES)}")
    parser.add_argument("--seed", type=int, default=0, help="that of the first chain")
    parser.add_argument("--count", type=int, default=12, help="chains in each family")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "tensorprep-chains"))
    parser.add_argument("--keep", action="store_true", help="leave the inputs for the next run")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    summary = ["| Chains | Against | Geometric mean | Worst | Best |", "|---|---|--:|--:|--:|"]
    for name in options.families or FAMILIES:
        family, ratios = FAMILIES[name], []
        for seed in range(options.seed, options.seed + options.count):
            description, job = draw_job(family, seed)
            row = measure_job(description, job, [family.peer], options.folder, 1, options.runs)
            ratios.append(row.theirs.seconds / row.ours.seconds)
            print(f"{ratios[-1]:.2f}x  {row.ours.seconds:.2f} s  {description}", flush=True)
        figures = " | ".join(f"{each(ratios):.2f}x" for each in (statistics.geometric_mean, min, max))
        summary.append(f"| {name} | {PEER_NAMES[family.peer]} | {figures} |")
    print("", *summary, sep="\n")
    if not options.keep:
        shutil.rmtree(options.folder)


if __name__ == "__main__":
    main()
