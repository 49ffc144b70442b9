from pathlib import Path

import h5py
import numpy as np
import pytest
from npz_files import LAYOUTS, load, members, save

MATRIX = np.array([[0, 1.5, 0], [0, 0, 0], [4, 0, 2]], np.float32)


def findings(cli, line):
    return cli(f"check {line}", code=1).err


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_holds_passes(cli, layout):
    save("a.npz", m=members(MATRIX, layout))
    options = f"--shape '*,3' --dtype float32 --layout {layout.replace('_', '-')} --finite --range 0,4 --sorted"
    assert cli(f"check a.npz {options} --same-rows").out == "a.npz: ok\n"
    assert cli("check a.npz --shape -1,3 --dtype floating --range 1, --skip-zeros -q").out == ""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_finding_is_reported(cli, layout):
    matrix = MATRIX.copy()
    matrix[2, 1] = np.inf
    save("a.npz", m=members(matrix, layout))
    other = "sparse" if layout == "dense" else "dense"
    found = findings(cli, f"a.npz --shape '4,*' --dtype integer --layout {other} --finite --range -1,3 --memory 1K")
    assert found.splitlines() == [
        "a.npz: 'm': the shape is 3 x 3, not 4 x *.",
        "a.npz: 'm': the dtype is float32, not integer.",
        f"a.npz: 'm': the layout is {layout.replace('_', '-')}, not {other}.",
        "a.npz: 'm': 1 value is not finite, first inf at [2, 1].",
        "a.npz: 'm': 2 values are outside -1 to 3, first 4.0 at [2, 0].",
    ]
    assert "outside 1 to 5" in findings(cli, "a.npz --range 1,5")


def test_ranges_are_exact(cli):
    save("a.npz", ids=np.array([2**53 + 1]), tenth=np.float32([0.1]), nan=np.array([np.nan]), inf=np.float16([np.inf]))
    cli(f"check a.npz:ids --range 0,{2**53 + 1}")
    findings(cli, f"a.npz:ids --range 0,{2**53}.0")
    cli("check a.npz:tenth --range 0,0.1")
    findings(cli, "a.npz:nan --range 0,")
    findings(cli, "a.npz:inf --range 0,1e9")
    cli("check a.npz:inf --range 0,")


def test_repeats_add_up_and_are_not_sorted(cli):
    save("a.npz", m={"format": b"coo", "shape": [2, 2], "coords": [[1, 1], [0, 0]], "data": [3, 4]})
    found = findings(cli, "a.npz --range 0,5 --sorted")
    assert "7 at [1, 0]" in found
    assert "[1, 0] is stored twice" in found


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("memory", ["1K", "1G"])
def test_unsorted_indices(cli, layout, memory):
    save("a.npz", m=members(np.ones((6, 6)), layout, np.random.default_rng(0)))
    cli("check a.npz")
    assert "is stored after" in findings(cli, f"a.npz --sorted --memory {memory}")


def test_fields_of_records_must_be_finite_too(cli):
    save("a.npz", r=np.array([(1, 2), (3, np.nan)], [("id", "i4"), ("score", "f4")]))
    assert "field 'score': 1 value is not finite, first nan at [1]" in findings(cli, "a.npz --finite")


def test_row_counts(cli):
    save("a.npz", x=np.ones((3, 2)), y=np.ones(3), z=np.ones(4), seed=np.array(1))
    assert "z (4)" in findings(cli, "a.npz --same-rows")
    cli("check a.npz --same-rows --key x --key y --key seed")


def test_damage_is_a_finding_and_hides_no_other(cli):
    csr = {"format": b"csr", "shape": [2, 2], "indptr": [0, 1, 1], "data": [1]}
    save("a.npz", flipped=np.full(5000, 7.0), wild=csr | {"indices": [7]}, short=csr | {"indices": [0, 0]}, n=[np.nan])
    content = bytearray(Path("a.npz").read_bytes())
    content[30000] ^= 1
    Path("a.npz").write_bytes(content)
    found = findings(cli, "a.npz --finite")
    assert [line.split("'")[1] for line in found.splitlines()] == ["short", "flipped", "wild", "n"]
    assert "checksum" in found
    assert "'short'" in findings(cli, "a.npz --key short --shape 2,2")


def test_a_damaged_pickle_is_a_finding(cli):
    save("a.npz", notes=np.array(["a" * 50000], object), x=np.ones(2))
    assert "notes" in cli("check a.npz").err
    Path("a.npz").write_bytes(Path("a.npz").read_bytes().replace(b"a" * 50000, b"a" * 49999 + b"b"))
    assert "checksum" in findings(cli, "a.npz")


def test_a_damaged_hdf5_chunk_is_a_finding(cli):
    with h5py.File("a.h5", "w") as file:
        offset = file.create_dataset("x", data=np.arange(999.0), fletcher32=True).id.get_chunk_info(0).byte_offset
    content = bytearray(Path("a.h5").read_bytes())
    content[offset + 99] ^= 1
    Path("a.h5").write_bytes(content)
    assert "'x'" in findings(cli, "a.h5")


def test_several_files_are_all_checked(cli):
    save("good.npz", x=MATRIX)
    Path("cut.npz").write_bytes(Path("good.npz").read_bytes()[:100])
    Path("empty.npz").touch()
    output = cli("check cut.npz empty.npz good.npz", code=1)
    assert output.out == "good.npz: ok\n"
    assert [line.partition(":")[0] for line in output.err.splitlines()] == ["cut.npz", "empty.npz"]


def test_a_folder_that_is_too_damaged_to_open_is_a_finding(cli):
    save("a.npz", x=MATRIX)
    cli("convert a.npz -o table/part-0.parquet")
    assert cli("check table").out == "table: ok\n"
    Path("table/part-1.parquet").write_bytes(Path("table/part-0.parquet").read_bytes()[:-20])
    output = cli("check table a.npz", code=1)
    assert "part-1.parquet" in output.err
    assert output.out == "a.npz: ok\n"
    Path("other").mkdir()
    assert "directory" in cli.refuses("check other")


@pytest.mark.parametrize(
    "line",
    [
        "none.npz",
        "a.npz:z",
        "a.npz --key z",
        "a.npz --shape 3",
        "a.npz:x --range 2,1",
        "a.npz:x --shape -2",
        "a.npz --skip-zeros",
    ],
)
def test_bad_usage_is_not_a_finding(cli, line):
    save("a.npz", x=MATRIX, y=MATRIX)
    assert cli.refuses(f"check {line}")


def test_a_finding_stops_later_writes(cli):
    save("a.npz", x=MATRIX)
    steps = (
        "input: a.npz\nsteps:\n  - save: before.npz\n  - check: {range: [0, %d], shape: ['*', 3]}\noutput: after.npz\n"
    )
    Path("p.yaml").write_text(steps % 1)
    assert "outside 0 to 1" in cli("run p.yaml", code=1).err
    cli("check a.npz --range 0,1 -o after.npz", code=1)
    assert Path("before.npz").exists()
    assert not Path("after.npz").exists()
    Path("p.yaml").write_text(steps % 4)
    cli("run p.yaml")
    np.testing.assert_array_equal(load("after.npz").dense, MATRIX)
