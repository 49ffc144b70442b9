"""The op suite on the device: each case must satisfy NumPy, and give what the CPU gives."""

import io

import numpy as np
import pytest
from gpu.stand_in.fake_gpu import current_gpu
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import SETTINGS, run_case
from oracles import ORACLES, Draw

from tensorprep.ops.registry import builtin_names

STAY_ON_THE_HOST = (
    "bin",
    "check",
    "collect",
    "convert",
    "drop",
    "explode",
    "from-edges",
    "from-table",
    "join",
    "keep",
    "make-unique",
    "negatives",
    "pack",
    "remap-ids",
    "rename",
)


def assert_close(on_gpu, on_cpu):
    """Floats to within 8 units in the last place, and everything else, such as indices, exactly."""
    with np.load(io.BytesIO(on_gpu)) as got, np.load(io.BytesIO(on_cpu)) as wanted:
        assert got.files == wanted.files
        for name in wanted:
            if wanted[name].dtype.kind in "fc":
                tolerance = 8 * float(np.finfo(wanted[name].dtype).eps)
                np.testing.assert_allclose(got[name], wanted[name], tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(got[name], wanted[name], strict=True)


@pytest.mark.parametrize("name", builtin_names())
def test_op_gives_what_the_cpu_gives(cli, gpu, uploading, name):
    @settings(max_examples=10)
    @given(data=st.data())
    def compare(data):
        draw = Draw(data)
        case, budget = ORACLES[name](draw), draw.one_of(SETTINGS[0], *SETTINGS)
        on_cpu = run_case(cli, name, case, "--device cpu")
        on_gpu = run_case(cli, name, case, f"--device {gpu} {budget}")
        if case.exact:
            assert on_gpu == on_cpu
        else:
            for stem, written in on_gpu.items():
                assert_close(written, on_cpu[stem])

    compare()
    if gpu != "cuda" and name != "impute":  # which uploads only for its mean
        assert bool(current_gpu().uploads) == (name not in STAY_ON_THE_HOST)
        assert current_gpu().devices_used == {1}
