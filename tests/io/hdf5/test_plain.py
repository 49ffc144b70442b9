import json
import os
from pathlib import Path

import anndata
import h5py
import hdf5plugin
import numpy as np
import pytest
from hdf5_files import counts, rich_anndata, write_anndata, write_loom, write_tenx
from scipy import sparse

VALUES = np.arange(24).reshape(6, 4)


def read(cli, address, options=""):
    cli(f"to-dense {address} -o read.npy {options}")
    return np.load("read.npy")


def listing(cli, path):
    facts = json.loads(cli(f"info {path} --json").out)
    return [array["key"] for array in facts["arrays"]], {each["key"]: each["reason"] for each in facts["unreadable"]}


@pytest.mark.parametrize("dtype", [">i2", ">f8", ">c8", "f2", "?"])
@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": (4, 3), "compression": "gzip", "shuffle": True}, {"compression": "lzf"}, {**hdf5plugin.LZ4()}],
)
def test_rows_in_any_order(cli, dtype, storage):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("a", data=VALUES.astype(dtype), **storage)
    cli("take a.h5 --index 5,0,5,3,2 -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), VALUES.astype(dtype.strip(">"))[[5, 0, 5, 3, 2]], strict=True)


def test_text_goes_both_ways_as_utf8(cli):
    labels = np.array([["é", ""], ["naïve", "日本"]])
    np.savez("a.npz", labels=labels, title=np.array("ü"))
    cli("convert a.npz -o a.h5")
    with h5py.File("a.h5") as file:
        assert file["labels"].asstr()[:].tolist() == labels.tolist()
    cli("convert a.h5 -o b.npz")
    with np.load("b.npz", allow_pickle=False) as archive:
        assert (archive["labels"].tolist(), archive["title"].item()) == (labels.tolist(), "ü")


def test_fields_of_records(cli):
    inner = [("tag", h5py.string_dtype()), ("xy", ">f4", 2)]
    records = np.array(
        [(1, "a", ("p", [1, 2])), (2, "längér", ("", [3, 4]))], [("n", ">i4"), ("name", inner[0][1]), ("in", inner)]
    )
    with h5py.File("a.h5", "w") as file:
        file["t"] = records
    assert read(cli, "a.h5:t/name").tolist() == ["a", "längér"]
    assert read(cli, "a.h5:t/in/xy").tolist() == [[1, 2], [3, 4]]
    cli("take a.h5 --index 1 -o b.h5")
    assert read(cli, "b.h5:t/name").tolist() == ["längér"]


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_anndata_reads_our_sparse_groups(cli, layout):
    np.savez("a.npz", m=counts(5, 4))
    cli(f"to-{layout} a.npz -o a.h5")
    with h5py.File("a.h5") as file:
        matrix = anndata.io.read_elem(file["m"])
    assert (matrix.format, matrix.toarray().tolist()) == (layout, counts(5, 4).tolist())


@pytest.mark.parametrize("layout", ["coo", "row-sparse"])
def test_our_own_sparse_groups(cli, layout):
    np.savez("a.npz", m=counts(6, 4).reshape(6, 2, 2))
    cli(f"to-{layout} a.npz -o a.h5")
    np.testing.assert_array_equal(read(cli, "a.h5"), counts(6, 4).reshape(6, 2, 2))


@pytest.fixture
def linked(cli):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file["g/a"], file["other"] = VALUES, np.arange(3)
        file["hard"], file["alias"], file["g/loop"] = file["g/a"], file["g"], file["g"]
        for name, target in {
            "soft": "/g/a",
            "g/near": "a",
            "chain": "alias/near",
            "lost": "no",
            "self": "self",
        }.items():
            file[name] = h5py.SoftLink(target)
        file["pointers"] = np.array([file["other"].ref, file["g"].ref], h5py.ref_dtype)
        file["nothing"], file["type"] = h5py.Empty("f4"), np.dtype("i2")
        file.attrs.update({"main": file["g/a"].ref, "fixed": np.bytes_("é".encode()), "none": h5py.Empty("i1")})
        file["other"].attrs["big-endian"] = np.array([1, 2], ">u2")
        wide = h5py.h5t.STD_I64LE.copy()
        wide.set_size(16)
        h5py.h5a.create(file["other"].id, b"wide", wide, h5py.h5s.create(h5py.h5s.SCALAR))
        h5py.h5d.create(file.id, b"wide", wide, h5py.h5s.create_simple((2,)))
    with open("a.h5", "r+b") as file:
        file.write(b"my header")


@pytest.mark.parametrize("key", ["soft", "g/near", "chain", "alias/a", "g/a", "hard"])
def test_links_can_be_addressed(cli, linked, key):
    np.testing.assert_array_equal(read(cli, f"a.h5:{key}"), VALUES)


def test_unreadable_members_hide_nothing(cli, linked):
    arrays, unreadable = listing(cli, "a.h5")
    assert {"hard", "other"} <= set(arrays)
    assert {"lost", "self", "nothing", "pointers", "wide", "type"} <= set(unreadable)
    assert "a link to no" in cli.refuses("convert a.h5:lost -o b.npy")
    assert "'wide'" in cli.refuses("keep a.h5 other wide -o b.npz")


@pytest.mark.parametrize("command", ["map a.h5 log1p --key other -o a.h5", "convert a.h5:other -o a.h5:new"])
def test_a_rewrite_keeps_all_that_it_does_not_touch(cli, linked, command):
    assert "left out" not in cli(command).err
    with h5py.File("a.h5") as file:
        assert file["hard"] == file["g/a"] == file["chain"] == file[file.attrs["main"]]
        assert file["alias"] == file["g"] == file["g/loop"] == file[file["pointers"][1]]
        assert file[file["pointers"][0]] == file["other"]
        assert (file.get("lost", getlink=True).path, file["nothing"].shape, file["type"].dtype) == ("no", None, "i2")
        assert (file.attrs["fixed"], file.attrs["none"]) == ("é".encode(), h5py.Empty("i1"))
        assert (file["other"].attrs["big-endian"].dtype, "wide" in file["other"].attrs) == (">u2", True)
    assert Path("a.h5").read_bytes().startswith(b"my header")


def test_references_and_links_follow_a_rename_and_do_not_outlive_their_targets(cli):
    with h5py.File("a.h5", "w") as file:
        file["a"], file["b"] = [1], [2]
        file.attrs["main"], file["link"] = file["a"].ref, h5py.SoftLink("a")
    cli("rename a.h5 a=b b=a -o b.h5")
    with h5py.File("b.h5") as file:
        assert file[file.attrs["main"]].name == "/b"
        assert file["link"][0] == 1
    assert "drop link" in cli.refuses("drop a.h5 a -o b.h5")
    assert "'main' of /" in cli("drop a.h5 a link -o b.h5").err
    with h5py.File("a.h5", "a") as file:
        file.create_dataset("both", data=[file["a"].ref, file["b"].ref], dtype=h5py.ref_dtype)
    assert "drop both" in cli.refuses("drop a.h5 b -o b.h5")


@pytest.mark.parametrize("key", ["link", "through", "virtual", "stored"])
def test_other_files_are_read_only_when_asked(cli, key):
    with h5py.File("far.h5", "w") as file:
        file["a"] = VALUES
    VALUES.tofile("far.bin")
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource("far.h5", "a", VALUES.shape)
    with h5py.File("a.h5", "w") as file:
        file["link"], file["through"] = h5py.ExternalLink("far.h5", "a"), h5py.SoftLink("link")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("stored", VALUES.shape, VALUES.dtype, external=[("far.bin", 0, VALUES.nbytes)])
    cli("convert a.h5 -o b.h5")
    assert VALUES.tobytes() not in Path("b.h5").read_bytes()
    cli.refuses(f"convert b.h5:{key} -o b.npy")
    np.testing.assert_array_equal(read(cli, f"b.h5:{key}", "--follow-external"), VALUES)
    os.remove("far.h5")
    os.remove("far.bin")
    cli.refuses(f"convert b.h5:{key} -o b.npy --follow-external")


def test_a_filter_without_a_plugin_is_named_and_copied(cli):
    with h5py.File("a.h5", "w") as file:
        file["fine"] = [1]
        packed = file.create_dataset("lzo", (4,), "i1", chunks=(4,), compression=305, allow_unknown_filter=True)
        packed.id.write_direct_chunk((0,), b"abc")
    assert "filter 305" in cli.refuses("convert a.h5:lzo -o b.npy")
    cli("convert a.h5 -o b.h5")
    with h5py.File("b.h5") as file:
        assert file["lzo"].id.read_direct_chunk((0,)) == (0, b"abc")


def test_a_fill_value_of_text_survives_a_copy(cli):
    with h5py.File("a.h5", "w") as file:
        file["first"] = np.arange(1000)
        file.create_dataset("names", (2,), h5py.string_dtype(), fillvalue="none")[0] = "a"
    cli("drop a.h5 first -o b.h5")
    with h5py.File("b.h5") as file:
        assert (file["names"].fillvalue, file["names"][:].tolist()) == (b"none", [b"a", b"none"])


def test_a_key_cannot_be_both_array_and_group(cli):
    np.savez("a.npz", **{"a": [1], "a/b": [2]})
    assert "both an array and the group" in cli.refuses("convert a.npz -o a.h5")


def test_a_copy_records_no_time(cli):
    with h5py.File("a.h5", "w") as file:
        for name, options in {"flat": {}, "packed": {"compression": "gzip", "maxshape": (None, 4)}}.items():
            file.create_dataset(f"g/{name}", data=VALUES, track_times=True, **options).attrs["unit"] = "m"
    cli("convert a.h5 -o b.h5")
    with h5py.File("b.h5") as file:
        assert [h5py.h5g.get_objinfo(item.id).mtime for item in (file["g"], *file["g"].values())] == [0, 0, 0]
        assert (file["g/packed"].maxshape, file["g/packed"][:].tolist()) == ((None, 4), VALUES.tolist())


@pytest.mark.parametrize("compress", ["none", "fast"])
@pytest.mark.parametrize(
    "command",
    [
        "shuffle a.h5ad --seed 1 -o out.h5ad",
        "shuffle tenx.h5 --axis cells --seed 1 -o out.h5",
        "shuffle a.loom --axis cells --seed 1 -o out.loom",
        "convert a.npz -o out.bsp.h5",
        "convert a.npz -o out.mat",
        "to-dense a.npz -o out.h5",
    ],
)
def test_bytes_do_not_depend_on_threads_or_memory(cli, command, compress):
    matrix = counts(500, 400)
    writers = {
        "a.h5ad": lambda path: write_anndata(rich_anndata(300, 500), path),
        "tenx.h5": lambda path: write_tenx(path, matrix, range(500)),
        "a.loom": lambda path: write_loom(path, matrix),
        "a.npz": lambda path: sparse.save_npz(path, sparse.coo_matrix(matrix), compressed=False),
    }
    writers[command.split()[1]](command.split()[1])
    results = set()
    for options in ("--threads 1", "--threads 3 --memory 2M"):
        cli(f"{command} --compress {compress} {options}")
        results.add(Path(command.split()[-1]).read_bytes())
    assert len(results) == 1
