"""Random chains of ops, through random formats and budgets. Every value says which row and column it began in."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from npz_files import LAYOUTS, load_all, members, save
from numpy.testing import assert_array_equal

BUDGETS = ("", "--memory 2K --threads 1", "--memory 16K --threads 3")


def matrix(rows, columns):
    values = 100 * (rows[:, None] + 1) + columns + 1
    return np.where((rows[:, None] + 2 * columns) % 3 > 0, values, 0).astype(np.float32)


def names(ids):
    return np.array([f"n{number}" for number in ids], str)


class Chain:
    """Draws steps, and works out with NumPy alone which rows and columns they leave."""

    def __init__(self, rng, rows, columns):
        self.rng, self.ids = rng, {"rows": np.arange(rows), "columns": np.arange(columns)}

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def selection(self, axis, option, id_key):
        """A step that selects on the axis, and the field that its output needs."""
        ids, seed = self.ids[axis], int(self.rng.integers(99))
        length, places = len(ids), np.arange(len(ids))
        index, mask = self.rng.integers(length, size=length), self.rng.random(length) < 0.7
        mask[0] = True
        prefix = ":, " if axis == "columns" else ""
        step, kept = self.one_of(
            ({"shuffle": {"seed": seed, **option}}, np.random.RandomState(seed).permutation(length)),
            ({"take": {"index": index.tolist(), **option}}, index),
            ({"take": {"mask": mask.tolist(), **option}}, places[mask]),
            ({"take": {"where": f"{id_key} >= {np.median(ids)}", **option}}, places[ids >= np.median(ids)]),
            ({"slice": f"{prefix}::-1"}, places[::-1]),
            ({"slice": f"{prefix}{index.tolist()}"}, index),
            ({"shard": {"count": 1, **option}}, places),
            ({"batch": {"size": length + 1, "last": "pad", **option}}, np.arange(length + 1) % length),
        )
        self.ids[axis] = ids[kept]
        return step

    def run(self, cli, source, draw_step, formats):
        """Runs two to six steps, with a file between some of them. Returns the name of the last file."""
        steps, count = [], self.rng.integers(2, 7)
        for number in range(count):
            steps.append(draw_step())
            makes_parts = bool({"shard", "batch"} & steps[-1].keys())
            if number == count - 1 or makes_parts or self.one_of(True, False):
                ending = self.one_of(*formats)
                output = {"path": f"{number}-{'{i}' if makes_parts else 0}.{ending}"}
                output["compress"] = self.one_of("none", "fast")
                Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": output}))
                cli(f"run p.yaml --no-record {self.one_of(*BUDGETS)}")
                source, steps = f"{number}-0.{ending}", []
        return source

    def layout_change(self, key, layouts):
        return self.one_of(
            {f"to-{self.one_of(*layouts)}".replace("_", "-"): {"key": key}},
            {"cast": {"key": key, "dtype": self.one_of("float64", "int32")}},
        )


@pytest.mark.parametrize("seed", range(40))
def test_cells_and_genes_keep_their_identities(cli, seed):
    rng = np.random.default_rng(seed)
    chain = Chain(rng, 6, rng.choice([4, 6]))  # with as many genes as cells, lengths tell nothing
    cells, genes = chain.ids.values()
    anndata.AnnData(
        chain.one_of(np.asarray, sp.csr_matrix, sp.csc_matrix)(matrix(cells, genes)),
        pd.DataFrame({"id": cells, "kind": pd.Categorical(names(cells), names(cells)[::-1], True)}, names(cells)),
        pd.DataFrame({"id": genes}, names(genes)),
        uns={"as_long": cells},
        obsm={"square": matrix(cells, cells)},
        obsp={"graph": sp.csr_matrix(matrix(cells, cells))},
        layers={"counts": matrix(cells, genes)},
    ).write_h5ad("in.h5ad")
    added = []

    def add_column():
        added.append(f"y{len(added)}")
        np.save(added[-1], chain.ids["rows"])
        return chain.one_of(
            {"load": {f"obs/{added[-1]}": f"{added[-1]}.npy"}},
            {"cast": {"key": "obs/id", "dtype": "int16", "as": f"obs/{added[-1]}"}},
        )

    def draw_step():
        return chain.one_of(
            lambda: chain.selection("rows", chain.one_of({}, {"axis": "cells"}, {"key": "obs/id"}), "obs/id"),
            lambda: chain.selection("rows", {}, "obs/id"),
            lambda: chain.selection("columns", chain.one_of({"axis": 1}, {"axis": "genes"}), "var/id"),
            lambda: chain.layout_change("X", LAYOUTS),
            add_column,
        )()

    cli(f"convert {chain.run(cli, 'in.h5ad', draw_step, ('npz', 'h5', 'h5ad'))} -o out.h5ad")
    got, (rows, columns) = anndata.read_h5ad("out.h5ad"), chain.ids.values()
    assert_array_equal(sp.csr_array(got.X).toarray(), matrix(rows, columns))
    assert_array_equal(got.layers["counts"], matrix(rows, columns))
    assert_array_equal(got.obsm["square"], matrix(rows, cells))
    assert_array_equal(got.obsp["graph"].toarray(), matrix(rows, rows))
    assert_array_equal(got.uns["as_long"], cells)
    assert list(got.obs_names) == list(got.obs["kind"]) == list(names(rows))
    assert list(got.obs["kind"].cat.categories) == list(names(cells)[::-1])
    assert (list(got.var_names), list(got.var["id"])) == (list(names(columns)), list(columns))
    for column in ("id", *added):
        assert_array_equal(got.obs[column], rows)


@pytest.mark.parametrize("seed", range(30))
def test_unlabelled_rows_keep_their_identities_and_their_id_map(cli, seed):
    chain = Chain(np.random.default_rng(seed), 7, 7)
    ids = chain.ids["rows"]
    save("raw.npz", x=members(matrix(ids, ids), chain.one_of(*LAYOUTS), chain.rng), id=ids, item=names(ids * 5 % 7))
    cli("remap-ids raw.npz --key item -o in.npz")  # the map is as long as the rows

    def draw_step():
        if chain.rng.random() < 0.3:
            return chain.layout_change("x", LAYOUTS)
        return chain.selection("rows", {"axis": 0}, "id")

    cli(f"convert {chain.run(cli, 'in.npz', draw_step, ('npz', 'h5'))} -o out.npz")
    got, rows = {key: array.dense for key, array in load_all("out.npz").items()}, chain.ids["rows"]
    assert_array_equal(got["x"], matrix(rows, ids))
    assert_array_equal(got["id"], rows)
    assert_array_equal(got["item_ids"][got["item"]], names(rows * 5 % 7))
