"""Values at which CuPy and NumPy part: the device must write the CPU's bytes, or refuse in the CPU's words."""

from pathlib import Path

import numpy as np
import pytest
from npz_files import LAYOUTS, load, members, save

TINY = np.array([[1e-40, 0, 1], [0, -1e-45, -0.0], [0, 0, 0]], np.float32)
HUGE = 5_000_000_000


def coo(shape, coords, data):
    return {"format": np.array(b"coo"), "shape": np.array(shape), "coords": np.array(coords), "data": np.array(data)}


@pytest.fixture
def alike(cli, gpu, uploading):
    def run(line, code=0):
        said = [cli(f"{line} -o {name}.npz --device {device}", code=code).err for name, device in devices.items()]
        if code:
            assert said[0] == said[1]
            return said[1]
        assert Path("gpu.npz").read_bytes() == Path("cpu.npz").read_bytes()
        return said[1]

    devices = {"cpu": "cpu", "gpu": gpu}
    return run


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("op", ["to-csr", "to-csc", "to-coo", "to-row-sparse", "cast --dtype complex128"])
def test_subnormal_floats_are_not_taken_for_zeros(alike, op, dtype):
    save("in.npz", x=TINY.astype(dtype))
    alike(f"{op} in.npz")
    assert np.count_nonzero(load("gpu.npz").dense) == 3
    alike("reduce in.npz count --axis 0")


@pytest.mark.parametrize("line", ["to-csr in.npz --drop-zeros", "to-row-sparse in.npz", "symmetrize in.npz"])
def test_subnormal_entries_stay(alike, line):
    save("in.npz", x=coo((3, 3), [[0, 1], [2, 0]], np.float32([1e-40, 0])))
    alike(line)
    assert load("gpu.npz").dense[0, 2] == np.float32(1e-40)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "uint64", "float16"])
@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_casts_out_of_range_are_refused_or_saturate(alike, dtype, layout):
    nan = 0 if dtype == "float16" else np.nan  # a GPU gives a converted NaN other bits
    save("in.npz", x=members(np.array([[nan, np.inf, -np.inf], [-1.5, 2.0**63, 1e30]]), layout))
    assert "would change" in alike(f"cast in.npz --dtype {dtype}", code=2)
    alike(f"cast in.npz --dtype {dtype} --lossy")


def test_a_subnormal_is_no_whole_number(alike):
    save("in.npz", x=TINY)
    assert "2 values would change" in alike("cast in.npz --dtype int32", code=2)


@pytest.mark.parametrize("policy", ["sum", "first", "last", "min", "max", "mean"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16"])
def test_repeats_merge_alike(alike, policy, dtype):
    save("in.npz", x=coo((2, 2), [[1, 0, 1, 1, 0, 1], [1, 0, 1, 1, 1, 1]], np.array([2, 1, 8, 4, 1, 6], dtype)))
    alike(f"to-csr in.npz --duplicates {policy}")


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        ("to-csr in.npz", np.uint8([200, 100]), "does not fit uint8"),
        ("to-csr in.npz", np.int64([2**62, 2**62]), "does not fit int64"),
        ("to-csr in.npz --duplicates error", [1, 2], "(0, 1) is stored more than once"),
        ("map in.npz log1p", [-1.0, -1.0], "log1p of -2.0"),
        ("map in.npz scale --factor 1e30", np.float32([1e30, 1]), "too large"),
        ("normalize in.npz symmetric", [-1.0, -1.0], "node 0 has a negative degree"),
    ],
)
def test_refusals_are_worded_alike(alike, line, data, message):
    save("in.npz", x=coo((2, 2), [[0, 0], [1, 1]], data))
    assert message in alike(line, code=2)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
@pytest.mark.parametrize("number", ["-1", "300", "1e10", str(2**64 - 1), str(10**23), str(-(2**63) - 1)])
def test_numbers_that_the_dtype_cannot_hold(cli, gpu, alike, dtype, number):
    save("in.npz", x=np.eye(3, dtype=dtype))
    alike(f"map in.npz binarize --threshold {number}")
    cli(f"split in.npz --by entries --axis 0 --at {number} -o {{split}}.npz --device {gpu}")
    assert load("train.npz").dense.sum() == (0 if number.startswith("-") else 3)


@pytest.mark.parametrize(("ids", "known"), [("uint32", "int32"), ("int8", "int64"), ("float32", "float64")])
def test_a_map_of_another_dtype(alike, ids, known):
    save("in.npz", x=np.array([7, 3, 7], ids))
    save("map.npz", x=np.array([-4, 7, -1, 3, -9], known))
    alike("remap-ids in.npz --using map.npz")
    assert load("gpu.npz").dense.tolist() == [1, 3, 1]


