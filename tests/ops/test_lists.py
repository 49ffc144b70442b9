"""The ops on lists, and chains of them, against plain Python lists."""

import itertools
import json
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from peak_memory import ALLOWANCE_MIB, peak_mib

import tensorprep as tp
from tensorprep.engine.executors.lists import slice_lists
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.sources.basic import from_array, load
from tensorprep.engine.sources.long_lists import is_long
from tensorprep.engine.sources.stored import StoredList

TIGHT = "--memory 16K --threads 1"
"""Lists of more than 64 elements then travel in pieces."""


def draw_lists(seed, element=int, *, gaps=True, rows=14):
    """Some are empty or missing, and one is long."""
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([-1, 0, 1, 150, *rng.choice([-1, 0, 1, 2, 3, 9], rows - 4)])
    numbers = [None if size < 0 else rng.integers(12, size=size).tolist() for size in lengths]
    return each_element(lambda number: None if gaps and number == 5 else element(number), numbers)


def each_list(function, lists):
    return [None if each is None else function(each) for each in lists]


def each_element(function, lists):
    return each_list(lambda items: [None if item is None else function(item) for item in items], lists)


def present(items):
    return [item for item in items or [] if item is not None]


def word(number):
    return f"w{number}"


def require_pieces(length, spec):
    assert not is_long(length, spec), "a long list is put together"


@pytest.fixture(params=["in.parquet", f"in.npz {TIGHT}"], ids=["in blocks", "in pieces"])
def run(cli, request, monkeypatch):
    """Return a function that runs steps on the columns, and returns those of the result."""
    source, *settings = request.param.split()
    for module in ("long_lists", "stored"):
        monkeypatch.setattr(f"tensorprep.engine.sources.{module}.require_list_fits", require_pieces)

    def run_steps(steps, **columns):
        pq.write_table(pa.table(columns), "in.parquet")
        if settings:
            cli("convert in.parquet -o in.npz --memory 4G")
        Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": "out.npz"}))
        cli(f"run p.yaml --force {' '.join(settings)}")
        cli(f"keep out.npz {' '.join(columns)} -o out.parquet --memory 4G")
        return pq.read_table("out.parquet").to_pydict()

    return run_steps


STEPS = [
    ({"cast": {"key": "x", "dtype": "int32"}}, lambda lists: lists),
    ({"map": {"key": "x", "function": "clip", "min": 3}}, lambda lists: each_element(lambda n: max(n, 3), lists)),
    (
        {"map": {"key": "x", "function": "replace-nan", "value": 7}},
        lambda lists: each_list(lambda items: [7 if item is None else item for item in items], lists),
    ),
    ({"compute": "x = 2 * x + 1"}, lambda lists: each_element(lambda n: 2 * n + 1, lists)),
    ({"compute": "x = x + len(x)"}, lambda lists: [each_element(len(it or []).__add__, [it])[0] for it in lists]),
    ({"slice": ":, -100:"}, lambda lists: each_list(lambda items: items[-100:], lists)),
    ({"slice": ":, 1:-1"}, lambda lists: each_list(lambda items: items[1:-1], lists)),
    ({"slice": "::-1, ::-1"}, lambda lists: each_list(lambda items: items[::-1], lists[::-1])),
    ({"take": {"where": "len(x) != 1"}}, lambda lists: [each for each in lists if len(each or []) != 1]),
    ({"take": {"where": "not any(x > 90)"}}, lambda lists: [it for it in lists if max(present(it), default=0) <= 90]),
]


@pytest.mark.parametrize("seed", range(12))
def test_chains(cli, run, seed):
    rng, lists = np.random.default_rng(seed), draw_lists(seed, gaps=seed % 2)
    steps, expected = [], lists
    for number in rng.integers(len(STEPS), size=4):
        step, function = STEPS[number]
        steps.append(step)
        expected = function(expected)
    assert run(steps, x=lists)["x"] == expected


