"""Replays the results that other frameworks gave, which are recorded in tests/cases."""

import json
import shlex
from pathlib import Path

import npz_files
import numpy as np
import pytest

RECORDED = [
    case
    for path in sorted(Path(__file__).parents[1].glob("cases/*.json"))
    for case in json.loads(path.read_text())
    if "status" not in case
]
COMMANDS = {
    "reshape_sparse": "reshape-sparse in.npz:x",
    "index_copy": "index-copy in.npz:old --index in.npz:index --new in.npz:new",
    "slice": "slice in.npz:x {expr}",
    "cast_storage": "to-{stype} in.npz:x",
    "retain": "retain in.npz:x --rows in.npz:indices",
    "batch": "batch in.npz --size {batch_size} --last {last_batch_handle} --epochs {epochs} --json",
    "csr_from_definition": "from-parts --layout csr --strict --data in.npz:data --indices in.npz:indices "
    "--indptr in.npz:indptr",
    "row_sparse_from_definition": "from-parts --layout row-sparse --strict --data in.npz:data --indices in.npz:indices",
}


def cases(wanted):
    chosen = [case for case in RECORDED if wanted(case)]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=lambda case: f"{case['op']}-{case['name']}")


def members(value):
    """A recorded array, in the form that `npz_files.save` takes."""
    layout, shape = value.get("format", "dense"), value["shape"]
    # Through objects, so that "nan" is parsed and large integers stay exact.
    data = np.array(value.get("values", value.get("data")), object).astype(value["dtype"])
    if layout == "dense":
        return {"": data.reshape(shape)}
    parts = {name: np.array(value[name], np.int64) for name in ("shape", "indices", "indptr") if name in value}
    if layout == "coo":
        parts["coords"] = parts.pop("indices").reshape(len(data), len(shape)).T
    if layout == "row_sparse":
        data = data.reshape(len(parts["indices"]), *shape[1:])
    return {"format": np.array(layout.encode()), "data": data, **parts}


def prepared(case):
    """Saves the case's inputs, and gives its command."""
    npz_files.save("in.npz", **{name: members(value) for name, value in case["inputs"].items()})
    params = case["params"]
    words = {name: shlex.quote(str(value).replace("_", "-")) for name, value in params.items()}
    line = COMMANDS[case["op"]].format(**words)
    if params.get("shape") is not None:
        line += f" --shape '{params['shape']}'"
    if params.get("dtype"):
        line += f" --dtype {params['dtype']} --lossy"
    return line + (" -o out/{epoch}-{i}.npz" if case["op"] == "batch" else " -o out/result.npz")


def assert_matches(actual, recorded, *, entry_by_entry):
    npz_files.save("expected.npz", x=members(recorded))
    expected = npz_files.load("expected.npz")
    assert actual.layout == expected.layout
    if expected.dense is not None:
        np.testing.assert_array_equal(actual.dense, expected.dense, strict=True)
    if entry_by_entry or expected.dense is None:
        parts = actual.parts
        if "row" in parts:
            parts = parts | {"coords": [parts["row"], parts["col"]]}
        for name, values in expected.parts.items():
            np.testing.assert_array_equal(parts[name], values, name, strict=name == "data")


@cases(lambda case: "error" in case)
def test_what_they_refuse_is_refused(cli, case):
    cli.refuses(prepared(case))
    assert not Path("out").exists()


@cases(lambda case: "expected" in case and case["op"] != "batch")
def test_the_result_is_theirs(cli, case):
    cli(prepared(case))
    # MXNet's retain stores rows of zeros, and SciPy's slices come in any order.
    exact = case["op"] not in ("retain", "slice")
    assert_matches(npz_files.load("out/result.npz"), case["expected"], entry_by_entry=exact)


@cases(lambda case: "expected" in case and case["op"] == "batch")
def test_the_batches_are_theirs(cli, case):
    reports = json.loads(cli(prepared(case)).out)["batches"]
    epochs = enumerate(case["expected"]["epochs"])
    expected = {f"out/{epoch}-{i}.npz": batch for epoch, batches in epochs for i, batch in enumerate(batches)}
    assert set(map(str, Path().glob("out/*"))) == set(expected)
    for (path, batch), report in zip(expected.items(), reports, strict=True):
        assert report["filler"] + report["carried"] == batch["pad"]
        for key in case["inputs"]:
            assert_matches(npz_files.load(path, key), batch[key], entry_by_entry=False)
