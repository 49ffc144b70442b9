from pathlib import Path

import numpy as np
import pytest
from npz_files import LAYOUTS, members, save

CORNERS = np.array([[0, 0, 5], [3, 0, 5], [0, 1, 7], [3, 1, 5]])
CELLS = Path(__file__).parents[2] / "sample_data/cells.h5ad"


def picture(cli, arguments):
    return [line[1:-1] for line in cli(f"plot {arguments} --size 2").out.splitlines() if line.startswith("│")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_points_lie_where_their_columns_say(cli, layout):
    save("a.npz", m=members(CORNERS, layout), kind=["w", "x", "y", "z"])
    assert picture(cli, "a.npz:m --color kind") == ["c  d", "a  b"]
    assert picture(cli, "a.npz --key m --columns 2,0") == ["*   ", "*  *"]


def test_numbers_get_a_scale_and_gaps_a_mark(cli):
    save("a.npz", m=[*CORNERS, [np.inf, 0, 0]], amount=[10, 19, np.nan, 13, 12])
    assert picture(cli, "a.npz:m --color amount") == ["?  3", "0  9"]
    assert "missing or not finite: 1" in cli("plot a.npz:m --kind scatter").out


def test_colours_are_matched_to_rows_by_name(cli):
    Path("points.csv").write_text("id,u,v\np,0,0\nq,3,0\nr,0,1\ns,3,1\n")
    Path("kinds.csv").write_text("id,kind,n\ns,z,1\nr,y,\nq,x,2\np,w,1\n")
    assert picture(cli, "points.csv --columns u,v --color kinds.csv:kind") == ["c  d", "a  b"]
    assert picture(cli, "points.csv --columns u,v --color kinds.csv:n") == ["?  a", "a  b"]


def test_a_sample_keeps_each_row_with_its_colour(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.engine.inspection.points.MAX_POINTS", 50)
    kind = np.arange(1000) % 4
    save("a.npz", m=CORNERS[kind], kind=kind)
    assert picture(cli, "a.npz:m --color kind") == ["c  d", "a  b"]
    assert "a random sample of 50 of 1,000 rows" in cli("plot a.npz:m --color kind").out


def test_rare_categories_share_a_colour(cli):
    save("a.npz", m=np.ones((61, 2)), kind=[*map(str, range(60)), "9"])
    output = cli("plot a.npz:m --color kind").out
    assert "=9" in output
    assert "=11 others" in " ".join(output.split())


def test_a_png_has_each_colour_in_its_place_and_names_as_text(cli):
    imread = pytest.importorskip("matplotlib.image").imread
    Path("a.csv").write_text("$\\u$,v,$\\kind$\n0,0,$\\bad$\n1,1,_b\n0,1,\n")
    cli("plot a.csv --columns '$\\u$,v' --color '$\\kind$' -o a.png")
    pixels = (imread("a.png")[..., :3] * 255).round()
    blue, orange = (np.argwhere((pixels == colour).all(axis=2)) for colour in [(31, 119, 180), (255, 127, 14)])
    height, width, _ = pixels.shape
    assert blue[:, 0].max() > 0.8 * height > 0.2 * width > blue[:, 1].min()
    assert orange[:, 0].max() < 0.3 * height
    assert orange[:, 1].min() > 0.6 * width


def test_refusals(cli):
    save("a.npz", m=CORNERS, short=[1, 2], none=[[np.nan, 1]], words=[["a", "b"]])
    assert "has 2 values" in cli.refuses("plot a.npz:m --color short")
    assert "column 3" in cli.refuses("plot a.npz:m --columns 0,3")
    assert "two columns" in cli.refuses("plot a.npz:m --columns 0")
    assert "for a scatter" in cli.refuses("plot a.npz:m --columns 0,1 --histogram")
    assert "nothing to draw" in cli.refuses("plot a.npz:none --kind scatter")
    assert "real numbers" in cli.refuses("plot a.npz:words --kind scatter")
    assert "runs over genes" in cli.refuses(f"plot {CELLS}:X --color var/mito")
