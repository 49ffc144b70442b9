"""HDF5 files as other tools write them, made with anndata and h5py alone."""

import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse


def counts(rows, columns, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 9, (rows, columns)) * (rng.random((rows, columns)) < 0.5)).astype(dtype)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def rich_anndata(cells=12, genes=7, seed=0, prefix="cell"):
    """Every kind of aligned element."""
    rng = np.random.default_rng(seed)
    names = [f"{prefix}{number}" for number in range(cells)]

    def cycle(*values):
        return [values[(number + seed) % len(values)] for number in range(cells)]

    obs = {
        "kind": pd.Categorical(cycle("T", "B", None, "NKé"), ["T", "unused", "NKé", "B"]),
        "grade": pd.Categorical(cycle("low", "high"), ["low", "high"], ordered=True),
        "blank": pd.Categorical(cycle("", None, "a")),
        "batch": pd.Categorical(cycle(30, 10, 20), [30, 20, 10]),
        "dose": pd.Categorical(cycle(5, None, 0)),
        "age": pd.array(cycle(3, None, 2**60 + 1), "Int64"),
        "treated": pd.array(cycle(True, None, False), "boolean"),
        "remark": pd.array(cycle("x", None, ""), "string"),
        "depth": rng.random(cells),
    }
    data = anndata.AnnData(
        sparse.csr_matrix(counts(cells, genes, seed)),
        pd.DataFrame(obs, pd.Index(names, name="barcode")),
        pd.DataFrame({"length": rng.integers(0, 99, genes)}, [f"gene{number}" for number in range(genes)]),
        layers={"by_gene": sparse.csc_matrix(counts(cells, genes, seed + 1)), "full": counts(cells, genes, seed + 2)},
        obsm={"pca": rng.random((cells, 3)), "table": pd.DataFrame({"spot": pd.Categorical(cycle("p", "q"))}, names)},
        varm={"loadings": rng.random((genes, 3))},
        obsp={"near": sparse.csr_matrix(counts(cells, cells, seed + 3)), "far": counts(cells, cells, seed + 4)},
        varp={"similar": sparse.csr_matrix(counts(genes, genes, seed + 5))},
        uns={"title": "t", "none": None, "empty": {}, "per_cell": np.arange(cells), "deep": {"k": 3}},
    )
    data.uns["ranks"] = np.rec.fromarrays([np.array(["a", "longer"], object), [1.0, 2.0]], names="name,score")
    data.raw = anndata.AnnData(sparse.csr_matrix(counts(cells, genes + 2, seed + 6)))
    return data


def write_anndata(data, path, **options):
    with anndata.settings.override(allow_write_nullable_strings=True, disallow_forward_slash_in_h5ad=False):
        data.write_h5ad(path, convert_strings_to_categoricals=False, **options)
    return data


def read_anndata(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", anndata.OldFormatWarning)
        return anndata.read_h5ad(path)


def subset(data, index):
    with anndata.settings.override(remove_unused_categories=False):
        return data[index].copy()


def assert_same_frame(actual, expected, **options):
    """pandas 3 has two string types, which differ in how they spell a gap. An npz does not record which it was."""
    frames = [
        frame.astype({name: "string" for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)})
        for frame in (actual, expected)
    ]
    pd.testing.assert_frame_equal(*(frame.set_axis(frame.index.astype(object)) for frame in frames), **options)


def assert_same_anndata(actual, expected, slots=("layers", "obsm", "varm", "obsp", "varp")):
    np.testing.assert_array_equal(dense(actual.X), dense(expected.X), strict=True)
    assert_same_frame(actual.obs, expected.obs)
    assert_same_frame(actual.var, expected.var)
    for slot in slots:
        assert set(getattr(actual, slot)) == set(getattr(expected, slot))
        for name, value in getattr(expected, slot).items():
            if isinstance(value, pd.DataFrame):
                assert_same_frame(getattr(actual, slot)[name], value, check_names=False)
            else:
                np.testing.assert_array_equal(dense(getattr(actual, slot)[name]), dense(value), strict=True)
    assert (actual.raw is None) == (expected.raw is None)
    if expected.raw is not None:
        np.testing.assert_array_equal(dense(actual.raw.X), dense(expected.raw.X))
        assert list(actual.raw.var_names) == list(expected.raw.var_names)


def write_parts(group, matrix, **options):
    for name in ("data", "indices", "indptr"):
        group.create_dataset(name, data=getattr(matrix, name), **options)


def read_parts(group, kind, shape):
    return kind((group["data"][:], group["indices"][:], group["indptr"][:]), shape=tuple(shape)).toarray()


def write_tenx(path, matrix, genes, *, genome=None, prefix="AC"):
    """`matrix` is genes x cells. With `genome` the file is of version 2."""
    with h5py.File(path, "a") as file:
        file.attrs["filetype"] = "matrix"
        group = file.create_group(genome or "matrix")
        write_parts(group, sparse.csc_matrix(matrix), compression="gzip")
        group["shape"] = np.array(matrix.shape, np.int32)
        group["barcodes"] = np.array([f"{prefix}{number}-1" for number in range(matrix.shape[1])], "S")
        group["genes" if genome else "features/id"] = np.array([f"ENSG{gene}" for gene in genes], "S")
        group["gene_names" if genome else "features/name"] = np.array([f"Sym{gene}" for gene in genes], "S")
        if not genome:
            group["features/feature_type"] = np.array(["Gene Expression"] * len(genes), "S")
            group["features/_all_tag_keys"] = np.array(["genome"], "S")
    return matrix


def write_loom(path, matrix):
    with h5py.File(path, "w") as file:
        file.attrs["LOOM_SPEC_VERSION"] = "2.0.1"
        file["matrix"], file["layers/spliced"] = matrix, 2 * matrix
        file["row_attrs/Gene"] = np.array([f"g{number}" for number in range(matrix.shape[0])], "S")
        file["col_attrs/CellID"] = np.array([f"c{number}" for number in range(matrix.shape[1])], "S")
        for name, values in {"a": [0.0, 2.0, 1.0], "b": [2.0, 0.0, 2.0], "w": [0.5, 0.25, 4.0]}.items():
            file[f"col_graphs/knn/{name}"] = values
        file.create_group("row_graphs")
    return matrix
