"""Parts and matches that come and go between runs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import tensorprep


@pytest.fixture(autouse=True)
def data(cli):
    os.makedirs("raw/deep")
    for path in ("in.npy", "raw/a.npy", "raw/deep/b.npy"):
        np.save(path, np.arange(24))


def test_a_part_that_is_no_longer_made_is_not_read(cli):
    Path("p.yaml").write_text("""
vars: {n: 4}
jobs:
  cut: {input: in.npy, steps: [{shard: "${n}"}], output: "s{i}.npy"}
  use: {input: s3.npy, output: last.npz}""")
    cli("run p.yaml")
    assert "left from an earlier run" in cli.refuses("run p.yaml --set n=2")


def test_patterns_that_meet_are_an_error(cli):
    Path("p.yaml").write_text("""
jobs:
  many: {input: in.npy, steps: [{shard: 12}], output: "s{i}.npy"}
  few: {input: in.npy, steps: [{shard: 2}], output: "s1{i}.npy"}""")
    assert "its own name" in cli.refuses("run p.yaml")


def test_a_glob_does_not_feed_on_its_numbered_outputs(cli):
    Path("p.yaml").write_text("foreach: raw/*.npy\ninput: ${path}\noutput: raw/${i}.npy")
    for _ in range(3):
        cli("run p.yaml")
    assert sorted(os.listdir("raw")) == ["0.npy", "a.npy", "deep"]


def test_a_depfile_lists_every_searched_folder_and_replaces_no_arrays(cli):
    Path("p.yaml").write_text("foreach: raw/**/*.npy\ninput: ${path}\noutput: out/${stem}.npz")
    cli("run p.yaml --depfile p.d")
    assert "raw/deep" in Path("p.d").read_text().split()
    assert "file of arrays" in cli.refuses("run p.yaml --report raw/a.npy")


def test_a_part_that_is_no_longer_made_is_not_read_under_another_spelling(cli):
    Path("p.yaml").write_text("""
vars: {n: 4}
jobs:
  cut: {input: in.npy, steps: [{shard: "${n}"}], output: "s{i}.npy"}
  use: {input: raw/../s3.npy, output: last.npz}""")
    cli("run p.yaml")
    assert "left from an earlier run" in cli.refuses("run p.yaml --set n=2 --clean")
    assert Path("s3.npy").exists() and not Path("s2.npy").exists()


@pytest.mark.parametrize("options", ["", "--jobs 2"])
def test_clean_spares_what_any_job_reads_or_writes(cli, options):
    os.mkdir("data")
    for name in ("val", "test", "s7"):
        np.save(f"data/{name}.npy", [0])
    os.symlink("data/val.npy", "link.npy")
    Path("p.yaml").write_text("""
