import glob
import os
import random
from pathlib import Path

import numpy as np
import pytest

from tensorprep.io.storage import wildcards

NAMES = ["a1.npy", "a10.npy", "a2.npy", ".a.npy", "a[1].npy", "b/a1.npy", "b/c/a2.npy", "b/.d/a3.npy", "c/b/x.zarr/0"]
STEPS = ["*", "**", "a?.npy", "a[12].npy", "a[[]1].npy", "*.npy", ".*", "b", "c", "*.zarr"]


def listings(bucket):
    return sum("list-type" in request.query for request in bucket.requests)


@pytest.mark.parametrize("most_walked", [3, 1000])
def test_a_bucket_matches_as_a_disk_does(cli, bucket, monkeypatch, most_walked):
    monkeypatch.setattr(wildcards, "_MAX_WALKED", most_walked)
    for name in NAMES:
        Path("top", name).parent.mkdir(parents=True, exist_ok=True)
        Path("top", name).write_bytes(b"x")
    bucket.put("top", "top")
    rng, matched = random.Random(most_walked), 0
    for _ in range(20):
        pattern = "/".join(["top", *rng.choices(STEPS, [6, 4, *[1] * 8], k=rng.randint(1, 3))])
        expected = {name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name) or name[-5:] == ".zarr"}
        assert sorted(wildcards.find_paths(bucket.url(pattern), "", (".zarr",))) == sorted(map(bucket.url, expected))
        matched += bool(expected)
    assert matched > 5
    assert wildcards.find_paths(bucket.url("top/*/"), "") == [bucket.url("top/b/"), bucket.url("top/c/")]


def test_matches_come_in_natural_order_from_one_listing(cli, bucket):
    for number in (10, 9, 2):
        np.savez("a.npz", x=[number], y=[0])
        bucket.put(f"day-{number}/a.npz", "a.npz")
    cli(f"concat '{bucket.url('day-?*/*.npz:x')}' -o all.npy")
    assert np.load("all.npy").tolist() == [2, 9, 10]
    bucket.reset()
    assert len(wildcards.find_paths(bucket.url("*/*.npz"), "")) == 3
    assert (listings(bucket), bucket.count()) == (1, 1)
    assert f"no input matches '{bucket.url('*.h5')}'." in cli.refuses(f"concat '{bucket.url('*.h5')}' -o all.npy")


def test_tables_of_a_glob_are_one(cli, bucket):
    bucket.put("t1.csv", b"a,b\n1,2\n")
    bucket.put("t2.csv", b"b,a\n4,3\n")
    cli(f"from-table '{bucket.url('t*.csv')}' -o t.npz")
    assert np.load("t.npz")["a"].tolist() == [1, 3]


def test_a_web_server_has_no_globs(cli, web):
    assert "cannot list" in cli.refuses(f"concat '{web.url('*.npy')}' -o all.npy")
    Path("p.yaml").write_text(f"foreach: {web.url('*.npy')}\ninput: ${{path}}\noutput: o.npy")
    assert "cannot list" in cli.refuses("run p.yaml")


def test_older_parts_are_refused_or_removed(cli, bucket):
    np.save("a.npy", np.arange(6))
    pattern = bucket.url("out/{i}.npy")
    bucket.put("out/notes.npy", "a.npy")
    cli(f"shard a.npy --count 3 -o {pattern}")
    assert bucket.url("out/2.npy") in cli.refuses(f"shard a.npy --count 2 -o {pattern}")
    cli(f"shard a.npy --count 2 -o {pattern} --clean")
    assert bucket.keys() == ["out/0.npy", "out/1.npy", "out/notes.npy"]


def test_the_name_of_a_group_stays_text_within_its_prefix(cli, bucket):
    np.savez("a.npz", kind=["../up", "a?sig=b#c", "s3://other/x", "k:x"], x=np.arange(4))
    for folder in ("out", bucket.url("out")):
        cli(f"split a.npz --groups kind -o {folder}/{{group}}.npz")
    assert bucket.keys() == sorted(map(str, Path("out").iterdir()))
    cli(f"concat '{bucket.url('out/*.npz:x')}' -o x.npy")
    assert sorted(np.load("x.npy")) == [0, 1, 2, 3]
    cli.refuses("split a.npz --groups kind -o s3://{group}/a.npz")
