import warnings

import numpy as np

from oracles.base import Case, oracle


@oracle("make-unique")
def make_unique(draw):
    import pandas as pd
    from anndata.utils import make_index_unique

    names, join = (
        draw.rng.choice(["a", "a-1", "a-2", "a_1", "a-1-1", "b"], draw.one_of(1, 5, 30)),
        draw.one_of("-", "_"),
    )
    with warnings.catch_warnings(action="ignore"):
        unique = np.array(make_index_unique(pd.Index(names), join).tolist())
    return Case(f"in.npz --join={join}", {"in": {"names": names}}, {"out": {"names": unique}})
