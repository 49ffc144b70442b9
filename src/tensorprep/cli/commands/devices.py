"""`devices`."""

from __future__ import annotations

from typing import Any

import click

from tensorprep.backend import native
from tensorprep.cli.command import Command
from tensorprep.cli.console import plain
from tensorprep.engine.machine import usable_cores, usable_memory
from tensorprep.model.errors import ResourceError
from tensorprep.model.wording import counted, size_text


@click.command("devices", cls=Command, group="Inspecting", example="")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
def command(as_json: bool) -> None:
    """List the CPU and the GPUs, or say why no GPU is usable."""
    cpu = {
        "name": "cpu",
        "usable": True,
        "threads": usable_cores(),
        "memory": usable_memory(),
        "native": native.kernels is not None,
    }
    devices = [cpu, *_gpus()]
    if as_json:
        import json

        click.echo(json.dumps({"devices": devices}, indent=2))
        return
    for device in devices:
        click.echo(f"{device['name']:8}{plain(_described(device))}")


def _gpus() -> list[dict[str, Any]]:
    from tensorprep.backend.cuda import count_gpus

    try:
        return [_gpu(number) for number in range(count_gpus())]
    except ResourceError as error:
        return [{"name": "cuda", "usable": False, "reason": str(error)}]


def _gpu(number: int) -> dict[str, Any]:
    from tensorprep.backend.cuda import Cuda

    try:
        gpu = Cuda(number)
    except ResourceError as error:
        return {"name": f"cuda:{number}", "usable": False, "reason": str(error)}
    return {"name": gpu.name, "usable": True, "model": gpu.model, "memory": gpu.total_memory, "free": gpu.free_memory}


def _described(device: dict[str, Any]) -> str:
    if not device["usable"]:
        return f"not usable: {device['reason']}"
    if device["name"] != "cpu":
        return f"{device['model']}, {size_text(device['free'])} free of {size_text(device['memory'])}"
    kernels = "native C++ kernels" if device["native"] else "NumPy primitives, no C++ kernels"
    return f"{counted(device['threads'], 'thread')}, {size_text(device['memory'])}, {kernels}"
