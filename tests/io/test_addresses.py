"""FILE, FILE:KEY, pipes and output patterns."""

import io
import os
import subprocess
import sys
from pathlib import Path

import npz_files
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorprep.io.address import Address, parse_address
from tensorprep.model.errors import UsageError

TENSORPREP = f"{sys.executable} -m tensorprep"


def contents(path):
    return {key: array.tolist() for key, array in np.load(path).items()}


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("a.npz", [], ("a.npz", None)),
        ("a.npz:", [], ("a.npz", None)),
        ("a.NPZ:/deep/key/", [], ("a.NPZ", "deep/key")),
        ("run 12:30.h5:dense:0", [], ("run 12:30.h5", "dense:0")),
        ("a.npz:b.npz:c", [], ("a.npz", "b.npz:c")),
        ("a.npz:b.npz:c", ["a.npz", "a.npz:b.npz"], ("a.npz:b.npz", "c")),
        ("plain:key", ["plain"], ("plain", "key")),
        ("plain:key", [], ("plain:key", None)),
        ("-", [], ("-", None)),
        ("-:key", [], ("-", "key")),
    ],
)
def test_where_an_address_splits(text, files, expected):
    assert parse_address(text, exists=files.__contains__) == expected


def test_a_relative_path_starts_from_the_folder_given(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    paths = [parse_address(text, "jobs").path for text in ("a.npz:k", "/b.npz", "~/c.npz")]
    assert paths == ["jobs/a.npz", "/b.npz", "/home/me/c.npz"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([":", "/", ".npz", ".h5", "-", " ", "\0", "\ud800", "é", "a", "."])).map("".join))
def test_any_text_is_an_address_or_is_refused(text):
    try:
        address = parse_address(text)
    except UsageError:
        assert not text or "\0" in text or "\ud800" in text or "://" in text
    else:
        assert text.startswith(address.path)
        assert (address.key or "") == text[len(address.path) + 1 :].strip("/")
        assert os.path.realpath(address.path)


def test_a_flood_of_colons_is_not_tried_one_by_one():
    asked = []
    assert parse_address("a.npz" + ":" * 20_000, exists=asked.append) == Address("a.npz", ":" * 19_999)
    assert len(asked) < 5000


def test_names_and_keys_may_hold_colons_and_spaces(cli):
    np.savez("run 12:30.npz", **{"dense:0": [1], "two words": [2]})
    cli("convert 'run 12:30.npz:dense:0' -o 'out 1:2.npz:new: name'")
    cli("convert 'run 12:30.npz:/two words' -o 'out 1:2.npz:other'")
    assert contents("out 1:2.npz") == {"new: name": [1], "other": [2]}


def test_a_key_may_be_a_group_on_both_sides(cli):
    np.savez("in.npz", **{"train/x": [1], "train/y": [2], "trainer": [3]})
    np.savez("out.npz", **{"all/stale": [8], "allotted": [9]})
    cli("convert in.npz:train -o out.npz:all")
    assert contents("out.npz") == {"all/x": [1], "all/y": [2], "allotted": [9]}


def test_a_replaced_sparse_array_leaves_no_parts_behind(cli):
    npz_files.save("data.npz", adj=npz_files.members(np.eye(2), "csr"), labels=np.arange(2))
    cli("to-dense data.npz:adj -o data.npz:adj")
    assert contents("data.npz") == {"labels": [0, 1], "adj": [[1, 0], [0, 1]]}


def test_content_decides_an_inputs_format_and_a_file_that_gains_a_key_keeps_its_own(cli):
    np.save("in.npy", [1])
    assert "--format" in cli.refuses("convert in.npy -o out.tmp")
    cli("convert in.npy -o misnamed.h5 --format npz")
    cli("convert misnamed.h5 -o misnamed.h5:y")
    assert contents("misnamed.h5") == {"x": [1], "y": [1]}


@pytest.mark.parametrize(
    ("address", "problem"),
    [("gone.npz:a", "gone.npz: there is no such file"), ("in.npz:lables", "Did you mean 'labels'"), (".", "directory")],
)
def test_a_wrong_address_is_explained(cli, address, problem):
    np.savez("in.npz", labels=[1])
    assert problem in cli.refuses(f"convert {address} -o out.npz")


