"""Sparse arrays whose shapes need more than 32 or 64 bits."""

import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import save_coo


def test_int32_coordinates_reshape_exactly_in_64_bits(cli):
    save_coo("in.npz", (100_000, 50_000, 365), np.array([[99_999], [49_999], [364]], np.int32), [1])
    cli("reshape-sparse in.npz --shape -1,365 -o out.npz")
    result = sp.load_npz("out.npz")
    assert (result.shape, result.row.tolist(), result.col.tolist()) == ((5 * 10**9, 365), [5 * 10**9 - 1], [364])


@pytest.mark.parametrize("steps", ["to-csr", "coalesce\n  - to-csr"])
def test_an_indptr_of_billions_for_three_entries_is_refused(cli, tmp_path, steps):
    save_coo("in.npz", (5 * 10**9, 365), [[0, 1, 2], [0, 1, 2]], [1, 2, 3])
    (tmp_path / "p.yaml").write_text(f"input: in.npz\nsteps:\n  - {steps}\noutput: out.npz")
    message = cli.refuses("run p.yaml")
    assert "37.3 GiB" in message
    assert "to-coo or to-csc" in message
    cli("to-csc in.npz -o out.npz")
    assert sp.load_npz("out.npz").data.tolist() == [1, 2, 3]


def test_a_shape_of_more_than_2_to_the_63_cells_sorts_and_slices(cli):
    save_coo("in.npz", (2**35, 2**36), [[2**35 - 1, 5, 5, 5], [0, 2**36 - 1, 7, 7]], [1, 2, 3, 4])
    cli("coalesce in.npz -o out.npz")
    result = sp.load_npz("out.npz")
    assert (result.row.tolist(), result.col.tolist(), result.data.tolist()) == (
        [5, 5, 2**35 - 1],
        [7, 2**36 - 1, 0],
        [7, 2, 1],
    )
    cli("slice out.npz '5, None' -o row.npz")
    assert sp.load_npz("row.npz").shape == (1, 2**36)
