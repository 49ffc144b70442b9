"""Selections merge and move towards the reader, and maps are fused. None of it may change a result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from npz_files import load, members, save
from numpy.testing import assert_array_equal

from tensorprep.engine.executors.elementwise import map_elements, map_values
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import InMemory, Streamed, from_array, load_values
from tensorprep.engine.sources.basic import load as load_block
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.stored import StoredCompressed, StoredDense
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Compressed, Dense

BUDGETS = ("", "--memory 4K --threads 1", "--memory 64K --threads 3")


def run_both_ways(cli, rng, source, steps):
    """Returns the files of the whole chain, and of its steps one by one with a file after each."""

    def run(source, steps, output, budget=""):
        Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": output}))
        cli(f"run p.yaml --no-record {budget}")
        return output

    suffix = Path(source).suffix
    fused = run(source, [step for group in steps for step in group], f"fused{suffix}", rng.choice(BUDGETS))
    for number, group in enumerate(steps):
        source = run(source, group, f"{number}{suffix}")
    return fused, source


def draw_matrix_step(rng, shape, is_sparse):
    """Returns some steps, and changes `shape` to what they leave."""
    axis = int(rng.integers(2))
    length, prefix = shape[axis], ":, " * axis
    index, mask = rng.integers(length, size=length), np.append(True, rng.random(length - 1) < 0.8)
    options = [
        ([{"slice": f"{prefix}::2"}], (length + 1) // 2),
        ([{"slice": f"{prefix}::-1"}], length),
        ([{"slice": f"{prefix}{length // 4}:"}], length - length // 4),
        ([{"take": {"index": index.tolist(), "axis": axis}}], length),
        ([{"take": {"mask": mask.tolist(), "axis": axis}}], int(mask.sum())),
        ([{"shuffle": {"seed": 1, "axis": axis}}], length),
        ([{"pad": {"to": length + 3, "axis": axis, "center": True}}], length + 3),
        ([{"normalize": {"method": "l1", "axis": axis}}], length),
        ([{"normalize": {"method": "standardize", "keep-mean": is_sparse}}], length),
        ([{"map": {"function": "clip", "max": 0.5}}], length),
        ([{"compute": "x = tanh(x) * 2"}], length),
        ([{"cast": "float64"}], length),
        (
            [{"reduce": {"method": "max", "axis": 1, "as": "m"}}, {"compute": "x = x * m[:, None]"}, {"drop": "m"}],
            length,
        ),
        (["transpose"], length),
        ([f"to-{rng.choice(['csr', 'csc'])}" if is_sparse else "to-dense"], length),
    ]
    steps, shape[axis] = options[rng.integers(len(options))]
    if steps == ["transpose"]:
        shape.reverse()
    return steps


@pytest.mark.parametrize("seed", range(60))
def test_a_chain_on_a_matrix_equals_its_steps_one_by_one(cli, seed):
    rng, layout = np.random.default_rng(seed), ("dense", "csr", "csc")[seed % 3]
    shape = [40, 13]
    save("in.npz", x=members((rng.integers(1, 9, shape) * (rng.random(shape) < 0.5)).astype(np.float32), layout, rng))
    steps = [draw_matrix_step(rng, shape, layout != "dense") for _ in range(5)]
    fused, unfused = map(load, run_both_ways(cli, rng, "in.npz", steps))
    assert fused.dense.shape == tuple(shape)
    assert_array_equal(fused.dense, unfused.dense, strict=True)


TABLE_STEPS = [
    [{"take": {"where": "rating >= 2"}}],
    [{"take": {"where": "item % 7 != 0 and time > 50"}}],
    [{"sort": {"on": ["user", "time"]}}],
    [{"sort": {"on": "rating", "descending": True}}],
    [{"sort": {"on": "name"}}],
    [{"shuffle": 3}],
    [{"slice": "5:-5"}],
    [{"slice": "::-1"}],
    [{"compute": "rating = log1p(rating) * 2 + user % 3"}],
    [{"remap-ids": {"key": "item"}}, {"drop": "item_ids"}],
    [{"take": {"top": 20, "on": "time", "per": "user"}}],
    [{"k-core": {"key": "item", "min": 4}}],
]


@pytest.mark.parametrize("seed", range(25))
def test_a_chain_on_a_table_equals_its_steps_one_by_one(cli, seed):
    rng, rows = np.random.default_rng(seed), 600
    columns = {name: rng.integers(most, size=rows) for name, most in (("user", 25), ("item", 90), ("time", 1000))}
    table = pd.DataFrame(columns).assign(rating=rng.integers(1, 11, rows) / 2, name=[f"n{i % 37}" for i in range(rows)])
    table.to_parquet("in.parquet", row_group_size=170)
    steps = [TABLE_STEPS[number] for number in rng.permutation(len(TABLE_STEPS))[:4]]
    fused, unfused = map(pd.read_parquet, run_both_ways(cli, rng, "in.parquet", steps))
    assert len(fused) > 100
    pd.testing.assert_frame_equal(fused, unfused, check_exact=True)


@pytest.mark.parametrize("later", ['slice: "::2"', "shuffle: 0", 'slice: ":, 1:"'])
def test_an_error_names_its_step_after_a_selection_has_moved_before_it(cli, later):
    np.save("in.npy", np.full((6, 4), -3, np.float32))
    Path("p.yaml").write_text(f"input: in.npy\nsteps:\n- compute: x = x * 2\n- map: log1p\n- {later}\noutput: o.npy\n")
    message = cli.refuses("run p.yaml")
    assert "step 2" in message and "log1p of -6" in message


@pytest.fixture
def _runtime():
    with Runtime(Settings()).active():
        yield


@pytest.mark.usefixtures("_runtime")
def test_only_what_is_kept_is_computed():
    values, seen = np.arange(600.0).reshape(60, 10), []
    stream = Streamed(Spec("dense", values.shape, values.dtype), lambda: [Dense(values)])
    doubled = map_elements(stream, values.dtype, lambda some: seen.append(some.size) or 2 * some)
    order = np.random.default_rng(0).permutation(60)
    result = select(select(select(doubled, order), range(0, 60, 3)), range(2, 6), 1)
    assert_array_equal(load_values(result), 2 * values[order][::3, 2:6])
    assert sum(seen) == 20 * 4


@pytest.mark.usefixtures("_runtime")
def test_a_map_keeps_the_positions_of_its_own_rows():
    numbered = map_values(from_array(np.zeros(20)), np.dtype(float), lambda _, rows: np.asarray(rows, float))
    result = select(select(numbered, np.array([9, 3, 3, 17, 0, 5])), range(5, 0, -2))
    assert load_values(result).tolist() == [5, 17, 3]


@pytest.mark.usefixtures("_runtime")
@pytest.mark.parametrize("axis", [0, 1])
def test_entries_that_are_left_out_are_not_sorted(monkeypatch, axis):
    from tensorprep.backend import sorting

    matrix, sizes, partition = sp.csr_array(np.arange(1.0, 601).reshape(30, 20)), [], sorting.partition
    monkeypatch.setattr(
        sorting, "partition", lambda pairs, *rest: sizes.append(len(pairs.values)) or partition(pairs, *rest)
    )
    source = InMemory(Compressed(matrix.data, matrix.indices, matrix.indptr, matrix.shape))
    flipped = map_elements(to_layout(transpose(source, [1, 0]), "csr"), matrix.dtype, np.negative)
    got = load_block(select(flipped, range(0, flipped.shape[axis], 2), axis))
    want = -matrix.T.toarray().take(range(0, flipped.shape[axis], 2), axis)
    assert_array_equal(sp.csr_array((got.data, got.indices, got.indptr), got.shape).toarray(), want)
    assert sum(sizes) == 300


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize(("memory", "is_mapped"), [("1G", True), ("8K", False)])
def test_the_shards_of_a_shuffle_share_one_map_and_no_copy(cli, monkeypatch, layout, memory, is_mapped):
    values, maps, fills = np.arange(1.0, 2401).reshape(120, 20), [], []
    save("in.npz", x=members(values, layout))
    stored = StoredDense if layout == "dense" else StoredCompressed
    whole, fill = stored.whole, Cached.fill
    monkeypatch.setattr(stored, "whole", lambda self: maps.append(self) or whole(self))
    monkeypatch.setattr(Cached, "fill", lambda self: fills.append(self) or fill(self))
    Path("p.yaml").write_text("input: in.npz\nsteps: [shuffle: 0, compute: x = -x, shard: 12]\noutput: o/{i}.npz\n")
    cli(f"run p.yaml --memory {memory}")
    shards = [load(f"o/{number}.npz").dense for number in range(12)]
    assert_array_equal(np.concatenate(shards), -values[np.random.RandomState(0).permutation(120)])
    assert (len(maps), not fills) == (is_mapped, is_mapped)


@pytest.mark.parametrize(
    ("path", "rows", "is_unmade"),
    [
        ("plain.npz", range(0, 90, 3), True),
        ("plain.npz", range(0, 90, 30), False),
        ("deflated.npz", range(90), False),
        ("csr.npz", range(5, 90, 2), True),
        ("plain.h5", range(90), True),
        ("gzip.h5", range(90), False),
    ],
)
def test_close_rows_of_a_mapped_file_are_read_by_the_task_that_uses_them(cli, path, rows, is_unmade):
    values = np.arange(1.0, 901).reshape(90, 10)
    np.savez("plain.npz", x=values), np.savez_compressed("deflated.npz", x=values)
    sp.save_npz("csr.npz", sp.csr_array(values), compressed=False)
    cli("convert plain.npz -o plain.h5"), cli("convert plain.npz --compress fast -o gzip.h5")
    with Runtime(Settings()).active():
        (source,) = Reader().bundle(Address(path)).arrays.values()
        unmade = source.unmade_blocks(rows, 100)
        assert (unmade is not None) == is_unmade
        pieces = [each.make() for each in reversed(list(unmade))][::-1] if unmade else source.blocks_at(rows)
        assert_array_equal(np.concatenate([piece.data.ravel() for piece in pieces]), values[rows].ravel())


@pytest.mark.parametrize("duplicates", [0, 9])
@pytest.mark.parametrize(
    "steps",
    [
        [{"slice": "::2"}, {"map": "log1p"}],
        [{"normalize": "l1"}, {"shuffle": 3}, {"compute": "x = x * 2"}],
        [{"slice": ":, 1::3"}, "transpose", {"normalize": "l2"}],
    ],
)
def test_entries_that_are_foreseen_change_no_byte(cli, monkeypatch, steps, duplicates):
    matrix = sp.random_array((300, 40), density=0.5, format="csr", rng=0)
    matrix.indices[matrix.indptr[:duplicates] + 1] = matrix.indices[matrix.indptr[:duplicates]]
    sp.save_npz("in.npz", matrix, compressed=False)
    Path("p.yaml").write_text(json.dumps({"input": "in.npz", "steps": steps, "output": "out.npz"}))
    cli("run p.yaml --no-record")
    spooled = Path("out.npz").read_bytes()
    monkeypatch.setattr("tensorprep.io.npz.writer._MANY_ENTRIES", 0)
    monkeypatch.setattr("tensorprep.io.npz.writer.write_unknown_size", None)
    cli("run p.yaml --no-record --memory 200K")
    assert Path("out.npz").read_bytes() == spooled
