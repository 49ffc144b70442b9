import os
import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from flit_core import buildapi


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder of data, with the plugin built and installed beside it."""
    with chdir(Path(__file__).with_name("plugin")):
        wheel = buildapi.build_wheel(str(tmp_path))
    zipfile.ZipFile(tmp_path / wheel).extractall(tmp_path / "site")
    np.save(tmp_path / "in.npy", [1, 2])
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def test_a_plugins_op_is_a_command_a_step_and_a_function(python, tmp_path):
    (tmp_path / "p.yaml").write_text("input: in.npy\nsteps:\n  - negate: 3\noutput: step.npy\n")
    python("-m", "tensorprep", "negate", "in.npy", "--times", "2", "-o", "command.npy")
    python("-m", "tensorprep", "run", "p.yaml")
    assert np.load(tmp_path / "command.npy").tolist() == [-2, -4]
    assert np.load(tmp_path / "step.npy").tolist() == [-3, -6]
    assert python("-c", "import tensorprep; print(tensorprep.negate([1, 2]))") == "[-1 -2]\n"
    assert "Flip the sign" in python("-m", "tensorprep", "--help")


def test_plugins_cost_other_commands_nothing(python):
    imports = python("-X", "importtime", "-m", "tensorprep", "convert", "in.npy", "-o", "out.npz")
    assert "numpy" in imports
    assert "importlib.metadata" not in imports
