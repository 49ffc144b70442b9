"""Names that a bucket allows and a disk does not, and URLs that were mistyped."""

from pathlib import Path

import numpy as np
import pytest

import tensorprep as tp

X = np.arange(40.0)


@pytest.fixture(autouse=True)
def inputs(cli):
    np.save("x.npy", X)


@pytest.mark.parametrize("count", [3, 40])
def test_a_file_does_not_hide_a_folder_or_lie_in_a_file(cli, bucket, count):
    bucket.put("p-2.npy/a", b"1")
    bucket.put("d1", b"1")
    assert "is a folder" in cli.refuses(f"convert x.npy -o {bucket.url('p-2.npy')}")
    assert "is a file" in cli.refuses(f"convert x.npy -o {bucket.url('d1/k.npz')}")
    assert "is a file" in cli.refuses(f"convert x.npy -o {bucket.url('d1/k.zarr')}")
    assert "is a file" in cli.refuses(f"shard x.npy --count 3 -o {bucket.url('d{i:d}/k.npy')}")
    bucket.reset()
    assert "is a folder" in cli.refuses(f"shard x.npy --count {count} -o {bucket.url('p-{i:d}.npy')}")
    assert bucket.count("GET") < 10
    assert bucket.keys() == ["d1", "p-2.npy/a"]


def test_markers_are_no_files(cli, bucket):
    for key in ("s.zarr/", "s.zarr/x/", "s.zarr/x/c/", "s.zarr/x/c/0/", "s.zarr/x_$folder$", "s.zarr/y/"):
        bucket.put(key, b"")
    for x in (X.reshape(4, 10), X, np.array(3.0)):
        tp.save({"x": x}, bucket.url("s.zarr"))
        np.testing.assert_array_equal(tp.load(bucket.url("s.zarr")), x)


def test_an_empty_object_does_not_hide_the_folder_of_its_name(bucket):
    tp.save({"x": X}, bucket.url("s.zarr"))
    bucket.put("s.zarr", b"")
    if bucket.keys() == ["s.zarr"]:
        pytest.skip("this server lists nothing under the name of an object")
    np.testing.assert_array_equal(tp.load(bucket.url("s.zarr")), X)
    tp.save({"x": -X}, bucket.url("s.zarr"))
    np.testing.assert_array_equal(tp.load(bucket.url("s.zarr")), -X)


def test_a_folder_that_would_be_lost_has_a_file_named(cli, bucket):
    tp.save({"x": X}, bucket.url("s.zarr"))
    bucket.put("s.zarr/zz.txt", b"mine")
    assert "'zz.txt'" in cli.refuses(f"convert x.npy -o {bucket.url('s.zarr')}")


def test_mistyped_urls_get_a_hint(cli, bucket):
    message = cli.refuses("info 127.0.0.1:9/a.npz?X-Amz-Credential=SECRET&X-Amz-Signature=SECRET")
    assert "SECRET" not in message and "https://" in message
    assert "concat" in cli.refuses(f"info {bucket.url('*.npz')}")
    assert "doubled slash" in cli.refuses(f"info {bucket.url('a//b.npz')}")
    for line in ("info s3:/lab/x", "info s3:/lab/x.npz:a", "convert x.npy -o s3:/lab/x.npz"):
        assert "lost a slash" in cli.refuses(line)


def test_the_stem_of_a_web_address_is_decoded(cli, web):
    web.put("day 1.npy", "x.npy")
    Path("p.yaml").write_text(
        f"foreach: ['{web.url('day 1.npy').replace(' ', '%20')}']\n"
        "input: ${path}\nsteps: [map: log1p]\noutput: out/${stem}.npy\n"
    )
    cli("run p.yaml --depfile p.d")
    assert Path("out/day 1.npy").exists()


@pytest.mark.parametrize("name", ["%2E%2E", "..%2fa", "a%00", "a%252F", "a%FF"])
def test_a_stem_stays_one_name(name):
    from tensorprep.pipeline.tasks.foreach import _stem

    assert _stem(f"http://127.0.0.1/{name}.npy") == name
