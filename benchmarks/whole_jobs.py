"""Whole jobs, each as a pipeline and as the scripts that it replaces. `$name` scales with the input."""

from jobs import Job


def pipeline(steps: str, inputs: tuple[str, ...], suffix: str, **peers: str) -> Job:
    return Job("run job.yaml --force", inputs, peers, suffix, steps)


def ratings(table: str) -> Job:
    steps = f"""
steps:
  - from-table: {{path: {table}, columns: [user, item, rating]}}
  - remap-ids: {{key: [user, item]}}
  - from-edges: {{key: [user, item, rating], bipartite: true, duplicates: sum, as: ratings}}
  - keep: ratings
  - to-csr
output: ours.npz"""
    save = "\nsp.save_npz('peer.npz', sp.csr_array((table['rating'].to_numpy(), (users, items))), compressed=False)"
    pandas = f"""
import pandas as pd, scipy.sparse as sp
table = pd.read_csv('{table}', usecols=['user', 'item', 'rating'], engine='pyarrow')
users, items = (pd.factorize(table[name], sort=True)[0] for name in ('user', 'item'))"""
    polars = f"""
import polars as pl, scipy.sparse as sp
table = pl.read_csv('{table}', columns=['user', 'item', 'rating'])
def to_numbers(name):
    known = table.select(pl.col(name).unique().sort()).with_row_index()
    return table.select(name).join(known, on=name, how='left', maintain_order='left')['index'].to_numpy()
users, items = to_numbers('user'), to_numbers('item')"""
    return pipeline(steps, (table,), "npz", pandas=pandas + save, polars=polars + save)


SINGLE_CELL = pipeline(
    """
input: cells.h5ad
steps:
  - reduce: {method: sum, axis: genes, as: obs/n_counts}
  - take: {where: obs/n_counts >= 1950}
  - reduce: {method: count, axis: cells, as: var/n_cells}
  - take: {where: var/n_cells >= $min_cells}
  - normalize: {method: sum, target: 1e4}
  - map: log1p
output: ours.h5ad""",
    ("cells.h5ad",),
    "h5ad",
    scanpy="""
import scanpy as sc
cells = sc.read_h5ad('cells.h5ad')
sc.pp.filter_cells(cells, min_counts=1950)
sc.pp.filter_genes(cells, min_cells=$min_cells)
sc.pp.normalize_total(cells, target_sum=1e4)
sc.pp.log1p(cells)
cells.write_h5ad('peer.h5ad')""",
    anndata="""
import anndata, numpy as np
cells = anndata.read_h5ad('cells.h5ad')
rows = np.ravel(cells.X.sum(axis=1)) >= 1950
x = cells.X[rows]
columns = x.getnnz(axis=0) >= $min_cells
x = x[:, columns]
x.data = np.log1p(x.data * (1e4 / np.ravel(x.sum(axis=1))).repeat(x.getnnz(axis=1)))
anndata.AnnData(x, cells.obs[rows], cells.var[columns]).write_h5ad('peer.h5ad')""",
)

PSEUDOBULK = pipeline(
    """
input: cells.h5ad
steps:
  - reduce: {method: sum, groups: obs/sample}
output: ours.h5ad""",
    ("cells.h5ad",),
    "h5ad",
    scanpy="""
import scanpy as sc
bulk = sc.get.aggregate(sc.read_h5ad('cells.h5ad'), 'sample', 'sum')
bulk.X = bulk.layers.pop('sum')
bulk.write_h5ad('peer.h5ad')""",
    anndata="""
import anndata, pandas as pd, scipy.sparse as sp
cells = anndata.read_h5ad('cells.h5ad')
in_sample = sp.csr_matrix(pd.get_dummies(cells.obs['sample'], dtype='float32').T)
anndata.AnnData((in_sample @ cells.X).toarray(), var=cells.var).write_h5ad('peer.h5ad')""",
)

COMPONENTS = pipeline(
    """
input: tissue.h5ad
steps:
  - normalize: {method: sum, target: median}
  - map: log1p
  - variable-genes: {top: 2000}
  - pca: {components: 50, where: var/highly_variable}
output: ours.h5ad""",
    ("tissue.h5ad",),
    "h5ad",
    scanpy="""
import scanpy as sc
cells = sc.read_h5ad('tissue.h5ad')
sc.pp.normalize_total(cells)
sc.pp.log1p(cells)
sc.pp.highly_variable_genes(cells, n_top_genes=2000)
sc.pp.pca(cells, 50)
cells.write_h5ad('peer.h5ad')""",
)


