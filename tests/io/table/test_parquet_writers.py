"""What Spark, fastparquet, Hugging Face and others rely on in a Parquet table, beside its columns' types."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hdf5_files import read_anndata
from numpy.testing import assert_array_equal

FILES = Path(__file__).parent / "files"
FASTPARQUET_FRAME = pd.DataFrame(
    {
        "n": [0, 1, 2, 3],
        "wait": pd.to_timedelta(["1s", "-2s", "3 days", None]),
        "grade": pd.Categorical([3, None, 1, 3], [3, 2, 1], ordered=True),
        "size": pd.Categorical(["l", "s", None, "m"], ["s", "m", "l", "xl"], ordered=True),
    }
)
"""What fastparquet.parquet was written from, by fastparquet 2026.11 with Snappy and two rows a group."""


def save(path, metadata=None, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path)


def values(cli, address):
    cli(f"convert {address} -o out.npy")
    return np.load("out.npy").tolist()


def document(path, name):
    return json.loads(pq.read_metadata(path).metadata[name.encode()])


def test_metadata_that_is_only_in_the_footer_is_kept(cli):
    with pq.ParquetWriter("t.parquet", pa.schema([("a", pa.int64())], {"early": "1"})) as writer:
        writer.write_table(pa.table({"a": [1, 2]}))
        writer.add_key_value_metadata({"late": "2"})
    cli("shuffle t.parquet --seed 0 -o t.parquet")
    assert (document("t.parquet", "early"), document("t.parquet", "late")) == (1, 2)


def save_labels(path, names):
    features = {"label": {"names": names, "_type": "ClassLabel"}, "n": {"dtype": "int64", "_type": "Value"}}
    save(path, {"huggingface": json.dumps({"info": {"features": features}})}, label=[0, 1], n=[5, 6])
    return features


def test_class_names_follow_their_column_while_its_values_hold(cli):
    features = save_labels("t.parquet", ["cat", "dog"])
    for command, expected in {
        "concat t.parquet t.parquet": features,
        "rename t.parquet label=y": {"y": features["label"], "n": features["n"]},
        "compute t.parquet 'label = 1 - label'": {"n": features["n"]},
    }.items():
        cli(f"{command} -o out.parquet")
        assert document("out.parquet", "huggingface")["info"]["features"] == expected


def test_labels_of_different_classes_are_not_joined(cli):
    save_labels("t/0.parquet", ["cat", "dog"])
    save_labels("t/1.parquet", ["dog", "cat"])
    assert '["dog", "cat"]' in cli.refuses("concat t/0.parquet t/1.parquet -o out.npz")
    assert '["dog", "cat"]' in cli.refuses("convert t -o out.npz")
    assert values(cli, "t:n") == [5, 6, 5, 6]


def test_geoparquet_stays_true(cli):
    entry = {"encoding": "WKB", "geometry_types": ["Point"], "bbox": [0, 0, 1, 1]}
    geo = {"version": "1.1.0", "primary_column": "shape", "columns": {"shape": entry}}
    save("t.parquet", {"geo": json.dumps(geo)}, shape=[b"\xff", b"\xfe"], n=[1, 2])
    cli("rename t.parquet shape=place -o out.parquet")
    assert document("out.parquet", "geo") == geo | {"primary_column": "place", "columns": {"place": entry}}
    cli("concat t.parquet t.parquet -o out.parquet")
    assert document("out.parquet", "geo")["columns"] == {"shape": {"encoding": "WKB", "geometry_types": []}}
    cli("drop t.parquet shape -o out.parquet")
    assert b"geo" not in pq.read_metadata("out.parquet").metadata


@pytest.mark.parametrize("axes", [(0, 1, 3, 2), (0, 3, 2, 1), (0, 2, 1, 3)])
def test_permuted_tensors_are_read_in_their_logical_order(cli, axes):
    tensors = np.arange(72).reshape(3, 2, 3, 4).transpose(axes)
    save("t/0.parquet", x=pa.FixedShapeTensorArray.from_numpy_ndarray(tensors))
    assert values(cli, "t") == tensors.tolist()
    cli("slice t 1: -o out.parquet")
    assert pq.read_table("out.parquet").equals(pq.read_table("t").slice(1))
    save("t/1.parquet", x=pa.FixedShapeTensorArray.from_numpy_ndarray(tensors.copy()))
    for command in ("convert t", "concat t/0.parquet t/1.parquet", "concat t/1.parquet t/0.parquet"):
        cli(f"{command} -o out.parquet")
        assert values(cli, "out.parquet") == tensors.tolist() * 2


def test_tensors_that_have_two_readings_are_refused(cli):
    save("a.parquet", x=pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3, 4)).transpose(0, 2, 3, 1)))
    assert "permutation" in cli.refuses("convert a.parquet -o out.npy")
    for number, shape in enumerate([(1, 2, 3), (1, 3, 2)]):
        save(f"t/{number}.parquet", x=pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones(shape)))
    assert "shape of its tensors differs" in cli.refuses("convert t -o out.npy")


def log_batch(name, *paths):
    entries = (json.dumps({"path": f"s3a://elsewhere/run=1/{path}", "action": "add"}) for path in paths)
    Path("t/_spark_metadata").mkdir(exist_ok=True)
    Path("t/_spark_metadata", name).write_text("\n".join(["v1", *entries]))


def test_only_the_committed_parts_of_a_spark_stream_are_read(cli):
    for number, path in enumerate(["at=a b/0", "at=a b/1", "at=c%3Ad/0", "at=c%3Ad/1"]):
        save(f"t/{path}.parquet", v=[number])
    log_batch("8", "at=a%20b/expired.parquet")
    log_batch("9.compact", "at=a%20b/1.parquet")
    log_batch("10", "at=c%253Ad/0.parquet")
    Path("t/at=c%3Ad/2.parquet").write_bytes(b"PAR1 half written")
    assert values(cli, "t:v") == [1, 2]
    assert values(cli, "'t/at=a b'") == [1]
    log_batch("12", "at=a%20b/0.parquet")
    assert "a batch is missing" in cli.refuses("info t")
    log_batch("11", "at=a%20b/lost.parquet")
    assert "lost.parquet" in cli.refuses("info t")


def test_only_the_committed_parts_of_a_databricks_job_are_read(cli):
    names = [f"part-0-tid-{job}-x.parquet" for job in range(3)]
    for job, name in enumerate(names):
        save(f"t/{name}", v=[job])
        Path(f"t/_started_{job}").touch()
    Path("t/_committed_0").write_text(json.dumps({"added": names[:1], "removed": []}))
    Path("t/_committed_1").write_text(json.dumps({"added": names[1:2], "removed": names[:1]}))
    assert values(cli, "t") == [1]


@pytest.mark.parametrize(
    ("log", "name"), [("data/_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_partition_of_a_table_with_transactions_is_refused(cli, log, name):
    save("data/year=1/0.parquet", v=[1])
    Path(log).parent.mkdir()
    Path(log).touch()
    assert name in cli.refuses("info data/year=1")


def test_a_part_that_the_summary_lacks_is_refused(cli):
    table, footers = pa.table({"v": [1], "k": ["a"]}), []
    pq.write_to_dataset(table, "t", partition_cols=["k"], metadata_collector=footers)
    pq.write_metadata(table.select(["v"]).schema, "t/_metadata", metadata_collector=footers)
    assert values(cli, "t:v") == values(cli, "t/k=a") == [1]
    save("t/k=a/stale.parquet", v=[2])
    assert "stale.parquet" in cli.refuses("info t")


def test_a_part_of_no_bytes_needs_a_finished_job(cli):
    save("t/0.parquet", v=[1])
    Path("t/1.parquet").touch()
    assert "1.parquet: this part has no bytes" in cli.refuses("info t")
    Path("t/_SUCCESS").touch()
    assert values(cli, "t") == [1]


def test_fastparquets_durations_and_categoricals(cli):
    shutil.copy(FILES / "fastparquet.parquet", "t.parquet")
    cli("convert t.parquet:wait -o out.npy")
    assert_array_equal(np.load("out.npy"), FASTPARQUET_FRAME["wait"])
    cli("convert t.parquet -o u.parquet")
    expected = FASTPARQUET_FRAME.astype({"wait": "m8[us]", "grade": "Int64"})
    pd.testing.assert_frame_equal(pd.read_parquet("u.parquet"), expected)
    for path in ("t.parquet", "u.parquet"):
        for key in ("grade", "size"):
            cli(f"sort {path} --on {key} -o out.npz")
            assert_array_equal(np.load("out.npz")["n"], FASTPARQUET_FRAME.sort_values(key, kind="stable")["n"])


@pytest.mark.parametrize("first", [3, None])
def test_a_categorical_of_numbers_keeps_its_order_through_parquet(cli, first):
    anndata = pytest.importorskip("anndata")
    obs = pd.DataFrame({"grade": pd.Categorical([first, 1, 3], [3, 2, 1], ordered=True)}, list("abc"))
    anndata.AnnData(np.ones((3, 2)), obs).write_h5ad("a.h5ad")
    cli("convert a.h5ad:obs -o obs.parquet")
    assert pq.read_table("obs.parquet")["grade"].to_pylist() == [first, 1, 3]
    cli("convert obs.parquet:grade -o a.h5ad:obs/again")
    pd.testing.assert_series_equal(read_anndata("a.h5ad").obs["again"], obs["grade"], check_names=False)


def test_a_null_list_of_structs_that_the_footer_does_not_count(cli):
    path = FILES / "null_list_pyarrow_21.parquet"
    assert pq.read_metadata(path).row_group(0).column(0).statistics.null_count == 0
    cli(f"convert '{path}' -o out.npz")
    assert_array_equal(np.load("out.npz")["a/x"], [[1], [np.nan], [2]])
    cli(f"convert '{path}' -o out.parquet")
    assert pq.read_table("out.parquet").equals(pq.read_table(path))


def test_a_null_list_of_a_fixed_size_is_read_or_names_the_pyarrow_that_can(cli):
    save("t.parquet", a=pa.array([[1.0, 2.0], None], pa.list_(pa.float64(), 2)))
    if int(pa.__version__.partition(".")[0]) < 26:
        assert "Install pyarrow 26" in cli.refuses("convert t.parquet -o out.npy")
    else:
        assert_array_equal(values(cli, "t.parquet"), [[1, 2], [np.nan, np.nan]])
