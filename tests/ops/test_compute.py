import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse as sp

import tensorprep
from tensorprep.ops.expressions.functions import CASTS, DATE_PARTS, FUNCTIONS, GROUP_FUNCTIONS, LIST_FUNCTIONS

COUNTS = np.array([[1, 0, 3], [0, 0, 0], [4, 5, 0]], np.float32)


def write_cells(path="in.h5ad", matrix=COUNTS, order=slice(None)):
    cells = anndata.AnnData(matrix)
    cells.obs_names, cells.var_names = ["a", "b", "c"], ["MT-1", "CD4", "MT-2"]
    cells.obs["total"], cells.var["idf"] = COUNTS.sum(axis=1), np.float32([2, 3, 5])
    cells.obs["kind"] = cells.obs_names.map({"a": "B", "b": "T", "c": "B"}).astype("category")
    cells[:, order].copy().write_h5ad(path)


@pytest.mark.parametrize(
    "text",
    ["-a**2", "2**-a", "a-b-1", "a**b**0.5", "(a+b)*2 // 3 % 4", "a / b*2", "1/4*a", "+a - -b", "~(a > 2) | (b == 1)"],
)
def test_precedence_is_pythons(text):
    arrays = {"a": np.arange(1.0, 6), "b": np.array([1.0, 3, 2, 1, 4])}
    np.testing.assert_allclose(tensorprep.compute(arrays, f"y={text}")["y"], eval(text, {}, arrays), strict=True)


NOT_NUMPYS = ("ismissing", *GROUP_FUNCTIONS, *LIST_FUNCTIONS, *DATE_PARTS)


@pytest.mark.parametrize("name", [name for name, count in FUNCTIONS.items() if count == 1 and name not in NOT_NUMPYS])
def test_functions_are_numpys(name):
    x = np.array([1.0, 2, 7]) if name in CASTS else np.array([0.5, 2.5, 7])
    np.testing.assert_allclose(tensorprep.compute(x, f"x = {name}(x)"), getattr(np, name)(x), strict=True)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_a_labelled_vector_goes_along_its_axis_and_empty_rows_stay_empty(cli, layout):
    write_cells(matrix=layout(COUNTS))
    notes = cli("compute in.h5ad 'layers/counts = X' 'X = X / obs/total * var/idf' -o out.h5ad").err
    result = anndata.read_h5ad("out.h5ad")
    assert type(result.X) is type(result.layers["counts"]) is type(layout(COUNTS))
    np.testing.assert_allclose(sp.csr_array(result.X).toarray(), COUNTS / [[4], [1], [9]] * [2, 3, 5], rtol=1e-6)
    np.testing.assert_array_equal(sp.csr_array(result.layers["counts"]).toarray(), COUNTS)
    assert "zeros stay zero" in notes


def test_columns_are_copied_and_tested(cli):
    write_cells()
    mito = "var/mito = var/_index like 'MT-*'"
    cli(f"""compute in.h5ad 'obs/copy = obs/kind' "{mito}" 'obs/b = obs/kind == B' -o out.h5ad""")
    result = anndata.read_h5ad("out.h5ad")
    assert result.obs["copy"].equals(result.obs["kind"])
    assert result.var["mito"].tolist() == result.obs["b"].tolist() == [True, False, True]