@pytest.mark.parametrize(
    ("line", "coords"),
    [
        ("coalesce in.npz", [[1, 2**32, HUGE - 1], [2, 0, 364]]),
        ("reshape-sparse in.npz --shape -1", [[HUGE * 365 - 1, 367, 2**32 * 365]]),
        ("transpose in.npz", [[364, 2, 0], [HUGE - 1, 1, 2**32]]),
        ("slice in.npz 4294967296:", [[HUGE - 1 - 2**32, 0], [364, 0]]),
        (f"take in.npz --index {HUGE - 1},1", [[0, 1], [364, 2]]),
        ("retain in.npz --rows 4294967296", [[2**32], [0]]),
    ],
)
def test_indices_beyond_32_bits(alike, line, coords):
    save("in.npz", x=coo((HUGE, 365), [[HUGE - 1, 1, 2**32], [364, 2, 0]], np.int8([1, 2, 3])))
    alike(line)
    parts = load("gpu.npz").parts
    assert np.array(parts["coords"] if "coords" in parts else [parts["row"], parts["col"]]).tolist() == coords


def test_shapes_beyond_one_64_bit_key(alike):
    save("in.npz", x=coo((HUGE,) * 3, [[9, 2**32, 9], [1, 0, 1], [HUGE - 1, 0, HUGE - 1]], [1, 2, 3]))
    alike("coalesce in.npz")
    assert load("gpu.npz").parts["data"].tolist() == [4, 2]


@pytest.mark.parametrize("line", ["transpose in.npz", "cast in.npz --dtype int16", "reduce in.npz max --axis 0"])
@pytest.mark.parametrize("values", [np.arange(6, dtype=">i4").reshape(2, 3), np.arange(6).reshape(2, 3).T])
def test_other_byte_and_memory_orders(alike, line, values):
    save("in.npz", x=values)
    alike(line)


@pytest.mark.parametrize("line", ["cast in.npz --dtype uint8", "map in.npz clip --max 2", "slice in.npz None"])
def test_scalars(alike, line):
    save("in.npz", x=np.array(3.0))
    alike(line)


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="longdouble is float64 here")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_longdouble_is_worked_on_by_the_cpu_with_a_note(cli, gpu, layout):
    values = np.array([[1, 0], [0, 3]], np.longdouble) / 3
    save("wide.npz", x=members(values, layout))
    save("narrow.npz", x=members(np.ones((2, 2)), layout))
    save("row.npz", x=np.longdouble([[5, 6]]))
    save("narrow-row.npz", x=np.float64([[5, 6]]))
    expected = {
        "to-csc wide.npz": values,
        "reduce wide.npz sum --axis 0": values.sum(0),
        "concat narrow.npz wide.npz": np.vstack([np.ones((2, 2)), values]),
        "index-copy narrow.npz --index 1 --new row.npz --cast": np.array([[1.0, 1], [5, 6]]),
        "index-copy wide.npz --index 1 --new narrow-row.npz --cast": np.vstack([values[0], [5, 6]]),
    }
    for line, result in expected.items():
        assert "worked on by the CPU" in cli(f"{line} -o out.npz --device {gpu}").err
        np.testing.assert_array_equal(load("out.npz").dense, result, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1])
def test_float_sums_repeat_and_are_within_the_stated_tolerance(cli, gpu, layout, axis):
    values = np.random.default_rng(0).standard_normal((60, 70))
    save("in.npz", x=members(values, layout))
    for name in ("first", "second"):
        cli(f"reduce in.npz sum --axis {axis} -o {name}.npz --device {gpu} --memory 512K --threads 2")
    assert Path("first.npz").read_bytes() == Path("second.npz").read_bytes()
    cli(f"reduce in.npz sum --axis {axis} -o cpu.npz")
    bound = values.shape[axis] * 2.0**-52 * np.abs(values).sum(axis)
    assert (np.abs(load("first.npz").dense - load("cpu.npz").dense) <= bound).all()


def test_an_expression_mixes_text_dates_scalars_and_guards(cli, gpu):
    days = np.array(["2024-01-01", "2024-03-01", "2024-03-02"], "M8[D]")
    np.savez("in.npz", x=np.uint8([0, 3, 200]), kind=np.array(["B", "T", "B"]), day=days, half=np.array(0.5))
    steps = "'a = where(kind == B and x > 128, x - 128, 0)' 'b = (day > 2024-02-01) * a * half' 'c = int16(x) - 9'"
    cli(f"compute in.npz {steps} -o out.npz --device {gpu}")
    assert [np.load("out.npz")[key].tolist() for key in "abc"] == [[0, 0, 72], [0, 0, 36], [-9, -6, 191]]
    assert "0 - 9 does not fit uint8" in cli.refuses(f"compute in.npz 'x = x - 9' -o out.npz --device {gpu}")
