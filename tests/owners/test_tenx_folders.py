"""10x Matrix Market folders, against scanpy."""

import gzip
import io
import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import mmwrite

from tensorprep.cli.process import run_command

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")
COUNTS = np.random.default_rng(0).integers(0, 3, (4, 3))
FEATURES = ["007\tTP53", "2\tTP53-1", "3\tTP53", "4\t3'UTR #2"]


def write_sample(folder, prefix="", *, version=3, counts=COUNTS):
    matrix = io.BytesIO()
    mmwrite(matrix, sparse.coo_array(counts))
    features = [f"{line}\tGene Expression" if version == 3 else line for line in FEATURES]
    files = {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "".join(f"{prefix}AC{'G' * cell}-1\n" for cell in range(3)).encode(),
        "features.tsv" if version == 3 else "genes.tsv": "\n".join([*features, ""]).encode(),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, prefix + name + ".gz" * (version == 3)).write_bytes(
            gzip.compress(content) if version == 3 else content
        )


@pytest.mark.parametrize(("version", "prefix"), [(2, ""), (3, ""), (3, "GSM1_")])
def test_a_folder_becomes_what_scanpy_reads(cli, version, prefix):
    write_sample("in", prefix, version=version)
    assert "such as TP53" in cli("make-unique in -o out.h5ad").err
    got, want = anndata.read_h5ad("out.h5ad"), scanpy.read_10x_mtx("in", prefix=prefix)
    assert_array_equal(got.X.toarray(), want.X.toarray())
    pd.testing.assert_index_equal(got.obs_names, want.obs_names, check_names=False)
    assert got.var_names.tolist() == want.var_names.tolist() == ["TP53", "TP53-1", "TP53-2", "3'UTR #2"]
    assert got.var.columns.tolist() == want.var.columns.tolist()
    assert got.var["gene_ids"].tolist() == ["007", "2", "3", "4"]


def test_a_folder_behaves_as_a_10x_h5(cli):
    write_sample("in")
    assert "--axis" in cli.refuses("take in --index 0 -o out.h5")
    cli("take in --index 2,0 --axis cells -o out.h5")
    found = scanpy.read_10x_h5("out.h5")
    assert found.obs_names.tolist() == ["ACGG-1", "AC-1"]
    assert_array_equal(found.X.toarray(), COUNTS.T[[2, 0]])
    cli("take in --where 'matrix/features/name == TP53' -o genes.zarr")
    assert_array_equal(anndata.read_zarr("genes.zarr").X.toarray(), COUNTS.T[:, [0, 2]])


def test_each_of_several_samples_is_read_by_its_name(cli):
    write_sample("GSE", "GSM1_")
    write_sample("GSE", "GSM2.", counts=COUNTS + 1)
    assert "GSE:GSM1" in cli.refuses("convert GSE -o out.h5ad")
    assert "Did you mean 'GSM2'" in cli.refuses("convert GSE:GSM22 -o out.h5ad")
    cli("concat GSE:GSM1 GSE:GSM2 --axis cells -o out.h5ad")
    assert_array_equal(anndata.read_h5ad("out.h5ad").X.toarray(), np.vstack([COUNTS.T, COUNTS.T + 1]))
    cli("convert GSE:GSM2/matrix/barcodes -o names.npy")
    assert np.load("names.npy")[0] == "GSM2.AC-1"


def test_foreach_runs_over_folders_and_notices_a_change(cli):
    for name in "ab":
        write_sample(f"raw/{name}/hg19", version=2)
    Path("p.yaml").write_text("foreach: raw/*/\ninput: ${item}\noutput: out/${stem}.h5ad\n")
    cli("run p.yaml")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.h5ad", "b.h5ad"]
    cli("run p.yaml --check")
    Path("raw/b/hg19/barcodes.tsv").write_text("x\ny\nz\n")
    cli("run p.yaml --check", code=1)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("barcodes.tsv", "barcode\na\nb\nc\n", "barcodes.tsv has 4"),
        ("genes.tsv", "a\tA\nb\nc\tC\nd\tD\n", "'b' has 1 columns"),
        ("features.tsv", "", "could be"),
        ("genes.tsv", None, "no features.tsv"),
    ],
)
def test_files_that_disagree_are_refused(cli, name, content, problem):
    write_sample("in", version=2)
    Path("in", name).unlink() if content is None else Path("in", name).write_text(content)
    assert problem in cli.refuses("info in")