def test_commands_join_by_pipes(cli):
    np.savez("in.npz", a=np.arange(6), b=[0])
    line = (
        f"cat in.npz | {TENSORPREP} slice -:a 1: -o - | {TENSORPREP} slice /dev/stdin ::2 -o /dev/stdout --format npy"
    )
    done = subprocess.run(line, shell=True, capture_output=True, check=True)
    assert np.load(io.BytesIO(done.stdout)).tolist() == [1, 3, 5]
    assert os.listdir() == ["in.npz"]


def test_dev_stdout_is_the_stream_even_when_that_is_a_file(cli):
    np.save("in.npy", [1])
    Path("log").write_bytes(b"earlier")
    subprocess.run(f"{TENSORPREP} convert in.npy -o /dev/stdout --format npy >> log", shell=True, check=True)
    assert Path("log").read_bytes().startswith(b"earlier\x93NUMPY")


def test_an_npz_that_was_written_to_a_pipe_is_read(cli, monkeypatch):
    """Its sizes and checksums follow the data."""
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        np.savez_compressed(pipe, a=[1, 2])
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        cli("convert - -o out.npz")
    assert contents("out.npz") == {"a": [1, 2]}


def test_a_named_pipe_is_written_to_and_not_replaced(cli):
    np.save("in.npy", [1, 2])
    os.mkfifo("pipe.npy")
    with open(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        cli("convert in.npy -o pipe.npy")
        assert np.load(io.BytesIO(pipe.read())).tolist() == [1, 2]
    assert Path("pipe.npy").is_fifo()


@pytest.mark.parametrize(("stream", "line"), [("stdin", "convert - -o out.npz"), ("stdout", "convert in.npy -o -")])
def test_a_terminal_is_no_pipe(cli, monkeypatch, stream, line):
    np.save("in.npy", [1, 2])
    ends = os.openpty()
    with open(ends[0], "rb"), open(ends[1], "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, stream, terminal)
        assert "terminal" in cli.refuses(line)


@pytest.mark.parametrize("line", ["convert - -o out.npz", "convert in.npy -o -"])
def test_a_pipe_needs_a_temporary_folder(cli, monkeypatch, line):
    np.save("in.npy", [1, 2])
    with open("in.npy") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "--temp-dir" in cli.refuses(f"{line} --temp-dir missing")


def test_older_files_that_fit_a_pattern_are_refused_or_cleaned(cli):
    np.savez("part-9.npz", x=np.arange(6))
    Path("part-notes.npz").touch()
    cli("shard part-9.npz --count 3 -o 'part-{i}.npz'")
    assert "part-2.npz" in cli.refuses("shard part-9.npz --count 2 -o 'part-{i}.npz'")
    assert contents("part-1.npz") == {"x": [2, 3]} and os.path.exists("part-2.npz")
    cli("shard part-9.npz --count 2 -o 'part-{i}.npz' --clean")
    assert sorted(os.listdir()) == ["part-0.npz", "part-1.npz", "part-9.npz", "part-notes.npz"]
    assert contents("part-1.npz") == {"x": [3, 4, 5]}


def test_a_pattern_may_name_keys_of_one_file(cli):
    np.savez("in.npz", x=[1, 2, 3], y=[4, 5, 6])
    cli("split in.npz --counts 2,1 -o 'out.npz:{split}'")
    assert contents("out.npz") == {"train/x": [1, 2], "train/y": [4, 5], "test/x": [3], "test/y": [6]}


@pytest.mark.parametrize(("output", "problem"), [("out.npz", "{i}"), ("{split}.npz", "nothing fills {split}")])
def test_a_pattern_must_tell_the_parts_apart(cli, output, problem):
    np.save("in.npy", [1, 2])
    assert problem in cli.refuses(f"shard in.npy --count 2 -o '{output}'")
    assert os.listdir() == ["in.npy"]


def test_replacing_an_id_map_that_ids_refer_to_is_refused(cli):
    np.savez("events.npz", item=[30, 10, 20, 10])
    np.save("other.npy", [7, 8, 9])
    cli("remap-ids events.npz --key item -o ids.npz")
    cli("convert other.npy -o ids.npz:extra")
    cli("convert ids.npz:item_ids -o map.npy")
    cli("convert map.npy -o ids.npz:item_ids")
    assert "the ids in item" in cli.refuses("convert other.npy -o ids.npz:item_ids")