jobs:
  other: {input: in.npy, output: data/train.npy}
  parts: {input: in.npy, steps: [{split: {fractions: [.5, .5], parts: [a, b]}}], output: "data/{split}.npy"}
  few: {input: in.npy, steps: [{shard: 2}], output: "data/s{i}.npy"}
  more: {input: in.npy, steps: [{shard: 2}], output: "data/s1{i}.npy"}
  late: {foreach: "data/s1?.npy", input: "${path}", steps: [{take: link.npy}], output: "out/${stem}.npy"}""")
    kept = ["a.npy", "b.npy", "s0.npy", "s1.npy", "s10.npy", "s11.npy", "train.npy", "val.npy"]
    for _ in range(2):
        cli(f"run p.yaml --clean {options}")
        assert sorted(os.listdir("data")) == kept
    cli("run p.yaml --clean --check")
    np.save("data/s7.npy", [0])
    cli("run p.yaml --clean --check", code=1)


GATHER = """
jobs:
  day: {foreach: logs/*.npy, input: "${path}", output: "days/${stem}.npy"}
  copy: {foreach: days/*.npy, input: "${path}", output: "copies/${stem}.npy"}
  all: {steps: [{concat: "copies/*.npy"}], output: all.npy}
"""


@pytest.fixture
def logs():
    os.mkdir("logs")
    for day in (1, 2, 3):
        np.save(f"logs/{day}.npy", [day])
    Path("p.yaml").write_text(GATHER)


def gathered(cli, options=""):
    cli(f"run p.yaml {options}")
    return np.load("all.npy").tolist()


def test_a_removed_input_leaves_every_later_job_and_clean_takes_only_our_files(cli, logs):
    assert gathered(cli) == [1, 2, 3]
    os.unlink("logs/2.npy")
    os.unlink("logs/3.npy")
    np.save("days/3.npy", [30])
    np.save("days/4.npy", [40])
    cli("run p.yaml --check", code=1)
    assert gathered(cli) == gathered(cli, "--force") == [1, 30, 40]
    assert Path("days/2.npy").exists()
    cli("run p.yaml --clean")
    assert sorted(os.listdir("days")) == sorted(os.listdir("copies")) == ["1.npy", "3.npy", "4.npy"]


def test_a_renamed_job_and_output_in_a_copied_folder(cli, logs, tmp_path, monkeypatch):
    cli("run p.yaml")
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path / "moved", copy_function=shutil.copy))
    Path("p.yaml").write_text(GATHER.replace("day:", "daily:").replace("days/${stem}", "days/d${stem}"))
    assert gathered(cli) == [1, 2, 3]


def test_a_removed_input_of_a_pipeline_from_python(logs):
    tensorprep.run(yaml.safe_load(GATHER))
    os.unlink("logs/2.npy")
    tensorprep.run(yaml.safe_load(GATHER))
    assert np.load("all.npy").tolist() == [1, 3]
    tensorprep.run({"input": "all.npy", "output": "next.npy"}, clean=True)
    assert Path("days/1.npy").exists()


def test_without_a_record_what_may_be_left_over_is_refused(cli, logs):
    assert gathered(cli, "--no-record") == gathered(cli, "--no-record") == [1, 2, 3]
    os.unlink("logs/2.npy")
    for options in ("--no-record", ""):
        assert "days/2.npy" in cli.refuses(f"run p.yaml {options}")


def test_an_output_of_a_removed_job_is_read_only_if_another_pipeline_makes_it(cli):
    make, use = "make: {input: in.npy, output: mid.npy}", "use: {input: mid.npy, output: o.npy}"
    Path("p.yaml").write_text(f"jobs: {{{make}, {use}}}")
    cli("run p.yaml")
    Path("p.yaml").write_text(f"jobs: {{{use}}}")
    assert "mid.npy is left from an earlier run" in cli.refuses("run p.yaml --clean")
    cli("run p.yaml --check", code=1)
    Path("q.yaml").write_text(f"jobs: {{{make}}}")
    cli("run q.yaml")
    cli("run p.yaml --clean")
    assert Path("mid.npy").exists()


def test_a_file_that_was_changed_in_place_is_never_left_over(cli):
    use = "use: {foreach: 'raw/*.npy', input: '${path}', output: o.npy}"
    Path("p.yaml").write_text(f"jobs: {{flip: {{input: raw/a.npy, steps: [slice: '::-1'], output: raw/a.npy}}, {use}}}")
    cli("run p.yaml")
    Path("p.yaml").write_text(f"jobs: {{{use}}}")
    cli("run p.yaml --clean --force")
    assert np.load("raw/a.npy")[0] == np.load("o.npy")[0] == 23


def test_outputs_for_another_value_of_a_variable_are_neither_gathered_nor_cleaned(cli, logs):
    day = "vars: {day: }\njobs:\n  day: {input: 'logs/${day}.npy', output: 'days/${day}.npy'}\n"
    Path("p.yaml").write_text(day)
    for number in (1, 2):
        cli(f"run p.yaml --set day={number} --clean")
    assert sorted(os.listdir("days")) == ["1.npy", "2.npy"]
    Path("p.yaml").write_text(day + "  all: {steps: [{concat: 'days/*.npy'}], output: all.npy}")
    assert "days/1.npy was made with day=1" in cli.refuses("run p.yaml --set day=2")


@pytest.mark.parametrize("extension", ["npz", "h5"])
def test_keys_that_are_no_longer_made_are_refused_or_cleaned(cli, logs, extension):
    cli(f"convert in.npy -o all.{extension}:mine")
    Path("p.yaml").write_text(f"""
vars: {{n: 3}}
jobs:
  day: {{foreach: logs/*.npy, input: "${{path}}", output: "all.{extension}:d${{stem}}"}}
  cut: {{input: in.npy, steps: [{{shard: "${{n}}"}}], output: "all.{extension}:s{{i}}"}}
  use: {{input: all.{extension}, output: o.npz}}""")
    cli("run p.yaml")
    os.unlink("logs/2.npy")
    message = cli.refuses("run p.yaml --set n=2")
    assert all(text in message for text in (":d2", ":s2", "--clean"))
    cli("run p.yaml --set n=2 --clean")
    assert sorted(np.load("o.npz")) == ["d1", "d3", "mine", "s0", "s1"]
    cli("run p.yaml --set n=2 --check")


def test_a_folder_is_read_without_its_older_parts(cli, logs):
    Path("p.yaml").write_text("""
vars: {n: 3}
jobs:
  day: {foreach: logs/*.npy, input: "${path}", output: "t.parquet/day-${stem}.parquet"}
  cut: {input: in.npy, steps: [{shard: "${n}"}], output: "t.parquet/part-{i}.parquet"}
  all: {input: t.parquet, output: all.npy}""")
    assert gathered(cli) == gathered(cli, "--set n=2") == [1, 2, 3, *range(24)]
    os.unlink("logs/2.npy")
    assert "--clean" in cli.refuses("run p.yaml")
    assert gathered(cli, "--clean") == [1, 3, *range(24)]


def test_a_run_removes_its_own_surplus_parts(cli):
    Path("p.yaml").write_text("vars: {n: 4}\ninput: in.npy\nsteps: [shard: '${n}']\noutput: out/{i}.npy")
    cli("run p.yaml")
    np.save("out/3.npy", [7])
    assert "out/3.npy" in cli("run p.yaml --set n=2").err
    assert sorted(os.listdir("out")) == ["0.npy", "1.npy", "3.npy"]


@pytest.mark.parametrize(
    ("first", "second", "output", "older"),
    [
        ("shard in.npy --count 3", "shard in.npy --count 2", "o.npz:s{i}", "o.npz:s2"),
        ("split in.npy --counts 8,8,8", "split in.npy --counts 12,12", "o/{split}.npy", "o/val.npy"),
        ("split in.npy --counts 8,8,8", "split in.npy --counts 12,12", "o.h5:{split}", "o.h5:val"),
    ],
)
def test_a_command_leaves_no_older_part_among_its_own(cli, first, second, output, older):
    cli(f"{first} -o {output}")
    assert older in cli.refuses(f"{second} -o {output}")
    cli(f"{second} -o {output} --clean")
    cli.refuses(f"convert {older} -o gone.npy")
    cli(f"{second} -o {output}")
