from pathlib import Path

import biom
import h5py
import numpy as np
import pytest
from hdf5_files import counts

TABLE = counts(4, 3, dtype=np.float64) + np.eye(4, 3)
SAMPLES = ["sé", "s1", "s2"]


@pytest.fixture
def table(cli):
    taxa = [{"taxonomy": ["Bacteria", "Ä", "b"][: 1 + number % 3]} for number in range(4)]
    sites = [{"site/depth": f"{number} m", "pH": 7.0 + number} for number in range(3)]
    written = biom.Table(TABLE, [f"o{number}" for number in range(4)], SAMPLES, taxa, sites, type="OTU table")
    with h5py.File("a.biom", "w") as file:
        written.to_hdf5(file, "a test")
    return written


def both_copies(path):
    with h5py.File(path) as file:
        return [biom.Table.from_hdf5(file, axis=axis) for axis in ("observation", "sample")]


def run_steps(cli, *steps, code=0):
    Path("p.yaml").write_text(f"input: a.biom\nsteps: [{', '.join(steps)}]\noutput: b.biom\n")
    return cli("run p.yaml", code=code)


CHANGES = {
    "convert a.biom": lambda table: table,
    "take a.biom --axis samples --names s2,sé": lambda table: table.sort_order(["s2", "sé"]),
    "take a.biom --axis observations --index 3,1": lambda table: table.sort_order(["o3", "o1"], "observation"),
    "cast a.biom --dtype int16": lambda table: table,
    "to-dense a.biom": lambda table: table,
    "map a.biom log1p --key '*/matrix'": lambda table: table.transform(lambda values, *_: np.log1p(values)),
}


@pytest.mark.parametrize("command", CHANGES)
def test_biom_shows_what_it_would_compute(cli, table, command):
    cli(f"{command} -o b.biom")
    expected = CHANGES[command](table)
    expected.type = table.type
    for copy in both_copies("b.biom"):
        assert copy.descriptive_equality(expected) == "Tables appear equal"


def test_metadata_can_be_dropped_and_no_samples_left(cli, table):
    cli("drop a.biom sample/metadata -o b.biom")
    assert biom.load_table("b.biom").metadata() is None
    cli("slice a.biom ':, 0:0' -o b.biom")
    assert [copy.shape for copy in both_copies("b.biom")] == [(4, 0)] * 2


def test_tables_are_joined(cli, table):
    cli("slice a.biom ':, :1' -o left.biom")
    cli("slice a.biom ':, 1:' -o right.biom")
    cli("concat left.biom right.biom --axis samples -o b.biom")
    assert both_copies("b.biom") == [table] * 2


@pytest.mark.parametrize("key", ["observation/matrix", "sample/matrix"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_step_on_either_copy_survives_a_selection(cli, table, key, order):
    steps = ["{take: {axis: samples, index: '2,0'}}", f"{{normalize: {{key: {key}, method: sum, axis: observations}}}}"]
    run_steps(cli, *steps[::order])
    for copy in both_copies("b.biom"):
        np.testing.assert_allclose(copy.matrix_data.toarray(), (TABLE / TABLE.sum(0))[:, [2, 0]])


def test_what_biom_cannot_hold_is_refused(cli, table):
    steps = ["{map: {function: binarize}}", "{map: {function: log1p, key: sample/matrix}}"]
    assert "'sample/matrix' differ" in run_steps(cli, *steps, code=2).err
    assert "has 's1' more than once" in cli.refuses("take a.biom --axis samples --index 1,1 -o b.biom")
    assert not Path("b.biom").exists()


def test_zeros_that_a_step_leaves_are_neither_stored_nor_counted(cli, table):
    cli("compute a.biom 'observation/matrix = observation/matrix * (observation/matrix > 1)' -o b.biom")
    expected = TABLE * (TABLE > 1)
    assert 0 < np.count_nonzero(expected) < np.count_nonzero(TABLE)
    with h5py.File("b.biom") as file:
        stored = [len(file[f"{axis}/matrix/data"]) for axis in ("observation", "sample")]
        assert [file.attrs["nnz"], *stored] == [np.count_nonzero(expected)] * 3
    for copy in both_copies("b.biom"):
        np.testing.assert_array_equal(copy.matrix_data.toarray(), expected)
