"""Hugging Face's `datasets` opens what we write, and we open what it writes. It is too heavy for the test extra."""

import os

import pytest

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
datasets = pytest.importorskip("datasets")

ROWS = {
    "input_ids": [[1, 2, 3], [], [4]],
    "label": [1, 0, 1],
    "tags": [[0], [1, 1], None],
    "text": ["é", None, "a\nb"],
    "meta": [{"a": 1.5, "b": "x"}, {"a": None, "b": "y"}, {"a": 2.0, "b": None}],
    "grid": [[[1, 2], [3, 4]]] * 3,
}
FEATURES = datasets.Features(
    input_ids=datasets.Sequence(datasets.Value("int32")),
    label=datasets.ClassLabel(names=["neg", "pos"]),
    tags=datasets.Sequence(datasets.ClassLabel(names=["O", "PER"])),
    text=datasets.Value("string"),
    meta={"a": datasets.Value("float64"), "b": datasets.Value("string")},
    grid=datasets.Array2D((2, 2), "int8"),
)


@pytest.mark.parametrize(
    ("ending", "builder"), [("arrow",) * 2, ("feather", "arrow"), ("parquet",) * 2, ("jsonl", "json")]
)
def test_a_saved_split_comes_back(cli, ending, builder):
    train = datasets.Dataset.from_dict(ROWS, FEATURES)
    datasets.DatasetDict(train=train, test=train.select([0])).save_to_disk("d", num_shards={"train": 2, "test": 1})
    cli(f"take d/train --index 2,0,1 -o o.{ending}")
    found = datasets.load_dataset(builder, data_files=f"o.{ending}", split="train", cache_dir="cache")
    assert found.to_list() == train.select([2, 0, 1]).to_list()
    assert builder == "json" or found.features == FEATURES


def test_its_json_lines_become_a_file_that_it_maps(cli):
    datasets.Dataset.from_dict(ROWS).to_json("t.json")
    cli("convert t.json -o o.arrow")
    assert datasets.Dataset.from_file("o.arrow").to_dict() == ROWS


def test_a_changed_label_loses_its_names(cli):
    datasets.Dataset.from_dict(ROWS, FEATURES).save_to_disk("d")
    cli("compute d 'label = label + 5' -o o.arrow")
    assert datasets.Dataset.from_file("o.arrow").features == FEATURES | {"label": datasets.Value("int64")}
