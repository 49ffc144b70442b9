"""Megatron's `.idx` and `.bin`, against files that are laid out here by hand."""

import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float64": 6, "float32": 7, "uint16": 8}
SEQUENCES = [[1, 2, 3], [], [4], list(range(100)), [5, 6]]
TIGHT = "--memory 1K --threads 1"


def save(name="a", sequences=SEQUENCES, dtype="uint16", bounds=None, modes=()):
    lengths, bounds = list(map(len, sequences)), bounds or range(len(sequences) + 1)
    offsets = [sum(lengths[:number]) * np.dtype(dtype).itemsize for number in range(len(lengths))]
    layout = f"<QBQQ{len(lengths)}i{len(lengths)}q{len(bounds)}q{len(modes)}b"
    index = struct.pack(layout, 1, CODES[dtype], len(lengths), len(bounds), *lengths, *offsets, *bounds, *modes)
    Path(f"{name}.idx").write_bytes(b"MMIDIDX\0\0" + index)
    np.array([token for each in sequences for token in each], dtype).tofile(f"{name}.bin")


def pair(name):
    return Path(f"{name}.idx").read_bytes(), Path(f"{name}.bin").read_bytes()


def read(cli, command):
    cli(f"{command} -o out.parquet")
    return pq.read_table("out.parquet").to_pydict()


@pytest.mark.parametrize("dtype", CODES)
def test_every_dtype_is_read_and_written(cli, dtype):
    save(dtype=dtype)
    assert read(cli, "convert a.idx") == {"x": SEQUENCES}
    cli("convert out.parquet -o b.idx")
    assert pair("b") == pair("a")


@pytest.mark.parametrize("settings", ["", TIGHT])
@pytest.mark.parametrize("name", ["a.idx", "a.bin"])
def test_documents_and_modes_follow_their_sequences(cli, name, settings):
    save(bounds=[0, 2, 3, 5], modes=[0, 1, 0, 1, 1])
    cli(f"convert {name} -o b.idx {settings}")
    assert pair("b") == pair("a")
    rows = read(cli, f"take {name} --index 4,0,3,2 {settings}")
    assert rows == {"x": [SEQUENCES[row] for row in (4, 0, 3, 2)], "document": [2, 0, 2, 1], "mode": [1, 0, 1, 0]}
    assert "document 2 are not together: another is in row 2" in cli.refuses("convert out.parquet -o c.idx")
    cli(f"take a.idx --index 3,4,1 -o a.idx {settings}")
    save("want", [SEQUENCES[row] for row in (3, 4, 1)], bounds=[0, 2, 3], modes=[1, 1, 1])
    assert pair("a") == pair("want")


@pytest.mark.parametrize("settings", ["", TIGHT])
def test_a_document_without_sequences_has_no_row(cli, settings):
    save(bounds=[0, 0, 1, 1, 1, 4, 5, 5])
    assert "4 documents without a sequence" in cli(f"convert a.idx -o out.npz {settings}").err
    assert np.load("out.npz")["document"].tolist() == [1, 4, 4, 4, 5]


@pytest.mark.parametrize("sequences", [[], [[]], [[1, 2], [3, 4]]])
def test_no_tokens_and_a_matrix_are_written(cli, sequences):
    save(sequences=sequences)
    np.save("in.npy", np.array(sequences, np.uint16, ndmin=2)[: len(sequences)])
    for name in ("in.npy", "a.idx"):
        cli(f"convert {name} -o b.idx")
        assert pair("b") == pair("a")


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (9, b"\2", "version at byte 9"),
        (17, b"\x09", "type code at byte 17"),
        (25, b"\1", "counts at byte 18"),
        (34 + 4 * 2, struct.pack("<i", -1), "at sequence 2"),
        (34 + 4 * 2, b"\2", "at sequence 3"),
        (34 + 4 * 4, b"\3", "end at byte 214, and a.bin has 212"),
        (54 + 8 * 3, b"\7", "at sequence 3"),
        (94, b"\1", "document bound 0"),
        (94 + 8 * 2, b"\0", "at document 1"),
        (94 + 8 * 2, b"\x09", "at document 1"),
        (94 + 8 * 5, b"\4", "document bound 5"),
        (94 + 8 * 6, b"\0", "do not fit its 143 bytes"),
    ],
)
def test_a_damaged_index_is_refused_with_its_position(cli, offset, value, message):
    save()
    index = pair("a")[0]
    Path("a.idx").write_bytes(index[:offset] + value + index[offset + len(value) :])
    for name in ("a.idx", "a.bin"):
        assert message in cli.refuses(f"take {name} --index 0 -o out.npz")
    cli("convert a.bin:uint16 -o bare.npy")
    assert np.load("bare.npy").tolist() == [token for each in SEQUENCES for token in each]


