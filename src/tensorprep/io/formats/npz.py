"""NumPy's `.npz`, with SciPy's sparse layouts in it."""

from __future__ import annotations

from tensorprep.io.format import Format
from tensorprep.io.npz.archive import END_MAGIC, LOCAL_MAGIC
from tensorprep.io.npz.reader import read_npz
from tensorprep.io.npz.writer import write_npz

FORMAT = Format("npz", (".npz",), lambda file: file.head.startswith((LOCAL_MAGIC, END_MAGIC)), read_npz, write_npz)
