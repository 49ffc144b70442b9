"""An input is never replaced by a file that lacks what could not be read of it."""

import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

VALUES = np.arange(9).reshape(3, 3)


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def several_saves(path, save):
    with open(path, "wb") as file:
        save(file, VALUES)
        save(file, VALUES + 1)


def long_member(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", saved(np.save, VALUES) * 2)


def hdf5_with_a_tail(path, tail=b"a tail", **options):
    with h5py.File(path, "w", **options) as file:
        file["x"] = VALUES
    with open(path, "ab") as file:
        file.write(tail)


FILES = {
    "tail.npz": lambda path: Path(path).write_bytes(saved(np.savez, x=VALUES) + b"a tail"),
    "tail.h5": hdf5_with_a_tail,
    "new.h5": lambda path: hdf5_with_a_tail(path, libver="latest", userblock_size=512),
}


@pytest.mark.parametrize("name", FILES)
def test_surplus_bytes_are_noted_and_never_replaced(cli, name):
    FILES[name](name)
    before = Path(name).read_bytes()
    assert "They are not read" in cli(f"cast {name} --dtype int8 -o out.npz").err
    assert "would lose" in cli.refuses(f"cast {name} --dtype int8 -o ./{name}")
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_a_file_of_several_saves_is_refused(cli, name, save):
    several_saves(name, save)
    assert "several" in cli.refuses(f"convert {name} -o out.npz")


def test_a_member_with_more_values_than_its_shape_is_refused(cli):
    long_member("a.npz")
    assert "beyond its 3 x 3 values" in cli.refuses("convert a.npz -o out.npz")


def test_an_unreadable_member_is_left_out_only_when_asked(cli):
    np.savez("a.npz", x=VALUES, pickled=np.array([{}]))
    for output in ("a.h5", "a.npy", "a.npz --format h5"):
        assert "'pickled'" in cli.refuses(f"convert a.npz -o {output}")
    for command in ("drop a.npz pickled", "keep a.npz x", "convert a.npz:x"):
        assert not cli(f"{command} -o a.h5").err


def test_only_attributes_that_people_gave_are_noted(cli):
    with h5py.File("a.h5", "w") as file:
        file["x"], file["t"] = VALUES, np.arange(3)
        file["t"].make_scale("t")
        file["x"].dims[0].attach_scale(file["t"])
    assert not cli("convert a.h5 -o a.npz").err
    with h5py.File("a.h5", "a") as file:
        file["x"].attrs["licence"] = "CC-BY"
    assert "left out: licence." in cli("convert a.h5 -o a.npz").err


def test_padding_and_data_descriptors_are_no_surplus(cli):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    pipe = Pipe()
    np.savez(pipe, x=VALUES, y=VALUES)
    Path("a.npz").write_bytes(pipe.getvalue())
    hdf5_with_a_tail("a.h5", bytes(100), userblock_size=1024)
    assert [cli(f"convert {name} -o {name}").err.count("not read") for name in ("a.npz", "a.h5")] == [0, 0]


def test_a_transposed_fortran_member_is_not_copied_as_it_was(cli):
    np.savez("a.npz", x=np.asfortranarray(VALUES))
    cli("transpose a.npz -o b.npz")
    with np.load("b.npz") as archive:
        np.testing.assert_array_equal(archive["x"], VALUES.T)


def test_a_foreign_zip_comment_is_never_replaced(cli):
    np.savez("a.npz", x=VALUES)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.comment = b"licence: CC-BY"
    assert "zip comment" in cli.refuses("cast a.npz --dtype int8 -o a.npz")
