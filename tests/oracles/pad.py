import numpy as np

from oracles.base import SAME, commas, oracle, single


@oracle("pad")
def pad(draw):
    values, value, center = draw.values(draw.shape()), draw.one_of(0, 0, 1), draw.one_of("", "--center")
    axes = draw.rng.permutation(values.ndim)[: draw.one_of(1, 2, 3)]
    sizes, widths = [], [(0, 0)] * values.ndim
    for axis in axes:
        added = draw.one_of(0, 1, 4, 5)
        sizes.append(values.shape[axis] + added if added else draw.one_of("keep", -1, values.shape[axis]))
        widths[axis] = (added // 2, added - added // 2) if center else (0, added)
    arguments = f"--to {commas(sizes)} --axis {commas(axes)} --value {value} {center}"
    expected = np.pad(values, widths, constant_values=value)
    return single(draw, values, arguments, expected, layout=SAME, dense_only=bool(value))
