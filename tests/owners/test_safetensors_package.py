import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import tensorprep
from tensorprep.cli.process import run_command

RNG = np.random.default_rng(0)
TENSORS = {
    "mask": RNG.random(5) > 0.5,
    "layer.0/weight": RNG.random((5, 3)).astype(np.float16),
    "counter": np.array(7),
    "none": np.zeros((0, 2), np.float32),
    "é": RNG.random((5, 1, 2)),
    **{name: RNG.integers(0, 99, 5).astype(name) for name in ("int8", "uint16", "int32", "uint64")},
}
INDEX = "model.safetensors.index.json"


def metadata(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def assert_same(got, want):
    assert got.keys() == want.keys()
    for key, values in want.items():
        assert_array_equal(got[key], values, strict=True)


def write_raw(header, data=bytes(8)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    Path("a.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def entry(start, stop, shape, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def save_shards(folder="."):
    shards = {"first.safetensors": {"a": np.arange(6.0), "b": np.ones(2)}, "second.safetensors": {"c": np.arange(3.0)}}
    os.makedirs(folder, exist_ok=True)
    for name, tensors in shards.items():
        save_file(tensors, f"{folder}/{name}", {"format": "pt"})
    weight_map = {key: name for name, tensors in shards.items() for key in tensors}
    Path(folder, INDEX).write_text(json.dumps({"metadata": {"total_size": 88}, "weight_map": weight_map}))


def test_every_type_and_the_metadata_go_both_ways(cli):
    save_file(TENSORS, "a.safetensors", {"format": "pt", "note": "ü"})
    cli("convert a.safetensors -o a.h5")
    assert not cli("convert a.h5 -o b.safetensors").err
    assert_same(load_file("b.safetensors"), TENSORS)
    assert metadata("b.safetensors") == {"format": "pt", "note": "ü"}


def test_narrow_floats_have_their_names_and_bytes(cli):
    values = RNG.standard_normal((3, 5)).astype(np.float32)
    np.save("in.npy", values)
    for name, code in {"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}.items():
        cli(f"cast in.npy --dtype {name} -o a.safetensors")
        ((_, tensor),) = safetensors.deserialize(Path("a.safetensors").read_bytes())
        assert (tensor["dtype"], bytes(tensor["data"])) == (code, values.astype(getattr(ml_dtypes, name)).tobytes())


@pytest.mark.parametrize("target", ["a.safetensors", "a.safetensors:k"])
def test_sparse_and_text_are_refused_with_the_way_out(cli, target):
    np.savez("in.npz", m=np.eye(2), names=["a", "b"])
    assert "to-dense" in cli.refuses(f"to-csr in.npz:m -o {target}")
    assert "drop" in cli.refuses(f"convert in.npz:names -o {target}")
    assert os.listdir() == ["in.npz"]


def test_a_tensor_of_an_unknown_type_is_copied(cli):
    write_raw({"scales": entry(0, 2, [2], "F8_E8M0"), "w": entry(2, 6, [1], "F32")}, b"\x7f\x80\0\0\x80\x3f")
    cli("cast a.safetensors --key w --dtype float64 -o a.safetensors")
    found = dict(safetensors.deserialize(Path("a.safetensors").read_bytes()))
    assert (found["scales"]["dtype"], bytes(found["scales"]["data"])) == ("F8_E8M0", b"\x7f\x80")
    assert "'scales'" in cli.refuses("convert a.safetensors -o b.npz")


@pytest.mark.parametrize(
    ("header", "problem"),
    [
        ({"a": entry(0, 8, [3], "F32")}, "12 bytes"),
        ({"a": entry(0, 16, [16])}, "cut short"),
        ({"a": entry(0, 6, [6]), "b": entry(4, 8, [4])}, "overlaps"),
        ({"a": entry(-4, 4, [8])}, "ascending"),
        ({"a": entry(0, 8, [-2, -4])}, "shape"),
        ({"a": entry(0, 0, [0, 2**62, 4])}, "shape"),
        ({"a": entry(0, 8, ["8"])}, "shape"),
        ({"__metadata__": {"n": 1}}, "__metadata__"),
        ('{"a": {}, "a": {}}', "twice"),
        ('{"a": ' + "[" * 100_000, "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_header_is_refused_before_any_use(cli, header, problem):
    write_raw(header)
    assert problem in cli.refuses("info a.safetensors")


@given(st.data())
def test_any_damage_gives_the_owners_result_or_a_clean_error(cli, data):
    content = bytearray(safetensors.numpy.save({"a": np.arange(6, dtype="i2").reshape(2, 3), "b": np.ones(2)}))
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from(b'0128-,[]{}" \0\xff'))
    Path("a.safetensors").write_bytes(content)
    code = run_command(["convert", "a.safetensors", "-o", "b.safetensors"])
    try:
        expected = load_file("a.safetensors")
    except safetensors.SafetensorError:
        assert code in (0, 2)
    else:
        assert code == 0
        assert_same(load_file("b.safetensors"), expected)


def test_a_sharded_checkpoint_is_read_and_written_in_its_shards(cli):
    save_shards("in")
    cli(f"cast in/{INDEX} --only floating --dtype float16 -o out/{INDEX}")
    index = json.loads(Path("out", INDEX).read_text())
    first, second = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
    assert index == {"metadata": {"total_size": 22}, "weight_map": {"a": first, "b": first, "c": second}}
    assert_same(load_file(f"out/{second}"), {"c": np.arange(3, dtype=np.float16)})
    assert metadata(f"out/{first}") == {"format": "pt"}
    cli(f"convert out/{INDEX} -o one.safetensors")
    assert sorted(load_file("one.safetensors")) == ["a", "b", "c"]


def test_the_index_of_a_variant_is_read_and_written(cli):
    save_shards("in")
    variant = "model.safetensors.index.fp16.json"
    cli(f"convert in/{INDEX} -o {variant}")
    cli(f"convert {variant}:c -o {variant}:d")
    assert sorted(load_file("model.fp16-00002-of-00002.safetensors")) == ["c", "d"]


def test_a_replaced_tensor_keeps_its_shard_and_the_shards_their_names(cli):
    save_shards()
    before = json.loads(Path(INDEX).read_text())["weight_map"]
    cli(f"cast {INDEX}:a --dtype float64 -o {INDEX}:a")
    assert json.loads(Path(INDEX).read_text())["weight_map"] == before
    assert load_file("first.safetensors")["a"].dtype == np.float64


def test_shards_go_with_their_index_unless_another_lists_them(cli):
    save_shards()
    Path("b.safetensors.index.json").write_text(json.dumps({"weight_map": {"c": "second.safetensors"}}))
    cli(f"keep {INDEX} a -o {INDEX}")
    assert sorted(map(str, Path().glob("*.safetensors"))) == ["model-00001-of-00001.safetensors", "second.safetensors"]


def test_metadata_names_a_format_if_there_is_any(cli):
    save_file({"w": np.ones((3, 2))}, "a.safetensors")
    cli("convert a.safetensors -o b.safetensors")
    cli("reduce a.safetensors sum --axis 0 --as bias -o c.safetensors")
    assert (metadata("b.safetensors"), metadata("c.safetensors")["format"]) == (None, "pt")


def test_a_shard_size_divides_a_checkpoint_anew(cli):
    def shards():
        return [sorted(load_file(path)) for path in sorted(Path().glob("model-*"))]

    tensors = {"a": np.zeros(64), "b": np.zeros(64), "c": np.zeros(256), "d": np.zeros(1)}
    tensorprep.save(tensors, INDEX, shard_size=512)
    assert shards() == [["a"], ["b"], ["c"], ["d"]]
    cli(f"convert {INDEX} --shard-size 1K -o {INDEX}")
    assert shards() == [["a", "b"], ["c"], ["d"]]
    Path("p.yaml").write_text(f"input: {INDEX}\noutput: {{path: {INDEX}, shard-size: 1M}}")
    cli("run p.yaml")
    assert shards() == [["a", "b", "c", "d"]]
    assert INDEX in cli.refuses(f"convert {INDEX} --shard-size 1K -o one.safetensors")


def test_a_large_checkpoint_is_cut_into_shards_that_appear_together(cli, monkeypatch):
    monkeypatch.setattr("tensorprep.io.safetensors.sharded.SHARD_BYTES", 20)
    np.savez("in.npz", a=np.arange(9), b=np.arange(9), c=[300] * 9)
    assert "300" in cli.refuses(f"cast in.npz --key '*' --dtype int8 -o {INDEX}")
    assert os.listdir() == ["in.npz"]
    cli(f"cast in.npz --key '*' --dtype int16 -o {INDEX}")
    assert len(list(Path().glob("model-*-of-00003.safetensors"))) == 3


@pytest.mark.parametrize(
    ("weight_map", "problem"),
    [
        ({"a": "gone.safetensors"}, "no such file"),
        ({"c": "../second.safetensors"}, "leads out"),
        ({"c": "second.safetensors", "d": "second.safetensors"}, "lacks d"),
        ({"a": "first.safetensors"}, "holds b"),
        ({"a": INDEX}, "not safetensors"),
        ({"a": 1}, "weight_map"),
    ],
)
def test_an_index_must_agree_with_its_shards(cli, weight_map, problem):
    save_shards()
    Path(INDEX).write_text(json.dumps({"weight_map": weight_map}))
    assert problem in cli.refuses(f"info {INDEX}")


def test_a_rerun_notices_a_changed_shard(cli):
    save_shards("in")
    Path("p.yaml").write_text(f"input: in/{INDEX}\noutput: out/{INDEX}\n")
    cli("run p.yaml --depfile p.d")
    assert "in/second.safetensors" in Path("p.d").read_text()
    cli("run p.yaml --check")
    save_file({"c": np.zeros(3)}, "in/second.safetensors")
    cli("run p.yaml --check", code=1)
    cli("run p.yaml")
    os.unlink("out/model-00001-of-00002.safetensors")
    cli("run p.yaml --check", code=1)


def test_a_vocabulary_is_pruned_by_its_tokens(cli):
    tokens = ["[PAD]", '"', "#", "%", ",", "007", "7", "##ing", "nan", "é"]
    weights = RNG.standard_normal((len(tokens), 4)).astype(np.float32)
    save_file({"words": weights, "positions": np.arange(len(tokens)) * 99}, "model.safetensors")
    Path("vocab.txt").write_text("\n".join(tokens) + "\n")
    Path("keep.txt").write_text('[PAD]\n7\n#\n##ing\n"\n')
    steps = "[{take: {key: words, names: keep.txt, among: vocab.txt}}, {cast: {dtype: bfloat16, only: floating}}]"
    Path("p.yaml").write_text(f"input: model.safetensors\nsteps: {steps}\noutput: small.safetensors\n")
    cli("run p.yaml")
    found = dict(safetensors.deserialize(Path("small.safetensors").read_bytes()))
    assert bytes(found["words"]["data"]) == weights[[0, 6, 2, 7, 1]].astype(ml_dtypes.bfloat16).tobytes()
    assert (found["positions"]["dtype"], found["positions"]["shape"]) == ("I64", [10])


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        ("model-00001-of-00002.safetensors", "part of an input"),
        (INDEX, "part of an input"),
        ("model.index.json", "named by its index"),
    ],
)
def test_no_other_output_replaces_the_shards_of_the_input(cli, output, problem):
    save_shards("in")
    cli(f"convert in/{INDEX} -o out/{INDEX}")
    os.rename(f"out/{INDEX}", "out/old.safetensors.index.json")
    assert problem in cli.refuses(f"cast out/old.safetensors.index.json --key '*' --dtype float64 -o out/{output}")
    cli(f"diff in/{INDEX} out/old.safetensors.index.json")
    os.rename("out/old.safetensors.index.json", f"out/{INDEX}")
    cli(f"cast out/{INDEX} --key '*' --dtype float64 -o out/{INDEX}")
    assert load_file("out/model-00002-of-00002.safetensors")["c"].dtype == np.float64
