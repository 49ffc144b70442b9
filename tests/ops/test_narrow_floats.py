"""bfloat16 and FP8, against ml_dtypes and exact arithmetic."""

import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorprep as tp
from tensorprep.backend import native
from tensorprep.model.errors import DataError, UsageError

NAMES = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
every_type = pytest.mark.parametrize("dtype", [np.dtype(getattr(ml_dtypes, name)) for name in NAMES], ids=NAMES)
BF16 = np.dtype(ml_dtypes.bfloat16)


@pytest.fixture(params=["native", "ml_dtypes"])
def kernels(request, monkeypatch):
    if request.param != "native":
        monkeypatch.setattr(native, "kernels", None)


def bits(values):
    return np.asarray(values).view(f"u{values.itemsize}")


def every_value(dtype):
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def save_noise(dtype, shape=(40, 6)):
    """Any bits at all, so NaNs with payloads too."""
    values = np.random.default_rng(0).choice(every_value(dtype), shape)
    tp.save({"w": values, "id": np.arange(len(values))[::-1] % 7}, "in.safetensors")
    return values


def same_numbers(got, want):
    assert got.dtype == want.dtype
    with np.errstate(invalid="ignore"):
        assert_array_equal(got.astype(np.float32), want.astype(np.float32))


@every_type
@pytest.mark.parametrize("settings", ["", "--memory 1K --threads 1"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("take {} --index 3,3,39,0", lambda w: w[[3, 3, 39, 0]]),
        ("take {} --where 'id > 4'", lambda w: w[np.arange(40)[::-1] % 7 > 4]),
        ("slice {}:w '::-2, 1:4'", lambda w: w[::-2, 1:4]),
        ("sort {} --on :id", lambda w: w[np.argsort(np.arange(40)[::-1] % 7, kind="stable")]),
        ("shuffle {} --seed 3", lambda w: w[tp.shuffle(np.arange(40), seed=3)]),
        ("concat {0} {0}", lambda w: np.concatenate([w, w])),
        ("concat {0}:w {0}:w --axis 1", lambda w: np.hstack([w, w])),
        ("batch {} --size 41 --last pad", lambda w: w[np.arange(41) % 40]),
        ("transpose {}:w", lambda w: w.T),
        ("reshape {}:w --shape 8,-1", lambda w: w.reshape(8, -1)),
        ("pad {}:w --to 42,7", lambda w: np.pad(w, [(0, 2), (0, 1)])),
        ("retain {}:w --rows 2", lambda w: w * (np.arange(40) == 2)[:, None]),
        ("compute {} 'v = w' 'w = v'", lambda w: w),
        ("index-copy {}:w --index 5,1 --new two.safetensors", lambda w: w[np.r_[0, 39, 2:5, 38, 6:40]]),
    ],
)
def test_rows_move_byte_for_byte(cli, dtype, settings, command, expected):
    values = save_noise(dtype)
    tp.save(values[38:], "two.safetensors")
    cli(f"{command.format('in.safetensors')} -o out{'{i}' * ('batch' in command)}.safetensors {settings}")
    (path,) = Path().glob("out*.safetensors")
    got = tp.load(f"{path}:w")
    assert got.dtype == dtype
    assert_array_equal(bits(got), expected(bits(values)))


def test_moving_and_piping_do_not_import_ml_dtypes(cli):
    save_noise(BF16)
    command = [sys.executable, "-X", "importtime", "-m", "tensorprep"]
    first = subprocess.run([*command, "take", "in.safetensors", "--index", "1", "-o", "-"], capture_output=True)
    second = subprocess.run([*command, "info", "-"], input=first.stdout, capture_output=True)
    assert b"bfloat16" in second.stdout
    assert b"numpy" in first.stderr
    assert b"ml_dtypes" not in first.stderr + second.stderr


@every_type
def test_widening_is_exact(kernels, dtype):
    values = every_value(dtype)
    for wide in ("float32", "float64"):
        with np.errstate(invalid="ignore"):
            same_numbers(tp.cast(values, wide), values.astype(wide))


@every_type
@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_cast_rounds_once_to_nearest_even(kernels, dtype, wide):
    """Each midpoint, and its neighbours, which a detour of float64 through float32 would take for it."""
    with np.errstate(invalid="ignore"):
        grid = np.unique(every_value(dtype).astype(np.float64))
    grid = grid[np.isfinite(grid)]
    low, high = grid[:-1], grid[1:]
    middle = (low / 2 + high / 2).astype(wide)
    assert Fraction(float(middle[7])) * 2 == Fraction(low[7]) + Fraction(high[7])
    even = np.where(bits(low.astype(dtype)) % 2, high, low)
    below, above = (np.nextafter(middle, np.array(side, wide)) for side in (-np.inf, np.inf))
    for given, want in ((middle, even), (below, low), (above, high), (grid.astype(wide), grid)):
        same_numbers(tp.cast(given, dtype), want.astype(dtype))


@pytest.mark.parametrize(
    ("name", "refused", "with_lossy"),
    [
        ("bfloat16", np.float32(3.4e38), np.inf),
        ("bfloat16", np.float64(1e300), np.inf),
        ("bfloat16", np.int64(257), 256),
        ("bfloat16", np.int64(2**62 + 1), 2**62),
        ("bfloat16", np.complex64(1 + 1j), 1),
        ("float8_e4m3fn", np.float32(-465), -448),
        ("float8_e4m3fn", np.float32(np.inf), 448),
        ("float8_e4m3fn", ml_dtypes.bfloat16(1000), 448),
        ("float8_e5m2", np.float16(61440), np.inf),
    ],
)
def test_a_changed_value_is_refused(kernels, name, refused, with_lossy):
    values = np.array([1, refused], refused.dtype)
    with pytest.raises(DataError, match=rf"1 value would change in {name}; the first is .* at \(1,\)"):
        tp.cast(values, name)
    assert tp.cast(values, name, lossy=True).astype(np.float64).tolist() == [1, with_lossy]


