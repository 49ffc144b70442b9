"""Indices, masks, keys and names that are easily mistaken, and what the refusal says."""

import numpy as np
import pytest
from npz_files import load, load_all, members, save


def test_a_uint8_mask_is_a_mask_only_when_called_one(cli):
    np.savez("in.npz", x=[10, 11, 12])
    np.savez("select.npz", bytes=np.array([0, 1, 1], np.uint8), flags=[False, True, True], ids=[0, 2, 1])
    cli("take in.npz --mask select.npz:bytes -o out.npz")
    assert load("out.npz").dense.tolist() == [11, 12]
    assert "--mask" in cli.refuses("take in.npz --index select.npz:flags -o out.npz")
    assert "--index" in cli.refuses("take in.npz --mask select.npz:ids -o out.npz")
    assert "-4 at position 1" in cli.refuses("take in.npz --index 0,-4 -o out.npz")


@pytest.mark.parametrize("line", ["take a.npy --index d.npz:y", "concat a.npy d.npz:y"])
def test_an_output_never_replaces_the_rest_of_an_operands_file(cli, line):
    np.save("a.npy", [1, 2])
    save("d.npz", x=np.eye(2), y=np.arange(2))
    assert "would lose x" in cli.refuses(f"{line} -o d.npz")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("remap-ids in.npz --key y --as z --map z", "both be called"),
        ("subgraph in.npz --index 0 --map adj", "another --map"),
        ("rename in.npz y=p y=q", "twice"),
        ("take in.npz --index yy", "Did you mean 'y'"),
        ("take in.npz --index 0:1", "slice"),
        ("take in.npz --index 0,,1", "empty item"),
        ("slice in.npz 0:1,:,:", "3 axes"),
        ("from-edges in.npz --nodes inf", "whole number"),
    ],
)
def test_slips_are_refused_with_the_way_out(cli, line, words):
    save("in.npz", adj=members(np.eye(3), "csr"), y=np.arange(3), edges=np.array([[0, 1], [1, 2], [2, 0]]))
    assert words in cli.refuses(f"{line} -o out.npz")


def test_as_keeps_the_original_and_never_replaces_another(cli):
    save("in.npz", a=np.eye(2), b=np.arange(2))
    cli("to-csr in.npz --key a --as c -o out.npz")
    assert {key: array.layout for key, array in load_all("out.npz").items()} == {"a": "dense", "b": "dense", "c": "csr"}
    assert "already" in cli.refuses("to-csr in.npz --key a --as b -o out.npz")
