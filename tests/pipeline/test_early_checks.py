"""A mistake that needs no column types is found before a table is parsed."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("step", "output", "words"),
    [
        ("shuffle: 0", "out.npzz", "out.npzz"),
        ("shuffle: 0", "{split}.npz", "nothing fills {split}"),
        ("remap-ids: {key: a, using: absent.txt}", "out.npz", "absent.txt"),
        ("load: absent.npz", "out.npz", "absent.npz"),
        ("normalize: {method: l2, ddof: 1}", "out.npz", "go with standardize"),
        ("compute: b = a +", "out.npz", "a +"),
        ("split: {fractions: [0.5, 0.6]}", "{split}.npz", "adds up to 1.1"),
    ],
)
def test_it_is_reported_before_the_table_s_own_fault(cli, step, output, words):
    Path("t.csv").write_text("a,b\n" + "1,2\n" * 500 + "1,2,3\n")
    Path("job.yaml").write_text(f"steps: [from-table: t.csv, {{{step}}}]\noutput: '{output}'")
    assert words in cli.refuses("run job.yaml")
