import json
import random
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import scipy.sparse as sp
import yaml
from npz_files import load

from tensorprep.model.errors import TensorprepError, UsageError
from tensorprep.pipeline.language.jobs import parse_jobs
from tensorprep.pipeline.language.yaml_file import parse_yaml
from tensorprep.pipeline.tasks.driver import RunOptions, run

ROOT = Path(__file__).parents[2]
CHAIN = """\
vars: {stop: 20}
device: cpu
input: {x: "data.npz:features"}  # café
steps:
  - index-copy: {index: [1, 0], new: [[1, 2, 3, 4], [5, 6, 7, 8]]}
  - to-csr
  - save: out/full.h5
  - slice: 010:${stop}
  - reshape-sparse: [-1, 8]
output: {path: out/x.tmp, format: npz, compress: fast, index-dtype: int64}
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_chain_equals_numpy_however_the_file_was_saved(cli, project, encoding, newline):
    Path("p.yaml").write_bytes(CHAIN.replace("\n", newline).encode(encoding))
    cli("run p.yaml")
    expected = project.features.copy()
    expected[[1, 0]] = [[1, 2, 3, 4], [5, 6, 7, 8]]
    np.testing.assert_array_equal(sp.load_npz("out/x.tmp").toarray(), expected[10:20].reshape(-1, 8))
    assert np.load("out/x.tmp")["row"].dtype == np.int64
    cli("convert out/full.h5 -o full.npz")
    np.testing.assert_array_equal(sp.load_npz("full.npz").toarray(), expected)


def test_scalars_stay_as_typed():
    root = parse_yaml(b"[10:20, 1e4, 010, no, ~, '', 1.10]", "p")
    assert root.texts("") == ["10:20", "1e4", "010", "no", "~", "", "1.10"]


def test_an_anchor_can_be_used_again():
    assert parse_yaml(b"[&a 1, *a, &a 2, *a]", "p").texts("") == ["1", "1", "2", "2"]


def test_paths_start_at_the_file_and_aliases_and_merges_work(cli, project):
    project.write(
        """
        jobs:
          one: &base
            input: a.npy
            steps: [slice: "::2"]
            output: one.npy
          two: {<<: *base, input: b.npy, output: two.npy}
        """,
        "raw/p.yaml",
    )
    cli("run raw/p.yaml")
    assert np.load("raw/two.npy").tolist() == [10, 12, 14]
    assert Path("raw/.tensorprep").is_dir()


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("- to-crs", "p.yaml, line 3, step 1: there is no op 'to-crs'. Did you mean 'to-csr'?"),
        ("- saev: a.npz", "Did you mean 'save'?"),
        ("- slice:0:3", "Put a space after the colon"),
        (
            "- convert\n- shuffle:\n    sed: 1",
            "line 5, step 2 (shuffle): there is no option 'sed'. Did you mean 'seed'?",
        ),
        ("- shuffle:\n    seed: x", "line 4, step 1 (shuffle): seed: 'x' is not a whole number"),
        ("- shuffle:\n    seed: 1\n    seed: 2", "line 5: 'seed' is given twice, here and on line 4"),
        ("- shuffle:\n  seed: 1", "a step names one op, not shuffle, seed"),
        ("- shuffle", "'seed' is missing"),
        ("- to-csr: features", "say which option 'features' is for"),
        ("- slice: [5:]", "Put quotes"),
        ("- slice: 5:", "line 3: this is not YAML"),
        ("- save: first.npz\n- reshape: {key: labels, shape: [7]}", "line 4, step 2 (reshape)"),
        ("- load: data.npz:labels", "already present: labels"),
        ("- load: absent.npz", "line 3, step 1 (load): absent.npz: there is no such file"),
        ("- save: {path: a.npz, compres: fast}", "Did you mean 'compress'?"),
        ("- save: {format: npz}", "'path' is missing"),
        ("- slice: ${rows}", "there is no variable 'rows'"),
        ("- slice: ${rows", "cannot read the variable"),
        ("- slice: !!python/name:os.getcwd ''", "tags such as"),
        ("- keep: *labels", "refers to no earlier"),
        ("- convert\nouput: a.npz", "line 4: there is no key 'ouput'. Did you mean 'output'?"),
        ("- convert\n---", "a second document"),
        ("  convert:", "Begin each step with"),
        ("- convert\nvars: {a: '${b}', b: '${a}'}\ndevice: ${a}", "a -> b -> a"),
        ("- convert\nvars:\n  d:\ndevice: ${d}", "--set d=VALUE"),
        ("- convert\ndevice: gpu", "line 4, device: 'gpu' is not a device"),
        ("- convert\njobs: {}", "cannot stand beside 'jobs'"),
    ],
)
def test_mistakes_are_placed_and_nothing_is_written(project, steps, words):
    assert words in project.refusal(f"input: data.npz\nsteps:\n{steps}\noutput: o.npz\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "Add 'input: FILE'"), ("input: data.npz", "Add 'output: FILE'"), ("- to-csr", "found a list")],
)
def test_a_pipeline_needs_both_ends(project, text, words):
    assert words in project.refusal(text)


def test_checks_need_no_output_and_a_failed_one_stops_later_outputs(project):
    project.write("input: data.npz\nsteps:\n- check: {key: labels, range: [0, 29]}")
    assert project.ran() == [""]
    project.write("input: data.npz\nsteps:\n- check: {key: labels, range: [0, 5]}\noutput: o.npz")
    assert project.run(code=1)[""]["status"] == "failed"
    assert not Path("o.npz").exists()


def test_variables(project):
    project.write(
        """
        vars: {shape: [2, 3], name: n, file: "${name}-${shape}$${X}.npy"}
        input: raw/a.npy
        steps:
          - reshape: ${shape}
        output: ${file}
        """
    )
    project.run("--set shape=3,2 --set 'name=a=${B}'")
    assert np.load("a=${B}-3,2${X}.npy").shape == (3, 2)
    project.run("--set shap=1", code=2)
    assert "Did you mean 'shape'?" in project.err


@pytest.mark.parametrize(("saved", "key"), [("mid.npz", "labels"), ("mid.npy", "x"), ("mid.h5:deep", "deep")])
def test_a_file_saved_earlier_is_loaded_with_its_new_content(project, saved, key):
    project.write(
        f"""
        vars: {{rows: 3}}
        input: data.npz:labels
        steps:
          - slice: :${{rows}}
          - save: {saved}
          - load: {{again: "{saved.partition(":")[0]}:{key}"}}
        output: o.npz
        """
    )
    for rows in (3, 5):
        assert project.ran(f"--set rows={rows}") == [""]
        assert load("o.npz", "again")[1].tolist() == list(range(rows))
        assert project.ran(f"--set rows={rows}") == []


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)),
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
        "[" * 5000,
        "a: &a [*a]",
        "input: ${a40}\nvars:\n  a0: xx\n" + "".join(f"  a{n + 1}: ${{a{n}}}${{a{n}}}\n" for n in range(40)),
        "input: ${a2000}\nvars:\n" + "".join(f"  a{n + 1}: ${{a{n}}}\n" for n in range(2000)),
    ],
    ids=["wide aliases", "deep aliases", "nesting", "own alias", "wide variables", "deep variables"],
)
def test_small_files_that_stand_for_huge_ones_are_refused(text):
    with pytest.raises(UsageError, match=r"more than|too large|no earlier"):
        parse_jobs(parse_yaml(text.encode(), "p"), "", {})[0].pipeline({})


def test_a_mangled_file_is_planned_or_refused_and_never_crashes(project):
    pieces = [*(bytes([byte]) for byte in b"[]{}:,-&*!|>'\"%#?$\t\n \0\xff"), b"${i}", b"<<: ", b"&a ", b"*a ", b"\\U9"]
    pieces += [b"\nforeach: [raw/*, {i: []}]\n", b"\njobs:\n ", b"{i}", b"~", b"\\0", b'"\\0"', b"\nforeach:\n"]
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        text = bytearray(CHAIN.encode())
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text))
            text[place : place + rng.choice([0, 0, 1, 6])] = rng.choice([b"", *pieces])
        Path("p.yaml").write_bytes(text)
        try:
            outcomes.add(bool(run("p.yaml", options=RunOptions("dry-run")).tasks))
        except TensorprepError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_python_runs_a_mapping(project):
    pipeline = {
        "vars": {"rows": None},
        "foreach": [Path("raw/a.npy"), Path("raw/b.npy")],
        "input": "${path}",
        "steps": [{"take": {"index": "${rows}"}}, {"cast": np.dtype("int8")}],
        "output": "out/${stem}.npy",
    }
    assert run(pipeline, {"rows": np.array([4, 1])}).outputs == ["out/a.npy", "out/b.npy"]
    assert np.load("out/b.npy").tolist() == [14, 11]
    assert len(run(pipeline, {"rows": [4, 1]}).having("fresh")) == 2
    with pytest.raises(TensorprepError, match=r"raw/a.npy: step 1 \(take\).*9"):
        run(pipeline, {"rows": [9]})


def test_the_schema_takes_the_samples_and_finds_mistakes(cli):
    schema = json.loads(cli("schema").out)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for text in [CHAIN, *map(Path.read_text, [*ROOT.glob("sample_data/*.yaml"), *ROOT.glob("docs/examples/*.yaml")])]:
        # Editors read YAML 1.2, where `on` is a word. PyYAML's YAML 1.1 makes it true.
        validator.validate(yaml.safe_load(re.sub(r"\bon:", "'on':", text)))
    wrong_steps = ["to-crs", "shuffle", {"shuffle": {"sed": 1}}, {"to-csr": {"duplicates": "add"}}, {"save": {}}]
    for wrong in [{"ouput": "a"}, {"jobs": {"a": {}}, "input": "a"}, *({"steps": [step]} for step in wrong_steps)]:
        assert not validator.is_valid(wrong), wrong
