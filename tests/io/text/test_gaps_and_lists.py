"""What the sparse text formats do with values that they have no way to say."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import mmread
from sklearn.datasets import load_svmlight_file

READERS = {
    "mtx": mmread,
    "tns": lambda path: np.loadtxt(path)[:, -1].reshape(2, 2),
    "svm": lambda path: load_svmlight_file(path)[0].toarray(),
}


@pytest.mark.parametrize("ending", READERS)
def test_a_gap_becomes_nan_and_never_zero(cli, tmp_path, ending):
    (tmp_path / "in.csv").write_text("a,b\n1,\n2,3\n")
    cli(f"convert {tmp_path}/in.csv -o in.npz")
    if ending == "svm":
        cli("reduce in.npz count --key x --axis 1 --as y -o in.npz")
    assert "become NaN" in cli(f"convert in.npz -o out.{ending}").err
    np.testing.assert_array_equal(READERS[ending](f"out.{ending}"), [[1, np.nan], [2, 3]])


@pytest.mark.parametrize("ending", READERS)
def test_lists_are_refused(cli, ending):
    pq.write_table(pa.table({"x": [[1, 2], [3]]}), "in.parquet")
    assert "list" in cli.refuses(f"convert in.parquet -o out.{ending}")
