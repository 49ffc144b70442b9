import pytest
from hypothesis import given
from hypothesis import strategies as st
from op_cases import SETTINGS, run_case
from op_oracles import ORACLES, Draw

from tensorprep.ops.registry import builtin_names


@pytest.mark.parametrize("name", builtin_names())
@given(data=st.data())
def test_op_agrees_with_numpy_and_its_plan_under_any_budget(cli, name, data):
    draw = Draw(data)
    case, compressed = ORACLES[name](draw), draw.one_of(False, True)
    roomy = run_case(cli, name, case, SETTINGS[0], compressed=compressed)
    tight = run_case(cli, name, case, draw.one_of(*SETTINGS[1:]), compressed=compressed)
    assert tight == roomy
