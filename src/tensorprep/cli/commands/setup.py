"""The commands that describe this installation: `devices`, `examples` and `schema`."""

from __future__ import annotations

import json
from typing import Any

import click

from tensorprep.backend import native
from tensorprep.cli.base import Command, Text
from tensorprep.cli.console import escape_controls
from tensorprep.engine.runtime.machine import usable_cores, usable_memory
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.wording import format_count, format_list, format_size


@click.command("devices", cls=Command, group="Inspecting", example="")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
def devices(as_json: bool) -> None:
    """List the CPU and the GPUs, or say why no GPU is usable."""
    cpu = {
        "name": "cpu",
        "usable": True,
        "threads": usable_cores(),
        "memory": usable_memory(),
        "native": native.kernels is not None,
    }
    devices = [cpu, *_list_gpus()]
    if as_json:
        click.echo(json.dumps({"devices": devices}, indent=2))
        return
    for device in devices:
        click.echo(f"{device['name']:8}{escape_controls(_format_device(device))}")


def _list_gpus() -> list[dict[str, Any]]:
    from tensorprep.backend.cuda import count_gpus

    try:
        return [_probe_gpu(number) for number in range(count_gpus())]
    except ResourceError as error:
        return [{"name": "cuda", "usable": False, "reason": str(error)}]


def _probe_gpu(number: int) -> dict[str, Any]:
    from tensorprep.backend.cuda import Cuda

    try:
        gpu = Cuda(number)
    except ResourceError as error:
        return {"name": f"cuda:{number}", "usable": False, "reason": str(error)}
    return {"name": gpu.name, "usable": True, "model": gpu.model, "memory": gpu.total_memory, "free": gpu.free_memory}


def _format_device(device: dict[str, Any]) -> str:
    if not device["usable"]:
        return f"not usable: {device['reason']}"
    if device["name"] != "cpu":
        return f"{device['model']}, {format_size(device['free'])} free of {format_size(device['memory'])}"
    kernels = "native C++ kernels" if device["native"] else "NumPy primitives, no C++ kernels"
    return f"{format_count(device['threads'], 'thread')}, {format_size(device['memory'])}, {kernels}"


@click.command("examples", cls=Command, group="Setting up", example="tour")
@click.argument("folder", metavar="DIR", type=Text())
def examples(folder: str) -> None:
    """Write the sample data and pipelines into a folder."""
    import shutil
    from pathlib import Path

    samples = Path(__file__).parents[2] / "sample_data"
    names = [path.relative_to(samples) for path in sorted(samples.rglob("*")) if path.is_file()]
    names = [name for name in names if not any(step[0] in "._" or step == "out" for step in name.parts)]
    target = Path(folder)
    changed = [
        name
        for name in names
        if (target / name).exists() and (target / name).read_bytes() != (samples / name).read_bytes()
    ]
    if changed:
        raise UsageError(f"{folder} has other files called {format_list(changed, 4)}.", hint="Name an empty folder.")
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(samples / name, target / name)
    click.echo(f"Wrote {format_count(len(names), 'file')}. Try: tensorprep run {target / 'demo.yaml'}")


@click.command("schema", cls=Command, group="Pipelines", example="")
def schema() -> None:
    """Print a JSON Schema of pipeline files, for editors."""
    from tensorprep.pipeline.language.schema import build_schema

    click.echo(json.dumps(build_schema(), indent=2))
