import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml

from tensorprep.cli.run_files import write_depfile
from tensorprep.model.errors import UsageError
from tensorprep.pipeline.tasks.results import RunResult, TaskResult

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples"
ODD_NAME = "raw/a b#$c.npy"


def tool(*command, code=0):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    outer = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(command, env=outer | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def make_newest(path):
    """Ages all else, so that no test waits for the clock."""
    for other in Path().rglob("*"):
        os.utime(other, ns=(other.stat().st_mtime_ns - 10**10,) * 2)
    os.utime(path)


@pytest.fixture
def examples(cli):
    for path in [*EXAMPLES.iterdir(), *ROOT.glob("sample_data/*.npz")]:
        shutil.copy(path, ".")


def test_the_example_makefile(examples):
    tool("make", "-j4")
    parts = [np.load(f"build/shards/part-{i}.npz")["labels"] for i in range(4)]
    assert sorted(np.concatenate(parts)) == sorted(np.load("images.npz")["labels"])
    assert len(list(Path("build/scaled").iterdir())) == 4
    tool("make", "-q")
    make_newest("images.npz")
    tool("make", "-q", code=1)
    assert "5 tasks: 5 up to date" in tool("make", "-j4")
    tool("make", "-q")


def test_the_command_of_the_ci_example(cli, examples):
    steps = yaml.safe_load(Path("ci.yml").read_text())["jobs"]["prepare"]["steps"]
    (command,) = [step["run"] for step in steps if step.get("run", "").startswith("tensorprep")]
    assert "5 ran" in cli(shlex.join(shlex.split(command)[1:])).err


@pytest.mark.parametrize("builder", ["make", "ninja"])
def test_a_depfile_names_operands_odd_files_and_searched_folders(project, builder):
    def stale():
        return "tensorprep" in tool(builder, "-n", *(["-v"] if builder == "ninja" else []))

    os.rename("raw/c.npy", ODD_NAME)
    np.save("picks.npy", [1])
    project.write("foreach: raw/*.npy\ninput: ${path}\nsteps: [take: picks.npy]\noutput: out/${i}.npy")
    command = "tensorprep run p.yaml --depfile p.d"
    Path("Makefile").write_text(f"out/0.npy:\n\t{command}\n-include p.d\n")
    outputs = "out/0.npy out/1.npy out/2.npy"
    Path("build.ninja").write_text(f"rule prep\n  command = {command}\n  depfile = p.d\nbuild {outputs}: prep\n")
    tool(builder)
    for changed in ("picks.npy", ODD_NAME, "raw"):
        assert not stale()
        time.sleep(0.02)  # past the tick of the clock in which the outputs were touched
        os.utime(changed)
        assert stale()
        tool(builder)


def odd_names():
    random = Random(0)
    characters = "=%!$#:;|*?[]()\\~ \t&'\"<>^`{},@+-.é"
    names = [f"a{character}b" for character in characters]
    names += ["".join(random.choices(characters + "ab" * 5, k=random.randint(1, 4))) for _ in range(400)]
    return [*dict.fromkeys(names).keys() - {".", ".."}, "include", "export", "define x", ".IGNORE", "$(a)b", "-lm"]


@pytest.mark.parametrize("role", ["input", "output"])
def test_make_takes_each_name_in_a_depfile_for_that_file(cli, role):
    accepted = 0
    for name in sorted(odd_names()):
        source, target = (name, "plain") if role == "input" else ("plain", name)
        for path in ("p.yaml", source, target, "second"):
            Path(path).touch()
        task = TaskResult("", "ran", inputs={source: None}, outputs={target: None, "second": None})
        try:
            write_depfile("p.d", None, "p.yaml", RunResult((task,)))
        except UsageError as error:
            assert repr(name) in str(error)
        else:
            accepted += 1
            Path("Makefile").write_text("include p.d\n%:: ; @true\n")
            goal = ["make", "-rq", "--assume-old=Makefile", "--assume-old=p.d", "--", f"./{target}"]
            for path in ("p.yaml", source):
                os.utime(path, (1, 1))
            os.utime(target, (2, 2))
            tool(*goal)
            os.utime(source, (3, 3))
            tool(*goal, code=1)
        os.unlink(name)
    assert accepted > 100
    assert set(os.listdir()) == {"Makefile", "p.d", "p.yaml", "plain", "second"}
