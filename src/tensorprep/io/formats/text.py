"""Lists of ids, names or edges, as people and spreadsheets save them."""

from __future__ import annotations

from tensorprep.io.format import Format, extensions
from tensorprep.io.input_file import InputFile
from tensorprep.model.bundle import Bundle


def _recognises(file: InputFile) -> bool:
    """Not JSON or markup, and not text under another format's name, such as a failed download."""
    from tensorprep.io.text.stream import text_head

    head = text_head(file)
    if head is None or file.name.lower().endswith(tuple(extensions())):
        return False
    return not head.startswith(("{", "[", "<", "%PDF"))


def _read(file: InputFile) -> Bundle:
    from tensorprep.io.text.list_reader import read_list

    return read_list(file)


FORMAT = Format("text", (), _recognises, _read, named=False, fallback=True)
