"""Runs every example, in the docs and in the commands' help, in a copy of the sample data.

On a page, each `sh` or `python` block is run in turn by one shell. A `yaml` block whose first line is `# NAME.yaml`
is written to that file.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest

from tensorprep.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SETS_UP_OR_TESTS = re.compile(r"\b(install|git clone|make (test|bench))\b")
STRICT = "set -eo pipefail\ntrap 'echo \"failed: $BASH_COMMAND\" >&2' ERR\n"


@pytest.fixture
def samples(tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out", ".*"))
    return tmp_path


def script_of(page):
    lines = []
    for _, language, indented in FENCE.findall(page.read_text()):
        body = textwrap.dedent(indented)
        if language == "yaml" and (name := re.match(r"# (\S+\.yaml)\n", body)):
            lines.append(f"printf %s {shlex.quote(body)} > {name[1]}")
        elif language == "python":
            lines.append(f"{shlex.quote(sys.executable)} -c {shlex.quote(body)}")
        elif language == "sh" and not (page.name == "README.md" and SETS_UP_OR_TESTS.search(body)):
            lines.append(body)
    return "\n".join(lines)


def run_script(script, folder):
    (folder / "sample_data").symlink_to(".")  # the README's commands start from the project's root
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return subprocess.run(
        ["bash", "-c", STRICT + script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_examples_on_a_page_run(samples, page):
    done = run_script(script_of(page), samples)
    assert done.returncode == 0, done.stderr


def test_a_broken_example_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```yaml\n# a.yaml\nit's: $here\n```\n```text\nexit 3\n```\n```sh\nfalse | cat\ntrue\n```\n")
    assert run_script(script_of(page), tmp_path).returncode == 1
    assert (tmp_path / "a.yaml").read_text() == "# a.yaml\nit's: $here\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", FENCE.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", app.list_commands(click.Context(app)))
def test_a_commands_example_runs(cli, samples, name):
    cli(f"{name} {app.get_command(click.Context(app), name).example}")
