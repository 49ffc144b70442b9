import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import SETTINGS, run_case
from oracles import ORACLES, Draw

from tensorprep.ops.registry import builtin_names


@pytest.mark.parametrize("name", builtin_names())
@given(data=st.data())
def test_op_agrees_with_numpy_and_its_plan_under_any_budget(cli, name, data):
    draw = Draw(data)
    case, compressed = ORACLES[name](draw), draw.one_of(False, True)
    roomy = run_case(cli, name, case, SETTINGS[0], compressed=compressed)
    tight = run_case(cli, name, case, draw.one_of(*SETTINGS[1:]), compressed=compressed)
    assert tight == roomy


@pytest.mark.parametrize("name", builtin_names())
@settings(max_examples=8)
@given(data=st.data())
def test_op_agrees_with_numpy_when_its_rows_are_cut(cli, name, data):
    """This budget has room for rows of four values."""
    draw = Draw(data, long_rows=True)
    run_case(cli, name, ORACLES[name](draw), "--memory 1K --threads 1", compressed=draw.one_of(False, True))