def test_every_range_is_python_s():
    lists = [list(range(10 * size, 11 * size)) for size in (0, 1, 2, 7, 3)]
    parts = from_array(np.concatenate(lists).astype(int)), from_array(np.cumsum([0, *map(len, lists)]))
    bounds = [None, 0, 2, -1, -3, 10**30, -(10**30)]
    for memory in (1 << 10, 1 << 24):
        with Runtime(Settings(memory=memory, threads=1)).active():
            for part in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 2, -1, -3, 10**30])):
                block = load(slice_lists(StoredList("x", *parts), part))
                assert [each.tolist() for each in np.split(block.data, block.indptr[1:-1])] == [x[part] for x in lists]


@pytest.mark.parametrize("position", [0, -1, 2, -3])
def test_a_position_gives_a_vector(run, position):
    lists = draw_lists(1, word)
    steps = [{"take": {"where": "len(x) >= 3"}}, {"slice": f":, {position}"}]
    assert run(steps, x=lists)["x"] == [each[position] for each in lists if len(each or []) >= 3]


@pytest.mark.parametrize(("element", "fill"), [(int, -1), (word, None)])
@pytest.mark.parametrize("side", ["start", "end"])
def test_padding(run, side, element, fill):
    lists = draw_lists(2, element)
    result = run([{"slice": ":, :5"}, {"pad": {"to": 6, "side": side, "value": fill or 0}}], x=lists)
    kept = [((each or [])[:5], [fill] * (6 - len((each or [])[:5]))) for each in lists]
    assert result["x"] == [margin + items if side == "start" else items + margin for items, margin in kept]


def test_rows_are_shuffled_joined_and_split(cli, run):
    lists = draw_lists(3)
    run([], x=lists, row=range(len(lists)))
    for ending in ("npz", "h5", "zarr"):
        cli(f"concat out.npz out.npz -o two.{ending} {TIGHT}")
    cli(f"shuffle two.h5 --seed 1 -o mixed.npz {TIGHT}")
    cli(f"split two.zarr --counts 9,19 --seed 0 -o {{split}}.npz {TIGHT}")
    for names in ("mixed.npz", "train.npz test.npz"):
        cli(f"concat {names} -o out.parquet --memory 4G")
        table = pq.read_table("out.parquet").to_pydict()
        assert Counter(table["row"]) == Counter(2 * list(range(len(lists))))
        assert table["x"] == [lists[row] for row in table["row"]]


def test_lists_meet_vectors_and_other_lists(run):
    lists, weights = draw_lists(4), [None, *range(13)]
    halves, words = each_element(lambda n: n / 2, lists), each_element(word, lists)
    assignments = ["y = where(x > w, y, x * w)", "t = any(t in ['w1', 'w2']) or all(x > 6)", "x = ismissing(x)"]
    result = run([{"compute": assignments}], x=lists, y=halves, w=weights, t=words)
    assert result["y"] == [
        each_element(lambda n, w=w: None if w is None else n / 2 if n > w else n * w, [items])[0]
        for items, w in zip(lists, weights, strict=True)
    ]
    assert result["t"] == [bool({1, 2} & {*present(it)}) or all(n > 6 for n in present(it)) for it in lists]
    assert result["x"] == each_list(lambda items: [item is None for item in items], lists)


REDUCTIONS = {
    "sum": sum,
    "count": lambda items: sum(map(bool, items)),
    "mean": statistics.mean,
    "min": min,
    "max": max,
    "std": statistics.pstdev,
    "median": statistics.median,
}


@pytest.mark.parametrize("gaps", [False, True])
def test_each_list_is_reduced(run, gaps):
    columns = {"int": draw_lists(5, gaps=gaps), "float": draw_lists(6, lambda n: n / 4 - 1, gaps=gaps)}
    columns = {f"{method}_{kind}": lists for method in REDUCTIONS for kind, lists in columns.items()}
    result = run([{"reduce": {"method": method, "axis": 1, "key": f"{method}_*"}} for method in REDUCTIONS], **columns)
    for key, lists in columns.items():
        method = key.partition("_")[0]
        expected = [REDUCTIONS[method](it) if it or method in ("sum", "count") else None for it in map(present, lists)]
        assert result[key] == pytest.approx(expected)


