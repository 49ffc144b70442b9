import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensorprep.model.times import convert_times


@pytest.mark.parametrize("kind", ["M8", "m8"])
def test_only_the_times_beyond_a_units_range_are_marked(kind):
    """Nanoseconds reach 106,751 days to each side. Past that, NumPy wraps or raises, by its version."""
    days = np.array([3, 106_751, 106_752, -106_751, -106_752, "NaT"], "m8[D]").view(f"{kind}[D]")
    converted, changed = convert_times(days, np.dtype(f"{kind}[ns]"))
    assert changed.tolist() == [False, False, True, False, True, False]
    assert_array_equal(converted[~changed], days[~changed])
