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


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_histogram_counts_as_numpy_does(cli, layout):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 9)) * (rng.random((30, 9)) < 0.5)
    save("a.npz", m=members(values, layout))
    lines = cli("plot a.npz --histogram --size 7 --memory 4K").out.splitlines()[1:]
    assert [int(line.split()[3]) for line in lines] == np.histogram(values, 7)[0].tolist()


def test_small_integers_get_a_bin_each(cli):
    save("a.npz", v=np.uint8([255, 253, 255]))
    lines = cli("plot a.npz --histogram").out.splitlines()[1:]
    assert [line.split()[:2] for line in lines] == [["253", "1"], ["254", "0"], ["255", "2"]]


@pytest.mark.parametrize("axes", ["HWC", "CHW", "NHWC", "NCHW"])
def test_images_keep_their_colours(cli, monkeypatch, axes):
    image = np.zeros((8, 10, 3), np.uint8)
    image[0, :, 0], image[1:, :, 2] = 255, 255
    if axes.endswith("CHW"):
        image = image.transpose(2, 0, 1)
    save("a.npz", x=np.stack([image] * 5) if "N" in axes else image)
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm-256color"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    output = cli("plot a.npz").out
    assert "38;2;255;0;0;48;2;0;0;255m▀" in output.splitlines()[1]
    assert f"as {axes}" in output


def test_a_png_shows_an_image_upright(cli):
    imread = pytest.importorskip("matplotlib.image").imread
    image = np.zeros((3, 8, 8), np.float32)
    image[0, :4] = 1
    save("a.npz", x=image)
    cli("plot a.npz -o a.png")
    pixels = imread("a.png")
    rows, _ = np.nonzero((pixels[..., :3] == [1, 0, 0]).all(axis=2))
    assert len(rows) > 0.3 * pixels[..., 0].size
    assert rows.max() < 0.6 * len(pixels)