def test_dates_and_all_elements_are_reduced(cli, run):
    lists = draw_lists(7)
    dates = each_element(lambda n: np.datetime64(n, "D").item(), lists)
    result = run([{"reduce": {"method": "max", "axis": 1, "key": "day"}}], day=dates, x=lists)
    assert result["day"] == [max(present(each), default=None) for each in dates]
    cli(f"reduce out.npz:x median --axis 0,1 -o all.npy {TIGHT}")
    assert np.load("all.npy") == statistics.median(itertools.chain(*map(present, lists)))


@pytest.mark.parametrize("element", [word, lambda n: 10**12 * n], ids=["text", "numbers"])
@pytest.mark.parametrize("unknown", [0, "drop"])
def test_elements_are_numbered(run, element, unknown):
    lists = draw_lists(8, element)
    counts = Counter(itertools.chain(*map(present, lists)))
    numbers = {name: 1 + at for at, name in enumerate(sorted(name for name in counts if counts[name] >= 14))}
    assert 1 < len(numbers) < len(counts)
    result = run([{"remap-ids": {"min-count": 14, "reserve": 1, "unknown": unknown}}], x=lists)
    expected = each_list(
        lambda items: [numbers.get(item, 0) for item in items if unknown == 0 or item in numbers], lists
    )
    assert result["x"] == expected


def test_a_map_is_shared_with_a_vector_and_guards_the_padding(cli, run):
    lists, last = draw_lists(9, word), [word(20 - row) for row in range(14)]
    names = sorted({*last, *itertools.chain(*map(present, lists))})
    result = run([{"remap-ids": {"key": ["x", "last"], "shared": True}}], x=lists, last=last)
    assert result == {"x": each_element(names.index, lists), "last": list(map(names.index, last))}
    assert "--reserve 1" in cli.refuses("pad out.npz --to 150 -o padded.npz")


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("element", [int, word])
def test_a_list_gives_a_one_for_each_class(run, element, sparse):
    lists = draw_lists(10, element)
    classes = range(12) if element is int else sorted(set(itertools.chain(*map(present, lists))))
    steps = [{"one-hot": {"sparse": sparse}}, {"to-dense": {"key": "x"}}, {"keep": "x"}]
    run(steps, x=lists)
    assert np.load("out.npz")["x"].tolist() == [[name in present(each) for name in classes] for each in lists]


def test_classes_are_fitted_on_the_training_part_and_name_their_columns(cli):
    pq.write_table(pa.table({"year": [1, 2, 3, 4], "g": [["b", "a"], ["c"], ["c", "c"], ["a", "c"]]}), "in.parquet")
    steps = [{"split": {"on": "year", "at": 3}}, {"one-hot": {"key": "g"}}, {"column-stack": ["year", "g"]}]
    Path("p.yaml").write_text(json.dumps({"input": "in.parquet", "steps": steps, "output": "{split}.parquet"}))
    cli("run p.yaml")
    assert pq.read_table("test.parquet").to_pydict() == {"year": [3, 4], "g=a": [0, 1], "g=b": [0, 0], "g=c": [1, 1]}
    pq.write_table(pa.table({"g": [["a"], ["d", "b"]]}), "new.parquet")
    for command in ("one-hot", "remap-ids"):
        assert "'d'" in cli.refuses(f"{command} new.parquet --key g --fit in.parquet -o out.npz")


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [{"cast": {"key": "x", "dtype": "uint8"}}],
        [{"compute": "x = x + len(x) - 2"}],
        [{"slice": ":, -2:"}],
        [{"take": {"index": [0, 1]}}, {"remap-ids": {"key": "x"}}],
    ],
)
def test_lists_of_one_length_are_still_lists(run, steps):
    run([*steps, {"one-hot": {"key": "x"}}], x=[[0, 2], [1, 1]], y=[["a"], ["b", "c"]])
    assert np.load("out.npz")["x"].tolist() == [[1, 0, 1], [0, 1, 0]]


def test_a_missing_list_among_those_of_one_length_has_no_elements(run):
    columns = {"x": [[1, None], None, [3, 4]], "n": [0, 0, 0]}
    assert run([{"compute": "n = len(x)"}], **columns)["n"] == [2, 0, 2]
    assert run(["explode"], **columns)["x"] == [1, None, 3, 4]


