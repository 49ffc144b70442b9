"""Random chains of steps on tables with gaps, times and lists, against Polars: as YAML, in pipes and through files."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from table_chains import ALL_COLUMNS, CATEGORIES, CSV_COLUMNS, NUMBERS, OBS_COLUMNS, ROUNDED, STEPS, draw_chain

SEEDS = range(12)
CSV_LIMITS = {"empty text", "narrow types", "matrices"}
MAIN_ARGUMENTS = {"reduce": "method", "normalize": "method", "concat": "with"}


@pytest.fixture(params=["", "--memory 64K --threads 2"], ids=["roomy", "tight"])
def run(cli, request):
    return lambda line: cli(f"{line} {request.param}")


def start(seed, kind):
    """A chain, the file that it starts from, and the ending of the tables that it writes."""
    if kind == "parquet":
        return draw_chain(seed, ALL_COLUMNS), "in.parquet", "parquet"
    chain = draw_chain(seed, {"csv": CSV_COLUMNS, "csv of numbers": NUMBERS}[kind], CSV_LIMITS)
    chain.first.write_csv("in.csv")
    return chain, "in.csv" if csv_shows_types(chain.first) else "in.parquet", "csv"


def csv_shows_types(table):
    """A column's type shows neither in its gaps nor in `<NA>` alone, and a header does not show above only text."""
    return set(table.dtypes) != {pl.String} and all(column.cast(pl.String).ne("<NA>").any() for column in table)


def choose_ending(step, ending):
    """The ending, or npz where its format could not give the step's result back."""
    if step.result is None:
        return "npz" if ending in ("csv", "parquet") else ending
    return "npz" if ending == "csv" and not csv_shows_types(step.result) else ending


def output_pattern(number, step, ending):
    field = {"split": "{split}", "shard": "{i}"}.get(step.op, "0")
    return f"{number}-{field}.{ending}"


def last_output(number, step, ending):
    return f"{number}-{len(step.parts) - 1 if step.parts else 0}.{ending}"


def command(step, source, output):
    words = [step.op, source, *step.arguments]
    for name, value in step.options.items():
        for each in value if isinstance(value, list) else [value]:
            if each is True:
                words.append(f"--{name}")
            elif each is not False:
                words.append(f"--{name}={each}")
    return shlex.join([*words, "-o", output])


def yaml_step(step):
    arguments = step.arguments[0] if len(step.arguments) == 1 else step.arguments
    if step.op in MAIN_ARGUMENTS:
        return {step.op: {MAIN_ARGUMENTS[step.op]: arguments, **step.options}}
    return {step.op: step.options or arguments}


def run_yaml(run, source, steps, output):
    Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": output}))
    run("run p.yaml --no-record")


def as_lists(table):
    """Lists that happen to have one length are read as a matrix, in which a missing list is a row of gaps."""
    for name, dtype in table.schema.items():
        if dtype.is_nested():
            lists = pl.col(name).cast(pl.List(dtype.inner))
            is_present = (lists.list.len() == 0) | (lists.list.drop_nulls().list.len() > 0)
            table = table.with_columns(pl.when(is_present).then(lists))
    return table


def read_parquet(path):
    table = pq.read_table(path)
    for column in table.columns:
        if pa.types.is_dictionary(column.type) and len(column):
            assert column.chunk(0).dictionary.to_pylist() == CATEGORIES.categories.to_list()
    return as_lists(pl.from_arrow(table).cast({pl.Categorical: CATEGORIES}))


def assert_holds(run, path, want):
    """The same columns in the same order, with the same types, values and gaps. NaN is no null."""
    if path.endswith(".csv"):
        got = pl.read_csv(path, schema_overrides=dict(want.schema), null_values="")
    elif path.endswith(".parquet"):
        got = read_parquet(path)
    else:
        run(f"convert {path} -o out.parquet")
        got = read_parquet("out.parquet")
    rounded = [name for name in want.columns if name.startswith(ROUNDED)]
    assert got.columns == want.columns
    assert_frame_equal(got.drop(rounded), as_lists(want).drop(rounded), check_exact=True)
    assert_frame_equal(got.select(rounded), want.select(rounded), rel_tol=1e-12, abs_tol=1e-12)


def assert_outputs(run, number, step, ending):
    for part, table in enumerate(step.parts or [step.result]):
        assert_holds(run, f"{number}-{part}.{ending}", table)


def test_the_seeds_draw_every_step_and_column(cli):
    chains = [draw_chain(seed, ALL_COLUMNS) for seed in SEEDS]
    assert {kind for chain in chains for kind in chain.kinds} == set(STEPS)
    assert {name for chain in chains for name in chain.first.columns} == set(ALL_COLUMNS)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_as_yaml(run, seed, kind):
    chain, source, ending = start(seed, kind)
    steps = []
    for number, step in enumerate(chain.steps):
        steps.append(yaml_step(step))
        if step.parts or step is chain.steps[-1]:
            stop = choose_ending(step, ending)
            run_yaml(run, source, steps, output_pattern(number, step, stop))
            assert_outputs(run, number, step, stop)
            source, steps = last_output(number, step, stop), []


@pytest.mark.parametrize("kind", ["parquet", "csv of numbers"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_in_pipes(run, monkeypatch, seed, kind):
    chain, source, ending = start(seed, kind)
    for number, step in enumerate(chain.steps):
        with open(source) as stdin, open(f"{number}.pipe", "w") as stdout, redirect_stdout(stdout):
            monkeypatch.setattr(sys, "stdin", stdin)
            address = "-" if source.endswith(".pipe") else source
            if step.parts or step is chain.steps[-1]:
                stop = choose_ending(step, ending)
                run(command(step, address, output_pattern(number, step, stop)))
                assert_outputs(run, number, step, stop)
                source = last_output(number, step, stop)
            else:
                run(command(step, address, "-"))
                source = stdout.name


@pytest.mark.parametrize(
    ("kind", "ending"),
    [*(("parquet", each) for each in ("npz", "h5", "zarr", "parquet")), ("csv", "csv"), ("csv of numbers", "csv")],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_through_files(run, seed, kind, ending):
    chain, source, _ = start(seed, kind)
    for number, step in enumerate(chain.steps):
        stop = choose_ending(step, ending)
        run(command(step, source, output_pattern(number, step, stop)))
        if stop in ("csv", "parquet") or step is chain.steps[-1]:
            assert_outputs(run, number, step, stop)
        source = last_output(number, step, stop)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_through_anndata(run, seed):
    chain, source = draw_chain(seed, OBS_COLUMNS, {"NaN", "matrices"}), "in.h5ad:obs"
    run(f"convert in.parquet -o {source}")
    from_obs, has_names = [{"drop": "obs/_index"}, {"rename": "obs/*=*"}], False
    for number, step in enumerate(chain.steps):
        if step.op == "concat":
            run(f"rename {step.arguments[0]} rows=cells -o cells.npz")
            step = step._replace(arguments=["cells.npz"])
        has_names |= step.op == "reduce"  # the groups would become the cells' names, which are text
        stop = "npz" if has_names or step.result is None or step.result.width == 1 else "h5ad:obs"
        steps = [*from_obs * source.endswith(":obs"), yaml_step(step)]
        run_yaml(run, source, steps, output_pattern(number, step, stop))
        source = last_output(number, step, stop)
    run_yaml(run, source, from_obs * source.endswith(":obs"), "out.parquet")
    columns = pq.read_schema("out.parquet").names  # their order is an attribute of obs, which they have left
    assert sorted(columns) == sorted(chain.table.columns)
    assert_holds(run, "out.parquet", chain.table.select(columns))
