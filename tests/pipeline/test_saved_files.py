"""A step or a job that reads what an earlier one wrote sees what a later command would."""

import numpy as np
import pytest
import scipy.sparse

import tensorprep
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import WriteOptions, extensions
from tensorprep.io.storage.paths import real_path
from tensorprep.io.writing import check_output, write_all
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline.language.chain import MAX_OPS
from tensorprep.pipeline.pending_files import PendingFiles

REWRITTEN_ONLY = (".loom", ".biom", ".nc", ".nc4")
ENDINGS = [
    ending.replace(".index", ".safetensors.index")
    for ending, format in extensions().items()
    if format.write and ending not in (*REWRITTEN_ONLY, ".bin")
]
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4) % 5
VALUES = {
    "vector": {"v": np.arange(4, dtype=np.int16)},
    "scalar": {"s": np.array(2.5)},
    "matrix": {"m": MATRIX},
    "flags": {"deep/f": MATRIX > 1},
    "csr": {"adj": scipy.sparse.csr_array(MATRIX)},
    "coo": {"x": scipy.sparse.coo_array(MATRIX)},
    "several": {"a": scipy.sparse.csc_array(MATRIX), "b": MATRIX.astype(">f2")},
}


def described(path):
    with Runtime(Settings()).active():
        return specs(Reader().bundle(parse_address(path)))


def specs(bundle):
    return {key: (each.spec.layout, each.spec.shape, each.spec.dtype) for key, each in bundle.arrays.items()}


@pytest.mark.parametrize("ending", ENDINGS)
def test_load_after_save_equals_a_later_command(cli, ending):
    compared = 0
    for name in ("vector", "matrix", "csr"):
        labels = {"y": np.ones(len(MATRIX))} if "svm" in ending and name == "csr" else {}
        tensorprep.save(VALUES[name] | labels, f"{name}.h5")
        try:
            tensorprep.run({"input": f"{name}.h5", "output": f"want/{name}{ending}"})
        except TensorprepError:
            continue
        keys = [*VALUES[name], *labels]
        steps = [{"save": f"got/{name}{ending}"}, {"load": {"z": f"got/{name}{ending}"}}, {"drop": keys}]
        tensorprep.run({"input": f"{name}.h5", "steps": steps, "output": "got.h5"})
        tensorprep.run({"input": {"z": f"want/{name}{ending}"}, "output": "want.h5"})
        assert described("got.h5") == described("want.h5")
        cli("diff got.h5 want.h5")
        compared += 1
    assert compared


@pytest.mark.parametrize("target", ["o.npy", "o.npz", "o.h5", "o.npz:k", "o.h5:g/k", "o.mat", "o.nc", "o.bsp.h5"])
@pytest.mark.parametrize("origin", ["in.h5", "in.mat"])
def test_a_prediction_is_right_or_absent(cli, origin, target):
    written, predicted = [], []
    for name, value in VALUES.items():
        address = parse_address(f"{name}/{target}")
        with Runtime(Settings()).active():
            try:
                tensorprep.save(value, origin)
                bundle = Reader().bundle(parse_address(origin))
                check_output(address, bundle, WriteOptions())
                pending = PendingFiles()
                pending.add(address, bundle, WriteOptions())
                expected = pending.predict(real_path(address.path), None)
                write_all([(address, bundle)], WriteOptions())
            except TensorprepError:
                continue
        written.append(name)
        if expected is not None:
            predicted.append(name)
            assert specs(expected) == described(address.path), name
    if target in ("o.mat", "o.nc", "o.bsp.h5"):
        assert not predicted
    else:
        assert "matrix" in (predicted if origin == "in.h5" else written)


def test_an_operand_and_a_part_of_a_sparse_array_come_from_the_saved_file(project):
    project.write(
        """
        input: data.npz:features
        steps: [to-csr, save: m.npz, take: "m.npz:indices", to-dense]
        output: o.npy
        """
    )
    project.run()
    assert np.array_equal(np.load("o.npy"), project.features[scipy.sparse.load_npz("m.npz").indices])


@pytest.mark.parametrize("path", ["f.h5", "f.npz", "f.mat"])
def test_a_file_that_was_read_and_then_replaced_is_read_anew(cli, path):
    tensorprep.save({"m": MATRIX}, path)
    steps = [{"slice": "1:"}, {"save": path}, {"load": {"y": path}}]
    tensorprep.run({"input": path, "steps": steps, "output": "o.npz"})
    assert np.array_equal(np.load("o.npz")["y"], MATRIX[1:]) and np.array_equal(np.load("o.npz")["m"], MATRIX[1:])


def test_a_slip_after_a_plain_save_is_found_before_anything_is_written(project):
    text = "input: data.npz\nsteps: [save: m.h5, load: {y: 'm.h5:lables'}]\noutput: o.npz"
    assert "lables" in project.refusal(text)


@pytest.mark.parametrize("options", ["", "--dry-run"])
def test_a_job_is_checked_against_the_real_file(cli, project, options):
    project.write(
        """
        jobs:
          one: {input: raw/b.npy, output: m.mat}
          two: {input: m.mat, steps: [reduce: {method: sum, axis: 1}], output: o.npy}
        """
    )
    cli(f"run p.yaml {options}")
    assert project.ran() == (["one", "two"] if options else [])
    assert np.load("o.npy").tolist() == list(range(10, 16))


def test_the_longest_chain_runs_and_a_longer_one_is_refused(project):
    def chain(length):
        return f"input: raw/a.npy\nsteps: {[{'shuffle': seed} for seed in range(length)]}\noutput: o.npy"

    assert f"limit is {MAX_OPS}" in project.refusal(chain(MAX_OPS + 1))
    project.write(chain(MAX_OPS))
    project.run()
    expected = np.arange(6)
    for seed in range(MAX_OPS):
        expected = expected[np.random.RandomState(seed).permutation(6)]
    assert np.array_equal(np.load("o.npy"), expected)