def test_neither_file_is_replaced_alone(cli):
    save()
    np.arange(4, dtype=np.uint16).tofile("bare.bin")
    before = pair("a")
    assert "a.idx would no longer describe it" in cli.refuses("convert bare.bin:uint16 -o a.bin")
    assert "replace the input bare.bin" in cli.refuses("reshape bare.bin:uint16 --shape 2,2 -o bare.idx")
    assert "Write .idx" in cli.refuses("convert a.idx -o b.bin")
    assert pair("a") == before
    Path("a.bin").unlink()
    assert "a.bin: there is no such file" in cli.refuses("info a.idx")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[1], None, [2, 3]]}, "row 1 is missing"),
        ({"x": [[1], None, [2]]}, "row 1 is missing"),
        ({"x": [[1], [2, None]]}, "token 2 is missing"),
        ({"x": pa.array([[1], []], pa.list_(pa.uint32()))}, "cannot hold uint32"),
        ({"x": [[1], []], "id": [1, 2]}, "one array of lists"),
        ({"x": [1, 2]}, "lists or the rows of a matrix"),
        ({"x": [[1], []], "document": ["a", "b"]}, "an integer for each sequence"),
        ({"x": [[1], []], "mode": [1, 300]}, "300"),
    ],
)
def test_what_it_cannot_hold_leaves_the_old_pair(cli, columns, message):
    save()
    before = pair("a")
    pq.write_table(pa.table(columns), "in.parquet")
    assert message in cli.refuses("convert in.parquet -o a.idx")
    assert pair("a") == before


@pytest.mark.parametrize("name", ["a.idx", "a.bin"])
def test_a_rerun_notices_a_change_in_any_of_the_files(cli, name):
    Path("p.yaml").write_text(f"input: {name}\nsteps: [convert]\noutput: b.idx\n")
    for sequences in ([[1], [2, 3]], [[1], [2, 4]], [[1, 2], [4]]):
        save(sequences=sequences)
        cli("run p.yaml")
        assert pair("b") == pair("a")
    cli("run p.yaml --check")
    Path("b.bin").unlink()
    cli("run p.yaml")
    assert pair("b") == pair("a")


def test_concat_keeps_the_documents_of_its_inputs_apart(cli):
    save("one", bounds=[0, 5]), save("two", bounds=[0, 2, 5]), save("plain")
    cli("concat one.idx two.idx plain.idx one.idx -o all.idx")
    save("want", SEQUENCES * 4, bounds=[0, 5, 7, 10, 11, 12, 13, 14, 15, 20])
    assert pair("all") == pair("want")


def test_older_parts_go_with_their_tokens(cli):
    save()
    for count in (3, 2):
        cli(f"shard a.idx --count {count} -o 'parts/{{shard}}.idx' --clean")
        Path("p.yaml").write_text(f"input: a.idx\nsteps: [{{shard: {{count: {count}}}}}]\noutput: 'run/{{shard}}.idx'")
        cli("run p.yaml --clean")
    for folder in ("parts", "run"):
        assert sorted(path.name for path in Path(folder).glob("?.*")) == ["0.bin", "0.idx", "1.bin", "1.idx"]
