import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HEAVY = ("scipy", "h5py", "cupy", "dask", "yaml", "rich", "matplotlib")


@pytest.mark.parametrize("arguments", ["--help", "to-csr --help", "--version", "to-csr a.npz -o b.npz"])
def test_start_up_imports_nothing_heavy(tmp_path, arguments):
    np.savez(tmp_path / "a.npz", x=np.eye(2))
    command = [sys.executable, "-X", "importtime", "-m", "tensorprep", *arguments.split()]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint(HEAVY)


def test_version_says_which_primitives_are_in_use():
    environment = os.environ | {"TENSORPREP_NO_NATIVE": "1"}
    done = subprocess.run([sys.executable, "-m", "tensorprep", "--version"], env=environment, capture_output=True)
    assert b"NumPy primitives" in done.stdout


def test_a_misspelt_command_gets_a_suggestion(cli):
    assert "Did you mean 'to-csr'" in cli.refuses("tocsr a.npz")


def test_examples_can_be_run_and_never_replace_the_users_files(cli):
    cli("examples tour")
    cli("run tour/demo.yaml")
    cli("examples tour")
    Path("tour/demo.yaml").write_text("mine")
    assert "demo.yaml" in cli.refuses("examples tour")
    assert Path("tour/demo.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("to-c", "to-coo to-csc to-csr"),
        ("to-csr a.npz --dupl", "--duplicates"),
        ("to-csr a.npz --duplicates m", "min max mean"),
        ("info a.npz :", "features labels"),
        ("index-copy a.npz --new a.npz : la", "labels"),
    ],
)
def test_bash_completes(tmp_path, words, offered):
    np.savez(tmp_path / "a.npz", features=np.eye(2), labels=[0, 1])
    script = f"""eval "$(tensorprep completion bash)"
        COMP_WORDS=(tensorprep {words}); COMP_CWORD={len(words.split())}
        _tensorprep_completion tensorprep; echo "${{COMPREPLY[@]}}" """
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True)
    assert done.stdout.decode().split() == offered.split(), done.stderr
