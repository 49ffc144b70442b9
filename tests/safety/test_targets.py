"""What happens to the file that an output replaces, and when it cannot be replaced."""

import ctypes
import os
import resource
import shutil
import stat
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

VALUES = np.random.default_rng(0).random((4096, 64))


@pytest.fixture(autouse=True)
def files(folder):
    np.savez("in.npz", x=VALUES)


def read(path):
    with h5py.File(path) if path.endswith(".h5") else np.load(path) as file:
        return {key: file[key][()] for key in file}


def disk_of(size):
    """Writes beyond this size fail, as they do on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def bound_by_permissions():
    """Root gives up the capability to write anywhere, for the program that it starts."""
    drop_capability, override_permissions = 24, 1
    if os.geteuid() == 0 and sys.platform == "linux":
        ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)


@pytest.mark.parametrize(
    ("output", "size"),
    [
        ("old.npz", 1 << 20),
        ("old.npz --compress fast", 1 << 20),
        ("in.npz:added", 3 << 20),
        ("new/out.npy", 1 << 20),
        ("old.h5", 100),
        ("old.h5", 1 << 20),
        ("old.h5 --compress fast", 1 << 20),
    ],
)
def test_a_full_disk_leaves_everything_as_it_was(folder, output, size):
    for name in ("old.npz", "old.h5"):
        Path(name).write_bytes(b"the old file")
    before = folder.contents()
    code, message = folder.run(f"convert in.npz -o {output}", preexec_fn=disk_of(size))
    assert (code, message.count("\n")) == (2, 1)
    assert message.startswith(f"error: cannot write {output.split()[0].partition(':')[0]}: ")
    assert "File too large" in message
    assert folder.contents() == before


def test_no_part_is_published_when_a_later_one_does_not_fit(folder):
    code, message = folder.run("split in.npz --counts 1,-1 -o 'out/{split}.npz'", preexec_fn=disk_of(1 << 20))
    assert (code, "out/test.npz" in message) == (2, True)
    assert list(folder.contents()) == ["in.npz"]


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("locked/out.npz", "Permission denied"),
        ("locked/deeper/out.npz:key", "Permission denied"),
        ("protected.npz", "read-only"),
    ],
)
def test_an_unwritable_place_is_refused(folder, output, reason):
    os.mkdir("locked", 0o555)
    shutil.copy("in.npz", "protected.npz")
    os.chmod("protected.npz", 0o444)
    if folder.run("locked/probe", program=["touch"], preexec_fn=bound_by_permissions)[0] == 0:
        pytest.skip("permissions are not enforced here")
    before = folder.contents()
    code, message = folder.run(f"slice in.npz 0 -o {output}", preexec_fn=bound_by_permissions)
    assert (code, message.count("\n")) == (2, 1)
    assert output.partition(":")[0] in message
    assert reason in message
    assert folder.contents() == before


@pytest.mark.parametrize(
    "output", ["folder.npz", "in.npz/out.npz --format npz", "new/ --format npz", "loop.npz", "x" * 300 + ".npz"]
)
def test_a_name_that_cannot_be_a_file_is_refused(cli, folder, output):
    os.mkdir("folder.npz")
    os.symlink("loop.npz", "loop.npz")
    before = folder.contents()
    assert output.split()[0] in cli.refuses(f"convert in.npz -o {output}")
    assert folder.contents() == before


@pytest.mark.parametrize("name", ["data.npz", "data.h5"])
@pytest.mark.parametrize("compress", ["none", "fast"])
def test_the_output_may_be_the_input(cli, name, compress):
    cli(f"convert in.npz -o {name} --compress {compress}")
    cli(f"slice {name} ::-1 -o ./{name}")
    np.testing.assert_array_equal(read(name)["x"], VALUES[::-1])


@pytest.mark.parametrize("output", ["both.npz", "./both.npz", "link.npz"])
def test_one_key_may_not_replace_its_whole_file(cli, folder, output):
    np.savez("both.npz", a=[1], b=[2])
    os.symlink("both.npz", "link.npz")
    before = folder.contents()
    assert "--key a" in cli.refuses(f"cast both.npz:a --dtype int8 -o {output}")
    assert folder.contents() == before


def test_a_file_that_cannot_be_read_does_not_gain_a_key(cli):
    Path("notes.npz").write_bytes(b"\xff\x00 the only copy")
    assert "notes.npz" in cli.refuses("convert in.npz -o notes.npz:x")
    assert Path("notes.npz").read_bytes() == b"\xff\x00 the only copy"


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("output", ["link.npz", "link.npz:x"])
def test_a_symlink_stays_and_its_target_is_written(cli, exists, output):
    os.mkdir("store")
    os.symlink("store/real.npz", "link.npz")
    if exists:
        np.savez("store/real.npz", x=[0])
    cli(f"convert in.npz -o {output}")
    assert os.readlink("link.npz") == "store/real.npz"
    np.testing.assert_array_equal(read("store/real.npz")["x"], VALUES)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o775])
@pytest.mark.parametrize("name", ["out.npz", "out.h5"])
def test_permissions_and_owner_are_kept(cli, name, mode):
    Path(name).touch()
    os.chmod(name, mode)
    if os.geteuid() == 0:
        os.chown(name, 1234, 5678)
    before = os.stat(name)
    cli(f"convert in.npz -o {name}")
    after = os.stat(name)
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


def test_a_new_file_obeys_the_umask(cli):
    usual = os.umask(0o027)
    try:
        cli("convert in.npz -o out.npz")
    finally:
        os.umask(usual)
    assert stat.S_IMODE(os.stat("out.npz").st_mode) == 0o640


@pytest.mark.parametrize(
    ("output", "synced"), [("out.npz", False), ("out.npz --sync", True), ("in.npz", True), ("out.npz:key", True)]
)
def test_an_only_copy_is_synced_before_it_is_replaced(cli, monkeypatch, output, synced):
    calls = []
    real_replace = os.replace
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("sync"))
    monkeypatch.setattr(os, "replace", lambda *paths: (calls.append("rename"), real_replace(*paths)))
    cli(f"convert in.npz -o {output}")
    assert calls == (["sync", "rename", "sync"] if synced else ["rename"])


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("name", ["all.npz", "all.h5"])
def test_parallel_jobs_each_add_their_key(folder, name):
    Path("Makefile").write_text(
        f"all: 0 1 2 3 4\n0 1 2 3 4:\n\t{sys.executable} -m tensorprep slice in.npz $@: -o out/{name}:from$@\n"
    )
    assert folder.run("-j 5", program=["make"], env=os.environ | {"MAKEFLAGS": ""}) == (0, "")
    assert os.listdir("out") == [name]
    written = read(f"out/{name}")
    assert len(written) == 5
    for start in range(5):
        np.testing.assert_array_equal(written[f"from{start}"], VALUES[start:])
