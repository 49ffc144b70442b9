"""`examples`."""

from __future__ import annotations

import click

from tensorprep.cli.command import Command, Text
from tensorprep.model.errors import UsageError
from tensorprep.model.wording import counted, listed


@click.command("examples", cls=Command, group="Setting up", example="tour")
@click.argument("folder", metavar="DIR", type=Text())
def command(folder: str) -> None:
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
        raise UsageError(f"{folder} has other files called {listed(changed, 4)}. Name an empty folder.")
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(samples / name, target / name)
    click.echo(f"Wrote {counted(len(names), 'file')}. Try: tensorprep run {target / 'demo.yaml'}")
