"""A file that is not read is named for what it is."""

import gzip
import io
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def image(format):
    Image.new("RGB", (2, 2)).save(content := io.BytesIO(), format)
    return content.getvalue()


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, b"\x80\x02")
    return content.getvalue()


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("matrix.mtx"))
    return content.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (a)")
    return connection.serialize()


KINDS = [
    ("PyTorch pickle", zipped("model/data.pkl", "model/data/0")),
    ("PyTorch pickle", pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2)),
    *(("Python pickle", pickle.dumps(value, protocol)) for protocol in (2, 5) for value in ({"a": 1}, np.eye(2))),
    ("PyTorch pickle", zipped("script/data/0", "script/data.pkl").replace(b"data/0\x80\x02", b"data/0FB")),
    ("IDX", gzip.compress(b"\0\0\x08\x01\0\0\0\x01\x07", mtime=0)),
    ("Office", zipped("[Content_Types].xml")),
    *((name, image(name)) for name in ("PNG", "JPEG", "GIF", "TIFF", "PDF")),
    ("xz", lzma.compress(b"1 1:1")),
    ("tar archive", tarred()),
    ("tar archive", gzip.compress(tarred(), mtime=0)),
    ("R data", gzip.compress(b"X\n\0\0\0\3", mtime=0)),
    ("SQLite", database()),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n"),
]


@pytest.mark.parametrize("name", ["file", "model.bin", "model.safetensors"])
@pytest.mark.parametrize(("kind", "content"), KINDS, ids=[kind for kind, _ in KINDS])
def test_the_refusal_names_the_kind(cli, name, kind, content):
    Path(name).write_bytes(content)
    assert kind in cli.refuses(f"info {name}")


@pytest.mark.parametrize(("content", "hint"), [(b"<html>", "HTML"), (b'{"a": 1}', "JSON"), (b"\1\2\3", ".bin:uint16")])
def test_any_other_gets_a_hint(cli, content, hint):
    Path("file").write_bytes(content)
    assert hint in cli.refuses("info file")
