"""Runs a drawn case through the command line and holds it to its oracle."""

import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
from npz_files import load_all, save

from tensorprep.model.dtypes import is_masked, value_dtype
from tensorprep.model.spec import may_match
from tensorprep.pipeline.builder import StepBuilder

SETTINGS = ("", "--memory 1K --threads 1", "--memory 4K --threads 2", "--memory 16K --threads 3")


def run_case(cli, name, case, settings, *, compressed=False):
    """Check the outputs against the case and the plan, and return the bytes of each."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for stem, arrays in case.files.items():
            if isinstance(arrays, str):
                Path(stem).write_text(arrays)
            elif stem.endswith(".parquet"):
                pq.write_table(arrays, stem)
            else:
                save(f"{stem}.npz", compressed=compressed, **arrays)
        passes, build = [], StepBuilder.build
        with (
            mock.patch("tensorprep.engine.runtime.threads._SHORT_RUN_SECONDS", 0),
            mock.patch.object(StepBuilder, "build", lambda *given: passes.append(build(*given)) or passes[-1]),
        ):
            line = f"{name} {case.arguments} -o 'results/{case.output}.npz' {settings}"
            cli(line, code=2 if case.expected is None else 0)
        outputs = {path.stem: path for path in Path("results").glob("*")}
        assert outputs.keys() == (case.expected or {}).keys()
        for stem, path in outputs.items():
            _compare(load_all(path), case.expected[stem], case)
        if case.expected is not None:
            _compare_plan(passes[0][-1].outputs, passes[-1][-1].outputs)
        return {stem: path.read_bytes() for stem, path in outputs.items()}


def _compare(written, expected, case):
    assert written.keys() == expected.keys()
    for key, want in expected.items():
        got = written[key]
        assert (got.dense.shape, got.dense.dtype) == (want.shape, want.dtype)
        assert got.layout == case.layouts.get(key, got.layout)
        if case.exact:
            np.testing.assert_array_equal(got.dense, want)
        else:
            tolerance = 8 * float(np.finfo(want.dtype).eps) if want.dtype.kind in "fc" else 0
            np.testing.assert_allclose(got.dense, want, rtol=tolerance, atol=tolerance)


def _compare_plan(planned, applied):
    """What was inferred without data must be what was written. One part named `*` stands for every group."""
    for address, bundle in planned:
        if address in dict(applied):
            for path in Path().glob(address.path) if "*" in address.path else [address.path]:
                _compare_specs(bundle, load_all(path))


def _compare_specs(bundle, written):
    assert bundle.arrays.keys() == written.keys()
    for key, source in bundle.arrays.items():
        spec, got = source.spec, written[key]
        assert spec.layout == got.layout
        if spec.ragged:
            assert got.parts["data"].dtype == spec.dtype
        elif spec.dtype == object:
            assert got.dense.dtype.kind == "U"
        elif is_masked(spec.dtype) and np.isnan(got.dense).any():
            assert got.dense.dtype == np.float64
        else:
            assert got.dense.dtype == value_dtype(spec.dtype)
        assert may_match(spec.shape, got.dense.shape)
        assert not spec.sparse or spec.nnz in (None, got.parts["data"].size)
