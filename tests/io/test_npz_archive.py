"""The zip around the arrays: compression, reproducible bytes, and members that are not arrays."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorprep.cli.process import run_command
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.npz.archive import ArchiveWriter, read_members
from tensorprep.io.storage.input_file import open_input
from tensorprep.io.storage.output_file import OutputFile

COUNTS = np.random.default_rng(0).poisson(0.5, (2000, 400)).astype(np.int32)


class Tripwire:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def methods(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        return {member.compress_type for member in archive.infolist()}


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("command", ["convert", "cast --dtype int64"])
@pytest.mark.parametrize(
    ("save", "option", "method"),
    [
        (np.savez, "", zipfile.ZIP_STORED),
        (np.savez_compressed, "", zipfile.ZIP_DEFLATED),
        (np.savez_compressed, "--compress none", zipfile.ZIP_STORED),
        (np.savez, "--compress fast", zipfile.ZIP_DEFLATED),
    ],
)
def test_compression_follows_the_input_unless_chosen(cli, command, save, option, method):
    save("in.npz", x=COUNTS[:50])
    cli(f"{command} in.npz -o out.npz {option}")
    assert methods("out.npz") == {method}
    np.testing.assert_array_equal(np.load("out.npz")["x"], COUNTS[:50])


def test_small_is_smaller_than_fast(cli):
    np.save("in.npy", COUNTS[:200])
    for level in ("small", "fast", "none"):
        cli(f"convert in.npy -o {level}.npz --compress {level}")
    assert os.path.getsize("small.npz") < os.path.getsize("fast.npz") < os.path.getsize("none.npz") / 3


@pytest.mark.parametrize("compress", ["none", "fast"])
@pytest.mark.parametrize("command", ["to-csc", "to-dense"])
def test_the_bytes_do_not_depend_on_threads_or_memory(cli, command, compress):
    scipy.sparse.save_npz("in.npz", scipy.sparse.coo_array(COUNTS), compressed=False)
    results = set()
    for option in ("--threads 1", "--threads 3", "--memory 4M"):
        cli(f"{command} in.npz -o out.npz --compress {compress} {option}")
        results.add(Path("out.npz").read_bytes())
    assert len(results) == 1
    actual = np.load("out.npz")["x"] if command == "to-dense" else scipy.sparse.load_npz("out.npz").toarray()
    np.testing.assert_array_equal(actual, COUNTS)


def test_stored_values_are_aligned_and_undated(cli):
    np.savez("in.npz", a=np.arange(3, dtype=np.int8), longer=np.full(5, 2.5))
    cli("convert in.npz -o out.npz")
    assert Path("out.npz").read_bytes().index(np.full(5, 2.5).tobytes()) % 64 == 0
    assert {member.date_time for member in zipfile.ZipFile("out.npz").infolist()} == {(1980, 1, 1, 0, 0, 0)}


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_pickles_and_other_members_are_copied_unread(cli, method):
    others = {"meta.npy": npy_bytes(np.array(Tripwire())), "README.txt": b"hello"}
    with zipfile.ZipFile("in.npz", "w", method) as archive:
        for name, data in (others | {"x.npy": npy_bytes(np.arange(3))}).items():
            archive.writestr(name, data)
    cli("cast in.npz --dtype int8 -o out.npz")
    assert {name: zipfile.ZipFile("out.npz").read(name) for name in others} == others
    assert "'meta' (a pickle" in cli.refuses("convert in.npz -o out.h5")
    assert "pickle" in cli.refuses("convert in.npz:meta -o out.npy")
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("key", ["file", "allow_pickle", "a b", "größe", "a.npy", "a:b", "deep/er"])
def test_any_name_is_kept(cli, key):
    np.save("in.npy", [1, 2])
    cli(f"convert in.npy -o 'one.npz:{key}'")
    cli("cast one.npz --dtype int8 -o two.npz")
    assert {name: array.tolist() for name, array in np.load("two.npz").items()} == {key: [1, 2]}


def test_a_name_that_is_not_unicode_is_refused(cli):
    np.save("in.npy", [1, 2])
    assert "Unicode" in cli.refuses("convert in.npy -o out.npz:caf\udce9")


def test_text_goes_to_hdf5_and_back_without_a_pickle(cli):
    labels = np.array(["cat", "größe", ""])
    np.savez("in.npz", labels=labels)
    cli("convert in.npz -o middle.h5")
    cli("convert middle.h5 -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz", allow_pickle=False)["labels"], labels, strict=True)


def test_folders_and_a_comment_in_the_zip_do_no_harm(cli):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.mkdir("group")
        archive.writestr("group/a.npy", npy_bytes([1]))
        archive.comment = b"made by hand"
    cli("convert in.npz -o out.npz")
    assert list(np.load("out.npz")) == ["group/a"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_members_of_one_name_are_refused(cli):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("a.npy", npy_bytes([1]))
        archive.writestr("a.npy", npy_bytes([2]))
    assert "two members are called 'a'" in cli.refuses("convert in.npz -o out.npz")


def test_a_directory_beyond_4_gib_is_written_and_read(tmp_path):
    """The file is one hole up to there, and so takes no room."""
    path = tmp_path / "far.zip"
    path.touch()
    with OutputFile(str(path)) as file:
        file.position = 2**32 + 1
        archive = ArchiveWriter(file)
        archive.begin("far", zipfile.ZIP_STORED)
        file.write(b"away")
        archive.end("far", zipfile.crc32(b"away"), 4)
        archive.close()
    assert zipfile.ZipFile(path).read("far") == b"away"
    with Runtime(Settings()).active():
        assert [member.first_bytes(4) for member in read_members(open_input(str(path)))] == [b"away"]
    path.unlink()


@settings(max_examples=200)
@given(
    save=st.sampled_from([np.savez, np.savez_compressed]),
    place=st.integers(-130, 60),
    replacement=st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 4, b"\xff" * 8, b"\0" * 4]),
)
def test_any_bytes_in_the_zip_headers_give_the_arrays_or_a_refusal(cli, save, place, replacement):
    save(buffer := io.BytesIO(), a=[1, 2], b=[3.5])
    data = bytearray(buffer.getvalue())
    start = place % len(data)
    data[start : start + len(replacement)] = replacement
    Path("in.npz").write_bytes(data)
    code = run_command(["convert", "in.npz", "-o", "out.npz"])
    assert code in (0, 2)
    if code == 0:
        assert {key: array.tolist() for key, array in np.load("out.npz").items()} == {"a": [1, 2], "b": [3.5]}
