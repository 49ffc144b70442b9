from pathlib import Path

import numpy as np
import pytest

EACH = 'foreach: raw/*.npy\ninput: ${path}\nsteps: [slice: "::-1"]\n'
STAGES = """
vars: {count: 3}
jobs:
  sums:
    foreach: parts/*.npy
    input: ${path}
    steps: [reduce: {method: sum, axis: 0}]
    output: sums/${i}.npy
  copies:
    foreach: sums/*.npy
    input: ${path}
    output: copies/${stem}.npy
  parts:
    input: data.npz:features
    steps:
      - shard: ${count}
    output: parts/{i}.npy
"""


def test_foreach_counts_matches_in_natural_order(project):
    for number in (10, 9):
        np.save(f"raw/c {number}[x].npy", [number])
    project.write(EACH + "output: out/${i:02d}-${stem}.npy")
    project.run()
    assert sorted(project.contents("out")) == ["00-a.npy", "01-b.npy", "02-c 9[x].npy", "03-c 10[x].npy", "04-c.npy"]
    assert np.load("out/01-b.npy").tolist() == [15, 14, 13, 12, 11, 10]


@pytest.mark.parametrize(("items", "name"), [("[2, 4]", "item"), ("[{n: 2}, {n: 4}]", "n")])
def test_foreach_over_values(project, name, items):
    project.write(f"foreach: {items}\ninput: raw/a.npy\nsteps:\n- slice: :${{{name}}}\noutput: out/${{{name}}}.npy")
    project.run()
    assert [len(np.load(f"out/{length}.npy")) for length in (2, 4)] == [2, 4]


def test_a_glob_does_not_find_its_own_outputs(project):
    project.write(EACH + "output: raw/${stem}.back.npy")
    assert len(project.ran()) == 3
    assert project.ran() == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("foreach: raw/*.h5\ninput: ${path}\noutput: ${stem}.npz", "line 1, foreach: no file matches 'raw/*.h5'"),
        ("foreach: []\ninput: ${path}\noutput: ${stem}.npz", "the list is empty"),
        (EACH + "output: o.npy", "would both write o.npy. Put ${stem} or ${i} in its name"),
        (EACH + "output: o-{i}.npy", "would both write"),
        (EACH + "output: ${i}.npy\nvars: {stem: a}", "foreach sets 'stem' too"),
        ("jobs:\n a: {input: data.npz, output: o.npz}\n b: {input: data.npz, output: raw/../o.npz}", "both write"),
        ("jobs:\n a: {input: data.npz, output: o.h5}\n b: {input: data.npz, output: 'o.h5:k'}", "both write"),
        (
            "jobs:\n a: {input: data.npz, steps: [shard: 2], output: '{i}.npz'}\n b: {input: data.npz, output: 1.npz}",
            "both write",
        ),
        ("jobs:\n a: {input: b.npz, output: a.npz}\n b: {input: a.npz, output: b.npz}", "a -> b -> a"),
        (
            "jobs:\n a: {foreach: raw/*.npy, input: '${path}', output: 'mid/${stem}x.npy'}\n"
            " b: {foreach: mid/*.npy, input: '${path}', output: 'raw/${stem}x.npy'}",
            "without end",
        ),
        (
            "jobs:\n a: {input: data.npz, output: a.npz}\n b: {input: a.npz, steps: [keep: lables], output: b.npz}",
            "b: p.yaml, line 3, step 1 (keep): there is no array 'lables'",
        ),
    ],
)
def test_refused_before_anything_runs(project, text, words):
    assert words in project.refusal(text)


def test_jobs_follow_their_files_and_operands(project):
    project.write(
        """
        jobs:
          last: {input: test.npz, steps: [take: picks], output: val.npz}
          picks: {input: first.npy, steps: [slice: "[2, 0]"], output: {path: picks, format: npy}}
          halves: {input: data.npz, steps: [split: [0.5, 0.5]], output: "{split}.npz"}
          first: {input: raw/a.npy, output: first.npy}
        """
    )
    assert project.ran()[-1] == "last"
    assert np.load("val.npz")["labels"].tolist() == [17, 15]


def test_a_glob_finds_what_another_job_is_to_write(cli, project):
    project.write(
        """
        jobs:
          second: {foreach: "mid/**/*.npy", input: "${path}", steps: [slice: ":1"], output: "out/${stem}.npy"}
          first: {foreach: "raw/[ab].npy", input: "${path}", output: "mid/deep/${stem}.npy"}
        """
    )
    assert "second[mid/deep/b.npy]: would run" in cli("run p.yaml --dry-run").out
    assert len(project.ran()) == 4
    assert np.load("out/b.npy").tolist() == [10]


def test_a_glob_over_shards_waits_for_them_and_passes_over_older_ones(cli, project):
    project.write(STAGES)
    assert "sums: would run, as it follows parts" in cli("run p.yaml --dry-run").out
    assert len(project.ran()) == 7
    np.testing.assert_array_equal(np.load("copies/2.npy"), project.features[20:].sum(0))
    assert len(project.run("--check")) == 7
    assert [name for name in project.run("--set count=2") if "sums[" in name] == [
        "sums[parts/0.npy]",
        "sums[parts/1.npy]",
    ]


def test_a_failure_stops_the_run_unless_it_is_to_keep_going(project):
    project.write(
        """
        jobs:
          first: {foreach: raw/*.npy, input: "${path}", output: "mid/${stem}.npy"}
          second: {foreach: mid/*.npy, input: "${path}", output: "out/${stem}.npy"}
        """
    )
    good = Path("raw/b.npy").read_bytes()
    Path("raw/b.npy").write_bytes(good[:-9])
    assert [task["status"] for task in project.run(code=2).values()] == ["ran", "failed", *["blocked"] * 4]
    tasks = project.run("--keep-going", code=2)
    assert sorted(project.contents("out")) == ["a.npy", "c.npy"]
    assert "raw/b.npy" in tasks["first[raw/b.npy]"]["error"]
    assert "6 tasks: 3 ran, 1 up to date, 1 failed, 1 not started" in project.err
    Path("raw/b.npy").write_bytes(good)
    assert project.ran() == ["first[raw/b.npy]", "second[mid/b.npy]"]


def test_a_dry_run_reads_no_values_and_writes_nothing(cli, project):
    project.write(
        """
        jobs:
          a: {input: data.npz, steps: [to-csr: {key: features}], output: out/a.h5}
          b: {input: "out/a.h5:features", steps: [slice: ":7", cast: float64], output: out/b.npz}
        """
    )
    damaged = bytearray(Path("data.npz").read_bytes())
    damaged[300] ^= 1
    Path("data.npz").write_bytes(damaged)
    before = project.contents()
    out = cli("run p.yaml --dry-run --report r.json --depfile p.d").out
    assert project.contents() == before
    assert "step 2 (cast): on cpu, about" in out
    assert "features  csr  7 x 4  float64" in out
    assert "checksum" in cli.refuses("run p.yaml")
