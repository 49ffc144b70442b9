"""The names of files and parts stay text, or are refused."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest

import tensorprep


@pytest.mark.parametrize("stem", ["12:30", "a{1}", "a[1]", "a*", "-a", "~a", "${Path}", "$${", "a,b", "a b"])
def test_an_odd_stem_names_its_output(project, stem):
    os.mkdir("in")
    np.save(f"in/{stem}.npy", [1, 2])
    project.write("foreach: in/*.npy\ninput: ${path}\nsteps: [shard: 2]\noutput: out/${stem}-{i}.npy")
    assert (len(project.ran()), project.ran("--clean")) == (1, [])
    assert sorted(os.listdir("out")) == [f"{stem}-0.npy", f"{stem}-1.npy"]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("a{i}.npy", "out/${stem}-{i}.npy"),
        ("{shard}.npy", "all.h5:${stem}/{i}"),
        ("k.h5:z.npy", "out/${stem}{i}.npy"),
        ("~.npy", "${stem}/{i}.npy"),
        ("-:a.npy", "out/{i}.npy"),
    ],
)
def test_a_name_that_would_be_parsed_again_is_refused(project, monkeypatch, name, output):
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    np.save(name, [1, 2])
    message = project.refusal(f"foreach: '*.npy'\ninput: ${{path}}\nsteps: [shard: 2]\noutput: '{output}'")
    assert name.removesuffix(".npy") in message and "Rename" in message


def test_a_file_named_like_a_list_is_not_taken_for_one(project):
    Path("1,2").write_text("5\n")
    text = "foreach: '1*'\ninput: raw/a.npy\nsteps:\n- take: ${path}\noutput: o.npy"
    assert "./${path}" in project.refusal(text)
    project.write(text.replace("${path}", "./${path}"))
    project.run()
    assert np.load("o.npy").tolist() == [5]


def test_a_listed_file_is_not_taken_for_a_glob(project):
    np.save("raw/[a].npy", [7])
    text = "foreach: ['raw/[a].npy']\ninput: ${path}\noutput: o.npy"
    assert "raw/[[]a].npy" in project.refusal(text)
    project.write(text.replace("[a]", "[[]a]"))
    project.run()
    assert np.load("o.npy").tolist() == [7]


@pytest.mark.parametrize(
    ("part", "output"),
    [("../up", "out/{split}.npz"), ("..", "out/{split}/a.npz"), ("k.h5:z", "{split}.npz"), ("~", "{split}/a.npz")],
)
def test_a_part_stays_where_its_pattern_says(cli, project, monkeypatch, part, output):
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    before = project.contents()
    assert f"'{part}'" in cli.refuses(f"split data.npz --fractions .5,.5 --parts a,{part} -o {output}")
    assert project.contents() == before


def test_braces_in_the_name_of_a_part(cli, project):
    cli("split data.npz --fractions .5,.5 --parts a,{i} -o out/{split}.npz")
    assert sorted(os.listdir("out")) == ["a.npz", "{i}.npz"]
    text = "input: data.npz\nsteps: [split: {fractions: [.5, .5], parts: [a, 'b{i}']}]\noutput: o/{split}.npz"
    assert "b{i}" in project.refusal(text)


@pytest.mark.parametrize("url", ["zip::gs://bucket/a.npz:x", "s3:/bucket/a.npz"])
def test_a_malformed_url_is_refused_wherever_a_file_is_named(cli, project, url):
    project.write("input: data.npz\noutput: o.npz")
    before = project.contents()
    for command in (
        "info {}",
        "check {}",
        "convert {} -o o.npz",
        "convert data.npz -o {}",
        "take data.npz --index {} -o o.npz",
        "run {}",
        "run p.yaml --report {}.json",
        "run p.yaml --depfile {}.d",
    ):
        assert url in (message := cli.refuses(command.format(shlex.quote(url)))) and "is a URL" in message
    with pytest.raises(tensorprep.UsageError, match="is a URL"):
        tensorprep.save(np.arange(3), url)
    assert project.contents() == before
    assert "is a URL" in project.refusal(f"foreach: '{url}*'\ninput: ${{path}}\noutput: o.npz")


def test_a_key_may_begin_with_slashes(cli, project):
    cli("convert data.npz://labels -o o.npy")
    assert np.array_equal(np.load("o.npy"), project.labels)
