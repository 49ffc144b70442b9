from oracles.base import SAME, oracle, single


@oracle("check")
def check(draw):
    values = draw.with_nan(draw.values(draw.shape()))
    return single(draw, values, "", values, layout=SAME)