def test_an_operand_from_another_file_is_matched_by_name(cli):
    write_cells()
    write_cells("other.h5ad", order=[2, 0, 1])
    cli("compute in.h5ad 'X = X * idf' --with idf=other.h5ad:var/idf -o out.h5ad")
    np.testing.assert_array_equal(anndata.read_h5ad("out.h5ad").X, COUNTS * [2, 3, 5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X = X + 1", "would become 1"),
        ("X = X - var/idf", "would become -2"),
        ("X = X / X", "would become nan"),
        ("X = X * log(obs/total)", "would become nan"),
        ("obs/y = obs/total * var/idf", "runs over genes"),
        ("obs/y = obs/total/obs/total", "obs/total / obs/total"),
        ("X = X/2", "X / 2"),
        ("obs/y = total", "Did you mean 'obs/total'"),
        ("obs/y = obs/totl", "obs/kind"),
        ("obs/y = obs/kind + 1", "needs numbers"),
        ("obs/y = obs/total and true", "true or false"),
        ("obs/y = obs/total * (1 / 0)", "not finite"),
        ("obs = X", "beside"),
        ("X = lg(X)", "Did you mean 'log'"),
        ("X = where(X)", "3 arguments"),
        ("X == 1", "expected '='"),
        ("X = X.__class__", "no array"),
        ("X = " + "(" * 500 + "X" + ")" * 500, "100 operations deep"),
        ("X = X" + " * X" * 5000, "100 operations deep"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(cli, text, message):
    write_cells(matrix=sp.csr_matrix(COUNTS))
    assert message in " ".join(cli.refuses(f"compute in.h5ad '{text}' -o out.h5ad").split())
    assert not Path("out.h5ad").exists()


@pytest.mark.parametrize(
    ("values", "text", "message"),
    [
        (np.uint8([200, 3]), "x - 128", r"3 - 128 does not fit uint8.*int16\(x\)"),
        (np.uint8([200, 3]), "x * 2", r"200 \* 2 does not fit"),
        (np.uint8([1]), "x + 300", "cannot hold 300"),
        (np.int8([-128]), "abs(x)", "does not fit"),
        (np.int64([-(2**63)]), "x // -1", "does not fit"),
        (np.int64([2**63 - 1]), "x + 1", "does not fit"),
        (np.int64([2]), "x ** 64", "does not fit"),
        (np.int64([2]), "x ** -1", "not an integer"),
        (np.int64([2, 0]), "7 % x", "divides by zero"),
        (np.float64([1.5]), "int32(x)", "would change"),
    ],
)
def test_integers_never_wrap(values, text, message):
    with pytest.raises(tensorprep.TensorprepError, match=message):
        tensorprep.compute(values, f"x = {text}")


def test_where_changes_only_the_values_other_than_zero():
    result = tensorprep.compute(sp.csc_array(COUNTS), "x = where(x != 0, x - m, 0) / m", with_={"m": [1, 2, 4]})
    np.testing.assert_array_equal(result.toarray(), np.where(COUNTS, COUNTS - [1, 2, 4], 0) / [1, 2, 4])


def test_a_branch_that_is_not_taken_is_not_refused():
    x = np.uint8([0, 3, 200])
    assert tensorprep.compute(x, "x = where(x > 128, x - 128, 0)").tolist() == [0, 0, 72]
    assert tensorprep.compute(x, "x = x != 0 and 9 // x > 1").tolist() == [False, True, False]


@pytest.mark.parametrize("settings", ["", "--memory 1K"])
def test_new_nans_and_infinities_are_counted(cli, settings):
    np.save("in.npy", np.tile([0, -1, np.nan, np.inf, 2], (3, 2)))
    assert "12 values of 'x' became NaN" in cli(f"compute in.npy 'x = log(x)' -o out.npy {settings}").err


def test_an_unlabelled_column_needs_a_new_axis(cli):
    np.savez("in.npz", x=np.ones((2, 3)), total=np.ones(2))
    assert "[:, None]" in cli.refuses("compute in.npz 'x = x / total' -o out.npz")


def test_a_typed_list_takes_the_arrays_dtype():
    x = np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(tensorprep.compute(x, "x = x - m", with_={"m": [0.5, 1, 2]}), x - [0.5, 1, 2])
    assert tensorprep.compute(x, "x = x - m", with_="m=0.5,1,2").dtype == np.float32


def test_packed_values_are_unpacked(cli):
    with h5py.File("in.h5", "w") as file:
        file["t"] = np.int16([2, -1, 4])
        file["t"].attrs.update(scale_factor=0.5, _FillValue=np.int16(-1), units="K", long_name="heat")
    cli("compute in.h5 'u = t' 't = t + 1' -o out.h5")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["t"], [2, np.nan, 3])
        assert set(file["t"].attrs) == {"long_name"}
        assert (file["u"][0], file["u"].attrs["scale_factor"]) == (2, 0.5)
    assert "<NA>" in cli("show out.h5:t").out


@pytest.mark.parametrize("given", ["{m: stats.npz:mean}", "[m=stats.npz:mean]", "m=stats.npz:mean"])
def test_a_pipeline_reruns_when_an_operand_changes(cli, given):
    np.save("in.npy", np.arange(3.0))
    step = f"- compute:\n    assignments: [x = x - m, x = 2 * x]\n    with: {given}"
    Path("p.yaml").write_text(f"input: in.npy\nsteps:\n{step}\noutput: out.npy\n")
    for mean in (np.array(1.0), np.arange(3.0)):
        np.savez("stats.npz", mean=mean)
        cli("run p.yaml")
        np.testing.assert_array_equal(np.load("out.npy"), 2 * (np.arange(3) - mean))


def test_map_and_reduce_take_each_others_key(cli):
    np.save("in.npy", np.ones((2, 3)))
    steps = [{"map": {"method": "scale", "factor": 2}}, {"reduce": {"function": "max", "axis": 1}}]
    Path("p.yaml").write_text(json.dumps({"input": "in.npy", "steps": steps, "output": "out.npy"}))
    cli("run p.yaml")
    assert np.load("out.npy").tolist() == [2, 2]
    steps[0]["map"]["function"] = "log1p"
    Path("p.yaml").write_text(json.dumps({"input": "in.npy", "steps": steps, "output": "out.npy"}))
    assert "only one" in cli.refuses("run p.yaml")


def test_a_misspelt_column_of_a_text_file_lists_the_columns(cli):
    Path("in.csv").write_text("user,rating\n1,2\n")
    message = " ".join(cli.refuses("convert in.csv:ratng -o out.npy").split())
    assert "Did you mean 'rating'? The columns are user, rating." in message


@pytest.mark.parametrize(
    "literal", ["uint8(300)", "uint8(-1)", "int8(1.5)", "int32(nan)", "float16(1e9)", "float32(16777217)", "1e400"]
)
def test_a_literal_must_fit_its_type(literal):
    with pytest.raises(tensorprep.UsageError, match=r"cannot hold|too large"):
        tensorprep.compute(np.arange(3), f"x = x * {literal}")
