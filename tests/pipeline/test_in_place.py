"""A task that replaces its own input is applied once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorprep

DOUBLE = "input: a.npz\nsteps: [compute: x = x * 2]\noutput: a.npz\n"
DOUBLE_KEY = DOUBLE.replace("a.npz", "a.npz:x")
KILLED_ONCE_PUBLISHED = """
import os, signal
from tensorprep.cli import main
replace = os.replace
def replace_and_die(old, new):
    replace(old, new)
    if new.endswith("a.npz"):
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = replace_and_die
main()
"""


@pytest.fixture(autouse=True)
def original(project):
    np.savez("original.npz", x=[1, 2, 3])
    shutil.copy("original.npz", "a.npz")
    project.write(DOUBLE)


def values():
    return np.load("a.npz")["x"].tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda cli: cli("convert raw/a.npy -o a.npz:y"),
        lambda cli: cli("convert a.npz -o a.npz --compress fast"),
        lambda cli: Path("p.yaml").write_text(DOUBLE.replace("x * 2", "2 * x")),
        lambda cli: Path("p.yaml").write_text(DOUBLE.replace("output: a.npz", "output: [./a.npz, b.npz]")),
        lambda cli: Path("p.yaml").write_text(DOUBLE_KEY),
        lambda cli: os.unlink(".tensorprep/p.yaml.record"),
    ],
    ids=["key added", "compressed", "steps", "outputs", "one key", "no record"],
)
def test_after_any_change_a_second_application_takes_force(cli, project, change):
    assert (project.ran(), project.ran()) == ([""], [])
    change(cli)
    for options in ("", "--dry-run", "--no-record"):
        assert "--force" in cli.refuses(f"run p.yaml {options}")
    assert values() == [2, 4, 6]
    assert (project.ran("--force"), project.ran()) == ([""], [])
    assert values() == [4, 8, 12]


def test_the_restored_original_is_worked_on(project):
    project.run()
    shutil.copy("original.npz", "a.npz")
    project.write(DOUBLE.replace("* 2", "* 3"))
    assert (project.ran(), project.ran()) == ([""], [])
    assert values() == [3, 6, 9]


def test_a_task_on_one_key_is_up_to_date_while_that_key_is_as_it_left_it(cli, project):
    project.write(DOUBLE_KEY)
    project.run()
    cli("convert raw/a.npy -o a.npz:y")
    assert (project.ran(), values()) == ([], [2, 4, 6])
    cli("convert raw/a.npy -o a.npz:x")
    assert "--force" in cli.refuses("run p.yaml")


def test_a_kill_just_after_the_file_is_replaced(cli):
    assert subprocess.run([sys.executable, "-c", KILLED_ONCE_PUBLISHED, "run", "p.yaml"]).returncode == -9
    assert "--force" in cli.refuses("run p.yaml")
    assert values() == [2, 4, 6]


def test_a_failure_after_the_file_is_replaced(cli, project):
    project.write("input: a.npz\nsteps: [compute: x = x * 2, save: a.npz, check: {range: '0:1'}]")
    cli("run p.yaml", code=1)
    assert "--force" in cli.refuses("run p.yaml")
    assert values() == [2, 4, 6]


def test_a_failure_before_the_file_is_replaced_does_not_count(cli, project):
    project.write("input: a.npz\nsteps: [check: {range: '0:2'}, compute: x = x * 2]\noutput: a.npz")
    cli("run p.yaml", code=1)
    np.savez("a.npz", x=[1, 2])
    assert (project.ran(), values()) == ([""], [2, 4])


def test_without_a_record_and_from_python(cli):
    cli("run p.yaml --no-record")
    assert "--force" in cli.refuses("run p.yaml --no-record")
    pipeline = {"input": "a.npz", "steps": [{"compute": "x = x + 1"}], "output": "a.npz"}
    tensorprep.run(pipeline)
    with pytest.raises(tensorprep.TensorprepError, match="`force`"):
        tensorprep.run({**pipeline, "steps": [{"compute": "x = 1 + x"}]})
    assert values() == [3, 5, 7]


def test_the_result_is_known_without_the_records_folder(cli):
    try:
        os.setxattr("p.yaml", "user.test", b"")
    except (OSError, AttributeError):
        pytest.skip("no extended attributes")
    cli("run p.yaml")
    shutil.rmtree(".tensorprep")
    assert "--force" in cli.refuses("run p.yaml")
    np.savez("a.npz", x=[5])
    cli("run p.yaml")
    assert values() == [10]


def test_to_read_back_a_saved_file_is_no_change_in_place(project):
    for factor in (2, 3):
        project.write(
            f"input: a.npz\nsteps: [compute: x = x * {factor}, save: t.npz, load: {{y: t.npz}}]\noutput: o.npz"
        )
        project.run()
        assert np.load("o.npz")["y"].tolist() == [factor, 2 * factor, 3 * factor]
