from pathlib import Path

import numpy as np


def test_the_matrix_market_field_float_is_real(cli):
    Path("a.mtx").write_text("%%MatrixMarket matrix coordinate float general\n2 2 1\n2 1 0.75\n")
    cli("to-dense a.mtx -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), np.array([[0, 0], [0.75, 0]]), strict=True)
