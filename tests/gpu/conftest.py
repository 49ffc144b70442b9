import os
import sys
from contextlib import suppress

import pytest
from gpu import stand_in
from gpu.stand_in.fake_gpu import new_fake_gpu

from tensorprep.engine.sources.basic import on_device, unwrap_upload
from tensorprep.ops.base.selection_op import SelectionOp
from tensorprep.ops.graphs import Subgraph
from tensorprep.ops.slice import Slice
from tensorprep.pipeline.builder import StepBuilder


@pytest.fixture
def fake_gpu(monkeypatch):
    """The stand-in, always: for tests that count transfers or need a GPU to fail."""
    with suppress(ImportError):
        import anndata  # noqa: F401  # imported later, it would take the stand-in for all of CuPy
    for name, module in stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return new_fake_gpu()


@pytest.fixture
def gpu(request):
    """The device to test. With TENSORPREP_TEST_GPU=1 it is a real one, and its absence fails the test."""
    if os.environ.get("TENSORPREP_TEST_GPU") == "1":
        return "cuda"
    request.getfixturevalue("fake_gpu")
    return "cuda:1"


@pytest.fixture
def uploading(monkeypatch):
    """Every op gets its arrays on the device, as after an earlier step. A selection would leave them on the host."""
    run_op = StepBuilder._run_op

    def map_arrays(bundle, function):
        return bundle.with_fields(data={key: function(source) for key, source in bundle.arrays.items()})

    def run_on_device(self, op, bundle):
        if not isinstance(op, SelectionOp | Slice | Subgraph):
            return run_op(self, op, bundle)
        parts = run_op(self, op, map_arrays(bundle, on_device))
        return [part._replace(bundle=map_arrays(part.bundle, unwrap_upload)) for part in parts]

    monkeypatch.setattr(StepBuilder, "_run_op", run_on_device)
