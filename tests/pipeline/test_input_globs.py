from pathlib import Path

import numpy as np
import pytest

import tensorprep as tp


@pytest.fixture(autouse=True)
def parts(cli):
    Path("parts").mkdir()
    for number in (10, 2, 1):
        np.save(f"parts/{number}.npy", [number])
        np.savez(f"parts/{number}.npz", a=[-number], b=[0])


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("'parts/*.npy'", [1, 2, 10]),
        ("parts/2.npy 'parts/1*.npy' 'parts/?.npz:a'", [2, 1, 10, -1, -2]),
        ("'**/*z:a' --stack", [[-1], [-2], [-10]]),
    ],
)
def test_matches_come_in_natural_order_and_without_the_output(cli, inputs, expected):
    for _ in range(2):
        cli(f"concat {inputs} -o parts/all.npy")
        assert np.load("parts/all.npy").tolist() == expected


def test_a_name_that_exists_is_no_glob(cli):
    np.save("parts/[12].npy", [7])
    assert tp.concat(np.zeros(1, int), ["parts/[12].npy", "parts/[2].npy"]).tolist() == [0, 7, 2]
    assert "no input matches 'none/*.npy'" in cli.refuses("concat 'none/*.npy' -o out.npy")


@pytest.mark.parametrize(
    "body",
    [
        "input: parts/*.npy\nsteps: [concat]",
        "steps: [{concat: 'parts/*.npy'}]",
        "steps: [{concat: {with: ['parts/?.npy', 'parts/??.npy']}}]",
    ],
)
def test_a_pipeline_reruns_when_the_matches_change(cli, body):
    Path("p.yaml").write_text(f"{body}\noutput: parts/all.npy\n")
    changes = [
        (lambda: None, [1, 2, 10]),
        (lambda: np.save("parts/3.npy", [3]), [1, 2, 3, 10]),
        (Path("parts/1.npy").unlink, [2, 3, 10]),
        (lambda: np.save("parts/2.npy", [4, 4]), [4, 4, 3, 10]),
    ]
    for change, expected in changes:
        change()
        cli("run p.yaml --check", code=1)
        cli("run p.yaml")
        assert np.load("parts/all.npy").tolist() == expected
        cli("run p.yaml --check")


def test_the_depfile_names_the_matches_and_their_folder(cli):
    Path("p.yaml").write_text("steps: [{concat: 'parts/*.npy'}]\noutput: all.npy\n")
    cli("run p.yaml --depfile p.d")
    assert {"parts:", "parts/10.npy:"} <= set(Path("p.d").read_text().splitlines())


def test_a_glob_finds_what_other_jobs_write_and_not_their_older_parts(cli):
    np.save("rows.npy", np.arange(6))
    Path("p.yaml").write_text("""
vars: {size: 2}
jobs:
  join: {steps: [{concat: ['cut/*.npy', 'copies/*.npy']}], output: all.npy}
  cut: {input: rows.npy, steps: [{batch: '${size}'}], output: 'cut/{i}.npy'}
  copy: {foreach: 'parts/*.npy', input: '${path}', output: 'copies/${stem}.npy'}
""")
    cli("run p.yaml --dry-run")
    for options in ("", "--set size=3", "--set size=3 --clean"):
        cli(f"run p.yaml {options}")
        assert np.load("all.npy").tolist() == [*range(6), 1, 2, 10]
    assert not Path("cut/2.npy").exists()
    cli("run p.yaml --set size=3 --check")


def test_a_glob_finds_folders_of_parquet_parts(cli):
    for number in (2, 10):
        cli(f"convert parts/{number}.npz -o days/{number}.parquet/part.parquet")
    for pattern in ("days/*.parquet", "days/*/"):
        cli(f"concat '{pattern}' -o all.npz")
        assert np.load("all.npz")["a"].tolist() == [-2, -10]
