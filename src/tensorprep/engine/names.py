"""Guards against putting one file's cells or genes among another's that are in a different order."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import load_values
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError


def require_same_names(home: Bundle, added: Bundle) -> None:
    """Arrays are added by position. Where both sides name their positions, those must agree."""
    for label in home.names.keys() & {label for labels in added.axes.values() for label in labels}:
        if label not in added.names:
            runtime().note(f"the {label} of what is added have no names, so they are placed by position.")
            continue
        ours, theirs = (load_values(bundle.find(bundle.names[label])) for bundle in (home, added))
        if len(ours) == len(theirs) and not np.array_equal(ours.astype(str), theirs.astype(str)):
            raise DataError(
                f"the {label} of {added.origin} are not those of {home.origin}, in the same order. "
                "Put them in that order first, with take --names."
            )
