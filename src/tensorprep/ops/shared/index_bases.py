"""Text files that are used together count their indices from one base, as in scikit-learn's `load_svmlight_files`."""

from __future__ import annotations

from tensorprep.engine.runtime.context import detail
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.index_bases import IndexBases


def unify_index_bases(bundles: list[Bundle]) -> list[Bundle]:
    """Return the inputs with those that only lack the index 0 read anew, if another of their format counts from 0."""
    known = [(each.encoding, each.origin) for each in bundles if isinstance(each.encoding, IndexBases)]
    from_zero = {encoding.bases: (encoding, origin) for encoding, origin in known if 0 in encoding.bases}
    for encoding, origin in from_zero.values():
        bundles = [_count_like(each, encoding, origin) for each in bundles]
    return bundles


def _count_like(bundle: Bundle, other: IndexBases, other_name: str) -> Bundle:
    own = bundle.encoding
    if not isinstance(own, IndexBases) or own.is_stated or own.format != other.format:
        return bundle
    if not any(ours > theirs for ours, theirs in zip(own.bases, other.bases, strict=False)):
        return bundle
    if any(other.bases) or "zero-based" not in bundle.views:
        raise UsageError(
            f"{other_name} counts indices from 0 where {bundle.origin}, which has no 0 there, may count from 1.",
            hint=f"Read it as {bundle.origin}:zero-based or {bundle.origin}:one-based.",
        )
    detail(f"{bundle.origin} is counted from 0, as {other_name} is.")
    return bundle.views["zero-based"]().replace(origin=bundle.origin)
