from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float16"])
def test_the_address_gives_the_dtype(cli, dtype):
    tokens = np.arange(97, 109).astype(dtype)  # as uint8, these are letters
    tokens.tofile("train.bin")
    cli(f"reshape train.bin:{dtype} --shape -1,4 -o out.npz")
    assert_array_equal(np.load("out.npz")["x"], tokens.reshape(-1, 4), strict=True)
    assert f"FILE:{dtype}" in cli(f"slice train.bin:{dtype} 2: -o train.bin --verbose").err
    assert_array_equal(np.fromfile("train.bin", dtype), tokens[2:])


def test_nothing_is_guessed(cli):
    Path("a.bin").write_bytes(bytes(6))
    assert "a.bin:uint16" in cli.refuses("convert a.bin -o out.npy")
    assert "Did you mean 'uint16'" in cli.refuses("convert a.bin:unit16 -o out.npy")
    assert "6 bytes" in cli.refuses("convert a.bin:uint32 -o out.npy")
    np.save("text.npy", ["a"])
    assert "integers or floats" in cli.refuses("convert text.npy -o b.bin")


def test_tokens_may_begin_like_an_image(cli):
    np.array([18761, 42, 7], "<u2").tofile("a.bin")
    assert "TIFF" in cli.refuses("info a.bin")
    cli("convert a.bin:uint16 -o out.npy")
    assert np.load("out.npy").tolist() == [18761, 42, 7]
