"""Scores and ranks genes from their means and variances, as scanpy does. Arrays are batches x genes, on the host."""

from __future__ import annotations

import numpy as np

from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count

_BINS = 20
_LEAST_MEAN = 1e-12
_SPAN = 0.3
_LEAST_GENES_FOR_LOESS = 20
"""With fewer, a span holds hardly more points than its parabola has coefficients."""


def choose_by_dispersion(means: Array, variances: Array, top: int, *, batched: bool) -> dict[str, Array]:
    """Return the columns of the flavor `seurat`."""
    # Within a batch, a gene that is not expressed takes no part in the bins, and counts as 0 in the averages.
    used = means > 0 if batched else np.ones(means.shape, bool)
    means = np.where(means == 0, _LEAST_MEAN, means)
    log_means, dispersions = np.log1p(means), np.log(np.where(variances > 0, variances / means, np.nan))
    scores, is_top = np.full(means.shape, np.nan), np.zeros(means.shape, bool)
    for batch, genes in enumerate(used):
        scores[batch, genes] = _standardize_in_bins(log_means[batch, genes], dispersions[batch, genes])
        ranked = _rounded(scores[batch])
        is_top[batch] = ranked >= np.sort(ranked[~np.isnan(ranked)])[-top:].min(initial=np.inf)
    _require_scored(~np.isnan(scores), top)
    batches, mean_scores = is_top.sum(axis=0), _rounded(_average(scores, used))
    return {
        "highly_variable": _first(np.lexsort((-mean_scores, -batches)), top),
        "means": _average(log_means, used),
        "dispersions": _average(dispersions, used),
        "dispersions_norm": mean_scores,
        "highly_variable_nbatches": batches,
        "highly_variable_intersection": batches == len(means),
    }


def _standardize_in_bins(means: Array, dispersions: Array) -> Array:
    scores = np.full(len(means), np.nan)
    edges = np.linspace(means.min(), means.max(), _BINS + 1)[1:-1] if len(means) else means
    bins = np.where(np.isnan(dispersions), -1, np.searchsorted(edges, means))
    for number in range(_BINS):
        own = dispersions[bins == number]
        if len(own) == 1:
            scores[bins == number] = 1
        elif len(own) and np.ptp(_rounded(own)) > 0:
            scores[bins == number] = (own - own.mean()) / own.std(ddof=1)
    return scores


def _average(values: Array, used: Array) -> Array:
    """Return the mean over the batches in which a value is not NaN."""
    values = np.where(used, values, 0)
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


def import_loess() -> type:
    try:
        from skmisc.loess import loess
    except ImportError:
        raise UsageError("seurat_v3 needs scikit-misc.", hint="Install 'tensorprep[loess]'.") from None
    return loess


def expect_variances(means: Array, variances: Array) -> Array:
    """Return the variance that the trend of one batch gives each gene, and 1 for a constant gene."""
    varies, expected = variances > 0, np.ones(len(means))
    if (count := int(varies.sum())) < _LEAST_GENES_FOR_LOESS:
        raise DataError(
            f"seurat_v3 needs {_LEAST_GENES_FOR_LOESS} genes that vary, and there are {count}.",
            hint="Use --flavor seurat, on logarithms.",
        )
    try:
        model = import_loess()(np.log10(means[varies]), np.log10(variances[varies]), span=_SPAN, degree=2)
        model.fit()
    except ValueError:
        raise DataError(
            "too many genes have the same mean for a loess of variance on mean.",
            hint="First remove the genes that few cells express, or small batches; or use --flavor seurat.",
        ) from None
    expected[varies] = 10**model.outputs.fitted_values
    return expected


def choose_by_rank(scores: Array, varies: Array, top: int) -> dict[str, Array]:
    """Return the columns of the flavor `seurat_v3` that follow from the standardized variances."""
    _require_scored(varies, top)
    order = np.argsort(np.where(varies, -_rounded(scores), np.inf), axis=1, kind="stable")
    ranks = np.argsort(order, axis=1)
    is_top = varies & (ranks < top)
    batches = is_top.sum(axis=0)
    median_ranks = np.full(len(batches), np.nan, np.float32)
    median_ranks[batches > 0] = np.nanmedian(np.where(is_top, ranks, np.nan)[:, batches > 0], axis=0)
    return {
        "highly_variable": _first(np.lexsort((-batches, median_ranks)), top),
        "highly_variable_rank": median_ranks,
        "variances_norm": scores.mean(axis=0),
        "highly_variable_nbatches": batches,
    }


def _rounded(scores: Array) -> Array:
    """Scores are compared in float32, so that those which differ only by rounding are tied."""
    return scores.astype(np.float32)


def _first(order: Array, top: int) -> Array:
    return np.argsort(order) < top


def _require_scored(is_scored: Array, top: int) -> None:
    if (count := int(is_scored.any(axis=0).sum())) < top:
        raise DataError(
            f"--top is {top:,}, but only {format_count(count, 'gene')} of {is_scored.shape[1]:,} can be scored.",
            hint="Ask for fewer. A gene that is the same in all cells has no score.",
        )
