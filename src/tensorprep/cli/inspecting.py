"""What the commands that only look at files share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorprep.cli.console import plain
from tensorprep.cli.options import take_settings
from tensorprep.engine.runtime import Runtime
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle


@contextmanager
def opening(values: dict[str, Any]) -> Iterator[Callable[[str], Bundle]]:
    """Yields the function that opens an address. The work is done on the host, so no GPU is started."""
    with take_settings(values) as (settings, reporter), Runtime(settings._replace(device="cpu"), reporter).active():
        reader = Reader()
        yield lambda address: reader.bundle(parse_address(address))


def one_line(text: str) -> str:
    """For a name in a table or a report, where a line break would pass for another row."""
    return plain(text).replace("\n", "\\n")
