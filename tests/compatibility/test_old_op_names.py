"""Ops written against `tensorprep.extend` of release 0.1.0."""

import numpy as np
import scipy.sparse
from numpy.testing import assert_array_equal

from tensorprep.api.op_function import op_function
from tensorprep.extend import (
    COUNT,
    NUMBER,
    ArrayOp,
    Selection,
    SelectionOp,
    Size,
    Source,
    canonical,
    module_of,
    param,
    revalued,
)


class Root(ArrayOp):
    name = "root"
    times = param(NUMBER, "A further factor.", 1)

    def result(self, spec):
        return spec.but(dtype=np.dtype("float32"))

    def compute(self, source):
        dtype = self.result(source.spec).dtype
        return revalued(canonical(source), dtype, lambda block, _: self.times * module_of(block.data).sqrt(block.data))


class RootTimesCount(Root):
    name = "root-times-count"

    def infer(self, bundle):
        type(self).inferred = self.chosen(bundle)
        return super().infer(bundle)

    def apply(self, bundle):
        (key,) = self.chosen(bundle)
        return Root.apply(self.but(times=bundle.arrays[key].spec.stored), bundle)


class FirstRows(Source):
    def __init__(self, source, count):
        self.spec, self.source = source.spec.resized(0, count), source

    def blocks(self):
        return self.source.pick(range(self.shape[0]))


class Head(ArrayOp):
    name = "head"

    def result(self, spec):
        return spec.resized(0, 2)

    def compute(self, source):
        return FirstRows(source, 2)


class Deal(SelectionOp):
    name = "deal"
    labels = ("i",)
    hands = param(COUNT, "How many parts.", main=True)

    def sizes(self, rows):
        return [Size(len(range(i, rows.length, self.hands)), {"i": i}) for i in range(self.hands)]

    def selections(self, rows, length):
        return [Selection(range(i, length, self.hands), {"i": i}) for i in range(self.hands)]


def test_result_and_compute():
    duplicates = scipy.sparse.coo_array(([4, 5, 16], ([0, 0, 1], [1, 1, 0])))
    assert_array_equal(op_function(Root)(duplicates, times=2).toarray(), np.float32([[0, 6], [8, 0]]), strict=True)


def test_infer_and_apply_can_be_overridden_and_call_their_base():
    assert_array_equal(op_function(RootTimesCount)([1, 4, 9]), [3, 6, 9])
    assert RootTimesCount.inferred == ["x"]


def test_sources_and_specs():
    assert_array_equal(op_function(Head)([7, 8, 9]), [7, 8])


def test_sizes_and_selections():
    assert [part.tolist() for part in op_function(Deal)(np.arange(5), 2)] == [[0, 2, 4], [1, 3]]
