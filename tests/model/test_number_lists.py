import ast

import numpy as np
import pytest

from tensorprep.model.errors import UsageError
from tensorprep.model.number_lists import parse_number_list


@pytest.mark.parametrize("text", ["0, 4, -2", "7,", "[1.5, 1e3]", "[[1, 2], [3, 4],]", "[1], [2]", "True, False"])
def test_a_list_means_what_it_does_in_python(text):
    np.testing.assert_array_equal(parse_number_list(text), np.array(ast.literal_eval(text)), strict=True)


@pytest.mark.parametrize(
    "text", [",1", "1,,2", "[,]", "[1", "1]", "[1],[2,3]", "0:5", "[" * 5000], ids=lambda text: text[:9]
)
def test_a_bad_list_is_refused_briefly(text):
    with pytest.raises(UsageError) as refusal:
        parse_number_list(text)
    assert len(str(refusal.value)) < 200
