from oracles.base import SAME, Case, oracle, single


@oracle("convert")
def convert(draw):
    values = draw.values(draw.shape((0, 1, 2, 2, 3)))
    return single(draw, values, f"--compress {draw.one_of('none', 'fast', 'small')}", values, layout=SAME)


@oracle("keep")
def keep(draw):
    return two_arrays(draw, "a*", {"a": "a"})


@oracle("drop")
def drop(draw):
    return two_arrays(draw, "a", {"b": "b"})


@oracle("rename")
def rename(draw):
    return two_arrays(draw, "a=b b=a", {"a": "b", "b": "a"})


def two_arrays(draw, arguments, old_keys):
    """Return the case of a file of `a` and `b`. `old_keys` says which of them each key of the result holds."""
    arrays = {key: draw.values(draw.shape()) for key in "ab"}
    files = {"in": {key: draw.members(values) for key, values in arrays.items()}}
    return Case(f"in.npz {arguments}", files, {"out": {new: arrays[old] for new, old in old_keys.items()}})
