"""The flavor seurat in plain Python. `tests/owners/test_scanpy.py` holds both flavors to scanpy itself."""

import math
import statistics

import numpy as np

from oracles.base import FLOATS, Case, oracle


def standardize_in_bins(means, dispersions):
    width = (max(means) - min(means)) / 20 or 1
    bins = [min(int((mean - min(means)) / width), 19) for mean in means]
    for own, dispersion in zip(bins, dispersions, strict=True):
        peers = [each for number, each in zip(bins, dispersions, strict=True) if number == own and not math.isnan(each)]
        if math.isnan(dispersion):
            yield math.nan
        else:
            yield (dispersion - statistics.mean(peers)) / statistics.stdev(peers) if len(peers) > 1 else 1


@oracle("variable-genes")
def variable_genes(draw):
    shape = draw.one_of(7, 12), draw.one_of(5, 12, 40)
    logs = (draw.rng.uniform(0.1, 3, shape) * (draw.rng.random(shape) < 0.6)).astype(draw.one_of(*FLOATS))
    logs[:, 1] = 0
    genes, top = np.expm1(logs.astype(float)).T.tolist(), draw.one_of(1, 2, 4, 12)
    means = [math.log1p(statistics.mean(gene) or 1e-12) for gene in genes]
    dispersions = [
        math.log(statistics.variance(gene) / statistics.mean(gene)) if any(gene) else math.nan for gene in genes
    ]
    scores = np.array(list(standardize_in_bins(means, dispersions)), np.float32)
    scored = sorted(np.flatnonzero(~np.isnan(scores)), key=lambda gene: -scores[gene])
    expected = {
        "x": logs,
        "highly_variable": np.isin(range(len(genes)), scored[:top]),
        "means": np.array(means),
        "dispersions": np.array(dispersions),
        "dispersions_norm": scores,
    }
    files = {"in": {"x": draw.members(logs)}}
    return Case(f"in.npz --top {top}", files, {"out": expected} if top <= len(scored) else None, exact=False)