def test_nan_and_infinity_stay(kernels):
    values = np.array([np.nan, -np.inf, -0.0], np.float32)
    assert_array_equal(bits(tp.cast(values, "bfloat16")), bits(values.astype(BF16)))
    assert np.isnan(tp.cast(values[:1], "float8_e4m3fn").astype(float)).all()
    with pytest.raises(DataError, match=r"1\.5"):
        tp.cast(np.array([1.5], BF16), "int8")


@pytest.mark.parametrize(
    ("command", "expected", "is_narrow"),
    [
        ("map in.safetensors:a scale --factor 3", lambda a, b: a * 3, True),
        ("compute in.safetensors 'a = (a + b) / 2'", lambda a, b: (a + b) / 2, True),
        ("compute in.safetensors 'a = float32(a) / 3'", lambda a, b: a / 3, False),
        ("compute in.safetensors 'a = a * c'", lambda a, b: a * b, False),
        ("take in.safetensors --key a --where 'first > 0'", lambda a, b: a[a[:, 0] > 0], True),
        ("reduce in.safetensors:a max --axis 0", lambda a, b: a.max(0), False),
        ("concat in.safetensors:a in.safetensors:c", lambda a, b: np.vstack([a, b]), False),
        (
            "pad in.safetensors:a --to 6 --value 0.1",
            lambda a, b: np.pad(a, [(0, 1), (0, 0)], constant_values=0.1),
            True,
        ),
        ("index-copy in.safetensors:a --index 0,1,2,3,4 --new in.safetensors:c --cast", lambda a, b: b, True),
        (
            "index-copy in.safetensors:a --index 1,1,2,3,4 --new in.safetensors:b --duplicates sum",
            lambda a, b: np.vstack([a[0], b[0] + b[1], b[2:]]),
            True,
        ),
    ],
)
def test_values_are_computed_in_float32(cli, command, expected, is_narrow):
    a, b = np.random.default_rng(1).standard_normal((2, 5, 3)).astype(BF16)
    tp.save({"a": a, "b": b, "c": b.astype(np.float32), "first": a[:, 0]}, "in.safetensors")
    notes = cli(f"{command} -o out.safetensors -v").err
    want = expected(a.astype(np.float32), b.astype(np.float32))
    same_numbers(tp.load("out.safetensors:a"), want.astype(BF16) if is_narrow else want)
    widens_unasked = not is_narrow and "float32(a)" not in command
    assert ("float32" in notes) == widens_unasked
    assert "bits" not in notes


def test_an_overflow_of_a_result_is_refused(cli):
    tp.save(np.array([400], ml_dtypes.float8_e4m3fn), "in.safetensors")
    assert "Cast to float32" in cli.refuses("map in.safetensors scale --factor 2 -o out.safetensors")


@pytest.mark.parametrize(
    "name", ["o.npy", "o.npz", "o.npz:k", "o.h5", "o.h5ad", "o.zarr", "o.parquet", "o.csv", "o.mtx"]
)
def test_a_format_that_cannot_hold_them_names_the_cast(cli, name):
    save_noise(BF16)
    message = cli.refuses(f"convert in.safetensors:w -o {name}")
    assert "cannot hold bfloat16" in message
    assert "cast --dtype float32" in message
    assert [path.name for path in Path().iterdir()] == ["in.safetensors"]


def test_inspection_shows_values(cli):
    tp.save(np.array([[1.5, -2], [np.inf, 0]], BF16), "a.safetensors")
    np.save("b.npy", np.array([[1.5, -2], [np.inf, 0]], np.float32))
    assert "-2.0" in cli("show a.safetensors").out
    assert '"max": 1.5' in cli("info a.safetensors --stats --json").out
    assert "bfloat16" in cli("plot a.safetensors").out
    cli("check a.safetensors --dtype bfloat16")
    cli("check a.safetensors --dtype floating")
    assert "inf" in cli("check a.safetensors --finite", code=1).err
    assert "bfloat16 against float32" in cli("diff a.safetensors b.npy", code=1).out
    cli("diff a.safetensors b.npy --ignore-dtype")


@pytest.mark.parametrize(
    "command",
    [
        "one-hot ids.npy --dtype bfloat16",
        "from-parts --layout csr --indices 0 --indptr 0,1 --dtype float8_e5m2",
        "from-table t.csv --types a=bfloat16",
    ],
)
def test_only_cast_makes_them(cli, command):
    np.save("ids.npy", [0, 1])
    Path("t.csv").write_text("a\n1\n")
    assert "only cast gives" in cli.refuses(f"{command} -o out.safetensors")


def test_an_operand_from_python_counts_by_its_values():
    a, b = np.random.default_rng(2).integers(-4, 5, (2, 3, 3)).astype(BF16)
    same_numbers(tp.matmul(a, right=b), (a.astype(np.float32) @ b.astype(np.float32)).astype(BF16))
    same_numbers(tp.compute({"a": a}, "a = a + b", with_={"b": b})["a"], a + b)
    with pytest.raises(UsageError, match="only cast"):
        tp.one_hot(np.arange(2), dtype=BF16)
