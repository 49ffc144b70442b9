import shlex
from typing import NamedTuple

import no_network
import pytest
from hypothesis import HealthCheck, settings

from tensorprep.cli.process import run_command

no_network.isolate()

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


class Output(NamedTuple):
    out: str
    err: str


class CommandLine:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, *, code=0):
        self._capsys.readouterr()
        actual = run_command([*shlex.split(line)])
        output = Output(*self._capsys.readouterr())
        assert actual == code, output.err
        return output

    def refuses(self, line):
        """The message of a command that must exit with 2."""
        return self(line, code=2).err


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return CommandLine(capsys)
