"""What every format owes, and the example format of docs/architecture.md too. A new one needs a line in `CASES`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from npz_files import load, load_all, members, save

from tensorprep.io import registry
from tensorprep.io.registry import FORMATS

MATRIX = np.random.default_rng(0).integers(0, 3, (400, 6)) * 0.5
LONG_ROWS = np.random.default_rng(0).integers(1, 10, (2, 3000)) * 0.5
TIGHT = "--memory 128K --threads 1"


class Case(NamedTuple):
    """How a format is tried, and where it differs from the rest."""

    key: str = ""
    """Where `convert` puts a lone matrix, if the file then holds other arrays too."""
    is_table: bool = False
    """Whether each row of a matrix becomes a record, which must fit the budget."""
    is_text: bool = False
    """Text has no end to be missed, or to be followed by stray bytes, and is compressed by its name."""
    compresses: bool = True


CASES = {
    "npz": Case(),
    "npy": Case(compresses=False),
    "h5": Case(),
    "h5ad": Case(key=":X"),
    "binsparse": Case(),
    "parquet": Case(is_table=True),
    "arrow": Case(is_table=True),
    "feather": Case(is_table=True),
    "jsonl": Case(is_table=True, is_text=True),
    "csv": Case(is_table=True, is_text=True),
    "tsv": Case(is_table=True, is_text=True),
    "mtx": Case(is_text=True),
    "tns": Case(is_text=True),
    "safetensors": Case(compresses=False),
    "raw": Case(compresses=False),
}
ONLY_READ = ["text", "unsupported", "10x", "netcdf-classic"]
"""The first reads what csv and tsv write, and the second refuses every file."""
TESTED_APART = ["bin", "megatron", "safetensors-index", "svmlight", "zarr", "zarr2", "zarr3", "zarr-sharded"]
"""These keep no shape, add labels, or are more than one file."""
OF_ONE_DTYPE = ["fvecs", "ivecs", "bvecs", "fbin", "ibin", "u8bin", "i8bin"]
"""See test_vectors.py."""


def documented_format():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    example = re.search(r"## Adding a format.*?```python\n(.*?)```", page, re.DOTALL)[1]
    names = {}
    exec(example, names)
    return names["RAW"]


ALL = {"raw": documented_format(), **FORMATS}


def formats(condition=lambda format, case: True):
    """Run a test for each format that meets the condition."""
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if condition(ALL[name], case)])


@pytest.fixture(autouse=True)
def inputs(cli, monkeypatch):
    monkeypatch.setattr(registry, "_FORMATS", tuple(ALL.values()))
    monkeypatch.setitem(FORMATS, "raw", ALL["raw"])
    registry.extensions.cache_clear()
    np.save("in.npy", MATRIX)
    yield
    registry.extensions.cache_clear()


def path_for(name, stem="out"):
    return stem + ALL[name].extensions[0]


def write(cli, name, options="", path=None):
    """Convert in.npy to the format, and return the path."""
    path = path or path_for(name)
    cli(f"convert in.npy -o {path} {options}")
    return Path(path)


def read_back(cli, name, path, options=""):
    cli(f"convert {path}{CASES[name].key} -o back.npz {options}")
    return load("back.npz", CASES[name].key[1:] or None).dense


def test_every_format_is_covered():
    assert sorted([*CASES, *ONLY_READ, *TESTED_APART, *OF_ONE_DTYPE]) == sorted(FORMATS)
    assert not any(FORMATS[name].write for name in ONLY_READ)


@formats()
def test_a_matrix_comes_back(cli, name):
    np.testing.assert_array_equal(read_back(cli, name, write(cli, name)), MATRIX, strict=True)


@formats()
def test_some_rows_can_be_read(cli, name):
    cli(f"take {write(cli, name)}{CASES[name].key} --index 399,3,3 -o back.npz")
    np.testing.assert_array_equal(load("back.npz", CASES[name].key[1:] or None).dense, MATRIX[[399, 3, 3]])


@formats(lambda format, case: not case.is_table)
def test_rows_that_exceed_the_budget_are_written_and_read(cli, monkeypatch, name):
    np.save("in.npy", LONG_ROWS)
    roomy = write(cli, name).read_bytes()
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    path = write(cli, name, TIGHT)
    assert path.read_bytes() == roomy
    np.testing.assert_array_equal(read_back(cli, name, path, TIGHT), LONG_ROWS)


@formats(lambda format, case: case.is_table)
def test_a_table_refuses_rows_that_exceed_the_budget(cli, monkeypatch, name):
    np.save("in.npy", LONG_ROWS)
    monkeypatch.setattr("tensorprep.engine.runtime.budget._ALLOWANCE", 0)
    assert "--memory" in cli.refuses(f"convert in.npy -o {path_for(name)} {TIGHT}")
    assert not Path(path_for(name)).exists()


@formats(lambda format, case: not format.holds_many_arrays)
def test_a_format_for_one_array_refuses_several_and_keys(cli, name):
    save("two.npz", a=MATRIX, b=MATRIX)
    assert "holds one array" in cli.refuses(f"convert two.npz -o {path_for(name)}")
    assert "holds one array" in cli.refuses(f"convert in.npy -o {path_for(name)}:a")
    assert not Path(path_for(name)).exists()


@formats(lambda format, case: format.holds_many_arrays and not case.is_text)
def test_a_key_is_added_and_the_rest_is_kept(cli, name):
    first, second = ("X", "layers/b") if name == "h5ad" else ("a", "b")
    np.save("other.npy", MATRIX + 1)
    cli(f"convert in.npy -o {path_for(name)}:{first}")
    cli(f"convert other.npy -o {path_for(name)}:{second}")
    cli(f"convert {path_for(name)} -o back.npz")
    back = load_all("back.npz")
    np.testing.assert_array_equal(back[first].dense, MATRIX)
    np.testing.assert_array_equal(back[second].dense, MATRIX + 1)


@formats(lambda format, case: format.holds_many_arrays and case.is_text)
def test_a_text_table_cannot_gain_a_key(cli, name):
    path = write(cli, name)
    before = path.read_bytes()
    assert "cannot gain a key" in cli.refuses(f"convert in.npy -o {path}:b")
    assert path.read_bytes() == before


@formats()
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.999])
def test_a_truncated_file_is_refused_by_name(cli, name, kept):
    path = write(cli, name, path=path_for(name) + ".gz" * CASES[name].is_text)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    assert path.name in cli.refuses(f"convert {path} -o back.npz")
    assert not Path("back.npz").exists()
    assert path.name in cli(f"check {path}", code=1).err


@formats()
@pytest.mark.parametrize("level", ["fast", "small"])
def test_compress_is_obeyed_or_refused(cli, name, level):
    case = CASES[name]
    np.save("in.npy", np.tile(MATRIX, (8, 1)))
    if case.is_text or not case.compresses:
        assert "compress" in cli.refuses(f"convert in.npy -o {path_for(name)} --compress {level}")
    if case.compresses:
        plain = write(cli, name, "--compress none")
        small = write(cli, name, f"--compress {level}", path_for(name, "small") + ".gz" * case.is_text)
        assert small.stat().st_size < plain.stat().st_size
        np.testing.assert_array_equal(read_back(cli, name, small), np.load("in.npy"))


@formats(lambda format, case: not case.is_text)
def test_trailing_bytes_are_not_lost_to_a_rewrite(cli, name):
    path = write(cli, name)
    content = path.read_bytes() + b"someone's notes"
    path.write_bytes(content)
    assert path.name in cli.refuses(f"take {path} --index 1,0 -o {path}")
    assert path.read_bytes() == content


@pytest.mark.parametrize("dtype", ["<i2", ">f8", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (2, 3, 4)])
def test_a_contiguous_array_has_any_shape_and_byte_order(cli, dtype, shape):
    values = np.random.default_rng(0).integers(0, 5, shape).astype(dtype)
    header = np.array([len(shape), *shape], "<i8").tobytes()
    Path("in.raw").write_bytes(b"RAW\0" + values.dtype.str.encode().ljust(4) + header + values.tobytes())
    np.testing.assert_array_equal(read_back(cli, "raw", "in.raw"), values)


@pytest.mark.parametrize("shape", [(-1, -2), (0, 2**62, 4), (2**40,)])
def test_a_contiguous_array_that_the_file_cannot_hold_is_refused_when_opened(cli, shape):
    Path("in.raw").write_bytes(b"RAW\0<f8 " + np.array([len(shape), *shape], "<i8").tobytes() + bytes(16))
    assert "in.raw" in cli.refuses("info in.raw")


def test_the_index_dtype_at_a_key_does_not_depend_on_the_other_keys(cli):
    rows, columns = np.nonzero(MATRIX)
    stored = {key: part for key, part in members(MATRIX, "coo").items() if key != "coords"}
    np.savez("wide.npz", **stored, row=rows, col=columns)
    for key in "ab":
        cli(f"convert wide.npz -o out.npz:{key}")
    assert [load("out.npz", key).parts["row"].dtype for key in "ab"] == [np.int32, np.int32]
