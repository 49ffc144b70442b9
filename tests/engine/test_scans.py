"""What the expressions do not reach: filling from earlier rows. `tests/ops/test_expression_groups.py` has the rest."""

import numpy as np
import pandas as pd
import pytest

from tensorprep.engine.executors.groups import find_groups
from tensorprep.engine.executors.scans import fill_previous
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import Streamed, from_array, load_values
from tensorprep.model.tensors import Dense


@pytest.mark.parametrize("arrange", [np.asarray, np.sort, None])
@pytest.mark.parametrize("rows", [1, 7, 100])
def test_gaps_are_filled_as_by_pandas(arrange, rows):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((60, 3)) < 0.6, np.nan, rng.random((60, 3)))
    codes = arrange(rng.integers(0, 5, 60)) if arrange else np.zeros(60)
    source = Streamed(from_array(values).spec, lambda: (Dense(values[at : at + rows]) for at in range(0, 60, rows)))
    with Runtime(Settings()).active():
        filled = load_values(fill_previous(source, find_groups(from_array(codes), "groups") if arrange else None))
    np.testing.assert_array_equal(filled, pd.DataFrame(values).groupby(codes).ffill())
