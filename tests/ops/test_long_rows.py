"""No op holds a whole row of a dense array, unless it says so and is refused while planning."""

from pathlib import Path

import numpy as np
import pytest

from tensorprep.ops.registry import builtin_names, find_op

WIDTH = 3000
COMMANDS = [
    "batch in.npy --size 3 --last pad",
    "batch in.npy --size 2 --stride 1",
    "bin in.npy --edges 2,5",
    "bin in.npy --quantiles 2",
    "batch table.npz --size 2 --stride 1 --per id --last pad",
    "cast in.npy --dtype int32",
    "check in.npy --range 0,9 --finite",
    "coalesce in.npy",
    "collect table.npz --per id --key id",
    "column-stack named.npz --key id --key x",
    "compute in.npy 'x = x * x - 1'",
    "compute in.npy 'x = (x - y) / n[:, None]' --with y=in.npy --with n=2,3",
    "concat in.npy in.npy --label from",
    "concat in.npy in.npy --axis 1",
    "concat in.npy in.npy --stack",
    "convert in.npy",
    "drop graph.npz x",
    "explode table.npz",
    "from-edges in.npy",
    "from-parts --layout coo --indices in.npy",
    "impute in.npy median --key x",
    "impute in.npy constant --value 0.5 --key x",
    "index-copy in.npy --index 1,0 --new in.npy",
    "index-copy in.npy --index 7 --new [[1],[2]] --axis 1",
    "join table.npz side.npz --on id",
    "k-core table.npz --key id --min 2",
    "keep graph.npz edges",
    "map in.npy log1p",
    "matmul in.npy --left [[1,2],[3,4]]",
    "negatives seen.npy --count 100 --seed 0",
    "negatives seen.npy --pairs --count 600 --seed 0",
    "normalize in.npy l2",
    "normalize in.npy l1 --axis 0",
    "normalize in.npy standardize",
    "normalize in.npy standardize --axis 1 --keep-mean",
    "one-hot in.npy",
    "pack in.npy wrap --size 2500 --end 0 --positions at",
    "pack in.npy best-fit --size 7 --end 0",
    "pad in.npy --to 3,3010 --center --value 1",
    "reduce in.npy sum --axis 0",
    "reduce in.npy std --axis 0,1",
    "reduce in.npy mean --axis 0 --groups a,b",
    "reduce in.npy max --axis 1",
    "reduce in.npy median --axis 1",
    "reduce in.npy quantile --q 0.3 --axis 0",
    "remap-ids in.npy",
    "rename in.npy x=y",
    "resample table.npz mean --on id --every 1",
    "resample table.npz sum --on id --every 0.5",
    "reshape in.npy --shape 3,-1",
    "reshape-sparse in.npy --shape 3,-1",
    "retain in.npy --rows 1",
    "shard in.npy --count 1",
    "shuffle in.npy --seed 0",
    "slice in.npy '::-1, 1::2'",
    "sort in.npy --on 1,0",
    "split in.npy --counts 1,1",
    "split in.npy --by entries --at 9 --axis 1",
    "subgraph graph.npz --index 1,0",
    "take in.npy --index 1,1,0",
    "to-coo in.npy",
    "to-csc in.npy",
    "to-dense in.npy",
    "to-edges in.npy --weights w",
    "transpose in.npy",
]
NEED_WHOLE_ROWS = {"neighbors": "{k: 1}", "to-csr": "{}", "to-row-sparse": "{}"}
HOLD_VALUES_FOR_EACH_COLUMN = ["pca", "variable-genes"]
NEVER_MEET_LONG_ROWS = ["from-table", "make-unique", "self-loops", "symmetrize"]


@pytest.fixture(autouse=True)
def inputs(cli, monkeypatch):
    """Write the inputs, and take away the allowance with which a small row fits any budget."""
    np.save("in.npy", np.random.default_rng(0).integers(0, 10, (2, WIDTH)))
    np.savez("graph.npz", edges=np.load("in.npy"), edge_attr=np.arange(WIDTH), x=np.arange(10))
    np.savez("table.npz", x=np.load("in.npy")[[0, 1, 0]], id=[4, 5, 4])
    np.save("seen.npy", np.load("in.npy")[[0, 1, 0]] > 0)
    np.savez("named.npz", x=np.load("in.npy")[:, :600], id=[5, 4])  # the names of its columns must fit
    np.savez("side.npz", y=np.load("in.npy"), id=[5, 4])
    cli("from-edges graph.npz --as adj -o graph.npz")
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)


@pytest.mark.parametrize("command", COMMANDS)
def test_rows_that_exceed_the_budget_give_the_same_files(cli, command):
    name = "{split}.npz" if command.startswith("split") else "out.npz"
    cli(f"{command} -o 'roomy/{name}'")
    cli(f"{command} -o 'tight/{name}' --memory 128K --threads 1")
    roomy, tight = ({path.name: path.read_bytes() for path in Path(folder).iterdir()} for folder in ("roomy", "tight"))
    assert tight == roomy


@pytest.mark.parametrize("name", NEED_WHOLE_ROWS)
def test_an_op_that_needs_whole_rows_is_refused_by_the_plan(cli, name):
    Path("p.yaml").write_text(f"input: in.npy\nsteps: [{name}: {NEED_WHOLE_ROWS[name]}]\noutput: out.npz\n")
    assert f"a row of {WIDTH} values" in cli.refuses("run p.yaml --memory 128K --dry-run")


def test_every_op_is_covered():
    cut = {command.split()[0] for command in COMMANDS}
    assert sorted([*cut, *NEED_WHOLE_ROWS, *HOLD_VALUES_FOR_EACH_COLUMN, *NEVER_MEET_LONG_ROWS]) == sorted(
        builtin_names()
    )
    assert not any(find_op(name).needs_whole_rows for name in cut)