@given(st.lists(st.sampled_from([b"a", b"NA", b"\t", b"\n", b"\r\n", b'"', b"\xff", b"\0", b"\nb"]), max_size=8))
def test_any_barcodes_give_a_name_for_each_cell_or_a_clean_error(cli, pieces):
    write_sample("in", version=2)
    Path("in/barcodes.tsv").write_bytes(b"x\ny\n" + b"".join(pieces))
    code = run_command(["convert", "in:matrix/barcodes", "-o", "out.npy"])
    assert code == 2 or (code, np.load("out.npy").shape) == (0, (3,))


@pytest.mark.parametrize(
    ("folder", "inputs"), [("runs/{}/outs/filtered", "'runs/*/outs/filtered/'"), ("runs/{}", "runs:a runs:b")]
)
def test_samples_are_labelled_by_what_tells_them_apart(cli, folder, inputs):
    for name in "ab":
        write_sample(folder.format(name))
    assert "make-unique" in cli(f"concat {inputs} --axis cells --label sample -o out.h5ad").err
    assert anndata.read_h5ad("out.h5ad").obs["sample"].tolist() == list("aaabbb")


@pytest.mark.parametrize("name", ["matrix.mtx", "barcodes.tsv"])
def test_unpacked_copies_are_read_unless_they_differ(cli, name):
    write_sample("in")
    for packed in list(Path("in").iterdir()):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    cli("convert in -o out.h5ad")
    assert_array_equal(anndata.read_h5ad("out.h5ad").X.toarray(), COUNTS.T)
    Path("in", name).write_text(Path("in", name).read_text().replace("1\n", "2\n"))
    assert "differ" in cli.refuses("convert in -o out.h5ad")


@pytest.mark.parametrize("name", ["in", "in.h5", "in.h5ad"])
def test_antibodies_do_not_enter_the_total_of_a_cell(cli, name):
    write_sample("in", counts=COUNTS + 1)
    lines = [f"{n}\tG{n}\t{'Antibody Capture' if n == 2 else 'Gene Expression'}\n" for n in range(4)]
    Path("in/features.tsv.gz").write_bytes(gzip.compress("".join(lines).encode()))
    if name != "in":
        cli(f"convert in -o {name}")
    assert "Antibody Capture" in cli.refuses(f"reduce {name} sum --axis genes -o out.npz")
    message = cli.refuses(f"normalize {name} sum --axis genes -o out.h5ad")
    cli(f"reduce {name} sum --axis cells -o out.npz")
    (condition,) = re.findall('--where ".*"', message)
    cli(f"take {name} {condition} -o genes.h5ad")
    cli("normalize genes.h5ad sum --axis genes -o out.h5ad")
    expected = scanpy.read_10x_mtx("in").X.toarray()
    np.testing.assert_allclose(anndata.read_h5ad("out.h5ad").X.toarray(), expected / expected.sum(1)[:, None], 1e-6)


def test_a_whole_run_lists_its_matrices(cli):
    for name in ("raw", "filtered"):
        write_sample(f"run/outs/{name}", version=2)
    assert "run:outs/filtered" in cli.refuses("convert run -o out.h5ad")
    assert "end it in a slash" in cli.refuses("concat 'run/outs/*' --axis cells -o out.h5ad")
    assert "plain HDF5" in cli("convert run:outs/raw -o out.h5").err
    assert "part of an input" in cli.refuses("take run:outs/raw/matrix --axis 1 --index 0 -o run/outs/raw/matrix.mtx")