def test_lists_of_one_length_are_padded_along_the_axis_named(cli):
    pq.write_table(pa.table({"x": [[0, 2], [1, 1]], "y": [["a"], ["b"]]}), "in.parquet")
    assert "--axis 1" in cli.refuses("pad in.parquet --to 3 -o out.parquet")
    cli("pad in.parquet --to 3 --axis 1 -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {
        "x": [[0, 2, 0], [1, 1, 0]],
        "y": [["a", None, None], ["b", None, None]],
    }
    cli("one-hot out.parquet:x -o out.npy")
    assert np.load("out.npy").shape == (2, 3, 3)


def test_collect_and_explode_agree_with_pandas(run):
    rng = np.random.default_rng(11)
    frame = pd.DataFrame({"user": rng.choice(["u3", "u1", "u10", "u2"], 150, p=[0.8, 0.1, 0.07, 0.03])})
    frame = frame.assign(time=rng.integers(20, size=150), item=list(map(word, range(150))))
    ordered, collect = frame.sort_values(["user", "time"], kind="stable"), {"collect": {"per": "user", "order": "time"}}
    expected = ordered.groupby("user", as_index=False).agg(list)
    assert run([collect], **frame.to_dict("list")) == expected.to_dict("list")
    assert run([collect, "explode"], **frame.to_dict("list")) == ordered.to_dict("list")


def test_lists_of_dates_pass_through_python(cli):
    days = each_element(lambda n: np.datetime64(n, "D").item(), [[1, 2], [3]])
    pq.write_table(pa.table({"day": days, "n": [1, 2]}), "in.parquet")
    assert tp.explode(tp.load("in.parquet"))["day"].tolist() == [*days[0], *days[1]]


def test_explode_passes_over_empty_and_missing_lists(run):
    lists, names = draw_lists(12), list(map(word, range(14)))
    result = run(["explode"], x=lists, y=each_element(word, lists), name=names)
    pairs = [(item, name) for items, name in zip(lists, names, strict=True) for item in items or []]
    assert list(zip(result["x"], result["name"], strict=True)) == pairs
    assert [result["y"]] == each_element(word, [result["x"]])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cast --key x --dtype uint8", "300 at position 1 of the list in row 3"),
        ("map log1p --key y", "-1 is not finite; it is at position 0 of the list in row 1"),
        ("one-hot --key x --classes 9", "300, at position 1 of the list in row 3,"),
        ("compute 'z = x + y'", "in row 1, 'x' has 0 elements and 'y' has 1"),
        ("compute 'z = mean(x)'", "reduce --axis 1"),
        ("compute 'z = x[-1]'", "use slice"),
        ("compute 'z = x * n[:, None]'", "a dense vector"),
        ("compute 'z = any(x)'", "needs true or false"),
        ("compute 'z = len(n)'", "needs lists"),
        ("take --where 'x > 1'", "any(x > 3)"),
        ("reduce sum --key x --axis 0", "--axis 1"),
        ("reduce sum --key x --groups :n", "explode"),
        ("remap-ids --key x --min-count 2 --unknown drop", "line up with those of 'y'"),
        ("slice ':, 0'", "row 1 has no element 0"),
        ("pad --to 1", "row 3 has 2 elements"),
        ("explode", "in row 1"),
        ("normalize l2 --key x", "pad or pack"),
    ],
)
def test_refusals_name_the_place_or_the_way_out(cli, command, message):
    table = {"n": range(4), "x": [[1], [], None, [1, 300]], "y": [[1], [-1], [], [2, 2]]}
    pq.write_table(pa.table(table), "in.parquet")
    name, _, arguments = command.partition(" ")
    assert message in cli.refuses(f"{name} in.parquet {arguments} -o out.npz")


def test_one_list_larger_than_the_budget_stays_within_it(tmp_path):
    count = 12_000_000
    parts = {"format": b"list", "data": np.arange(count) % 1000, "indptr": [0, 2, count]}
    np.savez(tmp_path / "in.npz", **{f"x/{name}": part for name, part in parts.items()})
    steps = [{"concat": "in.npz"}, {"compute": "x = x + 1"}, {"reduce": {"method": "max", "axis": 1}}]
    (tmp_path / "p.yaml").write_text(json.dumps({"input": "in.npz", "steps": steps, "output": "out.npy"}))
    assert peak_mib("run p.yaml --memory 32M", tmp_path) < 32 + ALLOWANCE_MIB
    assert np.load(tmp_path / "out.npy").tolist() == [2, 1000, 2, 1000]


