import random
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hdf5_files import counts, rich_anndata, write_anndata, write_loom, write_tenx

from tensorprep.cli.process import run_command

WRITERS = {
    "a.h5ad": lambda path: write_anndata(rich_anndata(), path, compression="gzip"),
    "a.h5": lambda path: write_tenx(path, counts(6, 5), range(6)),
    "a.loom": lambda path: write_loom(path, counts(4, 3)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(cli, name):
    WRITERS[name](name)
    whole = Path(name).read_bytes()
    for size in (9, 100, len(whole) // 2, len(whole) - 1):
        Path(name).write_bytes(whole[:size])
        assert name in cli.refuses(f"convert {name} -o out.npz")


@pytest.mark.parametrize("name", WRITERS)
def test_flipped_bits_give_a_result_or_a_clean_error(cli, name):
    WRITERS[name](name)
    whole, rng, codes = Path(name).read_bytes(), random.Random(0), set()
    in_use = np.flatnonzero(np.frombuffer(whole, np.uint8)).tolist()
    for number in range(16):
        damaged = bytearray(whole)
        damaged[rng.choice(in_use)] ^= 1 << rng.randrange(8)
        Path(name).write_bytes(damaged)
        codes.add(run_command(["convert", name, "-o", f"out{Path(name).suffix}" if number % 2 else "out.npz"]))
    assert codes == {0, 2}


@pytest.mark.parametrize(
    ("landmark", "offset", "bit", "message"),
    [
        (b"GCOL", 25, 1, "heap of strings"),  # the first string then ends among the zeros of the free space
        (b"\x19\1\1\0", 1, 2, "type is invalid"),
    ],
)
def test_damage_that_would_hang_or_crash_hdf5_is_refused(cli, landmark, offset, bit, message):
    with h5py.File("a.h5", "w") as file:
        file["names"] = ["a", "b"]
    damaged = bytearray(Path("a.h5").read_bytes())
    damaged[damaged.index(landmark) + offset] ^= bit
    Path("a.h5").write_bytes(damaged)
    command = [sys.executable, "-m", "tensorprep", "convert", "a.h5", "-o", "out.npz"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize("output", ["b.h5", "b.h5ad", "b.npz"])
def test_an_index_outside_the_matrix_is_never_passed_on(cli, output):
    write_tenx("a.h5", counts(6, 5), range(6))
    with h5py.File("a.h5", "a") as file:
        file["matrix/indices"][2] = 7
    assert "holds 7 at position 2" in cli.refuses(f"convert a.h5 -o {output}")


def test_a_damaged_matrix_hides_nothing_else(cli):
    data = write_anndata(rich_anndata(), "a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        del file["obsp/near/indptr"]
    assert "its indptr is missing" in cli.refuses("convert a.h5ad -o b.h5ad")
    cli("drop a.h5ad obsp/near -o b.h5ad")
    cli("convert b.h5ad:obsm/pca -o pca.npy")
    np.testing.assert_array_equal(np.load("pca.npy"), data.obsm["pca"])
