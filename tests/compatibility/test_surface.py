"""What programs rely on: nothing in surface.txt may ever go. To add to it, run this file as a script."""

import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import tensorprep
from tensorprep import extend
from tensorprep.cli.app import app

SNAPSHOT = Path(__file__).with_name("surface.txt")
SAMPLES = Path(__file__).parents[2] / "sample_data"
PRINTING_JSON = (
    "info graph.npz --json --stats",
    "batch images.npz --size 32 -o out/{i}.npz --json",
    "run demo.yaml --report /dev/stdout",
)


def commands():
    context = click.Context(app)
    for name in app.list_commands(context):
        yield f"command {name}"
        params = app.get_command(context, name).params
        for place, param in enumerate(param for param in params if isinstance(param, click.Argument)):
            yield (
                f"command {name} argument {place} {param.metavar or param.name}".replace("|", " ").split("{")[0].strip()
            )
        for option in (param for param in params if isinstance(param, click.Option)):
            yield from (f"command {name} {flag}" for flag in option.opts)
            yield from [f"variable {option.envvar}"] if option.envvar else []


def python_names():
    for name in tensorprep.__all__:
        value = getattr(tensorprep, name)
        yield f"python {name}"
        if not (isinstance(value, type) and issubclass(value, Exception)):
            for place, param in enumerate(inspect.signature(value).parameters.values()):
                by_place = param.kind in (param.POSITIONAL_ONLY, param.POSITIONAL_OR_KEYWORD)
                yield f"python {name} {param.name}" + f" at {place}" * by_place
    yield from (f"python extend {name}" for name in extend.__all__)


def json_fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from json_fields(item, path)
    elif isinstance(value, dict):
        for name, item in value.items():
            name = name if name.isidentifier() else "*"
            yield f"{path} {name}"
            yield from json_fields(item, f"{path} {name}")


def yaml_keys(schema, path):
    if isinstance(schema, list):
        for each in schema:
            yield from yaml_keys(each, path)
    elif isinstance(schema, dict):
        yield from (f"{path} = {choice}" for choice in schema.get("enum", []))
        for word, inner in schema.items():
            for name, each in inner.items() if word in ("properties", "definitions", "$defs") else [(None, inner)]:
                named = word == "properties"
                yield from [f"{path} {name}"] if named else []
                yield from yaml_keys(each, f"{path} {name}" if named else path)


def printed(line, folder):
    command = [sys.executable, "-m", "tensorprep", *line.split()]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)


def surface():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(SAMPLES, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out", ".*"))
        fields = {
            field for line in PRINTING_JSON for field in json_fields(printed(line, folder), f"json {line.split()[0]}")
        }
        return {*commands(), *python_names(), *fields, *yaml_keys(printed("schema", folder), "yaml")}


def test_the_surface_is_as_recorded():
    now, recorded = surface(), set(SNAPSHOT.read_text().splitlines())
    assert sorted(recorded - now) == [], "this would break programs written against a release"
    assert sorted(now - recorded) == [], f"new names become promises; record them with: python {__file__}"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(surface() | set(SNAPSHOT.read_text().splitlines()))))