def write_lines(path, **columns):
    rows = zip(*columns.values(), strict=True)
    Path(path).write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))


@pytest.mark.parametrize("settings", ["", "--memory 4K --threads 1"])
@pytest.mark.parametrize("last", [[7] * 50, [7]])
def test_a_missing_list_has_no_elements_even_among_lists_of_one_length(cli, last, settings):
    pq.write_table(pa.table({"ids": [[5] * 50, None, last]}), "in.parquet")
    cli(f"pad in.parquet --to 51 --axis 1 --value -1 -o out.npy {settings.replace('4K', '16K')}")
    want = np.array([each + [-1] * (51 - len(each)) for each in ([5] * 50, [], last)])
    np.testing.assert_array_equal(np.load("out.npy"), want, strict=True)
    cli(f"remap-ids in.parquet --reserve 1 --unknown 0 -o out.npz {settings}")
    cli("convert out.npz:ids -o out.parquet")
    assert pq.read_table("out.parquet")["ids"].to_pylist() == [[1] * 50, None, [2] * len(last)]


def test_each_column_is_padded_with_its_own_value(cli):
    write_lines("in.jsonl", a=[[1], []], b=[[2], []], c=[[3], []])
    cli("pad in.jsonl --to 1 --value a=9,b=-1 -o out.npz")
    assert [each.ravel().tolist() for each in np.load("out.npz").values()] == [[1, 9], [2, -1], [3, 0]]
    assert "'d' is not being padded" in cli.refuses("pad in.jsonl --to 1 --value d=1 -o out.npz")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("slice in.jsonl ':, 0'", "'len(`a-b`) >= 1'"),
        ("take in.jsonl --where '`a-b` > 1'", "any(`a-b` > 3)"),
        ("collect in.jsonl --per user --order time --key user", "ismissing(time)"),
        ("k-core in.jsonl --key user,time --min 1", "--key user --key time"),
        ("pack nested.jsonl wrap --size 2", "'ids' is "),
    ],
)
def test_hints_name_the_column(cli, command, message):
    write_lines("in.jsonl", user=[1, 2], time=[1, None], **{"a-b": [[1], []]})
    write_lines("nested.jsonl", ids=[[[1, 2]], [[3]]])
    assert message in cli.refuses(f"{command} -o out.npz")


def test_a_reserved_id_has_no_genre_whether_one_hot_comes_before_join_or_after(cli):
    Path("films.csv").write_text("id,genres\n7,a|b\n8,b\n")
    Path("seen.csv").write_text("user,item\n1,8\n1,7\n")
    assert "--lists 'genres=|'" in cli("one-hot films.csv --key genres -o whole.npz").err
    cli("from-table films.csv --lists 'genres=|' -o lists.npz")
    cli("one-hot lists.npz --key genres -o hot.npz")
    cli("remap-ids seen.csv --key item --reserve 1 -o seen.npz")
    cli("join seen.npz hot.npz --on item_ids=id -o before.npz")
    cli("join seen.npz lists.npz --on item_ids=id -o after.npz")
    cli("one-hot after.npz --key genres -o after.npz")
    for name in ("before.npz", "after.npz"):
        assert np.load(name)["genres"].tolist() == [[0, 0], [1, 1], [0, 1]]


@pytest.mark.parametrize("ending", ["jsonl", "arrow"])
def test_a_folder_of_parts_is_one_table(cli, ending):
    for number in (10, 2):
        write_lines("in.jsonl", ids=[[number] * number])
        cli(f"convert in.jsonl -o parts/{number}.{ending}")
    Path("parts/_SUCCESS").touch()
    cli("convert parts -o out.parquet")
    assert pq.read_table("out.parquet")["ids"].to_pylist() == [[2] * 2, [10] * 10]
