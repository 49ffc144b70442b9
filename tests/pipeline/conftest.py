import json
import textwrap
from pathlib import Path

import numpy as np
import pytest


class Project:
    """A folder with `data.npz`, a few files in `raw/` and, once written, `p.yaml`."""

    features = np.arange(120, dtype=np.float32).reshape(30, 4) % 7
    labels = np.arange(30)

    def __init__(self, cli):
        self._cli = cli
        np.savez("data.npz", features=self.features, labels=self.labels)
        Path("raw").mkdir()
        for number, stem in enumerate("abc"):
            np.save(f"raw/{stem}.npy", np.arange(6) + 10 * number)

    def write(self, text, name="p.yaml"):
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"))

    def run(self, options="", *, code=0):
        """The report's tasks, by name."""
        self.out, self.err = self._cli(f"run p.yaml --report report.json {options}", code=code)
        return {task["name"]: task for task in json.loads(Path("report.json").read_text())["tasks"]}

    def ran(self, options=""):
        return [name for name, task in self.run(options).items() if task["status"] == "ran"]

    def refusal(self, text, options=""):
        """The message for a pipeline that must leave the folder as it was."""
        self.write(text)
        before = self.contents()
        message = self._cli.refuses(f"run p.yaml {options}")
        assert self.contents() == before
        return message

    def contents(self, folder="."):
        return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def project(cli):
    return Project(cli)
