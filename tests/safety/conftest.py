import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "tensorprep"]


class Folder:
    """The test's folder, and the real processes that run in it."""

    def __init__(self, path):
        self.path = path
        self.started = []

    def start(self, line, *, program=COMMAND, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(subprocess.Popen([*program, *shlex.split(line)], cwd=self.path, **pipes | options))
        return self.started[-1]

    def run(self, line, **options):
        """The exit code, and what was printed on stderr."""
        process = self.start(line, **options)
        message = process.communicate(timeout=120)[1].decode()
        return process.returncode, message

    def contents(self):
        """Everything in it, hidden files and empty folders too."""
        paths = [Path(top, name) for top, folders, files in os.walk(self.path) for name in folders + files]
        return {str(path.relative_to(self.path)): path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Folder(tmp_path)
    yield folder
    for process in folder.started:
        with process:
            process.kill()
