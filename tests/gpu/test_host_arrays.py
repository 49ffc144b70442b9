"""Lists, times and integers with gaps stay on the host, and keep in step with the arrays that are uploaded."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 300


def write_table(path, seed):
    rng = np.random.default_rng(seed)
    gaps = rng.random((4, ROWS)) < 0.2
    tokens = [None if gap else rng.integers(0, 99, rng.integers(6)).tolist() for gap in gaps[0]]
    columns = {
        "x": rng.random(ROWS),
        "tokens": pa.array(tokens, pa.list_(pa.int32())),
        "count": pa.array(2**60 + rng.integers(0, 9, ROWS), mask=gaps[1]),
        "small": pa.array(rng.integers(0, 5, ROWS).astype(np.int16), mask=gaps[1]),
        "flag": pa.array(rng.random(ROWS) < 0.5, mask=gaps[2]),
        "when": pa.array(rng.integers(0, 10**9, ROWS).astype("datetime64[ms]"), mask=gaps[3]),
    }
    pq.write_table(pa.table(columns), path)
    return pq.read_table(path).to_pylist()


@pytest.mark.parametrize("memory", ["1G", "256K"])
@pytest.mark.parametrize("seed", range(2))
def test_rows_keep_their_gaps_and_lists(cli, gpu, uploading, seed, memory):
    rows = write_table("a.parquet", seed) + write_table("b.parquet", seed + 10)
    wanted = np.random.default_rng(seed).integers(0, 2 * ROWS, 400)
    np.save("wanted.npy", wanted)
    settings = f"--device {gpu} --memory {memory} --threads 2"
    cli(f"concat a.parquet b.parquet -o both.npz {settings}")
    cli(f"take both.npz --index wanted.npy -o taken.npz {settings}")
    cli(f"cast taken.npz --dtype float64 --key x -o out.parquet {settings}")
    assert pq.read_table("out.parquet").to_pylist() == [rows[at] for at in wanted]


def test_only_plain_numbers_are_uploaded(cli, fake_gpu, uploading):
    write_table("in.parquet", 0)
    cli("slice in.parquet :100 -o out.parquet --device cuda")
    assert fake_gpu.uploads == [100 * 8]


def test_a_statistic_passes_over_gaps_as_on_the_cpu(cli, gpu):
    values = np.random.default_rng(0).integers(0, 99, ROWS)
    pq.write_table(pa.table({"n": pa.array(values, mask=values % 5 == 0)}), "in.parquet")
    cli(f"reduce in.parquet mean --axis 0 --key n -o out.npy --device {gpu}")
    np.testing.assert_allclose(np.load("out.npy"), values[values % 5 > 0].mean())


@pytest.mark.parametrize(
    "line",
    [
        "sort in.parquet --on small",
        "sort in.parquet --on when",
        "shuffle in.parquet --seed 1",
        "take in.parquet --where 'small > 1 and x < 0.5'",
        "compute in.parquet 'y = small * x'",
        "cast in.parquet --dtype int32 --key small",
        "cast in.parquet --dtype float32 --key small",
        "map in.parquet binarize --key small",
        "normalize in.parquet standardize --axis 0 --key small",
        "remap-ids in.parquet --key x --key small",
    ],
)
def test_ops_on_a_table_with_gaps_give_what_the_cpu_gives(cli, gpu, uploading, line):
    write_table("in.parquet", 0)
    cli(f"{line} -o cpu.npz")
    cli(f"{line} -o gpu.npz --device {gpu} --memory 256K --threads 2")
    cli("diff cpu.npz gpu.npz")
