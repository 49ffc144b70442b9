"""Files far larger than the budget: checks the results and the peak memory. Needs about 35 GB of disk."""

import argparse
import tempfile
from pathlib import Path

from measure import HERE, cost, python, tensorprep

BUDGET_MIB, ALLOWANCE_MIB = 512, 150
CHAIN = """
input: dense.npy
steps:
  - index-copy: {index: "updates.npz:index", new: "updates.npz:rows"}
  - normalize: l2
  - map: {function: scale, factor: 2}
  - slice: "1000:"
  - shuffle: 0
output: chain.npy
"""
JOBS = {
    "dense": ("10 GB dense: index-copy, normalize, scale, slice, shuffle", ["run chain.yaml --force"]),
    "coo": ("`to-csr` of 300 million entries", ["to-csr coo.npz -o csr.npz"]),
    "huge": (
        "`concat` to 2.2 billion entries, then `slice`",
        ["concat half.npz half.npz -o whole.npz", "slice whole.npz -1000: -o tail.npz"],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    print("| Job | Time | Peak memory |\n|---|--:|--:|")
    for name in parser.parse_args().jobs or JOBS:
        title, commands = JOBS[name]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "chain.yaml").write_text(CHAIN)
            cost(python(HERE / "large_data.py", "make", name), folder)
            costs = [cost(tensorprep(f"{command} --memory {BUDGET_MIB}M"), folder) for command in commands]
            cost(python(HERE / "large_data.py", "verify", name), folder)
        peak = max(each.peak_mib for each in costs)
        print(f"| {title} | {sum(each.seconds for each in costs):.0f} s | {peak:.0f} MiB |", flush=True)
        if peak > BUDGET_MIB + ALLOWANCE_MIB:
            raise SystemExit("That is over the budget.")


if __name__ == "__main__":
    main()