def shards(step: str, options: str) -> Job:
    steps = f"input: cells.h5ad\nsteps: [{step}shard: {{size: 10000}}]\noutput: ours.shards/{{i}}.h5ad"
    annslicer = f"""
import os, sys
from annslicer.cli import main
os.mkdir('peer.shards')
sys.argv = 'annslicer slice cells.h5ad peer.shards/part --size 10000 {options}'.split()
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
main()"""
    return pipeline(steps, ("cells.h5ad",), "shards", annslicer=annslicer)


GRAPH = pipeline(
    """
input: edges.npy
steps:
  - from-edges: {nodes: $nodes}
  - to-csr
  - symmetrize
  - self-loops: add
  - normalize: symmetric
output: ours.npz""",
    ("edges.npy",),
    "npz",
    scipy="""
import numpy as np, scipy.sparse as sp
ends = np.load('edges.npy').astype(np.int32)
graph = sp.csr_array((np.ones(ends.shape[1], np.float32), (ends[0], ends[1])), ($nodes, $nodes))
graph = graph.maximum(graph.T)
graph = graph + sp.diags_array(1 - graph.diagonal(), format='csr')
scale = 1 / np.sqrt(graph.sum(axis=1))
graph.data *= scale.repeat(np.diff(graph.indptr)) * scale[graph.indices]
sp.save_npz('peer.npz', graph, compressed=False)""",
)

PROPAGATE = pipeline(
    """
input: features.npy
steps:
  - matmul: {left: adjacency.npz, repeat: 2}
output: ours.npy""",
    ("features.npy", "adjacency.npz"),
    "npy",
    scipy="""
import numpy as np, scipy.sparse as sp
graph, x = sp.load_npz('adjacency.npz'), np.load('features.npy')
for _ in range(2):
    x = graph @ x
np.save('peer.npy', x)""",
    torch="""
import numpy as np, torch
parts, x = np.load('adjacency.npz'), torch.from_numpy(np.load('features.npy'))
graph = torch.sparse_csr_tensor(parts['indptr'], parts['indices'], parts['data'], tuple(parts['shape']))
for _ in range(2):
    x = graph @ x
np.save('peer.npy', x)""",
)

IMAGES = pipeline(
    """
input: test-images.npy
steps:
  - normalize: {method: standardize, axis: [0, 1, 2], fit: train-images.npy}
  - transpose: [0, 3, 1, 2]
output: ours.npy""",
    ("test-images.npy", "train-images.npy"),
    "npy",
    numpy="""
import numpy as np
train, images = np.load('train-images.npy'), np.load('test-images.npy')
result = np.empty((len(images), 3, 64, 64), np.float32)
for channel in range(3):
    np.subtract(images[..., channel], np.float32(train[..., channel].mean()), out=result[:, channel])
    result[:, channel] /= np.float32(train[..., channel].std())
np.save('peer.npy', result)""",
    torch="""
import numpy as np, torch
train, images = (torch.from_numpy(np.load(name + '-images.npy')) for name in ('train', 'test'))
std, mean = torch.tensor([torch.std_mean(train[..., c].float(), correction=0) for c in range(3)]).T[..., None, None]
np.save('peer.npy', images.permute(0, 3, 1, 2).contiguous().float().sub_(mean).div_(std))""",
)

CHECKPOINT = pipeline(
    """
input: model.safetensors
steps:
  - cast: {only: floating, dtype: bfloat16}
output: ours.safetensors""",
    ("model.safetensors",),
    "safetensors",
    ml_dtypes="""
import ml_dtypes, safetensors.numpy as st
weights = st.load_file('model.safetensors')
st.save_file({name: each.astype(ml_dtypes.bfloat16) for name, each in weights.items()}, 'peer.safetensors')""",
    torch="""
import safetensors.torch as st
weights = st.load_file('model.safetensors')
st.save_file({name: each.bfloat16() for name, each in weights.items()}, 'peer.safetensors')""",
)

NEIGHBORS = pipeline(
    """
input: vectors.npy
steps:
  - neighbors: {queries: queries.npy, k: 10}
  - keep: distances
output: ours.npy""",
    ("vectors.npy", "queries.npy"),
    "npy",
    faiss="""
import faiss, numpy as np
squares, _ = faiss.knn(np.load('queries.npy'), np.load('vectors.npy'), 10)
np.save('peer.npy', np.sqrt(squares))""",
)
"""Only the distances are written, as the rounding of faiss swaps some ids."""

WHOLE_JOBS = {
    "ratings": ratings("ratings.csv"),
    "ratings, text ids": ratings("ratings-text.csv"),
    "single cells": SINGLE_CELL,
    "pseudobulk": PSEUDOBULK,
    "components": COMPONENTS,
    "shards": shards("", ""),
    "shuffled shards": shards("shuffle: 0, ", "--shuffle --seed 0"),
    "graph": GRAPH,
    "propagate": PROPAGATE,
    "images": IMAGES,
    "checkpoint": CHECKPOINT,
    "neighbors": NEIGHBORS,
}
