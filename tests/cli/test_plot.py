import sys
from pathlib import Path

import numpy as np
import pytest
from npz_files import LAYOUTS, members, save


def picture(output):
    return [line[1:-1:2] for line in output.out.splitlines() if line.startswith("│")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pictures_are_the_same_in_every_layout(cli, layout):
    save("a.npz", m=members(np.array([[4, 0, 0], [0, 0, 2], [1, 0, 3]]), layout))
    assert picture(cli("plot a.npz --kind pattern")) == ["█  ", "  █", "█ █"]
    assert picture(cli("plot a.npz --kind heat")) == ["█  ", "  ▒", "░ ▓"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiles_hold_means(cli, layout):
    matrix = np.kron([[8, 0], [2, 4]], np.ones((5, 5)))
    matrix[0, 0] = np.nan
    save("a.npz", m=members(matrix, layout))
    output = cli("plot a.npz --kind heat --size 2 --memory 4K")
    assert picture(output) == ["█ ", "░▒"]
    assert "8  mean value, in tiles of about 5 x 5" in output.out


def test_one_entry_shows_in_a_huge_shape(cli):
    coords = [[0] * 99 + [2**62 - 1], [*range(99), 2**62 - 1], [7] * 100]
    save("a.npz", m={"format": b"coo", "shape": [2**62] * 3, "coords": coords, "data": np.ones(100)})
    assert picture(cli("plot a.npz --size 3")) == ["█  ", "   ", "  ░"]


def test_vectors_and_values_that_are_not_finite(cli):
    save("a.npz", v=[0, np.nan, 4j])
    assert picture(cli("plot a.npz")) == [" ?█"]


def test_colour_obeys_no_color(cli, monkeypatch):
    save("a.npz", m=np.eye(2))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[38;" in cli("plot a.npz").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert picture(cli("plot a.npz")) == ["█ ", " █"]


def test_a_png_shows_where_the_entries_are(cli):
    imread = pytest.importorskip("matplotlib.image").imread
    save("a.npz", **{"$\\bad$": members(np.array([[0, 1], [0, 0]]), "csr")})
    cli("plot a.npz -o pictures/a.png")
    pixels = imread("pictures/a.png")
    rows, columns = np.nonzero(pixels[..., 2] > pixels[..., 0] + 0.2)
    assert 0.15 < len(rows) / pixels[..., 0].size < 0.25
    assert rows.mean() < 0.4 * pixels.shape[0]
    assert columns.mean() > 0.6 * pixels.shape[1]


def test_refusals(cli, monkeypatch):
    save("a.npz", m=np.eye(2), words=["a"], none=np.ones((0, 2)))
    assert "--key" in cli.refuses("plot a.npz")
    assert "needs numbers" in cli.refuses("plot a.npz --key words")
    assert "nothing to draw" in cli.refuses("plot a.npz:none")
    assert "PNG" in cli.refuses("plot a.npz:m -o a.npz")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "tensorprep[plot]" in cli.refuses("plot a.npz:m -o a.png")
    assert not Path("a.png").exists()
