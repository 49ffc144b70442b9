"""`remap-ids` with --min-count, --max-ids and --reserve, against pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tensorprep as tp


def draw_ids(rng, size):
    ids = pd.Series(rng.zipf(1.4, size) % 40)
    kinds = [(ids * 10**17 - 5).astype("Int64"), ids.astype("Int32"), ids.map("k{}é".format), ids.astype(float)]
    return kinds[rng.integers(len(kinds))].mask(rng.random(size) < rng.choice([0, 0.1]))


def vocabulary(ids, min_count, max_ids):
    counts = ids.value_counts().sort_index().loc[lambda n: n >= min_count]
    return counts.sort_values(ascending=False, kind="stable").iloc[:max_ids].index.sort_values()


@pytest.mark.parametrize("seed", range(24))
def test_the_training_part_gives_the_vocabulary(cli, seed):
    rng = np.random.default_rng(seed)
    ids, train_rows = draw_ids(rng, 300), (200, 300)[seed % 2]
    min_count, max_ids, reserve = rng.choice([1, 3, 1000]), rng.choice([1, 6, 99]), rng.integers(1, 4)
    ids.to_frame("id").to_parquet("in.parquet", row_group_size=70)
    Path("p.yaml").write_text(f"""
input: in.parquet
steps:
  {"- split: {counts: [200, -1]}" if train_rows < 300 else ""}
  - remap-ids: {{key: id, min-count: {min_count}, max-ids: {max_ids}, reserve: {reserve}, unknown: {reserve - 1}}}
output: "{"{split}" if train_rows < 300 else "train"}.npz"
""")
    cli(f"run p.yaml --memory {rng.choice(['16K', '1G'])}")
    kept = vocabulary(ids[:train_rows], min_count, max_ids)
    got = np.concatenate([np.load(f"{name}.npz")["id"] for name in ("train", "test") if Path(f"{name}.npz").exists()])
    assert_array_equal(got, kept.get_indexer(ids) + reserve, strict=True)
    cli("convert train.npz:id_ids -o map.parquet")
    stored = pd.read_parquet("map.parquet", dtype_backend="pyarrow").reset_index()["id_ids"]
    assert stored[:reserve].isna().all()
    assert stored[reserve:].tolist() == kept.tolist()


@pytest.fixture
def _letters(cli):
    np.savez("in.npz", id=list("abacbad"), row=np.arange(7))


@pytest.mark.usefixtures("_letters")
def test_rare_ids_are_refused_or_dropped(cli):
    message = cli.refuses("remap-ids in.npz --key id --min-count 2 -o out.npz")
    assert "'c'" in message and "--reserve 1 --unknown 0" in message
    cli("remap-ids in.npz --key id --min-count 2 --unknown drop -o out.npz")
    assert (np.load("out.npz")["id"].tolist(), np.load("out.npz")["row"].tolist()) == ([0, 1, 0, 1, 0], [0, 1, 2, 4, 5])


@pytest.mark.usefixtures("_letters")
@pytest.mark.parametrize("options", ["--unknown 0", "--unknown 1 --reserve 1", "--unknown 0 --max-ids 2"])
def test_the_number_of_a_real_id_is_refused_before_any_id_needs_it(cli, options):
    assert "the id 'a'" in cli.refuses(f"remap-ids in.npz --key id {options} -o out.npz")


@pytest.mark.usefixtures("_letters")
@pytest.mark.parametrize("options", ["", "--min-count 2 --reserve 1"])
def test_a_saved_vocabulary_numbers_later_data_and_gives_its_width(cli, options):
    cli("remap-ids in.npz --key id --min-count 2 --reserve 1 --unknown 0 --save-fit fit.npz -o out.npz")
    np.savez("new.npz", id=list("za"))
    cli(f"remap-ids new.npz --key id --fit fit.npz --unknown 0 {options} -o numbered.npz")
    cli("one-hot numbered.npz --key id -o out.npz")
    assert np.load("out.npz")["id"].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert "--reserve 2" in cli.refuses("remap-ids new.npz --key id --fit fit.npz --unknown 0 --reserve 2 -o out.npz")


def test_a_shared_map_counts_all_its_arrays():
    got = tp.remap_ids(
        {"a": np.array([7, 8]), "b": np.array([9, 7])}, key=["a", "b"], shared=True, min_count=2, unknown=-1
    )
    assert (got["a"].tolist(), got["b"].tolist(), got["a_ids"].tolist()) == ([0, -1], [-1, 0], [7])
