"""Coordinates, which name the positions of a dimension and lie at its key."""

from __future__ import annotations

from tensorprep.model.bundle import Bundle


def show_coordinates(bundle: Bundle) -> Bundle:
    """Return the bundle with the coordinates that came with `FILE:KEY` as arrays, each at its dimension's key."""
    moves = {key: label for label, key in bundle.indexes.items() if not {key, label} & bundle.arrays.keys()}
    return bundle.renamed(lambda key: moves.get(key, key)).with_indexes_listed()
