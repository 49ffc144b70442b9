import h5py
import numpy as np
import pytest
from npz_files import LAYOUTS, members, save


def words(output):
    return [line.split() for line in output.out.splitlines()[1:]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_corner_is_the_same_in_every_layout(cli, layout):
    save("a.npz", m=members(np.arange(20).reshape(4, 5), layout, np.random.default_rng(0)))
    assert words(cli("show a.npz --rows 2 --columns 3")) == [
        ["0", "1", "2"],
        ["0", "0", "1", "2", "..."],
        ["1", "5", "6", "7", "..."],
        ["..."],
    ]


def test_other_ranks(cli):
    save("a.npz", scalar=np.float32(0.1), ids=[2**63 - 1], cube=np.arange(8).reshape(2, 2, 2), none=np.ones((0, 2)))
    assert words(cli("show a.npz:scalar")) == [["0.1"]]
    assert words(cli("show a.npz --key ids")) == [["0", str(2**63 - 1)]]
    assert words(cli("show a.npz:cube")) == [["0", "1"], ["0", "0", "1"], ["1", "2", "3"]]
    assert cli("show a.npz:none").out == "none: dense 0 x 2 float64\n"
    assert "at [0, :, :]" in cli("show a.npz").out


def test_only_the_corner_is_read(cli):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (10**12, 10), "i1", chunks=(100, 10), fillvalue=3)
    assert words(cli("show a.h5 --rows 1 --columns 1"))[1] == ["0", "3", "..."]


def test_entries_of_a_huge_sparse_array(cli):
    save("a.npz", m={"format": b"coo", "shape": [2**40] * 2, "coords": [[2**39, 0], [5, 1]], "data": [1.5, 2]})
    assert words(cli("show a.npz --entries --rows 1")) == [[f"[{2**39},", "5]", "1.5"], ["..."]]
    assert words(cli("show a.npz --rows 1 --columns 2"))[1] == ["0", "0.0", "2.0", "..."]


def test_text_prints_plainly(cli):
    save("a.npz", **{"[red]\x1b[2J": np.array([b"caf\xc3\xa9", b"a\n\x1b[1m"])})
    assert cli("show a.npz").out.split() == ["[red]\\x1b[2J:", "dense", "2", "|S6", "0", "'café'", "1", r"'a\n\x1b[1m'"]
